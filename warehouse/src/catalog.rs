//! Databases, tables and partitions, which are records in the namenode.
//!
//! Every key ends in a slash, so that as a prefix it matches no longer name.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use kerf_client::{Client, Uri};
use kerf_protocol::job::JobId;
use kerf_protocol::namenode::{Operation, Record};
use kerf_protocol::stored::Format;
use kerf_protocol::{Error, ErrorKind, Path, Result};
use kerf_scan::Type;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, CONTROLS};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::hiveql::Properties;
use crate::storage::Storage;

pub const DEFAULT_DATABASE: &str = "default";
pub const WAREHOUSE: &str = "/user/hive/warehouse";
pub const DATABASES: &str = "database/";
pub const TABLES: &str = "table/";
pub const TEMPORARY: &str = "temporary/";
const PARTITIONS: &str = "partition/";
/// The value of the partition that takes NULL and the empty string.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const NAME_BYTES_MAX: usize = 128;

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
    pub location: Uri,
    pub comment: Option<String>,
    pub properties: Properties,
}

/// Or a view, whose location and storage mean nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<TableColumn>,
    pub partitioned_by: Vec<TableColumn>,
    pub location: Uri,
    /// Dropping an external table keeps its files.
    pub external: bool,
    pub storage: Storage,
    pub buckets: Option<Buckets>,
    pub comment: Option<String>,
    pub properties: Properties,
    pub view: Option<View>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableColumn {
    pub name: String,
    pub kind: Type,
    pub comment: Option<String>,
}

/// They guide TABLESAMPLE, and not the files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buckets {
    pub columns: Vec<String>,
    /// Each with whether it ascends.
    pub sorted_by: Vec<(String, bool)>,
    pub count: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub query: String,
    /// The one that its bare table names mean.
    pub database: String,
    /// The query's columns when the view was made, so that `*` gains no later ones.
    pub sources: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partition {
    /// One for each of the table's partition columns.
    pub values: Vec<String>,
    pub location: Uri,
    /// If it is not the table's.
    pub storage: Option<Storage>,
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

impl TableColumn {
    pub fn new(name: &str, kind: Type) -> Self {
        Self { name: name.to_owned(), kind, comment: None }
    }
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

    /// A partition in its usual place.
    pub fn partition(&self, values: Vec<String>) -> Result<Partition> {
        let location = self
            .partition_name(&values)
            .split_terminator('/')
            .try_fold(self.location.clone(), |above, name| above.child(name))?;
        Ok(Partition { values, location, storage: None })
    }

    pub fn all_columns(&self) -> impl Iterator<Item = &TableColumn> + Clone {
        self.columns.iter().chain(&self.partitioned_by)
    }
}

/// Both parts are in lower case, and hold only letters, digits and underscores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName {
    pub database: String,
    pub table: String,
    /// The one that a temporary table belongs to.
    pub session: Option<JobId>,
}

pub fn checked_name(name: &str) -> Result<String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_plain && (1..=NAME_BYTES_MAX).contains(&name.len()) {
        return Ok(name.to_ascii_lowercase());
    }
    Err(Error::invalid(format!(
        "`{name}' is not a valid name: use up to {NAME_BYTES_MAX} letters, digits and underscores"
    )))
}

impl TableName {
    pub fn new(database: &str, table: &str) -> Result<Self> {
        Ok(Self { database: checked_name(database)?, table: checked_name(table)?, session: None })
    }

    /// With or without its database.
    pub fn parse(name: &str, database: &str) -> Result<Self> {
        name.split_once('.').map_or_else(
            || Self::new(database, name),
            |(database, table)| Self::new(database, table),
        )
    }

    pub fn in_session(&self, session: JobId) -> Self {
        Self { session: Some(session), ..self.clone() }
    }

    pub fn key(&self) -> String {
        format!("{}{}/", tables_prefix(&self.database, self.session), self.table)
    }

