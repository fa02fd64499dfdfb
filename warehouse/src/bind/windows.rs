//! Calls with OVER.

use datafusion::common::ScalarValue;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
    cast, lit,
};
use kerf_protocol::{Error, Result};
use kerf_scan::Type;

use super::calls::misuse;
use super::expressions::Scope;
use super::{Binder, Value, aggregates};
use crate::hiveql::syntax::{Call, Frame, Window};

pub(super) const NAMES: [&str; 10] = [
    "cume_dist",
    "dense_rank",
    "first_value",
    "lag",
    "last_value",
    "lead",
    "ntile",
    "percent_rank",
    "rank",
    "row_number",
];

/// With what it takes over from the windows that it names.
fn completed(window: &Window, named: &[(String, Window)]) -> Result<Window> {
    let (mut window, mut steps) = (window.clone(), named.iter());
    while let Some(name) = window.base.take() {
        let base =
            named.iter().find(|(known, _)| *known == name).filter(|_| steps.next().is_some());
        let (_, base) =
            base.ok_or_else(|| Error::invalid(format!("no WINDOW clause defines {name}")))?;
        window = Window {
            base: base.base.clone(),
            partition: if window.partition.is_empty() {
                base.partition.clone()
            } else {
                window.partition
            },
            order: if window.order.is_empty() { base.order.clone() } else { window.order },
            frame: window.frame.or(base.frame),
        };
    }
    Ok(window)
}

fn frame(Frame { in_rows, start, end }: Frame) -> WindowFrame {
    let bound = |offset: Option<i64>, unbounded: fn(ScalarValue) -> WindowFrameBound| match offset {
        None => unbounded(ScalarValue::UInt64(None)),
        Some(0) => WindowFrameBound::CurrentRow,
        Some(before @ ..0) => WindowFrameBound::Preceding(before.unsigned_abs().into()),
        Some(after) => WindowFrameBound::Following(after.unsigned_abs().into()),
    };
    let units = if in_rows { WindowFrameUnits::Rows } else { WindowFrameUnits::Range };
    WindowFrame::new_bounds(
        units,
        bound(start, WindowFrameBound::Preceding),
        bound(end, WindowFrameBound::Following),
    )
}

impl Binder<'_> {
    pub(super) fn window(&self, call: &Call, window: &Window, scope: &Scope) -> Result<Value> {
        let collected = scope.collected.ok_or_else(|| {
            Error::invalid("OVER stands only in a SELECT list or an ORDER BY; use a subquery")
        })?;
        let (scope, name) = (&Scope { results: &[], ..*scope }, call.name.as_str());
        let window = completed(window, collected.named_windows)?;
        let is_ordered = !window.order.is_empty();
        let bounds = window.frame.unwrap_or(Frame {
            in_rows: !is_ordered,
            start: None,
            end: is_ordered.then_some(0),
        });
        let has_distance = !bounds.in_rows
            && [bounds.start, bounds.end]
                .iter()
                .any(|bound| bound.is_some_and(|offset| offset != 0));
        let order = window.order.iter().map(|key| {
            let value = self.expression(&key.expr, scope)?;
            // A distance is in days or in seconds.
            let expr = match value.kind {
                Type::Date if has_distance => cast(value.expr, Type::BigInt.data_type()),
                Type::Timestamp if has_distance => self.cast(value, &Type::Double)?.expr,
                _ if has_distance && value.kind.is_integer() => {
                    self.cast(value, &Type::BigInt)?.expr
                }
                _ if has_distance => self.cast(self.numeric(value, "RANGE")?, &Type::Double)?.expr,
                // So that 0.0 and -0.0 are peers.
                _ if value.kind.is_floating() => self.arithmetic("+", value, Value::int(0))?.expr,
                _ => value.expr,
            };
            Ok(SortExpr::new(expr, key.ascending, key.nulls_first))
        });
        let (mut order, frame) = (order.collect::<Result<Vec<_>>>()?, frame(bounds));
        frame
            .regularize_order_bys(&mut order)
            .map_err(|_| Error::invalid("RANGE with a distance needs one key in ORDER BY"))?;
        let partition: Vec<_> =
            self.expressions(&window.partition, scope)?.into_iter().map(|key| key.expr).collect();
        let over = |function: WindowFunctionDefinition,
                    arguments: Vec<Expr>,
                    distinct: bool,
                    skips_nulls: bool| {
            let mut call = WindowFunction::new(function, arguments);
            (call.params.partition_by, call.params.order_by, call.params.window_frame) =
                (partition.clone(), order.clone(), frame.clone());
            (call.params.distinct, call.params.null_treatment) =
                (distinct, skips_nulls.then_some(NullTreatment::IgnoreNulls));
            self.column_for(Expr::from(call), &collected.windows, name)
        };
        let plain = |function, arguments| {
            over(WindowFunctionDefinition::WindowUDF(function), arguments, false, false)
        };
        let number = |expr| Value::new(cast(expr, Type::Int.data_type()), Type::Int);

        let arguments = self.arguments(call, scope)?;
        Ok(match (name, &arguments[..]) {
            _ if aggregates::NAMES.contains(&name) => {
                self.aggregate(name, call.distinct, arguments, &|part| {
                    let collects = part.collects();
                    Ok(over(
                        part.function.into(),
                        part.arguments,
                        part.distinct && !collects,
                        collects,
                    ))
                })?
            }
            ("row_number", []) => number(plain(row_number::row_number_udwf(), Vec::new())),
            ("rank", []) => number(plain(rank::rank_udwf(), Vec::new())),
            ("dense_rank", []) => number(plain(rank::dense_rank_udwf(), Vec::new())),
            ("percent_rank", []) => {
                Value::new(plain(rank::percent_rank_udwf(), Vec::new()), Type::Double)
            }
            ("cume_dist", []) => {
                Value::new(plain(cume_dist::cume_dist_udwf(), Vec::new()), Type::Double)
            }
            ("ntile", [parts]) => number(plain(
                ntile::ntile_udwf(),
                vec![lit(parts.constant_integer("the number of parts")?)],
            )),
            ("lag" | "lead", [value, rest @ ..]) if rest.len() <= 2 => {
                let distance = lit(rest
                    .first()
                    .map_or(Ok(1), |distance| distance.constant_integer("the distance"))?);
                let function =
                    if name == "lag" { lead_lag::lag_udwf() } else { lead_lag::lead_udwf() };
                let moved = Value::new(
                    plain(function.clone(), vec![value.expr.clone(), distance.clone()]),
                    value.kind.clone(),
                );
                let Some(default) = rest.get(1) else { return Ok(moved) };
                let is_outside = Value::truth(plain(function, vec![lit(true), distance]).is_null());
                self.scalar(
                    "if",
                    vec![is_outside, self.cast(default.clone(), &value.kind)?, moved],
                )?
            }
            (
                "first_value" | "last_value",
                [value] | [value, Value { kind: Type::Boolean, .. }],
            ) => {
                let function = if name == "first_value" {
                    nth_value::first_value_udwf()
                } else {
                    nth_value::last_value_udwf()
                };
                let skips_nulls = arguments.get(1).and_then(Value::constant) == Some(true.into());
                Value::new(
                    over(function.into(), vec![value.expr.clone()], false, skips_nulls),
                    value.kind.clone(),
                )
            }
            _ => return Err(misuse(&format!("{name} with OVER"), &arguments)),
        })
    }
}
