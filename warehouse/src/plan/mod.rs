//! From a user's request to what must run and what must be committed.

mod builtin;
mod definitions;
mod distinct;
mod query;
mod writes;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result as PlanResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use kerf_client::{Client, WriteOptions};
use kerf_protocol::job::{JobId, Work};
use kerf_protocol::namenode::{Content, Input, Operation, Record};
use kerf_protocol::{Error, LeaseId, Path, Result};

use crate::catalog::{self, Catalog, TableName};
use crate::failure::explain;
use crate::hiveql::{self, Statement, Target};
use crate::read::{Parallelism, Pinned, TextTable};
use crate::write::{FileShape, WriteExec, Written};

/// A request that has been read, and not yet checked against the catalog.
pub struct Job(Request);

enum Request {
    Sql { statement: Statement, database: String },
    Builtin(Box<Plan>),
}

#[derive(Default)]
pub struct Plan {
    query: Option<LogicalPlan>,
    /// Where the query's rows go, if not to the user.
    output: Option<Output>,
    /// Committed with the output, and before it.
    changes: Vec<Operation>,
    /// The session's database from now on.
    pub database: Option<String>,
    pub notices: Vec<String>,
}

struct Output {
    directory: Path,
    shape: Arc<FileShape>,
    naming: Naming,
}

enum Naming {
    /// `part-00000` and `_SUCCESS`
    Hadoop,
    /// `000000_0`
    Hive,
    /// After the files that are there, and unlike any other job's.
    Appended,
}

/// What planning a statement draws on.
struct Planner<'a> {
    catalog: Catalog<'a>,
    client: &'a Client,
    session: &'a SessionState,
    database: &'a str,
}

impl Job {
    pub fn parse(work: &Work) -> Result<Self> {
        Ok(Self(match work {
            Work::Sql { statement, database } => Request::Sql {
                statement: hiveql::parse(statement, database)?,
                database: database.clone(),
            },
            Work::Clean { inputs, output, pattern, field } => {
                Request::Builtin(builtin::clean(inputs, output, pattern, *field)?.into())
            }
            Work::Count { inputs, output, key, top } => {
                Request::Builtin(builtin::count(inputs, output.as_ref(), key, *top)?.into())
            }
        }))
    }

    /// The records that [`Job::plan`] needs.
    pub fn catalog_prefixes(&self) -> Vec<String> {
        let Request::Sql { statement, database } = &self.0 else { return Vec::new() };
        let of_table = |name: &TableName| {
            vec![catalog::database_key(&name.database), name.key(), name.partitions_prefix()]
        };
        let of_query =
            |query| query::tables(query, database).iter().flat_map(of_table).collect::<Vec<_>>();
        let prefixes = match statement {
            Statement::Query(query)
            | Statement::Insert { target: Target::Directory(..), query, .. } => of_query(query),
            Statement::Insert { target: Target::Table(name, _), query, .. } => {
                [of_table(name), of_query(query)].concat()
            }
            Statement::CreateTable(table) => {
                [of_table(&table.name), table.query.as_deref().map(of_query).unwrap_or_default()]
                    .concat()
            }
            Statement::CreateDatabase { name, .. } | Statement::Use(name) => {
                vec![catalog::database_key(name)]
            }
            Statement::ShowTables(name) => {
                vec![catalog::database_key(name), catalog::tables_prefix(name)]
            }
            Statement::DropDatabase { name, .. } => {
                vec![
                    catalog::database_key(name),
                    catalog::tables_prefix(name),
                    catalog::partitions_prefix(name),
                ]
            }
            Statement::DropTable { name, .. }
            | Statement::AddPartitions { table: name, .. }
            | Statement::DropPartitions { table: name, .. }
            | Statement::ShowPartitions(name) => of_table(name),
            Statement::ShowDatabases => vec![catalog::DATABASES.to_owned()],
        };
        BTreeSet::from_iter(prefixes).into_iter().collect()
    }

    /// `client` acts for the user.
    pub async fn plan(
        self,
        records: &[Record],
        client: &Client,
        session: &SessionState,
    ) -> Result<Plan> {
        let mut plan = match self.0 {
            Request::Builtin(plan) => *plan,
            Request::Sql { statement, database } => {
                Planner { catalog: Catalog::new(records), client, session, database: &database }
                    .plan(statement)
                    .await?
            }
        };
        plan.query = plan
            .query
            .map(|query| session.optimize(&distinct::group_first(query)?))
            .transpose()
            .map_err(|error| explain(&error))?;
        Ok(plan)
    }
}

impl Planner<'_> {
    async fn plan(&self, statement: Statement) -> Result<Plan> {
        match statement {
            Statement::Query(query) => Ok(Plan::returning(self.query(query)?)),
            Statement::Insert { target: Target::Directory(path, layout), query, .. } => {
                self.overwrite_directory(&path, layout, query)
            }
            Statement::Insert { target: Target::Table(name, spec), overwrite, query } => {
                self.insert(&name, &spec, overwrite, query)
            }
            Statement::CreateDatabase { name, if_not_exists, comment, location } => {
                self.create_database(&name, if_not_exists, comment, location)
            }
            Statement::DropDatabase { name, if_exists, cascade } => {
                self.drop_database(&name, if_exists, cascade).await
            }
            Statement::Use(name) => self
                .catalog
                .database(&name)
                .map(|_| Plan { database: Some(name), ..Plan::default() }),
            Statement::CreateTable(table) => self.create_table(*table).await,
            Statement::DropTable { name, if_exists, purge } => {
                self.drop_table(&name, if_exists).map(|plan| plan.purging(purge))
            }
            Statement::AddPartitions { table, if_not_exists, partitions } => {
                self.add_partitions(&table, if_not_exists, partitions).await
            }
            Statement::DropPartitions { table, if_exists, specs, purge } => {
                self.drop_partitions(&table, if_exists, &specs).map(|plan| plan.purging(purge))
            }
            Statement::ShowDatabases => self.show_databases(),
            Statement::ShowTables(database) => self.show_tables(&database),
            Statement::ShowPartitions(name) => self.show_partitions(&name),
        }
    }
}

