//! A job's two transactions. The first pins its inputs and records it as running. The second
//! gives it its effect and records it as ended. Only the work between them can be interrupted.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kerf_client::{Client, DataFile, Uri};
use kerf_protocol::job::{Event, Report, State, Summary, Work};
use kerf_protocol::namenode::{Operation, Record};
use kerf_protocol::{Error, ErrorKind, LeaseId, Result};
use kerf_warehouse::{Commit, Plan, Written};

use super::Coordinator;
use super::active::{Active, abandoned};
use super::history::{self, Running, put_report};

/// A job starts again if another changes its tables under it, at most this often.
const CONFLICTS_MAX: u32 = 8;
/// How long a query that was taken over waits for its client to find the new coordinator.
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);

impl Coordinator {
    pub(super) async fn resume_jobs(self: &Arc<Self>) -> Result<()> {
        for running in Running::all(&self.engine.client).await? {
            let node = self.engine.datanode.location.node;
            let job = Active::new(running.id, running.user.clone(), running.work.clone(), node);
            if let Some(earlier) = history::find_report(&self.engine.client, running.id).await? {
                *job.report.lock() =
                    Report { coordinator: node, runs: earlier.runs.max(1), ..earlier };
            }
            job.reads_objects.store(!running.objects.is_empty(), Relaxed);
            self.active.lock().insert(running.id, job.clone());
            self.launch(job.clone(), Some(running));
            tokio::spawn(async move {
                if tokio::time::timeout(CLIENT_PATIENCE, job.final_report()).await.is_err()
                    && job.mailbox.try_lock().is_ok()
                {
                    job.client_left.send_replace(true);
                }
            });
        }
        Ok(())
    }

    /// Sees an active job to its end, or to the end of the term.
    pub(super) fn launch(self: &Arc<Self>, job: Arc<Active>, running: Option<Running>) {
        let coordinator = self.clone();
        tokio::spawn(self.resigned.clone().run_until_cancelled_owned(async move {
            match coordinator.conclude(&job, running).await {
                Ok(report) => {
                    coordinator.active.lock().remove(&report.id);
                    job.ended.send_replace(Some(report));
                }
                Err(error) => {
                    tracing::warn!("cannot record the end of {}: {error}", job.id());
                    coordinator.resigned.cancel();
                }
            }
        }));
    }

    /// Returns the report that is on record.
    async fn conclude(
        self: &Arc<Self>,
        job: &Arc<Active>,
        mut running: Option<Running>,
    ) -> Result<Report> {
        if running.is_none()
            && let Some(report) = history::find_report(&self.engine.client, job.id()).await?
            && (report.owner != job.user.name
                || !matches!(&report.state, State::Failed(error) if *error == abandoned()))
        {
            return Ok(report);
        }
        let client = self.engine.client.acting_for(job.user.clone());
        let mut conflicts = 0;
        let error = loop {
            match self.attempt(&client, job, &mut running).await {
                Ok(report) => return Ok(report),
                Err(error) if error.kind == ErrorKind::Conflict && conflicts < CONFLICTS_MAX => {
                    conflicts += 1
                }
                Err(error) => break error,
            }
            if let Some(stale) = running.take() {
                self.transact(
                    &client,
                    [&stale.delete()[..], &[Operation::DeleteRecord(job.id().report_key())]]
                        .concat(),
                )
                .await?;
            }
        };
        if error.kind == ErrorKind::NotLeader {
            return Err(error);
        }
        let report =
            job.report_as(if *job.killed.borrow() { State::Killed } else { State::Failed(error) });
        let operations = running.iter().flat_map(Running::delete).chain([put_report(&report)]);
        self.transact(&client, operations.collect()).await.map(|()| report)
    }

