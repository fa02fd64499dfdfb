use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use memchr::{memchr2, memrchr2};
use serde::{Deserialize, Serialize};

use crate::columns::{Builder, Cells, Column, Source};
use crate::index::{Index, Row};
use crate::literals::Literals;

const BATCH_ROWS: usize = 8192;
const BATCH_TEXT_BYTES: usize = 8 << 20;

/// How a file's lines hold rows. Stored in the catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub delimiter: u8,
    pub null_marker: Option<String>,
    /// Lines at the top of each file that are not data.
    pub header_lines: u32,
    /// Hive takes a blank line for a row.
    pub skip_blank_lines: bool,
}

/// Cells that were missing, or could not be taken as they stood.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BadCells {
    pub count: u64,
    pub first: Option<BadCell>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BadCell {
    pub file: String,
    /// Where the cell's line starts in the file.
    pub offset: u64,
    pub column: String,
    /// The start of the cell, or `None` if the line is too short to have it.
    pub text: Option<String>,
}

impl BadCells {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.first = self.first.take().into_iter().chain(other.first).min();
    }
}

/// Parses the lines of one file into batches.
pub struct Scanner {
    searcher: Option<regex::bytes::Regex>,
    header_lines_left: u32,
    /// The lines that hold a literal, and for each its offsets here and in the file.
    survivors: Vec<u8>,
    origins: Vec<(usize, u64)>,
    parser: Parser,
}

struct Parser {
    file: String,
    layout: Layout,
    schema: SchemaRef,
    columns: Vec<(Column, Box<dyn Builder>)>,
    index: Index,
    rows: usize,
    text_bytes: usize,
    bad_rows: Vec<Row>,
    bad_cells: BadCells,
}

impl Scanner {
    /// Lines that hold none of `literals` are left out. The others may still fail the filter.
    pub fn new(
        file: &str,
        from_start: bool,
        mut layout: Layout,
        columns: &[Column],
        literals: Option<&Literals>,
    ) -> Self {
        if columns.iter().all(|column| column.source == Source::Line) {
            layout.delimiter = b'\n';
        }
        let fields =
            columns.iter().map(|column| Field::new(&column.name, column.kind.data_type(), true));
        Self {
            searcher: literals.and_then(Literals::searcher),
            header_lines_left: if from_start { layout.header_lines } else { 0 },
            survivors: Vec::new(),
            origins: Vec::new(),
            parser: Parser {
                file: file.to_owned(),
                layout,
                schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
                columns: columns
                    .iter()
                    .map(|column| (column.clone(), column.kind.builder()))
                    .collect(),
                index: Index::default(),
                rows: 0,
                text_bytes: 0,
                bad_rows: Vec::new(),
                bad_cells: BadCells::default(),
            },
        }
    }

    /// Takes a run of whole lines from a [`LineSplitter`](crate::LineSplitter).
    pub fn take(&mut self, mut lines: &[u8], mut offset: u64) {
        while self.header_lines_left > 0
            && let Some(end) = memchr2(b'\n', b'\r', lines)
        {
            let length = end + 1 + usize::from(lines[end..].starts_with(b"\r\n"));
            (lines, offset) = (&lines[length..], offset + length as u64);
            self.header_lines_left -= 1;
        }
        let Some(searcher) = &self.searcher else {
            return self.parser.parse(lines, &[(0, offset)]);
        };
        self.survivors.clear();
        self.origins.clear();
        let mut from = 0;
        while let Some(hit) = searcher.find_at(lines, from) {
            let start =
                memrchr2(b'\n', b'\r', &lines[from..hit.start()]).map_or(from, |at| from + at + 1);
            let end = memchr2(b'\n', b'\r', &lines[hit.end()..])
                .map_or(lines.len() - 1, |at| hit.end() + at);
            self.origins.push((self.survivors.len(), offset + start as u64));
            self.survivors.extend_from_slice(&lines[start..end]);
            self.survivors.push(b'\n');
            from = end + 1;
        }
        self.parser.parse(&self.survivors, &self.origins);
    }

    pub fn is_past_header(&self) -> bool {
        self.header_lines_left == 0
    }

    pub fn is_full(&self) -> bool {
        self.parser.rows >= BATCH_ROWS || self.parser.text_bytes >= BATCH_TEXT_BYTES
    }

    /// The rows and bad cells since the last call.
    pub fn flush(&mut self) -> (RecordBatch, BadCells) {
        let parser = &mut self.parser;
        let arrays = parser.columns.iter_mut().map(|(_, builder)| builder.finish()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(parser.rows));
        (parser.rows, parser.text_bytes) = (0, 0);
        let batch = RecordBatch::try_new_with_options(parser.schema.clone(), arrays, &options);
        (batch.expect("each builder took every row"), std::mem::take(&mut parser.bad_cells))
    }
}

impl Parser {
    fn parse(&mut self, text: &[u8], origins: &[(usize, u64)]) {
        self.index.build(text, self.layout.delimiter, self.layout.skip_blank_lines);
        self.rows += self.index.rows.len();
        self.text_bytes += text.len();
        let null_marker = self.layout.null_marker.as_deref().map(str::as_bytes);
        for (column, builder) in &mut self.columns {
            let cells = Cells { text, index: &self.index, source: column.source, null_marker };
            self.bad_rows.clear();
            builder.append(&cells, &mut self.bad_rows);
            let starts = self.bad_rows.iter().map(|row| (self.index.line(*row).start, *row));
            let Some((start, row)) = starts.min_by_key(|(start, _)| *start) else { continue };
            let (here, in_file) = origins[origins.partition_point(|(here, _)| *here <= start) - 1];
            let first = BadCell {
                file: self.file.clone(),
                offset: in_file + (start - here) as u64,
                column: column.name.clone(),
                text: cells
                    .get(row)
                    .map(|cell| String::from_utf8_lossy(&cell[..cell.len().min(40)]).into()),
            };
            self.bad_cells.add(BadCells { count: self.bad_rows.len() as u64, first: Some(first) });
        }
    }
}
