//! Collects the cells of one column into an Arrow array.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, BooleanBufferBuilder, PrimitiveArray, StringArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, TimestampMicrosecondType,
};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::cells::{self, Reading};
use crate::index::Index;
use crate::{Source, Syntax, Type, nested};

/// Where a cell lies in a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Span {
    At(Range<usize>),
    Null,
    /// The line is too short.
    Missing,
}

pub(crate) enum Spans<'a> {
    Indexed(&'a Index, Source),
    Listed(&'a [Span]),
}

/// One column of a run of lines.
pub(crate) struct Cells<'a> {
    pub text: &'a [u8],
    pub spans: Spans<'a>,
    pub null_marker: Option<&'a [u8]>,
}

impl Cells<'_> {
    pub fn len(&self) -> usize {
        match self.spans {
            Spans::Indexed(index, _) => index.rows.len(),
            Spans::Listed(spans) => spans.len(),
        }
    }

    #[inline(always)]
    pub fn span(&self, row: usize) -> Span {
        let span = match self.spans {
            Spans::Indexed(index, Source::Field(field)) => {
                index.cell(index.rows[row], field).map_or(Span::Missing, Span::At)
            }
            Spans::Indexed(index, Source::Line) => Span::At(index.line(index.rows[row])),
            Spans::Listed(spans) => spans[row].clone(),
        };
        // The first byte settles it without a call, and without a branch on the cell's length.
        match (span, self.null_marker) {
            (Span::At(cell), Some(marker))
                if marker.first() == self.text[cell.clone()].first()
                    && *marker == self.text[cell.clone()] =>
            {
                Span::Null
            }
            (span, _) => span,
        }
    }

    /// `None` for NULL, which is bad if the cell is missing.
    #[inline(always)]
    pub fn take(&self, row: usize, bad: &mut Vec<usize>) -> Option<Range<usize>> {
        match self.span(row) {
            Span::At(cell) => return Some(cell),
            Span::Null => {}
            Span::Missing => bad.push(row),
        }
        None
    }
}

pub(crate) trait Builder: Send {
    /// Adds a value for each row, and notes in `bad` the rows whose cell it could not take as is.
    fn append(&mut self, cells: &Cells, bad: &mut Vec<usize>);
    fn finish(&mut self) -> ArrayRef;
}

/// For values that lie within `depth` others.
pub(crate) fn builder(kind: &Type, syntax: &Syntax, depth: usize) -> Box<dyn Builder> {
    if kind.is_nested() {
        return nested::builder(kind, syntax, depth);
    }
    let mut builder = scalars(kind);
    if let Some(length) = kind.length() {
        let is_padded = matches!(kind, Type::Char(_));
        builder = rewritten(builder, move |cell, out| {
            let text = String::from_utf8_lossy(cell);
            let kept = cells::within_length(&text, length, is_padded);
            out.extend(kept.as_bytes());
            text[kept.len()..].trim_matches(' ').is_empty()
        });
    }
    if *kind == Type::Binary && matches!(syntax, Syntax::Delimited(_) | Syntax::Json) {
        builder = rewritten(builder, |cell, out| {
            out.extend(BASE64_STANDARD.decode(cell).as_deref().unwrap_or(cell));
            true
        });
    }
    match syntax {
        Syntax::Json => rewritten(builder, |cell, out| {
            let mut reader = jiter::Jiter::new(cell);
            let string = cell.starts_with(b"\"").then(|| reader.next_str().ok());
            out.extend(string.flatten().map_or(cell, str::as_bytes));
            string != Some(None)
        }),
        Syntax::Delimited(delimited) if let Some(escape) = delimited.escape => {
            let escapes_line_ends = delimited.escapes_line_ends;
            rewritten(builder, move |cell, out| {
                cells::unescape(cell, escape, escapes_line_ends, out);
                true
            })
        }
        _ => builder,
    }
}

fn scalars(kind: &Type) -> Box<dyn Builder> {
    fn numbers<T: ArrowPrimitiveType>(
        kind: &Type,
        parse: impl Fn(&[u8], Range<usize>) -> Reading<T::Native> + Send + 'static,
    ) -> Box<dyn Builder> {
        let data_type = kind.data_type();
        let wrap = move |values: Vec<_>, nulls| {
            Arc::new(
                PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type.clone()),
            ) as _
        };
        Box::new(Values {
            values: Vec::new(),
            nulls: Nulls::default(),
            parse,
            wrap: Box::new(wrap),
        })
    }
    match *kind {
        Type::Boolean => Box::new(Values {
            values: Vec::new(),
            nulls: Nulls::default(),
            parse: |text: &[u8], cell| cells::boolean(&text[cell]),
            wrap: Box::new(|values, nulls| Arc::new(BooleanArray::new(values.into(), nulls))),
        }),
        Type::TinyInt => numbers::<Int8Type>(kind, cells::integer_within),
        Type::SmallInt => numbers::<Int16Type>(kind, cells::integer_within),
        Type::Int | Type::Months => numbers::<Int32Type>(kind, cells::integer_within),
        Type::BigInt | Type::Duration => numbers::<Int64Type>(kind, cells::integer_within),
        Type::Float => numbers::<Float32Type>(kind, |text, cell| cells::float(&text[cell])),
        Type::Double => numbers::<Float64Type>(kind, |text, cell| cells::float(&text[cell])),
        Type::Decimal(digits, scale) => numbers::<Decimal128Type>(kind, move |text, cell| {
            cells::decimal(&text[cell], digits, scale)
        }),
        Type::Date => numbers::<Date32Type>(kind, |text, cell| cells::date(&text[cell])),
        Type::Timestamp => {
            numbers::<TimestampMicrosecondType>(kind, |text, cell| cells::timestamp(&text[cell]))
        }
        _ => Box::new(Strings::new(*kind != Type::Binary)),
    }
}

