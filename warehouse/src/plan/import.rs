//! The place of an import's rows. The client plans it to learn the form of the files, and the
//! coordinator again to commit them.

use std::collections::BTreeSet;

use kerf_client::{Client, Uri};
use kerf_protocol::import::{Existing, Import, SavedJobChange, Target, saved_jobs_prefix};
use kerf_protocol::job::JobId;
use kerf_protocol::namenode::Operation;
use kerf_protocol::{Error, ErrorKind, Result, wire};
use kerf_scan::{Delimited, Layout, Syntax};

use super::commit::{Change, Source};
use super::writes::{Destination, Output};
use super::{Plan, Planner};
use crate::catalog::{self, Catalog, Partition, Table, TableName};
use crate::hiveql::{self, PartitionTerm, Statement};
use crate::storage::Format;
use crate::write::FileShape;

impl Planner<'_> {
    pub(super) async fn import(&self, import: &Import) -> Result<Plan> {
        let mut plan = match &import.target {
            None => Plan::default(),
            Some(Target::Directory { path, existing, extension, companions }) => {
                let directory = self.client.locate(path, None)?;
                let mut plan = self.open_directory(&directory, *existing).await?;
                let name = |number: usize| match existing {
                    Existing::Append => format!("part-m-{}-{number:05}{extension}", self.job),
                    Existing::Refuse | Existing::Replace => {
                        format!("part-m-{number:05}{extension}")
                    }
                };
                let files = (0..)
                    .map(name)
                    .zip(import.files.iter().map(|file| file.content.clone()))
                    .chain(companions.clone());
                plan.add(files.map(|(name, content)| Change::Add {
                    directory: directory.clone(),
                    name,
                    source: Source::Blocks(import.lease, content),
                }));
                plan
            }
            Some(Target::Table { name, partition, overwrite, replaced_directory, definition }) => {
                let (mut plan, name, table) =
                    self.table_for_import(name, definition.as_deref()).await?;
                let term = |(column, value): &(String, String)| PartitionTerm {
                    column: column.to_lowercase(),
                    test: Some(("=", value.clone())),
                };
                let mut spec: Vec<_> = partition.iter().map(term).collect();
                let others = table
                    .partitioned_by
                    .iter()
                    .filter(|column| spec.iter().all(|term| term.column != column.name));
                spec.extend(Vec::from_iter(
                    others.map(|column| PartitionTerm { column: column.name.clone(), test: None }),
                ));
                let own = self
                    .table_output(&mut Plan::default(), name.clone(), table.clone(), &spec, false)?
                    .destination;
                let replaced = replaced_directory
                    .as_ref()
                    .map(|path| self.client.locate(path, None))
                    .transpose()?;
                let overwrite = *overwrite
                    || matches!(own, Destination::Directory(own) if Some(&own) == replaced.as_ref());
                let output = self.table_output(&mut plan, name, table, &spec, overwrite)?;
                if !import.shape.is_empty() && import.shape != wire::encode(&output.shape) {
                    return Err(Error::invalid(
                        "the table was altered during the import; run it again",
                    ));
                }
                plan.outputs.push(output);
                plan
            }
        };
        if let Some(SavedJobChange { name, version, value }) = &import.saved_job {
            let key = format!("{}{name}", saved_jobs_prefix(&self.client.user().name));
            match self.client.record(&key).await?.map(|record| record.version) {
                now if now == *version => {
                    plan.add([Operation::ExpectRecord { key: key.clone(), version: *version }])
                }
                _ if version.is_none() => {
                    return Err(Error::new(
                        ErrorKind::Exists,
                        format!("the job {name} already exists; delete it first"),
                    ));
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "the job {name} ran or changed meanwhile, so this run is dropped"
                    )));
                }
            }
            plan.add([value.clone().map_or(Operation::DeleteRecord(key.clone()), |value| {
                Operation::PutRecord { key, value, private: true }
            })]);
        }
        plan.summary.rows_written = import.files.iter().map(|file| file.rows).sum();
        Ok(plan)
    }

    async fn open_directory(&self, directory: &Uri, existing: Existing) -> Result<Plan> {
        let mut plan = Plan::changing([Change::MakeDirectory(directory.clone())]);
        match (existing, directory.in_cluster()) {
            (Existing::Append, _) => {}
            (Existing::Replace, _) => plan.add([Change::Clear(directory.clone())]),
            (Existing::Refuse, Some(path)) if self.client.find(path).await?.is_some() => {
                return Err(Error::invalid(format!(
                    "Output directory {path} already exists; add --delete-target-dir or --append"
                )));
            }
            (Existing::Refuse, _) => plan.add([Change::ExpectEmpty(directory.clone())]),
        }
        Ok(plan)
    }

    async fn table_for_import(
        &self,
        name: &str,
        definition: Option<&str>,
    ) -> Result<(Plan, TableName, Table)> {
        let name = TableName::parse(name, &self.session.database)?;
        self.catalog.need_tables(std::slice::from_ref(&name))?;
        if let Some(Statement::CreateTable(create)) = definition
            .map(|text| hiveql::parse(text, &self.session.database))
            .transpose()?
            .map(|parsed| parsed.tree)
        {
            let plan = self.create_table(*create).await?;
            let made = plan.changes.iter().find_map(|change| match change {
                Change::Cluster(Operation::PutRecord { key, value, .. }) if *key == name.key() => {
                    Some(<Table as catalog::Entry>::FORMAT.decode(value))
                }
                _ => None,
            });
            if let Some(table) = made.transpose()? {
                return Ok((plan, name, table));
            }
        }
        self.catalog
            .table(&name)
            .map(|(name, table)| (Plan::changing([self.catalog.expect(&name.key())]), name, table))
    }
}

