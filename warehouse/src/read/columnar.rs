//! What the readers of Parquet and ORC share: fetching ranges, and fitting a file's columns to the table's.

use std::error::Error as StdError;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Field, FieldRef, Schema, SchemaRef, TimeUnit,
    TimestampMicrosecondType,
};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use futures::{StreamExt, TryStreamExt, stream};
use kerf_client::{Client, DataFile};
use kerf_protocol::{Error, Result};
use kerf_scan::{Column, Source, Type};

use super::source::{Batches, Reading};
use crate::catalog::TableColumn;
use crate::functions::convert::{impossible, plainly, structs_of, with_items};
use crate::functions::dates;

pub const BATCH_ROWS: usize = 8192;

/// The libraries panic on some damaged files.
pub fn guarded(opening: impl Future<Output = Result<Batches>> + Send + 'static) -> Batches {
    let batches = AssertUnwindSafe(stream::once(opening).try_flatten()).catch_unwind();
    batches
        .map(|batch| {
            batch.unwrap_or_else(|_| Err(Error::invalid("the file is damaged; write it again")))
        })
        .boxed()
}

/// Our own error if a library passed one on, and otherwise its complaint about the file.
pub fn failure(format: &str, error: impl StdError + 'static) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn StdError), |cause| match cause
        .downcast_ref::<std::io::Error>(
    ) {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => (*cause).source(),
    });
    let ours = causes.filter_map(|cause| cause.downcast_ref::<Error>()).next().cloned();
    ours.unwrap_or_else(|| Error::invalid(format!("it does not read as {format} ({error}); load text into a TEXTFILE table, and INSERT from there")))
}

/// The schema with another type for each timestamp that has no zone.
pub fn with_timestamps(schema: &Schema, to: &DataType) -> SchemaRef {
    fn changed(field: &FieldRef, to: &DataType) -> FieldRef {
        Arc::new(Field::clone(field).with_data_type(match field.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, None) => to.clone(),
            DataType::List(item) => DataType::List(changed(item, to)),
            DataType::Map(entry, sorted) => DataType::Map(changed(entry, to), *sorted),
            DataType::Struct(fields) => {
                DataType::Struct(fields.iter().map(|field| changed(field, to)).collect())
            }
            other => other.clone(),
        }))
    }
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(|field| changed(field, to)))))
}

/// The format and the columns of a Parquet or ORC file; `None` for any other.
pub async fn columnar_names(
    client: &Client,
    file: &DataFile,
) -> Result<Option<(&'static str, Vec<String>)>> {
    let names =
        |schema: &Schema| schema.fields().iter().map(|field| field.name().to_lowercase()).collect();
    let mut ranges = Ranges { client: client.clone(), file: file.clone() };
    Ok(match &client.read_exactly(file, 0..file.bytes.min(5)).await?[..] {
        b"PAR1\x15" => Some((
            "PARQUET",
            names(
                ArrowReaderMetadata::load_async(&mut ranges, Default::default())
                    .await
                    .map_err(|error| failure("Parquet", error))?
                    .schema(),
            ),
        )),
        [b'O', b'R', b'C', ..] => orc_rust::ArrowReaderBuilder::try_new_async(ranges)
            .await
            .ok()
            .map(|opened| ("ORC", names(&opened.schema()))),
        _ => None,
    })
}

/// A file as the libraries read it.
#[derive(Clone)]
pub struct Ranges {
    client: Client,
    pub file: DataFile,
}

impl Ranges {
    pub async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        self.client.read_exactly(&self.file, range).await
    }
}

/// Where each of the scan's columns lies in one file.
pub struct Fitting {
    pub reading: Reading,
    /// As the file declares it.
    schema: SchemaRef,
    pub places: Vec<Option<usize>>,
    /// Whether timestamps that name no zone were turned into UTC all the same.
    pub are_instants: bool,
}

impl Reading {
    pub fn ranges(&self) -> Ranges {
        Ranges { client: self.environment.client.clone(), file: self.split.file.clone() }
    }

    /// By name; or by place, in a file whose names an old Hive made up.
    pub fn fitting(self, schema: SchemaRef) -> Fitting {
        let is_unnamed = schema
            .fields()
            .iter()
            .enumerate()
            .all(|(place, field)| *field.name() == format!("_col{place}"));
        let place = |column: &Column| match column.source {
            Source::Field(place) if is_unnamed => {
                Some(place).filter(|place| *place < schema.fields().len())
            }
            _ => {
                schema.fields().iter().position(|field| field.name().to_lowercase() == column.name)
            }
        };
        self.environment.tally.lock().scanned_bytes +=
            self.split.range.end - self.split.range.start;
        Fitting {
            places: self.scan.columns.iter().map(place).collect(),
            schema,
            are_instants: false,
            reading: self,
        }
    }
}

impl Fitting {
    /// The file's columns to read, in its order.
    pub fn wanted(&self) -> Vec<usize> {
        Vec::from_iter(std::collections::BTreeSet::from_iter(self.places.iter().flatten().copied()))
    }

    /// Whether a filter rules out a group of rows. `extremes` gives the least and the greatest
    /// value of a file's column in it.
    pub fn excludes(
        &self,
        extremes: impl Fn(usize, &Type) -> Option<[Option<datafusion::common::ScalarValue>; 2]>,
    ) -> bool {
        self.reading.scan.bounds.iter().any(|bounds| {
            let kind = &self.reading.scan.columns[bounds.column].kind;
            let place = self.places[bounds.column]
                .filter(|place| *self.schema.field(*place).data_type() == kind.data_type());
            place
                .and_then(|place| extremes(place, kind))
                .is_some_and(|extremes| bounds.exclude(extremes, kind))
        })
    }

