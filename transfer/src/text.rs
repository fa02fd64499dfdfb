//! Sqoop's text files. What [`TextFormat::write`] accepts, [`Records`] gives back exactly.

use std::borrow::Cow;

use kerf_protocol::{Error, Result};
use kerf_scan::LINE_BYTES_MAX;
use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Kind};

const HIVE_DELIMITER: u8 = 1;
const HIVE_NULL: &[u8] = br"\N";
const SQOOP_NULL: &[u8] = b"null";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TextFormat {
    pub field: u8,
    /// LF also reads CRLF and CR.
    pub line: u8,
    pub quote: Option<u8>,
    pub quotes_all: bool,
    pub escape: Option<u8>,
    /// What stands for NULL in a text column. Without it, Sqoop's `null` is written. Hive's `\N`
    /// is read too, and alone if the delimiter is Hive's.
    pub null_text: Option<String>,
    /// The same for other columns, where an empty cell, `\N` and `null` can mean nothing else.
    pub null_other: Option<String>,
}

impl Default for TextFormat {
    fn default() -> Self {
        Self {
            field: b',',
            line: b'\n',
            quote: None,
            quotes_all: false,
            escape: None,
            null_text: None,
            null_other: None,
        }
    }
}

impl TextFormat {
    fn null(&self, kind: Kind) -> &[u8] {
        let given = if kind == Kind::Text { &self.null_text } else { &self.null_other };
        given.as_deref().map_or(SQOOP_NULL, str::as_bytes)
    }

    /// Whether a field, as it stands in the file, means NULL.
    fn is_null(&self, field: &[u8], kind: Kind) -> bool {
        match (kind, &self.null_text) {
            (Kind::Text, Some(marker)) => field == marker.as_bytes(),
            (Kind::Text, None) => {
                field == HIVE_NULL || field == SQOOP_NULL && self.field != HIVE_DELIMITER
            }
            _ => {
                field == self.null(kind)
                    || field == HIVE_NULL
                    || field == SQOOP_NULL
                    || field.is_empty() && kind == Kind::Other
            }
        }
    }

    fn ends_line(&self, byte: u8) -> bool {
        byte == self.line || byte == b'\r' && self.line == b'\n'
    }

    fn has_delimiter(&self, value: &[u8]) -> bool {
        memchr::memchr3(
            self.field,
            self.line,
            if self.line == b'\n' { b'\r' } else { self.line },
            value,
        )
        .is_some()
    }

    pub(crate) fn write(&self, batch: &Batch, columns: &[(String, Kind)]) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity(batch.bytes.len() + batch.rows() * columns.len() * 2);
        for row in 0..batch.rows() {
            for (cell, (name, kind)) in batch.row(row).zip(columns) {
                let value = cell
                    .map(|cell| if *kind == Kind::Bytes { spaced_hex(cell) } else { cell.into() });
                match value {
                    None => out.extend_from_slice(self.null(*kind)),
                    Some(value) => self.write_value(&value, *kind, &mut out).map_err(|error| {
                        error.about(format!("column {name}")).about(batch.place_of(row))
                    })?,
                }
                out.push(self.field);
            }
            out.pop();
            out.push(self.line);
        }
        Ok(out)
    }

    fn write_value(&self, value: &[u8], kind: Kind, out: &mut Vec<u8>) -> Result<()> {
        let is_mistaken = self.is_null(value, kind) || value == self.null(kind);
        let has_marks =
            [self.quote, self.escape].into_iter().flatten().any(|mark| value.contains(&mark));
        if !(is_mistaken || has_marks || self.quotes_all || self.has_delimiter(value)) {
            out.extend_from_slice(value);
            return Ok(());
        }
        let (start, shown) = (out.len(), String::from_utf8_lossy(&value[..value.len().min(60)]));
        out.extend(self.quote);
        for &byte in value {
            let is_mark = Some(byte) == self.quote || Some(byte) == self.escape;
            if is_mark || self.quote.is_none() && (byte == self.field || self.ends_line(byte)) {
                let remedy = "add --escaped-by '\\\\' or --optionally-enclosed-by '\\\"', or use --as-parquetfile or --hive-import";
                let refusal = || {
                    Error::invalid(format!(
                        "the value {shown:?} holds a delimiter, which would shift or split its row; {remedy}"
                    ))
                };
                out.push(self.escape.or(self.quote).ok_or_else(refusal)?);
            }
            out.push(byte);
        }
        out.extend(self.quote);
        match self.is_null(&out[start..], kind) || out[start..] == *self.null(kind) {
            true => Err(Error::invalid(format!(
                "the value {shown:?} would read back as NULL; choose another --null-string, or add --optionally-enclosed-by '\\\"'"
            ))),
            false => Ok(()),
        }
    }
}

