//! Chooses which side of a hash join is held in memory, and whether all of it goes to each partition.
//!
//! Tables have no statistics of their columns, and without those DataFusion takes a join to be as
//! small as its smaller side. Here it is as large as the larger, less what filters take of either:
//! most joins follow a key.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::union::UnionExec;

use crate::broadcast::suits_tasks;
use crate::read::Scan;

const FILTER_KEEPS: f64 = 0.2;
const GROUPING_KEEPS: f64 = 0.2;
const VALUE_BYTES: f64 = 16.0;
const WHOLE_SIDE_BYTES_MAX: f64 = (32 << 20) as f64;
/// Each task builds its own table, so the side that they all get must be this much the smaller.
const BROADCAST_RATIO_MIN: f64 = 8.0;

#[derive(Debug)]
pub struct JoinSides {
    pub for_tasks: bool,
}

#[derive(Clone, Copy)]
struct Guess {
    unfiltered: f64,
    kept: f64,
}

impl Guess {
    fn exactly(rows: f64) -> Self {
        Self { unfiltered: rows, kept: 1.0 }
    }

    fn rows(self) -> f64 {
        self.unfiltered * self.kept
    }

    fn keeping(self, share: f64) -> Self {
        Self { kept: self.kept * share, ..self }
    }

    fn of(plan: &Arc<dyn ExecutionPlan>) -> Self {
        let inputs: Vec<Self> = plan.children().into_iter().map(Self::of).collect();
        let guess = match (&inputs[..], plan.downcast_ref::<AggregateExec>()) {
            ([], _) => Self::exactly(Scan::rows(plan).unwrap_or(1) as f64),
            _ if plan.is::<UnionExec>() => {
                Self::exactly(inputs.iter().map(|input| input.rows()).sum())
            }
            (_, Some(aggregate)) if aggregate.group_expr().is_empty() => Self::exactly(1.0),
            ([input], Some(aggregate)) if *aggregate.mode() != AggregateMode::Partial => {
                Self { unfiltered: input.unfiltered * GROUPING_KEEPS, ..*input }
            }
            ([input], _) if plan.is::<FilterExec>() => input.keeping(FILTER_KEEPS),
            (&[left, right], _) => {
                match plan.downcast_ref::<HashJoinExec>().map(HashJoinExec::join_type) {
                    Some(JoinType::LeftSemi) => left.keeping(right.kept),
                    Some(JoinType::RightSemi) => right.keeping(left.kept),
                    Some(JoinType::LeftAnti | JoinType::LeftMark) => left,
                    Some(JoinType::RightAnti | JoinType::RightMark) => right,
                    Some(JoinType::Inner) => Self {
                        unfiltered: left.unfiltered.max(right.unfiltered),
                        kept: left.kept * right.kept,
                    },
                    Some(_) => Self::exactly(left.rows().max(right.rows())),
                    None => Self::exactly(left.rows() * right.rows()),
                }
            }
            ([input, ..], _) => *input,
        };
        plan.fetch()
            .map(|limit| limit as f64)
            .filter(|limit| *limit < guess.rows())
            .map_or(guess, Self::exactly)
    }
}

impl PhysicalOptimizerRule for JoinSides {
    /// It runs after DataFusion's own choice, and before the shuffles are placed.
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let choose = |node: Arc<dyn ExecutionPlan>| {
            let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware)
            else {
                return Ok(Transformed::no(node));
            };
            let [left, right] = [join.left(), join.right()].map(|side| {
                Guess::of(side).rows() * VALUE_BYTES * side.schema().fields().len() as f64
            });
            let swaps = right < left && join.join_type().supports_swap();
            let (held, passing, kind) = if swaps {
                (right, left, join.join_type().swap())
            } else {
                (left, right, *join.join_type())
            };
            let is_whole = held <= WHOLE_SIDE_BYTES_MAX
                && (!self.for_tasks || suits_tasks(&kind) && held * BROADCAST_RATIO_MIN <= passing);
            let mode =
                if is_whole { PartitionMode::CollectLeft } else { PartitionMode::Partitioned };
            if swaps {
                join.swap_inputs(mode)
            } else {
                join.builder().with_partition_mode(mode).build_exec()
            }
            .map(Transformed::yes)
        };
        plan.transform_up(choose).data()
    }

    fn name(&self) -> &str {
        "join_sides"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
