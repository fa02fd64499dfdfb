//! Statements that store the rows of a query, and the names that their files get.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use kerf_client::{Client, Uri, WriteOptions};
use kerf_protocol::job::JobId;
use kerf_protocol::namenode::Content;
use kerf_protocol::{Error, LeaseId, Result};
use kerf_scan::{Syntax, Type};

use super::commit::{Change, Source};
use super::partitions::placed_values;
use super::{Plan, Planner};
use crate::bind::{BoundQuery, Value};
use crate::catalog::{self, Catalog, Partition, Table, TableColumn, TableName};
use crate::compression::Compression;
use crate::failure::Explained;
use crate::functions::convert::{impossible, is_possible};
use crate::hiveql::{Insert, PartitionSpec, Properties, Target};
use crate::settings;
use crate::storage::{Format, Storage};
use crate::write::{FileShape, Packing, Written};

pub(super) struct Output {
    pub shape: Arc<FileShape>,
    pub destination: Destination,
    pub naming: Naming,
}

pub(super) enum Destination {
    Directory(Uri),
    /// The rows choose the values that are `None`.
    Partitions {
        name: TableName,
        table: Box<Table>,
        values: Vec<Option<String>>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Naming {
    /// `part-00000` and `_SUCCESS`
    Hadoop,
    /// `000000_0`, in a directory that is new or cleared.
    Hive,
    /// After the files that are there, and unlike any other job's.
    Appended,
}

impl Planner<'_> {
    pub(super) fn insert(&self, inserts: Vec<Insert>) -> Result<Plan> {
        let mut plan = Plan::default();
        for Insert { target, overwrite, query } in inserts {
            let query = self.bind(&query)?;
            match target {
                Target::Directory { path, is_local, storage } => {
                    self.overwrite_directory(&mut plan, path, is_local, &storage, query)?
                }
                Target::Table { name, partition, if_not_exists, columns } => {
                    let (name, table) = self.catalog.table(&name)?;
                    let values = given_values(&name, &table, &partition)?;
                    let query = self.arranged(query, &name, &table, &values, &columns)?;
                    plan.add([self.catalog.expect(&name.key())]);
                    let fixed =
                        values.into_iter().collect::<Option<Vec<_>>>().filter(|_| if_not_exists);
                    let exists = fixed.map(|fixed| {
                        self.catalog
                            .get::<Partition>(&name.partition_key(&table.partition_name(&fixed)))
                    });
                    if exists.transpose()?.flatten().is_none() {
                        let Output { shape, destination, naming } =
                            self.table_output(&mut plan, name, table, &partition, overwrite)?;
                        plan.store(query, FileShape::clone(&shape), destination, naming)?;
                    }
                }
            }
        }
        Ok(plan)
    }

    /// Adds to the plan what makes the place ready.
    pub(super) fn table_output(
        &self,
        plan: &mut Plan,
        name: TableName,
        table: Table,
        spec: &PartitionSpec,
        overwrite: bool,
    ) -> Result<Output> {
        let (values, naming) = (
            given_values(&name, &table, spec)?,
            if overwrite { Naming::Hive } else { Naming::Appended },
        );
        let Some(fixed) = values.iter().cloned().collect::<Option<Vec<_>>>() else {
            let chosen = table
                .partitioned_by
                .iter()
                .zip(&values)
                .filter(|(_, value)| value.is_none())
                .map(|(column, _)| column.clone())
                .collect();
            let shape = FileShape {
                partitioned_by: chosen,
                ..self.shape(&table.storage, &table.columns, &table.properties)?
            };
            return Ok(Output {
                shape: shape.into(),
                destination: Destination::Partitions { name, table: table.into(), values },
                naming,
            });
        };
        let Partition { location, storage, .. } =
            open_partition(&self.catalog, &mut plan.changes, &name, &table, fixed, overwrite)?;
        let shape = self.shape(
            storage.as_ref().unwrap_or(&table.storage),
            &table.columns,
            &table.properties,
        )?;
        Ok(Output { shape: shape.into(), destination: Destination::Directory(location), naming })
    }

    fn overwrite_directory(
        &self,
        plan: &mut Plan,
        path: String,
        is_local: bool,
        storage: &Storage,
        query: BoundQuery,
    ) -> Result<()> {
        let directory = match is_local {
            true => {
                let staged = self
                    .scratch()?
                    .child(&self.session.id.to_string())?
                    .child(&format!("{}_{}", self.job, plan.outputs.len()))?;
                plan.summary.downloads.push((staged.clone(), path));
                plan.summary.left_temporary = true;
                staged.into()
            }
            false => self.client.locate(&path, None)?,
        };
        let mut shape = self.shape(storage, &storable(&query.columns), &Properties::new())?;
        // A lone column is a whole line, as in a cleaned log.
        if let (Format::Text(layout), [_]) = (&mut shape.format, &query.columns[..])
            && let Syntax::Delimited(delimited) = &mut layout.syntax
        {
            delimited.rest_field = Some(0);
        }
        plan.add([Change::Clear(directory.clone())]);
        plan.store(query, shape, Destination::Directory(directory), Naming::Hive)
    }

    /// The query's columns in the table's order, with NULL for those that a column list leaves out.
    fn arranged(
        &self,
        query: BoundQuery,
        name: &TableName,
        table: &Table,
        values: &[Option<String>],
        listed: &[String],
    ) -> Result<BoundQuery> {
        let chosen = table
            .partitioned_by
            .iter()
            .zip(values)
            .filter(|(_, value)| value.is_none())
            .map(|(column, _)| column);
        let wanted: Vec<_> = table.columns.iter().chain(chosen).collect();
        let (given, count) =
            (query.columns.len(), if listed.is_empty() { wanted.len() } else { listed.len() });
        if given != count {
            return Err(Error::invalid(format!(
                "{name} has {count} column(s), and the query gives {given}"
            )));
        } else if listed.is_empty() {
            return Ok(query);
        }
        let is_bad = |(place, given): &(usize, &String)| {
            listed[..*place].contains(given) || wanted.iter().all(|column| column.name != **given)
        };
        if let Some((_, bad)) = listed.iter().enumerate().find(is_bad) {
            return Err(Error::invalid(format!(
                "{bad} is listed twice, or is no column of {name}"
            )));
        }
        let (sources, null) = (query.plan.schema().columns(), Value::null(&Type::Void)?);
        let column = |(place, column): (usize, &&TableColumn)| {
            let source = listed.iter().position(|given| *given == column.name);
            let value = source.map_or(null.clone(), |source| {
                Value::new(
                    Expr::Column(sources[source].clone()),
                    query.columns[source].kind.clone(),
                )
            });
            (
                value.expr.alias(format!("column {place}")),
                TableColumn::new(&column.name, value.kind),
            )
        };
        let (exprs, columns): (Vec<_>, _) = wanted.iter().enumerate().map(column).unzip();
        Ok(BoundQuery {
            plan: LogicalPlanBuilder::from(query.plan)
                .project(exprs)
                .and_then(LogicalPlanBuilder::build)
                .explained()?,
            columns,
            ..query
        })
    }

    pub(super) fn shape(
        &self,
        storage: &Storage,
        columns: &[TableColumn],
        properties: &Properties,
    ) -> Result<FileShape> {
        let format = storage.format(columns, properties)?;
        let setting = |keys: &[&str]| {
            [properties, &storage.properties, &self.session.settings]
                .into_iter()
                .find_map(|from| keys.iter().find_map(|key| from.get(*key)))
        };
        let packing =
            |name: Option<&String>, usual| match name.map(|name| name.to_lowercase()).as_deref() {
                None => Ok(Some(usual)),
                Some("none" | "uncompressed") => Ok(Packing::None),
                Some("zlib") => Ok(Some(Compression::Gzip)),
                Some(name) => Compression::of_codec(name).map(Some),
            };
        let packing = match format {
            Format::Parquet => packing(setting(&settings::PARQUET_CODEC), Compression::Snappy)?,
            Format::Orc => packing(setting(&settings::ORC_CODEC), Compression::Gzip)?,
            Format::Text(_)
                if settings::flag(self.session, settings::COMPRESS_OUTPUT) == Some(true) =>
            {
                packing(setting(&settings::OUTPUT_CODEC), Compression::Deflate)?
            }
            Format::Text(_) => None,
        };
        Ok(FileShape {
            output: 0,
            format,
            packing,
            given: Vec::new(),
            columns: columns.to_vec(),
            partitioned_by: Vec::new(),
            zone: self.zone,
        })
    }
}

/// The columns of a table that could hold such rows.
pub(super) fn storable(columns: &[TableColumn]) -> Vec<TableColumn> {
    fn stored(kind: &Type) -> Type {
        match kind {
            Type::Void | Type::Months | Type::Duration => Type::String,
            Type::Array(item) => Type::array(stored(item)),
            Type::Map(key, value) => Type::map(stored(key), stored(value)),
            Type::Struct(fields) => Type::Struct(
                fields.iter().map(|(name, kind)| (name.clone(), stored(kind))).collect(),
            ),
            other => other.clone(),
        }
    }
    columns.iter().map(|column| TableColumn::new(&column.name, stored(&column.kind))).collect()
}

/// One for each of the table's partition columns. Without a spec, the rows choose all.
fn given_values(
    name: &TableName,
    table: &Table,
    spec: &PartitionSpec,
) -> Result<Vec<Option<String>>> {
    let mut values = vec![None; table.partitioned_by.len()];
    for (place, value) in placed_values(name, table, spec)? {
        values[place] = value;
    }
    match spec.is_empty() || spec.len() == values.len() {
        true => Ok(values),
        false => Err(Error::invalid(format!(
            "{name} has {} partition column(s); name them all in PARTITION (...)",
            values.len()
        ))),
    }
}

/// Makes a partition, or a table without any, ready for files. New files in an old partition
/// must be of its own format; with `overwrite` it takes the table's.
pub(super) fn open_partition(
    catalog: &Catalog,
    changes: &mut Vec<Change>,
    name: &TableName,
    table: &Table,
    values: Vec<String>,
    overwrite: bool,
) -> Result<Partition> {
    let (key, mut partition) =
        (name.partition_key(&table.partition_name(&values)), table.partition(values)?);
    if !partition.values.is_empty() {
        let old = catalog.get::<Partition>(&key)?;
        let is_changed = old.as_ref().is_none_or(|old| overwrite && old.storage.is_some());
        partition = old.map_or(partition, |old| Partition {
            storage: old.storage.filter(|_| !overwrite),
            ..old
        });
        changes.extend(
            catalog
                .replace(key, &partition)
                .into_iter()
                .take(1 + usize::from(is_changed))
                .map(Change::from),
        );
    }
    changes.push(if overwrite {
        Change::Clear(partition.location.clone())
    } else {
        Change::MakeDirectory(partition.location.clone())
    });
    Ok(partition)
}

impl Plan {
    pub(super) fn store(
        &mut self,
        query: BoundQuery,
        shape: FileShape,
        destination: Destination,
        naming: Naming,
    ) -> Result<()> {
        let given: Vec<_> = query.columns.into_iter().map(|column| column.kind).collect();
        if let Some((from, column)) = given
            .iter()
            .zip(shape.columns.iter().chain(&shape.partitioned_by))
            .find(|(from, column)| !is_possible(from, &column.kind))
        {
            return Err(impossible(from, &column.kind).about(format!("column {}", column.name)));
        }
        if let Format::Text(layout) = &shape.format {
            crate::text::file_rows(&[], &[], &layout.syntax)?;
        }
        self.queries.push(query.plan);
        self.outputs.push(Output {
            shape: Arc::new(FileShape { output: self.outputs.len(), given, ..shape }),
            destination,
            naming,
        });
        Ok(())
    }

