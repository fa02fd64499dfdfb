//! Runs a plan across the executors, through Ballista's scheduler.

mod audit;
mod executors;
mod ledger;
mod policy;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::JobId;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::scheduler::PartitionLocation;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion::execution::SessionState;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use kerf_protocol::{Error, Result};
use kerf_warehouse::Tally;
use tokio::sync::{mpsc, watch};

pub use self::executors::Executors;
pub use self::ledger::Ledger;
use self::policy::Locality;
use crate::engine::Engine;

/// A run is given up when it is unfinished and no task of any job has run for this long.
const STALL: Duration = Duration::from_secs(10);

/// Ballista's scheduler cannot be stopped, so a process has one, whenever it coordinates.
pub struct Scheduler {
    server: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    policy: Arc<Locality>,
    /// Changes when tasks have become ready.
    work: watch::Sender<()>,
}

impl Scheduler {
    pub async fn new(engine: &Engine) -> Result<Self> {
        let (policy, work) = (Arc::new(Locality::default()), watch::Sender::new(()));
        let wake = work.clone();
        let config = SchedulerConfig {
            scheduling_policy: TaskSchedulingPolicy::PullStaged,
            task_distribution: TaskDistributionPolicy::Custom(policy.clone()),
            override_physical_codec: Some(engine.codec.clone()),
            on_work_available: Some(Arc::new(move |_| wake.send_replace(()))),
            // It reaches executors only through our links.
            override_create_grpc_client_endpoint: Some(Arc::new(|_| {
                Err("executors take no calls".into())
            })),
            executor_termination_grace_period: 0,
            finished_job_data_clean_up_interval_seconds: 0,
            finished_job_state_clean_up_interval_seconds: 5,
            ..Default::default()
        };
        let cluster = BallistaCluster::new_from_config(&config).await.map_err(Error::invalid)?;
        let server = create_scheduler(cluster, Arc::new(config)).await.map_err(Error::invalid)?;
        Ok(Self { server, policy, work })
    }

    /// Returns where the audited result lies, which lasts as long as the [`Run`]. An error that
    /// is transient calls for another run.
    pub async fn run(
        self: &Arc<Self>,
        mut session: SessionState,
        plan: Arc<dyn ExecutionPlan>,
        ledger: Arc<Ledger>,
    ) -> Result<(Run, Vec<PartitionLocation>, Tally)> {
        session.config_mut().set_extension(ledger.clone());
        let context = Arc::new(SessionContext::new_with_state(session));
        let (subscriber, mut updates) = mpsc::channel(1024);
        let mut run = Run { scheduler: self.clone(), ledger: ledger.clone(), unfinished: None };
        let job = self.server.submit_physical_plan("kerf", context, plan, Some(subscriber)).await;
        run.unfinished = Some(job.map_err(Error::unavailable)?);
        let mut last_busy = Instant::now();
        let locations = loop {
            let update = tokio::time::timeout(STALL / 20, updates.recv()).await;
            match update.map(|update| update.map(|update| update.status)) {
                Ok(Some(Some(Status::Successful(done)))) => break done.partition_location,
                Ok(Some(Some(Status::Failed(failed)))) => {
                    run.unfinished = None;
                    return Err(ledger
                        .failure()
                        .unwrap_or_else(|| Error::unavailable(failed.error)));
                }
                Ok(None) => return Err(Error::unavailable("the scheduler dropped the job")),
                _ if self.policy.is_busy() => last_busy = Instant::now(),
                _ if last_busy.elapsed() > STALL => {
                    return Err(Error::unavailable("the job stopped making progress"));
                }
                _ => {}
            }
        };
        run.unfinished = None;
        let locations: Result<Vec<PartitionLocation>, _> =
            locations.into_iter().map(TryInto::try_into).collect();
        let locations = locations.map_err(Error::unavailable)?;
        let tally = ledger.audit(&locations)?;
        Ok((run, locations, tally))
    }
}

/// Dropping it stops a run's tasks and deletes their files.
pub struct Run {
    scheduler: Arc<Scheduler>,
    ledger: Arc<Ledger>,
    unfinished: Option<JobId>,
}

impl Drop for Run {
    fn drop(&mut self) {
        self.ledger.close();
        self.scheduler.work.send_replace(());
        if let Some(job) = self.unfinished.take() {
            let scheduler = self.scheduler.clone();
            tokio::spawn(async move { scheduler.server.cancel_job(job).await });
        }
    }
}