    /// `batch` has the wanted columns.
    pub fn fit(&self, batch: &RecordBatch) -> Result<(Vec<ArrayRef>, usize)> {
        let wanted = self.wanted();
        let column = |(column, place): (&Column, &Option<usize>)| match place {
            Some(place) => self.conform(
                batch.column(wanted.partition_point(|other| other < place)),
                self.schema.field(*place).data_type(),
                &column.name,
                &column.kind,
            ),
            None => Ok(new_null_array(&column.kind.data_type(), batch.num_rows())),
        };
        Ok((
            self.reading
                .scan
                .columns
                .iter()
                .zip(&self.places)
                .map(column)
                .collect::<Result<_>>()?,
            batch.num_rows(),
        ))
    }

    fn conform(
        &self,
        values: &ArrayRef,
        declared: &DataType,
        name: &str,
        to: &Type,
    ) -> Result<ArrayRef> {
        let zone = self.reading.scan.zone;
        let from = match (declared, to) {
            (DataType::Null, _) => return Ok(new_null_array(&to.data_type(), values.len())),
            (DataType::List(item), Type::Array(to)) => {
                return with_items(
                    values.as_list(),
                    self.conform(values.as_list::<i32>().values(), item.data_type(), name, to)?,
                );
            }
            (DataType::Map(entry, _), Type::Map(..))
                if let (DataType::Struct(declared), Some(Type::Struct(to))) =
                    (entry.data_type(), to.item()) =>
            {
                let (maps, item) = (
                    values.as_map(),
                    Field::new_list_field(values.as_map().entries().data_type().clone(), true),
                );
                let parts = maps.entries().columns().iter().zip(&declared[..]).zip(&to).map(
                    |((part, field), (_, to))| self.conform(part, field.data_type(), name, to),
                );
                let lists = ListArray::try_new(
                    item.into(),
                    maps.offsets().clone(),
                    Arc::new(maps.entries().clone()),
                    maps.nulls().cloned(),
                );
                return with_items(
                    &lists.map_err(Error::invalid)?,
                    structs_of(&to, parts.collect::<Result<_>>()?, None)?,
                );
            }
            (DataType::Struct(declared), Type::Struct(to)) => {
                let part = |(field, to): &(String, Type)| match declared
                    .iter()
                    .position(|known| known.name().to_lowercase() == *field)
                {
                    Some(place) => self.conform(
                        values.as_struct().column(place),
                        declared[place].data_type(),
                        name,
                        to,
                    ),
                    None => Ok(new_null_array(&to.data_type(), values.len())),
                };
                return structs_of(
                    to,
                    to.iter().map(part).collect::<Result<_>>()?,
                    values.nulls().cloned(),
                );
            }
            (DataType::Timestamp(_, named_zone), _) => {
                let micros = match values.as_primitive_opt::<Decimal128Type>() {
                    Some(nanos) => nanos.unary::<_, TimestampMicrosecondType>(|nanos| {
                        nanos.div_euclid(1000) as i64
                    }),
                    None => plainly(
                        values,
                        &DataType::Timestamp(TimeUnit::Microsecond, named_zone.clone()),
                    )?
                    .as_primitive()
                    .clone()
                    .with_timezone_opt(None::<&str>),
                };
                let is_shifted =
                    (self.are_instants || named_zone.is_some()) && zone != chrono_tz::UTC;
                let micros: ArrayRef = Arc::new(if is_shifted {
                    micros.unary_opt(|micros| dates::wall_clock(micros, zone))
                } else {
                    micros
                });
                return self.reading.environment.fit(
                    &micros,
                    &Type::Timestamp,
                    &TableColumn::new(name, to.clone()),
                    zone,
                );
            }
            (DataType::Binary, Type::String)
                if let Ok(text) = cast_with_options(
                    values,
                    &DataType::Utf8,
                    &CastOptions { safe: false, ..Default::default() },
                ) =>
            {
                return Ok(text);
            }
            (DataType::Boolean, _) => Type::Boolean,
            (DataType::Int8, _) => Type::TinyInt,
            (DataType::Int16 | DataType::UInt8, _) => Type::SmallInt,
            (DataType::Int32 | DataType::UInt16, _) => Type::Int,
            (DataType::Int64 | DataType::UInt32, _) => Type::BigInt,
            (DataType::UInt64, _) => Type::Decimal(20, 0),
            (DataType::Float16 | DataType::Float32, _) => Type::Float,
            (DataType::Float64, _) => Type::Double,
            (DataType::Decimal128(digits, scale @ 0..), _) if *digits > 0 => {
                Type::Decimal(*digits, *scale as u8)
            }
            (DataType::Utf8, _) => Type::String,
            (DataType::Binary | DataType::FixedSizeBinary(_), _) => Type::Binary,
            (DataType::Date32 | DataType::Date64, _) => Type::Date,
            _ => {
                return Err(Error::invalid(format!(
                    "its column {name} is a {declared}, and the table's a {to}; change the table's"
                )));
            }
        };
        if to.is_nested() {
            return Err(impossible(&from, to).about(format!("column {name}")));
        }
        self.reading.environment.fit(
            &plainly(values, &from.data_type())?,
            &from,
            &TableColumn::new(name, to.clone()),
            zone,
        )
    }
}
