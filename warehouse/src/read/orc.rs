//! Reads a split of an ORC file.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::DataType;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future, stream};
use kerf_protocol::Result;
use orc_rust::ArrowReaderBuilder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::AsyncChunkReader;
use orc_rust::statistics::{ColumnStatistics, TypeStatistics};
use orc_rust::stripe::StripeMetadata;

use super::bounds::Bounds;
use super::columnar::{BATCH_ROWS, Fitting, Ranges, failure, with_timestamps};
use super::source::{Batches, Reading};

/// Has the library give a timestamp's nanoseconds without overflow or complaint.
const NANOSECONDS: DataType = DataType::Decimal128(38, 9);

impl AsyncChunkReader for Ranges {
    fn len(&mut self) -> BoxFuture<'_, std::io::Result<u64>> {
        future::ok(self.file.bytes).boxed()
    }

    fn get_bytes(&mut self, start: u64, length: u64) -> BoxFuture<'_, std::io::Result<Bytes>> {
        self.fetch(start..start.saturating_add(length)).map_err(std::io::Error::other).boxed()
    }
}

pub async fn read(reading: Reading) -> Result<Batches> {
    let opened = ArrowReaderBuilder::try_new_async(reading.ranges())
        .await
        .map_err(|error| failure("ORC", error))?;
    let (file, fitting) = (opened.file_metadata(), Arc::new(reading.fitting(opened.schema())));
    let is_needed = |stripe: &StripeMetadata| {
        let extremes = |place: usize, kind: &_| {
            let statistics = stripe
                .column_statistics()
                .get(file.root_data_type().children()[place].data_type().column_index())?;
            Some(spelled(statistics)?.map(|end| Bounds::parse(&end, kind)))
        };
        fitting.reading.split.range.contains(&stripe.offset()) && !fitting.excludes(extremes)
    };
    let runs = file.stripe_metadatas().split(|stripe| !is_needed(stripe));
    let runs: Vec<_> = runs
        .filter_map(|run| Some(run.first()?.offset() as usize..run.last()?.offset() as usize + 1))
        .collect();
    Ok(stream::iter(runs).then(move |run| read_stripes(fitting.clone(), run)).try_flatten().boxed())
}

/// The least and the greatest value.
fn spelled(statistics: &ColumnStatistics) -> Option<[String; 2]> {
    Some(match statistics.type_statistics().filter(|_| statistics.number_of_values() > 0)? {
        TypeStatistics::Integer { min, max, .. } => [min, max].map(i64::to_string),
        TypeStatistics::Double { min, max, .. } => [min, max].map(|end| format!("{end:e}")),
        TypeStatistics::Decimal { min, max, .. } => [min.clone(), max.clone()],
        TypeStatistics::Date { min, max } => [min, max].map(|days| {
            crate::functions::dates::date(*days).map(|day| day.to_string()).unwrap_or_default()
        }),
        // Old writers ordered strings as Java does, which differs only beyond ASCII.
        TypeStatistics::String { lower_bound, upper_bound, is_exact_max: true, .. }
            if upper_bound.is_ascii() && lower_bound.is_ascii() =>
        {
            [lower_bound.clone(), upper_bound.clone()]
        }
        _ => return None,
    })
}

async fn read_stripes(fitting: Arc<Fitting>, starts: std::ops::Range<usize>) -> Result<Batches> {
    let builder = ArrowReaderBuilder::try_new_async(fitting.reading.ranges())
        .await
        .map_err(|error| failure("ORC", error))?;
    let root = builder.file_metadata().root_data_type();
    let columns = ProjectionMask::roots(
        root,
        fitting.wanted().into_iter().map(|place| root.children()[place].data_type().column_index()),
    );
    let builder =
        builder.with_projection(columns).with_file_byte_range(starts).with_batch_size(BATCH_ROWS);
    let schema = with_timestamps(&builder.schema(), &NANOSECONDS);
    Ok(builder
        .with_schema(schema)
        .build_async()
        .map(move |batch| fitting.fit(&batch.map_err(|error| failure("ORC", error))?))
        .boxed())
}