/// The rows that are NULL. They are few, so the others should cost nothing.
#[derive(Default)]
pub(crate) struct Nulls(pub Vec<usize>);

impl Nulls {
    pub fn finish(&mut self, rows: usize) -> Option<NullBuffer> {
        (!self.0.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            self.0.drain(..).for_each(|row| valid.set_bit(row, false));
            valid.finish().into()
        })
    }
}

type Wrap<T> = Box<dyn Fn(Vec<T>, Option<NullBuffer>) -> ArrayRef + Send>;

struct Values<T, P> {
    values: Vec<T>,
    nulls: Nulls,
    parse: P,
    wrap: Wrap<T>,
}

impl<T: Default + Send, P: Fn(&[u8], Range<usize>) -> Reading<T> + Send> Builder for Values<T, P> {
    fn append(&mut self, cells: &Cells, bad: &mut Vec<usize>) {
        let first = self.values.len();
        self.values.extend((0..cells.len()).map(|row| {
            let cell = cells.take(row, bad).filter(|cell| !cell.is_empty());
            let reading = cell.clone().and_then(|cell| (self.parse)(cells.text, cell));
            if cell.is_some() && !matches!(reading, Some((_, true))) {
                bad.push(row);
            }
            if reading.is_none() {
                self.nulls.0.push(first + row);
            }
            reading.map(|(value, _)| value).unwrap_or_default()
        }));
    }

    fn finish(&mut self) -> ArrayRef {
        let nulls = self.nulls.finish(self.values.len());
        (self.wrap)(take_keeping_room(&mut self.values), nulls)
    }
}

/// If `is_text`, then between calls each value in `bytes` is UTF-8.
struct Strings {
    is_text: bool,
    bytes: Vec<u8>,
    offsets: Vec<i32>,
    nulls: Nulls,
}

impl Strings {
    fn new(is_text: bool) -> Self {
        Self { is_text, bytes: Vec::new(), offsets: vec![0], nulls: Nulls::default() }
    }

    /// Whether each value from number `first` on is UTF-8.
    fn are_utf8(&self, first: usize) -> bool {
        let added = &self.bytes[self.offsets[first] as usize..];
        let inside_a_character =
            |at: &i32| self.bytes.get(*at as usize).is_some_and(|byte| byte & 0xc0 == 0x80);
        added.is_ascii()
            || simdutf8::basic::from_utf8(added).is_ok()
                && !self.offsets[first..].iter().any(inside_a_character)
    }
}

impl Builder for Strings {
    fn append(&mut self, cells: &Cells, bad: &mut Vec<usize>) {
        let first = self.offsets.len() - 1;
        self.offsets.extend((0..cells.len()).map(|row| {
            match cells.take(row, bad) {
                Some(cell) => self.bytes.extend_from_slice(&cells.text[cell]),
                None => self.nulls.0.push(first + row),
            }
            self.bytes.len() as i32
        }));
        if !self.is_text || self.are_utf8(first) {
            return;
        }
        self.bytes.truncate(self.offsets[first] as usize);
        for (row, end) in self.offsets[first + 1..].iter_mut().enumerate() {
            if let Span::At(cell) = cells.span(row) {
                let text = String::from_utf8_lossy(&cells.text[cell]);
                if matches!(text, std::borrow::Cow::Owned(_)) {
                    bad.push(row);
                }
                self.bytes.extend_from_slice(text.as_bytes());
            }
            *end = self.bytes.len() as i32;
        }
    }

    fn finish(&mut self) -> ArrayRef {
        let offsets = OffsetBuffer::new(take_keeping_room(&mut self.offsets).into());
        self.offsets.push(0);
        let (bytes, nulls) =
            (take_keeping_room(&mut self.bytes).into(), self.nulls.finish(offsets.len() - 1));
        if self.is_text {
            // SAFETY: the offsets lie within the bytes, and `append` left each value UTF-8.
            Arc::new(unsafe { StringArray::new_unchecked(offsets, bytes, nulls) })
        } else {
            Arc::new(BinaryArray::new(offsets, bytes, nulls))
        }
    }
}

struct Rewritten<R> {
    inner: Box<dyn Builder>,
    rewrite: R,
    text: Vec<u8>,
    spans: Vec<Span>,
}

/// Passes each cell through `rewrite`, which says whether it kept all of the value.
fn rewritten(
    inner: Box<dyn Builder>,
    rewrite: impl Fn(&[u8], &mut Vec<u8>) -> bool + Send + 'static,
) -> Box<dyn Builder> {
    Box::new(Rewritten { inner, rewrite, text: Vec::new(), spans: Vec::new() })
}

impl<R: Fn(&[u8], &mut Vec<u8>) -> bool + Send> Builder for Rewritten<R> {
    fn append(&mut self, cells: &Cells, bad: &mut Vec<usize>) {
        self.text.clear();
        self.spans.clear();
        self.spans.extend((0..cells.len()).map(|row| {
            let Some(cell) = cells.take(row, bad) else { return Span::Null };
            let start = self.text.len();
            if !(self.rewrite)(&cells.text[cell], &mut self.text) {
                bad.push(row);
            }
            Span::At(start..self.text.len())
        }));
        let spans = Spans::Listed(&self.spans);
        self.inner.append(&Cells { text: &self.text, spans, null_marker: None }, bad);
    }

    fn finish(&mut self) -> ArrayRef {
        self.inner.finish()
    }
}

/// The next batch will be about as large as this one.
fn take_keeping_room<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len() + values.len() / 4))
}
