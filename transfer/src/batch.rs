use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, StringArray};
use kerf_protocol::{Error, Result};

const BYTES_WHEN_FULL: usize = 1 << 20;
const ROWS_WHEN_FULL: usize = 8192;

/// What a column's cells are, as far as text files tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Kind {
    Text,
    Bytes,
    Other,
}

/// Rows of cells in one buffer.
#[derive(Default)]
pub struct Batch {
    width: usize,
    /// The open cell is what follows the last end.
    pub bytes: Vec<u8>,
    /// Of each cell, with whether it is NULL.
    ends: Vec<(usize, bool)>,
    /// If the rows come from text: the file, and each row's line.
    pub file: Option<Arc<str>>,
    pub lines: Vec<u64>,
}

impl Batch {
    pub fn new(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    /// Leaves an empty one of the same origin.
    pub fn take(&mut self) -> Self {
        let (bytes, ends) = (
            Vec::with_capacity(self.bytes.len().min(2 * BYTES_WHEN_FULL) * 9 / 8),
            Vec::with_capacity(self.ends.len()),
        );
        std::mem::replace(
            self,
            Self { width: self.width, bytes, ends, file: self.file.clone(), lines: Vec::new() },
        )
    }

    pub fn rows(&self) -> usize {
        self.ends.len() / self.width
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= BYTES_WHEN_FULL || self.ends.len() >= ROWS_WHEN_FULL * self.width
    }

    pub fn end_cell(&mut self) {
        self.ends.push((self.bytes.len(), false));
    }

    pub fn push(&mut self, cell: Option<&[u8]>) {
        self.bytes.extend_from_slice(cell.unwrap_or_default());
        self.ends.push((self.bytes.len(), cell.is_none()));
    }

    #[inline]
    pub fn cell(&self, row: usize, column: usize) -> Option<&[u8]> {
        let place = row * self.width + column;
        let (start, (end, is_null)) =
            (place.checked_sub(1).map_or(0, |before| self.ends[before].0), self.ends[place]);
        (!is_null).then(|| &self.bytes[start..end])
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = Option<&[u8]>> {
        (0..self.width).map(move |column| self.cell(row, column))
    }

    /// Where a row comes from, for a message.
    pub fn place_of(&self, row: usize) -> String {
        match (&self.file, self.lines.get(row)) {
            (Some(file), Some(line)) => format!("{file}, line {line}"),
            _ => kerf_warehouse::about_row(self.cell(row, 0).unwrap_or(b"NULL")),
        }
    }

    /// As strings, or as bytes.
    pub fn columns(&self, kinds: &[Kind]) -> Result<Vec<ArrayRef>> {
        let column = |(place, kind): (usize, &Kind)| {
            let mut values =
                BinaryBuilder::with_capacity(self.rows(), self.bytes.len() / self.width);
            (0..self.rows()).for_each(|row| values.append_option(self.cell(row, place)));
            Ok(match kind {
                Kind::Bytes => Arc::new(values.finish()) as ArrayRef,
                _ => Arc::new(StringArray::try_from_binary(values.finish()).map_err(|_| {
                    Error::invalid(format!("column {} holds text that is not UTF-8", place + 1))
                })?),
            })
        };
        kinds.iter().enumerate().map(column).collect()
    }
}