    /// Leaves in `running` what it has put on record, unless it succeeds.
    async fn attempt(
        self: &Arc<Self>,
        client: &Client,
        job: &Arc<Active>,
        running: &mut Option<Running>,
    ) -> Result<Report> {
        let (mut plan, catalog) =
            self.plan(client, job, running.as_ref().map(|running| running.catalog.clone())).await?;
        if let Some(headers) = plan.headers.clone() {
            job.events.send(Event::Columns(headers)).await.map_err(Error::unavailable)?;
        }
        let (mut killed, mut client_left) = (job.killed.subscribe(), job.client_left.subscribe());
        let killed = async { killed.wait_for(|killed| *killed).await.map(drop) };
        if !plan.has_query() {
            let (listing, mut summary) = (plan.listing()?, plan.summary.clone());
            summary.rows_returned = listing.as_ref().map_or(0, |(_, count)| *count);
            let report = self.commit(client, job, &plan, summary, None, Vec::new()).await?;
            if let Some((text, count)) = listing.filter(|(_, count)| *count > 0) {
                tokio::select! {
                    _ = job.events.send(Event::Rows { text: text.into(), count }) => {}
                    _ = client_left.wait_for(|left| *left) => {}
                }
            }
            return Ok(report);
        }
        let running = match running {
            Some(running) => running,
            None => running.insert(self.start(client, job, &plan, catalog).await?),
        };
        let _lease = client.keep_lease(running.lease);
        let inputs = running.inputs(client).await?;
        plan.check_inputs(&inputs)?;

        let plan = Arc::new(plan);
        let (summary, written) = tokio::select! {
            executed = self.execute(client, job, &plan, running, inputs) => executed?,
            _ = killed => return Err(Error::new(ErrorKind::Cancelled, "killed")),
            _ = client_left.wait_for(|left| *left), if !plan.writes() => return Err(abandoned()),
        };
        job.reads_objects.store(false, Relaxed);
        self.commit(client, job, &plan, summary, Some(running), written).await
    }

    /// Against the `pinned` catalog, or without one the catalog as it is now.
    async fn plan(
        &self,
        client: &Client,
        job: &Arc<Active>,
        pinned: Option<Vec<Record>>,
    ) -> Result<(Plan, Vec<Record>)> {
        let (engine, client, job) = (self.engine.clone(), client.clone(), job.clone());
        let planning = async move {
            Plan::new(&job.work, job.id(), &client, Some(&engine.session), pinned).await
        };
        self.engine.compute(planning).await?
    }

    async fn start(
        &self,
        client: &Client,
        job: &Active,
        plan: &Plan,
        catalog: Vec<Record>,
    ) -> Result<Running> {
        let lease = LeaseId(rand::random());
        if plan.writes() {
            self.rehearse(client, plan.rehearsal()).await?;
        }
        let unchanged = |record: &Record| Operation::ExpectRecord {
            key: record.key.clone(),
            version: Some(record.version),
        };
        let mut operations: Vec<Operation> = catalog.iter().map(unchanged).collect();
        operations.push(Operation::OpenLease(lease));
        let (paths, stored): (Vec<_>, Vec<_>) =
            plan.inputs()?.into_keys().partition(|uri| uri.bucket.is_none());
        operations.extend(paths.into_iter().map(|uri| Operation::Pin { lease, path: uri.path }));
        job.reads_objects.store(!stored.is_empty(), Relaxed);
        let data = |(top, mut objects): (Uri, Vec<DataFile>)| {
            objects.retain(|object| {
                !object
                    .uri
                    .path
                    .names()
                    .skip(top.path.depth())
                    .any(|name| name.starts_with(['.', '_']))
            });
            (top, Some(objects))
        };
        let listings = client.objects(&stored).await?;
        let running = Running {
            id: job.id(),
            user: job.user.clone(),
            work: job.work.clone(),
            lease,
            catalog,
            objects: stored.into_iter().zip(listings).map(data).collect(),
        };
        operations.extend([running.put(), put_report(&job.report_as(State::Running))]);
        self.transact(client, operations).await.map(|()| running)
    }

    /// Finds out before the work whether its commit would be refused, and changes nothing.
    async fn rehearse(&self, client: &Client, commit: Vec<Operation>) -> Result<()> {
        let never = Operation::ExpectRecord { key: String::new(), version: Some(0) };
        match client.transact([commit, vec![never]].concat()).await {
            Err(error) if error.kind == ErrorKind::Exists => {
                Err(Error::new(error.kind, format!("{error}; remove it or choose another output")))
            }
            Err(error) if error.kind != ErrorKind::Conflict => Err(error),
            _ => Ok(()),
        }
    }

    async fn commit(
        &self,
        client: &Client,
        job: &Active,
        plan: &Plan,
        summary: Summary,
        running: Option<&Running>,
        written: Vec<Written>,
    ) -> Result<Report> {
        let (lease, written) = match &job.work {
            Work::Import(import) => (import.lease, Written::imported(&import.files)),
            _ => (running.map(|running| running.lease).unwrap_or_default(), written),
        };
        let Commit { mut operations, replaces_objects, lease: _copies } =
            plan.commit(client, job.id(), lease, written).await?;
        let report = job.report_as(State::Succeeded(summary));
        operations.extend(
            running.iter().flat_map(|running| running.delete()).chain([put_report(&report)]),
        );
        self.transact(client, operations).await.map_err(|error| {
            if plan.chooses_names() { Commit::retry_clash(error) } else { error }
        })?;
        // Other programs see the old objects until they are gone.
        if replaces_objects {
            self.sweep_objects().await;
        }
        Ok(report)
    }
}
