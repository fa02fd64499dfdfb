//! The text scan: a file's bytes in, Arrow batches out. It does no I/O.
//!
//! [`LineSplitter`] turns frames into runs of whole lines. [`Scanner`] drops the lines that lack
//! a literal which the filter needs, finds the delimiters of the rest with vector instructions,
//! and parses only the columns that are used, a column at a time.

pub mod cells;
mod columns;
mod index;
mod lines;
pub mod literals;
mod scanner;

pub use columns::{Column, ColumnType, Source};
pub use lines::{LINE_BYTES_MAX, LineSplitter};
pub use scanner::{BadCell, BadCells, Layout, Scanner};
