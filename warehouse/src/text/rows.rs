//! Rows as lines, for the user and for files.

use datafusion::arrow::array::{Array, ArrayRef};
use kerf_protocol::job::RowFormat;
use kerf_protocol::{Error, Result};
use kerf_scan::{Csv, Syntax, Type};

use super::{Notation, Speller, json_object, speller};
use crate::catalog::TableColumn;

fn spellers<'a>(
    values: &'a [ArrayRef],
    columns: &'a [TableColumn],
    make: impl Fn(&'a dyn Array, &'a Type) -> Speller<'a>,
) -> Vec<Speller<'a>> {
    values.iter().zip(columns).map(|(values, column)| make(values, &column.kind)).collect()
}

fn lines(
    cells: &[Speller],
    rows: usize,
    delimiter: &[u8],
    columns: &[TableColumn],
) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for row in 0..rows {
        for (place, spell) in cells.iter().enumerate() {
            spell(row, &mut out)
                .map_err(|error| error.about(format!("column {}", columns[place].name)))?;
            out.extend_from_slice(if place + 1 == cells.len() { b"\n" } else { delimiter });
        }
        if row == 0 {
            out.reserve((out.len() * rows * 5 / 4).min(16 << 20));
        }
    }
    Ok(out)
}

/// Has `respell` write each value that is not NULL again.
fn respelled<'a>(
    values: &'a dyn Array,
    kind: &'a Type,
    null: &'a str,
    respell: impl Fn(&[u8], &mut Vec<u8>) -> Result<()> + 'a,
) -> Speller<'a> {
    let spell = speller(values, kind, Notation::Result);
    let plain = std::cell::RefCell::new(Vec::new());
    Box::new(move |row, out| {
        let plain = &mut *plain.borrow_mut();
        plain.clear();
        if values.is_null(row) {
            out.extend(null.as_bytes());
            return Ok(());
        }
        spell(row, plain).and_then(|()| respell(plain, out))
    })
}

fn quoted(value: &[u8], quote: u8, escape: u8, out: &mut Vec<u8>) {
    out.push(quote);
    for &byte in value {
        out.extend((byte == quote || byte == escape).then_some(byte));
        out.push(byte);
    }
    out.push(quote);
}

fn one_line(value: &[u8]) -> Result<()> {
    match memchr::memchr2(b'\n', b'\r', value) {
        None => Ok(()),
        Some(_) => Err(Error::invalid(
            "a value holds a line end, which would split its row; remove it in the query, or store the table as ORC or Parquet",
        )),
    }
}

fn json_lines(values: &[ArrayRef], rows: usize, columns: &[TableColumn]) -> Result<Vec<u8>> {
    let cells = spellers(values, columns, |values, kind| speller(values, kind, Notation::Json));
    lines(&[json_object(columns.iter().map(|column| &*column.name).zip(cells))], rows, b"", columns)
}

pub fn result_rows(
    values: &[ArrayRef],
    columns: &[TableColumn],
    format: RowFormat,
) -> Result<Vec<u8>> {
    let rows = values.first().map_or(0, |first| first.len());
    let cells = spellers(values, columns, |values, kind| match format {
        RowFormat::Hive | RowFormat::Json => speller(values, kind, Notation::Result),
        RowFormat::Csv => respelled(values, kind, "", |value, out| {
            // A spreadsheet would run text that starts like a formula.
            let is_formula = (kind.is_text() || *kind == Type::Binary)
                && value.first().is_some_and(|first| b"=+-@\t\r".contains(first));
            match () {
                () if is_formula
                    && value.len() > 1
                    && kerf_scan::cells::float::<f64>(value).is_none() =>
                {
                    quoted(&[b"'", value].concat(), b'"', b'"', out)
                }
                () if value.is_empty() || value.iter().any(|byte| b",\"\n\r".contains(byte)) => {
                    quoted(value, b'"', b'"', out)
                }
                () => out.extend(value),
            }
            Ok(())
        }),
        RowFormat::Escaped => respelled(values, kind, r"\N", |value, out| {
            for &byte in value {
                match byte {
                    b'\n' => out.extend(br"\n"),
                    b'\r' => out.extend(br"\r"),
                    b'\t' => out.extend(br"\t"),
                    b'\\' => out.extend(br"\\"),
                    _ => out.push(byte),
                }
            }
            Ok(())
        }),
    });
    match format {
        RowFormat::Json => json_lines(values, rows, columns),
        _ => lines(&cells, rows, if format == RowFormat::Csv { b"," } else { b"\t" }, columns),
    }
}

pub fn file_rows(values: &[ArrayRef], columns: &[TableColumn], syntax: &Syntax) -> Result<Vec<u8>> {
    let rows = values.first().map_or(0, |first| first.len());
    match syntax {
        Syntax::Json => json_lines(values, rows, columns),
        Syntax::Regex(_) => {
            Err(Error::invalid("RegexSerDe only reads; insert into a table of another format"))
        }
        Syntax::Plain { delimiter, .. } => lines(
            &spellers(values, columns, |values, kind| speller(values, kind, Notation::Result)),
            rows,
            &[*delimiter],
            columns,
        ),
        &Syntax::Csv(Csv { separator, quote, escape }) => {
            let cell = |values, kind| {
                respelled(values, kind, "", move |value, out| {
                    one_line(value).map(|()| quoted(value, quote, escape, out))
                })
            };
            lines(&spellers(values, columns, cell), rows, &[separator], columns)
        }
        Syntax::Delimited(delimited) => {
            // The last column may hold the delimiter if it takes the rest of the line.
            let rest = kerf_scan::Delimited { field: vec![b'\n'], ..delimited.clone() };
            let cells = values.iter().zip(columns).enumerate().map(|(place, (values, column))| {
                speller(
                    values,
                    &column.kind,
                    Notation::Delimited(
                        if delimited.rest_field == Some(place) { &rest } else { delimited },
                        0,
                    ),
                )
            });
            lines(&Vec::from_iter(cells), rows, &delimited.field, columns)
        }
    }
}
