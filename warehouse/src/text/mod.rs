//! Values as Hive spells them, in results, in files and in casts to STRING.

mod rows;

use std::fmt::{Debug, LowerExp};
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, NaiveDate};
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, TimestampMicrosecondType,
};
use kerf_protocol::{Error, Result};
use kerf_scan::{Delimited, Type};

pub use self::rows::{file_rows, result_rows};

/// Appends the value in a row.
pub(crate) type Speller<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

#[derive(Clone, Copy)]
pub(crate) enum Notation<'a> {
    Cast,
    /// As `hive` prints a cell.
    Result,
    /// As it prints the parts of one: JSON, but for keys and a few values.
    Inner,
    Json,
    /// Within so many other values.
    Delimited(&'a Delimited, usize),
}

pub(crate) fn speller<'a>(
    array: &'a dyn Array,
    kind: &'a Type,
    notation: Notation<'a>,
) -> Speller<'a> {
    let spell = match notation {
        _ if !kind.is_nested() => guarded(scalars(array, kind, notation), kind, notation),
        Notation::Delimited(delimited, depth) => delimited_parts(array, kind, delimited, depth),
        Notation::Json => json_parts(array, kind, Notation::Json),
        _ => json_parts(array, kind, Notation::Inner),
    };
    let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else { return spell };
    let null = match notation {
        Notation::Cast | Notation::Result => "NULL",
        Notation::Inner | Notation::Json => "null",
        Notation::Delimited(delimited, _) => &delimited.null_marker,
    };
    Box::new(
        move |row, out| {
            if nulls.is_null(row) { Ok(out.write_all(null.as_bytes())?) } else { spell(row, out) }
        },
    )
}

fn scalars<'a>(array: &'a dyn Array, kind: &Type, notation: Notation) -> Speller<'a> {
    fn each<'a>(spell: impl Fn(usize, &mut Vec<u8>) + 'a) -> Speller<'a> {
        Box::new(move |row, out| {
            spell(row, out);
            Ok(())
        })
    }
    fn numbers<'a, T: ArrowPrimitiveType>(
        array: &'a dyn Array,
        spell: impl Fn(T::Native, &mut Vec<u8>) + 'a,
    ) -> Speller<'a> {
        let values = array.as_primitive::<T>();
        each(move |row, out| spell(values.value(row), out))
    }
    fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
        out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    }
    let is_padded = matches!(notation, Notation::Result | Notation::Delimited(..));
    match *kind {
        Type::Boolean => each(|row, out| {
            out.extend(if array.as_boolean().value(row) { &b"true"[..] } else { b"false" })
        }),
        Type::TinyInt => numbers::<Int8Type>(array, integer),
        Type::SmallInt => numbers::<Int16Type>(array, integer),
        Type::Int => numbers::<Int32Type>(array, integer),
        Type::BigInt => numbers::<Int64Type>(array, integer),
        Type::Float => numbers::<Float32Type>(array, spell_float),
        Type::Double => numbers::<Float64Type>(array, spell_float),
        Type::Decimal(_, scale) => numbers::<Decimal128Type>(array, move |units, out| {
            spell_decimal(units, scale, is_padded, out)
        }),
        Type::Date => numbers::<Date32Type>(array, |days, out| {
            drop(write!(out, "{}", NaiveDate::from_epoch_days(days).unwrap_or(NaiveDate::MAX)))
        }),
        Type::Timestamp => numbers::<TimestampMicrosecondType>(array, |micros, out| {
            let whole = DateTime::from_timestamp(micros.div_euclid(1_000_000), 0)
                .unwrap_or(DateTime::<chrono::Utc>::MAX_UTC);
            let _ = write!(out, "{}", whole.naive_utc());
            let start = out.len();
            spell_decimal(micros.rem_euclid(1_000_000).into(), 6, false, out);
            out.remove(start);
        }),
        Type::Months => numbers::<Int32Type>(array, |months, out| {
            let _ = write!(
                out,
                "{}{}-{}",
                if months < 0 { "-" } else { "" },
                months.unsigned_abs() / 12,
                months.unsigned_abs() % 12
            );
        }),
        Type::Duration => numbers::<Int64Type>(array, |micros, out| {
            let (sign, seconds) =
                (if micros < 0 { "-" } else { "" }, micros.unsigned_abs() / 1_000_000);
            let [days, hours, minutes] = [seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60];
            let _ = write!(
                out,
                "{sign}{days} {hours:02}:{minutes:02}:{:02}.{:06}000",
                seconds % 60,
                micros.unsigned_abs() % 1_000_000
            );
        }),
        Type::Binary => {
            let values = array.as_binary::<i32>();
            match notation {
                Notation::Json | Notation::Delimited(..) => each(|row, out| {
                    out.extend(BASE64_STANDARD.encode(values.value(row)).as_bytes())
                }),
                _ => each(|row, out| out.extend_from_slice(values.value(row))),
            }
        }
        Type::Char(length) if is_padded => each(move |row, out| {
            drop(write!(out, "{:1$}", array.as_string::<i32>().value(row), length.into()))
        }),
        _ => {
            let values = array.as_string::<i32>();
            each(|row, out| out.extend_from_slice(values.value(row).as_bytes()))
        }
    }
}

