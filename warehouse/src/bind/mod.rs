//! Turns a query's tree into a DataFusion plan, by Hive's rules for names and types.
//!
//! Every column of a plan gets a name that no other has, and every conversion is spelled out. So
//! DataFusion has nothing left to resolve or to coerce by rules of its own.

mod aggregates;
mod calls;
mod collections;
mod expressions;
mod generators;
mod grouping;
mod operators;
mod select;
mod sources;
mod types;
mod value;
mod windows;

use std::cell::Cell;
use std::sync::Arc;

use chrono_tz::Tz;
use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Projection, SortExpr, Union, ident,
};
use kerf_protocol::job::Session;
use kerf_protocol::{Error, Result};
use kerf_scan::Type;

pub use self::calls::function_names;
use self::expressions::Scope;
pub use self::value::{Value, apply};
use crate::catalog::{Catalog, TableColumn};
use crate::failure::Explained;
use crate::hiveql::syntax::{self, Body, Named, Query, SetOperator};

/// Views and WITH clauses are written out wherever they are used, which can multiply them.
const NODES_MAX: usize = 500_000;
const QUERY_COST: usize = 100;

pub struct Binder<'a> {
    catalog: &'a Catalog<'a>,
    session: &'a Session,
    user: &'a str,
    zone: Tz,
    /// When the job started.
    now_ms: u64,
    names: Cell<usize>,
    nodes: Cell<usize>,
    views: Cell<usize>,
}

/// A query, ready for the optimizer.
pub struct BoundQuery {
    pub plan: LogicalPlan,
    pub columns: Vec<TableColumn>,
    /// What Hive prints above each column.
    pub headers: Vec<String>,
}

#[derive(Clone)]
struct Relation {
    plan: LogicalPlan,
    columns: Vec<Output>,
    /// What the rows should be sorted and spread by. Neither is done until a later step depends on it.
    order: Vec<SortExpr>,
    spread: Vec<Expr>,
}

#[derive(Clone)]
struct Output {
    table: Option<String>,
    name: String,
    header: String,
    value: Value,
    /// Whether `*` includes it.
    is_listed: bool,
}

/// What the names in a query may mean, beside the columns of its own tables.
#[derive(Clone, Copy, Default)]
struct Context<'c> {
    with: &'c [Named],
    around: Option<&'c Context<'c>>,
    outer: Option<&'c Scope<'c>>,
}

impl Output {
    fn new(name: &str, value: Value) -> Self {
        Self { table: None, name: name.to_owned(), header: name.to_owned(), value, is_listed: true }
    }
}

impl Relation {
    fn new(plan: LogicalPlan, columns: Vec<Output>) -> Self {
        Self { plan, columns, order: Vec::new(), spread: Vec::new() }
    }

    fn then(
        self,
        step: impl FnOnce(LogicalPlanBuilder) -> datafusion::error::Result<LogicalPlanBuilder>,
    ) -> Result<Self> {
        Ok(Self {
            plan: step(self.plan.into()).and_then(LogicalPlanBuilder::build).explained()?,
            ..self
        })
    }

    fn sorted(self) -> Result<Self> {
        let order = self.order.clone();
        if order.is_empty() { Ok(self) } else { self.then(|plan| plan.sort(order)) }
    }

    /// Gives its columns a table's name, and perhaps other names of their own.
    fn named(mut self, table: Option<&str>, names: &[String]) -> Result<Self> {
        if !names.is_empty() && names.len() != self.columns.len() {
            return Err(Error::invalid(format!(
                "{} name(s) are given for {} column(s)",
                names.len(),
                self.columns.len()
            )));
        }
        self.columns
            .iter_mut()
            .zip(names)
            .for_each(|(column, name)| *column = Output::new(name, column.value.clone()));
        self.columns.iter_mut().for_each(|column| column.table = table.map(str::to_owned));
        Ok(self)
    }
}

impl<'a> Binder<'a> {
    pub fn new(
        catalog: &'a Catalog<'a>,
        session: &'a Session,
        user: &'a str,
        zone: Tz,
        now_ms: u64,
    ) -> Self {
        Self {
            catalog,
            session,
            user,
            zone,
            now_ms,
            names: Cell::new(0),
            nodes: Cell::new(0),
            views: Cell::new(0),
        }
    }

    pub fn bind(&self, query: &Query) -> Result<BoundQuery> {
        let relation = self.query(query, Context::default())?.sorted()?;
        let Relation { plan, columns, .. } =
            self.project(Relation::new(relation.plan, relation.columns))?;
        Ok(BoundQuery {
            plan,
            headers: columns.iter().map(|column| column.header.clone()).collect(),
            columns: columns
                .into_iter()
                .map(|column| TableColumn::new(&column.name, column.value.kind))
                .collect(),
        })
    }

    fn fresh_name(&self, stem: &str) -> String {
        self.names.set(self.names.get() + 1);
        format!("{stem}#{}", self.names.get())
    }

    fn spend(&self, nodes: usize) -> Result<()> {
        self.nodes.set(self.nodes.get() + nodes);
        match self.nodes.get() <= NODES_MAX {
            true => Ok(()),
            false => Err(Error::invalid(
                "with its views and WITH clauses written out, the query is too large; store a part in a table",
            )),
        }
    }

    /// Computes the relation's columns and keys, and leaves references to the results in their place.
    fn project(&self, mut relation: Relation) -> Result<Relation> {
        let columns =
            relation.columns.iter_mut().map(|column| (&*column.name, &mut column.value.expr));
        let keys = relation.order.iter_mut().map(|key| &mut key.expr).chain(&mut relation.spread);
        let computed = columns.chain(keys.map(|key| ("key", key))).map(|(stem, expr)| {
            let name = self.fresh_name(stem);
            std::mem::replace(expr, ident(&name)).alias(name)
        });
        relation.plan = LogicalPlan::Projection(
            Projection::try_new(computed.collect(), Arc::new(relation.plan)).explained()?,
        );
        Ok(relation)
    }

