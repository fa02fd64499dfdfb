//! Statements that add, drop and find partitions.

use std::collections::HashSet;

use chrono_tz::Tz;
use datafusion::arrow::array::{Array, AsArray, make_comparator};
use futures::{StreamExt, TryStreamExt, stream};
use kerf_client::Uri;
use kerf_protocol::{Error, ErrorKind, Result};
use kerf_scan::Type;
use percent_encoding::percent_decode_str;

use super::commit::Change;
use super::{Plan, Planner, exists_already};
use crate::catalog::{NULL_PARTITION, Partition, Table, TableColumn, TableName};
use crate::failure::Explained;
use crate::functions::convert;
use crate::hiveql::{PartitionSpec, PartitionTerm};
use crate::read::{StoredTable, partition_column};

const LISTINGS_AT_ONCE: usize = 64;

/// In its one spelling, so that `01` and `1` name the same INT partition.
fn spelled(value: &String, column: &TableColumn) -> Result<String> {
    let typed = partition_column([value], &column.kind)?;
    let text = convert(&typed, &column.kind, &Type::String, Tz::UTC)?;
    match text.as_string::<i32>().value(0) {
        _ if value == NULL_PARTITION => Ok(value.clone()),
        text if typed.is_valid(0)
            && !(column.kind.is_integer() && value.contains('.'))
            && !text.is_empty() =>
        {
            Ok(text.to_owned())
        }
        _ => Err(Error::invalid(format!(
            "{value:?} cannot name a partition by {}, a {}",
            column.name, column.kind
        ))),
    }
}

fn place_of(name: &TableName, table: &Table, term: &PartitionTerm) -> Result<usize> {
    let place = table.partitioned_by.iter().position(|known| known.name == term.column);
    place.ok_or_else(|| {
        Error::invalid(format!("{} is not a partition column of {name}", term.column))
    })
}

/// Each term's place among the partition columns, and its value if it has one.
pub(super) fn placed_values(
    name: &TableName,
    table: &Table,
    spec: &PartitionSpec,
) -> Result<Vec<(usize, Option<String>)>> {
    let mut seen = HashSet::new();
    let placed = |term: &PartitionTerm| match (place_of(name, table, term)?, &term.test) {
        (place, None) if seen.insert(place) => Ok((place, None)),
        (place, Some(("=", value))) if seen.insert(place) => {
            Ok((place, Some(spelled(value, &table.partitioned_by[place])?)))
        }
        _ => Err(Error::invalid(format!("give {} once, with =", term.column))),
    };
    spec.iter().map(placed).collect()
}

/// A value for each of the table's partition columns, in their order.
pub(super) fn partition_values(
    name: &TableName,
    table: &Table,
    spec: &PartitionSpec,
) -> Result<Vec<String>> {
    let mut placed = placed_values(name, table, spec)?;
    placed.sort();
    let values: Vec<_> = placed.into_iter().filter_map(|(_, value)| value).collect();
    if values.len() < table.partitioned_by.len() {
        let columns: Vec<String> =
            table.partitioned_by.iter().map(|column| format!("{}=...", column.name)).collect();
        return Err(Error::invalid(format!(
            "{name} is partitioned; name one with PARTITION ({})",
            columns.join(", ")
        )));
    }
    Ok(values)
}

