//! Statements that make, empty and drop tables and views.

use std::collections::HashSet;

use kerf_client::Uri;
use kerf_protocol::job::JobId;
use kerf_protocol::namenode::Operation;
use kerf_protocol::{Error, Result};
use kerf_scan::Type;

use super::commit::Change;
use super::writes::{Destination, Naming, storable};
use super::{Plan, Planner, exists_already};
use crate::catalog::{self, Table, TableColumn, TableName, View};
use crate::hiveql::{CreateTable, CreateView, PartitionSpec};
use crate::read::FILE_NAME;
use crate::settings;
use crate::storage::{Container, Serde, Storage};

/// What a client that was killed leaves of its session goes after this long.
const SESSION_MS_MAX: u64 = 7 * 24 * 60 * 60 * 1000;

/// Brings a definition into its one form, and refuses one that could not be read.
pub(super) fn checked(mut table: Table) -> Result<Table> {
    if let Some(external) = table.properties.remove("EXTERNAL") {
        table.external = external.eq_ignore_ascii_case("true");
    }
    table.comment = table.properties.remove("comment").or(table.comment);
    if table.properties.get("transactional").is_some_and(|value| value.eq_ignore_ascii_case("true"))
    {
        return Err(Error::invalid(
            "transactional tables are not supported; leave the property out, since each statement is atomic",
        ));
    }
    // Hive's SerDe gives only strings, whatever is declared.
    if (table.storage.container, table.storage.serde) == (Container::Text, Serde::Csv) {
        table.columns.iter_mut().for_each(|column| column.kind = Type::String);
    }
    let mut names = HashSet::from([FILE_NAME]);
    if let Some(twice) = table.all_columns().find(|column| !names.insert(&column.name)) {
        return Err(Error::invalid(format!("Duplicate column name: {}; rename one", twice.name)));
    }
    for column in &table.partitioned_by {
        catalog::checked_name(&column.name)?;
        if column.kind.is_nested() || column.kind == Type::Binary {
            return Err(Error::invalid(format!(
                "the partition column {} cannot be a {}",
                column.name, column.kind
            )));
        }
    }
    table.storage.format(&table.columns, &table.properties).map(|_| table)
}

