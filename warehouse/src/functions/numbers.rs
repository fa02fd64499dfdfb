//! Functions of integers and doubles.

use std::sync::atomic::Ordering::Relaxed;

use super::call::{Double, Int, Kind, Long, Text};
use super::{Call, Function};

pub(super) fn all() -> Vec<Function> {
    functions! { call;
        "$divide" (left: Double, right: Double) -> Double { (right != 0.0).then_some(left / right)? }
        "$remainder" (left: Double, right: Double) -> Double { (right != 0.0).then_some(left % right)? }
        "$remainder" (left: Long, right: Long) -> Long { (right != 0).then(|| left.wrapping_rem(right))? }
        "div" (left: Long, right: Long) -> Long { (right != 0).then(|| left.wrapping_div(right))? }
        "$&" (left: Long, right: Long) -> Long { left & right }
        "$|" (left: Long, right: Long) -> Long { left | right }
        "$^" (left: Long, right: Long) -> Long { left ^ right }
        "$round" (value: Double, places: Int = 0) -> Double { round(value, places, false) }
        "$bround" (value: Double, places: Int = 0) -> Double { round(value, places, true) }
        "$floor" (value: Double) -> Long { value.floor() as i64 }
        "$ceil" (value: Double) -> Long { value.ceil() as i64 }
        "$abs" (value: Double) -> Double { value.abs() }
        "sign" (value: Double) -> Double { if value == 0.0 || value.is_nan() { 0.0 } else { value.signum() } }
        "pow" | "power" (base: Double, exponent: Double) -> Double { base.powf(exponent) }
        "sqrt" (value: Double) -> Double { (value >= 0.0 || value.is_nan()).then(|| value.sqrt())? }
        "cbrt" (value: Double) -> Double { value.cbrt() }
        "exp" (value: Double) -> Double { value.exp() }
        "ln" | "log" (value: Double) -> Double { logarithm(value)? }
        "log" (base: Double, value: Double) -> Double { logarithm(value)? / logarithm(base).filter(|base| *base > 0.0)? }
        "log2" (value: Double) -> Double { logarithm(value)? / 2f64.ln() }
        "log10" (value: Double) -> Double { logarithm(value).map(|_| value.log10())? }
        "sin" (value: Double) -> Double { value.sin() }
        "cos" (value: Double) -> Double { value.cos() }
        "tan" (value: Double) -> Double { value.tan() }
        "asin" (value: Double) -> Double { value.asin() }
        "acos" (value: Double) -> Double { value.acos() }
        "atan" (value: Double) -> Double { value.atan() }
        "degrees" (value: Double) -> Double { value * 180.0 / std::f64::consts::PI }
        "radians" (value: Double) -> Double { value / 180.0 * std::f64::consts::PI }
        "pi" () -> Double { std::f64::consts::PI }
        "e" () -> Double { std::f64::consts::E }
        "factorial" (value: Int) -> Long { (0..=20).contains(&value).then(|| (1..=i64::from(value)).product::<i64>())? }
        "shiftleft" (value: Int, by: Int) -> Int { value.wrapping_shl(by as u32) }
        "shiftleft" (value: Long, by: Int) -> Long { value.wrapping_shl(by as u32) }
        "shiftright" (value: Int, by: Int) -> Int { value.wrapping_shr(by as u32) }
        "shiftright" (value: Long, by: Int) -> Long { value.wrapping_shr(by as u32) }
        "shiftrightunsigned" (value: Int, by: Int) -> Int { (value as u32).wrapping_shr(by as u32) as i32 }
        "shiftrightunsigned" (value: Long, by: Int) -> Long { (value as u64).wrapping_shr(by as u32) as i64 }
        "width_bucket" (value: Double, low: Double, high: Double, buckets: Int) -> Int {
            let place = (value - low) / (high - low) * f64::from(buckets);
            (buckets > 0 && low != high).then(|| (place.floor() + 1.0).clamp(0.0, f64::from(buckets) + 1.0) as i32)?
        }
        "bin" (value: Long) -> Text { format!("{value:b}") }
        "conv" (digits: Text, from: Int, to: Int) -> Text { change_base(digits, from, to)? }
        "rand" () -> Double { rand::random::<f64>() }
        "rand" (seed: Long) -> Double { seeded_random(call, seed) }
    }
}

fn logarithm(value: f64) -> Option<f64> {
    (value > 0.0 || value.is_nan()).then(|| value.ln())
}

/// Rounds the digits that print, so that 1.005 goes up though its double lies below.
pub(super) fn round(value: f64, places: i32, to_even: bool) -> f64 {
    let unit = 10f64.powi(places.clamp(0, 22));
    let scaled = value * unit;
    if (0..=22).contains(&places) && scaled.abs() < 1e9 && (scaled.fract().abs() - 0.5).abs() > 1e-6
    {
        return scaled.round() / unit + 0.0;
    }
    let text = format!("{:e}", value.abs());
    let Some((mantissa, exponent)) = text.split_once('e') else { return value };
    let digits = mantissa.replace('.', "");
    let kept = exponent.parse::<i64>().unwrap_or_default() + 1 + i64::from(places);
    let Ok(kept) = usize::try_from(kept) else { return 0.0 };
    let Some((head, tail)) = digits.split_at_checked(kept).filter(|(_, tail)| !tail.is_empty())
    else {
        return value + 0.0;
    };
    let head: u64 = head.parse().unwrap_or_default();
    let goes_up = tail >= "5" && !(to_even && tail == "5" && head.is_multiple_of(2));
    format!("{}e{}", head + u64::from(goes_up), -i64::from(places))
        .parse::<f64>()
        .unwrap_or(value)
        .copysign(value)
        + 0.0
}

/// As MySQL's: unsigned in 64 bits, unless `to` is negative. It reads up to the first bad digit.
fn change_base(digits: &str, from: i32, to: i32) -> Option<String> {
    let (from, radix) = (u32::try_from(from).ok()?, to.unsigned_abs());
    ((2..=36).contains(&from) && (2..=36).contains(&radix)).then_some(())?;
    let (is_negative, digits) =
        digits.strip_prefix('-').map_or((false, digits), |rest| (true, rest));
    let mut value = digits
        .chars()
        .map_while(|digit| digit.to_digit(from))
        .fold(0u64, |sum, digit| sum.saturating_mul(from.into()).saturating_add(digit.into()));
    let is_high = (value as i64) < 0;
    if to > 0 && is_negative && is_high {
        value = u64::MAX;
    } else if if to > 0 { is_negative } else { is_high } {
        value = value.wrapping_neg();
    }
    let places = std::iter::successors(Some(value), |rest| {
        Some(rest / u64::from(radix)).filter(|rest| *rest > 0)
    });
    let mut reversed: Vec<char> = places
        .filter_map(|rest| char::from_digit((rest % u64::from(radix)) as u32, radix))
        .collect();
    reversed.extend((to < 0 && (is_negative || is_high)).then_some('-'));
    Some(reversed.iter().rev().map(char::to_ascii_uppercase).collect())
}

/// The sequence that `java.util.Random` is specified to give.
fn seeded_random(call: &Call, seed: i64) -> f64 {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;
    const STARTED: u64 = 1 << 48;
    let step = |state: u64| state.wrapping_mul(MULTIPLIER).wrapping_add(11) % STARTED;
    let state = call.bound.state.load(Relaxed);
    let high = step(if state == 0 { seed as u64 ^ MULTIPLIER } else { state });
    let low = step(high);
    call.bound.state.store(low | STARTED, Relaxed);
    ((high >> 22 << 27) + (low >> 21)) as f64 / (1u64 << 53) as f64
}
