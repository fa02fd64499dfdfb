//! Cuts a line into the values of a row.

use kerf_protocol::{Error, Result};
use mysql_async::Value;

use crate::target::{Column, Kind};

const HIVE_DELIMITER: u8 = 1;

#[derive(Clone, Debug)]
pub struct TextFormat {
    pub delimiter: u8,
    /// What stands for NULL in a text column. Without it, Hive's `\N` does, and Sqoop's `null`
    /// too unless the delimiter is Hive's.
    pub null_string: Option<String>,
    /// The same for other columns, where an empty cell, `\N` and `null` can mean nothing else.
    pub null_non_string: Option<String>,
}

impl TextFormat {
    /// Appends the row's values, and returns how often the word `null` was taken for NULL in text.
    pub(crate) fn parse(
        &self,
        line: &[u8],
        columns: &[Column],
        out: &mut Vec<Value>,
    ) -> Result<u64> {
        let cells = line.split(|byte| *byte == self.delimiter);
        let (found, wanted) = (cells.clone().count(), columns.len());
        if found < wanted || cells.clone().skip(wanted).any(|extra| !extra.is_empty()) {
            return Err(Error::invalid(format!(
                "found {found} field(s) for {wanted} column(s); check --fields-terminated-by (now {:?}) and --columns",
                char::from(self.delimiter)
            )));
        }
        let mut guesses = 0;
        for (cell, column) in cells.zip(columns) {
            let is = |marker: &Option<String>| {
                marker.as_ref().is_some_and(|marker| marker.as_bytes() == cell)
            };
            let is_null = match (column.kind, &self.null_string) {
                (Kind::Text, Some(_)) => is(&self.null_string),
                (Kind::Text, None) => {
                    let is_guess = cell == b"null" && self.delimiter != HIVE_DELIMITER;
                    guesses += u64::from(is_guess);
                    is_guess || cell == br"\N"
                }
                _ => is(&self.null_non_string) || matches!(cell, b"" | br"\N" | b"null"),
            };
            out.push(match column.kind {
                _ if is_null => Value::NULL,
                Kind::Integer => integer(cell).ok_or_else(|| {
                    let start = String::from_utf8_lossy(&cell[..cell.len().min(60)]);
                    Error::invalid(format!(
                        "{start:?} is not a whole number, as column {} needs",
                        column.name
                    ))
                })?,
                Kind::Text | Kind::Other => Value::Bytes(cell.to_vec()),
            });
        }
        Ok(guesses)
    }
}

/// Read here, because the server would round `1.5` without a warning.
fn integer(cell: &[u8]) -> Option<Value> {
    let cell = cell.trim_ascii();
    match (kerf_scan::cells::integer::<i64>(cell), kerf_scan::cells::boolean(cell)) {
        (Some((value, exact)), _) => exact.then_some(Value::Int(value)),
        (_, Some((truth, _))) => Some(Value::Int(truth.into())),
        _ => std::str::from_utf8(cell).ok()?.parse().ok().map(Value::UInt),
    }
}
