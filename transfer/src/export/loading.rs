//! Sends rows to the server: by LOAD DATA LOCAL where it allows that, and otherwise by INSERT.

use bytes::Bytes;
use futures::{StreamExt, stream};
use kerf_protocol::{Error, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use super::columns::{Class, Column};
use crate::batch::Batch;
use crate::server::{failure, quote, quote_all};

/// Well below MySQL's 65,535 parameters, and its smallest default packet of 4 MiB.
const INSERT_CELLS: usize = 4096;
const INSERT_BYTES: usize = 1 << 20;
const PACKET_BYTES: usize = 256 << 10;
/// A note that a statement is unsafe for statement-based replication; it says nothing of the rows.
const UNSAFE_FOR_BINLOG: u32 = 1592;

#[derive(Clone)]
pub struct Form {
    pub columns: Vec<Column>,
    /// Quoted.
    pub into: String,
    /// Whether a row takes the place of an earlier one with its key.
    pub replaces: bool,
    pub as_file: bool,
}

pub struct Load {
    pub batch: Batch,
    /// Each with its first row.
    statements: Vec<(usize, Statement)>,
}

enum Statement {
    File(Bytes),
    Insert(Vec<Value>),
}

impl Form {
    pub fn encode(&self, batch: Batch) -> Result<Load> {
        let (mut file, mut values, mut statements) = (
            Vec::with_capacity(if self.as_file { batch.bytes.len() * 5 / 4 } else { 0 }),
            Vec::new(),
            Vec::new(),
        );
        let (mut first_row, mut bytes) = (0, 0);
        for row in 0..batch.rows() {
            for (cell, column) in batch.row(row).zip(&self.columns) {
                let cell =
                    column.checked(cell).map_err(|error| error.about(batch.place_of(row)))?;
                bytes += cell.as_ref().map_or(0, |cell| cell.len());
                match (cell, column.class) {
                    (None, _) if self.as_file => file.extend(b"\\N\t"),
                    (Some(cell), Class::Bytes) if self.as_file => {
                        file.extend(hex::encode(cell).bytes().chain([b'\t']))
                    }
                    (Some(cell), _) if self.as_file => escape(&cell, &mut file),
                    (None, _) => values.push(Value::NULL),
                    (Some(cell), Class::Integer | Class::Bits)
                        if let Some(number) =
                            str::from_utf8(&cell).ok().and_then(|digits| digits.parse().ok()) =>
                    {
                        values.push(Value::UInt(number))
                    }
                    (Some(cell), _) => values.push(Value::Bytes(cell.into())),
                }
            }
            if let Some(last) = file.last_mut() {
                *last = b'\n';
            } else if values.len() >= INSERT_CELLS
                || bytes >= INSERT_BYTES
                || row + 1 == batch.rows()
            {
                statements.push((
                    std::mem::replace(&mut first_row, row + 1),
                    Statement::Insert(std::mem::take(&mut values)),
                ));
                bytes = 0;
            }
        }
        statements.extend((!file.is_empty()).then(|| (0, Statement::File(file.into()))));
        Ok(Load { batch, statements })
    }

    pub async fn send(
        &self,
        connection: &mut Conn,
        Load { batch, statements }: Load,
    ) -> Result<()> {
        for (first_row, statement) in statements {
            let (sent, rows) = match statement {
                Statement::File(file) => (self.send_file(connection, file).await, batch.rows()),
                Statement::Insert(values) => {
                    let (rows, row) = (
                        values.len() / self.columns.len(),
                        format!("({})", vec!["?"; self.columns.len()].join(",")),
                    );
                    let (verb, names) = (
                        if self.replaces { "REPLACE" } else { "INSERT" },
                        quote_all(self.columns.iter().map(|column| &column.name)),
                    );
                    (
                        connection
                            .exec_drop(
                                format!(
                                    "{verb} INTO {} ({names}) VALUES {}",
                                    self.into,
                                    vec![row; rows].join(",")
                                ),
                                values,
                            )
                            .await,
                        rows,
                    )
                }
            };
            let taken = connection.affected_rows();
            let checked = async {
                sent.map_err(failure)?;
                refuse_warnings(connection).await?;
                if taken < rows as u64 {
                    Err(Error::invalid(format!("the server took only {taken} of {rows} rows")))
                } else {
                    Ok(())
                }
            };
            checked.await.map_err(|error| self.placed(error, &batch, first_row, rows))?;
        }
        Ok(())
    }

    async fn send_file(&self, connection: &mut Conn, file: Bytes) -> mysql_async::Result<()> {
        let (mut fields, mut settings) = (Vec::new(), Vec::new());
        // A SET clause makes the server draw a number for a 0 in a counter, unless it sets that too.
        let has_set =
            self.columns.iter().any(|column| matches!(column.class, Class::Bytes | Class::Bits));
        for (place, Column { name, class, .. }) in self.columns.iter().enumerate() {
            let value = match class {
                Class::Bytes => Some(format!("UNHEX(@field{place})")),
                Class::Integer if has_set => Some(format!("@field{place}")),
                Class::Bits => Some(format!("CAST(@field{place} AS UNSIGNED)")),
                _ => None,
            };
            fields.push(value.as_ref().map_or(quote(name), |_| format!("@field{place}")));
            settings.extend(value.map(|value| format!("{} = {value}", quote(name))));
        }
        // The server gets these bytes whatever file it names.
        let packets: Vec<_> =
            file.chunks(PACKET_BYTES).map(|packet| Ok(file.slice_ref(packet))).collect();
        connection.set_infile_handler(async move { Ok(stream::iter(packets).boxed()) });
        let (replace, set) = (
            if self.replaces { "REPLACE" } else { "" },
            if settings.is_empty() { "" } else { "SET" },
        );
        let statement = format!(
            "LOAD DATA LOCAL INFILE 'rows' {replace} INTO TABLE {} CHARACTER SET utf8mb4 ({}) {set} {}",
            self.into,
            fields.join(","),
            settings.join(",")
        );
        connection.query_drop(statement).await
    }

    /// Puts a row's origin and its value in the place of its number in one statement.
    fn placed(&self, error: Error, batch: &Batch, first_row: usize, rows: usize) -> Error {
        let numbered = error.message.rsplit_once(" at row ").and_then(|(cause, row)| {
            Some((cause, row.parse::<usize>().ok()?.checked_sub(1).filter(|row| *row < rows)?))
        });
        let Some((cause, row)) = numbered else {
            return error.about(format!("from {} on", batch.place_of(first_row)));
        };
        let column = self.columns.iter().position(|column| {
            ["'", "`"].iter().any(|mark| cause.ends_with(&format!("{mark}{}{mark}", column.name)))
        });
        let value = column.map(|column| batch.cell(first_row + row, column).unwrap_or(b"NULL"));
        let value = value
            .map(|value| {
                format!(
                    ", which is given {:?}",
                    String::from_utf8_lossy(&value[..value.len().min(60)])
                )
            })
            .unwrap_or_default();
        Error::new(error.kind, format!("{}: {cause}{value}", batch.place_of(first_row + row)))
    }
}

/// With the tab after it.
fn escape(mut cell: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr3(b'\\', b'\t', b'\n', cell) {
        out.extend_from_slice(&cell[..at]);
        out.extend([b'\\', cell[at]]);
        cell = &cell[at + 1..];
    }
    out.extend_from_slice(cell);
    out.push(b'\t');
}

/// LOAD DATA LOCAL turns errors into warnings, and any statement rounds with only a note.
pub async fn refuse_warnings(connection: &mut Conn) -> Result<()> {
    if connection.get_warnings() == 0 {
        return Ok(());
    }
    let warnings: Vec<(String, u32, String)> =
        connection.query("SHOW WARNINGS").await.map_err(failure)?;
    warnings
        .into_iter()
        .find(|(_, code, _)| *code != UNSAFE_FOR_BINLOG)
        .map_or(Ok(()), |(_, _, message)| Err(Error::invalid(message)))
}
