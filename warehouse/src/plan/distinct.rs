//! Lets `count(*), count(DISTINCT x)` spill to disk, by grouping by `x` first.
//!
//! DataFusion does the same for a DISTINCT beside sums. Beside a count, it holds all the values
//! in memory.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection, ident, lit};

const VALUE: &str = "$distinct";

pub fn group_first(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |node| match &node {
        LogicalPlan::Aggregate(aggregate)
            if let Some((value, calls)) = single_distinct(aggregate) =>
        {
            in_two_steps(aggregate, value, calls).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    };
    plan.transform_up_with_subqueries(rewrite).data()
}

/// The one value under DISTINCT, if all the other calls can be added up from parts.
fn single_distinct(aggregate: &Aggregate) -> Option<(&Expr, Vec<&AggregateFunction>)> {
    let calls = aggregate.aggr_expr.iter().map(|each| match each {
        Expr::AggregateFunction(call)
            if call.params.args.len() == 1 && call.params.filter.is_none() =>
        {
            Some(call)
        }
        _ => None,
    });
    let calls: Vec<&AggregateFunction> = calls.collect::<Option<_>>()?;
    let value = &calls.iter().find(|call| call.params.distinct)?.params.args[0];
    let fits = |call: &&AggregateFunction| match call.params.distinct {
        true => call.params.args[0] == *value,
        false => matches!(call.func.name(), "count" | "sum" | "min" | "max"),
    };
    let has_sets = aggregate.group_expr.iter().any(|group| matches!(group, Expr::GroupingSet(_)));
    (calls.iter().all(fits) && !has_sets).then_some((value, calls))
}

fn in_two_steps(
    aggregate: &Aggregate,
    value: &Expr,
    calls: Vec<&AggregateFunction>,
) -> Result<LogicalPlan> {
    let mut keys: Vec<Expr> = aggregate.schema.columns().into_iter().map(Expr::Column).collect();
    keys.truncate(aggregate.group_expr.len());
    let (mut parts, mut totals, mut outputs) = (Vec::new(), Vec::new(), keys.clone());
    for (number, (call, original)) in calls.into_iter().zip(&aggregate.aggr_expr).enumerate() {
        let (part, total) = (format!("$part{number}"), format!("$total{number}"));
        let is_plain_count = call.func.name() == "count" && !call.params.distinct;
        parts.extend((!call.params.distinct).then(|| original.clone().alias(&part)));
        let argument = ident(if call.params.distinct { VALUE } else { &part });
        totals.push(
            if is_plain_count { sum(argument) } else { call.func.call(vec![argument]) }
                .alias(&total),
        );
        // A sum of no rows is NULL.
        let output =
            if is_plain_count { coalesce(vec![ident(total), lit(0i64)]) } else { ident(total) };
        outputs.push(output.alias(original.schema_name().to_string()));
    }
    let finer_keys = [&aggregate.group_expr[..], &[value.clone().alias(VALUE)]].concat();
    let first =
        LogicalPlan::Aggregate(Aggregate::try_new(aggregate.input.clone(), finer_keys, parts)?);
    let second = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(first), keys, totals)?);
    Projection::try_new(outputs, Arc::new(second)).map(LogicalPlan::Projection)
}
