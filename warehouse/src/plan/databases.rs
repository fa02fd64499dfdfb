//! Statements that make, change and drop databases.

use kerf_protocol::namenode::Operation;
use kerf_protocol::{Error, Path, Result};

use super::commit::Change;
use super::{Plan, Planner, exists_already};
use crate::catalog::{self, DEFAULT_DATABASE, Database, Table, TableName, WAREHOUSE};
use crate::hiveql::Properties;

impl Planner<'_> {
    pub(super) fn create_database(
        &self,
        name: &str,
        if_not_exists: bool,
        comment: Option<String>,
        location: Option<String>,
        properties: Properties,
    ) -> Result<Plan> {
        if self.catalog.find_database(name)?.is_some() {
            return exists_already(if_not_exists, format!("Database {name}"));
        }
        let location =
            self.client.locate(&location.unwrap_or(format!("{WAREHOUSE}/{name}.db")), None)?;
        let mut plan = Plan::changing([Change::MakeDirectory(location.clone())]);
        plan.add(
            self.catalog
                .replace(catalog::database_key(name), &Database { location, comment, properties }),
        );
        Ok(plan)
    }

    pub(super) fn set_database_properties(
        &self,
        name: &str,
        properties: Properties,
    ) -> Result<Plan> {
        let mut database = self.catalog.database(name)?;
        database.properties.extend(properties);
        Ok(Plan::changing(self.catalog.replace(catalog::database_key(name), &database)))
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
        let (found, tables) = (
            self.catalog.find_database(name),
            self.catalog.list::<Table>(&catalog::tables_prefix(name, None)),
        );
        if if_exists && found?.is_none() {
            return Ok(Plan::default());
        }
        let (Database { location, .. }, tables) = (self.catalog.database(name)?, tables?);
        if !cascade && !tables.is_empty() {
            return Err(Error::invalid(format!(
                "Database {name} is not empty; drop its tables, or add CASCADE"
            )));
        }
        let names = tables
            .iter()
            .map(|(table, _)| TableName::new(name, table))
            .collect::<Result<Vec<_>>>()?;
        self.catalog.need_tables(&names)?;
        let mut plan = Plan::changing(self.catalog.delete(catalog::database_key(name)));
        for (name, (_, table)) in names.iter().zip(&tables) {
            self.drop_table(&mut plan, name, table, false)?;
        }
        plan.add([Operation::ExpectNoRecords(catalog::tables_prefix(name, None))]);

        // What else lies in the directory is an external table's, or nobody's that we know.
        let is_dropped = |path: &Path| {
            plan.changes.iter().any(|change| matches!(change, Change::Remove { uri, .. } if uri.in_cluster() == Some(path)))
        };
        if let Some(path) = location.in_cluster()
            && self.client.find(path).await?.is_some_and(|status| status.is_directory)
        {
            match self.client.list(path).await?.iter().all(|entry| is_dropped(&entry.path)) {
                true => plan.add([Operation::Delete {
                    path: path.clone(),
                    recursive: false,
                    missing_ok: true,
                }]),
                false => plan
                    .summary
                    .notices
                    .push(format!("{location} was kept, since it holds more than managed tables")),
            }
        }
        Ok(plan)
    }
}
