//! What every part of kerf agrees on: ids, paths, messages, stored formats and connections.

pub mod datanode;
mod error;
pub mod frame;
pub mod health;
pub mod identity;
mod ids;
pub mod import;
pub mod job;
pub mod namenode;
mod path;
pub mod replica;
pub mod rpc;
pub mod stored;
pub mod stream;
pub mod wire;

pub use error::{Error, ErrorKind, Result};
pub use ids::{BlockId, LeaseId, NodeId};
pub use path::Path;

/// The wall clock, in milliseconds since 1970.
pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
