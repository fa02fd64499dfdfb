//! The warehouse: what a job means. It turns HiveQL and the built-in jobs into DataFusion plans
//! over text files, and into the operations that commit them. It runs and commits nothing itself.

mod catalog;
mod codec;
mod environment;
mod failure;
mod functions;
mod hiveql;
mod plan;
mod read;
pub mod text;
mod write;

pub use codec::Codec;
pub use environment::{Environment, Tally};
pub use failure::explain;
pub use functions::session;
pub use plan::{Job, Plan};
pub use read::{Parallelism, holders};
pub use write::Written;
