//! Reads one HiveQL statement. sqlparser reads the queries; the statements around them are read
//! here with its parser's primitives, since its Hive dialect lacks most of their clauses.

mod parse;
mod rewrite;
mod tokens;

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::ast::Query;
use kerf_scan::Layout;

pub use self::parse::{parse, table_name};
use crate::catalog::{TableColumn, TableName};

/// Partition columns and their values, as written.
pub type PartitionSpec = Vec<(String, String)>;

pub enum Statement {
    Query(Box<Query>),
    Insert {
        target: Target,
        overwrite: bool,
        query: Box<Query>,
    },
    CreateDatabase {
        name: String,
        if_not_exists: bool,
        comment: Option<String>,
        location: Option<String>,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    Use(String),
    CreateTable(Box<CreateTable>),
    DropTable {
        name: TableName,
        purge: bool,
        if_exists: bool,
    },
    AddPartitions {
        table: TableName,
        if_not_exists: bool,
        partitions: Vec<(PartitionSpec, Option<String>)>,
    },
    DropPartitions {
        table: TableName,
        purge: bool,
        if_exists: bool,
        specs: Vec<PartitionSpec>,
    },
    ShowDatabases,
    ShowTables(String),
    ShowPartitions(TableName),
}

pub enum Target {
    Table(TableName, PartitionSpec),
    Directory(String, Layout),
}

pub struct CreateTable {
    pub name: TableName,
    pub if_not_exists: bool,
    pub external: bool,
    pub columns: Vec<TableColumn>,
    pub comment: Option<String>,
    pub partitioned_by: Vec<TableColumn>,
    pub layout: Layout,
    pub location: Option<String>,
    pub properties: BTreeMap<String, String>,
    pub query: Option<Box<Query>>,
}
