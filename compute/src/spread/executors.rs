//! The coordinator's link with each executor. It asks the scheduler for tasks on the executor's
//! behalf, and reports the executor lost the moment the link breaks.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpc;
use ballista_core::serde::protobuf::task_status::Status;
use ballista_core::serde::protobuf::{
    ExecutorRegistration, ExecutorStoppedParams, PollWorkParams, TaskStatus,
};
use ballista_core::serde::scheduler::{
    ExecutorOperatingSystemSpecification, ExecutorSpecification,
};
use futures::TryStreamExt;
use kerf_protocol::datanode::{Location, MESSAGE_BYTES_MAX};
use kerf_protocol::identity::Credentials;
use kerf_protocol::namenode::Datanode;
use kerf_protocol::stream::{self, Service, Stream};
use kerf_protocol::wire::{self, within};
use kerf_protocol::{Error, NodeId, Result};
use kerf_warehouse::Tally;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Ledger, Scheduler};
use crate::link::{self, BEAT, News, Order, SILENCE_MAX};

/// The scheduler does not announce tasks that are to run again, so busy links ask this often.
const BUSY_POLL: Duration = Duration::from_millis(50);

/// Dropping it breaks the links.
pub struct Executors {
    scheduler: Arc<Scheduler>,
    credentials: Credentials,
    links: Mutex<HashMap<NodeId, Dialled>>,
}

struct Dialled {
    /// Set when the executor has answered, and closed when the link is over.
    slots: watch::Receiver<Option<usize>>,
    _running: AbortOnDropHandle<()>,
}

impl Executors {
    pub fn new(scheduler: Arc<Scheduler>, credentials: Credentials) -> Self {
        Self { scheduler, credentials, links: Mutex::default() }
    }

    /// Dials those that have no link.
    pub fn link(&self, live: &[Datanode]) {
        let mut links = self.links.lock();
        links.retain(|_, link| link.slots.has_changed().is_ok());
        for &Datanode { location, .. } in live {
            links.entry(location.node).or_insert_with(|| {
                let (answered, slots) = watch::channel(None);
                let (scheduler, credentials) = (self.scheduler.clone(), self.credentials.clone());
                let running = tokio::spawn(async move {
                    if let Err(error) = dial(scheduler, location, &credentials, answered).await {
                        tracing::info!("lost the executor on datanode {}: {error}", location.node);
                    }
                });
                Dialled { slots, _running: AbortOnDropHandle::new(running) }
            });
        }
    }

    /// Of all executors, once each that was dialled has answered or failed.
    pub async fn slots(&self) -> usize {
        let links: Vec<_> = self.links.lock().values().map(|link| link.slots.clone()).collect();
        let mut total = 0;
        for mut link in links {
            total +=
                link.wait_for(Option::is_some).await.ok().and_then(|slots| *slots).unwrap_or(0);
        }
        total
    }
}

async fn dial(
    scheduler: Arc<Scheduler>,
    at: Location,
    credentials: &Credentials,
    answered: watch::Sender<Option<usize>>,
) -> Result<()> {
    let mut stream = stream::connect(at.address, Service::Tasks, credentials).await?;
    let slots: usize = within(SILENCE_MAX, wire::receive(&mut stream, MESSAGE_BYTES_MAX)).await?;
    let address = at.address.to_string();
    let registration = ExecutorRegistration {
        // A new name for each link, since the executor forgets all when one breaks.
        id: format!("{}-{:08x}", at.node, rand::random::<u32>()),
        host: address.rsplit_once(':').map(|(host, _)| host.to_owned()),
        port: at.address.port().into(),
        grpc_port: at.address.port().into(),
        specification: Some(ExecutorSpecification::default().with_vcores(slots as u32).into()),
        os_info: Some(ExecutorOperatingSystemSpecification::default().into()),
        ballista_protocol_version: ballista_core::BALLISTA_PROTOCOL_VERSION,
    };
    scheduler.policy.nodes.lock().insert(registration.id.clone(), at.node);
    answered.send_replace(Some(slots));
    Link { scheduler, registration, slots, jobs: HashMap::new() }.run(stream).await
}

