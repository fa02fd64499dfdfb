//! Which type Hive chooses where values of different types meet.

use kerf_protocol::{Error, Result};
use kerf_scan::{DECIMAL_DIGITS_MAX, Type};

use super::Value;
use crate::functions::convert::is_possible;

/// Past 38 digits, a result gives up places after the point, down to these.
const SCALE_KEPT: u8 = 6;

fn rank(kind: &Type) -> usize {
    [
        Type::TinyInt,
        Type::SmallInt,
        Type::Int,
        Type::BigInt,
        Type::Decimal(0, 0),
        Type::Float,
        Type::Double,
    ]
    .iter()
    .position(|known| std::mem::discriminant(known) == std::mem::discriminant(kind))
    .unwrap_or(usize::MAX)
}

/// The digits before and after the point of an exact number.
pub fn digits(kind: &Type) -> (u8, u8) {
    match *kind {
        Type::Decimal(digits, scale) => (digits - scale, scale),
        Type::TinyInt => (3, 0),
        Type::SmallInt => (5, 0),
        Type::Int => (10, 0),
        _ => (19, 0),
    }
}

/// A decimal with room for both, as far as there is.
pub fn decimal(whole: u8, scale: u8) -> Type {
    let scale = scale.min(DECIMAL_DIGITS_MAX.saturating_sub(whole).max(SCALE_KEPT));
    Type::Decimal((whole + scale).clamp(1, DECIMAL_DIGITS_MAX), scale)
}

/// The type for a result that may be of either.
pub fn common(one: &Type, other: &Type) -> Option<Type> {
    Some(match (one, other) {
        _ if one == other => one.clone(),
        (Type::Void, kind) | (kind, Type::Void) => kind.clone(),
        (Type::Array(one), Type::Array(other)) => Type::array(common(one, other)?),
        (Type::Map(one_key, one), Type::Map(other_key, other)) => {
            Type::map(common(one_key, other_key)?, common(one, other)?)
        }
        (Type::Struct(one), Type::Struct(other)) if one.len() == other.len() => Type::Struct(
            one.iter()
                .zip(other)
                .map(|((name, one), (_, other))| Some((name.clone(), common(one, other)?)))
                .collect::<Option<_>>()?,
        ),
        _ if one.is_number() && other.is_number() => {
            match std::cmp::max_by_key(one, other, |kind| rank(kind)) {
                Type::Decimal(..) => {
                    let ((one_whole, one_scale), (other_whole, other_scale)) =
                        (digits(one), digits(other));
                    let whole = one_whole.max(other_whole);
                    decimal(whole, one_scale.max(other_scale).min(DECIMAL_DIGITS_MAX - whole))
                }
                wider => wider.clone(),
            }
        }
        _ if one.is_time() && other.is_time() => Type::Timestamp,
        _ if (one.is_text() || other.is_text()) && !one.is_nested() && !other.is_nested() => {
            Type::String
        }
        _ => return None,
    })
}

fn mismatch(one: &Type, other: &Type) -> Error {
    Error::invalid(format!("{one} and {other} have no type in common; CAST one of them"))
}

pub fn common_of(values: &[Value]) -> Result<Type> {
    values.iter().try_fold(Type::Void, |so_far, value| {
        common(&so_far, &value.kind).ok_or_else(|| mismatch(&so_far, &value.kind))
    })
}

/// The type in which two values are compared.
pub fn comparable(one: &Type, other: &Type) -> Result<Type> {
    let either = |test: fn(&Type, &Type) -> bool| test(one, other) || test(other, one);
    Ok(match (one, other) {
        // As doubles, which is Hive's way, long ids that differ would be equal.
        _ if either(|one, other| one.is_text() && *other == Type::BigInt) => {
            Type::Decimal(DECIMAL_DIGITS_MAX, 15)
        }
        _ if either(|one, other| {
            one.is_number() && (other.is_text() || matches!(other, Type::Boolean | Type::Timestamp))
        }) =>
        {
            Type::Double
        }
        _ if either(|one, other| one.is_text() && other.is_time()) => Type::Timestamp,
        (Type::Struct(one), Type::Struct(other)) if one.len() == other.len() => Type::Struct(
            one.iter()
                .zip(other)
                .map(|((name, one), (_, other))| Ok((name.clone(), comparable(one, other)?)))
                .collect::<Result<_>>()?,
        ),
        _ => common(one, other).ok_or_else(|| mismatch(one, other))?,
    })
}

/// Whether an argument is of a parameter's own family, and loses nothing.
pub fn suits(argument: &Type, parameter: &Type) -> bool {
    match parameter {
        _ if argument == parameter || *argument == Type::Void => true,
        Type::String => argument.is_text(),
        Type::Int | Type::BigInt => rank(argument) <= rank(parameter),
        Type::Double => argument.is_floating() || matches!(argument, Type::Decimal(..)),
        Type::Timestamp => argument.is_time(),
        _ => false,
    }
}

/// Whether an argument becomes a parameter's type unasked.
pub fn converts(argument: &Type, parameter: &Type) -> bool {
    let is_text = argument.is_text() || parameter.is_text();
    suits(argument, parameter)
        || is_possible(argument, parameter)
            && (is_text || argument.is_number() == parameter.is_number())
}
