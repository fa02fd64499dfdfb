//! Text files as a DataFusion table.

mod prefilter;
mod source;
mod splits;
mod table;

pub use self::source::{Scan, holders};
pub use self::splits::{Parallelism, Split};
pub use self::table::{Pinned, TextTable};
