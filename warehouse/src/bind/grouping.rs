//! GROUP BY, with its sets, and DISTINCT within aggregates.

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{
    Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, Projection, SortExpr, ident, lit, when,
};
use kerf_protocol::{Error, Result};
use kerf_scan::Type;

use super::aggregates::Part;
use super::expressions::Scope;
use super::{Binder, Value};
use crate::failure::Explained;
use crate::hiveql::syntax::{Call, Window};

const SET_KEYS_MAX: usize = 62;

/// The aggregates and windows of one SELECT, each under the name of its column.
pub(super) struct Collected<'c> {
    pub keys: Vec<Value>,
    /// For each set, a bit for each key that it leaves out. The first key has the highest.
    sets: Option<Vec<i64>>,
    set_column: String,
    pub parts: RefCell<Vec<(Part, String)>>,
    pub windows: RefCell<Vec<(Expr, String)>>,
    pub named_windows: &'c [(String, Window)],
}

/// The columns in which a grouping left its keys.
pub(super) struct Keys(Vec<(Expr, String)>);

impl Collected<'_> {
    pub fn set_id(&self) -> Value {
        Value::new(
            if self.sets.is_some() { ident(&self.set_column) } else { lit(0i64) },
            Type::BigInt,
        )
    }

    pub fn has_groups(&self) -> bool {
        !self.keys.is_empty() || self.sets.is_some() || !self.parts.borrow().is_empty()
    }

    fn bit(&self, key: usize) -> i64 {
        1 << (self.keys.len() - 1 - key)
    }
}

impl Keys {
    /// Puts the columns in the place of the keys. What else `expr` uses must be `known`.
    pub fn substitute(
        &self,
        expr: &mut Expr,
        known: impl Fn(&str) -> bool,
        clause: &str,
    ) -> Result<()> {
        let replace = |node: Expr| {
            Ok(match self.0.iter().find(|(key, _)| *key == node && node.as_literal().is_none()) {
                Some((_, name)) => Transformed::new(ident(name), true, TreeNodeRecursion::Jump),
                None => Transformed::no(node),
            })
        };
        *expr = std::mem::take(expr).transform_down(replace).data().explained()?;
        match expr
            .column_refs()
            .into_iter()
            .map(|column| &column.name)
            .filter(|name| !known(name))
            .min()
        {
            Some(name) => Err(Error::invalid(format!(
                "Expression not in {clause}: {}",
                name.split('#').next().unwrap_or(name)
            ))),
            None => Ok(()),
        }
    }
}

fn call(part: Part, order: &[SortExpr]) -> Expr {
    let (order, nulls) = if part.collects() {
        (order.to_vec(), Some(NullTreatment::IgnoreNulls))
    } else {
        (Vec::new(), None)
    };
    Expr::AggregateFunction(AggregateFunction::new_udf(
        part.function,
        part.arguments,
        part.distinct && order.is_empty(),
        None,
        order,
        nulls,
    ))
}

fn aggregate(input: LogicalPlan, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Aggregate::try_new(Arc::new(input), keys, calls).map(LogicalPlan::Aggregate).explained()
}

fn only_if(condition: Expr, value: Expr) -> Result<Expr> {
    when(condition, value).end().explained()
}