impl Planner<'_> {
    /// With its key.
    pub(super) fn partition(
        &self,
        name: &TableName,
        table: &Table,
        spec: &PartitionSpec,
    ) -> Result<(String, Partition)> {
        let partition_name = table.partition_name(&partition_values(name, table, spec)?);
        let (key, missing) = (
            name.partition_key(&partition_name),
            format!("{name} has no partition {partition_name}; SHOW PARTITIONS lists them"),
        );
        self.catalog
            .get(&key)?
            .map(|partition| (key, partition))
            .ok_or_else(|| Error::new(ErrorKind::NotFound, missing))
    }

    /// The partitions that pass all of a spec's tests, each with its name.
    pub(super) fn matching(
        &self,
        name: &TableName,
        table: &Table,
        spec: &PartitionSpec,
    ) -> Result<Vec<(String, Partition)>> {
        let mut partitions = self.catalog.partitions(name, table)?;
        for term in spec {
            let (place, mut rows) = (place_of(name, table, term)?, 0..);
            let (Some((operator, value)), column) = (&term.test, &table.partitioned_by[place])
            else {
                continue;
            };
            let values = partition_column(
                partitions.iter().map(|(_, partition)| &partition.values[place]),
                &column.kind,
            )?;
            let compare = make_comparator(
                &values,
                &partition_column([&spelled(value, column)?], &column.kind)?,
                Default::default(),
            )
            .map_err(Error::invalid)?;
            partitions.retain(|(_, partition)| {
                let sign = ["<", "=", ">"]
                    [(compare(rows.next().unwrap_or_default(), 0) as i8 + 1) as usize];
                operator.contains(sign)
                    && (partition.values[place] != NULL_PARTITION || ["=", "<>"].contains(operator))
            });
        }
        Ok(partitions)
    }

    pub(super) async fn add_partitions(
        &self,
        name: &TableName,
        if_not_exists: bool,
        partitions: Vec<(PartitionSpec, Option<String>)>,
    ) -> Result<Plan> {
        let (name, table) = self.catalog.table(name)?;
        let (mut plan, mut added) =
            (Plan::changing([self.catalog.expect(&name.key())]), HashSet::new());
        for (spec, location) in partitions {
            let mut partition = table.partition(partition_values(&name, &table, &spec)?)?;
            let partition_name = table.partition_name(&partition.values);
            let key = name.partition_key(&partition_name);
            if self.catalog.get::<Partition>(&key)?.is_some() || !added.insert(key.clone()) {
                exists_already(if_not_exists, format!("Partition {partition_name} of {name}"))?;
                continue;
            }
            if let Some(text) = location {
                partition.location =
                    self.named_location(&text, Some(&table.location), &mut plan).await?;
            }
            plan.add(self.catalog.replace(key, &partition));
            plan.add([Change::MakeDirectory(partition.location)]);
        }
        Ok(plan)
    }

    pub(super) fn drop_partitions(
        &self,
        name: &TableName,
        if_exists: bool,
        specs: &[PartitionSpec],
        purge: bool,
    ) -> Result<Plan> {
        let (name, table) = self.catalog.table(name)?;
        let (mut plan, mut dropped) =
            (Plan::changing([self.catalog.expect(&name.key())]), HashSet::new());
        for spec in specs {
            if let Some(bare) = spec.iter().find(|term| term.test.is_none()) {
                return Err(Error::invalid(format!("give {} a value", bare.column)));
            }
            let matching = self.matching(&name, &table, spec)?;
            // Hive's default is not to fail here.
            if matching.is_empty() && !if_exists {
                let terms = spec.iter().filter_map(|term| {
                    term.test
                        .as_ref()
                        .map(|(operator, value)| format!("{}{operator}{value}", term.column))
                });
                plan.summary.notices.push(format!(
                    "{name} has no partition with {}",
                    Vec::from_iter(terms).join(", ")
                ));
            }
            for (partition_name, partition) in matching
                .into_iter()
                .filter(|(partition_name, _)| dropped.insert(partition_name.clone()))
            {
                plan.add(self.catalog.delete(name.partition_key(&partition_name)));
                plan.add(
                    (!table.external).then_some(Change::Remove { uri: partition.location, purge }),
                );
            }
        }
        Ok(plan)
    }

    /// The directories below the table's that are named as partitions are, and belong to none.
    async fn unregistered(
        &self,
        name: &TableName,
        table: &Table,
    ) -> Result<Vec<(String, Partition)>> {
        let (top, depth) =
            (&table.location, table.location.path.depth() + table.partitioned_by.len());
        let mut directories = vec![top.path.clone()];
        if top.bucket.is_some() {
            let objects = self.client.objects(std::slice::from_ref(top)).await?.concat();
            let above = objects.iter().flat_map(|object| {
                std::iter::successors(object.uri.path.parent(), |path| path.parent())
            });
            directories = Vec::from_iter(std::collections::BTreeSet::from_iter(
                above.filter(|path| path.depth() == depth),
            ));
        }
        for _ in table.partitioned_by.iter().filter(|_| top.bucket.is_none()) {
            let listings: Vec<_> =
                directories.iter().map(|directory| self.client.list(directory)).collect();
            let entries: Vec<_> =
                stream::iter(listings).buffered(LISTINGS_AT_ONCE).try_concat().await?;
            directories = entries
                .into_iter()
                .filter(|entry| entry.is_directory && entry.path.name().contains('='))
                .map(|entry| entry.path)
                .collect();
        }
        let known = self.catalog.partitions(name, table)?;
        let used: HashSet<&Uri> = known.iter().map(|(_, partition)| &partition.location).collect();
        let mut names: HashSet<String> =
            known.iter().map(|(partition_name, _)| partition_name.clone()).collect();
        let as_partition = |location: Uri| {
            let value = |(level, column): (&str, &TableColumn)| {
                let (_, value) = level
                    .split_once('=')
                    .filter(|(key, _)| key.eq_ignore_ascii_case(&column.name))?;
                spelled(&percent_decode_str(value).decode_utf8_lossy().into(), column).ok()
            };
            let values: Vec<_> = location
                .path
                .names()
                .skip(top.path.depth())
                .zip(&table.partitioned_by)
                .map(value)
                .collect::<Option<_>>()?;
            let partition_name = table.partition_name(&values);
            names
                .insert(partition_name.clone())
                .then_some((partition_name, Partition { values, location, storage: None }))
        };
        Ok(directories
            .into_iter()
            .map(|path| top.with_path(path))
            .filter(|location| !used.contains(location))
            .filter_map(as_partition)
            .collect())
    }

    pub(super) async fn check_partitions(&self, name: &TableName, repair: bool) -> Result<Plan> {
        let (name, table) = self.catalog.table(name)?;
        let found = if table.partitioned_by.is_empty() {
            Vec::new()
        } else {
            self.unregistered(&name, &table).await?
        };
        let shown: Vec<_> = found
            .iter()
            .map(|(partition_name, _)| format!("{}:{partition_name}", name.table))
            .collect();
        let all = (!shown.is_empty())
            .then(|| format!("Partitions not in metastore:\t{}", shown.join("\t")));
        let added = shown
            .iter()
            .filter(|_| repair)
            .map(|partition| format!("Repair: Added partition to metastore {partition}"));
        let mut plan = Plan::lines("result", all.into_iter().chain(added));
        plan.add([self.catalog.expect(&name.key())]);
        plan.add(found.iter().filter(|_| repair).flat_map(|(partition_name, partition)| {
            self.catalog.replace(name.partition_key(partition_name), partition)
        }));
        Ok(plan)
    }

    /// Points out the directories that the query would have read if they were partitions.
    pub(super) async fn unregistered_notices(&self, plan: &Plan) -> Result<Vec<String>> {
        let mut scans = Vec::new();
        plan.each_scan(|stored, filters| {
            if let Some((name, table)) = stored.definition.as_ref().filter(|(_, table)| {
                !table.partitioned_by.is_empty() && table.location.bucket.is_none()
            }) {
                let mut directories = HashSet::new();
                for path in stored.parts.iter().filter_map(|part| {
                    part.location.in_cluster()?.as_str().strip_prefix(table.location.path.as_str())
                }) {
                    directories
                        .extend(path.match_indices('/').map(|(at, _)| &path[..at]).chain([path]));
                }
                scans.push((
                    name.clone(),
                    table.clone(),
                    filters.to_vec(),
                    directories.len().max(1) as u64,
                ));
            }
            Ok(())
        })?;
        let mut notices = Vec::new();
        for (name, table, filters, directories) in scans {
            // The namenode keeps this count, so the usual case takes no listing.
            if self
                .client
                .usage(&table.location.path)
                .await
                .is_ok_and(|usage| usage.directories != directories)
            {
                let strays = StoredTable::new(
                    &name,
                    &table,
                    self.unregistered(&name, &table).await.unwrap_or_default(),
                )?;
                if let strays @ [first, ..] = &strays.prune(&filters).explained()?[..] {
                    notices.push(format!("{} directories look like partitions of {name} and were not read, such as {}; MSCK REPAIR TABLE adds them", strays.len(), first.location));
                }
            }
        }
        notices.dedup();
        Ok(notices)
    }
}
