//! SHOW and EXPLAIN.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray};
use kerf_protocol::job::RowFormat;
use kerf_protocol::{Error, Result};
use kerf_scan::Type;

use super::{Plan, Planner};
use crate::bind::function_names;
use crate::catalog::{self, DEFAULT_DATABASE, Database, Table, TableColumn};
use crate::hiveql::Show;

impl Plan {
    pub(super) fn table<const N: usize>(names: [&str; N], rows: Vec<[String; N]>) -> Self {
        let column = |place| {
            Arc::new(StringArray::from_iter_values(
                rows.iter().map(|row: &[String; N]| &row[place]),
            )) as ArrayRef
        };
        Self {
            columns: names.iter().map(|name| TableColumn::new(name, Type::String)).collect(),
            headers: Some(names.map(str::to_owned).into()),
            listing: Some((0..N).map(column).collect()),
            ..Self::default()
        }
    }

    pub(super) fn lines(name: &str, lines: impl IntoIterator<Item = String>) -> Self {
        Self::table([name], lines.into_iter().map(|line| [line]).collect())
    }
}

/// In a pattern, `*` is any text and `|` parts alternatives.
fn names(
    column: &str,
    names: impl IntoIterator<Item = String>,
    pattern: Option<String>,
) -> Result<Plan> {
    let pattern = regex::escape(&pattern.unwrap_or("*".to_owned()).replace(' ', ""))
        .replace(r"\*", ".*")
        .replace('%', ".*")
        .replace(r"\|", "|");
    let pattern = regex::Regex::new(&format!("(?i)^(?:{pattern})$")).map_err(Error::invalid)?;
    Ok(Plan::lines(
        column,
        std::collections::BTreeSet::from_iter(
            names.into_iter().filter(|name| pattern.is_match(name)),
        ),
    ))
}

impl Planner<'_> {
    /// As Hive lines up the cells of a description.
    pub(super) fn padded(&self, text: &str) -> String {
        if self.session.rows == RowFormat::Hive { format!("{text:20}") } else { text.to_owned() }
    }

    pub(super) fn show(&self, show: Show) -> Result<Plan> {
        match show {
            Show::Databases { pattern } => {
                let created = self
                    .catalog
                    .list::<Database>(catalog::DATABASES)?
                    .into_iter()
                    .map(|(name, _)| name);
                names("database_name", created.chain([DEFAULT_DATABASE.to_owned()]), pattern)
            }
            Show::Tables { database, pattern, only_views } => {
                let [lasting, temporary] = [None, Some(self.session.id)].map(|session| {
                    self.catalog.list::<Table>(&catalog::tables_prefix(&database, session))
                });
                self.catalog.database(&database)?;
                let tables = lasting?
                    .into_iter()
                    .chain(temporary?)
                    .filter(|(_, table)| !only_views || table.view.is_some());
                names("tab_name", tables.map(|(name, _)| name), pattern)
            }
            Show::Functions { pattern } => {
                names("tab_name", function_names().into_iter().map(str::to_owned), pattern)
            }
            Show::Partitions(name, spec) => {
                let (name, table) = self.catalog.table(&name)?;
                names(
                    "partition",
                    self.matching(&name, &table, &spec)?.into_iter().map(|(name, _)| name),
                    None,
                )
            }
            Show::Columns(name) => Ok(Plan::lines(
                "field",
                self.catalog
                    .table_or_view(&name)?
                    .1
                    .all_columns()
                    .map(|column| self.padded(&column.name)),
            )),
            Show::Properties(name, key) => {
                let (name, table) = self.catalog.table_or_view(&name)?;
                let mut properties = table.shown_properties();
                Ok(match key {
                    Some(key) => Plan::lines(
                        "prpt_value",
                        [properties
                            .remove(&key)
                            .unwrap_or(format!("Table {name} does not have property: {key}"))],
                    ),
                    None => Plan::table(
                        ["prpt_name", "prpt_value"],
                        properties.into_iter().map(Into::into).collect(),
                    ),
                })
            }
            Show::Database(name) => {
                let Database { location, comment, properties } = self.catalog.database(&name)?;
                let properties =
                    Vec::from_iter(properties.iter().map(|(key, value)| format!("{key}={value}")))
                        .join(", ");
                Ok(Plan::table(
                    ["db_name", "comment", "location", "parameters"],
                    vec![[name, comment.unwrap_or_default(), location.to_string(), properties]],
                ))
            }
            Show::CreateTable(name) => {
                let (name, table) = self.catalog.table_or_view(&name)?;
                Ok(Plan::lines(
                    "createtab_stmt",
                    super::describe::definition(&name, &table, &self.session.database)
                        .lines()
                        .map(str::to_owned),
                ))
            }
            Show::Table { name, partition, column, in_detail } => {
                self.describe(&name, &partition, column, in_detail)
            }
        }
    }

    pub(super) fn explain(&self, plan: Plan) -> Result<Plan> {
        let mut lines: Vec<String> = plan
            .queries
            .iter()
            .flat_map(|query| {
                Vec::from_iter(query.display_indent().to_string().lines().map(str::to_owned))
            })
            .collect();
        let mut inputs: Vec<_> =
            plan.inputs()?.into_keys().map(|uri| format!("Reads: {uri}")).collect();
        inputs.sort();
        lines.extend(inputs);
        lines.extend(plan.outputs.iter().map(|output| match &output.destination {
            super::writes::Destination::Directory(directory) => format!("Writes: {directory}"),
            super::writes::Destination::Partitions { name, .. } => {
                format!("Writes: the partitions of {name} that its rows choose")
            }
        }));
        lines.extend(lines.is_empty().then(|| "Runs no query".to_owned()));
        Ok(Plan::lines("explain", lines))
    }
}
