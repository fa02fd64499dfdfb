use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Failures, sorted by who can act on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    NotFound,
    Exists,
    /// The request can never succeed as it stands.
    Invalid,
    Denied,
    /// A record changed since it was read: read it again and retry.
    Conflict,
    /// This node does not lead or coordinate: ask another.
    NotLeader,
    /// A node or link is down. The call may have taken effect, and a retry may succeed.
    Unavailable,
    /// Stored or received bytes fail their checks.
    Corrupt,
    /// A disk or another resource of this host failed.
    Io,
    Cancelled,
    /// Too few datanodes are running for a write. The leader says so, and more may start.
    Undersized,
}

/// An error that can cross the wire. Its message is one line, written for the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn denied(message: impl Display) -> Self {
        Self::new(ErrorKind::Denied, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn corrupt(message: impl Display) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    // Scripts search for the wording of the next five, which is that of `hdfs dfs`.

    pub fn no_such_path(path: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, format!("`{path}': No such file or directory"))
    }

    pub fn path_exists(path: impl Display) -> Self {
        Self::new(ErrorKind::Exists, format!("`{path}': File exists"))
    }

    pub fn is_directory(path: impl Display) -> Self {
        Self::invalid(format!("`{path}': Is a directory"))
    }

    pub fn not_directory(path: impl Display) -> Self {
        Self::invalid(format!("`{path}': Is not a directory"))
    }

    pub fn not_empty(path: impl Display) -> Self {
        Self::invalid(format!("`{path}': Directory is not empty"))
    }

    /// The peer answered with a message that does not belong to the request.
    pub fn unexpected_reply() -> Self {
        Self::corrupt("a node sent a reply that does not fit the request")
    }

    /// Puts what was being worked on before the message.
    pub fn about(self, subject: impl Display) -> Self {
        Self::new(self.kind, format!("{subject}: {}", self.message))
    }

    /// Whether the same request may succeed later, or at another node.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::NotLeader | ErrorKind::Unavailable)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(ErrorKind::Io, format!("internal error: {error}"))
    }
}
