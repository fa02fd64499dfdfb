//! ALTER TABLE. It changes definitions and moves directories, and never rewrites a file.

use kerf_client::Uri;
use kerf_protocol::namenode::Operation;
use kerf_protocol::{Error, ErrorKind, Result};

use super::commit::Change;
use super::partitions::partition_values;
use super::tables::checked;
use super::{Plan, Planner};
use crate::catalog::{self, Partition, Table, TableColumn, TableName};
use crate::hiveql::{Alteration, PartitionSpec};
use crate::storage::Container;

fn place_of(columns: &[TableColumn], name: &str) -> Result<usize> {
    columns
        .iter()
        .position(|column| column.name == name)
        .ok_or_else(|| Error::invalid(format!("Invalid column reference {name}")))
}

fn taken(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Exists, format!("{what} already exists; drop it, or choose another name"))
}

/// Returns whether it can: objects have no rename.
fn move_directory(plan: &mut Plan, from: &Uri, to: &Uri) -> bool {
    let Some((from_path, to_path)) = from.in_cluster().zip(to.in_cluster()) else { return false };
    plan.add(
        [from.clone()]
            .into_iter()
            .chain(to_path.parent().map(Uri::from))
            .map(Change::MakeDirectory),
    );
    plan.add([Operation::Rename { from: from_path.clone(), to: to_path.clone() }]);
    true
}

impl Planner<'_> {
    pub(super) async fn alter(
        &self,
        name: &TableName,
        spec: &PartitionSpec,
        alteration: Alteration,
    ) -> Result<Plan> {
        let suits_views = matches!(
            alteration,
            Alteration::Rename(_) | Alteration::SetProperties(_) | Alteration::UnsetProperties(_)
        );
        let (name, mut table) = if suits_views {
            self.catalog.table_or_view(name)?
        } else {
            self.catalog.table(name)?
        };
        if !spec.is_empty() {
            return self.alter_partition(&name, &table, spec, alteration).await;
        }
        let mut plan = Plan::default();
        match alteration {
            Alteration::Rename(to) => {
                return self.rename(&name, table, TableName { session: name.session, ..to });
            }
            Alteration::RenamePartition(_) => {
                return Err(Error::invalid("name the partition to rename"));
            }
            Alteration::AddColumns(columns) => table.columns.extend(columns),
            Alteration::ReplaceColumns(columns) => table.columns = columns,
            Alteration::ChangeColumn { old, mut new, place } => {
                let mut at = place_of(&table.columns, &old)?;
                new.comment = new.comment.or(table.columns.remove(at).comment);
                if let Some(after) = place {
                    at = after
                        .map_or(Ok(0), |after| place_of(&table.columns, &after).map(|at| at + 1))?;
                }
                if new.name != old && table.storage.container != Container::Text {
                    plan.summary.notices.push(format!(
                        "the files that {name} has know the column as {old}, so {} is NULL in them",
                        new.name
                    ));
                }
                table.columns.insert(at, new);
            }
            Alteration::SetProperties(properties) => table.properties.extend(properties),
            Alteration::UnsetProperties(keys) => {
                table.properties.retain(|key, _| !keys.contains(key))
            }
            Alteration::SetBuckets(buckets) => table.buckets = buckets,
            Alteration::SetLocation(text) => {
                table.location = self.named_location(&text, None, &mut plan).await?;
                plan.add([Change::MakeDirectory(table.location.clone())]);
            }
            Alteration::SetStorage(change) => {
                let storage = table.storage.clone().changed(change);
                // As in Hive, the partitions that exist keep the format that their files have.
                for (partition_name, partition) in self.catalog.partitions(&name, &table)? {
                    let own = Some(partition.storage.clone().unwrap_or(table.storage.clone()))
                        .filter(|own| *own != storage);
                    plan.add(self.catalog.replace(
                        name.partition_key(&partition_name),
                        &Partition { storage: own, ..partition },
                    ));
                }
                table.storage = storage;
            }
        }
        plan.add(self.catalog.replace(name.key(), &checked(table)?));
        Ok(plan)
    }

    /// A managed table in its usual place takes its files along.
    fn rename(&self, name: &TableName, mut table: Table, to: TableName) -> Result<Plan> {
        let usual =
            |name: &TableName| self.catalog.database(&name.database)?.location.child(&name.table);
        let (old, mut new) = (table.location.clone(), usual(&to)?);
        if self.catalog.get::<Table>(&to.key())?.is_some() {
            return Err(taken(format!("Table {to}")));
        }
        let mut plan = Plan::changing([self.catalog.expect(&catalog::database_key(&to.database))]);
        let mut is_usual = old == usual(name)?;
        if name.session.is_some()
            && let Some(scratch) = old.path.parent().filter(|_| old.path.name() == name.to_string())
        {
            (new, is_usual) = (scratch.child(&to.to_string())?.into(), true);
        }
        let moves = is_usual && !table.external && move_directory(&mut plan, &old, &new);
        for (partition_name, mut partition) in self.catalog.partitions(name, &table)? {
            if moves && partition.location.is_within(&old) {
                partition.location.path = partition.location.path.moved(&old.path, &new.path)?;
            }
            plan.add(self.catalog.delete(name.partition_key(&partition_name)));
            plan.add([catalog::put(to.partition_key(&partition_name), &partition)]);
        }
        plan.add(
            (!table.partitioned_by.is_empty())
                .then(|| Operation::ExpectNoRecords(name.partitions_prefix())),
        );
        table.location = if moves { new } else { old };
        plan.add(self.catalog.delete(name.key()));
        plan.add(self.catalog.replace(to.key(), &table));
        Ok(plan)
    }

    async fn alter_partition(
        &self,
        name: &TableName,
        table: &Table,
        spec: &PartitionSpec,
        alteration: Alteration,
    ) -> Result<Plan> {
        let (mut key, mut partition) = self.partition(name, table, spec)?;
        let mut plan = Plan::changing([self.catalog.expect(&name.key())]);
        match alteration {
            Alteration::SetLocation(text) => {
                partition.location =
                    self.named_location(&text, Some(&table.location), &mut plan).await?;
                plan.add([Change::MakeDirectory(partition.location.clone())]);
            }
            Alteration::SetStorage(change) => {
                let own = partition.storage.unwrap_or(table.storage.clone()).changed(change);
                own.format(&table.columns, &table.properties)?;
                partition.storage = Some(own).filter(|own| *own != table.storage);
            }
            Alteration::RenamePartition(to) => {
                let new = table.partition(partition_values(name, table, &to)?)?;
                let new_name = table.partition_name(&new.values);
                plan.add(
                    self.catalog.delete(std::mem::replace(&mut key, name.partition_key(&new_name))),
                );
                if self.catalog.get::<Partition>(&key)?.is_some() {
                    return Err(taken(format!("Partition {new_name} of {name}")));
                }
                let moves = !table.external
                    && move_directory(&mut plan, &partition.location, &new.location);
                partition = Partition {
                    location: if moves { new.location } else { partition.location },
                    values: new.values,
                    ..partition
                };
            }
            _ => {
                return Err(Error::invalid(
                    "a partition has its own name, LOCATION and format; change all else in the table",
                ));
            }
        }
        plan.add(self.catalog.replace(key, &partition));
        Ok(plan)
    }
}