    /// Adds a computed column, and returns a reference to it.
    fn extend(&self, plan: &mut LogicalPlan, expr: Expr) -> Result<Column> {
        let name = self.fresh_name("value");
        let all = plan
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .chain([expr.alias(&name)])
            .collect();
        *plan = LogicalPlan::Projection(
            Projection::try_new(all, Arc::new(std::mem::take(plan))).explained()?,
        );
        Ok(Column::new_unqualified(name))
    }

    fn query(&self, query: &Query, context: Context) -> Result<Relation> {
        self.spend(QUERY_COST)?;
        let context = Context { with: &query.with, around: Some(&context), outer: context.outer };
        let relation = match &query.body {
            Body::Select(select) => self.select(select, query, context)?,
            Body::Values(rows) => self.arrange(self.values(rows, context)?, query, context)?,
            Body::Nested(inner) => self.arrange(self.query(inner, context)?, query, context)?,
            Body::Set(operator, sides) => {
                let (left, right) =
                    (self.query(&sides[0], context)?, self.query(&sides[1], context)?);
                self.arrange(self.combine(*operator, left, right)?, query, context)?
            }
        };
        match query.limit {
            Some((skip, keep)) => relation.sorted()?.then(|plan| {
                plan.limit(skip.min(isize::MAX as usize), Some(keep.min(isize::MAX as usize)))
            }),
            None => Ok(relation),
        }
    }

    /// Notes an order whose keys see only the relation's own columns.
    fn arrange(&self, mut relation: Relation, query: &Query, context: Context) -> Result<Relation> {
        if let Some(keys) =
            self.arrangement(query, &relation.columns, &Scope::new(&relation.columns, context))?
        {
            (relation.order, relation.spread) = keys;
        }
        Ok(relation)
    }

    fn values(&self, rows: &[Vec<syntax::Expr>], context: Context) -> Result<Relation> {
        let scope = Scope::new(&[], context);
        if let Some(odd) = rows.iter().find(|row| row.len() != rows[0].len()) {
            return Err(crate::hiveql::at(
                Error::invalid("the rows of VALUES differ in length"),
                odd[0].at,
            ));
        }
        let (mut cells, mut columns) = (vec![Vec::new(); rows.len()], Vec::new());
        for place in 0..rows[0].len() {
            let values = rows
                .iter()
                .map(|row| self.expression(&row[place], &scope))
                .collect::<Result<Vec<_>>>()?;
            // Text keeps what a common number might not.
            let is_mixed = values.iter().any(|value| value.kind.is_floating())
                && values.iter().any(|value| !value.kind.is_floating());
            let kind = types::common_of(&values)
                .ok()
                .filter(|kind| !(is_mixed && kind.is_number()))
                .unwrap_or(Type::String);
            for (row, value) in cells.iter_mut().zip(values) {
                row.push(self.cast(value, &kind)?.expr);
            }
            columns.push(Output::new(
                &format!("col{}", place + 1),
                Value::new(ident(format!("column{}", place + 1)), kind),
            ));
        }
        self.project(Relation::new(
            LogicalPlanBuilder::values(cells).and_then(LogicalPlanBuilder::build).explained()?,
            columns,
        ))
    }

    fn combine(&self, operator: SetOperator, left: Relation, right: Relation) -> Result<Relation> {
        if left.columns.len() != right.columns.len() {
            return Err(Error::invalid(format!(
                "one side of a set operation has {} column(s), and the other {}",
                left.columns.len(),
                right.columns.len()
            )));
        }
        let kinds = left
            .columns
            .iter()
            .zip(&right.columns)
            .map(|(one, other)| types::common_of(&[one.value.clone(), other.value.clone()]));
        let kinds = kinds.collect::<Result<Vec<_>>>()?;
        let converted = |side: Relation| {
            let columns = side.columns.into_iter().zip(&kinds).map(|(column, kind)| {
                Ok(Output::new(&column.name, self.cast(column.value, kind)?))
            });
            self.project(Relation::new(side.plan, columns.collect::<Result<_>>()?))
        };
        let (left, right) = (converted(left)?, converted(right)?.plan);
        let keys = (left.plan.schema().columns(), right.schema().columns());
        let combined = match operator {
            SetOperator::UnionAll | SetOperator::Union => {
                // The optimizer wants the same names on both sides.
                let renamed = keys
                    .1
                    .into_iter()
                    .zip(keys.0)
                    .map(|(from, to)| Expr::Column(from).alias(to.name))
                    .collect();
                let right = LogicalPlan::Projection(
                    Projection::try_new(renamed, right.into()).explained()?,
                );
                Relation::new(
                    LogicalPlan::Union(
                        Union::try_new_with_loose_types(vec![left.plan.into(), right.into()])
                            .explained()?,
                    ),
                    left.columns,
                )
            }
            SetOperator::Intersect | SetOperator::Except => {
                let kind = if operator == SetOperator::Except {
                    JoinType::LeftAnti
                } else {
                    JoinType::LeftSemi
                };
                left.then(|plan| {
                    plan.join_detailed(right, kind, keys, None, NullEquality::NullEqualsNull)
                })?
            }
        };
        if operator == SetOperator::UnionAll {
            Ok(combined)
        } else {
            combined.then(LogicalPlanBuilder::distinct)
        }
    }
}
