//! Names, constants and subqueries, and the way to the calls around them.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::expr_fn::{count, min};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery, ident, lit};
use kerf_protocol::{Error, Result};
use kerf_scan::{DECIMAL_DIGITS_MAX, Type, cells};

use super::grouping::Collected;
use super::{Binder, Context, Output, Relation, Value};
use crate::hiveql::at;
use crate::hiveql::syntax::{self, ExprKind, Query};

/// The names that an expression may use.
#[derive(Clone, Copy)]
pub(super) struct Scope<'s> {
    pub columns: &'s [Output],
    /// The query's own results, which in HAVING and ORDER BY hide the columns.
    pub results: &'s [Output],
    /// Where aggregates and windows go, if they may stand here.
    pub collected: Option<&'s Collected<'s>>,
    pub context: Context<'s>,
}

impl<'s> Scope<'s> {
    pub fn new(columns: &'s [Output], context: Context<'s>) -> Self {
        Self { columns, results: &[], collected: None, context }
    }

    pub fn find(&self, table: Option<&str>, name: &str) -> Result<Option<Value>> {
        for columns in [self.results, self.columns] {
            let mut found: Vec<_> = columns
                .iter()
                .filter(|column| {
                    column.name == name
                        && table.is_none_or(|table| column.table.as_deref() == Some(table))
                })
                .collect();
            if found.iter().any(|column| column.is_listed) {
                found.retain(|column| column.is_listed);
            }
            match found[..] {
                [] => {}
                [first, ..] if found.iter().all(|column| column.value == first.value) => {
                    return Ok(Some(first.value.clone()));
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "Ambiguous column reference {name}; put its table before it, or rename one"
                    )));
                }
            }
        }
        let Some(outer) = self.context.outer else { return Ok(None) };
        Ok(Scope { results: &[], ..*outer }.find(table, name)?.map(
            |Value { expr, kind }| match expr {
                Expr::Column(column) => Value::new(
                    Expr::OuterReferenceColumn(kind.field(&column.name).into(), column),
                    kind,
                ),
                further_out => Value::new(further_out, kind),
            },
        ))
    }

    fn unknown(&self, name: &str) -> Error {
        let mut known: Vec<&str> = self
            .columns
            .iter()
            .filter(|column| column.is_listed)
            .map(|column| &*column.name)
            .collect();
        known.sort_by_key(|known| strsim::levenshtein(known, name));
        let hint = if known.is_empty() {
            String::new()
        } else {
            format!("; the nearest are {}", known[..known.len().min(3)].join(", "))
        };
        Error::invalid(format!("Invalid column reference {name}{hint}"))
    }

    fn has_table(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.table.as_deref() == Some(name))
            || self.context.outer.is_some_and(|outer| outer.has_table(name))
    }
}