    pub fn partitions_prefix(&self) -> String {
        format!("{PARTITIONS}{}/{}/", self.database, self.table)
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

pub fn tables_prefix(database: &str, session: Option<JobId>) -> String {
    match session {
        Some(session) => format!("{TEMPORARY}{session}/{database}/"),
        None => format!("{TABLES}{database}/"),
    }
}

/// Of all databases, and of one's tables and their columns.
pub async fn names_in(client: &Client, database: &str) -> Result<Vec<String>> {
    let prefixes = BTreeSet::from([DATABASES.to_owned(), tables_prefix(database, None)]);
    let records = client.records(prefixes.iter().cloned().collect()).await?;
    let catalog = Catalog::new(&records, &prefixes, JobId::draw());
    let mut names =
        Vec::from_iter(catalog.list::<Database>(DATABASES)?.into_iter().map(|(name, _)| name));
    for (name, table) in catalog.list::<Table>(&tables_prefix(database, None))? {
        names.extend(table.all_columns().map(|column| column.name.clone()).chain([name]));
    }
    Ok(names)
}

pub fn is_partition(record: &Record) -> bool {
    record.key.starts_with(PARTITIONS)
}

pub fn put<T: Entry>(key: String, entry: &T) -> Operation {
    Operation::PutRecord { key, value: T::FORMAT.encode(entry).into(), private: false }
}

/// The records that one statement needs, as of one moment. A look at others fails, and notes
/// them, so that the statement can be planned again with those too.
pub struct Catalog<'a> {
    records: BTreeMap<&'a str, &'a Record>,
    /// The prefixes that were read.
    known: &'a BTreeSet<String>,
    missed: Mutex<BTreeSet<String>>,
    pub session: JobId,
}

impl<'a> Catalog<'a> {
    pub fn new(records: &'a [Record], known: &'a BTreeSet<String>, session: JobId) -> Self {
        let records = records.iter().map(|record| (record.key.as_str(), record)).collect();
        Self { records, known, missed: Mutex::default(), session }
    }

    pub fn missed(&self) -> BTreeSet<String> {
        self.missed.lock().clone()
    }

    /// All that a statement may need of a table.
    pub fn prefixes(name: &TableName, session: JobId) -> [String; 4] {
        [
            database_key(&name.database),
            name.key(),
            name.in_session(session).key(),
            name.partitions_prefix(),
        ]
    }

    fn need(&self, prefixes: impl IntoIterator<Item = String>) -> Result<()> {
        let mut missed = self.missed.lock();
        missed.extend(
            prefixes
                .into_iter()
                .filter(|prefix| !self.known.iter().any(|known| prefix.starts_with(known))),
        );
        if missed.is_empty() {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Conflict, "the catalog was read in part"))
        }
    }

    pub fn need_tables(&self, names: &[TableName]) -> Result<()> {
        self.need(names.iter().flat_map(|name| Self::prefixes(name, self.session)))
    }

    pub fn get<T: Entry>(&self, key: &str) -> Result<Option<T>> {
        self.need([key.to_owned()])?;
        self.records.get(key).map(|record| T::FORMAT.decode(&record.value)).transpose()
    }

    /// The entries under a prefix, each with the rest of its key.
    pub fn list<T: Entry>(&self, prefix: &str) -> Result<Vec<(String, T)>> {
        self.need([prefix.to_owned()])?;
        let under = self
            .records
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
            version: self.records.get(key).map(|record| record.version),
        }
    }

    /// Writes a record that must not have changed meanwhile.
    pub fn replace<T: Entry>(&self, key: String, entry: &T) -> [Operation; 2] {
        [self.expect(&key), put(key, entry)]
    }

    pub fn delete(&self, key: String) -> [Operation; 2] {
        [self.expect(&key), Operation::DeleteRecord(key)]
    }

    pub fn find_database(&self, name: &str) -> Result<Option<Database>> {
        let location = WAREHOUSE.parse::<Path>()?.into();
        let built_in = (name == DEFAULT_DATABASE).then(|| Database {
            location,
            comment: None,
            properties: Properties::new(),
        });
        Ok(self.get(&database_key(name))?.or(built_in))
    }

    pub fn database(&self, name: &str) -> Result<Database> {
        let missing = format!("Database does not exist: {name}; SHOW DATABASES lists them");
        self.find_database(name)?.ok_or_else(|| Error::new(ErrorKind::NotFound, missing))
    }

    /// With its full name, since a temporary table hides another of its name.
    pub fn find_table(&self, name: &TableName) -> Result<Option<(TableName, Table)>> {
        for name in [name.in_session(self.session), name.clone()] {
            if let Some(table) = self.get(&name.key())? {
                return Ok(Some((name, table)));
            }
        }
        Ok(None)
    }

    pub fn table_or_view(&self, name: &TableName) -> Result<(TableName, Table)> {
        self.database(&name.database)?;
        let missing = format!("Table not found: {name}; SHOW TABLES lists them");
        self.find_table(name)?.ok_or_else(|| Error::new(ErrorKind::NotFound, missing))
    }

    pub fn table(&self, name: &TableName) -> Result<(TableName, Table)> {
        match self.table_or_view(name)? {
            (_, Table { view: Some(_), .. }) => {
                Err(Error::invalid(format!("{name} is a view, and this needs a table")))
            }
            found => Ok(found),
        }
    }

    /// Each with its name. A table without partition columns has none.
    pub fn partitions(&self, name: &TableName, table: &Table) -> Result<Vec<(String, Partition)>> {
        if table.partitioned_by.is_empty() {
            Ok(Vec::new())
        } else {
            self.list(&name.partitions_prefix())
        }
    }
}
