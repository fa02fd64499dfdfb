//! Statements that change or list databases, tables and partitions.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::LogicalPlanBuilder;
use kerf_protocol::namenode::Operation;
use kerf_protocol::{Error, ErrorKind, Path, Result};
use kerf_scan::ColumnType;

use super::writes::{columns_of, table_output};
use super::{Naming, Plan, Planner, make_directories};
use crate::catalog::{
    self, DEFAULT_DATABASE, Database, Partition, Table, TableColumn, TableName, WAREHOUSE,
};
use crate::failure::explain;
use crate::functions::{convert, type_name};
use crate::hiveql::{CreateTable, PartitionSpec};

impl Planner<'_> {
    pub(super) fn create_database(
        &self,
        name: &str,
        if_not_exists: bool,
        comment: Option<String>,
        location: Option<String>,
    ) -> Result<Plan> {
        if self.catalog.find_database(name)?.is_some() {
            return exists_already(if_not_exists, format!("Database {name}"));
        }
        let location =
            self.client.resolve(&location.unwrap_or(format!("{WAREHOUSE}/{name}.db")))?;
        let key = catalog::database_key(name);
        Ok(Plan::changing(vec![
            self.catalog.expect(&key),
            make_directories(&location),
            catalog::put(key, &Database { location, comment }),
        ]))
    }

    pub(super) async fn drop_database(
        &self,
        name: &str,
        if_exists: bool,
        cascade: bool,
    ) -> Result<Plan> {
        if name == DEFAULT_DATABASE {
            return Err(Error::invalid("the default database cannot be dropped"));
        }
        if if_exists && self.catalog.find_database(name)?.is_none() {
            return Ok(Plan::default());
        }
        let Database { location, .. } = self.catalog.database(name)?;
        let key = catalog::database_key(name);
        let mut plan =
            Plan::changing(vec![self.catalog.expect(&key), Operation::DeleteRecord(key)]);
        for (table, _) in self.catalog.list::<Table>(&catalog::tables_prefix(name))? {
            if !cascade {
                return Err(Error::invalid(format!(
                    "Database {name} is not empty; drop its tables, or add CASCADE"
                )));
            }
            plan.changes.extend(
                self.drop_table(&TableName { database: name.to_owned(), table }, false)?.changes,
            );
        }
        plan.changes.push(Operation::ExpectNoRecords(catalog::tables_prefix(name)));

        // What else lies in the directory is an external table's, or nobody's that we know.
        let is_dropped = |path: &Path| {
            plan.changes
                .iter()
                .any(|change| matches!(change, Operation::Trash { path: gone, .. } if gone == path))
        };
        if self.client.find(&location).await?.is_some_and(|status| status.is_directory) {
            match self.client.list(&location).await?.iter().all(|entry| is_dropped(&entry.path)) {
                true => plan.changes.push(Operation::Delete {
                    path: location,
                    recursive: false,
                    missing_ok: true,
                }),
                false => plan
                    .notices
                    .push(format!("{location} was kept, since it holds more than managed tables")),
            }
        }
        Ok(plan)
    }

    pub(super) async fn create_table(&self, create: CreateTable) -> Result<Plan> {
        let CreateTable {
            name,
            if_not_exists,
            external,
            columns,
            comment,
            partitioned_by,
            layout,
            location,
            properties,
            query,
        } = create;
        let database = self.catalog.database(&name.database)?;
        if self.catalog.get::<Table>(&name.key())?.is_some() {
            return exists_already(if_not_exists, format!("Table {name}"));
        }
        let query = query.map(|query| self.query(query)).transpose()?;
        let columns = match &query {
            Some(query) if columns.is_empty() && partitioned_by.is_empty() => columns_of(query)?,
            None if !columns.is_empty() => columns,
            _ => {
                return Err(Error::invalid(
                    "CREATE TABLE takes either columns and partitions, or AS SELECT",
                ));
            }
        };
        let mut names = HashSet::new();
        if let Some(twice) =
            columns.iter().chain(&partitioned_by).find(|column| !names.insert(&column.name))
        {
            return Err(Error::invalid(format!(
                "Duplicate column name: {}; rename one",
                twice.name
            )));
        }
        let mut plan = Plan::default();
        let location = match location {
            Some(text) if query.is_none() => self.named_location(&text, &mut plan).await?,
            Some(text) => self.client.resolve(&text)?,
            None => database.location.child(&name.table)?,
        };
        let table =
            Table { columns, partitioned_by, location, external, layout, comment, properties };
        plan.changes = vec![
            self.catalog.expect(&catalog::database_key(&name.database)),
            self.catalog.expect(&name.key()),
            catalog::put(name.key(), &table),
            make_directories(&table.location),
        ];
        if query.is_some() {
            // This fails if the directory holds files, which would otherwise pass for rows of the query.
            let path = table.location.clone();
            plan.changes.extend([
                Operation::Delete { path, recursive: false, missing_ok: false },
                make_directories(&table.location),
            ]);
            plan.output = Some(table_output(&table, table.location.clone(), Naming::Hive));
        }
        Ok(Plan { query, ..plan })
    }

    /// Hive makes a missing directory, which hides a typing mistake; so do we, and say so.
    async fn named_location(&self, text: &str, plan: &mut Plan) -> Result<Path> {
        let location = self.client.resolve(text)?;
        if self.client.find(&location).await?.is_none() {
            plan.notices.push(format!("{location} did not exist, and was made empty"));
        }
        Ok(location)
    }

    pub(super) fn drop_table(&self, name: &TableName, if_exists: bool) -> Result<Plan> {
        if if_exists && self.catalog.get::<Table>(&name.key())?.is_none() {
            return Ok(Plan::default());
        }
        let table = self.catalog.table(name)?;
        let mut changes =
            vec![self.catalog.expect(&name.key()), Operation::DeleteRecord(name.key())];
        for (partition_name, partition) in self.catalog.list(&name.partitions_prefix())? {
            changes.extend(self.drop_partition(
                name.partition_key(&partition_name),
                &table,
                partition,
            ));
        }
        changes.push(Operation::ExpectNoRecords(name.partitions_prefix()));
        changes.extend(delete_if_managed(&table, table.location.clone()));
        Ok(Plan::changing(changes))
    }

    fn drop_partition(&self, key: String, table: &Table, partition: Partition) -> Vec<Operation> {
        let records = [self.catalog.expect(&key), Operation::DeleteRecord(key)];
        records.into_iter().chain(delete_if_managed(table, partition.location)).collect()
    }

    pub(super) async fn add_partitions(
        &self,
        name: &TableName,
        if_not_exists: bool,
        partitions: Vec<(PartitionSpec, Option<String>)>,
    ) -> Result<Plan> {
        let table = self.catalog.table(name)?;
        let (mut plan, mut added) =
            (Plan::changing(vec![self.catalog.expect(&name.key())]), HashSet::new());
        for (spec, location) in partitions {
            let values = partition_values(name, &table, &spec)?;
            let partition_name = table.partition_name(&values);
            let key = name.partition_key(&partition_name);
            if self.catalog.get::<Partition>(&key)?.is_some() || !added.insert(key.clone()) {
                exists_already(if_not_exists, format!("Partition {partition_name} of {name}"))?;
                continue;
            }
            let location = match location {
                Some(text) => {
                    self.named_location(
                        table.location.resolve(self.client.without_authority(&text))?.as_str(),
                        &mut plan,
                    )
                    .await?
                }
                None => table.location.resolve(&partition_name)?,
            };
            plan.changes.extend([
                self.catalog.expect(&key),
                make_directories(&location),
                catalog::put(key, &Partition { values, location }),
            ]);
        }
        Ok(plan)
    }

    /// A spec that leaves columns out names every partition that agrees with the rest.
    pub(super) fn drop_partitions(
        &self,
        name: &TableName,
        if_exists: bool,
        specs: &[PartitionSpec],
    ) -> Result<Plan> {
        let table = self.catalog.table(name)?;
        let mut left: Vec<(String, Partition)> = self.catalog.list(&name.partitions_prefix())?;
        let mut plan = Plan::changing(vec![self.catalog.expect(&name.key())]);
        for spec in specs {
            let (wanted, before) = (placed_values(name, &table, spec)?, left.len());
            let agrees = |(_, partition): &mut (String, Partition)| {
                wanted.iter().all(|(place, value)| partition.values[*place] == *value)
            };
            for (partition_name, partition) in left.extract_if(.., agrees) {
                plan.changes.extend(self.drop_partition(
                    name.partition_key(&partition_name),
                    &table,
                    partition,
                ));
            }
            // Hive's default is not to fail here.
            if left.len() == before && !if_exists {
                plan.notices.push(format!("{name} has no partition with {spec:?}"));
            }
        }
        Ok(plan)
    }

    pub(super) fn show_databases(&self) -> Result<Plan> {
        let created =
            self.catalog.list::<Database>(catalog::DATABASES)?.into_iter().map(|(name, _)| name);
        listing("database_name", created.chain([DEFAULT_DATABASE.to_owned()]))
    }

    pub(super) fn show_tables(&self, database: &str) -> Result<Plan> {
        self.catalog.database(database)?;
        listing(
            "tab_name",
            self.catalog
                .list::<Table>(&catalog::tables_prefix(database))?
                .into_iter()
                .map(|(name, _)| name),
        )
    }

    pub(super) fn show_partitions(&self, name: &TableName) -> Result<Plan> {
        self.catalog.table(name)?;
        listing(
            "partition",
            self.catalog
                .list::<Partition>(&name.partitions_prefix())?
                .into_iter()
                .map(|(name, _)| name),
        )
    }
}

