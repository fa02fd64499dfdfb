//! From a plan's queries to what DataFusion runs.

use std::sync::Arc;

use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use kerf_protocol::Result;

use super::{Inputs, Plan};
use crate::failure::Explained;
use crate::program::ProgramPlanner;
use crate::read::{Parallelism, Pinned};
use crate::write::WriteExec;

/// Up to this a job runs on one thread, so that it writes one file and keeps its rows' order.
const ONE_THREAD_BYTES: u64 = 1 << 20;
/// A merge holds a batch of every spilled run.
const FRUGAL_BATCH_ROWS: usize = 256;
const FRUGAL_MERGE_BYTES: usize = 2 << 20;

impl Plan {
    /// Whether other nodes should help. Random numbers would differ in a task that runs again,
    /// and its readers would mix the two runs.
    pub fn is_worth_spreading(&self, input_bytes: u64) -> bool {
        input_bytes >= self.options.spread_bytes
            && !self.has_node(|node| node.expressions().iter().any(stays_in_process))
    }

    /// The queries over the pinned files, in one partition. It yields the result, or for a plan
    /// that writes the [`Written`](crate::Written) files. `session` must hold an `Environment`, and
    /// is left with the settings under which the plan may be cut into stages and run. A `frugal`
    /// plan is slower and needs less memory: its joins sort, since hash joins do not spill.
    pub async fn executable(
        &self,
        session: &mut SessionState,
        inputs: Arc<Inputs>,
        mut parallelism: Parallelism,
        frugal: bool,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if let Parallelism::Threads(threads) = &mut parallelism
            && inputs.values().flatten().flatten().map(|file| file.bytes).sum::<u64>()
                <= ONE_THREAD_BYTES
        {
            *threads = 1;
        }
        let (Parallelism::Threads(partitions) | Parallelism::Slots(partitions)) = parallelism;
        session.config_mut().set_extension(Arc::new(Pinned {
            inputs,
            parallelism,
            zone: self.options.zone,
        }));
        let options = session.config_mut().options_mut();
        let hash_joins = self.options.hash_joins && !frugal;
        if frugal {
            options.execution.batch_size =
                ConfigNonZeroUsize::try_new(FRUGAL_BATCH_ROWS).explained()?;
            options.execution.sort_spill_reservation_bytes = FRUGAL_MERGE_BYTES;
        }
        // DataFusion merges only where there are partitions.
        options.execution.target_partitions =
            if hash_joins || !self.has_node(|node| matches!(node, LogicalPlan::Join(_))) {
                partitions
            } else {
                partitions.max(2)
            };
        options.optimizer.prefer_hash_join = hash_joins;

        let (planner, mut plans) = (
            DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(ProgramPlanner)]),
            Vec::new(),
        );
        for (place, query) in self.queries.iter().enumerate() {
            let plan = planner.create_physical_plan(query, session).await.explained()?;
            plans.push(self.outputs.get(place).map_or(plan.clone(), |output| {
                Arc::new(WriteExec::new(plan, output.shape.clone()))
            }));
        }
        let plan = UnionExec::try_new(plans).explained()?;
        Ok(if plan.output_partitioning().partition_count() > 1 {
            Arc::new(CoalescePartitionsExec::new(plan))
        } else {
            plan
        })
    }
}

/// DataFusion's encoding of a plan drops the flag with which a window function skips NULLs.
fn stays_in_process(expr: &Expr) -> bool {
    let skips_nulls = |node: &Expr| {
        Ok(matches!(node, Expr::WindowFunction(call) if call.params.null_treatment.is_some()))
    };
    expr.is_volatile() || expr.exists(skips_nulls).unwrap_or(true)
}
