//! A table for the planner: its columns, which partitions a filter needs, and their scan.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, internal_datafusion_err};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::ExecutionPlan;
use kerf_protocol::namenode::File;
use kerf_protocol::{Error, Path, Result};
use kerf_scan::literals::Literals;
use kerf_scan::{Column, ColumnType, Layout};

use super::{Parallelism, Scan, prefilter, splits};
use crate::catalog::{Partition, TableColumn};
use crate::environment::Environment;
use crate::failure::carry;
use crate::functions::convert;

const COMPRESSED: [&str; 9] = ["gz", "bz2", "zst", "xz", "zip", "lz4", "lzo", "snappy", "deflate"];

/// The files of a job, as of its start. An extension of the session's configuration.
pub struct Pinned {
    pub files: HashMap<Path, Vec<File>>,
    pub parallelism: Parallelism,
}

#[derive(Debug)]
pub struct TextTable {
    pub layout: Layout,
    pub columns: Vec<Column>,
    pub partitioned_by: Vec<TableColumn>,
    /// A table without partition columns has one for each of its paths.
    pub partitions: Vec<Partition>,
    /// Lines without these are left out, whatever the filter.
    pub required: Option<Literals>,
}

impl TextTable {
    /// The partitions that pass the filters.
    pub fn prune(&self, filters: &[Expr]) -> PlanResult<Vec<&Partition>> {
        let mut kept: Vec<&Partition> = self.partitions.iter().collect();
        for filter in filters.iter().filter_map(|filter| self.partition_filter(filter)) {
            let column = |(place, column): (usize, &TableColumn)| {
                let values = kept.iter().map(|partition| &partition.values[place]);
                convert(&(Arc::new(StringArray::from_iter_values(values)) as ArrayRef), column.kind)
            };
            let columns = self.partitioned_by.iter().enumerate().map(column).collect::<Result<_>>();
            let batch =
                RecordBatch::try_new(Arc::new(self.partition_schema()), columns.map_err(carry)?)?;
            let passes = filter.evaluate(&batch)?.into_array(kept.len())?;
            let passes = passes
                .as_boolean_opt()
                .ok_or_else(|| internal_datafusion_err!("a filter is no condition"))?;
            let mut rows = 0..;
            kept.retain(|_| {
                rows.next().is_some_and(|row| passes.is_valid(row) && passes.value(row))
            });
        }
        Ok(kept)
    }

    fn partition_schema(&self) -> Schema {
        let fields = self
            .partitioned_by
            .iter()
            .map(|column| Field::new(&column.name, column.kind.data_type(), true));
        Schema::new(fields.collect::<Vec<_>>())
    }

    /// `None` unless the partition columns alone decide the filter.
    fn partition_filter(&self, filter: &Expr) -> Option<Arc<dyn PhysicalExpr>> {
        let schema = DFSchema::try_from(self.partition_schema())
            .ok()
            .filter(|_| filter.any_column_refs())?;
        create_physical_expr(
            &unnormalize_col(filter.clone()),
            &schema,
            &Default::default(),
            &Default::default(),
        )
        .ok()
    }
}

#[async_trait]
impl TableProvider for TextTable {
    fn schema(&self) -> SchemaRef {
        let stored = self
            .columns
            .iter()
            .map(|column| Arc::new(Field::new(&column.name, column.kind.data_type(), true)));
        Arc::new(Schema::new(
            stored.chain(self.partition_schema().fields().to_vec()).collect::<Vec<_>>(),
        ))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.partition_filter(filter) {
            Some(_) => TableProviderFilterPushDown::Exact,
            None => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let pinned = session.config().get_extension::<Pinned>();
        let unpinned = || internal_datafusion_err!("an input was not pinned");
        let pinned = pinned.ok_or_else(unpinned)?;
        let mut files = Vec::new();
        for partition in self.prune(filters)? {
            for file in pinned.files.get(&partition.location).ok_or_else(unpinned)? {
                refuse_compressed(&file.path).map_err(carry)?;
                files.push((file, &partition.values[..]));
            }
        }

        let all = Vec::from_iter(0..self.columns.len() + self.partitioned_by.len());
        let wanted = projection.unwrap_or(&all);
        if !wanted.is_sorted() {
            return Err(internal_datafusion_err!("a scan's columns are out of order"));
        }
        let partition_places =
            wanted.iter().filter_map(|index| index.checked_sub(self.columns.len()));
        let is_stored_text = |name: &str| {
            self.columns
                .iter()
                .any(|column| column.name == name && column.kind == ColumnType::String)
        };
        let literals = filters.iter().map(|filter| prefilter::required(filter, &is_stored_text));
        let scan = Scan {
            layout: self.layout.clone(),
            columns: wanted.iter().filter_map(|index| self.columns.get(*index).cloned()).collect(),
            partition_columns: partition_places
                .map(|place| {
                    (
                        self.partitioned_by[place].name.clone(),
                        self.partitioned_by[place].kind,
                        place,
                    )
                })
                .collect(),
            literals: literals.fold(self.required.clone(), Literals::both),
        };
        Ok(Arc::new(scan)
            .plan(splits::deal(&files, pinned.parallelism), Environment::of(session.config())?))
    }
}

fn refuse_compressed(path: &Path) -> Result<()> {
    match path.name().rsplit_once('.') {
        Some((_, extension)) if COMPRESSED.contains(&extension.to_ascii_lowercase().as_str()) => {
            Err(Error::invalid(format!(
                "`{path}': jobs do not read compressed files; upload it unpacked, since kerf compresses what it stores"
            )))
        }
        _ => Ok(()),
    }
}