impl Plan {
    /// Of the one output.
    pub(crate) fn shape(&self) -> Option<&FileShape> {
        self.outputs.first().map(|Output { shape, .. }| &**shape)
    }
}

/// A table, or one of its partitions, as a source of rows.
pub struct TableAt {
    /// What follows FROM in a query of its rows.
    pub from: String,
    pub columns: Vec<String>,
    pub partition_columns: Vec<String>,
    /// Its delimiter and its NULL, if its files are no more than that.
    pub plain: Option<(u8, String)>,
}

impl TableAt {
    pub async fn named(
        client: &Client,
        name: &str,
        partition: &[(String, String)],
    ) -> Result<Self> {
        let (name, session) = (TableName::parse(name, catalog::DEFAULT_DATABASE)?, JobId::draw());
        let prefixes = BTreeSet::from_iter(Catalog::prefixes(&name, session).into_iter().take(3));
        let records = client.records(prefixes.iter().cloned().collect()).await?;
        Ok(Self::new(
            &name,
            &Catalog::new(&records, &prefixes, session).table_or_view(&name)?.1,
            partition,
        ))
    }

    /// Those whose files lie in the directory.
    pub async fn all_in(client: &Client, directory: &Uri) -> Result<Vec<Self>> {
        let (prefixes, mut found) = (BTreeSet::from([String::new()]), Vec::new());
        let records = client.records(vec![catalog::TABLES.to_owned()]).await?;
        for (key, table) in
            Catalog::new(&records, &prefixes, JobId::draw()).list::<Table>(catalog::TABLES)?
        {
            if table.view.is_some() || !directory.is_within(&table.location) {
                continue;
            }
            let name = TableName::parse(&key.replace('/', "."), catalog::DEFAULT_DATABASE)?;
            let records = client.records(vec![name.partitions_prefix()]).await?;
            let partitions =
                Catalog::new(&records, &prefixes, JobId::draw()).partitions(&name, &table)?;
            let whole =
                (table.location == *directory).then(|| table.partition(Vec::new())).transpose()?;
            for Partition { values, storage, .. } in partitions
                .into_iter()
                .map(|(_, partition)| partition)
                .filter(|partition| partition.location == *directory)
                .chain(whole)
            {
                let plain = match storage
                    .as_ref()
                    .unwrap_or(&table.storage)
                    .format(&table.columns, &table.properties)?
                {
                    Format::Text(Layout {
                        syntax:
                            Syntax::Delimited(Delimited {
                                field,
                                escape: None,
                                rest_field: None,
                                null_marker,
                                ..
                            }),
                        header_lines: 0,
                        footer_lines: 0,
                        encoding: None,
                    }) if field.len() == 1
                        && values.len() == table.partitioned_by.len()
                        && table.columns.iter().all(|column| {
                            !column.kind.is_nested() && column.kind != kerf_scan::Type::Binary
                        }) =>
                    {
                        Some((field[0], null_marker))
                    }
                    _ => None,
                };
                let partition = Vec::from_iter(
                    table.partitioned_by.iter().map(|column| column.name.clone()).zip(values),
                );
                found.push(Self { plain, ..Self::new(&name, &table, &partition) });
            }
        }
        Ok(found)
    }

    fn new(name: &TableName, table: &Table, partition: &[(String, String)]) -> Self {
        let tests = partition.iter().map(|(column, value)| {
            format!(" AND {} = {}", hiveql::quoted(column), hiveql::string(value))
        });
        let names = |columns: &[catalog::TableColumn]| {
            columns.iter().map(|column| column.name.clone()).collect()
        };
        Self {
            from: format!("`{name}` WHERE true{}", String::from_iter(tests)),
            columns: names(&table.columns),
            partition_columns: names(&table.partitioned_by),
            plain: None,
        }
    }
}
