//! Joins whose small side goes whole to every task.
//!
//! Ballista changes the mode and the sides of the hash joins that it sees, after the steps above
//! them have come to rely on their partitions, and then gives wrong answers. So its own
//! broadcasts are off, and ours are wrapped in a node that it does not know.

use std::fmt;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

/// The others must know of each row on the small side whether any task matched it.
pub(crate) fn suits_tasks(kind: &JoinType) -> bool {
    matches!(
        kind,
        JoinType::Inner
            | JoinType::Right
            | JoinType::RightSemi
            | JoinType::RightAnti
            | JoinType::RightMark
    )
}

fn collecting(plan: &Arc<dyn ExecutionPlan>) -> Option<&HashJoinExec> {
    plan.downcast_ref::<HashJoinExec>()
        .filter(|join| *join.partition_mode() == PartitionMode::CollectLeft)
}

/// The plan to cut into stages, or `None` if it has a join that needs one process.
pub fn for_tasks(plan: Arc<dyn ExecutionPlan>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let mut is_possible = true;
    let wrap = |node: Arc<dyn ExecutionPlan>| {
        let kind = collecting(&node)
            .map(HashJoinExec::join_type)
            .or(node.downcast_ref::<NestedLoopJoinExec>().map(NestedLoopJoinExec::join_type));
        is_possible &= kind.is_none_or(suits_tasks)
            && !node.downcast_ref::<HashJoinExec>().is_some_and(|join| join.null_aware);
        if kind.is_none() && !node.is::<CrossJoinExec>() {
            return Ok(Transformed::no(node));
        }
        // This ends a stage, so that the small side is computed once.
        let mut sides: Vec<_> = node.children().into_iter().cloned().collect();
        if !sides[0].is::<CoalescePartitionsExec>() {
            sides[0] = Arc::new(CoalescePartitionsExec::new(sides[0].clone()));
        }
        Ok(Transformed::yes(
            Arc::new(BroadcastExec(replace_children_if_necessary(node, sides)?)) as _
        ))
    };
    let plan = plan.transform_up(wrap).data()?;
    Ok(is_possible.then_some(plan))
}

#[derive(Debug)]
pub struct BroadcastExec(pub Arc<dyn ExecutionPlan>);

impl DisplayAs for BroadcastExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl ExecutionPlan for BroadcastExec {
    fn name(&self) -> &str {
        "BroadcastExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.0.children()
    }

    fn required_input_distribution(&self) -> Vec<Distribution> {
        vec![Distribution::SinglePartition, Distribution::UnspecifiedDistribution]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.0.maintains_input_order()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; 2]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(visit)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self(replace_children_if_necessary(self.0.clone(), children)?)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}