/// As Sqoop writes bytes: `6b 65`.
fn spaced_hex(bytes: &[u8]) -> Cow<'_, [u8]> {
    Vec::from_iter(hex::encode(bytes).as_bytes().chunks(2)).join(&b' ').into()
}

/// Cuts a file's bytes into rows.
pub(crate) struct Records<'a> {
    format: &'a TextFormat,
    columns: &'a [(String, Kind)],
    /// The start of a row whose end has not come yet.
    pending: Vec<u8>,
    line: u64,
    /// Of one row, each field's end.
    ends: Vec<usize>,
    /// How often the word `null` was taken for NULL in a text column, for want of a flag.
    pub guesses: u64,
}

impl<'a> Records<'a> {
    pub fn new(format: &'a TextFormat, columns: &'a [(String, Kind)]) -> Self {
        Self { format, columns, pending: Vec::new(), line: 1, ends: Vec::new(), guesses: 0 }
    }

    /// Without a piece, the file has ended.
    pub fn feed(&mut self, piece: Option<&[u8]>, batch: &mut Batch) -> Result<()> {
        let mut text = std::mem::take(&mut self.pending);
        text.extend_from_slice(piece.unwrap_or_default());
        if self.line == 1 && (text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff")) {
            return Err(Error::invalid("the file is UTF-16; convert it: iconv -f UTF-16 -t UTF-8"));
        }
        let mut rest =
            text.strip_prefix("\u{feff}".as_bytes()).filter(|_| self.line == 1).unwrap_or(&text);
        while !rest.is_empty() {
            let (line, at_line) = (self.line, |error: Error, line| {
                Error::new(error.kind, format!("line {line}: {error}"))
            });
            let Some(length) =
                self.cut(rest, piece.is_none()).map_err(|error| at_line(error, line))?
            else {
                break;
            };
            let row = rest.split_off(..length).unwrap_or_default();
            // With one column, a blank line is a value.
            if self.ends.len() > 1
                || !row[..self.ends[0]].trim_ascii().is_empty()
                || self.columns.len() == 1
            {
                self.take_row(row, batch).map_err(|error| at_line(error, line))?;
                batch.lines.push(line);
            }
            let is_plain = self.format.quote.is_none() && self.format.escape.is_none();
            self.line += if is_plain {
                1
            } else {
                memchr::memchr_iter(self.format.line, row).count().max(1) as u64
            };
        }
        if rest.len() > LINE_BYTES_MAX {
            return Err(Error::invalid(format!(
                "line {}: the row is longer than 64 MiB; is a quote not closed?",
                self.line
            )));
        }
        text.drain(..text.len() - rest.len());
        self.pending = text;
        Ok(())
    }

    /// Finds the first row's fields, and returns its length with its line end, unless that is yet to come.
    fn cut(&mut self, text: &[u8], is_last: bool) -> Result<Option<usize>> {
        let format = self.format;
        self.ends.clear();
        let (mut at, mut is_quoted) = (0, false);
        loop {
            if format.quote.is_none() && format.escape.is_none() {
                at += memchr::memchr3(format.field, format.line, b'\r', &text[at..])
                    .unwrap_or(text.len() - at);
            }
            let Some(&byte) = text.get(at) else { break };
            let starts_field = at == self.ends.last().map_or(0, |end| end + 1);
            if Some(byte) == format.escape && format.escape != format.quote
                || is_quoted && Some(byte) == format.quote && text.get(at + 1) == Some(&byte)
            {
                at += 1;
            } else if Some(byte) == format.quote && (is_quoted || starts_field) {
                is_quoted = !is_quoted;
            } else if !is_quoted && (byte == format.field || format.ends_line(byte)) {
                self.ends.push(at);
                match (byte, text.get(at + 1)) {
                    _ if byte == format.field => {}
                    (b'\r', None) if !is_last => return Ok(None),
                    (b'\r', Some(b'\n')) if format.line == b'\n' => return Ok(Some(at + 2)),
                    _ => return Ok(Some(at + 1)),
                }
            }
            at += 1;
        }
        self.ends.push(text.len());
        if is_last && is_quoted {
            Err(Error::invalid("a quote is not closed"))
        } else {
            Ok(is_last.then_some(text.len()))
        }
    }