/// Quotes or escapes a value, or refuses one that would not read back.
fn guarded<'a>(spell: Speller<'a>, kind: &Type, notation: Notation<'a>) -> Speller<'a> {
    let is_bare = kind.is_number() || *kind == Type::Boolean;
    match notation {
        Notation::Inner | Notation::Json
            if !is_bare || kind.is_floating() && matches!(notation, Notation::Json) =>
        {
            Box::new(move |row, out| {
                let start = out.len();
                spell(row, out)?;
                if !is_bare || !out.last().is_some_and(u8::is_ascii_digit) {
                    let text = out.split_off(start);
                    spell_json_string(&String::from_utf8_lossy(&text), out);
                }
                Ok(())
            })
        }
        Notation::Delimited(delimited, depth) => {
            let inner: Vec<u8> = (0..depth)
                .filter_map(|level| delimited.separator(level))
                .chain(delimited.escape)
                .collect();
            Box::new(move |row, out| {
                let start = out.len();
                spell(row, out)?;
                let value = &out[start..];
                let is_safe = memchr::memchr3(b'\n', b'\r', delimited.field[0], value).is_none()
                    && !inner.iter().any(|mark| value.contains(mark))
                    && value != delimited.null_marker.as_bytes();
                if is_safe { Ok(()) } else { escape(&out.split_off(start), delimited, &inner, out) }
            })
        }
        _ => spell,
    }
}

fn escape(value: &[u8], delimited: &Delimited, inner: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let refuse = |fault: &str| {
        Err(Error::invalid(format!(
            "the value {:?} {fault}",
            String::from_utf8_lossy(&value[..value.len().min(60)])
        )))
    };
    let start = out.len();
    for (at, &byte) in value.iter().enumerate() {
        // With the delimiter after it, the value's end could pass for the delimiter's start.
        let starts_delimiter = value[at..]
            .iter()
            .chain(&delimited.field)
            .take(delimited.field.len())
            .eq(&delimited.field);
        match (byte, delimited.escape) {
            (b'\n' | b'\r', Some(escape)) if delimited.escapes_line_ends => {
                out.extend([escape, if byte == b'\n' { b'n' } else { b'r' }])
            }
            (b'\n' | b'\r', _) => {
                return refuse(
                    "holds a line end, which would split its row; remove it in the query, or store the table as ORC or Parquet",
                );
            }
            _ if !starts_delimiter && !inner.contains(&byte) => out.push(byte),
            (_, Some(escape)) => out.extend([escape, byte]),
            (_, None) => {
                return refuse(
                    "holds the delimiter, which would shift its row; choose another with FIELDS TERMINATED BY, or add ESCAPED BY",
                );
            }
        }
    }
    match out[start..] == *delimited.null_marker.as_bytes() {
        true => refuse("would read back as NULL; choose another marker with NULL DEFINED AS"),
        false => Ok(()),
    }
}

fn fields<'a>(
    array: &'a dyn Array,
    kinds: impl IntoIterator<Item = &'a Type>,
    notation: Notation<'a>,
) -> Vec<Speller<'a>> {
    array
        .as_struct()
        .columns()
        .iter()
        .zip(kinds)
        .map(|(part, kind)| speller(part, kind, notation))
        .collect()
}

/// Each of a row's items, with a mark between them.
fn items<'a>(array: &'a dyn Array, item: Speller<'a>, mark: u8) -> Speller<'a> {
    let offsets = array.as_list::<i32>().value_offsets();
    Box::new(move |row, out| {
        (offsets[row]..offsets[row + 1]).try_for_each(|at| {
            out.extend((at > offsets[row]).then_some(mark));
            item(at as usize, out)
        })
    })
}

fn joined<'a>(parts: Vec<Speller<'a>>, mark: u8) -> Speller<'a> {
    Box::new(move |row, out| {
        parts.iter().enumerate().try_for_each(|(place, part)| {
            out.extend((place > 0).then_some(mark));
            part(row, out)
        })
    })
}

