//! The text scan: a file's bytes in, Arrow batches out. It does no I/O.
//!
//! [`LineSplitter`] turns frames into runs of whole lines. [`Scanner`] drops the lines that lack
//! a literal which the filter needs, finds the cells of the rest, and parses only the columns
//! that are used, a column at a time.

pub mod cells;
mod columns;
mod fields;
mod index;
pub mod java_regex;
mod layout;
mod line_regex;
mod lines;
pub mod literals;
mod nested;
mod scanner;
mod types;

pub use layout::{Csv, Delimited, Layout, Syntax};
pub use lines::{LINE_BYTES_MAX, LineSplitter};
pub use scanner::{BadCell, BadCells, Column, Faults, Scanner, Source};
pub use types::{DECIMAL_DIGITS_MAX, Type};
