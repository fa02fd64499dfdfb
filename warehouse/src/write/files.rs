//! Fits rows to their table, sorts them into its partitions, and has a format encode them.

use std::collections::HashMap;

use bytes::Bytes;
use chrono_tz::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::error::Result as PlanResult;
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt, stream};
use kerf_client::WriteOptions;
use kerf_protocol::namenode::Content;
use kerf_protocol::{Error, Result};
use kerf_scan::Type;
use serde::{Deserialize, Serialize};

use super::Written;
use super::orc::OrcEncoder;
use super::parquet::ParquetEncoder;
use super::text::TextEncoder;
use crate::catalog::{NULL_PARTITION, TableColumn};
use crate::compression::Compression;
use crate::environment::Environment;
use crate::failure::{carry, explain};
use crate::functions::collections::pick;
use crate::functions::convert;
use crate::storage::Format;

/// Rows that wait for their partition's turn, in one task.
const WAITING_BYTES_MAX: usize = 96 << 20;
const PARTITIONS_MAX: usize = 20_000;
const FILES_AT_ONCE: usize = 16;

pub type Packing = Option<Compression>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileShape {
    pub output: usize,
    pub format: Format,
    pub packing: Packing,
    /// The types in which the rows come: of the `columns`, and then of the `partitioned_by`.
    pub given: Vec<Type>,
    pub columns: Vec<TableColumn>,
    pub partitioned_by: Vec<TableColumn>,
    pub zone: Tz,
}

/// Each call returns the file's next bytes, if any are ready.
pub(super) trait Encoder: Send {
    fn write(&mut self, columns: &[ArrayRef]) -> Result<Vec<u8>>;
    /// Gives up the rows that it holds.
    fn flush(&mut self) -> Result<Vec<u8>>;
    fn finish(&mut self) -> Result<Vec<u8>>;
}

struct OpenFile {
    written: Written,
    encoder: Box<dyn Encoder>,
    waiting: Vec<Vec<ArrayRef>>,
    waiting_bytes: usize,
}

impl FileShape {
    fn open(&self, partition: usize, values: Vec<String>, group_bytes: usize) -> Result<OpenFile> {
        let encoder: Box<dyn Encoder> = match &self.format {
            Format::Text(layout) => Box::new(TextEncoder::new(layout, &self.columns, self.packing)),
            Format::Parquet => {
                Box::new(ParquetEncoder::new(&self.columns, self.packing, group_bytes)?)
            }
            Format::Orc => Box::new(OrcEncoder::new(&self.columns, self.packing, group_bytes)),
        };
        let content =
            Content { replication: WriteOptions::default().replication, blocks: Vec::new() };
        Ok(OpenFile {
            written: Written { output: self.output, partition, values, rows: 0, content },
            encoder,
            waiting: Vec::new(),
            waiting_bytes: 0,
        })
    }

    pub(crate) fn fitted(
        &self,
        given: &[ArrayRef],
        environment: &Environment,
    ) -> Result<Vec<ArrayRef>> {
        let columns =
            given.iter().zip(&self.given).zip(self.columns.iter().chain(&self.partitioned_by));
        columns
            .map(|((values, from), column)| environment.fit(values, from, column, self.zone))
            .collect()
    }

    /// Returns only files that have rows.
    pub(super) async fn write(
        &self,
        input: SendableRecordBatchStream,
        environment: &Environment,
        partition: usize,
    ) -> PlanResult<Vec<Written>> {
        // Kept whole, because the scheduler tells a failed fetch from other failures by its type.
        let mut input_failure = None;
        let batches = input.map(|batch| {
            self.fitted(
                batch.map_err(|error| explain(input_failure.insert(error)))?.columns(),
                environment,
            )
        });
        let written = self.write_fitted(batches.boxed(), environment, partition).await;
        written.map_err(|error| input_failure.unwrap_or_else(|| carry(error)))
    }

    pub(crate) async fn write_fitted(
        &self,
        batches: stream::BoxStream<'_, Result<Vec<ArrayRef>>>,
        environment: &Environment,
        partition: usize,
    ) -> Result<Vec<Written>> {
        let batches =
            batches.try_filter(|columns| std::future::ready(!columns[0].is_empty())).boxed();
        match self.partitioned_by.is_empty() {
            true => self.write_one(batches, environment, partition).await,
            false => self.write_many(batches, environment, partition).await,
        }
    }

    /// Whether the format can hold these rows.
    pub(crate) fn try_encoding(&self, fitted: &[ArrayRef]) -> Result<()> {
        let mut encoder = self.open(0, Vec::new(), usize::MAX)?.encoder;
        encoder.write(&fitted[..self.columns.len()]).and_then(|_| encoder.flush()).map(drop)
    }