type StageAndTask = (u32, u32);

struct Link {
    scheduler: Arc<Scheduler>,
    registration: ExecutorRegistration,
    slots: usize,
    /// The jobs that have files on the executor, each with its running tasks.
    jobs: HashMap<String, (Arc<Ledger>, Vec<StageAndTask>)>,
}

impl Link {
    async fn run(mut self, stream: Stream) -> Result<()> {
        let (from, mut to) = tokio::io::split(stream);
        let (mut news, mut work) = (pin!(link::messages(from)), self.scheduler.work.subscribe());
        let mut ended = None;
        loop {
            for order in self.orders(ended.take()).await? {
                within(SILENCE_MAX, wire::send(&mut to, &order)).await?;
            }
            let pause = if self.jobs.is_empty() { BEAT } else { BUSY_POLL };
            tokio::select! {
                news = news.try_next() => if let Some(News::Ended { status, outcome }) = news? {
                    ended = self.note(TaskStatus::decode(&status[..]).map_err(Error::corrupt)?, outcome);
                },
                _ = work.changed() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    /// Returns the status for the scheduler, unless its job is over.
    fn note(&mut self, mut status: TaskStatus, outcome: Result<Tally>) -> Option<TaskStatus> {
        let (ledger, running) = self.jobs.get_mut(&status.job_id)?;
        running.retain(|task| *task != (status.stage_id, status.task_id));
        let mut written = &[][..];
        if let Some(Status::Successful(success)) = &mut status.status {
            success.executor_id.clone_from(&self.registration.id);
            written = &success.partitions;
        }
        ledger.end(
            status.stage_id as usize,
            status.task_id as usize,
            outcome.map(|tally| (written, tally)),
        );
        Some(status)
    }

    /// At least one, so that the executor hears from us.
    async fn orders(&mut self, ended: Option<TaskStatus>) -> Result<Vec<Order>> {
        let over = self.jobs.extract_if(|_, (ledger, _)| ledger.is_closed());
        let mut orders: Vec<Order> = over.map(|(job, _)| Order::Forget(job)).collect();
        let busy: usize = self.jobs.values().map(|(_, running)| running.len()).sum();
        let poll = PollWorkParams {
            metadata: Some(self.registration.clone()),
            num_free_vcores: self.slots.saturating_sub(busy) as u32,
            task_status: Vec::from_iter(ended),
        };
        let answer = self.scheduler.server.poll_work(tonic::Request::new(poll)).await;
        for task in answer.map_err(Error::unavailable)?.into_inner().tasks {
            let Some(ledger) = self.scheduler.policy.ledger(&task.job_id.clone().into()) else {
                continue;
            };
            orders.push(Order::Run {
                task: task.encode_to_vec(),
                user: ledger.user.clone(),
                lease: ledger.lease,
            });
            self.jobs
                .entry(task.job_id)
                .or_insert((ledger, Vec::new()))
                .1
                .push((task.stage_id, task.task_id));
        }
        orders.extend(orders.is_empty().then_some(Order::Beat));
        Ok(orders)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let (scheduler, executor_id) = (self.scheduler.clone(), self.registration.id.clone());
        let node = scheduler.policy.nodes.lock().remove(&executor_id).unwrap_or_default();
        for (ledger, running) in self.jobs.values() {
            for &(stage, task) in running {
                ledger.end(
                    stage as usize,
                    task as usize,
                    Err(Error::unavailable(format!("datanode {node} was lost"))),
                );
            }
        }
        let stopped = ExecutorStoppedParams { executor_id, reason: "its link broke".to_owned() };
        tokio::spawn(async move {
            scheduler.server.executor_stopped(tonic::Request::new(stopped)).await
        });
    }
}
