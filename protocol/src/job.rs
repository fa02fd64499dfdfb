//! The messages of [`Service::Jobs`](crate::stream::Service), and the records of jobs.
//!
//! A connection carries one [`Request`], which [`Event`]s answer.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::stored::Format;
use crate::{Error, NodeId, Path};

/// The record that names the coordinator. Its version is the coordinator's epoch.
pub const COORDINATOR_KEY: &str = "coordinator";
pub const COORDINATOR_FORMAT: Format = Format { name: "coordinator", magic: *b"kcrd", version: 1 };
pub const REPORT_PREFIX: &str = "job/";
pub const REPORT_FORMAT: Format = Format { name: "job report", magic: *b"kjob", version: 1 };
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// One statement, with its variables already replaced.
    Sql {
        statement: String,
        database: String,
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
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (verb, inputs, output) = match self {
            Self::Sql { statement, .. } => return f.write_str(statement),
            Self::Clean { inputs, output, .. } => ("clean", inputs, Some(output)),
            Self::Count { inputs, output, .. } => ("count", inputs, output.as_ref()),
        };
        f.write_str(verb)?;
        inputs.iter().try_for_each(|input| write!(f, " {input}"))?;
        output.map_or(Ok(()), |output| write!(f, " into {output}"))
    }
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
    /// Whole rows as Hive prints them: tabs between cells, and `NULL`.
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
    /// The session's database from now on.
    pub database: Option<String>,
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
