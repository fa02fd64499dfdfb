//! The leaf of a plan: reads splits, and adds to their rows what is the same in all of a file.
//!
//! It is a `FileSource` because Ballista cuts no other leaf down to a task's partition.

use std::sync::Arc;

use chrono_tz::Tz;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ScalarValue, Statistics, internal_datafusion_err};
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
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use kerf_protocol::{Error, NodeId, Result};
use kerf_scan::Column;
use kerf_scan::literals::Literals;
use object_store::ObjectStore;
use serde::{Deserialize, Serialize};

use super::bounds::Bounds;
use super::{Split, orc, parquet, partition_column, text};
use crate::catalog::TableColumn;
use crate::environment::Environment;
use crate::failure::carry;
use crate::storage::Format;

/// A guess, which need only tell a join's smaller side.
const VALUE_BYTES: usize = 16;

/// A batch has the `columns`, and then the `constants`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Scan {
    pub formats: Vec<Format>,
    pub columns: Vec<Column>,
    /// Each with its place among a split's partition values. After those comes the file's name.
    pub constants: Vec<(TableColumn, usize)>,
    pub literals: Option<Literals>,
    pub bounds: Vec<Bounds>,
    pub zone: Tz,
    /// About how many bytes a row takes in the files.
    pub row_bytes: u64,
}

/// What the reader of a format is given.
#[derive(Clone)]
pub struct Reading {
    pub scan: Arc<Scan>,
    pub split: Split,
    pub environment: Arc<Environment>,
}

/// The scan's columns, and how many rows they have.
pub type Batches = BoxStream<'static, Result<(Vec<ArrayRef>, usize)>>;

impl Scan {
    pub fn plan(
        self: Arc<Self>,
        partitions: Vec<Vec<Split>>,
        environment: Arc<Environment>,
    ) -> Arc<dyn ExecutionPlan> {
        let columns = self.columns.iter().map(|column| column.kind.field(&column.name));
        let constants = self.constants.iter().map(|(column, _)| column.kind.field(&column.name));
        let schema = Arc::new(Schema::new(Vec::from_iter(columns.chain(constants))));
        let bytes = |split: &Split| split.range.end - split.range.start;
        let rows =
            (partitions.iter().flatten().map(bytes).sum::<u64>() / self.row_bytes) as usize + 1;
        let statistics = Statistics::new_unknown(&schema)
            .with_num_rows(Precision::Inexact(rows))
            .with_total_byte_size(Precision::Inexact(rows * VALUE_BYTES * schema.fields().len()));
        let source = SplitSource {
            scan: self,
            schema: TableSchema::builder(schema).build(),
            environment,
            metrics: Default::default(),
        };
        let file =
            |split: Split| PartitionedFile::new("split", bytes(&split)).with_extension(split);
        let groups = partitions
            .into_iter()
            .map(|splits| FileGroup::new(splits.into_iter().map(file).collect()));
        let config =
            FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
                .with_file_groups(groups.collect())
                .with_statistics(statistics)
                // Or partitions would take each other's splits, and lines would change their order.
                .with_preserve_order(true);
        DataSourceExec::from_data_source(config.build())
    }

    /// A guess, if the plan is a scan.
    pub fn rows(plan: &Arc<dyn ExecutionPlan>) -> Option<usize> {
        let config = plan
            .downcast_ref::<DataSourceExec>()?
            .data_source()
            .downcast_ref::<FileScanConfig>()?;
        config.statistics().num_rows.get_value().copied()
    }

    /// The reverse of [`Scan::plan`].
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Option<(Arc<Self>, Vec<Vec<Split>>)> {
        let config = plan
            .downcast_ref::<DataSourceExec>()?
            .data_source()
            .downcast_ref::<FileScanConfig>()?;
        let source = config.file_source().downcast_ref::<SplitSource>()?;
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
struct SplitSource {
    scan: Arc<Scan>,
    schema: TableSchema,
    environment: Arc<Environment>,
    metrics: ExecutionPlanMetricsSet,
}

impl FileSource for SplitSource {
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
        "kerf"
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

impl FileOpener for SplitSource {
    fn open(&self, file: PartitionedFile) -> PlanResult<FileOpenFuture> {
        let split = file
            .extension::<Split>()
            .ok_or_else(|| internal_datafusion_err!("a file without its split"))?;
        let constant =
            |(column, place): &(TableColumn, usize)| match split.partition_values.get(*place) {
                Some(value) => ScalarValue::try_from_array(
                    &partition_column([value], &column.kind).map_err(carry)?,
                    0,
                ),
                None => Ok(split.file.uri.to_string().into()),
            };
        let constants = self.scan.constants.iter().map(constant).collect::<PlanResult<Vec<_>>>()?;
        let reading = Reading {
            scan: self.scan.clone(),
            split: split.clone(),
            environment: self.environment.clone(),
        };
        let batches = match &self.scan.formats[split.format] {
            Format::Text(layout) => {
                stream::once(future::ready(text::read(reading, layout))).try_flatten().boxed()
            }
            Format::Parquet => super::columnar::guarded(parquet::read(reading)),
            Format::Orc => super::columnar::guarded(orc::read(reading)),
        };
        let (schema, name) = (self.schema.table_schema().clone(), format!("`{}'", split.file.uri));
        let batches = batches.map(move |batch| {
            let about_file = |error: Error| {
                carry(if error.message.starts_with(&name) { error } else { error.about(&name) })
            };
            let (mut columns, rows) = batch.map_err(about_file)?;
            for constant in &constants {
                columns.push(constant.to_array_of_size(rows)?);
            }
            Ok(RecordBatch::try_new_with_options(
                schema.clone(),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?)
        });
        Ok(future::ok(batches.boxed()).boxed())
    }
}
