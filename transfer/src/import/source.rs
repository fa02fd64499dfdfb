//! What an import reads, and how several readers share it at one moment.

use futures::future::try_join_all;
use kerf_protocol::{Error, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};

use super::columns::Column;
use crate::Server;
use crate::server::{failure, quote, quote_all};

const READERS_USUAL: usize = 4;
const READERS_MAX: usize = 64;
/// Fewer rows are read before more readers have logged in.
const ROWS_FOR_READERS: u64 = 20_000;
/// While the lock is awaited, the table's other writers wait too.
const LOCK_PATIENCE_SECONDS: u32 = 1;

#[derive(Clone)]
pub enum Relation {
    Table {
        name: String,
        columns: Option<Vec<String>>,
        filter: Option<String>,
    },
    /// `$CONDITIONS` in it is true.
    Query(String),
}

#[derive(Clone)]
pub struct Source {
    pub server: Server,
    pub relation: Relation,
    pub readers: Option<usize>,
    pub split_by: Option<String>,
    /// Gives the least and the greatest value to split at.
    pub boundary_query: Option<String>,
}

/// Tests that rows must pass, and the values of their parameters.
#[derive(Clone, Default)]
pub struct Tests {
    pub text: Vec<String>,
    pub values: Vec<Value>,
}

impl Tests {
    pub fn and(&self, test: String, values: impl IntoIterator<Item = Value>) -> Self {
        Self {
            text: [&self.text[..], &[test]].concat(),
            values: self.values.iter().cloned().chain(values).collect(),
        }
    }
}

/// Connections that all see the same moment.
pub struct Readers {
    pub connections: Vec<Conn>,
    /// The column by which they share the rows.
    key: Option<String>,
    estimated_rows: u64,
}

/// Without its table or its quotes.
pub fn bare(column: &str) -> String {
    column.rsplit('.').next().unwrap_or(column).trim().trim_matches('`').to_owned()
}

