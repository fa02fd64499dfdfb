//! The namenode: the namespace as a pure state machine, replicated by Raft, and what the
//! datanodes last said of themselves.

mod datanodes;
mod namespace;
mod raft;
mod server;

pub use server::{Config, run};
