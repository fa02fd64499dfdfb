//! Collects the cells of one column into an Arrow array.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, BooleanBufferBuilder, PrimitiveArray, StringArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type,
};
use serde::{Deserialize, Serialize};

use crate::cells::{self, Reading};
use crate::index::{Index, Row};

/// Stored in the catalog: add variants at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnType {
    String,
    /// The cell's bytes, exactly.
    Bytes,
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
}

impl ColumnType {
    pub fn data_type(self) -> DataType {
        match self {
            Self::String => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
        }
    }

    pub(crate) fn builder(self) -> Box<dyn Builder> {
        fn numbers<T: ArrowPrimitiveType>(
            parse: impl Fn(&[u8], Range<usize>) -> Reading<T::Native> + Send + 'static,
        ) -> Box<dyn Builder> {
            let wrap = |values: Vec<_>, nulls| {
                Arc::new(PrimitiveArray::<T>::new(values.into(), nulls)) as _
            };
            Box::new(Values { values: Vec::new(), nulls: Nulls::default(), parse, wrap })
        }
        match self {
            Self::String | Self::Bytes => Box::new(Strings::new(self == Self::String)),
            Self::Boolean => Box::new(Values {
                values: Vec::new(),
                nulls: Nulls::default(),
                parse: |text: &[u8], cell| cells::boolean(&text[cell]),
                wrap: |values, nulls| Arc::new(BooleanArray::new(values.into(), nulls)),
            }),
            Self::TinyInt => numbers::<Int8Type>(cells::integer_within),
            Self::SmallInt => numbers::<Int16Type>(cells::integer_within),
            Self::Int => numbers::<Int32Type>(cells::integer_within),
            Self::BigInt => numbers::<Int64Type>(cells::integer_within),
            Self::Float => numbers::<Float32Type>(|text, cell| cells::float(&text[cell])),
            Self::Double => numbers::<Float64Type>(|text, cell| cells::float(&text[cell])),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// Counts from 0.
    Field(usize),
    /// The whole line, delimiters and all.
    Line,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub source: Source,
    pub kind: ColumnType,
}

/// One column of a run of lines.
pub(crate) struct Cells<'a> {
    pub text: &'a [u8],
    pub index: &'a Index,
    pub source: Source,
    pub null_marker: Option<&'a [u8]>,
}

impl<'a> Cells<'a> {
    /// `None` if the row is too short.
    #[inline(always)]
    fn range(&self, row: Row) -> Option<Range<usize>> {
        match self.source {
            Source::Field(field) => self.index.cell(row, field),
            Source::Line => Some(self.index.line(row)),
        }
    }

    #[inline(always)]
    pub fn get(&self, row: Row) -> Option<&'a [u8]> {
        self.range(row).map(|cell| &self.text[cell])
    }

    #[inline(always)]
    fn is_null(&self, cell: &[u8]) -> bool {
        // The first byte settles it without a call, and without a branch on the cell's length.
        self.null_marker.is_some_and(|marker| marker.first() == cell.first() && marker == cell)
    }
}

pub(crate) trait Builder: Send {
    /// Adds a value for each row, and notes in `bad` the rows whose cell it could not take as is.
    fn append(&mut self, cells: &Cells, bad: &mut Vec<Row>);
    fn finish(&mut self) -> ArrayRef;
}

/// The rows that are NULL. They are few, so the others should cost nothing.
#[derive(Default)]
struct Nulls(Vec<usize>);

impl Nulls {
    fn finish(&mut self, rows: usize) -> Option<NullBuffer> {
        (!self.0.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            self.0.drain(..).for_each(|row| valid.set_bit(row, false));
            valid.finish().into()
        })
    }
}

struct Values<T, P> {
    values: Vec<T>,
    nulls: Nulls,
    parse: P,
    wrap: fn(Vec<T>, Option<NullBuffer>) -> ArrayRef,
}

impl<T: Default + Send, P: Fn(&[u8], Range<usize>) -> Reading<T> + Send> Builder for Values<T, P> {
    fn append(&mut self, cells: &Cells, bad: &mut Vec<Row>) {
        let numbered = cells.index.rows.iter().enumerate();
        let first = self.values.len();
        self.values.extend(numbered.map(|(number, &row)| {
            let cell = cells.range(row);
            let is_null = cell
                .clone()
                .is_some_and(|cell| cell.is_empty() || cells.is_null(&cells.text[cell]));
            let reading = cell.filter(|_| !is_null).and_then(|cell| (self.parse)(cells.text, cell));
            if !is_null && !matches!(reading, Some((_, true))) {
                bad.push(row);
            }
            if reading.is_none() {
                self.nulls.0.push(first + number);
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
    fn append(&mut self, cells: &Cells, bad: &mut Vec<Row>) {
        let first = self.offsets.len() - 1;
        self.offsets.extend(cells.index.rows.iter().enumerate().map(|(number, &row)| {
            let cell = cells.get(row);
            if cell.is_none() {
                bad.push(row);
            }
            let value = cell.filter(|cell| !cells.is_null(cell));
            if value.is_none() {
                self.nulls.0.push(first + number);
            }
            self.bytes.extend_from_slice(value.unwrap_or_default());
            self.bytes.len() as i32
        }));
        if !self.is_text || self.are_utf8(first) {
            return;
        }
        self.bytes.truncate(self.offsets[first] as usize);
        for (&row, end) in cells.index.rows.iter().zip(&mut self.offsets[first + 1..]) {
            let text = String::from_utf8_lossy(
                cells.get(row).filter(|cell| !cells.is_null(cell)).unwrap_or_default(),
            );
            if matches!(text, std::borrow::Cow::Owned(_)) {
                bad.push(row);
            }
            self.bytes.extend_from_slice(text.as_bytes());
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

/// The next batch will be about as large as this one.
fn take_keeping_room<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len() + values.len() / 4))
}