pub async fn begin(connection: &mut Conn) -> Result<()> {
    connection
        .query_drop("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        .await
        .map_err(failure)?;
    connection
        .query_drop("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        .await
        .map_err(failure)
}

impl Source {
    /// Without `what`, the imported columns. A query is tested from outside, so that one with
    /// LIMIT or GROUP BY still gives each row once.
    pub fn select(&self, what: Option<&str>, tests: &Tests) -> String {
        let (all, from, filter) = match &self.relation {
            Relation::Table { name, columns, filter } => {
                (columns.as_ref().map(quote_all), quote(name), filter.as_ref())
            }
            Relation::Query(query) => {
                let query = query.trim().trim_end_matches(';').replace("$CONDITIONS", "(1 = 1)");
                if what.is_none() && tests.text.is_empty() {
                    return query;
                }
                (None, format!("({query}\n) AS imported"), None)
            }
        };
        let tests = String::from_iter(
            filter.into_iter().chain(&tests.text).map(|test| format!(" AND ({test}\n)")),
        );
        format!("SELECT {} FROM {from} WHERE true{tests}", what.or(all.as_deref()).unwrap_or("*"))
    }

    pub async fn describe(&self, connection: &mut Conn, what: Option<&str>) -> Result<Vec<Column>> {
        let statement =
            connection.prep(self.select(what, &Tests::default())).await.map_err(failure)?;
        let columns: Vec<_> = statement.columns().iter().map(Column::new).collect();
        let mut names = std::collections::BTreeSet::new();
        if let Some(twin) = columns.iter().find(|column| !names.insert(column.name.to_lowercase()))
        {
            Err(Error::invalid(format!(
                "two columns are named {}; rename one with AS",
                quote(&twin.name)
            )))
        } else if columns.is_empty() {
            Err(Error::invalid("the query gives no rows; --query takes a SELECT"))
        } else {
            Ok(columns)
        }
    }

    /// The first row's cells.
    pub async fn ask(
        &self,
        connection: &mut Conn,
        what: &str,
        tests: &Tests,
        ending: &str,
    ) -> Result<Vec<Value>> {
        let row: Option<Row> = connection
            .exec_first(
                format!("{} {ending}", self.select(Some(what), tests)),
                tests.values.clone(),
            )
            .await
            .map_err(failure)?;
        Ok(row.map(Row::unwrap).unwrap_or_default())
    }

    /// Their snapshots start under a lock that keeps writers out. Without it there is one reader.
    pub async fn readers(&self, mut first: Conn, notices: &mut Vec<String>) -> Result<Readers> {
        let facts = "SELECT e.transactions = 'YES', t.table_rows, (SELECT column_name FROM information_schema.statistics WHERE table_schema = DATABASE() \
            AND table_name = ? AND index_name = 'PRIMARY' AND seq_in_index = 1) FROM information_schema.tables t \
            JOIN information_schema.engines e ON e.engine = t.engine WHERE t.table_schema = DATABASE() AND t.table_name = ?";
        let (facts, lock) = match &self.relation {
            Relation::Table { name, .. } => (
                first.exec_first(facts, (name, name)).await.map_err(failure)?,
                format!("LOCK TABLES {} READ", quote(name)),
            ),
            Relation::Query(_) => {
                (Some((true, None, None)), "FLUSH TABLES WITH READ LOCK".to_owned())
            }
        };
        let (has_snapshots, rows, primary): (bool, Option<u64>, Option<String>) =
            facts.unwrap_or_default();
        let is_worth_it = rows.map_or(self.split_by.is_some(), |rows| rows >= ROWS_FOR_READERS);
        let count =
            self.readers.unwrap_or(if is_worth_it { READERS_USUAL } else { 1 }).min(READERS_MAX);
        let mut readers = Readers {
            connections: Vec::new(),
            key: self.split_by.as_deref().map(bare).or(primary),
            estimated_rows: rows.unwrap_or(0),
        };
        let attempt = async {
            if count <= 1 {
                return Ok(Vec::new());
            }
            let key = readers
                .key
                .as_deref()
                .map(quote)
                .ok_or_else(|| Error::invalid("there is no primary key, and no --split-by"))?;
            self.describe(&mut first, Some(&key)).await?;
            has_snapshots
                .then_some(())
                .ok_or_else(|| Error::invalid("the table has no transactions"))?;
            let mut others = try_join_all((0..count).map(|_| self.server.connect())).await?;
            first
                .query_drop(format!("SET SESSION lock_wait_timeout = {LOCK_PATIENCE_SECONDS}"))
                .await
                .map_err(failure)?;
            first.query_drop(lock).await.map_err(failure)?;
            let begun = try_join_all(others.iter_mut().map(begin)).await;
            first.query_drop("UNLOCK TABLES").await.map_err(failure)?;
            begun.map(|_| others)
        };
        match attempt.await {
            Ok(connections) => readers.connections = connections,
            Err(cause) => notices.push(format!(
                "one reader was used, since several could not share one moment: {cause}"
            )),
        }
        if readers.connections.is_empty() {
            first.query_drop("SET SESSION lock_wait_timeout = DEFAULT").await.map_err(failure)?;
            begin(&mut first).await?;
            readers.connections.push(first);
        }
        Ok(readers)
    }

    /// The tests for each reader. Every row passes exactly one's, however the server orders the keys.
    pub async fn shares(&self, readers: &mut Readers, tests: &Tests) -> Result<Vec<Tests>> {
        let Some(key) = readers.key.as_deref().filter(|_| readers.connections.len() > 1).map(quote)
        else {
            return Ok(vec![tests.clone()]);
        };
        let (mut shares, mut rest) = (Vec::new(), tests.clone());
        for boundary in self.boundaries(readers, &key, tests).await? {
            shares.push(rest.and(format!("{key} < ? OR {key} IS NULL"), [boundary.clone()]));
            rest = rest.and(format!("{key} >= ?"), [boundary]);
        }
        shares.push(rest);
        Ok(shares)
    }

    /// Even steps where integers lie close together; otherwise the server counts rows off.
    async fn boundaries(
        &self,
        readers: &mut Readers,
        key: &str,
        tests: &Tests,
    ) -> Result<Vec<Value>> {
        let (count, connection) = (readers.connections.len() as u64, &mut readers.connections[0]);
        let ends = match &self.boundary_query {
            Some(query) => connection
                .exec_first::<Row, _, _>(query.as_str(), ())
                .await
                .map_err(failure)?
                .map(Row::unwrap)
                .unwrap_or_default(),
            None => self.ask(connection, &format!("MIN({key}), MAX({key})"), tests, "").await?,
        };
        if let [Value::Int(low), Value::Int(high)] = ends[..]
            && (self.boundary_query.is_some() || high.abs_diff(low) / 2 < readers.estimated_rows)
        {
            let steps = (1..count).map(|step| {
                i128::from(low)
                    + (i128::from(high) - i128::from(low) + 1) * i128::from(step)
                        / i128::from(count)
            });
            return Ok(steps.map(|boundary| Value::Int(boundary as i64)).collect());
        }
        let (mut boundaries, known) =
            (Vec::<Value>::new(), tests.and(format!("{key} IS NOT NULL"), []));
        let rows: u64 = self
            .ask(connection, "COUNT(*)", &known, "")
            .await?
            .pop()
            .map_or(0, mysql_async::from_value);
        for _ in 1..count {
            let rest = boundaries
                .last()
                .map_or(known.clone(), |last| known.and(format!("{key} >= ?"), [last.clone()]));
            boundaries.extend(
                self.ask(
                    connection,
                    key,
                    &rest,
                    &format!("ORDER BY {key} LIMIT 1 OFFSET {}", rows.div_ceil(count)),
                )
                .await?,
            );
        }
        Ok(boundaries)
    }
}
