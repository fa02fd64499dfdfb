use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use encoding_rs::Encoding;
use kerf_protocol::{Error, Result};
use memchr::{memchr2, memrchr, memrchr2};
use serde::{Deserialize, Serialize};

use crate::columns::{self, Builder, Cells, Span, Spans};
use crate::fields::{Cutter, Fields};
use crate::index::Index;
use crate::literals::Literals;
use crate::{Layout, Syntax, Type};

const BATCH_ROWS: usize = 8192;
const BATCH_TEXT_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Source {
    /// Counts from 0.
    Field(usize),
    /// The whole line, delimiters and all. Only for [`Syntax::Plain`].
    Line,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub source: Source,
    pub kind: Type,
}

/// What a scan could not take as it stood.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faults {
    /// Missing, or not of their column's type.
    pub cells: BadCells,
    /// Those that miss the regex, or are no JSON object.
    pub lines: BadCells,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BadCells {
    pub count: u64,
    pub first: Option<Box<BadCell>>,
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

impl Faults {
    pub fn add(&mut self, other: Self) {
        self.cells.add(other.cells);
        self.lines.add(other.lines);
    }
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
    encoding: Option<&'static Encoding>,
    header_lines_left: u32,
    footer_lines: u32,
    /// The latest lines, which are the footer if no more come.
    held: Vec<u8>,
    /// The lines that hold a literal, and for each its offsets here and in the file.
    survivors: Vec<u8>,
    origins: Vec<(usize, u64)>,
    parser: Parser,
}

struct Parser {
    file: String,
    delimiter: u8,
    skip_blank_lines: bool,
    null_marker: Option<String>,
    cutter: Option<Cutter>,
    fields: Fields,
    schema: SchemaRef,
    columns: Vec<(Column, Box<dyn Builder>)>,
    index: Index,
    rows: usize,
    text_bytes: usize,
    bad_rows: Vec<usize>,
    faults: Faults,
}

impl Scanner {
    /// Lines that hold none of `literals` are left out. The others may still fail the filter.
    /// A file with a footer must be taken whole.
    pub fn new(
        file: &str,
        from_start: bool,
        layout: &Layout,
        columns: &[Column],
        literals: Option<&Literals>,
    ) -> Result<Self> {
        let Layout { syntax, header_lines, footer_lines, encoding } = layout;
        let cutter = Cutter::of(syntax)?;
        let (delimiter, skip_blank_lines, null_marker) = match syntax {
            Syntax::Plain { delimiter, skip_blank_lines } => (*delimiter, *skip_blank_lines, None),
            Syntax::Delimited(delimited) => {
                (delimited.field[0], false, Some(delimited.null_marker.clone()))
            }
            Syntax::Regex(_) => (b'\n', false, None),
            Syntax::Csv(_) | Syntax::Json => (b'\n', true, None),
        };
        let place = |column: &Column| match column.source {
            Source::Field(place) => Some(place),
            Source::Line => None,
        };
        let places: Vec<usize> = columns.iter().filter_map(place).collect();
        let schema = columns.iter().map(|column| column.kind.field(&column.name));
        Ok(Self {
            searcher: literals.filter(|_| syntax.is_verbatim()).and_then(Literals::searcher),
            encoding: encoding.as_ref().and_then(|label| Encoding::for_label(label.as_bytes())),
            header_lines_left: if from_start { *header_lines } else { 0 },
            footer_lines: *footer_lines,
            held: Vec::new(),
            survivors: Vec::new(),
            origins: Vec::new(),
            parser: Parser {
                file: file.to_owned(),
                delimiter: if cutter.is_some() || places.is_empty() { b'\n' } else { delimiter },
                skip_blank_lines,
                null_marker,
                cutter,
                fields: Fields {
                    places,
                    names: columns.iter().map(|column| column.name.clone()).collect(),
                    spans: vec![Vec::new(); columns.len()],
                    unquoted: Vec::new(),
                    line: Vec::new(),
                },
                schema: Arc::new(Schema::new(schema.collect::<Vec<_>>())),
                columns: columns
                    .iter()
                    .map(|column| (column.clone(), columns::builder(&column.kind, syntax, 0)))
                    .collect(),
                index: Index::default(),
                rows: 0,
                text_bytes: 0,
                bad_rows: Vec::new(),
                faults: Faults::default(),
            },
        })
    }

    /// Takes a run of whole lines from a [`LineSplitter`](crate::LineSplitter).
    pub fn take(&mut self, mut lines: &[u8], mut offset: u64) -> Result<()> {
        while self.header_lines_left > 0
            && let Some(end) = memchr2(b'\n', b'\r', lines)
        {
            let length = end + 1 + usize::from(lines[end..].starts_with(b"\r\n"));
            (lines, offset) = (&lines[length..], offset + length as u64);
            self.header_lines_left -= 1;
        }
        if self.footer_lines == 0 {
            return self.search(lines, offset);
        }
        let (offset, mut data) =
            (offset.saturating_sub(self.held.len() as u64), std::mem::take(&mut self.held));
        data.extend_from_slice(lines);
        let line_start =
            |end: usize| memrchr(b'\n', &data[..end.saturating_sub(1)]).map_or(0, |at| at + 1);
        let footer_start = (0..self.footer_lines).fold(data.len(), |end, _| line_start(end));
        self.held = data.split_off(footer_start);
        self.search(&data, offset)
    }

    fn search(&mut self, lines: &[u8], offset: u64) -> Result<()> {
        let decoded = self.encoding.map(|encoding| encoding.decode_without_bom_handling(lines));
        if let Some((text, true)) = &decoded {
            let spoilt = text.lines().filter(|line| line.contains(char::REPLACEMENT_CHARACTER));
            let first = spoilt.clone().next().map(|line| {
                Box::new(BadCell {
                    file: self.parser.file.clone(),
                    offset,
                    column: "a line in the table's encoding".to_owned(),
                    text: Some(excerpt(line.as_bytes())),
                })
            });
            self.parser.faults.cells.add(BadCells { count: spoilt.count() as u64, first });
        }
        let lines = decoded.as_ref().map_or(lines, |(text, _): &(Cow<str>, _)| text.as_bytes());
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
        self.parser.parse(&self.survivors, &self.origins)
    }

    pub fn is_past_header(&self) -> bool {
        self.header_lines_left == 0
    }

    pub fn is_full(&self) -> bool {
        self.parser.rows >= BATCH_ROWS || self.parser.text_bytes >= BATCH_TEXT_BYTES
    }

    /// The rows and faults since the last call.
    pub fn flush(&mut self) -> (RecordBatch, Faults) {
        let parser = &mut self.parser;
        let arrays = parser.columns.iter_mut().map(|(_, builder)| builder.finish()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(parser.rows));
        (parser.rows, parser.text_bytes) = (0, 0);
        let batch = RecordBatch::try_new_with_options(parser.schema.clone(), arrays, &options);
        (batch.expect("each builder took every row"), std::mem::take(&mut parser.faults))
    }
}

impl Parser {
    fn parse(&mut self, text: &[u8], origins: &[(usize, u64)]) -> Result<()> {
        self.index.build(text, self.delimiter, self.skip_blank_lines);
        self.rows += self.index.rows.len();
        self.text_bytes += text.len();
        let line = |row: usize| self.index.line(self.index.rows[row]);
        let offset_of = |line: Range<usize>| {
            let (here, in_file) =
                origins[origins.partition_point(|(here, _)| *here <= line.start) - 1];
            in_file + (line.start - here) as u64
        };
        let summary =
            |bad_rows: &[usize], column: &str, text_of: &dyn Fn(usize) -> Option<String>| {
                let first = bad_rows.iter().min().map(|&row| {
                    Box::new(BadCell {
                        file: self.file.clone(),
                        offset: offset_of(line(row)),
                        column: column.to_owned(),
                        text: text_of(row),
                    })
                });
                BadCells { count: bad_rows.len() as u64, first }
            };

        if let Some(cutter) = &mut self.cutter {
            self.fields.spans.iter_mut().for_each(Vec::clear);
            self.fields.unquoted.clear();
            self.bad_rows.clear();
            for row in 0..self.index.rows.len() {
                let placed = |error: Error| {
                    error.about(format!("the line at byte {}", offset_of(line(row))))
                };
                if !cutter.cut(text, line(row), &mut self.fields).map_err(placed)? {
                    self.bad_rows.push(row);
                }
            }
            self.faults
                .lines
                .add(summary(&self.bad_rows, "", &|row| Some(excerpt(&text[line(row)]))));
        }
        for ((column, builder), listed) in self.columns.iter_mut().zip(&self.fields.spans) {
            let (text, spans) = match self.cutter {
                None => (text, Spans::Indexed(&self.index, column.source)),
                Some(Cutter::Csv(_)) => (&self.fields.unquoted[..], Spans::Listed(listed)),
                Some(_) => (text, Spans::Listed(listed)),
            };
            let cells =
                Cells { text, spans, null_marker: self.null_marker.as_deref().map(str::as_bytes) };
            self.bad_rows.clear();
            builder.append(&cells, &mut self.bad_rows);
            self.faults.cells.add(summary(
                &self.bad_rows,
                &column.name,
                &|row| match cells.span(row) {
                    Span::At(cell) => Some(excerpt(&text[cell])),
                    Span::Null | Span::Missing => None,
                },
            ));
        }
        Ok(())
    }
}

fn excerpt(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(40)]).into()
}
