//! Hive's aggregates, in terms of DataFusion's. They serve groups and windows alike.

use std::sync::Arc;

use datafusion::functions_aggregate::{
    array_agg, correlation, count, covariance, min_max, stddev, sum, variance,
};
use datafusion::logical_expr::{AggregateUDF, Expr, lit};
use kerf_protocol::Result;
use kerf_scan::{DECIMAL_DIGITS_MAX, Type};

use super::calls::misuse;
use super::{Binder, Value, types};
use crate::functions::percentile;

pub(super) const NAMES: [&str; 19] = [
    "avg",
    "collect_list",
    "collect_set",
    "corr",
    "count",
    "covar_pop",
    "covar_samp",
    "max",
    "min",
    "percentile",
    "percentile_approx",
    "std",
    "stddev",
    "stddev_pop",
    "stddev_samp",
    "sum",
    "var_pop",
    "var_samp",
    "variance",
];

/// One of DataFusion's aggregates.
#[derive(Clone, PartialEq)]
pub(super) struct Part {
    pub function: Arc<AggregateUDF>,
    pub arguments: Vec<Expr>,
    pub distinct: bool,
}

impl Part {
    pub fn collects(&self) -> bool {
        self.function.name() == "array_agg"
    }
}

impl Binder<'_> {
    /// `compute` gives the column that will hold a part's result.
    pub(super) fn aggregate(
        &self,
        name: &str,
        distinct: bool,
        mut arguments: Vec<Value>,
        compute: &dyn Fn(Part) -> Result<Expr>,
    ) -> Result<Value> {
        let part = |function, arguments: &[Value], distinct, kind| {
            Ok(Value::new(
                compute(Part {
                    function,
                    arguments: arguments.iter().map(|argument| argument.expr.clone()).collect(),
                    distinct,
                })?,
                kind,
            ))
        };
        let doubles = |arguments: &[Value]| {
            arguments
                .iter()
                .map(|argument| self.cast(self.summand(argument.clone(), name)?, &Type::Double))
                .collect::<Result<Vec<_>>>()
        };
        let statistic = |function| part(function, &doubles(&arguments)?, distinct, Type::Double);
        match (name, &arguments[..]) {
            ("count", [_]) => part(count::count_udaf(), &arguments, distinct, Type::BigInt),
            ("count", [_, _, ..]) if distinct => {
                let is_whole = arguments
                    .iter()
                    .map(|argument| argument.expr.clone().is_not_null())
                    .fold(lit(true), Expr::and);
                let row = self.scalar("struct", arguments)?.only_if(is_whole);
                part(count::count_udaf(), &[row], true, Type::BigInt)
            }
            ("min", [value]) => part(min_max::min_udaf(), &arguments, false, value.kind.clone()),
            ("max", [value]) => part(min_max::max_udaf(), &arguments, false, value.kind.clone()),
            ("sum", [_]) => {
                let value = self.summand(arguments.remove(0), name)?;
                let (summand, total) = match value.kind {
                    Type::Decimal(digits, scale) => (
                        value.kind.clone(),
                        Type::Decimal((digits + 10).min(DECIMAL_DIGITS_MAX), scale),
                    ),
                    Type::Float | Type::Double => (Type::Double, Type::Double),
                    _ => (Type::BigInt, Type::BigInt),
                };
                part(sum::sum_udaf(), &[self.cast(value, &summand)?], distinct, total)
            }
            ("avg", [_]) => {
                let value = self.summand(arguments.remove(0), name)?;
                let value = if matches!(value.kind, Type::Decimal(..)) {
                    value
                } else {
                    self.cast(value, &Type::Double)?
                };
                let [total, rows] = ["sum", "count"]
                    .map(|name| self.aggregate(name, distinct, vec![value.clone()], compute));
                let Type::Decimal(..) = value.kind else {
                    return self.arithmetic("/", total?, rows?);
                };
                let (whole, scale) = types::digits(&value.kind);
                let scale = (scale + 4).min(DECIMAL_DIGITS_MAX - whole);
                Ok(self.kernel(
                    "$decimal/",
                    vec![total?, self.as_decimal(rows?)?],
                    Type::Decimal(whole + scale, scale),
                ))
            }
            ("variance" | "var_pop", [_]) => statistic(variance::var_pop_udaf()),
            ("var_samp", [_]) => statistic(variance::var_samp_udaf()),
            ("std" | "stddev" | "stddev_pop", [_]) => statistic(stddev::stddev_pop_udaf()),
            ("stddev_samp", [_]) => statistic(stddev::stddev_udaf()),
            ("covar_pop", [_, _]) => statistic(covariance::covar_pop_udaf()),
            ("covar_samp", [_, _]) => statistic(covariance::covar_samp_udaf()),
            ("corr", [_, _]) => statistic(correlation::corr_udaf()),
            ("collect_list" | "collect_set", [value]) => {
                let kind = Type::array(value.kind.clone());
                let list = part(
                    array_agg::array_agg_udaf(),
                    &arguments,
                    distinct || name == "collect_set",
                    kind.clone(),
                )?;
                let list = self.kernel("$or_empty", vec![list], kind.clone());
                // A part that must keep an order leaves the duplicates in.
                Ok(if distinct || name == "collect_set" {
                    self.kernel("$distinct", vec![list], kind)
                } else {
                    list
                })
            }
            ("percentile", [_, fraction])
            | ("percentile_approx", [_, fraction] | [_, fraction, _])
                if !distinct =>
            {
                let counts = part(
                    percentile::counts(name == "percentile"),
                    &doubles(&arguments[..1])?,
                    false,
                    Type::array(Type::Double),
                )?;
                let read = |fraction| {
                    Ok(self.kernel(
                        &format!("${name}"),
                        vec![counts.clone(), self.cast(fraction, &Type::Double)?],
                        Type::Double,
                    ))
                };
                let Type::Array(_) = fraction.kind else { return read(fraction.clone()) };
                let places = 0..self
                    .scalar("size", vec![fraction.clone()])?
                    .constant_integer("the number of percentiles")?
                    as i32;
                let all = places.map(|place| {
                    read(self.scalar("[]", vec![fraction.clone(), Value::int(place)])?)
                });
                let has_rows = self.scalar("size", vec![counts.clone()])?.expr.gt(lit(0));
                Ok(self.array(all.collect::<Result<_>>()?)?.only_if(has_rows))
            }
            _ => Err(misuse(name, &arguments)),
        }
    }

    fn summand(&self, value: Value, name: &str) -> Result<Value> {
        if value.kind == Type::Timestamp {
            self.cast(value, &Type::Double)
        } else {
            self.numeric(value, name)
        }
    }
}
