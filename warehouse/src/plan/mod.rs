//! From a user's request to what must run and what must be committed.

mod alter;
mod builtin;
mod commit;
mod databases;
mod describe;
mod execution;
mod import;
mod load;
mod partitions;
mod show;
mod streaming;
mod tables;
mod writes;

use std::collections::{BTreeSet, HashMap, HashSet};

use chrono_tz::Tz;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use kerf_client::{Client, DataFile, Uri};
use kerf_protocol::job::{JobId, RowFormat, Session, Summary, Work};
use kerf_protocol::namenode::{Operation, Record};
use kerf_protocol::{Error, ErrorKind, Path, Result};

use self::commit::Change;
pub use self::commit::Commit;
pub use self::import::TableAt;
use self::writes::Output;
use crate::bind::{Binder, BoundQuery};
use crate::catalog::{self, Catalog, TableColumn};
use crate::failure::Explained;
use crate::hiveql::{self, Statement, syntax};
use crate::read::StoredTable;
use crate::settings;

/// Below this, tasks on other nodes cost more than they save.
const SPREAD_BYTES: u64 = 8 << 20;

/// The files at or below each of a job's inputs. `None` if it does not exist.
pub type Inputs = HashMap<Uri, Option<Vec<DataFile>>>;

#[derive(Default)]
pub struct Plan {
    /// The query whose rows go to the user, or one for each output.
    queries: Vec<LogicalPlan>,
    outputs: Vec<Output>,
    /// Of the rows that go to the user.
    columns: Vec<TableColumn>,
    pub headers: Option<Vec<String>>,
    /// Those rows, where no query makes them.
    listing: Option<Vec<ArrayRef>>,
    /// Committed with the outputs, and before them.
    changes: Vec<Change>,
    pub summary: Summary,
    options: Options,
}

struct Options {
    rows: RowFormat,
    zone: Tz,
    hash_joins: bool,
    spread_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { rows: RowFormat::Hive, zone: Tz::UTC, hash_joins: true, spread_bytes: SPREAD_BYTES }
    }
}

/// What planning a statement draws on.
struct Planner<'a> {
    catalog: Catalog<'a>,
    /// Acts for the user.
    client: &'a Client,
    engine: Option<&'a SessionState>,
    session: &'a Session,
    zone: Tz,
    job: JobId,
}

/// What a statement loads from the client's own disk, which the client must upload first.
pub fn local_source(statement: &str) -> Option<String> {
    statement.trim_start().get(..4).filter(|start| start.eq_ignore_ascii_case("load"))?;
    match hiveql::parse(statement, catalog::DEFAULT_DATABASE).ok()?.tree {
        Statement::Load { source, is_local: true, .. } => Some(source),
        _ => None,
    }
}

impl Plan {
    /// Plans against the `pinned` catalog, or without one against the catalog as it is now.
    /// Also returns the records to pin. `client` acts for the user. An import needs no `engine`.
    pub async fn new(
        work: &Work,
        job: JobId,
        client: &Client,
        engine: Option<&SessionState>,
        pinned: Option<Vec<Record>>,
    ) -> Result<(Self, Vec<Record>)> {
        let session = match work {
            Work::Sql { session, .. } => &**session,
            Work::Import(import) => &import.session,
            Work::Clean { inputs, output, pattern, field } => {
                return builtin::clean(inputs, output, pattern, *field)?.alone(client, engine);
            }
            Work::Count { inputs, output, key, top } => {
                return builtin::count(inputs, output.as_ref(), key, *top)?.alone(client, engine);
            }
            Work::Stream(streaming) => return streaming::plan(streaming)?.alone(client, engine),
        };
        let (zone, mut prefixes) =
            (settings::zone(session)?, BTreeSet::from_iter(pinned.as_ref().map(|_| String::new())));
        loop {
            let statement = if let Work::Sql { statement, .. } = work {
                Some(hiveql::parse(statement, &session.database)?)
            } else {
                None
            };
            prefixes.extend(
                statement
                    .iter()
                    .flat_map(|statement| &statement.tables)
                    .flat_map(|name| Catalog::prefixes(name, session.id)),
            );
            let mut records = match &pinned {
                Some(records) => records.clone(),
                None if prefixes.is_empty() => Vec::new(),
                None => client.records(Vec::from_iter(prefixes.clone())).await?,
            };
            let planner = Planner {
                catalog: Catalog::new(&records, &prefixes, session.id),
                client,
                engine,
                session,
                zone,
                job,
            };
            let planned = match (statement, work) {
                (Some(statement), _) => planner.plan(statement.tree).await,
                (None, Work::Import(import)) => planner.import(import).await,
                (None, _) => Ok(Plan::default()),
            };
            let missed = planner.catalog.missed();
            if !missed.is_empty() {
                prefixes.extend(missed);
                continue;
            }
            let mut plan = planned?.optimized(client, engine)?;
            plan.options = Options {
                rows: session.rows,
                zone,
                hash_joins: settings::flag(session, settings::HASH_JOINS) != Some(false),
                spread_bytes: session
                    .settings
                    .get(settings::SPREAD_BYTES)
                    .and_then(|bytes| bytes.parse().ok())
                    .unwrap_or(SPREAD_BYTES),
            };
            if pinned.is_none() {
                plan.summary.notices.extend(planner.unregistered_notices(&plan).await?);
            }
            // A rerun needs only the partitions that are read or written.
            let used = plan.partition_keys()?;
            records.retain(|record| !catalog::is_partition(record) || used.contains(&record.key));
            return Ok((plan, records));
        }
    }