impl Planner<'_> {
    pub(super) async fn create_table(&self, create: CreateTable) -> Result<Plan> {
        let CreateTable {
            name,
            if_not_exists,
            external,
            temporary,
            columns,
            like,
            comment,
            partitioned_by,
            buckets,
            storage,
            location,
            properties,
            query,
        } = create;
        let (database, name) = (
            self.catalog.database(&name.database)?,
            if temporary { name.in_session(self.session.id) } else { name },
        );
        if self.catalog.get::<Table>(&name.key())?.is_some() {
            return exists_already(if_not_exists, format!("Table {name}"));
        }
        let query = query.map(|query| self.bind(&query)).transpose()?;
        let like = like.map(|like| self.catalog.table_or_view(&like)).transpose()?;
        let mut plan =
            Plan::changing([self.catalog.expect(&catalog::database_key(&name.database))]);
        let location = match location {
            Some(text) if query.is_none() => self.named_location(&text, None, &mut plan).await?,
            Some(text) => self.client.locate(&text, None)?,
            None if temporary => self
                .scratch()?
                .child(&self.session.id.to_string())?
                .child(&name.to_string())?
                .into(),
            None => database.location.child(&name.table)?,
        };
        let container = match self
            .session
            .settings
            .get(settings::FILE_FORMAT)
            .filter(|_| storage.serde.is_none() && storage.container.is_none())
        {
            Some(format) => Container::named(format)?,
            None => Container::Text,
        };
        let usual = Storage { container, ..Storage::default() };
        let mut table = Table {
            columns,
            partitioned_by,
            location,
            external,
            storage: usual,
            buckets,
            comment,
            properties,
            view: None,
        };
        match (like, &query, table.columns.is_empty()) {
            (None, None, false) => {}
            (None, Some(query), true) if table.partitioned_by.is_empty() => {
                table.columns = storable(&query.columns)
            }
            (Some((_, model)), None, true) => {
                // These say how the files are read and written.
                let kept = model.properties.into_iter().filter(|(key, _)| {
                    ["skip.", "serialization.", "orc.", "parquet."]
                        .iter()
                        .any(|start| key.starts_with(start))
                });
                let properties = kept.chain(table.properties).collect();
                table = Table {
                    columns: model.columns,
                    partitioned_by: model.partitioned_by,
                    storage: model.storage,
                    buckets: model.buckets,
                    properties,
                    ..table
                };
            }
            _ => {
                return Err(Error::invalid(
                    "CREATE TABLE takes either columns and partitions, or LIKE, or AS SELECT",
                ));
            }
        }
        let table = checked(Table { storage: table.storage.changed(storage), ..table })?;
        if temporary && !table.partitioned_by.is_empty() {
            return Err(Error::invalid("a temporary table cannot have partitions"));
        }
        plan.summary.left_temporary = temporary;
        plan.add(self.catalog.replace(name.key(), &table));
        plan.add([Change::MakeDirectory(table.location.clone())]);
        if let Some(query) = query {
            // Files that lie there would pass for rows of the query.
            plan.add([Change::ExpectEmpty(table.location.clone())]);
            plan.store(
                query,
                self.shape(&table.storage, &table.columns, &table.properties)?,
                Destination::Directory(table.location),
                Naming::Hive,
            )?;
        }
        Ok(plan)
    }

    /// Hive makes a missing directory, which hides a typing mistake; so do we, and say so.
    pub(super) async fn named_location(
        &self,
        text: &str,
        base: Option<&Uri>,
        plan: &mut Plan,
    ) -> Result<Uri> {
        let location = self.client.locate(text, base)?;
        if let Some(path) = location.in_cluster()
            && self.client.find(path).await?.is_none()
        {
            plan.summary.notices.push(format!("{location} did not exist, and was made empty"));
        }
        Ok(location)
    }

    pub(super) fn create_view(&self, create: CreateView) -> Result<Plan> {
        let CreateView {
            name,
            if_not_exists,
            replace,
            columns: named,
            comment,
            properties,
            query,
            text,
        } = create;
        let database = self.catalog.database(&name.database)?;
        if self.catalog.get::<Table>(&name.key())?.is_some_and(|old| !replace || old.view.is_none())
        {
            return exists_already(if_not_exists, format!("Table {name}"));
        }
        let mut columns = self.bind(&query)?.columns;
        let view = View {
            query: text,
            database: self.session.database.clone(),
            sources: columns.iter().map(|column| column.name.clone()).collect(),
        };
        if !named.is_empty() && named.len() != columns.len() {
            return Err(Error::invalid(format!(
                "the view names {} column(s), and its query gives {}",
                named.len(),
                columns.len()
            )));
        }
        columns.iter_mut().zip(named).for_each(|(column, (name, comment))| {
            *column = TableColumn { name, comment, kind: column.kind.clone() }
        });
        let (location, storage) = (database.location, Storage::default());
        let table = Table {
            columns,
            partitioned_by: Vec::new(),
            location,
            external: true,
            storage,
            buckets: None,
            comment,
            properties,
            view: Some(view),
        };
        let mut plan =
            Plan::changing([self.catalog.expect(&catalog::database_key(&name.database))]);
        plan.add(self.catalog.replace(name.key(), &checked(table)?));
        Ok(plan)
    }

    pub(super) fn drop(
        &self,
        name: &TableName,
        is_view: bool,
        if_exists: bool,
        purge: bool,
    ) -> Result<Plan> {
        let mut plan = Plan::default();
        if if_exists
            && self
                .catalog
                .find_table(name)?
                .is_none_or(|(_, table)| table.view.is_some() != is_view)
        {
            return Ok(plan);
        }
        let (name, table) = self.catalog.table_or_view(name)?;
        if table.view.is_some() != is_view {
            return Err(Error::invalid(format!(
                "to drop {name}, use DROP {}",
                if is_view { "TABLE" } else { "VIEW" }
            )));
        }
        self.drop_table(&mut plan, &name, &table, purge || name.session.is_some()).map(|()| plan)
    }

    pub(super) fn drop_table(
        &self,
        plan: &mut Plan,
        name: &TableName,
        table: &Table,
        purge: bool,
    ) -> Result<()> {
        plan.add(self.catalog.delete(name.key()));
        for (partition_name, partition) in self.catalog.partitions(name, table)? {
            plan.add(self.catalog.delete(name.partition_key(&partition_name)));
            plan.add(
                (!table.external && !partition.location.is_within(&table.location))
                    .then_some(Change::Remove { uri: partition.location, purge }),
            );
        }
        plan.add(
            (!table.partitioned_by.is_empty())
                .then(|| Operation::ExpectNoRecords(name.partitions_prefix())),
        );
        plan.add((!table.external).then(|| Change::Remove { uri: table.location.clone(), purge }));
        Ok(())
    }

    pub(super) fn truncate(&self, name: &TableName, spec: &PartitionSpec) -> Result<Plan> {
        let (name, table) = self.catalog.table(name)?;
        if table.external {
            return Err(Error::invalid(format!(
                "{name} is external, so its files are not kerf's to delete; use `kerf fs -rm`"
            )));
        }
        let mut plan = Plan::changing([self.catalog.expect(&name.key())]);
        plan.add(
            self.matching(&name, &table, spec)?
                .into_iter()
                .map(|(_, partition)| Change::Clear(partition.location)),
        );
        plan.add(table.partitioned_by.is_empty().then_some(Change::Clear(table.location)));
        Ok(plan)
    }

    /// Drops what the session has left, and what the user's sessions of long ago have.
    pub(super) async fn end_session(&self) -> Result<Plan> {
        let (scratch, tables, mut plan) =
            (self.scratch()?, self.catalog.list::<Table>(catalog::TEMPORARY)?, Plan::default());
        let mut sessions = HashSet::from([self.session.id]);
        if self.client.find(&scratch).await?.is_some() {
            let others = self
                .client
                .list(&scratch)
                .await?
                .into_iter()
                .filter_map(|entry| entry.path.name().parse::<JobId>().ok());
            sessions.extend(
                others.filter(|other| other.started_ms() + SESSION_MS_MAX < self.job.started_ms()),
            );
        }
        for session in sessions.iter().map(JobId::to_string) {
            for (key, table) in tables.iter().filter(|(key, _)| key.starts_with(&session)) {
                plan.add(self.catalog.delete(format!("{}{key}/", catalog::TEMPORARY)));
                plan.add((!table.external).then(|| Change::Remove {
                    uri: table.location.clone(),
                    purge: table.location.path.is_within(&scratch),
                }));
            }
            plan.add([Change::Remove { uri: scratch.child(&session)?.into(), purge: true }]);
        }
        Ok(plan)
    }
}