impl Plan {
    fn returning(query: LogicalPlan) -> Self {
        Self { query: Some(query), ..Self::default() }
    }

    fn changing(changes: Vec<Operation>) -> Self {
        Self { changes, ..Self::default() }
    }

    /// With `purge`, what would go to the trash is deleted.
    fn purging(mut self, purge: bool) -> Self {
        for change in self.changes.iter_mut().filter(|_| purge) {
            if let Operation::Trash { path, missing_ok } = change {
                *change = Operation::Delete {
                    path: path.clone(),
                    recursive: true,
                    missing_ok: *missing_ok,
                };
            }
        }
        self
    }

    pub fn has_query(&self) -> bool {
        self.query.is_some()
    }

    /// The names of the result's columns, if rows go to the user.
    pub fn columns(&self) -> Option<Vec<String>> {
        let query = self.query.as_ref().filter(|_| self.output.is_none())?;
        Some(query.schema().fields().iter().map(|field| field.name().clone()).collect())
    }

    /// The paths to pin, each with whether it may be missing: a partition's may.
    pub fn inputs(&self) -> Result<HashMap<Path, bool>> {
        let mut inputs = HashMap::new();
        let note = |node: &LogicalPlan| -> PlanResult<_> {
            if let LogicalPlan::TableScan(scan) = node
                && let Some(table) = source_as_provider(&scan.source)?.downcast_ref::<TextTable>()
            {
                let partitions = table.prune(&scan.filters)?.into_iter();
                inputs.extend(
                    partitions.map(|partition| {
                        (partition.location.clone(), !partition.values.is_empty())
                    }),
                );
            }
            Ok(TreeNodeRecursion::Continue)
        };
        self.query
            .as_ref()
            .map(|query| query.apply_with_subqueries(note))
            .transpose()
            .map_err(|error| explain(&error))?;
        Ok(inputs)
    }

    /// Checks that what was pinned exists.
    pub fn check_inputs(&mut self, pinned: &[Input]) -> Result<()> {
        let inputs = self.inputs()?;
        for Input { path, .. } in pinned.iter().filter(|input| input.files.is_none()) {
            if inputs.get(path) != Some(&true) {
                return Err(Error::no_such_path(path));
            }
            self.notices
                .push(format!("the partition directory {path} is missing, and was read as empty"));
        }
        Ok(())
    }

    /// The query over the pinned files. It has one partition, which yields the result, or for a
    /// plan that writes the [`Written`] files. `session` must hold an `Environment`,
    /// and is left with the settings under which the plan may be cut into stages.
    pub async fn executable(
        &self,
        session: &mut SessionState,
        pinned: Vec<Input>,
        parallelism: Parallelism,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let query =
            self.query.as_ref().ok_or_else(|| Error::invalid("the statement has no query"))?;
        let files =
            pinned.into_iter().map(|input| (input.path, input.files.unwrap_or_default())).collect();
        let (Parallelism::Threads(partitions) | Parallelism::Slots(partitions)) = parallelism;
        session.config_mut().set_extension(Arc::new(Pinned { files, parallelism }));
        session.config_mut().options_mut().execution.target_partitions = partitions;
        let planned = session.query_planner().create_physical_plan(query, session).await;
        let mut plan = planned.map_err(|error| explain(&error))?;
        if let Some(output) = &self.output {
            plan = Arc::new(WriteExec::new(plan, output.shape.clone()));
        }
        if plan.output_partitioning().partition_count() > 1 {
            plan = Arc::new(CoalescePartitionsExec::new(plan));
        }
        Ok(plan)
    }

    /// The operations that give the job its effect.
    pub fn commit(
        &self,
        job: JobId,
        lease: LeaseId,
        mut written: Vec<Written>,
    ) -> Result<Vec<Operation>> {
        let mut operations = self.changes.clone();
        let Some(Output { directory, naming, .. }) = &self.output else { return Ok(operations) };
        written.retain(|file| file.rows > 0);
        written.sort_by_key(|file| file.partition);
        let empty =
            Content { replication: WriteOptions::default().replication, blocks: Vec::new() };
        let mut contents: Vec<Content> = written.into_iter().map(|file| file.content).collect();
        // Scripts read `DIRECTORY/*`, which must match something.
        if contents.is_empty() && !matches!(naming, Naming::Appended) {
            contents.push(empty.clone());
        }
        let name = |number: usize| match naming {
            Naming::Hadoop => format!("part-{number:05}"),
            Naming::Hive => format!("{number:06}_0"),
            Naming::Appended => format!("{job}_{number:06}"),
        };
        let marker = matches!(naming, Naming::Hadoop).then(|| ("_SUCCESS".to_owned(), empty));
        for (name, content) in (0..).map(name).zip(contents).chain(marker) {
            operations.push(Operation::CreateFile {
                path: directory.child(&name)?,
                lease,
                content,
                overwrite: false,
            });
        }
        Ok(operations)
    }
}

fn make_directories(path: &Path) -> Operation {
    Operation::MakeDirectory { path: path.clone(), parents: true }
}
