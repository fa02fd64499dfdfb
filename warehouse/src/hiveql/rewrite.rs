//! Turns the syntax of a query into forms that DataFusion plans with Hive's meaning, and refuses
//! those for which there are none.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    CastKind, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, Query, Select, SelectItem, SetExpr, UnaryOperator, Value,
    VisitMut, VisitorMut,
};
use kerf_protocol::{Error, Result};

use crate::functions::{self, RLIKE};
use crate::hiveql::parse::column_type;

/// Of expressions, where each AND or + is a level, and of queries joined by UNION.
const DEPTH_MAX: usize = 500;

pub fn rewrite(query: &mut Query) -> Result<()> {
    query.visit(&mut Rewriter { depth: 0 }).break_value().map_or(Ok(()), Err)
}

struct Rewriter {
    depth: usize,
}

fn too_deep() -> ControlFlow<Error> {
    ControlFlow::Break(Error::invalid(format!(
        "a query may nest at most {DEPTH_MAX} deep; use IN for long lists"
    )))
}

impl VisitorMut for Rewriter {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let operands = std::iter::successors(Some(&query.body), |body| match &***body {
            SetExpr::SetOperation { left, .. } => Some(left),
            _ => None,
        });
        if operands.count() > DEPTH_MAX { too_deep() } else { ControlFlow::Continue(()) }
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let unsupported = [
            ("LATERAL VIEW", !select.lateral_views.is_empty()),
            ("CLUSTER BY", !select.cluster_by.is_empty()),
            ("DISTRIBUTE BY", !select.distribute_by.is_empty()),
            ("SORT BY", !select.sort_by.is_empty()),
            ("SELECT INTO", select.into.is_some()),
        ];
        if let Some((clause, _)) = unsupported.iter().find(|(_, used)| *used) {
            return ControlFlow::Break(Error::invalid(format!("{clause} is not supported")));
        }
        // Hive names a column that has no name by its place. DataFusion also wants no name twice.
        let mut named = HashSet::new();
        for (place, item) in select.projection.iter_mut().enumerate() {
            if let SelectItem::UnnamedExpr(expr) = item
                && !(matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
                    && named.insert(expr.to_string().to_lowercase()))
            {
                *item = SelectItem::ExprWithAlias {
                    expr: take(expr),
                    alias: Ident::new(format!("_c{place}")),
                };
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Error> {
        self.depth += 1;
        if self.depth > DEPTH_MAX { too_deep() } else { ControlFlow::Continue(()) }
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        match expr {
            Expr::Cast { kind: CastKind::Cast, expr: value, data_type, .. } => {
                match column_type(&data_type.to_string()) {
                    Ok(kind) => *expr = call(functions::type_name(kind), vec![take(value)]),
                    Err(error) => return ControlFlow::Break(error),
                }
            }
            Expr::RLike { negated, expr: value, pattern, .. } => {
                let matches = call(RLIKE, vec![take(value), take(pattern)]);
                *expr = match negated {
                    true => Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(matches) },
                    false => matches,
                };
            }
            Expr::Function(Function { name, .. })
                if !functions::exists(&name.to_string().to_lowercase()) =>
            {
                return ControlFlow::Break(Error::invalid(format!(
                    "Invalid function {name}; docs/sql.md lists those that kerf has"
                )));
            }
            Expr::UnaryOp { op: op @ UnaryOperator::BangNot, .. } => *op = UnaryOperator::Not,
            Expr::Cast { .. }
            | Expr::TypedString(_)
            | Expr::Interval(_)
            | Expr::SimilarTo { .. } => {
                return ControlFlow::Break(Error::invalid(format!("{expr} is not supported")));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments
        .into_iter()
        .map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)))
        .collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