fn exists_already(allowed: bool, what: String) -> Result<Plan> {
    match allowed {
        true => Ok(Plan::default()),
        false => Err(Error::new(
            ErrorKind::Exists,
            format!("{what} already exists; drop it, or add IF NOT EXISTS"),
        )),
    }
}

fn delete_if_managed(table: &Table, path: Path) -> Option<Operation> {
    (!table.external).then_some(Operation::Trash { path, missing_ok: true })
}

fn listing(column: &str, names: impl Iterator<Item = String>) -> Result<Plan> {
    let mut names: Vec<String> = names.collect();
    names.sort();
    let plan = || {
        let batch =
            RecordBatch::try_from_iter([(column, Arc::new(StringArray::from(names)) as ArrayRef)])?;
        let table = MemTable::try_new(batch.schema(), vec![vec![batch]])?;
        LogicalPlanBuilder::scan("catalog", provider_as_source(Arc::new(table)), None)?.build()
    };
    plan().map(Plan::returning).map_err(|error| explain(&error))
}

/// A value for each of the table's partition columns, in their order.
pub(super) fn partition_values(
    name: &TableName,
    table: &Table,
    spec: &PartitionSpec,
) -> Result<Vec<String>> {
    let mut placed = placed_values(name, table, spec)?;
    placed.sort();
    if !placed.iter().map(|(place, _)| *place).eq(0..table.partitioned_by.len()) {
        let columns: Vec<String> =
            table.partitioned_by.iter().map(|column| format!("{}=...", column.name)).collect();
        return Err(Error::invalid(format!(
            "{name} is partitioned; name one with PARTITION ({})",
            columns.join(", ")
        )));
    }
    Ok(placed.into_iter().map(|(_, value)| value).collect())
}

/// Each value in its one spelling, so that `01` and `1` name the same INT partition.
fn placed_values(
    name: &TableName,
    table: &Table,
    spec: &PartitionSpec,
) -> Result<Vec<(usize, String)>> {
    let place = |(column, value): &(String, String)| {
        let place = table.partitioned_by.iter().position(|known| known.name == *column);
        let place = place.ok_or_else(|| {
            Error::invalid(format!("{column} is not a partition column of {name}"))
        })?;
        let TableColumn { kind, .. } = table.partitioned_by[place];
        let typed =
            convert(&(Arc::new(StringArray::from(vec![value.as_str()])) as ArrayRef), kind)?;
        if typed.is_null(0)
            || kind == ColumnType::Boolean
            || typed.data_type().is_integer() && value.contains('.')
        {
            return Err(Error::invalid(format!(
                "{value:?} cannot name a partition by {column}, a {}",
                type_name(kind)
            )));
        }
        Ok((place, convert(&typed, ColumnType::String)?.as_string::<i32>().value(0).to_owned()))
    };
    spec.iter().map(place).collect()
}
