//! Reads one HiveQL statement, from sqlparser's tokens.
//!
//! The grammar is ours: Hive orders a query's clauses, binds its operators and reserves its words
//! unlike any of sqlparser's dialects, and it has no hooks for the first.

mod definitions;
mod expressions;
mod queries;
mod reader;
mod statements;
pub mod syntax;
mod tokens;

use std::collections::BTreeMap;

use kerf_scan::Type;

pub use self::reader::at;
pub use self::statements::{parse, parse_query};
use self::syntax::{Expr, Query};
pub use self::tokens::{escaped, quoted, string};
use crate::catalog::{Buckets, TableColumn, TableName};
use crate::storage::{Storage, StorageChange};

pub type Properties = BTreeMap<String, String>;

/// A partition column, and how a statement narrows it down.
#[derive(Clone, Debug)]
pub struct PartitionTerm {
    pub column: String,
    /// An operator and a value. `None` leaves the value to the rows.
    pub test: Option<(&'static str, String)>,
}

pub type PartitionSpec = Vec<PartitionTerm>;

pub enum Statement {
    Query(Box<Query>),
    Insert(Vec<Insert>),
    Explain(Box<Statement>),
    Load {
        source: String,
        is_local: bool,
        overwrite: bool,
        table: TableName,
        partition: PartitionSpec,
    },
    CreateDatabase {
        name: String,
        if_not_exists: bool,
        comment: Option<String>,
        location: Option<String>,
        properties: Properties,
    },
    SetDatabaseProperties(String, Properties),
    DropDatabase {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    Use(String),
    CreateTable(Box<CreateTable>),
    CreateView(Box<CreateView>),
    Drop {
        name: TableName,
        is_view: bool,
        if_exists: bool,
        purge: bool,
    },
    /// With a spec, of that partition.
    Alter(TableName, PartitionSpec, Alteration),
    AddPartitions {
        table: TableName,
        if_not_exists: bool,
        partitions: Vec<(PartitionSpec, Option<String>)>,
    },
    DropPartitions {
        table: TableName,
        if_exists: bool,
        purge: bool,
        specs: Vec<PartitionSpec>,
    },
    Truncate(TableName, PartitionSpec),
    CheckPartitions {
        table: TableName,
        repair: bool,
    },
    Show(Show),
    /// Statistics, compaction and the like, which kerf does not need.
    Tend(TableName),
    EndSession,
}

pub struct Insert {
    pub target: Target,
    pub overwrite: bool,
    pub query: Query,
}

pub enum Target {
    Table { name: TableName, partition: PartitionSpec, if_not_exists: bool, columns: Vec<String> },
    Directory { path: String, is_local: bool, storage: Storage },
}

pub struct CreateTable {
    pub name: TableName,
    pub if_not_exists: bool,
    pub external: bool,
    pub temporary: bool,
    pub columns: Vec<TableColumn>,
    pub like: Option<TableName>,
    pub comment: Option<String>,
    pub partitioned_by: Vec<TableColumn>,
    pub buckets: Option<Buckets>,
    pub storage: StorageChange,
    pub location: Option<String>,
    pub properties: Properties,
    pub query: Option<Query>,
}

pub struct CreateView {
    pub name: TableName,
    pub if_not_exists: bool,
    pub replace: bool,
    pub columns: Vec<(String, Option<String>)>,
    pub comment: Option<String>,
    pub properties: Properties,
    pub query: Query,
    pub text: String,
}

pub enum Alteration {
    Rename(TableName),
    RenamePartition(PartitionSpec),
    AddColumns(Vec<TableColumn>),
    ReplaceColumns(Vec<TableColumn>),
    /// The place is after the named column, or first.
    ChangeColumn {
        old: String,
        new: TableColumn,
        place: Option<Option<String>>,
    },
    SetProperties(Properties),
    UnsetProperties(Vec<String>),
    SetStorage(StorageChange),
    SetLocation(String),
    SetBuckets(Option<Buckets>),
}

pub enum Show {
    Databases { pattern: Option<String> },
    Tables { database: String, pattern: Option<String>, only_views: bool },
    Functions { pattern: Option<String> },
    Partitions(TableName, PartitionSpec),
    Columns(TableName),
    Properties(TableName, Option<String>),
    CreateTable(TableName),
    Database(String),
    Table { name: TableName, partition: PartitionSpec, column: Option<String>, in_detail: bool },
}

/// `TRANSFORM … USING`.
#[derive(Clone, Debug)]
pub struct Transform {
    pub arguments: Vec<Expr>,
    pub command: String,
    pub input: Option<Storage>,
    pub output: Option<Storage>,
    /// Empty for a key and a value.
    pub columns: Vec<(String, Type)>,
}
