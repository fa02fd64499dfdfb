//! The table that an export fills, and how it takes all of the rows or none.
//!
//! A table with transactions takes them in one. For any other they are gathered in a temporary
//! copy of it, checked against its keys under a lock, and moved by one statement.

use std::collections::BTreeMap;

use kerf_protocol::{Error, ErrorKind, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use crate::server::failure;

const STAGE: &str = "`kerf export stage`";
/// A note that a statement is unsafe for statement-based replication; it says nothing of the rows.
const UNSAFE_FOR_BINLOG: u32 = 1592;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    Integer,
    Other,
}

pub struct Column {
    pub name: String,
    pub kind: Kind,
}

pub struct Target {
    connection: Conn,
    table: String,
    pub columns: Vec<Column>,
    transactional: bool,
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

impl Target {
    /// Dropped before [`Target::commit`], it leaves the table as it was.
    pub async fn open(
        mut connection: Conn,
        table: &str,
        wanted: Option<&[String]>,
    ) -> Result<Self> {
        let transactions = "SELECT e.transactions FROM information_schema.tables t JOIN information_schema.engines e \
             ON e.engine = t.engine WHERE t.table_schema = DATABASE() AND t.table_name = ?";
        let transactions: Option<String> =
            connection.exec_first(transactions, (table,)).await.map_err(failure)?;
        let missing = || {
            Error::new(
                ErrorKind::NotFound,
                format!("MySQL has no table {}; create it first", quote(table)),
            )
        };
        let transactional = transactions.ok_or_else(missing)? == "YES";

        let described = "SELECT column_name, data_type FROM information_schema.columns WHERE table_schema = DATABASE() \
             AND table_name = ? AND COALESCE(generation_expression, '') = '' ORDER BY ordinal_position";
        let described: Vec<(String, String)> =
            connection.exec(described, (table,)).await.map_err(failure)?;
        let column = |name: &String| {
            let found =
                described.iter().find(|(known, _)| known.to_lowercase() == name.to_lowercase());
            let (name, data_type) = found.ok_or_else(|| {
                Error::invalid(format!("{} has no column {}", quote(table), quote(name)))
            })?;
            Ok(Column { name: name.clone(), kind: Kind::of(data_type) })
        };
        let all: Vec<String> = described.iter().map(|(name, _)| name.clone()).collect();
        let columns = wanted.unwrap_or(&all).iter().map(column).collect::<Result<_>>()?;

        // Whatever the server's defaults, a value that does not fit is an error, and 0 stays 0.
        let strict = "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', sql_notes = 1, autocommit = 1";
        connection.query_drop(strict).await.map_err(failure)?;
        let begin = if transactional {
            "BEGIN".to_owned()
        } else {
            format!("CREATE TEMPORARY TABLE {STAGE} LIKE {}", quote(table))
        };
        connection.query_drop(begin).await.map_err(failure)?;
        Ok(Self { connection, table: table.to_owned(), columns, transactional })
    }

    fn column_list(&self) -> String {
        self.columns.iter().map(|column| quote(&column.name)).collect::<Vec<_>>().join(",")
    }

    /// Takes whole rows, cell after cell. The server's error may say "at row N" of these.
    pub async fn insert(&mut self, cells: Vec<Value>) -> Result<()> {
        let row = format!("({})", vec!["?"; self.columns.len()].join(","));
        let rows = vec![row.as_str(); cells.len() / self.columns.len()].join(",");
        let into = if self.transactional { quote(&self.table) } else { STAGE.to_owned() };
        let statement = format!("INSERT INTO {into} ({}) VALUES {rows}", self.column_list());
        self.connection.exec_drop(statement, cells).await.map_err(failure)?;
        if self.connection.get_warnings() == 0 {
            return Ok(());
        }
        let warnings: Vec<(String, u32, String)> =
            self.connection.query("SHOW WARNINGS").await.map_err(failure)?;
        let changed = warnings.into_iter().find(|(_, code, _)| *code != UNSAFE_FOR_BINLOG);
        changed.map_or(Ok(()), |(_, _, message)| Err(Error::invalid(message)))
    }

    pub async fn commit(mut self) -> Result<()> {
        let (table, columns) = (quote(&self.table), self.column_list());
        let last = if self.transactional {
            "COMMIT".to_owned()
        } else {
            self.connection
                .query_drop(format!("LOCK TABLES {table} WRITE"))
                .await
                .map_err(failure)?;
            self.check_keys().await?;
            format!("INSERT INTO {table} ({columns}) SELECT {columns} FROM {STAGE}")
        };
        let uncertain = format!(
            "the last step failed, so see whether {table} has the rows before you export again"
        );
        self.connection.query_drop(last).await.map_err(|error| failure(error).about(uncertain))?;
        // The rows are in, whatever comes of this.
        let _ = self.connection.disconnect().await;
        Ok(())
    }

    /// Fails if a staged row repeats a unique key of the table.
    async fn check_keys(&mut self) -> Result<()> {
        let parts = "SELECT s.index_name, s.column_name, s.sub_part, c.extra LIKE '%auto_increment%' \
             FROM information_schema.statistics s JOIN information_schema.columns c ON c.column_name = s.column_name \
             WHERE s.table_schema = DATABASE() AND s.table_name = ? AND c.table_schema = DATABASE() AND c.table_name = ? \
             AND s.non_unique = 0";
        let parts: Vec<(String, String, Option<u32>, bool)> =
            self.connection.exec(parts, (&self.table, &self.table)).await.map_err(failure)?;
        let table = quote(&self.table);
        let mut keys: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (key, column, prefix, is_counter) in parts {
            let side = |of: &str| {
                prefix.map_or(format!("{of}.{}", quote(&column)), |length| {
                    format!("LEFT({of}.{}, {length})", quote(&column))
                })
            };
            // The table draws new numbers for a counter that is not exported.
            let is_drawn =
                is_counter && !self.columns.iter().any(|exported| exported.name == column);
            keys.entry(key).or_default().push(if is_drawn {
                "FALSE".to_owned()
            } else {
                format!("{} = {}", side(STAGE), side(&table))
            });
        }
        for (key, equalities) in keys {
            let repeats = format!(
                "SELECT COUNT(*) FROM {STAGE} JOIN {table} ON {}",
                equalities.join(" AND ")
            );
            if let Some(count @ 1u64..) =
                self.connection.query_first(repeats).await.map_err(failure)?
            {
                return Err(Error::invalid(format!(
                    "{count} row(s) repeat the key {} of rows in {table}; nothing was exported",
                    quote(&key)
                )));
            }
        }
        Ok(())
    }
}

impl Kind {
    fn of(data_type: &str) -> Self {
        match data_type.to_lowercase().as_str() {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "bit" => Self::Integer,
            "enum" | "set" => Self::Text,
            name if ["char", "text", "binary", "blob"].iter().any(|end| name.ends_with(end)) => {
                Self::Text
            }
            _ => Self::Other,
        }
    }
}
