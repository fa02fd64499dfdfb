//! Binds tasks to the nodes that hold their blocks, and repairs a stage before it runs again.
//!
//! After a node dies, Ballista runs a whole stage again while the stage after it keeps the old
//! outputs too, which counts rows twice. It also numbers tasks from 0 again, and task numbers
//! name shuffle files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::protobuf::AvailableVcores;
use ballista_core::serde::protobuf::task_status::Status;
use ballista_core::serde::scheduler::{PartitionLocation, TaskKey};
use ballista_scheduler::cluster::{BoundTask, DistributionPolicy};
use ballista_scheduler::state::execution_graph::{TaskDescription, create_task_info};
use ballista_scheduler::state::execution_stage::{ExecutionStage, RunningStage};
use ballista_scheduler::state::task_builder::restrict_plan_to_partitions;
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use kerf_protocol::NodeId;
use parking_lot::Mutex;

use super::audit::Intake;
use super::ledger::{self, Ledger};

#[derive(Default)]
pub struct Locality {
    /// The executors that are linked, by Ballista's name for them.
    pub nodes: Mutex<HashMap<String, NodeId>>,
    runs: Mutex<HashMap<JobId, RunNotes>>,
}

struct RunNotes {
    ledger: Arc<Ledger>,
    stages: HashMap<usize, StageNotes>,
}

struct StageNotes {
    /// For each partition; empty if it scans nothing.
    holders: Vec<Vec<NodeId>>,
    next_task: usize,
    attempt: Option<usize>,
    intakes: Arc<Vec<Intake>>,
}

impl Locality {
    pub fn ledger(&self, job: &JobId) -> Option<Arc<Ledger>> {
        self.runs.lock().get(job).map(|run| run.ledger.clone())
    }

    pub fn is_busy(&self) -> bool {
        self.runs.lock().values().any(|run| !run.ledger.is_closed() && run.ledger.running() > 0)
    }

    /// Takes one of the stage's waiting partitions, if one suits the executor.
    fn bind(
        &self,
        job: &JobId,
        stage: &mut RunningStage,
        executor: &str,
        counting: &HashSet<(usize, usize)>,
    ) -> Result<Option<TaskDescription>> {
        let nodes = self.nodes.lock().clone();
        let ledger =
            stage.session_config.get_extension::<Ledger>().filter(|ledger| !ledger.is_closed());
        let (Some(ledger), Some(&node)) = (ledger, nodes.get(executor)) else { return Ok(None) };
        let mut runs = self.runs.lock();
        let run = runs
            .entry(job.clone())
            .or_insert_with(|| RunNotes { ledger: ledger.clone(), stages: HashMap::new() });
        let notes = run.stages.entry(stage.stage_id).or_insert_with(|| StageNotes::new(stage));
        ledger.open_stage(stage.stage_id, stage.partitions, &stage.plan);
        if notes.attempt.replace(stage.stage_attempt_num) != Some(stage.stage_attempt_num) {
            repair(stage, notes.next_task, counting)?;
            notes.intakes = Arc::new(ledger::intakes(&stage.plan));
        }

        let suits = |partition: &usize| {
            let holders = &notes.holders[*partition];
            holders.contains(&node) || !nodes.values().any(|linked| holders.contains(linked))
        };
        let mut waiting = stage.pending.next_slice(usize::MAX);
        let picked = waiting.iter().position(suits).map(|at| waiting.remove(at));
        stage.pending.reschedule(waiting);
        let Some(partition) = picked else { return Ok(None) };

        let task_id = stage.task_infos.len();
        let mut task = create_task_info(executor.to_owned(), task_id);
        (task.global_input_partition_ids, task.vcores_consumed) = (vec![partition], 1);
        stage.task_infos.push(task);
        notes.next_task = task_id + 1;
        ledger.start(stage.stage_id, task_id, partition, node, notes.intakes.clone());
        Ok(Some(TaskDescription {
            session_id: job.to_string(),
            key: TaskKey { job_id: job.clone(), stage_id: stage.stage_id, task_id },
            stage_attempt_num: stage.stage_attempt_num,
            task_attempt: stage.task_failure_numbers[partition],
            global_input_partition_ids: vec![partition],
            vcores_consumed: 1,
            plan: stage.plan.clone(),
            session_config: stage.session_config.clone(),
        }))
    }
}

