//! Moves tables between the cluster and MySQL or MariaDB. It runs in the caller's process.

mod export;
mod rows;
mod server;
mod target;

pub use export::{Export, Exported};
pub use rows::TextFormat;
pub use server::Server;