    fn take_row(&mut self, row: &[u8], batch: &mut Batch) -> Result<()> {
        let (format, mut start) = (self.format, 0);
        if self.ends.len() > 1
            && self.ends.last() == Some(&(self.ends.len() - 1))
            && format.null_other.is_none()
            && self.columns.iter().any(|(_, kind)| *kind == Kind::Other)
        {
            return Err(Error::invalid(
                "it holds only delimiters; remove it, or make it a row with --input-null-non-string ''",
            ));
        }
        let mut fields =
            self.ends.iter().map(|&end| &row[std::mem::replace(&mut start, end + 1)..end]);
        for (field, (name, kind)) in (&mut fields).take(self.columns.len()).zip(self.columns) {
            if format.is_null(field, *kind) {
                self.guesses += u64::from(
                    *kind == Kind::Text && format.null_text.is_none() && field == SQOOP_NULL,
                );
                batch.push(None);
                continue;
            }
            let start = batch.bytes.len();
            unquote(format, field, &mut batch.bytes);
            if *kind == Kind::Bytes {
                let digits =
                    Vec::from_iter(batch.bytes.drain(start..).filter(|byte| *byte != b' '));
                batch.bytes.extend(hex::decode(digits).map_err(|_| Error::invalid(format!("column {name} holds bytes, so its field must be hex digits; or export a table")))?);
            }
            batch.end_cell();
        }
        let (found, wanted) = (self.ends.len(), self.columns.len());
        match found < wanted || fields.any(|extra| !extra.is_empty()) {
            true => Err(Error::invalid(format!(
                "found {found} field(s) for {wanted} column(s); check --fields-terminated-by (now {:?}) and --columns",
                char::from(format.field)
            ))),
            false => Ok(()),
        }
    }
}

fn unquote(format: &TextFormat, field: &[u8], out: &mut Vec<u8>) {
    let inner = format.quote.and_then(|quote| field.strip_prefix(&[quote])?.strip_suffix(&[quote]));
    if inner.is_none() && format.escape.is_none() {
        return out.extend_from_slice(field);
    }
    let mut bytes = inner.unwrap_or(field).iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        let is_doubled =
            inner.is_some() && Some(byte) == format.quote && bytes.peek() == Some(&byte);
        out.push(if Some(byte) == format.escape || is_doubled {
            bytes.next().unwrap_or(byte)
        } else {
            byte
        });
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn what_is_written_reads_back_however_it_is_cut() {
        let columns = [("a", Kind::Text), ("b", Kind::Bytes), ("c", Kind::Text)]
            .map(|(name, kind)| (name.to_owned(), kind));
        let (mut rng, mut accepted) = (StdRng::seed_from_u64(5), 0);
        for _ in 0..20_000 {
            let quote = *[None, Some(b'"')].choose(&mut rng).unwrap();
            let format = TextFormat {
                line: *b"\n\n|".choose(&mut rng).unwrap(),
                quote,
                quotes_all: quote.is_some() && rng.random(),
                escape: *[None, Some(b'\\'), quote].choose(&mut rng).unwrap(),
                null_text: [None, Some(r"\N"), Some("")]
                    .choose(&mut rng)
                    .unwrap()
                    .map(str::to_owned),
                ..TextFormat::default()
            };
            let mut batch = Batch::new(3);
            for _ in 0..6 {
                let pieces = ["a", "a", ",", "\n", "\r", "\"", "\\", "null", "N", "|"];
                let value: String = (0..rng.random_range(0..3))
                    .map(|_| *pieces.choose(&mut rng).unwrap())
                    .collect();
                batch.push(Some(value.as_bytes()).filter(|_| rng.random_ratio(5, 6)));
            }
            let Ok(file) = format.write(&batch, &columns) else { continue };
            let (mut records, mut back) = (Records::new(&format, &columns), Batch::new(3));
            file.chunks(rng.random_range(1..20))
                .map(Some)
                .chain([None])
                .for_each(|piece| records.feed(piece, &mut back).unwrap());
            assert!(
                back.rows() == 2 && (0..2).all(|row| back.row(row).eq(batch.row(row))),
                "{format:?} {:?}",
                String::from_utf8_lossy(&file)
            );
            accepted += 1;
        }
        assert!(accepted > 10_000, "{accepted}");
    }
}