impl StageNotes {
    fn new(stage: &RunningStage) -> Self {
        let holders = |partition| {
            kerf_warehouse::holders(
                &restrict_plan_to_partitions(stage.plan.clone(), &[partition]).ok()?,
            )
        };
        let holders =
            (0..stage.partitions).map(|partition| holders(partition).unwrap_or_default()).collect();
        Self { holders, next_task: 0, attempt: None, intakes: Arc::default() }
    }
}

#[async_trait::async_trait]
impl DistributionPolicy for Locality {
    fn name(&self) -> &str {
        "locality"
    }

    async fn bind_tasks(
        &self,
        budgets: Vec<&mut AvailableVcores>,
        jobs: Arc<HashMap<JobId, JobInfoCache>>,
    ) -> Result<Vec<BoundTask>> {
        self.runs.lock().retain(|_, run| !run.ledger.is_closed());
        let mut bound = Vec::new();
        for budget in budgets {
            'slots: while budget.vcores > 0 {
                // Each slot goes to the job that has the fewest.
                let mut queue: Vec<_> = jobs.iter().collect();
                queue.sort_by_cached_key(|(job, _)| {
                    self.ledger(job).map_or(0, |ledger| ledger.running())
                });
                for (job, cached) in queue {
                    let mut graph = cached.execution_graph.write().await;
                    let (counting, mut tried) = (counting(graph.stages()), Vec::new());
                    while let Some(stage) = graph.fetch_running_stage(&tried) {
                        tried.push(stage.stage_id);
                        if let Some(task) = self.bind(job, stage, &budget.executor_id, &counting)? {
                            bound.push((budget.executor_id.clone(), task));
                            budget.vcores -= 1;
                            continue 'slots;
                        }
                    }
                }
                break;
            }
        }
        Ok(bound)
    }
}

impl std::fmt::Debug for Locality {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// The stage and task of each output that still counts.
fn counting(stages: &HashMap<usize, ExecutionStage>) -> HashSet<(usize, usize)> {
    let tasks = stages.iter().flat_map(|(id, stage)| {
        stage.task_infos().unwrap_or_default().iter().map(|task| (*id, task))
    });
    tasks
        .filter(|(_, task)| matches!(task.task_status, Status::Successful(_)))
        .map(|(id, task)| (id, task.task_id))
        .collect()
}

fn repair(
    stage: &mut RunningStage,
    next_task: usize,
    counting: &HashSet<(usize, usize)>,
) -> Result<()> {
    for used in stage.task_infos.len()..next_task {
        stage.task_infos.push(create_task_info(String::new(), used));
        stage.reset_task_info(used);
    }
    // A stage that keeps some of its tasks keeps their plan too.
    if stage.task_infos.iter().any(|task| !task.global_input_partition_ids.is_empty()) {
        return Ok(());
    }
    let prune = |locations: &mut Vec<PartitionLocation>| {
        locations.retain(|at| counting.contains(&(at.partition_id.stage_id, at.map_partition_id)));
    };
    stage
        .inputs
        .values_mut()
        .flat_map(|input| input.partition_locations.values_mut())
        .for_each(prune);
    let pruned = stage.plan.clone().transform(|node| {
        let Some(mut reader) = node.downcast_ref::<ShuffleReaderExec>().cloned() else {
            return Ok(Transformed::no(node));
        };
        reader.partition.iter_mut().for_each(prune);
        Ok(Transformed::yes(Arc::new(reader) as Arc<dyn ExecutionPlan>))
    });
    stage.plan = pruned?.data;
    Ok(())
}
