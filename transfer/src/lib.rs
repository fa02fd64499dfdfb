//! Moves tables between the cluster and MySQL or MariaDB. It runs in the caller's process.
//!
//! Both ways, rows travel as [`Batch`](batch::Batch)es of cells, spelled as MySQL reads them.

mod batch;
mod export;
mod import;
mod server;
mod stored;
mod text;

pub use export::{Export, Update};
pub use import::{Destination, HiveTable, Import, Incremental, Mark, Merge, Relation, Source};
pub use server::{Server, without_password};
pub use stored::Stored;
pub use text::TextFormat;

/// What a transfer did.
#[derive(Default)]
pub struct Outcome {
    pub rows: u64,
    /// What the user should know, a line each.
    pub notices: Vec<String>,
    /// Where an incremental import is to go on.
    pub mark: Option<Mark>,
}

/// Hears how many more rows have moved.
pub type Progress = std::sync::Arc<dyn Fn(u64) + Send + Sync>;
