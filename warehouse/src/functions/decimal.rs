//! Exact arithmetic. A result rounds half up to its type's scale, and is NULL if it overflows.

use datafusion::arrow::array::{ArrayRef, Decimal128Array};
use datafusion::arrow::datatypes::i256;
use kerf_protocol::Result;
use kerf_scan::Type;

use super::call::Int;
use super::convert::decimals;
use super::{Call, Function, kernel};

pub(super) fn all() -> Vec<Function> {
    vec![
        kernel(&["$decimal+"], |call| sum(call, 1)),
        kernel(&["$decimal-"], |call| sum(call, -1)),
        kernel(&["$decimal*"], |call| {
            let (left, right, to) = scales(call);
            each(call, |one, other| match (i64::try_from(one), i64::try_from(other)) {
                (Ok(one), Ok(other)) if left + right == to => {
                    Some(i128::from(one) * i128::from(other))
                }
                _ => {
                    divide(wide(one, 0)?.checked_mul(wide(other, 0)?)?, wide(1, left + right - to)?)
                }
            })
        }),
        kernel(&["$decimal/"], |call| {
            let (left, right, to) = scales(call);
            each(call, |one, other| {
                divide(
                    wide(one, (to + right).saturating_sub(left))?,
                    wide(other, left.saturating_sub(to + right))?,
                )
            })
        }),
        kernel(&["$decimal%"], |call| {
            let (left, right, to) = scales(call);
            let common = left.max(right);
            each(call, |one, other| {
                divide(
                    wide(one, common - left)?.checked_rem(wide(other, common - right)?)?,
                    wide(1, common - to)?,
                )
            })
        }),
        kernel(&["$decimal_round"], |call| {
            rounded(
                call,
                |_, rest, unit| if rest.abs() >= unit - rest.abs() { rest.signum() } else { 0 },
            )
        }),
        kernel(&["$decimal_bround"], |call| {
            rounded(call, |kept, rest, unit| {
                if rest.abs() + kept.abs() % 2 > unit - rest.abs() { rest.signum() } else { 0 }
            })
        }),
        kernel(&["$decimal_floor"], |call| rounded(call, |_, rest, _| rest.signum().min(0))),
        kernel(&["$decimal_ceil"], |call| rounded(call, |_, rest, _| rest.signum().max(0))),
        kernel(&["$decimal_trunc"], |call| rounded(call, |_, _, _| 0)),
    ]
}

pub fn power(exponent: u8) -> i128 {
    10i128.saturating_pow(exponent.into())
}

fn shape(kind: &Type) -> (u8, u8) {
    if let Type::Decimal(digits, scale) = kind { (*digits, *scale) } else { (0, 0) }
}

/// Of both arguments, and of the result.
fn scales(call: &Call) -> (u8, u8, u8) {
    (shape(&call.bound.kinds[0]).1, shape(&call.bound.kinds[1]).1, shape(&call.bound.returns).1)
}

fn wide(units: i128, more_places: u8) -> Option<i256> {
    i256::from_i128(units).checked_mul(i256::from_i128(10).checked_pow(more_places.into())?)
}

fn divide(dividend: i256, divisor: i256) -> Option<i128> {
    let (quotient, rest) =
        (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.wrapping_abs());
    let away = if dividend.is_negative() == divisor.is_negative() { 1 } else { -1 };
    quotient.to_i128()?.checked_add(if rest >= divisor.wrapping_abs() - rest { away } else { 0 })
}

fn results(call: &Call, value: impl Fn(usize) -> Option<i128>) -> Result<ArrayRef> {
    let (digits, scale) = shape(&call.bound.returns);
    let limit = power(digits) as u128;
    Ok(decimals(
        (0..call.rows).map(|row| value(row).filter(|units| units.unsigned_abs() < limit)).collect(),
        digits,
        scale,
    ))
}

fn each(call: &Call, operate: impl Fn(i128, i128) -> Option<i128>) -> Result<ArrayRef> {
    let [left, right] = [0, 1].map(|place| call.view_as::<Decimal128Array>(place));
    results(call, |row| operate(left.get(row)?, right.get(row)?))
}

fn sum(call: &Call, sign: i128) -> Result<ArrayRef> {
    let (left, right, to) = scales(call);
    let common = left.max(right);
    if common == to && shape(&call.bound.returns).0 < kerf_scan::DECIMAL_DIGITS_MAX {
        let (one_unit, other_unit) = (power(to - left), sign * power(to - right));
        // Only a value that breaks its own type could wrap.
        return each(call, |one, other| {
            Some(one.wrapping_mul(one_unit).wrapping_add(other.wrapping_mul(other_unit)))
        });
    }
    each(call, |one, other| {
        divide(
            wide(one, common - left)?
                .checked_add(wide(other.checked_mul(sign)?, common - right)?)?,
            wide(1, common - to)?,
        )
    })
}

/// `step` says what to add to the kept part, given it, the rest, and the unit that they part at.
fn rounded(call: &Call, step: fn(i128, i128, i128) -> i128) -> Result<ArrayRef> {
    let (values, places) = (call.view_as::<Decimal128Array>(0), call.view::<Int>(1));
    let (from, to) =
        (i32::from(shape(&call.bound.kinds[0]).1), i32::from(shape(&call.bound.returns).1));
    results(call, |row| {
        let (units, places) = (values.get(row)?, places.get(row)?.clamp(-100, from));
        let unit = power((from - places) as u8);
        let kept = units / unit;
        (kept + step(kept, units % unit, unit)).checked_mul(power((to - places) as u8))
    })
}

pub fn rescale(units: i128, from: u8, digits: u8, scale: u8) -> Option<i128> {
    let rescaled = match scale.checked_sub(from) {
        Some(more) => units.checked_mul(power(more)),
        None => divide(i256::from_i128(units), wide(1, from - scale)?),
    };
    rescaled.filter(|units| units.unsigned_abs() < power(digits) as u128)
}

/// The nearest double.
pub fn to_double(units: i128, scale: u8) -> f64 {
    match units.unsigned_abs() < 1 << 53 && scale <= 22 {
        true => units as i64 as f64 / 10f64.powi(scale.into()),
        false => format!("{units}e-{scale}").parse().unwrap_or(f64::NAN),
    }
}
