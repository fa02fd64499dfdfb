//! Files as a DataFusion table.

mod bounds;
mod columnar;
mod orc;
mod parquet;
mod prefilter;
mod source;
mod splits;
mod table;
mod text;

pub use self::columnar::columnar_names;
pub use self::source::{Scan, holders};
pub use self::splits::{Parallelism, Split};
pub use self::table::{FILE_NAME, Part, Pinned, StoredTable, partition_column};
