//! The messages of [`Service::Jobs`](crate::stream::Service), and the records of jobs.
//!
//! A connection carries one [`Request`], which [`Event`]s answer.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::import::Import;
use crate::namenode::Content;
use crate::stored::Format;
use crate::{Error, LeaseId, NodeId, Path};

/// The record that names the coordinator. Its version is the coordinator's epoch.
pub const COORDINATOR_KEY: &str = "coordinator";
pub const COORDINATOR_FORMAT: Format = Format { name: "coordinator", magic: *b"kcrd", version: 1 };
pub const REPORT_PREFIX: &str = "job/";
pub const REPORT_FORMAT: Format = Format { name: "job report", magic: *b"kjob", version: 1 };
/// Of the files that a job takes along for its programs, together.
pub const SHIPPED_BYTES_MAX: usize = 2 << 20;
/// How long a coordinator stays silent towards a client, at most.
pub const EVENT_INTERVAL: std::time::Duration = std::time::Duration::from_millis(200);

/// Drawn by the client, so that a job that is submitted twice runs once. Sorts by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId {
    started_ms: u64,
    salt: u32,
}

impl JobId {
    pub fn draw() -> Self {
        Self { started_ms: crate::now_ms(), salt: rand::random() }
    }

    pub fn started_ms(self) -> u64 {
        self.started_ms
    }

    pub fn report_key(self) -> String {
        format!("{REPORT_PREFIX}{self}")
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "job_{:013}_{:08x}", self.started_ms, self.salt)
    }
}

impl std::str::FromStr for JobId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let read = || {
            let (time, salt) = text.strip_prefix("job_")?.split_once('_')?;
            Some(Self { started_ms: time.parse().ok()?, salt: u32::from_str_radix(salt, 16).ok()? })
        };
        read().ok_or_else(|| Error::invalid("not a job's id; `kerf job list` shows them"))
    }
}

/// A field of a delimited line.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Field {
    /// Counts from 1.
    pub number: u16,
    pub delimiter: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Pattern {
    Contains(String),
    Regex(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Key {
    /// The regex's first group, or its whole match if it has none.
    Regex(String),
    Field(Field),
}

/// How the rows of a result are spelled. Each is a line, but for quoted line ends in CSV.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RowFormat {
    /// Tabs between the cells, and `NULL`.
    #[default]
    Hive,
    /// The same with `\N`, and with a backslash for tabs, line ends and itself.
    Escaped,
    Csv,
    Json,
}

/// Files by their names, which a job's programs find in their directory.
pub type Shipped = Vec<(String, Bytes)>;

/// What a statement means beyond its text. The client keeps it from one statement to the next.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    /// Owns the temporary tables.
    pub id: JobId,
    pub database: String,
    /// By its IANA name.
    pub zone: String,
    pub settings: BTreeMap<String, String>,
    pub rows: RowFormat,
    pub files: Shipped,
    /// For LOAD DATA LOCAL.
    pub upload: Option<Upload>,
}

impl Session {
    pub fn new(zone: String) -> Self {
        let database = "default".to_owned();
        Self {
            id: JobId::draw(),
            database,
            zone,
            settings: BTreeMap::new(),
            rows: RowFormat::Hive,
            files: Vec::new(),
            upload: None,
        }
    }
}

/// Files that the client has written under its own lease, and that have no path yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    pub lease: LeaseId,
    pub files: Vec<(String, Content)>,
}

/// A job of Hadoop Streaming.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Streaming {
    pub inputs: Vec<Path>,
    pub output: Path,
    /// Without one, lines pass as they are.
    pub mapper: Option<String>,
    pub reducer: Option<String>,
    /// 0 leaves the lines unsorted, 1 sorts them together, and more sort them in parts.
    pub reducers: u32,
    /// What parts the fields of the mapper's lines, how many of them are the key, and how many
    /// of these choose the reducer.
    pub separator: u8,
    pub key_fields: u16,
    pub partition_fields: u16,
    /// The class of a codec for the output.
    pub codec: Option<String>,
    pub environment: Vec<(String, String)>,
    pub files: Shipped,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// One statement, with its variables already replaced.
    Sql {
        statement: String,
        session: Box<Session>,
    },
    Clean {
        inputs: Vec<Path>,
        output: Path,
        pattern: Pattern,
        field: Option<Field>,
    },
    Count {
        inputs: Vec<Path>,
        output: Option<Path>,
        key: Key,
        top: Option<u64>,
    },
    Stream(Box<Streaming>),
    Import(Box<Import>),
}

