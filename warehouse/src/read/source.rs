//! The leaf of a plan: reads splits through the client and the text scanner.
//!
//! It is a `FileSource` because Ballista cuts no other leaf down to a task's partition.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileOpenFuture, FileOpener, FileScanConfig, FileScanConfigBuilder, FileSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result as PlanResult;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use futures::{FutureExt, StreamExt, future, stream};
use kerf_client::FileReader;
use kerf_protocol::{Error, NodeId, Result};
use kerf_scan::literals::Literals;
use kerf_scan::{Column, ColumnType, Layout, LineSplitter, Scanner};
use object_store::ObjectStore;
use serde::{Deserialize, Serialize};

use super::Split;
use crate::environment::Environment;
use crate::failure::{carry, explain};
use crate::functions::convert;

/// Local reads never wait, so a scan gives way to other tasks after this many frames.
const FRAMES_PER_TURN: u32 = 32;

/// A batch has the `columns`, and then the `partition_columns`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Scan {
    pub layout: Layout,
    pub columns: Vec<Column>,
    /// Each with its place among a split's partition values.
    pub partition_columns: Vec<(String, ColumnType, usize)>,
    pub literals: Option<Literals>,
}

impl Scan {
    pub fn plan(
        self: Arc<Self>,
        partitions: Vec<Vec<Split>>,
        environment: Arc<Environment>,
    ) -> Arc<dyn ExecutionPlan> {
        let columns = self.columns.iter().map(|column| (&column.name, column.kind));
        let columns =
            columns.chain(self.partition_columns.iter().map(|(name, kind, _)| (name, *kind)));
        let fields: Vec<Field> =
            columns.map(|(name, kind)| Field::new(name, kind.data_type(), true)).collect();
        let schema = TableSchema::builder(Arc::new(Schema::new(fields))).build();
        let source = TextSource { scan: self, schema, environment, metrics: Default::default() };
        let file = |split: Split| {
            PartitionedFile::new("split", split.range.end - split.range.start).with_extension(split)
        };
        let groups = partitions
            .into_iter()
            .map(|splits| FileGroup::new(splits.into_iter().map(file).collect()));
        let config =
            FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
                .with_file_groups(groups.collect())
                // Or partitions would take each other's splits, and lines would change their order.
                .with_preserve_order(true);
        DataSourceExec::from_data_source(config.build())
    }

    /// The reverse of [`Scan::plan`].
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Option<(Arc<Self>, Vec<Vec<Split>>)> {
        let config = plan
            .downcast_ref::<DataSourceExec>()?
            .data_source()
            .downcast_ref::<FileScanConfig>()?;
        let source = config.file_source().downcast_ref::<TextSource>()?;
        let splits =
            |group: &FileGroup| group.iter().filter_map(|file| file.extension().cloned()).collect();
        Some((source.scan.clone(), config.file_groups.iter().map(splits).collect()))
    }
}

/// The nodes that hold all that a plan scans. `None` if it scans nothing.
pub fn holders(plan: &Arc<dyn ExecutionPlan>) -> Option<Vec<NodeId>> {
    let own = Scan::of(plan).into_iter().flat_map(|(_, partitions)| partitions).flatten();
    let all = own.map(|split| split.holders).chain(plan.children().into_iter().filter_map(holders));
    all.reduce(|common, next| common.into_iter().filter(|node| next.contains(node)).collect())
}

#[derive(Clone)]
struct TextSource {
    scan: Arc<Scan>,
    schema: TableSchema,
    environment: Arc<Environment>,
    metrics: ExecutionPlanMetricsSet,
}

impl FileSource for TextSource {
    fn create_file_opener(
        &self,
        _: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> PlanResult<Arc<dyn FileOpener>> {
        Ok(Arc::new(self.clone()))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(self.clone())
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "text"
    }

    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

impl FileOpener for TextSource {
    fn open(&self, file: PartitionedFile) -> PlanResult<FileOpenFuture> {
        let split = file
            .extension::<Split>()
            .ok_or_else(|| internal_datafusion_err!("a file without its split"))?;
        let reading = SplitReader::new(self, split.clone()).map_err(carry)?;
        let batches = stream::try_unfold(reading, |mut reading| async move {
            Ok(reading.next_batch().await.map_err(carry)?.map(|batch| (batch, reading)))
        });
        Ok(future::ok(batches.boxed()).boxed())
    }
}

struct SplitReader {
    split: Split,
    environment: Arc<Environment>,
    schema: SchemaRef,
    partition_values: Vec<ScalarValue>,
    reader: FileReader,
    /// `None` once the last line is taken.
    splitter: Option<LineSplitter>,
    scanner: Scanner,
    plain: Vec<u8>,
    position: u64,
    frames: u32,
}

impl SplitReader {
    fn new(source: &TextSource, split: Split) -> Result<Self> {
        let Scan { layout, columns, partition_columns, literals } = &*source.scan;
        let typed = |(_, kind, place): &(String, ColumnType, usize)| {
            let text: ArrayRef =
                Arc::new(StringArray::from(vec![split.partition_values[*place].as_str()]));
            ScalarValue::try_from_array(&convert(&text, *kind)?, 0).map_err(|error| explain(&error))
        };
        let start = split.range.start;
        Ok(Self {
            environment: source.environment.clone(),
            schema: source.schema.table_schema().clone(),
            partition_values: partition_columns.iter().map(typed).collect::<Result<_>>()?,
            reader: source
                .environment
                .client
                .reader(split.file.clone(), start - split.first_block_start),
            splitter: Some(LineSplitter::new(split.range.clone())),
            scanner: Scanner::new(
                split.file.path.as_str(),
                start == 0,
                layout.clone(),
                columns,
                literals.as_ref(),
            ),
            plain: Vec::new(),
            position: start,
            frames: 0,
            split,
        })
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.splitter.is_some() && !self.scanner.is_full() {
            self.take_frame().await?;
            self.frames += 1;
            if self.frames.is_multiple_of(FRAMES_PER_TURN) {
                tokio::task::yield_now().await;
            }
        }
        let (batch, bad_cells) = self.scanner.flush();
        self.environment.tally.lock().bad_cells.add(bad_cells);
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(None);
        }
        let mut columns = batch.columns().to_vec();
        for value in &self.partition_values {
            columns.push(value.to_array_of_size(rows).map_err(|error| explain(&error))?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map(Some)
            .map_err(Error::invalid)
    }

    async fn take_frame(&mut self) -> Result<()> {
        let Some(mut splitter) = self.splitter.take() else { return Ok(()) };
        let about_file = |error: Error| error.about(format!("`{}'", self.split.file.path));
        let take = |lines: &[u8], offset| {
            self.scanner.take(lines, offset);
            Ok(())
        };
        if splitter.is_done() {
            return match self.scanner.is_past_header() {
                true => Ok(()),
                false => {
                    Err(about_file(Error::invalid("the header lines may take at most 256 KiB")))
                }
            };
        }
        if !self.reader.next(&mut self.plain).await? {
            return splitter.finish(take).map_err(about_file);
        }
        splitter.feed(&self.plain, take).map_err(about_file)?;
        self.splitter = Some(splitter);

        let inside =
            self.split.range.end.saturating_sub(self.position).min(self.plain.len() as u64);
        self.position += self.plain.len() as u64;
        let mut tally = self.environment.tally.lock();
        tally.scanned_bytes += inside;
        tally.remote_bytes += if self.reader.is_local() { 0 } else { inside };
        Ok(())
    }
}
