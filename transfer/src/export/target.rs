//! The table that an export fills, and how it takes all of the rows or none.
//!
//! A table with transactions takes them in one. For any other they are gathered in a temporary
//! table, checked against its keys under a lock, and moved by one statement. Rows that update are
//! gathered too, so that one join finds their rows.

use std::collections::BTreeMap;

use kerf_protocol::{Error, ErrorKind, Result};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::Update;
use super::columns::{Column, describe};
use super::loading::{Form, Load, refuse_warnings};
use crate::batch::Kind;
use crate::server::{failure, quote, quote_all};

const STAGE: &str = "`kerf export stage`";

pub struct Target {
    connection: Conn,
    name: String,
    /// Quoted.
    table: String,
    form: Form,
    update: Option<Update>,
    transactional: bool,
    /// The statement that gives the export its effect.
    last: String,
}

/// A column of a unique key.
struct KeyPart {
    column: String,
    prefix: Option<u32>,
    is_counter: bool,
}

impl Target {
    /// Dropped before [`Target::commit`], it leaves the table as it was.
    pub async fn open(
        mut connection: Conn,
        name: &str,
        wanted: Option<&[String]>,
        update: Option<Update>,
    ) -> Result<Self> {
        let facts = "SELECT e.transactions = 'YES', @@local_infile FROM information_schema.tables t JOIN information_schema.engines e \
             ON e.engine = t.engine WHERE t.table_schema = DATABASE() AND t.table_name = ?";
        let (table, facts) = (
            quote(name),
            connection.exec_first::<(bool, bool), _, _>(facts, (name,)).await.map_err(failure)?,
        );
        let (transactional, as_file) = facts.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("MySQL has no table {table}; create it first"))
        })?;
        let columns = describe(
            &mut connection,
            name,
            wanted,
            update.as_ref().map_or(&[], |update| &update.keys),
        )
        .await?;
        let into = if transactional && update.is_none() { table.clone() } else { STAGE.to_owned() };
        let form = Form { columns, into, replaces: update.is_some(), as_file };
        let mut target = Self {
            connection,
            name: name.to_owned(),
            table,
            form,
            update,
            transactional,
            last: "COMMIT".to_owned(),
        };

        // Whatever the server's defaults, a value that does not fit is an error, and 0 stays 0.
        target.run("SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', sql_notes = 1, autocommit = 1").await?;
        if target.update.is_some() {
            let (keys, all) = (target.names(|column| column.is_key), target.names(|_| true));
            target
                .run(&format!(
                    "CREATE TEMPORARY TABLE {STAGE} (UNIQUE ({keys})) SELECT {all} FROM {} LIMIT 0",
                    target.table
                ))
                .await?;
        } else if !transactional {
            target.run(&format!("CREATE TEMPORARY TABLE {STAGE} LIKE {}", target.table)).await?;
        }
        match transactional {
            true => target.run("BEGIN").await?,
            false => target.last = target.one_statement().await?,
        }
        Ok(target)
    }

    pub fn form(&self) -> Form {
        self.form.clone()
    }

    pub fn field_kinds(&self) -> Vec<(String, Kind)> {
        self.form.columns.iter().map(|column| (column.name.clone(), column.kind())).collect()
    }

    fn names(&self, wanted: fn(&Column) -> bool) -> String {
        quote_all(
            self.form.columns.iter().filter(|column| wanted(column)).map(|column| &column.name),
        )
    }

    /// `table.column = stage.column` for the keys, or for the other columns.
    fn equations(&self, of_keys: bool) -> Vec<String> {
        let columns = self.form.columns.iter().filter(|column| column.is_key == of_keys);
        columns
            .map(|column| {
                format!("{}.{name} = {STAGE}.{name}", self.table, name = quote(&column.name))
            })
            .collect()
    }

    /// A key is set to itself where there is nothing else to set.
    fn assignments(&self) -> String {
        Some(self.equations(false))
            .filter(|others| !others.is_empty())
            .unwrap_or(self.equations(true))
            .join(", ")
    }

    fn updating(&self) -> String {
        format!(
            "UPDATE {} JOIN {STAGE} ON {} SET {}",
            self.table,
            self.equations(true).join(" AND "),
            self.assignments()
        )
    }

    fn inserting(&self) -> String {
        format!(
            "INSERT INTO {} ({all}) SELECT {all} FROM {STAGE}",
            self.table,
            all = self.names(|_| true)
        )
    }

    async fn run(&mut self, statement: &str) -> Result<()> {
        self.connection.query_drop(statement).await.map_err(failure)
    }

    /// Returns the number of its rows.
    pub async fn load(&mut self, load: Load) -> Result<u64> {
        let rows = load.batch.rows() as u64;
        self.form.send(&mut self.connection, load).await.map(|()| rows)
    }

    /// Does all but the last step.
    pub async fn apply(&mut self, rows: u64, notices: &mut Vec<String>) -> Result<()> {
        if !self.transactional {
            self.run(&format!("LOCK TABLES {} WRITE", self.table)).await?;
            return if self.update.is_none() { self.check_keys().await } else { Ok(()) };
        }
        let Some(Update { inserts, .. }) = self.update else { return Ok(()) };
        let staged: u64 = self
            .connection
            .query_first(format!("SELECT COUNT(*) FROM {STAGE}"))
            .await
            .map_err(failure)?
            .unwrap_or_default();
        notices.extend((staged < rows).then(|| {
            format!(
                "{} row(s) repeat the update key of an earlier one, and the last counted",
                rows - staged
            )
        }));
        self.run(&self.updating()).await?;
        refuse_warnings(&mut self.connection).await?;
        self.run(&format!(
            "DELETE {STAGE} FROM {STAGE} JOIN {} ON {}",
            self.table,
            self.equations(true).join(" AND ")
        ))
        .await?;
        let unmatched = staged - self.connection.affected_rows();
        if unmatched > 0 && inserts {
            self.run(&self.inserting()).await?;
            refuse_warnings(&mut self.connection).await?;
        } else if unmatched > 0 {
            notices.push(format!("{unmatched} row(s) matched no row and were left out; --update-mode allowinsert adds them"));
        }
        Ok(())
    }

    pub async fn commit(mut self) -> Result<()> {
        let uncertain = format!(
            "the last step failed, so see whether {} has the rows before you export again",
            self.table
        );
        self.connection
            .query_drop(&self.last)
            .await
            .map_err(|error| failure(error).about(uncertain))?;
        // The rows are in, whatever comes of this.
        let _ = self.connection.disconnect().await;
        Ok(())
    }

    async fn unique_keys(&mut self) -> Result<BTreeMap<String, Vec<KeyPart>>> {
        let parts = "SELECT s.index_name, s.column_name, s.sub_part, c.extra LIKE '%auto_increment%' \
             FROM information_schema.statistics s JOIN information_schema.columns c ON c.column_name = s.column_name \
             WHERE s.table_schema = DATABASE() AND s.table_name = ? AND c.table_schema = DATABASE() AND c.table_name = ? \
             AND s.non_unique = 0";
        let parts: Vec<(String, String, Option<u32>, bool)> =
            self.connection.exec(parts, (&self.name, &self.name)).await.map_err(failure)?;
        let mut keys: BTreeMap<String, Vec<KeyPart>> = BTreeMap::new();
        parts.into_iter().for_each(|(key, column, prefix, is_counter)| {
            keys.entry(key).or_default().push(KeyPart { column, prefix, is_counter })
        });
        // The table draws new numbers for a counter that is not exported.
        keys.retain(|_, parts| {
            !parts.iter().any(|part| {
                part.is_counter
                    && self.form.columns.iter().all(|exported| exported.name != part.column)
            })
        });
        Ok(keys)
    }

    /// For a table without transactions. An update must be one that no key can stop halfway.
    async fn one_statement(&mut self) -> Result<String> {
        let Some(Update { inserts, .. }) = self.update else { return Ok(self.inserting()) };
        let keys = self.unique_keys().await?;
        let among = |part: &KeyPart, is_key| {
            self.form
                .columns
                .iter()
                .any(|column| column.name == part.column && column.is_key == is_key)
        };
        let is_update_key = |parts: &Vec<KeyPart>| {
            parts.len() == self.equations(true).len()
                && parts.iter().all(|part| part.prefix.is_none() && among(part, true))
        };
        match inserts {
            false if !keys.values().flatten().any(|part| among(part, false)) => Ok(self.updating()),
            true if !keys.is_empty() && keys.values().all(is_update_key) => {
                Ok(format!("{} ON DUPLICATE KEY UPDATE {}", self.inserting(), self.assignments()))
            }
            _ => Err(Error::invalid(format!(
                "{} has no transactions, so --update-key must be its only unique key; or ALTER it to ENGINE=InnoDB",
                self.table
            ))),
        }
    }

    /// Fails if a staged row repeats a unique key of the table.
    async fn check_keys(&mut self) -> Result<()> {
        for (key, parts) in self.unique_keys().await? {
            let equation = |KeyPart { column, prefix, .. }: &KeyPart| {
                let side = |of: &str| {
                    prefix.map_or(format!("{of}.{}", quote(column)), |length| {
                        format!("LEFT({of}.{}, {length})", quote(column))
                    })
                };
                format!("{} = {}", side(STAGE), side(&self.table))
            };
            let repeats = format!(
                "SELECT COUNT(*) FROM {STAGE} JOIN {} ON {}",
                self.table,
                Vec::from_iter(parts.iter().map(equation)).join(" AND ")
            );
            if let Some(count @ 1u64..) =
                self.connection.query_first(repeats).await.map_err(failure)?
            {
                return Err(Error::invalid(format!(
                    "{count} row(s) repeat the key {} of rows in {}",
                    quote(&key),
                    self.table
                )));
            }
        }
        Ok(())
    }
}
