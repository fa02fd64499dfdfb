//! How an import has its rows committed. It reads and writes them in its own process, and the
//! coordinator gives them their place.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::LeaseId;
use crate::job::Session;
use crate::namenode::Content;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Import {
    /// For the history: no password.
    pub description: String,
    pub session: Session,
    /// `None` only changes the saved job.
    pub target: Option<Target>,
    pub saved_job: Option<SavedJobChange>,
    /// The client's, under which it wrote the files.
    pub lease: LeaseId,
    pub files: Vec<ImportedFile>,
    /// The table's form for which they were written, which must not have changed.
    pub shape: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    Directory {
        path: String,
        existing: Existing,
        /// What the files' names end in.
        extension: String,
        /// Files that are no data, with their names.
        companions: Vec<(String, Content)>,
    },
    Table {
        name: String,
        /// Of the partition columns that the rows do not decide.
        partition: Vec<(String, String)>,
        overwrite: bool,
        /// A directory whose old files are to go, if the rows go there.
        replaced_directory: Option<String>,
        /// A CREATE TABLE to run first.
        definition: Option<String>,
    },
}

/// What becomes of a directory that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Existing {
    Refuse,
    Append,
    Replace,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImportedFile {
    /// Of the partition columns that the rows decide.
    pub values: Vec<String>,
    pub rows: u64,
    pub content: Content,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedJobChange {
    pub name: String,
    /// Of the record when it was read; `None` for a new one.
    pub version: Option<u64>,
    /// `None` deletes it.
    pub value: Option<Bytes>,
}

/// The records of a user's saved jobs are this and a name.
pub fn saved_jobs_prefix(user: &str) -> String {
    format!("saved/{user}/")
}
