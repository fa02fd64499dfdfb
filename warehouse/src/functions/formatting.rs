//! `printf` and `format_number`, as Java formats.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringBuilder};
use kerf_protocol::{Error, Result};
use kerf_scan::Type;

use super::call::{Double, Int, Kind, Long, Text};
use super::numbers::round;
use super::{Call, Function, convert, kernel};

const WIDTH_MAX: usize = 10_000;

pub(super) fn all() -> Vec<Function> {
    let mut all = functions! { call;
        "format_number" (value: Double, places: Int) -> Text { grouped(&format!("{value:.0$}", call.check(width(places.into()))?)) }
        "format_number" (value: Long, places: Int) -> Text {
            let zeros = "0".repeat(call.check(width(places.into()))?);
            grouped(&format!("{value}{}{zeros}", if places > 0 { "." } else { "" }))
        }
    };
    all.push(kernel(&["$printf"], printf));
    all
}

fn width(number: i64) -> Result<usize> {
    let fits = usize::try_from(number).ok().filter(|number| *number <= WIDTH_MAX);
    fits.ok_or_else(|| {
        Error::invalid(format!("a width or a number of places must be 0 to {WIDTH_MAX}"))
    })
}

/// With commas between the thousands.
fn grouped(number: &str) -> String {
    let start = usize::from(number.starts_with('-'));
    let (mut out, digits) =
        (number.to_owned(), number[start..].bytes().take_while(u8::is_ascii_digit).count());
    (1..digits)
        .rev()
        .filter(|place| (digits - place).is_multiple_of(3))
        .for_each(|place| out.insert(start + place, ','));
    out
}

fn printf(call: &Call) -> Result<ArrayRef> {
    let (columns, kinds) = (call.columns()?, &call.bound.kinds);
    let texts = columns
        .iter()
        .zip(kinds)
        .map(|(column, kind)| convert(column, kind, &Type::String, call.bound.zone));
    let (texts, mut out) = (texts.collect::<Result<Vec<_>>>()?, StringBuilder::new());
    for row in 0..call.rows {
        let text = |place: usize| {
            texts[place].is_valid(row).then(|| texts[place].as_string::<i32>().value(row))
        };
        let arguments: Vec<_> =
            (1..texts.len()).map(|place| (text(place), &kinds[place])).collect();
        out.append_option(text(0).map(|format| fill(format, &arguments)).transpose()?);
    }
    Ok(Arc::new(out.finish()))
}

fn fill(format: &str, arguments: &[(Option<&str>, &Type)]) -> Result<String> {
    let misfit = || {
        Error::invalid(format!(
            "printf cannot fill `{format}' with these arguments; it has %s, %d, %x, %o, %f, %e, %b and %%"
        ))
    };
    let (mut out, mut rest, mut places) = (String::new(), format, 0..);
    while let Some((plain, after)) = rest.split_once('%') {
        out += plain;
        let end = after.find(|c: char| c.is_ascii_alphabetic() || c == '%').ok_or_else(misfit)?;
        let (options, letter) = (&after[..end], char::from(after.as_bytes()[end]));
        rest = &after[end + 1..];
        if letter == '%' || letter == 'n' {
            out.push(if letter == 'n' { '\n' } else { letter });
            continue;
        }
        let number = |digits: &str| digits.parse().map_err(|_| misfit()).and_then(width);
        let (place, options) = match options.split_once('$') {
            Some((place, options)) => (number(place)?.checked_sub(1), options),
            None => (places.next(), options),
        };
        let (options, precision) = options
            .split_once('.')
            .map_or((options, None), |(options, digits)| (options, Some(digits)));
        let (precision, digits) = (
            precision.map(number).transpose()?,
            options.trim_start_matches(['-', '0', '+', ' ', ',']),
        );
        let (flags, wanted) = (
            &options[..options.len() - digits.len()],
            if digits.is_empty() { 0 } else { number(digits)? },
        );
        let (value, kind) = *place.and_then(|place| arguments.get(place)).ok_or_else(misfit)?;
        let mut text =
            spell(value, kind, letter.to_ascii_lowercase(), precision).ok_or_else(misfit)?;
        if value.is_some() && "df".contains(letter) {
            text = if flags.contains(',') { grouped(&text) } else { text };
            flags
                .chars()
                .filter(|flag| {
                    "+ ".contains(*flag) && !value.is_some_and(|value| value.starts_with('-'))
                })
                .take(1)
                .for_each(|sign| text.insert(0, sign));
        }
        let missing = wanted.saturating_sub(text.chars().count());
        match () {
            () if flags.contains('-') => text += &" ".repeat(missing),
            () if flags.contains('0') && value.is_some() => text
                .insert_str(usize::from(text.starts_with(['-', '+', ' '])), &"0".repeat(missing)),
            () => text.insert_str(0, &" ".repeat(missing)),
        }
        out += &if letter.is_uppercase() { text.to_uppercase() } else { text };
    }
    Ok(out + rest)
}

fn spell(
    value: Option<&str>,
    kind: &Type,
    letter: char,
    precision: Option<usize>,
) -> Option<String> {
    let places = precision.unwrap_or(6);
    let bits = |value: &str| {
        Some(
            value.parse::<i64>().ok()? as u64
                & u64::MAX >> (64 - 8 * kind.data_type().primitive_width()?),
        )
    };
    Some(match (letter, value) {
        ('b', _) => {
            value.is_some_and(|value| *kind != Type::Boolean || value == "true").to_string()
        }
        ('s', _) | (_, None) => {
            value.unwrap_or("null").chars().take(precision.unwrap_or(usize::MAX)).collect()
        }
        ('d', Some(value)) if kind.is_integer() => value.to_owned(),
        ('x', Some(value)) if kind.is_integer() => format!("{:x}", bits(value)?),
        ('o', Some(value)) if kind.is_integer() => format!("{:o}", bits(value)?),
        ('f', Some(value)) if kind.is_number() => {
            let value: f64 = value.parse().ok()?;
            format!("{:.places$}", round(value, places as i32, false).copysign(value))
        }
        ('e', Some(value)) if kind.is_number() => {
            let text = format!("{:.places$e}", value.parse::<f64>().ok()?);
            let (mantissa, exponent) = text.split_once('e')?;
            format!("{mantissa}e{:+03}", exponent.parse::<i32>().ok()?)
        }
        _ => return None,
    })
}