impl Binder<'_> {
    pub(super) fn collector<'c>(
        &self,
        groups: Vec<Value>,
        sets: Option<Vec<Vec<Value>>>,
        named_windows: &'c [(String, Window)],
    ) -> Result<Collected<'c>> {
        let mut keys: Vec<Value> = Vec::new();
        for key in groups.iter().chain(sets.iter().flatten().flatten()) {
            keys.extend((!keys.contains(key)).then(|| key.clone()));
        }
        if sets.is_some() && keys.len() > SET_KEYS_MAX {
            return Err(Error::invalid(format!(
                "grouping sets may have at most {SET_KEYS_MAX} keys"
            )));
        }
        let left_out = |set: &Vec<Value>| {
            keys.iter().fold(0, |bits, key| bits << 1 | i64::from(!set.contains(key)))
        };
        let sets = sets.map(|sets| {
            Vec::from_iter(std::collections::BTreeSet::from_iter(sets.iter().map(left_out)))
        });
        Ok(Collected {
            keys,
            sets,
            set_column: self.fresh_name("set"),
            parts: RefCell::default(),
            windows: RefCell::default(),
            named_windows,
        })
    }

    pub(super) fn grouped_aggregate(&self, call: &Call, scope: &Scope) -> Result<Value> {
        let misplaced = || {
            Error::invalid(format!(
                "{} cannot stand in WHERE, ON, GROUP BY or another aggregate; use HAVING or a subquery",
                call.name
            ))
        };
        let collected = scope.collected.ok_or_else(misplaced)?;
        let arguments = self.arguments(call, &Scope::new(scope.columns, scope.context))?;
        self.aggregate(&call.name, call.distinct, arguments, &|part| {
            Ok(self.column_for(part, &collected.parts, &call.name))
        })
    }

    /// Equal things are computed once.
    pub(super) fn column_for<T: PartialEq>(
        &self,
        thing: T,
        all: &RefCell<Vec<(T, String)>>,
        stem: &str,
    ) -> Expr {
        let mut all = all.borrow_mut();
        let place = all.iter().position(|(known, _)| *known == thing).unwrap_or_else(|| {
            all.push((thing, self.fresh_name(stem)));
            all.len() - 1
        });
        ident(&all[place].1)
    }

    pub(super) fn grouping(&self, keys: &[Value], collected: &Collected) -> Result<Value> {
        let id = keys.iter().try_fold(lit(0i64), |so_far, key| {
            let place = collected
                .keys
                .iter()
                .position(|known| known == key)
                .filter(|_| collected.sets.is_some());
            let bit = lit(collected.bit(place.ok_or_else(|| {
                Error::invalid("grouping takes keys of a ROLLUP, a CUBE or GROUPING SETS")
            })?));
            Ok::<_, Error>(so_far * lit(2i64) + (collected.set_id().expr & bit.clone()) / bit)
        });
        Ok(Value::new(id?, Type::BigInt))
    }

    /// Repeats each row for each of the numbers, and returns the column that tells them apart.
    fn repeat_rows(
        &self,
        plan: &mut LogicalPlan,
        numbers: impl Iterator<Item = i64>,
    ) -> Result<Expr> {
        let list =
            self.array(numbers.map(|number| Value::new(lit(number), Type::BigInt)).collect())?;
        let column = self.extend(plan, list.expr)?;
        *plan = LogicalPlanBuilder::from(std::mem::take(plan))
            .unnest_column(column.clone())
            .and_then(LogicalPlanBuilder::build)
            .explained()?;
        Ok(Expr::Column(column))
    }

    pub(super) fn distinct(
        &self,
        plan: &mut LogicalPlan,
        keys: impl Iterator<Item = Expr>,
    ) -> Result<Keys> {
        let named = RefCell::default();
        keys.for_each(|key| drop(self.column_for(key, &named, "key")));
        *plan = aggregate(
            std::mem::take(plan),
            named.borrow().iter().map(|(key, name)| key.clone().alias(name)).collect(),
            Vec::new(),
        )?;
        Ok(Keys(named.into_inner()))
    }

    /// `order` is that in which the rows should be collected.
    pub(super) fn group(
        &self,
        plan: &mut LogicalPlan,
        order: &[SortExpr],
        collected: &Collected,
    ) -> Result<Keys> {
        let names: Vec<_> =
            collected.keys.iter().map(|key| (key.expr.clone(), self.fresh_name("key"))).collect();
        let mut keys = names.clone();
        if let Some(sets) = &collected.sets {
            let set = self.repeat_rows(plan, sets.iter().copied())?;
            for (place, (key, _)) in keys.iter_mut().enumerate() {
                *key =
                    only_if((set.clone() & lit(collected.bit(place))).eq(lit(0i64)), key.clone())?;
            }
            keys.push((set, collected.set_column.clone()));
        }
        let parts = collected.parts.take();
        let adds_up = |part: &Part| match part.distinct {
            true => part.arguments.len() == 1 && (order.is_empty() || !part.collects()),
            false => matches!(part.function.name(), "count" | "sum" | "min" | "max"),
        };
        *plan = match parts.iter().any(|(part, _)| part.distinct)
            && parts.iter().all(|(part, _)| adds_up(part))
        {
            true => self.in_two_steps(std::mem::take(plan), keys, parts)?,
            false => {
                let calls = parts.into_iter().map(|(part, name)| call(part, order).alias(name));
                aggregate(
                    std::mem::take(plan),
                    keys.into_iter().map(|(key, name)| key.alias(name)).collect(),
                    calls.collect(),
                )?
            }
        };
        Ok(Keys(names))
    }

    /// Groups by the values under DISTINCT first. That spills to disk, and DataFusion's own sets
    /// of values do not. Different such values each get a copy of the row.
    fn in_two_steps(
        &self,
        mut input: LogicalPlan,
        keys: Vec<(Expr, String)>,
        parts: Vec<(Part, String)>,
    ) -> Result<LogicalPlan> {
        let values = RefCell::default();
        let totals = parts.iter().map(|(part, name)| match part.distinct {
            true => Part {
                arguments: vec![self.column_for(part.arguments[0].clone(), &values, "distinct")],
                distinct: false,
                ..part.clone()
            },
            false => Part {
                function: if part.function.name() == "count" {
                    sum_udaf()
                } else {
                    part.function.clone()
                },
                arguments: vec![ident(format!("part of {name}"))],
                distinct: false,
            },
        });
        let totals: Vec<_> = totals
            .zip(&parts)
            .map(|(total, (_, name))| call(total, &[]).alias(format!("total of {name}")))
            .collect();
        let values = values.into_inner();
        let copy = (values.len() > 1)
            .then(|| self.repeat_rows(&mut input, 0..values.len() as i64))
            .transpose()?;
        let in_copy = |number: i64, value: &Expr| {
            copy.clone()
                .map_or(Ok(value.clone()), |copy| only_if(copy.eq(lit(number)), value.clone()))
        };

        let mut finer: Vec<_> = keys.iter().map(|(key, name)| key.clone().alias(name)).collect();
        for (number, (value, name)) in (0..).zip(&values) {
            finer.push(in_copy(number, value)?.alias(name));
        }
        let firsts = parts.iter().filter(|(part, _)| !part.distinct).map(|(part, name)| {
            Ok(call(Part { arguments: vec![in_copy(0, &part.arguments[0])?], ..part.clone() }, &[])
                .alias(format!("part of {name}")))
        });
        let first = aggregate(input, finer, firsts.collect::<Result<_>>()?)?;
        let mut outputs: Vec<_> = keys.iter().map(|(_, name)| ident(name)).collect();
        let second = aggregate(first, outputs.clone(), totals)?;
        for (part, name) in &parts {
            let mut total = Value::new(ident(format!("total of {name}")), Type::BigInt);
            // A sum of no rows is NULL, and a count is not.
            if part.function.name() == "count" {
                total = self.scalar("nvl", vec![total, Value::int(0)])?;
            }
            outputs.push(total.expr.alias(name));
        }
        Projection::try_new(outputs, Arc::new(second)).map(LogicalPlan::Projection).explained()
    }
}
