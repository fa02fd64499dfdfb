//! What stands after FROM: tables, views, subqueries, joins and lateral views.

use std::sync::Arc;

use datafusion::common::{Column, JoinType, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, Operator, lit};
use kerf_protocol::{Error, Result};
use kerf_scan::Type;

use super::expressions::Scope;
use super::{Binder, Context, Output, Relation, Value};
use crate::catalog::{Table, TableName, View};
use crate::failure::Explained;
use crate::hiveql::syntax::{self, ExprKind, JoinKind, Sample, Source};
use crate::hiveql::{self, at};
pub(super) use crate::read::FILE_NAME;
use crate::read::StoredTable;

const VIEW_DEPTH_MAX: usize = 32;

impl Binder<'_> {
    pub(super) fn source(&self, source: &Source, context: Context) -> Result<Relation> {
        match source {
            Source::Query(named) => {
                self.query(&named.query, context)?.named(named.name.as_deref(), &named.columns)
            }
            Source::Table { name, is_qualified, alias, sample, at: place } => {
                let bind = || {
                    let named =
                        if *is_qualified { None } else { self.with_clause(&name.table, context)? };
                    let (relation, buckets) = named
                        .map_or_else(|| self.table(name), |relation| Ok((relation, Vec::new())))?;
                    let relation =
                        relation.named(Some(alias.as_ref().unwrap_or(&name.table)), &[])?;
                    sample.iter().try_fold(relation, |relation, sample| {
                        self.sample(relation, sample, &buckets, context)
                    })
                };
                bind().map_err(|error| at(error, *place))
            }
            Source::Join { kind, sides, on, using } => self.join(
                *kind,
                self.source(&sides[0], context)?,
                self.source(&sides[1], context)?,
                on.as_ref(),
                using,
                context,
            ),
            Source::Lateral { input, outer, call, alias, columns } => {
                let mut relation = self.source(input, context)?;
                let mut bind = || {
                    let ExprKind::Call(call) = &call.kind else {
                        return Err(Error::invalid("LATERAL VIEW takes a call such as explode(x)"));
                    };
                    let arguments =
                        self.arguments(call, &Scope::new(&relation.columns, context))?;
                    let made = self.generate(&mut relation.plan, &call.name, arguments, *outer)?;
                    Relation::new(Default::default(), made).named(Some(alias), columns)
                };
                let made = bind().map_err(|error| at(error, call.at))?;
                relation.columns.extend(made.columns);
                self.project(relation)
            }
        }
    }

    /// Bound afresh for each use, so that its columns get names of their own.
    fn with_clause(&self, name: &str, context: Context) -> Result<Option<Relation>> {
        match (
            context.with.iter().rposition(|named| named.name.as_deref() == Some(name)),
            context.around,
        ) {
            (Some(place), _) => {
                let named = &context.with[place];
                self.query(
                    &named.query,
                    Context { with: &context.with[..place], outer: None, ..context },
                )?
                .named(None, &named.columns)
                .map(Some)
            }
            (None, Some(around)) => self.with_clause(name, *around),
            (None, None) => Ok(None),
        }
    }

    /// With the columns that it is clustered by.
    fn table(&self, name: &TableName) -> Result<(Relation, Vec<String>)> {
        self.spend(super::QUERY_COST)?;
        let (name, table) = self.catalog.table_or_view(name)?;
        if let Some(view) = &table.view {
            return Ok((
                self.view(&table, view).map_err(|error| error.about(format!("view {name}")))?,
                Vec::new(),
            ));
        }
        let qualifier = TableReference::bare(self.fresh_name(&name.table));
        let column = |name: &str, kind: &Type| {
            Output::new(
                name,
                Value::new(Expr::Column(Column::new(Some(qualifier.clone()), name)), kind.clone()),
            )
        };
        let listed = table.all_columns().map(|own| column(&own.name, &own.kind));
        let columns = listed
            .chain([Output { is_listed: false, ..column(FILE_NAME, &Type::String) }])
            .collect();
        let buckets = table.buckets.clone().map(|buckets| buckets.columns).unwrap_or_default();
        let stored = StoredTable::new(&name, &table, self.catalog.partitions(&name, &table)?)?;
        let scan = LogicalPlanBuilder::scan(qualifier, provider_as_source(Arc::new(stored)), None);
        Ok((Relation::new(scan.and_then(LogicalPlanBuilder::build).explained()?, columns), buckets))
    }

    fn view(&self, table: &Table, view: &View) -> Result<Relation> {
        if self.views.replace(self.views.get() + 1) == VIEW_DEPTH_MAX {
            return Err(Error::invalid(format!(
                "views may nest at most {VIEW_DEPTH_MAX} deep; does one read itself?"
            )));
        }
        let query = hiveql::parse_query(&view.query, &view.database)?;
        self.catalog.need_tables(&query.tables)?;
        let mut relation = self.query(&query.tree, Context::default())?;
        self.views.set(self.views.get() - 1);
        let mut given = std::mem::take(&mut relation.columns);
        for (source, column) in view.sources.iter().zip(&table.columns) {
            let place = given.iter().position(|given| given.name == *source);
            let place = place.ok_or_else(|| {
                Error::invalid(format!("its tables have lost the column {source}; create it again"))
            })?;
            relation.columns.push(Output::new(&column.name, given.remove(place).value));
        }
        Ok(relation)
    }

    fn sample(
        &self,
        relation: Relation,
        sample: &Sample,
        buckets: &[String],
        context: Context,
    ) -> Result<Relation> {
        let scope = Scope::new(&relation.columns, context);
        let test = match sample {
            Sample::Rows(rows) => return relation.then(|plan| plan.limit(0, Some(*rows))),
            Sample::Percent(percent) => {
                self.function("rand", Vec::new())?.expr.lt(lit(percent / 100.0))
            }
            Sample::Bucket { bucket, of, on } => {
                let keys = match on.is_empty() {
                    true => buckets
                        .iter()
                        .filter_map(|name| scope.find(None, name).transpose())
                        .collect(),
                    false => self.expressions(on, &scope),
                };
                let keys = Some(keys?).filter(|keys| !keys.is_empty()).ok_or_else(|| {
                    Error::invalid("the table has no buckets; add ON and a column")
                })?;
                let hash = self.bitwise("&", self.scalar("hash", keys)?, Value::int(i32::MAX))?;
                let number = |number: usize| Value::new(lit(number as i64), Type::BigInt);
                self.compare(
                    self.arithmetic("%", hash, number(*of))?,
                    Operator::Eq,
                    number(bucket - 1),
                )?
            }
        };
        relation.then(|plan| plan.filter(test))
    }

    fn join(
        &self,
        kind: JoinKind,
        left: Relation,
        right: Relation,
        on: Option<&syntax::Expr>,
        using: &[String],
        context: Context,
    ) -> Result<Relation> {
        let mut columns = [&left.columns[..], &right.columns].concat();
        let mut tests = Vec::from_iter(
            on.map(|on| self.filter(on, &Scope::new(&columns, context))).transpose()?,
        );
        let mut shared = Vec::new();
        for name in using {
            let find = |side: &Relation| {
                Scope::new(&side.columns, Context::default()).find(None, name)?.ok_or_else(|| {
                    Error::invalid(format!("both sides of the join need the column {name}"))
                })
            };
            let (one, other) = (find(&left)?, find(&right)?);
            tests.push(self.compare(one.clone(), Operator::Eq, other.clone())?);
            columns
                .iter_mut()
                .filter(|column| column.name == *name)
                .for_each(|column| column.is_listed = false);
            shared.push(Output::new(
                name,
                match kind {
                    JoinKind::Right => other,
                    JoinKind::Full => self.scalar("coalesce", vec![one, other])?,
                    _ => one,
                },
            ));
        }
        let how = match kind {
            JoinKind::Inner => JoinType::Inner,
            JoinKind::Left => JoinType::Left,
            JoinKind::Right => JoinType::Right,
            JoinKind::Full => JoinType::Full,
            JoinKind::Semi => JoinType::LeftSemi,
            JoinKind::Anti => JoinType::LeftAnti,
        };
        if matches!(kind, JoinKind::Semi | JoinKind::Anti) {
            columns.truncate(left.columns.len());
        }
        let joined =
            Relation::new(left.plan, [shared, columns].concat()).then(|plan| {
                match tests.is_empty() {
                    true if kind == JoinKind::Inner => plan.cross_join(right.plan),
                    true => plan.join_on(right.plan, how, [lit(true)]),
                    false => plan.join_on(right.plan, how, tests),
                }
            })?;
        if using.is_empty() { Ok(joined) } else { self.project(joined) }
    }
}
