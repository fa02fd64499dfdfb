//! The namenode: the namespace as a pure state machine, replicated by Raft; what the datanodes
//! last said of themselves; and the repair of replicas.

mod namespace;
mod raft;
mod replicas;
mod server;
pub mod simulation;
mod sorted;
mod upkeep;

pub use raft::Backup;
pub use server::{Config, run};