impl Binder<'_> {
    pub(super) fn expression(&self, expr: &syntax::Expr, scope: &Scope) -> Result<Value> {
        self.unplaced(expr, scope).map_err(|error| at(error, expr.at))
    }

    pub(super) fn expressions(&self, exprs: &[syntax::Expr], scope: &Scope) -> Result<Vec<Value>> {
        exprs.iter().map(|expr| self.expression(expr, scope)).collect()
    }

    pub(super) fn filter(&self, expr: &syntax::Expr, scope: &Scope) -> Result<Expr> {
        self.condition(self.expression(expr, scope)?).map_err(|error| at(error, expr.at))
    }

    fn unplaced(&self, expr: &syntax::Expr, scope: &Scope) -> Result<Value> {
        match &expr.kind {
            ExprKind::Null => Value::null(&Type::Void),
            ExprKind::Boolean(truth) => Ok(Value::truth(lit(*truth))),
            ExprKind::Text(text) => Ok(Value::text(text)),
            ExprKind::Number(digits, suffix) => self.number(digits, suffix),
            ExprKind::Name(name)
                if name == "grouping__id"
                    && let Some(collected) = scope.collected =>
            {
                Ok(collected.set_id())
            }
            ExprKind::Name(name) => scope.find(None, name)?.ok_or_else(|| scope.unknown(name)),
            ExprKind::Member(owner, name) => match &owner.kind {
                ExprKind::Name(table)
                    if let Some(column) =
                        (Scope { results: &[], ..*scope }).find(Some(table), name)? =>
                {
                    Ok(column)
                }
                ExprKind::Name(table)
                    if scope.has_table(table) && scope.find(None, table)?.is_none() =>
                {
                    Err(scope.unknown(name))
                }
                _ => self.field(self.expression(owner, scope)?, name),
            },
            ExprKind::Star(_) => Err(Error::invalid(
                "* stands only in a SELECT list or among a function's arguments",
            )),
            ExprKind::Call(call)
                if call.name == "-"
                    && let [syntax::Expr { kind: ExprKind::Number(digits, suffix), .. }] =
                        &call.arguments[..] =>
            {
                self.number(&format!("-{digits}"), suffix)
            }
            ExprKind::Call(call) => self.call(call, scope),
            ExprKind::Cast(value, kind) => self.stated_cast(self.expression(value, scope)?, kind),
            ExprKind::Exists(query) => Ok(Value::truth(Expr::Exists(Exists::new(
                subquery(self.inner_query(query, scope)?.plan),
                false,
            )))),
            ExprKind::Subquery(query) => self.scalar_subquery(self.one_column(query, scope)?),
            ExprKind::InQuery(value, query) => {
                let (value, mut list) =
                    (self.expression(value, scope)?, self.one_column(query, scope)?);
                let kind = super::types::comparable(&value.kind, &list.columns[0].value.kind)?;
                list.columns[0].value = self.cast(list.columns[0].value.clone(), &kind)?;
                Ok(Value::truth(Expr::InSubquery(InSubquery::new(
                    self.cast(value, &kind)?.expr.into(),
                    subquery(self.project(list)?.plan),
                    false,
                ))))
            }
        }
    }

    fn number(&self, digits: &str, suffix: &str) -> Result<Value> {
        let is_whole = !digits.contains(['.', 'e', 'E']);
        let kind = match suffix {
            "y" => Type::TinyInt,
            "s" => Type::SmallInt,
            "l" => Type::BigInt,
            "" if is_whole && digits.parse::<i32>().is_ok() => Type::Int,
            "" if is_whole && digits.parse::<i64>().is_ok() => Type::BigInt,
            "" | "bd"
                if (suffix == "bd" || !digits.contains(['e', 'E']))
                    && let Some(value) = exact(digits) =>
            {
                return Ok(value);
            }
            _ => Type::Double,
        };
        let value = self.cast(Value::text(digits), &kind)?;
        match value.constant().is_some_and(|constant| constant.is_null())
            || kind.is_integer() && !is_whole
        {
            true => Err(Error::invalid(format!("{digits} is not a {kind}"))),
            false => Ok(value),
        }
    }

    fn inner_query(&self, query: &Query, scope: &Scope) -> Result<Relation> {
        let Relation { plan, columns, .. } =
            self.query(query, Context { outer: Some(scope), ..scope.context })?;
        Ok(Relation::new(plan, columns))
    }

    fn one_column(&self, query: &Query, scope: &Scope) -> Result<Relation> {
        let relation = self.inner_query(query, scope)?;
        if relation.columns.len() == 1 {
            Ok(relation)
        } else {
            Err(Error::invalid("this subquery must give one column"))
        }
    }

    fn scalar_subquery(&self, mut relation: Relation) -> Result<Value> {
        let Value { expr, kind } = relation.columns[0].value.clone();
        // It runs as a join, which would repeat the outer row for each of several.
        if relation.plan.max_rows().is_none_or(|rows| rows > 1) {
            let (value, rows) = (self.fresh_name("value"), self.fresh_name("rows"));
            relation = relation.then(|plan| {
                plan.aggregate(
                    Vec::<Expr>::new(),
                    [min(expr).alias(&value), count(lit(1)).alias(&rows)],
                )
            })?;
            relation.columns[0].value = self.kernel(
                "$only",
                vec![Value::new(ident(value), kind.clone()), Value::new(ident(rows), Type::BigInt)],
                kind.clone(),
            );
        }
        Ok(Value::new(Expr::ScalarSubquery(subquery(self.project(relation)?.plan)), kind))
    }
}

fn subquery(plan: LogicalPlan) -> Subquery {
    Subquery {
        outer_ref_columns: plan.all_out_ref_exprs(),
        subquery: Arc::new(plan),
        spans: Default::default(),
    }
}

/// A constant in the smallest decimal type that holds it.
pub(super) fn exact(digits: &str) -> Option<Value> {
    let read = |scale| {
        cells::decimal(digits.as_bytes(), DECIMAL_DIGITS_MAX, scale)
            .filter(|(_, exact)| *exact)
            .map(|(units, _)| (units, scale))
    };
    let (units, scale) = (0..=DECIMAL_DIGITS_MAX).find_map(read)?;
    let digits = (units.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1).max(scale);
    Some(Value::new(
        lit(ScalarValue::Decimal128(Some(units), digits, scale as i8)),
        Type::Decimal(digits, scale),
    ))
}