    async fn write_one(
        &self,
        mut batches: stream::BoxStream<'_, Result<Vec<ArrayRef>>>,
        environment: &Environment,
        partition: usize,
    ) -> Result<Vec<Written>> {
        let Some(first) = batches.next().await else { return Ok(Vec::new()) };
        let mut file = self.open(partition, Vec::new(), environment.group_bytes())?;
        file.store(stream::iter([first]).chain(batches).boxed(), true, environment).await?;
        Ok(vec![file.written])
    }

    /// Rows wait in memory, and when that is full, the partition with the most gives up its own.
    async fn write_many(
        &self,
        mut batches: stream::BoxStream<'_, Result<Vec<ArrayRef>>>,
        environment: &Environment,
        partition: usize,
    ) -> Result<Vec<Written>> {
        let (mut files, mut waiting_bytes) = (HashMap::<Vec<String>, OpenFile>::new(), 0);
        while let Some(mut columns) = batches.try_next().await? {
            for (values, rows) in self.sort_out(&columns.split_off(self.columns.len()))? {
                if files.len() == PARTITIONS_MAX && !files.contains_key(&values) {
                    return Err(Error::invalid(format!(
                        "one statement may write at most {PARTITIONS_MAX} partitions; are the last columns of the query the partition's?"
                    )));
                }
                let file = match files.entry(values.clone()) {
                    std::collections::hash_map::Entry::Occupied(file) => file.into_mut(),
                    std::collections::hash_map::Entry::Vacant(place) => {
                        place.insert(self.open(partition, values, environment.group_bytes())?)
                    }
                };
                let picked = columns
                    .iter()
                    .map(|column| pick(column, rows.iter().copied().map(Some)))
                    .collect::<Result<Vec<_>>>()?;
                let bytes: usize = picked.iter().map(Array::get_array_memory_size).sum();
                (file.waiting_bytes, waiting_bytes) =
                    (file.waiting_bytes + bytes, waiting_bytes + bytes);
                file.waiting.push(picked);
            }
            while waiting_bytes > WAITING_BYTES_MAX
                && let Some(fullest) = files.values_mut().max_by_key(|file| file.waiting_bytes)
            {
                waiting_bytes -= std::mem::take(&mut fullest.waiting_bytes);
                fullest.store_waiting(false, environment).await?;
            }
        }
        let finishing: Vec<_> = files
            .into_values()
            .map(|mut file| async move {
                file.store_waiting(true, environment).await.map(|()| file.written)
            })
            .collect();
        stream::iter(finishing).buffer_unordered(FILES_AT_ONCE).try_collect().await
    }

    /// The rows of each partition.
    fn sort_out(&self, keys: &[ArrayRef]) -> Result<Vec<(Vec<String>, Vec<usize>)>> {
        let spelled = keys
            .iter()
            .zip(&self.partitioned_by)
            .map(|(key, column)| convert(key, &column.kind, &Type::String, self.zone));
        let spelled = spelled.collect::<Result<Vec<_>>>()?;
        let (mut rows_of, mut values) = (HashMap::<Vec<&str>, Vec<usize>>::new(), Vec::new());
        for row in 0..keys[0].len() {
            values.clear();
            values.extend(spelled.iter().map(|key| {
                Some(key.as_string::<i32>().value(row))
                    .filter(|value| key.is_valid(row) && !value.is_empty())
                    .unwrap_or(NULL_PARTITION)
            }));
            match rows_of.get_mut(&values) {
                Some(rows) => rows.push(row),
                None => drop(rows_of.insert(values.clone(), vec![row])),
            }
        }
        Ok(rows_of
            .into_iter()
            .map(|(values, rows)| (values.into_iter().map(str::to_owned).collect(), rows))
            .collect())
    }
}

impl OpenFile {
    async fn store_waiting(&mut self, is_last: bool, environment: &Environment) -> Result<()> {
        let waiting = stream::iter(std::mem::take(&mut self.waiting)).map(Ok).boxed();
        self.store(waiting, is_last, environment).await
    }

    async fn store(
        &mut self,
        batches: stream::BoxStream<'_, Result<Vec<ArrayRef>>>,
        is_last: bool,
        environment: &Environment,
    ) -> Result<()> {
        let Self { written, encoder, .. } = self;
        let pieces =
            batches.map(Some).chain(stream::iter([None])).map(|batch| match batch.transpose()? {
                Some(columns) => {
                    written.rows += columns[0].len() as u64;
                    encoder.write(&columns)
                }
                None if is_last => encoder.finish(),
                None => encoder.flush(),
            });
        let content = environment
            .client
            .write_blocks(
                environment.lease,
                pieces.map_ok(Bytes::from).boxed(),
                environment.write_options(),
            )
            .await?;
        written.content.blocks.extend(content.blocks);
        Ok(())
    }
}
