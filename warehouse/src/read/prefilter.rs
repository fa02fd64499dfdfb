//! Finds text that a line must contain if its row is to pass a filter.

use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use kerf_scan::java_regex::required_literals;
use kerf_scan::literals::Literals;

use crate::functions::EXCERPTS;

/// `is_stored_text` says whether a column's value stands in the line as it is.
pub fn required(filter: &Expr, is_stored_text: &impl Fn(&str) -> bool) -> Option<Literals> {
    let in_line = |value: &Expr| is_excerpt(value, is_stored_text).then_some(());
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => {
                Literals::both(required(left, is_stored_text), required(right, is_stored_text))
            }
            Operator::Or => {
                Literals::either(required(left, is_stored_text), required(right, is_stored_text))
            }
            Operator::Eq => in_line(left).and_then(|()| Literals::exact(text(right)?)),
            _ => None,
        },
        Expr::Like(Like {
            negated: false,
            expr,
            pattern,
            escape_char: None | Some('\\'),
            case_insensitive: false,
        }) => in_line(expr).and_then(|()| Literals::of_like(text(pattern)?)),
        Expr::InList(InList { expr, list, negated: false }) => {
            in_line(expr)?;
            list.iter().map(|item| Literals::exact(text(item)?)).reduce(Literals::either)?
        }
        Expr::ScalarFunction(ScalarFunction { func, args }) if func.name() == "rlike" => {
            in_line(args.first()?).and_then(|()| required_literals(text(args.get(1)?)?))
        }
        _ => None,
    }
}

fn text(constant: &Expr) -> Option<&str> {
    constant.as_literal()?.try_as_str()?
}

/// Whether the value is always an unbroken piece of its line.
fn is_excerpt(value: &Expr, is_stored_text: &impl Fn(&str) -> bool) -> bool {
    match value {
        Expr::Column(column) => is_stored_text(&column.name),
        Expr::ScalarFunction(ScalarFunction { func, args }) if EXCERPTS.contains(&func.name()) => {
            args.first().is_some_and(|whole| is_excerpt(whole, is_stored_text))
        }
        _ => false,
    }
}
