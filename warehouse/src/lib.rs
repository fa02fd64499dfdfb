//! The warehouse: what a job means. It turns HiveQL and the built-in jobs into DataFusion plans
//! over files, and into the operations that commit them. It runs and commits nothing itself.

mod bind;
mod broadcast;
mod catalog;
mod codec;
mod compression;
mod environment;
mod failure;
mod functions;
mod hiveql;
mod join_sides;
mod plan;
mod program;
mod read;
mod session;
pub mod settings;
mod sink;
mod storage;
mod text;
mod write;

pub use bind::function_names;
pub use broadcast::for_tasks;
pub use catalog::names_in;
pub use codec::Codec;
pub use compression::Compression;
pub use environment::{Environment, Tally};
pub use failure::{explain, out_of_memory};
pub use hiveql::{quoted, string};
pub use plan::{Commit, Inputs, Plan, TableAt, local_source};
pub use read::{Parallelism, columnar_names, holders};
pub use session::session;
pub use sink::{Sink, about_row};
pub use text::spell_float;
pub use write::Written;