    /// For a job that needs no catalog.
    fn alone(self, client: &Client, engine: Option<&SessionState>) -> Result<(Self, Vec<Record>)> {
        Ok((self.optimized(client, engine)?, Vec::new()))
    }

    fn optimized(mut self, client: &Client, engine: Option<&SessionState>) -> Result<Self> {
        if let Some(engine) = engine {
            self.queries = self
                .queries
                .iter()
                .map(|query| engine.optimize(query).explained())
                .collect::<Result<_>>()?;
        }
        match self.has_node(|node| matches!(node, LogicalPlan::Extension(_)))
            && !client.user().administers()
        {
            true => Err(Error::denied("only administrators may run programs on the cluster")),
            false => Ok(self),
        }
    }

    fn changing(changes: impl IntoIterator<Item = impl Into<Change>>) -> Self {
        Self { changes: changes.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    fn returning(query: BoundQuery) -> Self {
        Self {
            queries: vec![query.plan],
            columns: query.columns,
            headers: Some(query.headers),
            ..Self::default()
        }
    }

    fn add(&mut self, changes: impl IntoIterator<Item = impl Into<Change>>) {
        self.changes.extend(changes.into_iter().map(Into::into));
    }

    pub fn has_query(&self) -> bool {
        !self.queries.is_empty()
    }

    pub fn writes(&self) -> bool {
        !self.outputs.is_empty()
    }

    fn has_node(&self, test: impl Fn(&LogicalPlan) -> bool) -> bool {
        let mut found = false;
        for query in &self.queries {
            let _ = query.apply_with_subqueries(|node| {
                found |= test(node);
                Ok(TreeNodeRecursion::Continue)
            });
        }
        found
    }

    fn each_scan(
        &self,
        mut visit: impl FnMut(&StoredTable, &[Expr]) -> datafusion::error::Result<()>,
    ) -> Result<()> {
        let mut note = |node: &LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = node
                && let Some(table) = source_as_provider(&scan.source)?.downcast_ref::<StoredTable>()
            {
                visit(table, &scan.filters)?;
            }
            Ok(TreeNodeRecursion::Continue)
        };
        self.queries
            .iter()
            .try_for_each(|query| query.apply_with_subqueries(&mut note).map(drop))
            .explained()
    }

    fn partition_keys(&self) -> Result<HashSet<String>> {
        let expected = self.changes.iter().filter_map(|change| match change {
            Change::Cluster(Operation::ExpectRecord { key, .. }) => Some(key.clone()),
            _ => None,
        });
        let mut keys = HashSet::from_iter(expected);
        self.each_scan(|stored, filters| {
            if let Some((name, table)) = &stored.definition {
                keys.extend(
                    stored
                        .prune(filters)?
                        .iter()
                        .map(|part| name.partition_key(&table.partition_name(&part.values))),
                );
            }
            Ok(())
        })?;
        Ok(keys)
    }

    /// What to pin, each with whether it may be missing: a partition's directory may.
    pub fn inputs(&self) -> Result<HashMap<Uri, bool>> {
        let mut inputs = HashMap::new();
        self.each_scan(|table, filters| {
            inputs.extend(
                table
                    .prune(filters)?
                    .into_iter()
                    .map(|part| (part.location.clone(), !part.values.is_empty())),
            );
            Ok(())
        })?;
        Ok(inputs)
    }

    /// Checks that what was pinned exists.
    pub fn check_inputs(&mut self, pinned: &Inputs) -> Result<()> {
        for (uri, may_be_missing) in
            self.inputs()?.into_iter().filter(|(uri, _)| matches!(pinned.get(uri), Some(None)))
        {
            if !may_be_missing {
                return Err(Error::no_such_path(uri));
            }
            self.summary
                .notices
                .push(format!("the partition directory {uri} is missing, and was read as empty"));
        }
        Ok(())
    }

    /// Rows that need no query, with their number.
    pub fn listing(&self) -> Result<Option<(Vec<u8>, u64)>> {
        self.listing
            .as_ref()
            .map(|columns| Ok((self.spell(columns)?, columns[0].len() as u64)))
            .transpose()
    }

    /// A batch of the result, as the user asked for it.
    pub fn spell(&self, columns: &[ArrayRef]) -> Result<Vec<u8>> {
        crate::text::result_rows(columns, &self.columns, self.options.rows)
    }
}

impl Planner<'_> {
    async fn plan(&self, statement: Statement) -> Result<Plan> {
        match statement {
            Statement::Query(query) => self.bind(&query).map(Plan::returning),
            Statement::Insert(inserts) => self.insert(inserts),
            Statement::Explain(statement) => self.explain(
                Box::pin(self.plan(*statement)).await?.optimized(self.client, self.engine)?,
            ),
            Statement::Load { source, is_local, overwrite, table, partition } => {
                self.load(&source, is_local, overwrite, &table, &partition).await
            }
            Statement::CreateDatabase { name, if_not_exists, comment, location, properties } => {
                self.create_database(&name, if_not_exists, comment, location, properties)
            }
            Statement::SetDatabaseProperties(name, properties) => {
                self.set_database_properties(&name, properties)
            }
            Statement::DropDatabase { name, if_exists, cascade } => {
                self.drop_database(&name, if_exists, cascade).await
            }
            Statement::Use(name) => self.catalog.database(&name).map(|_| Plan {
                summary: Summary { database: Some(name), ..Summary::default() },
                ..Plan::default()
            }),
            Statement::CreateTable(table) => self.create_table(*table).await,
            Statement::CreateView(view) => self.create_view(*view),
            Statement::Drop { name, is_view, if_exists, purge } => {
                self.drop(&name, is_view, if_exists, purge)
            }
            Statement::Alter(name, spec, alteration) => self.alter(&name, &spec, alteration).await,
            Statement::AddPartitions { table, if_not_exists, partitions } => {
                self.add_partitions(&table, if_not_exists, partitions).await
            }
            Statement::DropPartitions { table, if_exists, specs, purge } => {
                self.drop_partitions(&table, if_exists, &specs, purge)
            }
            Statement::Truncate(name, spec) => self.truncate(&name, &spec),
            Statement::CheckPartitions { table, repair } => {
                self.check_partitions(&table, repair).await
            }
            Statement::Show(show) => self.show(show),
            Statement::Tend(name) => self.catalog.table(&name).map(|_| Plan::default()),
            Statement::EndSession => self.end_session().await,
        }
    }

    fn bind(&self, query: &syntax::Query) -> Result<BoundQuery> {
        Binder::new(
            &self.catalog,
            self.session,
            &self.client.user().name,
            self.zone,
            self.job.started_ms(),
        )
        .bind(query)
    }

    /// Holds the sessions' temporary tables, and results on their way to a client's disk.
    fn scratch(&self) -> Result<Path> {
        Path::home(&self.client.user().name)?.child(".sessions")
    }
}

fn exists_already(allowed: bool, what: String) -> Result<Plan> {
    match allowed {
        true => Ok(Plan::default()),
        false => Err(Error::new(
            ErrorKind::Exists,
            format!("{what} already exists; drop it, or add IF NOT EXISTS"),
        )),
    }
}
