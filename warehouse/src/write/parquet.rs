//! Encodes a Parquet file in the forms that Hive 2 reads: decimals as fixed bytes, and timestamps
//! as INT96. The library writes no INT96, so those go through it as twelve bytes, which are
//! encoded alike, and get their type in the footer.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, ListArray, MapArray, StructArray,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimestampMicrosecondType};
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use datafusion::parquet::basic::{
    Compression as Codec, ConvertedType, Repetition, Type as Physical,
};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::types::{Type as Node, TypePtr};
use kerf_protocol::{Error, Result};
use kerf_scan::Type;

use super::files::{Encoder, Packing};
use crate::catalog::TableColumn;
use crate::compression::Compression;
use crate::functions::collections::pick;
use crate::functions::dates::DAY_MICROS;

const GROUP_ROWS_MAX: usize = 1 << 19;
const JULIAN_DAY_OF_1970: i64 = 2_440_588;

pub struct ParquetEncoder {
    group_bytes: usize,
    kinds: Vec<Type>,
    file: SerializedFileWriter<Vec<u8>>,
    /// Of the arrays that the library is given.
    schema: SchemaRef,
    factory: ArrowRowGroupWriterFactory,
    leaves: Vec<ArrowColumnWriter>,
    rows: usize,
}

impl ParquetEncoder {
    pub fn new(columns: &[TableColumn], packing: Packing, group_bytes: usize) -> Result<Self> {
        let codec = match packing {
            None => Codec::UNCOMPRESSED,
            Some(Compression::Gzip) => Codec::GZIP(Default::default()),
            Some(Compression::Zstd) => Codec::ZSTD(Default::default()),
            Some(Compression::Lz4) => Codec::LZ4,
            Some(_) => Codec::SNAPPY,
        };
        let properties = WriterProperties::builder()
            .set_compression(codec)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        let properties = Arc::new(
            properties
                .set_created_by(
                    concat!("kerf version ", env!("CARGO_PKG_VERSION"), " (build release)")
                        .to_owned(),
                )
                .build(),
        );
        let open = |timestamps| {
            let fields = columns
                .iter()
                .map(|column| node(&column.name, &column.kind, Repetition::OPTIONAL, timestamps))
                .collect::<ParquetResult<_>>()?;
            SerializedFileWriter::new(
                Vec::new(),
                Node::group_type_builder("hive_schema").with_fields(fields).build()?.into(),
                properties.clone(),
            )
        };
        let field = |column: &TableColumn| {
            let carried = carried(
                &datafusion::arrow::array::new_empty_array(&column.kind.data_type()),
                &column.kind,
            )?;
            Ok(Field::new(&column.name, carried.data_type().clone(), true))
        };
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Result<Vec<_>>>()?));
        Ok(Self {
            group_bytes,
            kinds: columns.iter().map(|column| column.kind.clone()).collect(),
            file: open(Physical::INT96).map_err(Error::invalid)?,
            factory: ArrowRowGroupWriterFactory::new(
                &open(Physical::FIXED_LEN_BYTE_ARRAY).map_err(Error::invalid)?,
                schema.clone(),
            ),
            schema,
            leaves: Vec::new(),
            rows: 0,
        })
    }

    fn add(&mut self, columns: &[ArrayRef]) -> ParquetResult<()> {
        if self.leaves.is_empty() {
            self.leaves =
                self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        }
        let mut writers = self.leaves.iter_mut();
        for (field, values) in self.schema.fields().iter().zip(columns) {
            compute_leaves(field, values)?
                .iter()
                .zip(&mut writers)
                .try_for_each(|(leaf, writer)| writer.write(leaf))?;
        }
        self.rows += columns[0].len();
        Ok(())
    }

    fn close_group(&mut self) -> ParquetResult<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let columns = self.file.schema_descr().columns().to_vec();
        let mut group = self.file.next_row_group()?;
        for (writer, column) in self.leaves.drain(..).zip(columns) {
            let mut chunk = writer.close()?;
            let closed = chunk.close_mut();
            if column.physical_type() == Physical::INT96 {
                closed.metadata = ColumnChunkMetaData::builder(column)
                    .set_compression(closed.metadata.compression())
                    .set_encodings_mask(*closed.metadata.encodings_mask())
                    .set_num_values(closed.metadata.num_values())
                    .set_total_compressed_size(closed.metadata.compressed_size())
                    .set_total_uncompressed_size(closed.metadata.uncompressed_size())
                    .set_data_page_offset(closed.metadata.data_page_offset())
                    .set_dictionary_page_offset(closed.metadata.dictionary_page_offset())
                    .build()?;
            }
            closed.column_index = None;
            chunk.append_to_row_group(&mut group)?;
        }
        group.close().map(drop)
    }
}

impl Encoder for ParquetEncoder {
    fn write(&mut self, columns: &[ArrayRef]) -> Result<Vec<u8>> {
        let columns = columns
            .iter()
            .zip(&self.kinds)
            .map(|(values, kind)| carried(values, kind))
            .collect::<Result<Vec<_>>>()?;
        self.add(&columns).map_err(Error::invalid)?;
        let is_full = self.rows >= GROUP_ROWS_MAX
            || self.leaves.iter().map(ArrowColumnWriter::memory_size).sum::<usize>()
                >= self.group_bytes;
        if is_full { self.flush() } else { Ok(Vec::new()) }
    }

    fn flush(&mut self) -> Result<Vec<u8>> {
        self.close_group().map_err(Error::invalid)?;
        Ok(std::mem::take(self.file.inner_mut()))
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        self.close_group().and_then(|()| self.file.finish()).map_err(Error::invalid)?;
        Ok(std::mem::take(self.file.inner_mut()))
    }
}

