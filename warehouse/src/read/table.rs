//! A table for the planner: its columns, which partitions a filter needs, and their scan.

use std::sync::Arc;

use async_trait::async_trait;
use chrono_tz::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, internal_datafusion_err};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::ExecutionPlan;
use kerf_client::{DataFile, Uri};
use kerf_protocol::Result;
use kerf_scan::literals::Literals;
use kerf_scan::{Column, Source, Type};

use super::bounds::Bounds;
use super::splits::{self, Cuts};
use super::{Parallelism, Scan, Split, prefilter};
use crate::catalog::{NULL_PARTITION, Partition, Table, TableColumn, TableName};
use crate::compression::Compression;
use crate::environment::Environment;
use crate::failure::carry;
use crate::functions::convert;
use crate::plan::Inputs;
use crate::storage::Format;

/// Every table has this column, which `*` leaves out.
pub const FILE_NAME: &str = "input__file__name";

/// The files of a job, as of its start. An extension of the session's configuration.
pub struct Pinned {
    pub inputs: Arc<Inputs>,
    pub parallelism: Parallelism,
    pub zone: Tz,
}

/// A partition, or the one directory of a table that has none.
#[derive(Debug)]
pub struct Part {
    pub values: Vec<String>,
    pub location: Uri,
    /// Its place among the table's formats.
    pub format: usize,
}

#[derive(Debug)]
pub struct StoredTable {
    /// Of a table in the catalog.
    pub definition: Option<(TableName, Table)>,
    pub formats: Vec<Format>,
    pub columns: Vec<Column>,
    pub partitioned_by: Vec<TableColumn>,
    pub parts: Vec<Part>,
    /// Lines without these are left out, whatever the filter.
    pub required: Option<Literals>,
}

/// As in Hive, a string keeps the name of the partition for NULL.
pub fn partition_column<'a>(
    values: impl IntoIterator<Item = &'a String>,
    kind: &Type,
) -> Result<ArrayRef> {
    let values: StringArray = values
        .into_iter()
        .map(|value| Some(value).filter(|value| kind.is_text() || *value != NULL_PARTITION))
        .collect();
    convert(&(Arc::new(values) as ArrayRef), &Type::String, kind, Tz::UTC)
}

impl StoredTable {
    pub fn new(
        name: &TableName,
        table: &Table,
        partitions: Vec<(String, Partition)>,
    ) -> Result<Self> {
        let mut formats = vec![table.storage.format(&table.columns, &table.properties)?];
        let mut parts = Vec::from_iter(table.partitioned_by.is_empty().then(|| Part {
            values: Vec::new(),
            location: table.location.clone(),
            format: 0,
        }));
        for (_, Partition { values, location, storage }) in partitions {
            let own = storage
                .map(|storage| storage.format(&table.columns, &table.properties))
                .transpose()?;
            let format = own.map_or(0, |own| {
                formats.iter().position(|known| *known == own).unwrap_or_else(|| {
                    formats.push(own);
                    formats.len() - 1
                })
            });
            parts.push(Part { values, location, format });
        }
        let column = |(place, column): (usize, &TableColumn)| Column {
            name: column.name.clone(),
            source: Source::Field(place),
            kind: column.kind.clone(),
        };
        Ok(Self {
            definition: Some((name.clone(), table.clone())),
            formats,
            columns: table.columns.iter().enumerate().map(column).collect(),
            partitioned_by: table.partitioned_by.clone(),
            parts,
            required: None,
        })
    }

    /// The parts that pass the filters.
    pub fn prune(&self, filters: &[Expr]) -> PlanResult<Vec<&Part>> {
        let mut kept: Vec<&Part> = self.parts.iter().collect();
        for filter in filters.iter().filter_map(|filter| self.partition_filter(filter)) {
            let column = |(place, column): (usize, &TableColumn)| {
                partition_column(kept.iter().map(|part| &part.values[place]), &column.kind)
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
        Schema::new(Vec::from_iter(
            self.partitioned_by.iter().map(|column| column.kind.field(&column.name)),
        ))
    }

    /// `None` unless the partition columns alone decide the filter.
    fn partition_filter(&self, filter: &Expr) -> Option<Arc<dyn PhysicalExpr>> {
        let schema = DFSchema::try_from(self.partition_schema())
            .ok()
            .filter(|_| filter.any_column_refs() && !filter.is_volatile())?;
        create_physical_expr(
            &unnormalize_col(filter.clone()),
            &schema,
            &Default::default(),
            &Default::default(),
        )
        .ok()
    }

    /// The columns that are the same in all of a file.
    fn constants(&self) -> Vec<TableColumn> {
        self.partitioned_by
            .iter()
            .cloned()
            .chain([TableColumn::new(FILE_NAME, Type::String)])
            .collect()
    }

    fn whole(&self, file: &DataFile, part: &Part) -> Result<(Split, Cuts)> {
        let cuts = match &self.formats[part.format] {
            Format::Text(layout) => {
                let compression = Compression::of_file(file.uri.path.name())
                    .map_err(|error| error.about(format!("`{}'", file.uri)))?;
                if compression.is_some() || layout.footer_lines > 0 {
                    Cuts::Nowhere
                } else {
                    Cuts::AtLines
                }
            }
            Format::Parquet | Format::Orc => Cuts::AtGroups,
        };
        Ok((
            Split {
                file: file.clone(),
                range: 0..file.bytes,
                holders: Vec::new(),
                partition_values: part.values.clone(),
                format: part.format,
            },
            cuts,
        ))
    }
}

#[async_trait]
impl TableProvider for StoredTable {
    fn schema(&self) -> SchemaRef {
        let stored = self.columns.iter().map(|column| column.kind.field(&column.name));
        Arc::new(Schema::new(Vec::from_iter(
            stored.chain(self.constants().iter().map(|column| column.kind.field(&column.name))),
        )))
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
        let unpinned = || internal_datafusion_err!("an input was not pinned");
        let pinned = session.config().get_extension::<Pinned>().ok_or_else(unpinned)?;
        let mut files = Vec::new();
        for part in self.prune(filters)? {
            for file in pinned.inputs.get(&part.location).ok_or_else(unpinned)?.iter().flatten() {
                files.push(self.whole(file, part).map_err(carry)?);
            }
        }

        let constants = self.constants();
        let all = Vec::from_iter(0..self.columns.len() + constants.len());
        let wanted = projection.unwrap_or(&all);
        if !wanted.is_sorted() {
            return Err(internal_datafusion_err!("a scan's columns are out of order"));
        }
        let columns: Vec<_> =
            wanted.iter().filter_map(|index| self.columns.get(*index).cloned()).collect();
        let is_stored_text = |name: &str| {
            self.columns.iter().any(|column| column.name == name && column.kind == Type::String)
        };
        let literals = filters.iter().map(|filter| prefilter::required(filter, &is_stored_text));
        let scan = Scan {
            formats: self.formats.clone(),
            constants: wanted
                .iter()
                .filter_map(|index| index.checked_sub(self.columns.len()))
                .map(|place| (constants[place].clone(), place))
                .collect(),
            literals: literals.fold(self.required.clone(), Literals::both),
            bounds: filters.iter().filter_map(|filter| Bounds::of(filter, &columns)).collect(),
            zone: pinned.zone,
            row_bytes: self.columns.len().max(1) as u64
                * if matches!(self.formats[0], Format::Text(_)) { 10 } else { 3 },
            columns,
        };
        Ok(Arc::new(scan)
            .plan(splits::deal(files, pinned.parallelism), Environment::of(session.config())?))
    }
}
