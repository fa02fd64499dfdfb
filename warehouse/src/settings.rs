//! The keys of SET that mean something here. All others tune Hadoop, and do nothing.

use chrono_tz::Tz;
use kerf_protocol::job::Session;
use kerf_protocol::{Error, Result};

pub const COMPRESS_OUTPUT: &str = "hive.exec.compress.output";
pub const OUTPUT_CODEC: [&str; 2] =
    ["mapreduce.output.fileoutputformat.compress.codec", "mapred.output.compression.codec"];
pub const PARQUET_CODEC: [&str; 1] = ["parquet.compression"];
pub const ORC_CODEC: [&str; 2] = ["orc.compress", "hive.exec.orc.default.compress"];
pub const QUOTED_NAMES: &str = "hive.support.quoted.identifiers";
pub const QUALIFIED_HEADERS: &str = "hive.resultset.use.unique.column.names";
pub const FILE_FORMAT: &str = "hive.default.fileformat";
pub const HASH_JOINS: &str = "hive.auto.convert.join";
pub const GROUP_BY_PLACE: &str = "hive.groupby.position.alias";
pub const ORDER_BY_PLACE: &str = "hive.orderby.position.alias";
/// Jobs on fewer bytes than this run in the coordinator's process.
pub const SPREAD_BYTES: &str = "kerf.spread.bytes";

const SINGLE: [&str; 8] = [
    COMPRESS_OUTPUT,
    QUOTED_NAMES,
    QUALIFIED_HEADERS,
    FILE_FORMAT,
    HASH_JOINS,
    GROUP_BY_PLACE,
    ORDER_BY_PLACE,
    SPREAD_BYTES,
];

/// Keys that would change results: the one value that each may have, and what to do instead.
const FIXED: [(&str, &str, &str); 11] = [
    ("hive.exec.default.partition.name", crate::catalog::NULL_PARTITION, "use nvl in the query"),
    ("hive.metastore.warehouse.dir", crate::catalog::WAREHOUSE, "give the database a LOCATION"),
    ("hive.lazysimple.extended_boolean_literal", "false", "read the column as a STRING"),
    ("hive.int.timestamp.conversion.in.seconds", "false", "use from_unixtime"),
    ("hive.compat", "0.12", "cast the integers to DECIMAL"),
    ("hive.test.mode", "false", "use TABLESAMPLE"),
    ("hive.transform.escape.input", "false", "give TRANSFORM a ROW FORMAT with ESCAPED BY"),
    (
        "hive.default.serde",
        "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
        "give each table its ROW FORMAT",
    ),
    ("parquet.column.index.access", "false", "columns are found by name"),
    (
        "orc.force.positional.evolution",
        "false",
        "columns are found by name, or by place if the file has none",
    ),
    ("textinputformat.record.delimiter", "\\n", "rows end in LF, CRLF or CR"),
];

/// Whether a job needs the key. The others stay in the client, since some hold secrets.
pub fn is_used(key: &str) -> bool {
    [&SINGLE[..], &OUTPUT_CODEC, &PARQUET_CODEC, &ORC_CODEC].iter().any(|keys| keys.contains(&key))
}

/// Refuses a setting that would change results in Hive, and here would not.
pub fn check(key: &str, value: &str) -> Result<()> {
    match FIXED.iter().find(|(fixed, only, _)| *fixed == key && !only.eq_ignore_ascii_case(value)) {
        Some((_, only, remedy)) => {
            Err(Error::invalid(format!("{key} can only be {only}: {remedy}")))
        }
        None => Ok(()),
    }
}

pub fn flag(session: &Session, key: &str) -> Option<bool> {
    session.settings.get(key).map(|value| value.eq_ignore_ascii_case("true"))
}

pub fn zone(session: &Session) -> Result<Tz> {
    session.zone.parse().map_err(|_| {
        Error::invalid(format!(
            "{:?} is not a time zone; set TZ to a name such as Asia/Shanghai or UTC",
            session.zone
        ))
    })
}
