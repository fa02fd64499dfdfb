//! DESCRIBE and SHOW CREATE TABLE, in Hive's layout.

use std::fmt::Write;

use kerf_protocol::{Error, Result};
use kerf_scan::Type;

use super::{Plan, Planner};
use crate::catalog::{Table, TableColumn, TableName};
use crate::hiveql::{PartitionSpec, Properties, escaped, quoted, string};

impl Table {
    pub(super) fn shown_properties(&self) -> Properties {
        let external = (self.external && self.view.is_none())
            .then(|| ("EXTERNAL".to_owned(), "TRUE".to_owned()));
        self.properties
            .clone()
            .into_iter()
            .chain(external)
            .chain(self.comment.clone().map(|comment| ("comment".to_owned(), comment)))
            .collect()
    }
}

impl Planner<'_> {
    pub(super) fn describe(
        &self,
        name: &TableName,
        spec: &PartitionSpec,
        only: Option<String>,
        in_detail: bool,
    ) -> Result<Plan> {
        let (name, table) = self.catalog.table_or_view(name)?;
        let partition = (!spec.is_empty())
            .then(|| self.partition(&name, &table, spec))
            .transpose()?
            .map(|(_, partition)| partition);
        let row = |cells: [&str; 3]| cells.map(|cell| self.padded(&escaped(cell, "")));
        let column = |column: &TableColumn| {
            row([
                &column.name,
                &column.kind.to_string(),
                column.comment.as_deref().unwrap_or_default(),
            ])
        };
        let title = |text: &str| [text, " ", " "].map(str::to_owned);
        let names = || [row(["# col_name", "data_type", "comment"]), title("")];
        let mut rows = Vec::new();
        if let Some(only) = only {
            rows.push(column(
                table
                    .all_columns()
                    .find(|column| column.name == only)
                    .ok_or_else(|| Error::invalid(format!("{name} has no column {only}")))?,
            ));
        } else {
            rows.extend(names().into_iter().filter(|_| in_detail));
            rows.extend(
                table
                    .columns
                    .iter()
                    .chain(table.partitioned_by.iter().filter(|_| !in_detail))
                    .map(column),
            );
            if !table.partitioned_by.is_empty() {
                rows.extend(
                    [title(""), title("# Partition Information")]
                        .into_iter()
                        .chain(names())
                        .chain(table.partitioned_by.iter().map(column)),
                );
            }
        }
        if in_detail {
            let fact = |label: &str, value: &str| {
                [self.padded(label), self.padded(&escaped(value, "")), " ".to_owned()]
            };
            let listed = |label: &str, properties: &Properties| {
                [title(label)]
                    .into_iter()
                    .chain(properties.iter().map(|(key, value)| row(["", key, value])))
                    .collect::<Vec<_>>()
            };
            let kind = if table.view.is_some() {
                "VIRTUAL_VIEW"
            } else if table.external {
                "EXTERNAL_TABLE"
            } else {
                "MANAGED_TABLE"
            };
            rows.extend([
                title(""),
                title("# Detailed Table Information"),
                fact("Database:", &name.database),
                fact("Table Type:", kind),
            ]);
            rows.extend(listed("Table Parameters:", &table.shown_properties()));
            if let Some(view) = &table.view {
                rows.push(fact("View Original Text:", &view.query));
            } else {
                let storage = partition
                    .as_ref()
                    .and_then(|partition| partition.storage.as_ref())
                    .unwrap_or(&table.storage);
                rows.push(fact(
                    "Location:",
                    &partition
                        .as_ref()
                        .map_or(&table.location, |partition| &partition.location)
                        .to_string(),
                ));
                rows.extend([title(""), title("# Storage Information")]);
                rows.extend(
                    ["SerDe Library:", "InputFormat:", "OutputFormat:"]
                        .iter()
                        .zip(storage.classes())
                        .map(|(label, class)| fact(label, &class)),
                );
                rows.extend(listed("Storage Desc Params:", &storage.properties));
            }
        }
        Ok(Plan::table(["col_name", "data_type", "comment"], rows))
    }
}

/// With the names of fields in backquotes where they need them.
fn declared(kind: &Type) -> Type {
    let field = |name: &String| {
        if crate::catalog::checked_name(name).is_ok() { name.clone() } else { quoted(name) }
    };
    match kind {
        Type::Array(item) => Type::array(declared(item)),
        Type::Map(key, value) => Type::map(declared(key), declared(value)),
        Type::Struct(fields) => {
            Type::Struct(fields.iter().map(|(name, kind)| (field(name), declared(kind))).collect())
        }
        other => other.clone(),
    }
}

/// A statement that makes the table again.
pub(super) fn definition(name: &TableName, table: &Table, current_database: &str) -> String {
    let shown = quoted(&if name.database == current_database {
        name.table.clone()
    } else {
        name.to_string()
    });
    let list = |items: Vec<String>| format!("(\n  {})", items.join(", \n  "));
    let comment = |comment: &Option<String>, before: &str| {
        comment
            .as_ref()
            .map(|comment| format!("{before}COMMENT {}", string(comment)))
            .unwrap_or_default()
    };
    let columns = |columns: &[TableColumn]| {
        list(
            columns
                .iter()
                .map(|column| {
                    format!(
                        "{} {}{}",
                        quoted(&column.name),
                        declared(&column.kind),
                        comment(&column.comment, " ")
                    )
                })
                .collect(),
        )
    };
    let properties = |clause: &str, properties: &Properties| match properties.is_empty() {
        true => String::new(),
        false => format!(
            "\n{clause} {}",
            list(
                properties
                    .iter()
                    .map(|(key, value)| format!("{}={}", string(key), string(value)))
                    .collect()
            )
        ),
    };
    if let Some(view) = &table.view {
        let names = Vec::from_iter(
            table
                .columns
                .iter()
                .map(|column| quoted(&column.name) + &comment(&column.comment, " ")),
        )
        .join(", ");
        return format!(
            "CREATE VIEW {shown} ({names}){} AS {}",
            comment(&table.comment, " "),
            view.query
        );
    }
    let (temporary, external) = (
        if name.session.is_some() { "TEMPORARY " } else { "" },
        if table.external { "EXTERNAL " } else { "" },
    );
    let mut out = format!(
        "CREATE {temporary}{external}TABLE {shown}{}{}",
        columns(&table.columns),
        comment(&table.comment, "\n")
    );
    if !table.partitioned_by.is_empty() {
        let _ = write!(out, "\nPARTITIONED BY {}", columns(&table.partitioned_by));
    }
    if let Some(buckets) = &table.buckets {
        let _ = write!(
            out,
            "\nCLUSTERED BY {}",
            list(buckets.columns.iter().map(|name| quoted(name)).collect())
        );
        if !buckets.sorted_by.is_empty() {
            let keys = buckets.sorted_by.iter().map(|(name, ascends)| {
                format!("{} {}", quoted(name), if *ascends { "ASC" } else { "DESC" })
            });
            let _ = write!(out, "\nSORTED BY {}", list(keys.collect()));
        }
        let _ = write!(out, "\nINTO {} BUCKETS", buckets.count);
    }
    let [serde, input, output] = table.storage.classes();
    let _ = write!(
        out,
        "\nROW FORMAT SERDE \n  '{serde}'{}",
        properties("WITH SERDEPROPERTIES", &table.storage.properties)
    );
    let _ = write!(
        out,
        "\nSTORED AS INPUTFORMAT \n  '{input}' \nOUTPUTFORMAT \n  '{output}'\nLOCATION\n  {}",
        string(&table.location.to_string())
    );
    out + &properties("TBLPROPERTIES", &table.properties)
}