    /// Puts the files in their directories, and makes the partitions that their rows chose.
    pub(super) async fn filed(
        &self,
        client: &Client,
        job: JobId,
        lease: LeaseId,
        mut written: Vec<Written>,
    ) -> Result<Vec<Change>> {
        written.sort_by_key(|file| file.partition);
        let empty =
            Content { replication: WriteOptions::default().replication, blocks: Vec::new() };
        let (mut changes, mut files) = (Vec::new(), Vec::new());
        for (place, Output { shape, destination, naming }) in self.outputs.iter().enumerate() {
            let mut by_values = BTreeMap::<_, Vec<_>>::new();
            written
                .extract_if(.., |file| file.output == place)
                .for_each(|file| by_values.entry(file.values).or_default().push(file.content));
            let directories = match destination {
                Destination::Directory(directory) => {
                    vec![(directory.clone(), by_values.into_values().flatten().collect::<Vec<_>>())]
                }
                Destination::Partitions { name, table, values } => {
                    let whole = |chosen: Vec<String>| {
                        let mut chosen = chosen.into_iter();
                        Vec::from_iter(
                            values
                                .iter()
                                .filter_map(|fixed| fixed.clone().or_else(|| chosen.next())),
                        )
                    };
                    let partitions: Vec<_> = by_values
                        .into_iter()
                        .map(|(chosen, contents)| (whole(chosen), contents))
                        .collect();
                    let keys = BTreeSet::from_iter(
                        partitions
                            .iter()
                            .map(|(values, _)| name.partition_key(&table.partition_name(values))),
                    );
                    let records = client.records(keys.iter().cloned().collect()).await?;
                    let catalog = Catalog::new(&records, &keys, job);
                    let open = |(values, contents)| {
                        let partition = open_partition(
                            &catalog,
                            &mut changes,
                            name,
                            table,
                            values,
                            *naming == Naming::Hive,
                        )?;
                        let partition_name = table.partition_name(&partition.values);
                        if partition.storage.is_some() {
                            return Err(Error::invalid(format!(
                                "{partition_name} of {name} has a format of its own; name it in PARTITION (...), or overwrite it"
                            )));
                        }
                        // A query that is starting finds out by this that it saw only some of the partitions.
                        changes.push(
                            catalog::put(name.partition_key(&partition_name), &partition).into(),
                        );
                        Ok((partition.location, contents))
                    };
                    partitions.into_iter().map(open).collect::<Result<_>>()?
                }
            };
            let is_text = matches!(shape.format, Format::Text(_));
            for (directory, contents) in directories {
                let extension = shape
                    .packing
                    .filter(|_| is_text && !contents.is_empty())
                    .map(|codec| format!(".{}", codec.extension()))
                    .unwrap_or_default();
                let name = |number: usize| match naming {
                    Naming::Hadoop => format!("part-{number:05}{extension}"),
                    Naming::Hive => format!("{number:06}_0{extension}"),
                    Naming::Appended => format!("{job}_{place}_{number:06}{extension}"),
                };
                // Scripts read `DIRECTORY/*`, which must match something.
                let filler = (contents.is_empty() && is_text && *naming != Naming::Appended)
                    .then(|| empty.clone());
                let marker =
                    (*naming == Naming::Hadoop).then(|| ("_SUCCESS".to_owned(), empty.clone()));
                let named = (0..).map(name).zip(contents.into_iter().chain(filler)).chain(marker);
                files.extend(named.map(|(name, content)| Change::Add {
                    directory: directory.clone(),
                    name,
                    source: Source::Blocks(lease, content),
                }));
            }
        }
        Ok([changes, files].concat())
    }
}
