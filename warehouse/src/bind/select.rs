//! One SELECT, clause by clause.

use datafusion::logical_expr::{Expr, LogicalPlanBuilder, SortExpr};
use kerf_protocol::{Error, Result};
use kerf_scan::java_regex::JavaRegex;

use super::expressions::Scope;
use super::{Binder, Context, Output, Relation, Value, generators};
use crate::failure::Explained;
use crate::hiveql::at;
use crate::hiveql::syntax::{self, Body, ExprKind, Query, Select};
use crate::settings;

/// The keys to sort by, and to spread by.
type Arrangement = (Vec<SortExpr>, Vec<Expr>);

impl Relation {
    fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let columns = self.columns.iter_mut().map(|column| &mut column.value.expr);
        columns.chain(self.order.iter_mut().map(|key| &mut key.expr)).chain(&mut self.spread)
    }
}

/// Windows with the same keys share a sort.
fn window_keys(window: &Expr) -> Option<Arrangement> {
    let Expr::WindowFunction(call) = window else { return None };
    Some((call.params.order_by.clone(), call.params.partition_by.clone()))
}

impl Binder<'_> {
    pub(super) fn select(
        &self,
        select: &Select,
        query: &Query,
        context: Context,
    ) -> Result<Relation> {
        let of_arguments = |arguments: &[syntax::Expr]| {
            let items = arguments.iter().map(|argument| (argument.clone(), Vec::new())).collect();
            let inner = Select { items, distinct: false, transform: None, ..select.clone() };
            self.plain_select(&inner, &Body::Values(Vec::new()).into(), context)
        };
        let relation = match (&select.transform, &select.items[..]) {
            (Some(transform), _) => {
                self.transform(of_arguments(&transform.arguments)?, transform)?
            }
            (_, [(syntax::Expr { kind: ExprKind::Call(call), at: place, .. }, names)])
                if generators::NAMES.contains(&call.name.as_str()) =>
            {
                let mut relation = of_arguments(&call.arguments)?;
                let mut arguments: Vec<_> =
                    relation.columns.drain(..).map(|column| column.value).collect();
                // Some must be constants, which a column is not.
                let has_star = arguments.len() != call.arguments.len();
                for (value, argument) in
                    arguments.iter_mut().zip(&call.arguments).filter(|_| !has_star)
                {
                    if let Some(constant) = self
                        .expression(argument, &Scope::new(&[], context))
                        .ok()
                        .filter(|value| value.constant().is_some())
                    {
                        *value = constant;
                    }
                }
                relation.columns = self
                    .generate(&mut relation.plan, &call.name, arguments, false)
                    .map_err(|error| at(error, *place))?;
                let relation = relation.named(None, names).map_err(|error| at(error, *place))?;
                if select.distinct {
                    self.project(Relation::new(relation.plan, relation.columns))?
                        .then(LogicalPlanBuilder::distinct)?
                } else {
                    self.project(relation)?
                }
            }
            _ => return self.plain_select(select, query, context),
        };
        self.arrange(relation, query, context)
    }

    fn plain_select(&self, select: &Select, query: &Query, context: Context) -> Result<Relation> {
        let Relation { mut plan, columns, order, spread } = match &select.from {
            Some(source) => self.source(source, context)?,
            None => Relation::new(LogicalPlanBuilder::empty(true).build().explained()?, Vec::new()),
        };
        let rows = Scope::new(&columns, context);
        if let Some(filter) = &select.filter {
            plan = LogicalPlanBuilder::from(plan)
                .filter(self.filter(filter, &rows)?)
                .and_then(LogicalPlanBuilder::build)
                .explained()?;
        }
        let keys = |keys: &Vec<_>| {
            keys.iter().map(|key| self.group_key(key, select, &rows)).collect::<Result<Vec<_>>>()
        };
        let sets = select
            .grouping_sets
            .as_ref()
            .map(|sets| sets.iter().map(keys).collect())
            .transpose()?;
        let collected = self.collector(keys(&select.groups)?, sets, &select.windows)?;
        let scope = Scope { collected: Some(&collected), ..rows };
        let results = self.items(select, &scope)?;
        let scope = Scope { results: &results, ..scope };
        let mut having =
            select.having.as_ref().map(|having| self.filter(having, &scope)).transpose()?;
        let arrangement = self.arrangement(query, &results, &scope)?;

        let mut windows = collected.windows.take();
        let keeps_rows = !collected.has_groups() && !select.distinct && windows.is_empty();
        let inherited = if keeps_rows { (order.clone(), spread) } else { Default::default() };
        let (new_order, spread) = arrangement.unwrap_or(inherited);
        let mut relation = Relation { plan, columns: results.clone(), order: new_order, spread };
        if collected.has_groups() {
            let keys = self.group(&mut relation.plan, &order, &collected)?;
            let (schema, later): (_, Vec<_>) = (
                relation.plan.schema().clone(),
                windows.iter().map(|(_, name)| name.clone()).collect(),
            );
            let is_known = |name: &str| {
                schema.has_column_with_unqualified_name(name)
                    || later.iter().any(|window| window == name)
            };
            for expr in relation
                .exprs()
                .chain(&mut having)
                .chain(windows.iter_mut().map(|(window, _)| window))
            {
                keys.substitute(expr, is_known, "GROUP BY key")?;
            }
        }
        if let Some(having) = having {
            relation = relation.then(|plan| plan.filter(having))?;
        }
        while let Some(keys) = windows.first().map(|(window, _)| window_keys(window)) {
            let mut alike =
                Vec::from_iter(windows.extract_if(.., |(window, _)| window_keys(window) == keys));
            // Ballista shuffles and merges only by what its own codec knows, so the keys become columns.
            let (mut order, mut partition) = keys.unwrap_or_default();
            for key in order
                .iter_mut()
                .map(|key| &mut key.expr)
                .chain(&mut partition)
                .filter(|key| key.try_as_col().is_none())
            {
                *key = Expr::Column(self.extend(&mut relation.plan, key.clone())?);
            }
            for (window, _) in &mut alike {
                if let Expr::WindowFunction(call) = window {
                    (call.params.order_by, call.params.partition_by) =
                        (order.clone(), partition.clone());
                }
            }
            relation = relation.then(|plan| {
                plan.window(alike.into_iter().map(|(window, name)| window.alias(name)))
            })?;
        }
        if select.distinct {
            let keys = self.distinct(
                &mut relation.plan,
                relation.columns.iter().map(|column| column.value.expr.clone()),
            )?;
            let schema = relation.plan.schema().clone();
            relation.exprs().try_for_each(|expr| {
                keys.substitute(
                    expr,
                    |name| schema.has_column_with_unqualified_name(name),
                    "the SELECT DISTINCT list",
                )
            })?;
        }
        self.project(relation)
    }

    fn items(&self, select: &Select, scope: &Scope) -> Result<Vec<Output>> {
        let has_patterns = self
            .session
            .settings
            .get(settings::QUOTED_NAMES)
            .is_some_and(|value| value.eq_ignore_ascii_case("none"));
        let mut results = Vec::new();
        for (expr, names) in &select.items {
            let (table, name) = match &expr.kind {
                ExprKind::Name(name) => (None, Some(name)),
                ExprKind::Member(owner, name) if let ExprKind::Name(table) = &owner.kind => {
                    (Some(&**table), Some(name))
                }
                ExprKind::Member(_, name) => (None, Some(name)),
                _ => (None, None),
            };
            match (&expr.kind, &names[..]) {
                (ExprKind::Star(table), []) => results.extend(
                    self.star(table.as_deref(), scope.columns)
                        .map_err(|error| at(error, expr.at))?,
                ),
                (_, [])
                    if let Some(pattern) = name.filter(|name| {
                        has_patterns && crate::catalog::checked_name(name).is_err()
                    }) =>
                {
                    let pattern = JavaRegex::whole(pattern)?;
                    results.extend(
                        self.star(table, scope.columns)?
                            .into_iter()
                            .filter(|column| pattern.is_match(&column.name).unwrap_or(false)),
                    );
                }
                (_, []) => {
                    let name = name.cloned().unwrap_or(format!("_c{}", results.len()));
                    let table = table.filter(|table| {
                        scope.columns.iter().any(|column| column.table.as_deref() == Some(table))
                    });
                    results.push(Output {
                        header: self.header(table, &name),
                        ..Output::new(&name, self.expression(expr, scope)?)
                    });
                }
                (_, [alias]) => results.push(Output::new(alias, self.expression(expr, scope)?)),
                _ => {
                    return Err(at(
                        Error::invalid(
                            "only a call that makes rows, alone in its SELECT list, takes several names",
                        ),
                        expr.at,
                    ));
                }
            }
        }
        if results.is_empty() {
            Err(Error::invalid("the SELECT list has no column"))
        } else {
            Ok(results)
        }
    }

    fn header(&self, table: Option<&str>, name: &str) -> String {
        match table
            .filter(|_| settings::flag(self.session, settings::QUALIFIED_HEADERS) != Some(false))
        {
            Some(table) => format!("{table}.{name}"),
            None => name.to_owned(),
        }
    }

    pub(super) fn star(&self, table: Option<&str>, columns: &[Output]) -> Result<Vec<Output>> {
        let is_wanted = |column: &&Output| match table {
            Some(_) => column.table.as_deref() == table && column.name != super::sources::FILE_NAME,
            None => column.is_listed,
        };
        let listed = |column: &Output| Output {
            header: self.header(column.table.as_deref(), &column.name),
            ..Output::new(&column.name, column.value.clone())
        };
        let found: Vec<_> = columns.iter().filter(is_wanted).map(listed).collect();
        if found.is_empty() {
            Err(Error::invalid(format!("Invalid table alias {}", table.unwrap_or("*"))))
        } else {
            Ok(found)
        }
    }

    /// The item that a number names by its place.
    fn by_place<'i, T>(&self, key: &syntax::Expr, items: &'i [T], setting: &str) -> Option<&'i T> {
        let ExprKind::Number(digits, _) = &key.kind else { return None };
        items
            .get(digits.parse::<usize>().ok()?.checked_sub(1)?)
            .filter(|_| settings::flag(self.session, setting) != Some(false))
    }

    fn group_key(&self, key: &syntax::Expr, select: &Select, scope: &Scope) -> Result<Value> {
        let item = match &key.kind {
            ExprKind::Name(name) if scope.find(None, name)?.is_none() => {
                select.items.iter().find(|(_, names)| names.contains(name))
            }
            _ => self.by_place(key, &select.items, settings::GROUP_BY_PLACE),
        };
        // A number in the place of an aggregate is a constant, as it is by default in Hive.
        item.map_or_else(
            || self.expression(key, scope),
            |(expr, _)| self.expression(expr, scope).or_else(|_| self.expression(key, scope)),
        )
    }

    /// `None` if the query asks for none.
    pub(super) fn arrangement(
        &self,
        query: &Query,
        results: &[Output],
        scope: &Scope,
    ) -> Result<Option<Arrangement>> {
        let key = |key: &syntax::Expr| match self.by_place(key, results, settings::ORDER_BY_PLACE) {
            Some(result) => Ok(result.value.expr.clone()),
            None => self.expression(key, scope).map(|value| value.expr),
        };
        let order = query
            .order
            .iter()
            .map(|order| Ok(SortExpr::new(key(&order.expr)?, order.ascending, order.nulls_first)));
        let (order, mut spread) = (
            order.collect::<Result<Vec<_>>>()?,
            query.distribute.iter().map(key).collect::<Result<Vec<_>>>()?,
        );
        // Rows lie at random already.
        spread.retain(|key| !key.is_volatile());
        Ok((!order.is_empty() || !query.distribute.is_empty()).then_some((order, spread)))
    }
}
