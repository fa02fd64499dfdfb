//! Our own record of every task of one run: what it was given, and what came of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_core::serde::scheduler::PartitionLocation;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::repartition::RepartitionExec;
use kerf_protocol::identity::Identity;
use kerf_protocol::job::Stage;
use kerf_protocol::{Error, LeaseId, NodeId, Result};
use kerf_warehouse::Tally;
use parking_lot::Mutex;

use super::audit::{self, Finished, Intake, StageRecord};

pub struct Ledger {
    pub user: Identity,
    pub lease: LeaseId,
    closed: AtomicBool,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    stages: BTreeMap<usize, StageRecord>,
    /// By stage and task.
    running: HashMap<(usize, usize), Started>,
    /// The partitions of each stage that were started, and how many starts there were.
    starts: HashMap<usize, (BTreeSet<usize>, u32)>,
    failure: Option<Error>,
}

struct Started {
    node: NodeId,
    partition: usize,
    intakes: Arc<Vec<Intake>>,
}

/// What a stage's plan reads of the stages before it.
pub fn intakes(plan: &Arc<dyn ExecutionPlan>) -> Vec<Intake> {
    match plan.downcast_ref::<ShuffleReaderExec>() {
        Some(reader) => vec![intake(reader.stage_id, reader.partition.iter().flatten())],
        None => plan.children().into_iter().flat_map(intakes).collect(),
    }
}

fn intake<'a>(stage: usize, locations: impl Iterator<Item = &'a PartitionLocation>) -> Intake {
    Intake {
        stage,
        pieces: locations.map(|at| (at.map_partition_id, at.partition_id.partition_id)).collect(),
    }
}

fn has_limit(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.fetch().is_some() || plan.children().into_iter().any(has_limit)
}

/// A task sees one partition, so it cannot deal out the rows of all.
fn has_exchange(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.is::<RepartitionExec>() || plan.children().into_iter().any(has_exchange)
}

impl Ledger {
    pub fn new(user: Identity, lease: LeaseId) -> Arc<Self> {
        Arc::new(Self { user, lease, closed: AtomicBool::new(false), books: Mutex::default() })
    }

    pub(super) fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    pub(super) fn open_stage(
        &self,
        stage: usize,
        partitions: usize,
        plan: &Arc<dyn ExecutionPlan>,
    ) {
        let record = || StageRecord {
            partitions,
            has_limit: has_limit(plan),
            has_exchange: has_exchange(plan),
            finished: BTreeMap::new(),
        };
        self.books.lock().stages.entry(stage).or_insert_with(record);
    }

    pub(super) fn start(
        &self,
        stage: usize,
        task: usize,
        partition: usize,
        node: NodeId,
        intakes: Arc<Vec<Intake>>,
    ) {
        let mut books = self.books.lock();
        books.running.insert((stage, task), Started { node, partition, intakes });
        let (partitions, starts) = books.starts.entry(stage).or_default();
        partitions.insert(partition);
        *starts += 1;
    }

    pub(super) fn end(
        &self,
        stage: usize,
        task: usize,
        outcome: Result<(&[ShuffleWritePartition], Tally)>,
    ) {
        let books = &mut *self.books.lock();
        match (books.running.remove(&(stage, task)), books.stages.get_mut(&stage), outcome) {
            (Some(Started { partition, intakes, .. }), Some(record), Ok((written, tally))) => {
                let filled = written.iter().filter(|output| output.num_rows > 0);
                let outputs = filled.map(|output| output.partition_id as usize).collect();
                record.finished.insert(task, Finished { partition, intakes, outputs, tally });
            }
            // A fault of the query itself says more than those of nodes.
            (_, _, Err(error)) if books.failure.as_ref().is_none_or(Error::is_transient) => {
                books.failure = Some(error)
            }
            _ => {}
        }
    }

    pub(super) fn running(&self) -> usize {
        self.books.lock().running.len()
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.books.lock().failure.clone()
    }

    /// Checks the result, and adds up the tallies of the tasks that it stems from.
    pub(super) fn audit(&self, result: &[PartitionLocation]) -> Result<Tally> {
        let books = self.books.lock();
        let last = books.stages.keys().next_back().copied().unwrap_or_default();
        audit::audit(&books.stages, &intake(last, result.iter()))
            .map_err(|fault| Error::unavailable(format!("the job's tasks do not add up: {fault}")))
    }

    /// The bytes scanned so far, and the stages that have started.
    pub fn progress(&self) -> (u64, Vec<Stage>) {
        let books = self.books.lock();
        let mut scanned_bytes = 0;
        let stages = books.stages.iter().map(|(id, record)| {
            let latest: HashMap<usize, &Tally> =
                record.finished.values().map(|task| (task.partition, &task.tally)).collect();
            scanned_bytes += latest.values().map(|tally| tally.scanned_bytes).sum::<u64>();
            let scans = record.finished.values().filter(|task| task.tally.scanned_bytes > 0);
            let running = books.running.iter().filter(|((stage, _), _)| stage == id);
            Stage {
                tasks: record.partitions as u32,
                finished: latest.len() as u32,
                running_on: running.map(|(_, task)| task.node).collect(),
                retries: books
                    .starts
                    .get(id)
                    .map_or(0, |(partitions, starts)| starts - partitions.len() as u32),
                scans: scans.clone().count() as u32,
                local_scans: scans.filter(|task| task.tally.remote_bytes == 0).count() as u32,
            }
        });
        let stages = stages.collect();
        (scanned_bytes, stages)
    }
}