fn node(
    name: &str,
    kind: &Type,
    repetition: Repetition,
    timestamps: Physical,
) -> ParquetResult<TypePtr> {
    let group = |name, repetition, meaning, fields| {
        Node::group_type_builder(name)
            .with_repetition(repetition)
            .with_converted_type(meaning)
            .with_fields(fields)
            .build()
            .map(Arc::new)
    };
    let part = |name, kind| node(name, kind, Repetition::OPTIONAL, timestamps);
    let leaf = |physical, meaning| {
        Node::primitive_type_builder(name, physical)
            .with_repetition(repetition)
            .with_converted_type(meaning)
    };
    let leaf = match kind {
        Type::Struct(fields) => {
            return group(
                name,
                repetition,
                ConvertedType::NONE,
                fields.iter().map(|(name, kind)| part(name, kind)).collect::<ParquetResult<_>>()?,
            );
        }
        Type::Array(item) => {
            return group(
                name,
                repetition,
                ConvertedType::LIST,
                vec![group(
                    "list",
                    Repetition::REPEATED,
                    ConvertedType::NONE,
                    vec![part("element", item)?],
                )?],
            );
        }
        Type::Map(key, value) => {
            let entry =
                vec![node("key", key, Repetition::REQUIRED, timestamps)?, part("value", value)?];
            return group(
                name,
                repetition,
                ConvertedType::MAP,
                vec![group("key_value", Repetition::REPEATED, ConvertedType::NONE, entry)?],
            );
        }
        Type::Boolean => leaf(Physical::BOOLEAN, ConvertedType::NONE),
        Type::TinyInt => leaf(Physical::INT32, ConvertedType::INT_8),
        Type::SmallInt => leaf(Physical::INT32, ConvertedType::INT_16),
        Type::Int | Type::Months => leaf(Physical::INT32, ConvertedType::NONE),
        Type::BigInt | Type::Duration => leaf(Physical::INT64, ConvertedType::NONE),
        Type::Float => leaf(Physical::FLOAT, ConvertedType::NONE),
        Type::Double => leaf(Physical::DOUBLE, ConvertedType::NONE),
        Type::Date => leaf(Physical::INT32, ConvertedType::DATE),
        Type::Timestamp if timestamps == Physical::INT96 => leaf(timestamps, ConvertedType::NONE),
        Type::Timestamp => leaf(timestamps, ConvertedType::NONE).with_length(12),
        Type::Binary => leaf(Physical::BYTE_ARRAY, ConvertedType::NONE),
        Type::Void | Type::String | Type::Varchar(_) | Type::Char(_) => {
            leaf(Physical::BYTE_ARRAY, ConvertedType::UTF8)
        }
        &Type::Decimal(digits, scale) => {
            let bytes = (10i128.pow(digits.into()).ilog2() + 2).div_ceil(8);
            leaf(Physical::FIXED_LEN_BYTE_ARRAY, ConvertedType::DECIMAL)
                .with_length(bytes as i32)
                .with_precision(digits.into())
                .with_scale(scale.into())
        }
    };
    leaf.build().map(Arc::new)
}

/// The values in the Arrow types from which the library makes those nodes.
fn carried(values: &ArrayRef, kind: &Type) -> Result<ArrayRef> {
    let field = |name: &str, values: &ArrayRef, may_be_null| {
        Arc::new(Field::new(name, values.data_type().clone(), may_be_null))
    };
    let nulls = values.nulls().cloned();
    Ok(match kind {
        Type::Timestamp => {
            let twelve_bytes = |micros: i64| {
                (i128::from(micros.div_euclid(DAY_MICROS) + JULIAN_DAY_OF_1970) << 64
                    | i128::from(micros.rem_euclid(DAY_MICROS) * 1000))
                .to_le_bytes()
            };
            let bytes: Vec<u8> = values
                .as_primitive::<TimestampMicrosecondType>()
                .values()
                .iter()
                .flat_map(|micros| twelve_bytes(*micros).into_iter().take(12))
                .collect();
            Arc::new(
                FixedSizeBinaryArray::try_new(12, bytes.into(), nulls).map_err(Error::invalid)?,
            )
        }
        Type::Struct(fields) => {
            let parts = values
                .as_struct()
                .columns()
                .iter()
                .zip(fields)
                .map(|(part, (_, kind))| carried(part, kind))
                .collect::<Result<Vec<_>>>()?;
            let fields = fields
                .iter()
                .zip(&parts)
                .map(|((name, _), part)| field(name, part, true))
                .collect();
            Arc::new(StructArray::try_new(fields, parts, nulls).map_err(Error::invalid)?)
        }
        Type::Array(item) => {
            let items = carried(values.as_list::<i32>().values(), item)?;
            Arc::new(
                ListArray::try_new(
                    field("element", &items, true),
                    values.as_list().offsets().clone(),
                    items,
                    nulls,
                )
                .map_err(Error::invalid)?,
            )
        }
        Type::Map(key, value) => {
            let maps = pick(values, (0..values.len()).map(Some))?;
            let (maps, entries) =
                (maps.as_list::<i32>(), maps.as_list::<i32>().values().as_struct());
            let parts = vec![carried(entries.column(0), key)?, carried(entries.column(1), value)?];
            let entries = StructArray::try_new(
                [field("key", &parts[0], false), field("value", &parts[1], true)].into(),
                parts,
                None,
            );
            let entries = entries.map_err(|_| {
                Error::invalid("a map has NULL for a key, which Parquet cannot hold; use nvl")
            })?;
            let entry = Field::new("key_value", DataType::Struct(entries.fields().clone()), false);
            Arc::new(
                MapArray::try_new(entry.into(), maps.offsets().clone(), entries, nulls, false)
                    .map_err(Error::invalid)?,
            )
        }
        _ => values.clone(),
    })
}
