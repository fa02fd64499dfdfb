//! Reads a split of a Parquet file.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::ScalarValue;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::parquet::basic::Type as Physical;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt};
use kerf_protocol::Result;
use kerf_scan::Type;

use super::columnar::{BATCH_ROWS, Ranges, failure, with_timestamps};
use super::source::{Batches, Reading};

const FOOTER_BYTES_GUESS: usize = 64 << 10;

impl AsyncFileReader for Ranges {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.fetch(range).map_err(|error| ParquetError::External(error.into())).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let bytes = self.file.bytes;
        ParquetMetaDataReader::new()
            .with_prefetch_hint(Some(FOOTER_BYTES_GUESS))
            .load_and_finish(self, bytes)
            .map_ok(Arc::new)
            .boxed()
    }
}

pub async fn read(reading: Reading) -> Result<Batches> {
    let failure = |error| failure("Parquet", error);
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let mut file = ArrowReaderMetadata::load_async(&mut reading.ranges(), options.clone())
        .await
        .map_err(failure)?;
    let has_int96 = file
        .parquet_schema()
        .columns()
        .iter()
        .any(|column| column.physical_type() == Physical::INT96);
    if has_int96 {
        // Nanoseconds end in the year 2262.
        let schema = with_timestamps(file.schema(), &Type::Timestamp.data_type());
        file = ArrowReaderMetadata::try_new(file.metadata().clone(), options.with_schema(schema))
            .map_err(failure)?;
    }
    let mut fitting = reading.clone().fitting(file.schema().clone());
    let is_by = |name| {
        file.metadata().file_metadata().created_by().is_some_and(|writer| writer.starts_with(name))
    };
    // Hive's own rule: what it and Spark write is in UTC, and what others write is as it stands.
    fitting.are_instants = has_int96 && is_by("parquet-mr");

    let extremes = |group: &RowGroupMetaData, place: usize| {
        let converter = StatisticsConverter::try_new(
            file.schema().field(place).name(),
            file.schema(),
            file.parquet_schema(),
        )
        .ok()?;
        let statistics = group.column(converter.parquet_column_index()?).statistics()?;
        // Old writers ordered bytes as signed. Ours is right, but marks its decimals as they did.
        (is_by("kerf")
            || !statistics.is_min_max_deprecated()
            || !matches!(
                statistics.physical_type(),
                Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY
            ))
        .then_some(())?;
        Some(
            [converter.row_group_mins([group]), converter.row_group_maxes([group])]
                .map(|values| ScalarValue::try_from_array(&values.ok()?, 0).ok()),
        )
    };
    let groups = file.metadata().row_groups().iter().enumerate().filter(|(_, group)| {
        let start = group.columns().first().map_or(0, |first| first.byte_range().0);
        let middle = start
            .saturating_add(group.compressed_size().max(0) as u64 / 2)
            .min(reading.split.file.bytes - 1);
        reading.split.range.contains(&middle)
            && !fitting.excludes(|place, _| extremes(group, place))
    });
    let (groups, columns) = (
        groups.map(|(place, _)| place).collect(),
        ProjectionMask::roots(file.parquet_schema(), fitting.wanted()),
    );
    let batches = ParquetRecordBatchStreamBuilder::new_with_metadata(reading.ranges(), file)
        .with_row_groups(groups)
        .with_projection(columns)
        .with_batch_size(BATCH_ROWS);
    Ok(batches
        .build()
        .map_err(failure)?
        .map(move |batch| fitting.fit(&batch.map_err(failure)?))
        .boxed())
}
