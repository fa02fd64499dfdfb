//! Statements that store the rows of a query.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Query;
use kerf_protocol::namenode::Operation;
use kerf_protocol::{Error, Path, Result};
use kerf_scan::{ColumnType, Layout};

use super::definitions::partition_values;
use super::{Naming, Output, Plan, Planner, make_directories};
use crate::catalog::{self, Partition, Table, TableColumn, TableName};
use crate::functions::TYPE_NAMES;
use crate::hiveql::PartitionSpec;
use crate::write::FileShape;

impl Planner<'_> {
    pub(super) fn overwrite_directory(
        &self,
        path: &str,
        layout: Layout,
        query: Box<Query>,
    ) -> Result<Plan> {
        let (directory, query) = (self.client.resolve(path)?, self.query(query)?);
        let columns: Vec<_> =
            columns_of(&query)?.into_iter().map(|column| (column.name, column.kind)).collect();
        // A lone column is a whole line, as in a cleaned log.
        let shape = Arc::new(FileShape { layout, delimited: columns.len() > 1, columns });
        let changes = vec![make_directories(&directory), Operation::Clear(directory.clone())];
        Ok(Plan {
            output: Some(Output { directory, shape, naming: Naming::Hive }),
            changes,
            ..Plan::returning(query)
        })
    }

    pub(super) fn insert(
        &self,
        name: &TableName,
        spec: &PartitionSpec,
        overwrite: bool,
        query: Box<Query>,
    ) -> Result<Plan> {
        let (table, query) = (self.catalog.table(name)?, self.query(query)?);
        let (given, wanted) = (columns_of(&query)?.len(), table.columns.len());
        if given != wanted {
            return Err(Error::invalid(format!(
                "{name} has {wanted} column(s), and the query gives {given}"
            )));
        }
        let mut changes = vec![self.catalog.expect(&name.key())];
        let mut directory = table.location.clone();
        let values = partition_values(name, &table, spec)?;
        if !values.is_empty() {
            let partition_name = table.partition_name(&values);
            let key = name.partition_key(&partition_name);
            changes.push(self.catalog.expect(&key));
            directory = match self.catalog.get::<Partition>(&key)? {
                Some(partition) => partition.location,
                None => {
                    let location = table.location.resolve(&partition_name)?;
                    changes
                        .push(catalog::put(key, &Partition { values, location: location.clone() }));
                    location
                }
            };
        }
        changes.push(make_directories(&directory));
        changes.extend(overwrite.then(|| Operation::Clear(directory.clone())));
        let output = table_output(
            &table,
            directory,
            if overwrite { Naming::Hive } else { Naming::Appended },
        );
        Ok(Plan { output: Some(output), changes, ..Plan::returning(query) })
    }
}

pub(super) fn table_output(table: &Table, directory: Path, naming: Naming) -> Output {
    let columns = table.columns.iter().map(|column| (column.name.clone(), column.kind)).collect();
    Output {
        directory,
        shape: Arc::new(FileShape { layout: table.layout.clone(), columns, delimited: true }),
        naming,
    }
}

/// The columns of a table that could hold the query's rows.
pub(super) fn columns_of(query: &LogicalPlan) -> Result<Vec<TableColumn>> {
    let column = |name: &String, data_type: &DataType| {
        let kind = match data_type {
            DataType::Null | DataType::Utf8View => Some(ColumnType::String),
            DataType::UInt64 => Some(ColumnType::BigInt),
            _ => {
                TYPE_NAMES.iter().map(|(_, kind)| *kind).find(|kind| kind.data_type() == *data_type)
            }
        };
        let kind = kind.ok_or_else(|| {
            Error::invalid(format!("column {name} is a {data_type}, which cannot be stored"))
        })?;
        Ok(TableColumn { name: name.clone(), kind, comment: None })
    };
    query.schema().fields().iter().map(|field| column(field.name(), field.data_type())).collect()
}
