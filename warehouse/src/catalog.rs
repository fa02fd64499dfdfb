//! Databases, tables and partitions, which are records in the namenode.
//!
//! Every key ends in a slash, so that as a prefix it matches no longer name.

use std::collections::BTreeMap;
use std::fmt;

use kerf_protocol::namenode::{Operation, Record};
use kerf_protocol::stored::Format;
use kerf_protocol::{Error, ErrorKind, Path, Result};
use kerf_scan::{ColumnType, Layout};
use percent_encoding::{AsciiSet, CONTROLS};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const DEFAULT_DATABASE: &str = "default";
pub const WAREHOUSE: &str = "/user/hive/warehouse";
pub const DATABASES: &str = "database/";

/// What Hive escapes in the name of a partition's directory.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'\'')
    .add(b'*')
    .add(b'/')
    .add(b':')
    .add(b'=')
    .add(b'?')
    .add(b'\\')
    .add(b'{')
    .add(b'[')
    .add(b']')
    .add(b'^');

pub trait Entry: Serialize + DeserializeOwned {
    const FORMAT: Format;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Database {
    pub location: Path,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<TableColumn>,
    pub partitioned_by: Vec<TableColumn>,
    pub location: Path,
    /// Dropping an external table keeps its files.
    pub external: bool,
    pub layout: Layout,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableColumn {
    pub name: String,
    pub kind: ColumnType,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partition {
    /// One for each of the table's partition columns.
    pub values: Vec<String>,
    pub location: Path,
}

impl Entry for Database {
    const FORMAT: Format = Format { name: "database", magic: *b"kdbs", version: 1 };
}

impl Entry for Table {
    const FORMAT: Format = Format { name: "table", magic: *b"ktbl", version: 1 };
}

impl Entry for Partition {
    const FORMAT: Format = Format { name: "partition", magic: *b"kprt", version: 1 };
}

impl Table {
    /// As in `dt=2015-05-17/hour=10`.
    pub fn partition_name(&self, values: &[String]) -> String {
        let escape = |c: char| match c.is_ascii() {
            true => percent_encoding::percent_encode(&[c as u8], ESCAPED).to_string(),
            false => c.to_string(),
        };
        let levels = self.partitioned_by.iter().zip(values).map(|(column, value)| {
            format!("{}={}", column.name, value.chars().map(escape).collect::<String>())
        });
        levels.collect::<Vec<_>>().join("/")
    }
}

/// Both parts are in lower case, and hold only letters, digits and underscores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    pub fn key(&self) -> String {
        format!("{}{}/", tables_prefix(&self.database), self.table)
    }

    pub fn partitions_prefix(&self) -> String {
        format!("{}{}/", partitions_prefix(&self.database), self.table)
    }

    pub fn partition_key(&self, partition_name: &str) -> String {
        format!("{}{partition_name}/", self.partitions_prefix())
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

pub fn database_key(database: &str) -> String {
    format!("{DATABASES}{database}/")
}

pub fn tables_prefix(database: &str) -> String {
    format!("table/{database}/")
}

pub fn partitions_prefix(database: &str) -> String {
    format!("partition/{database}/")
}

pub fn put<T: Entry>(key: String, entry: &T) -> Operation {
    Operation::PutRecord { key, value: T::FORMAT.encode(entry).into(), private: false }
}

/// The records that one statement needs, as of one moment.
pub struct Catalog<'a>(BTreeMap<&'a str, &'a Record>);

impl<'a> Catalog<'a> {
    pub fn new(records: &'a [Record]) -> Self {
        Self(records.iter().map(|record| (record.key.as_str(), record)).collect())
    }

    pub fn get<T: Entry>(&self, key: &str) -> Result<Option<T>> {
        self.0.get(key).map(|record| T::FORMAT.decode(&record.value)).transpose()
    }

    /// The entries under a prefix, each with the rest of its key.
    pub fn list<T: Entry>(&self, prefix: &str) -> Result<Vec<(String, T)>> {
        let under = self
            .0
            .range(prefix..)
            .map_while(|(key, record)| Some((key.strip_prefix(prefix)?, record)));
        under
            .map(|(rest, record)| {
                Ok((rest.trim_end_matches('/').to_owned(), T::FORMAT.decode(&record.value)?))
            })
            .collect()
    }

    /// Makes a transaction fail unless the record is still as it is here, or still missing.
    pub fn expect(&self, key: &str) -> Operation {
        Operation::ExpectRecord {
            key: key.to_owned(),
            version: self.0.get(key).map(|record| record.version),
        }
    }

    pub fn find_database(&self, name: &str) -> Result<Option<Database>> {
        match name {
            DEFAULT_DATABASE => Ok(Some(Database { location: WAREHOUSE.parse()?, comment: None })),
            _ => self.get(&database_key(name)),
        }
    }

    pub fn database(&self, name: &str) -> Result<Database> {
        let missing = format!("Database does not exist: {name}; SHOW DATABASES lists them");
        self.find_database(name)?.ok_or_else(|| Error::new(ErrorKind::NotFound, missing))
    }

    pub fn table(&self, name: &TableName) -> Result<Table> {
        self.database(&name.database)?;
        let missing = format!("Table not found: {name}; SHOW TABLES lists them");
        self.get(&name.key())?.ok_or_else(|| Error::new(ErrorKind::NotFound, missing))
    }
}