impl Work {
    /// The new directory that a job other than SQL writes.
    pub fn output(&self) -> Option<&Path> {
        match self {
            Self::Sql { .. } | Self::Import(_) => None,
            Self::Stream(job) => Some(&job.output),
            Self::Clean { output, .. } => Some(output),
            Self::Count { output, .. } => output.as_ref(),
        }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (verb, inputs) = match self {
            Self::Sql { statement, .. } => return f.write_str(&without_keys(statement)),
            Self::Import(import) => return f.write_str(&import.description),
            Self::Stream(job) => ("stream", &job.inputs),
            Self::Clean { inputs, .. } => ("clean", inputs),
            Self::Count { inputs, .. } => ("count", inputs),
        };
        f.write_str(verb)?;
        inputs.iter().try_for_each(|input| write!(f, " {input}"))?;
        self.output().map_or(Ok(()), |output| write!(f, " into {output}"))
    }
}

/// Old scripts put an object store's keys in its URLs, as in `s3a://KEY:SECRET@bucket`.
pub fn without_keys(text: &str) -> String {
    let hide = |after_scheme: &str| match after_scheme
        .split(['\'', '"', ' '])
        .next()
        .and_then(|url| url.split_once('@'))
    {
        Some((keys, _)) if keys.contains(':') => format!("***{}", &after_scheme[keys.len()..]),
        _ => after_scheme.to_owned(),
    };
    let mut pieces = text.split("://");
    Vec::from_iter(pieces.next().map(str::to_owned).into_iter().chain(pieces.map(hide))).join("://")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Starts the job, or follows it if it has started. Ends with [`Event::Finished`].
    Submit(JobId, Work),
    /// Answered by [`Event::Report`].
    Show(JobId),
    /// Answered by [`Event::Report`] once the job has ended.
    Kill(JobId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Progress {
        scanned_bytes: u64,
        input_bytes: u64,
    },
    Columns(Vec<String>),
    /// Whole rows, in the session's [`RowFormat`].
    Rows {
        text: Bytes,
        count: u64,
    },
    Finished(Summary),
    Report(Box<Report>),
    Failed(Error),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub rows_returned: u64,
    pub rows_written: u64,
    /// What the user should know about the input, a line each.
    pub notices: Vec<String>,
    /// Those of the notices that are about cells which could not be read.
    pub faults: Vec<String>,
    /// The session's database from now on.
    pub database: Option<String>,
    /// Whether the session now has something to drop, with the statement `END SESSION`.
    pub left_temporary: bool,
    /// Directories that the client is to copy, each with where to on its own disk.
    pub downloads: Vec<(Path, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum State {
    Running,
    Succeeded(Summary),
    Failed(Error),
    Killed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub id: JobId,
    pub owner: String,
    pub description: String,
    pub state: State,
    pub coordinator: NodeId,
    pub started_ms: u64,
    pub elapsed_ms: u64,
    /// How often the job was started from the beginning.
    pub runs: u32,
    pub input_bytes: u64,
    pub scanned_bytes: u64,
    /// Of the latest run.
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stage {
    pub tasks: u32,
    pub finished: u32,
    /// The node of each task that runs now.
    pub running_on: Vec<NodeId>,
    /// Tasks that were started again.
    pub retries: u32,
    /// Finished tasks that read files.
    pub scans: u32,
    /// Those of them that read all their blocks from their own node's disk.
    pub local_scans: u32,
}
