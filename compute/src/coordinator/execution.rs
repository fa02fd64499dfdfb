//! Runs a job's query, in this process or across the executors, and passes its rows on.

use std::sync::Arc;
use std::time::Duration;

use ballista_core::serde::protobuf::PartitionStats;
use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;
use kerf_client::Client;
use kerf_protocol::job::{Event, Summary};
use kerf_protocol::{Error, Result};
use kerf_warehouse::{
    Environment, Inputs, Parallelism, Plan, Tally, Written, explain, for_tasks, out_of_memory,
};

use super::Coordinator;
use super::active::{Active, Progress};
use super::history::Running;
use crate::spread::Ledger;

const RUNS_MAX: u32 = 4;
const RERUN_PAUSE: Duration = Duration::from_millis(500);

/// One try at the query, from the beginning.
#[derive(Clone)]
struct Run {
    coordinator: Arc<Coordinator>,
    job: Arc<Active>,
    plan: Arc<Plan>,
    inputs: Arc<Inputs>,
    frugal: bool,
    environment: Arc<Environment>,
    delivered: Arc<parking_lot::Mutex<Delivered>>,
}

#[derive(Default)]
struct Delivered {
    rows: u64,
    files: Vec<Written>,
}

impl Coordinator {
    pub(super) async fn execute(
        self: &Arc<Self>,
        client: &Client,
        job: &Arc<Active>,
        plan: &Arc<Plan>,
        running: &Running,
        mut inputs: Arc<Inputs>,
    ) -> Result<(Summary, Vec<Written>)> {
        let input_bytes = inputs.values().flatten().flatten().map(|file| file.bytes).sum();
        job.report.lock().input_bytes = input_bytes;
        let (mut runs, mut frugal) = (0, false);
        loop {
            runs += 1;
            job.report.lock().runs += 1;
            let environment = Environment::new(client.clone(), running.lease, 0);
            let run = Run {
                coordinator: self.clone(),
                job: job.clone(),
                plan: plan.clone(),
                inputs,
                frugal,
                environment,
                delivered: Arc::default(),
            };
            // The last run needs nothing of the other nodes but their blocks.
            let slots = if plan.is_worth_spreading(input_bytes) && runs < RUNS_MAX {
                self.slots_to_spread_over().await?
            } else {
                None
            };
            let outcome = match slots {
                Some(slots) => self.engine.compute(run.clone().spread(slots)).await?,
                None => self.engine.compute(run.clone().in_process()).await?,
            };
            let Delivered { rows, files } = std::mem::take(&mut *run.delivered.lock());
            match outcome {
                Ok(tally) => {
                    let rows_written = files.iter().map(|file| file.rows).sum();
                    let notices = [plan.summary.notices.clone(), tally.notices()].concat();
                    return Ok((
                        Summary {
                            rows_returned: rows,
                            rows_written,
                            notices,
                            faults: tally.notices(),
                            ..plan.summary.clone()
                        },
                        files,
                    ));
                }
                Err(error) if error == out_of_memory() && rows == 0 && !frugal => frugal = true,
                // Only this process takes the frugal plan's small batches.
                Err(error) if error == out_of_memory() && rows == 0 && slots.is_some() => {
                    runs = RUNS_MAX - 1
                }
                Err(error) if error.is_transient() && rows == 0 && runs < RUNS_MAX => {
                    tracing::warn!("running {} again: {error}", job.id());
                }
                Err(error) if error.is_transient() && rows > 0 => {
                    return Err(Error::unavailable(format!(
                        "the result is incomplete; run the query again ({error})"
                    )));
                }
                Err(error) => return Err(error),
            }
            tokio::time::sleep(RERUN_PAUSE).await;
            inputs = running.inputs(client).await?;
        }
    }

    async fn slots_to_spread_over(&self) -> Result<Option<usize>> {
        let live = self.engine.client.cluster().await?.live;
        if live.len() <= 1 {
            return Ok(None);
        }
        self.executors.link(&live);
        Ok(Some(self.executors.slots().await).filter(|slots| *slots > 0))
    }
}

impl Run {
    async fn in_process(self) -> Result<Tally> {
        *self.job.progress.lock() = Progress::InProcess(self.environment.clone());
        let engine = &self.coordinator.engine;
        let mut session = engine.session_in(self.environment.clone());
        let plan = self
            .plan
            .executable(
                &mut session,
                self.inputs.clone(),
                Parallelism::Threads(engine.slots),
                self.frugal,
            )
            .await?;
        let mut batches = plan.execute(0, session.task_ctx()).map_err(|error| explain(&error))?;
        while let Some(batch) = batches.try_next().await.map_err(|error| explain(&error))? {
            self.deliver(batch).await?;
        }
        Ok(self.environment.tally.lock().clone())
    }

    async fn spread(self, slots: usize) -> Result<Tally> {
        let ledger = Ledger::new(self.job.user.clone(), self.environment.lease);
        *self.job.progress.lock() = Progress::Spread(ledger.clone());
        let Coordinator { engine, scheduler, .. } = &*self.coordinator;
        let mut session = engine.spreading_session.clone();
        session.config_mut().set_extension(self.environment.clone());
        let plan = self
            .plan
            .executable(&mut session, self.inputs.clone(), Parallelism::Slots(slots), self.frugal)
            .await?;
        let Some(plan) = for_tasks(plan).map_err(|error| explain(&error))? else {
            return self.in_process().await;
        };
        let (_files, result, tally) = scheduler.run(session, plan, ledger).await?;
        for location in &result {
            let (mut batches, mut rows) = (engine.peers.fetch(location).await?, 0);
            while let Some(batch) = batches.try_next().await.map_err(Error::unavailable)? {
                rows += batch.num_rows() as i64;
                self.deliver(batch).await?;
            }
            if Into::<PartitionStats>::into(location.partition_stats).num_rows != rows {
                return Err(Error::unavailable("a datanode sent only part of the result"));
            }
        }
        Ok(tally)
    }

    async fn deliver(&self, batch: RecordBatch) -> Result<()> {
        let count = batch.num_rows() as u64;
        if self.plan.writes() {
            self.delivered.lock().files.extend(Written::read(&batch)?);
        } else if count > 0 {
            let text = self.plan.spell(batch.columns())?.into();
            self.delivered.lock().rows += count;
            self.job.events.send(Event::Rows { text, count }).await.map_err(Error::unavailable)?;
        }
        Ok(())
    }
}