fn between<'a>(before: Vec<u8>, inner: Speller<'a>, after: &'a str) -> Speller<'a> {
    Box::new(move |row, out| {
        out.extend(&before);
        inner(row, out).map(|()| out.extend(after.as_bytes()))
    })
}

fn delimited_parts<'a>(
    array: &'a dyn Array,
    kind: &'a Type,
    delimited: &'a Delimited,
    depth: usize,
) -> Speller<'a> {
    let (mark, within) = (
        |level| delimited.separator(depth + level).unwrap_or_default(),
        |levels| Notation::Delimited(delimited, depth + levels),
    );
    match kind {
        Type::Struct(own) => {
            joined(fields(array, own.iter().map(|(_, kind)| kind), within(1)), mark(0))
        }
        Type::Map(key, value) => items(
            array,
            joined(fields(array.as_list::<i32>().values(), [&**key, value], within(2)), mark(1)),
            mark(0),
        ),
        Type::Array(item) => {
            items(array, speller(array.as_list::<i32>().values(), item, within(1)), mark(0))
        }
        _ => scalars(array, kind, within(0)),
    }
}

fn json_object<'a>(members: impl Iterator<Item = (&'a str, Speller<'a>)>) -> Speller<'a> {
    let member = |(name, value)| {
        let mut key = Vec::new();
        spell_json_string(name, &mut key);
        key.push(b':');
        between(key, value, "")
    };
    between("{".into(), joined(members.map(member).collect(), b','), "}")
}

fn json_parts<'a>(array: &'a dyn Array, kind: &'a Type, notation: Notation<'a>) -> Speller<'a> {
    match kind {
        Type::Struct(own) => json_object(own.iter().map(|(name, _)| &**name).zip(fields(
            array,
            own.iter().map(|(_, kind)| kind),
            notation,
        ))),
        Type::Map(key, value) => {
            let entries = array.as_list::<i32>().values();
            let mut entry = fields(entries, [&**key, value], notation);
            if matches!(notation, Notation::Json) {
                entry[0] = guarded(
                    speller(entries.as_struct().column(0), key, Notation::Cast),
                    &Type::String,
                    notation,
                );
            }
            between("{".into(), items(array, joined(entry, b':'), b','), "}")
        }
        Type::Array(item) => between(
            "[".into(),
            items(array, speller(array.as_list::<i32>().values(), item, notation), b','),
            "]",
        ),
        _ => scalars(array, kind, notation),
    }
}

pub(crate) fn spell_json_string(text: &str, out: &mut Vec<u8>) {
    let _ = serde_json::to_writer(out, text);
}

/// Unless it is padded to its scale, without zeros at the end.
pub(crate) fn spell_decimal(mut units: i128, mut scale: u8, is_padded: bool, out: &mut Vec<u8>) {
    while !is_padded && scale > 0 && units % 10 == 0 {
        (units, scale) = (units / 10, scale - 1);
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(units.unsigned_abs()).as_bytes();
    out.extend((units < 0).then_some(b'-'));
    out.extend(std::iter::repeat_n(b'0', (usize::from(scale) + 1).saturating_sub(digits.len())));
    out.extend(digits);
    if scale > 0 {
        out.insert(out.len() - usize::from(scale), b'.');
    }
}

/// As Java does: `0.001` to `9999999.0` plainly, and others as `1.0E7`.
pub fn spell_float<T: Into<f64> + LowerExp + Debug + Copy>(value: T, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    let _ = if wide.is_infinite() {
        write!(out, "{}Infinity", if wide < 0.0 { "-" } else { "" })
    } else if wide == 0.0 || wide.is_nan() || (1e-3..1e7).contains(&wide.abs()) {
        write!(out, "{value:?}")
    } else {
        let text = format!("{value:e}");
        out.write_all(text.replace('e', if text.contains('.') { "E" } else { ".0E" }).as_bytes())
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_spelled_as_java_spells_them() {
        for (value, want) in [
            (3.5, "3.5"),
            (8.0, "8.0"),
            (0.001, "0.001"),
            (0.00099, "9.9E-4"),
            (9_999_999.0, "9999999.0"),
            (1e7, "1.0E7"),
            (-1418688000.123, "-1.418688000123E9"),
            (f64::NAN, "NaN"),
            (f64::NEG_INFINITY, "-Infinity"),
        ] {
            let mut out = Vec::new();
            spell_float(value, &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), want);
        }
    }
}
