//! Encodes a text file.

use datafusion::arrow::array::ArrayRef;
use encoding_rs::Encoding;
use kerf_protocol::{Error, Result};
use kerf_scan::{Layout, Syntax};

use super::files::{Encoder, Packing};
use crate::catalog::TableColumn;
use crate::text::file_rows;

/// Smaller pieces would pack badly.
const PACKED_PIECE_BYTES: usize = 1 << 20;

pub struct TextEncoder {
    layout: Layout,
    columns: Vec<TableColumn>,
    packing: Packing,
    held: Vec<u8>,
}

impl TextEncoder {
    pub fn new(layout: &Layout, columns: &[TableColumn], packing: Packing) -> Self {
        let mut encoder =
            Self { layout: layout.clone(), columns: columns.to_vec(), packing, held: Vec::new() };
        encoder.hold_names(layout.header_lines);
        encoder
    }

    /// Readers skip a header's and a footer's lines, so these must not be data.
    fn hold_names(&mut self, lines: u32) {
        let delimiter = match &self.layout.syntax {
            Syntax::Delimited(delimited) => &delimited.field[..],
            Syntax::Csv(csv) => &[csv.separator],
            _ => b",",
        };
        let names = Vec::from_iter(self.columns.iter().map(|column| column.name.as_bytes()))
            .join(delimiter);
        self.held.extend([&names[..], b"\n"].concat().repeat(lines as usize));
    }
}

impl Encoder for TextEncoder {
    fn write(&mut self, columns: &[ArrayRef]) -> Result<Vec<u8>> {
        let lines = file_rows(columns, &self.columns, &self.layout.syntax)?;
        if self.held.is_empty() {
            self.held = lines
        } else {
            self.held.extend(lines)
        }
        if self.packing.is_some() && self.held.len() < PACKED_PIECE_BYTES {
            Ok(Vec::new())
        } else {
            self.flush()
        }
    }

    fn flush(&mut self) -> Result<Vec<u8>> {
        let mut lines = std::mem::take(&mut self.held);
        if let Some(encoding) =
            self.layout.encoding.as_ref().and_then(|label| Encoding::for_label(label.as_bytes()))
        {
            let text = String::from_utf8_lossy(&lines);
            let (encoded, _, has_misfits) = encoding.encode(&text);
            if let Some(misfit) =
                text.chars().take_while(|_| has_misfits).find(|c| encoding.encode(&c.to_string()).2)
            {
                return Err(Error::invalid(format!(
                    "{} has no {misfit:?}; remove it in the query, or store the table in UTF-8",
                    encoding.name()
                )));
            }
            lines = encoded.into_owned();
        }
        Ok(match self.packing.filter(|_| !lines.is_empty()) {
            Some(compression) => compression.pack(&lines)?,
            None => lines,
        })
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        self.hold_names(self.layout.footer_lines);
        self.flush()
    }
}
