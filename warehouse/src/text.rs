//! Values as Hive spells them, in results and in files.

use std::fmt::{Debug, LowerExp};
use std::io::Write;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, UInt64Type,
};
use kerf_protocol::{Error, Result};

/// Appends the value in a row, which must not be NULL.
pub(crate) type Speller<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

pub(crate) fn speller(array: &dyn Array) -> Result<Speller<'_>> {
    fn integers<T: ArrowPrimitiveType<Native: itoa::Integer>>(array: &dyn Array) -> Speller<'_> {
        let values = array.as_primitive::<T>();
        Box::new(|row, out| {
            out.extend_from_slice(itoa::Buffer::new().format(values.value(row)).as_bytes())
        })
    }
    fn floats<T: ArrowPrimitiveType<Native: Into<f64> + LowerExp>>(
        array: &dyn Array,
    ) -> Speller<'_> {
        let values = array.as_primitive::<T>();
        Box::new(|row, out| spell_float(values.value(row), out))
    }
    fn bytes<'a>(value: impl Fn(usize) -> &'a [u8] + 'a) -> Speller<'a> {
        Box::new(move |row, out| out.extend_from_slice(value(row)))
    }
    Ok(match array.data_type() {
        DataType::Null => Box::new(|_, _| {}),
        DataType::Utf8 => {
            let values = array.as_string::<i32>();
            bytes(|row| values.value(row).as_bytes())
        }
        DataType::Utf8View => bytes(|row| array.as_string_view().value(row).as_bytes()),
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            bytes(|row| values.value(row))
        }
        DataType::Boolean => {
            bytes(|row| if array.as_boolean().value(row) { b"true" } else { b"false" })
        }
        DataType::Int8 => integers::<Int8Type>(array),
        DataType::Int16 => integers::<Int16Type>(array),
        DataType::Int32 => integers::<Int32Type>(array),
        DataType::Int64 => integers::<Int64Type>(array),
        DataType::UInt64 => integers::<UInt64Type>(array),
        DataType::Float32 => floats::<Float32Type>(array),
        DataType::Float64 => floats::<Float64Type>(array),
        DataType::List(item) if item.data_type() == &DataType::Utf8 => Box::new(|row, out| {
            let items = array.as_list::<i32>().value(row);
            let items: Vec<_> = items.as_string::<i32>().iter().collect();
            let _ = serde_json::to_writer(out, &items);
        }),
        other => return Err(Error::invalid(format!("values of type {other} are not supported"))),
    })
}

/// As Java does: `0.001` to `9999999.0` plainly, and others as `1.0E7`.
fn spell_float<T: Into<f64> + LowerExp + Debug + Copy>(value: T, out: &mut Vec<u8>) {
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

/// Appends a line for each row. `check` sees each value that is not NULL, with its column's number.
pub(crate) fn spell_rows(
    batch: &RecordBatch,
    delimiter: u8,
    null_marker: &[u8],
    out: &mut Vec<u8>,
    check: impl Fn(usize, &[u8]) -> Result<()>,
) -> Result<()> {
    let columns = batch.columns().iter().map(|array| Ok((array.logical_nulls(), speller(array)?)));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    for row in 0..batch.num_rows() {
        for (number, (nulls, spell)) in columns.iter().enumerate() {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                out.extend_from_slice(null_marker);
            } else {
                let start = out.len();
                spell(row, out);
                check(number, &out[start..])?;
            }
            out.push(if number + 1 == columns.len() { b'\n' } else { delimiter });
        }
    }
    Ok(())
}

/// Rows as `hive` prints them.
pub fn result_rows(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    spell_rows(batch, b'\t', b"NULL", &mut out, |_, _| Ok(()))?;
    Ok(out)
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
