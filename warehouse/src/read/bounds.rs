//! Finds the range in which a column must lie if its row is to pass a filter. A group of rows
//! whose least and greatest value lie outside it is not read.

use chrono_tz::Tz;
use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use kerf_scan::{Column, Type};
use serde::{Deserialize, Serialize};

use crate::functions::convert;

/// Both ends are inside, and spelled as strings.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bounds {
    /// Its place among the scan's columns.
    pub column: usize,
    ends: [Option<String>; 2],
}

type Range<'a> = (&'a str, [Option<&'a ScalarValue>; 2]);

impl Bounds {
    pub fn of(filter: &Expr, columns: &[Column]) -> Option<Self> {
        let (name, [low, high]) = range(filter)?;
        let column = columns.iter().position(|column| column.name == name)?;
        let kind = &columns[column].kind;
        // Files leave NaN out of their greatest value, and know nothing of a session's zone.
        let (low, is_usable) = (
            low.filter(|_| !kind.is_floating() || high.is_some()),
            kind.is_number() || matches!(kind, Type::String | Type::Date),
        );
        let spell = |end: &ScalarValue| {
            Some(
                convert(&end.to_array().ok()?, kind, &Type::String, Tz::UTC)
                    .ok()?
                    .as_string::<i32>()
                    .value(0)
                    .to_owned(),
            )
        };
        is_usable.then(|| Self {
            column,
            ends: [low, high]
                .map(|end| end.filter(|end| end.data_type() == kind.data_type()).and_then(spell)),
        })
    }

    pub fn parse(text: &str, kind: &Type) -> Option<ScalarValue> {
        let text: ArrayRef = std::sync::Arc::new(StringArray::from(vec![text]));
        ScalarValue::try_from_array(&convert(&text, &Type::String, kind, Tz::UTC).ok()?, 0).ok()
    }

    pub fn exclude(&self, [least, greatest]: [Option<ScalarValue>; 2], kind: &Type) -> bool {
        let [low, high] = self.ends.each_ref().map(|end| Self::parse(end.as_ref()?, kind));
        let is_below = |one: Option<ScalarValue>, other: Option<ScalarValue>| {
            one.zip(other).is_some_and(|(one, other)| {
                !one.is_null() && one < other && !(kind.is_floating() && is_odd(&one, &other))
            })
        };
        is_below(greatest, low) || is_below(high, least)
    }
}

/// Whether the order of two floats is a matter of taste: NaN, or the two zeros.
fn is_odd(one: &ScalarValue, other: &ScalarValue) -> bool {
    let [one, other] =
        [one, other].map(|value| value.to_string().parse::<f64>().unwrap_or(f64::NAN));
    one.partial_cmp(&other) != Some(std::cmp::Ordering::Less)
}

fn range(filter: &Expr) -> Option<Range<'_>> {
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            hull(range(left)?, range(right)?)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let (name, value) = (
                &*left.try_as_col()?.name,
                Some(right.as_literal().filter(|value| !value.is_null())?),
            );
            match op {
                Operator::Eq => Some((name, [value, value])),
                Operator::Gt | Operator::GtEq => Some((name, [value, None])),
                Operator::Lt | Operator::LtEq => Some((name, [None, value])),
                _ => None,
            }
        }
        Expr::InList(InList { expr, list, negated: false }) => {
            let points = list.iter().map(|item| {
                Some((
                    &*expr.try_as_col()?.name,
                    [Some(item.as_literal().filter(|value| !value.is_null())?); 2],
                ))
            });
            points.reduce(|one, other| hull(one?, other?))?
        }
        _ => None,
    }
}

fn hull<'a>((name, one): Range<'a>, (other_name, other): Range<'a>) -> Option<Range<'a>> {
    let low = one[0].zip(other[0]).map(|(one, other)| if one < other { one } else { other });
    let high = one[1].zip(other[1]).map(|(one, other)| if one > other { one } else { other });
    (name == other_name).then_some((name, [low, high]))
}
