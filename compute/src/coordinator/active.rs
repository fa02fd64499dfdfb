//! A job while it runs: what clients can see of it, and how they stop it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use kerf_protocol::identity::Identity;
use kerf_protocol::job::{Event, JobId, Report, Stage, State, Work};
use kerf_protocol::{Error, ErrorKind, NodeId, now_ms};
use kerf_warehouse::Environment;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::spread::Ledger;

const DESCRIPTION_CHARS_MAX: usize = 4096;
/// Batches of rows on their way to the client. A slow reader holds the query up.
const EVENTS_MAX: usize = 4;

pub struct Active {
    pub user: Identity,
    pub work: Work,
    pub report: Mutex<Report>,
    pub progress: Mutex<Progress>,
    pub events: mpsc::Sender<Event>,
    /// Held by the connection that follows the job.
    pub mailbox: tokio::sync::Mutex<mpsc::Receiver<Event>>,
    /// A query is of no use without its client; a job that writes goes on.
    pub client_left: watch::Sender<bool>,
    pub killed: watch::Sender<bool>,
    /// While it does, the objects that other jobs replace are kept.
    pub reads_objects: AtomicBool,
    /// Set once the end is committed.
    pub ended: watch::Sender<Option<Report>>,
}

pub enum Progress {
    NotStarted,
    InProcess(Arc<Environment>),
    Spread(Arc<Ledger>),
}

/// How a query ends that nobody waits for. Submitted again, it starts afresh.
pub fn abandoned() -> Error {
    Error::new(ErrorKind::Cancelled, "its client went away")
}

impl Active {
    pub fn new(id: JobId, user: Identity, work: Work, coordinator: NodeId) -> Arc<Self> {
        let report = Report {
            id,
            owner: user.name.clone(),
            description: work.to_string().chars().take(DESCRIPTION_CHARS_MAX).collect(),
            state: State::Running,
            coordinator,
            started_ms: now_ms(),
            elapsed_ms: 0,
            runs: 0,
            input_bytes: 0,
            scanned_bytes: 0,
            stages: Vec::new(),
        };
        let (events, mailbox) = mpsc::channel(EVENTS_MAX);
        Arc::new(Self {
            user,
            work,
            report: Mutex::new(report),
            progress: Mutex::new(Progress::NotStarted),
            events,
            mailbox: mailbox.into(),
            client_left: watch::Sender::new(false),
            killed: watch::Sender::new(false),
            reads_objects: AtomicBool::new(false),
            ended: watch::Sender::new(None),
        })
    }

    pub fn id(&self) -> JobId {
        self.report.lock().id
    }

    /// With the figures as they are now.
    pub fn report_as(&self, state: State) -> Report {
        let report = self.report.lock().clone();
        let is_running = matches!(state, State::Running);
        let (scanned_bytes, mut stages) = match &*self.progress.lock() {
            Progress::NotStarted => (0, Vec::new()),
            Progress::Spread(ledger) => ledger.progress(),
            Progress::InProcess(environment) => {
                let tally = environment.tally.lock();
                let finished = matches!(state, State::Succeeded(_));
                let scanned = finished && tally.scanned_bytes > 0;
                let stage = Stage {
                    tasks: 1,
                    finished: finished.into(),
                    running_on: vec![report.coordinator],
                    retries: 0,
                    scans: scanned.into(),
                    local_scans: (scanned && tally.remote_bytes == 0).into(),
                };
                (tally.scanned_bytes, vec![stage])
            }
        };
        stages.iter_mut().for_each(|stage| stage.running_on.retain(|_| is_running));
        Report {
            state,
            elapsed_ms: now_ms().saturating_sub(report.started_ms),
            scanned_bytes,
            stages,
            ..report
        }
    }

    pub async fn final_report(&self) -> Option<Report> {
        self.ended.subscribe().wait_for(Option::is_some).await.ok()?.clone()
    }
}
