//! Random tables of every MySQL type go into the cluster and back.

use rand::prelude::*;

use crate::harness::Cluster;
use crate::mysql::Database;

const ROWS: usize = 60;
const PIECES: [&str; 16] = [
    ",", "\n", "\r", "\t", "\x01", "\x02", "\\", "\\N", "null", "NULL", "'", "\"", " ", "\0", "😀",
    "手机",
];

type Draw = fn(&mut StdRng) -> String;

/// The ends come up often.
fn between(random: &mut StdRng, low: i128, high: i128) -> i128 {
    [low, high, random.random_range(low..=high), random.random_range(low..=high)]
        [random.random_range(0..4)]
}

fn signed<const BITS: u32>(random: &mut StdRng) -> String {
    between(random, -1 << (BITS - 1), (1 << (BITS - 1)) - 1).to_string()
}

fn unsigned<const BITS: u32>(random: &mut StdRng) -> String {
    between(random, 0, (1 << BITS) - 1).to_string()
}

fn hex(bytes: impl IntoIterator<Item = u8>) -> String {
    String::from_iter(bytes.into_iter().map(|byte| format!("{byte:02x}")))
}

fn bytes(random: &mut StdRng) -> String {
    format!("x'{}'", hex((0..random.random_range(0..6)).map(|_| random.random())))
}

fn words(random: &mut StdRng) -> String {
    let text =
        String::from_iter((0..random.random_range(0..3)).map(|_| *PIECES.choose(random).unwrap()));
    format!("_utf8mb4 x'{}'", hex(text.bytes()))
}

fn moment(random: &mut StdRng) -> String {
    format!("'1000-01-01' + INTERVAL {} MICROSECOND", between(random, 0, 284_012_524_799_999_999))
}

fn decimal<const WHOLE: u32>(random: &mut StdRng) -> String {
    let most = 10i128.pow(WHOLE) - 1;
    format!("{}.{:010}", between(random, -most, most), between(random, 0, 9_999_999_999))
}

const COLUMNS: [(&str, Draw); 34] = [
    ("TINYINT(1)", signed::<8>),
    ("TINYINT UNSIGNED", unsigned::<8>),
    ("SMALLINT", signed::<16>),
    ("SMALLINT UNSIGNED", unsigned::<16>),
    ("MEDIUMINT", signed::<24>),
    ("INT", signed::<32>),
    ("INT UNSIGNED", unsigned::<32>),
    ("BIGINT", signed::<64>),
    ("BIGINT UNSIGNED", unsigned::<64>),
    ("BIT(1)", unsigned::<1>),
    ("BIT(13)", unsigned::<13>),
    ("BIT(64)", unsigned::<64>),
    ("DECIMAL(30,10)", decimal::<20>),
    ("DECIMAL(48,10)", decimal::<38>),
    ("FLOAT", |random| {
        format!("{:e}", (random.random::<f32>() - 0.5) * 10f32.powi(random.random_range(-30..30)))
    }),
    ("DOUBLE", |random| {
        format!("{:e}", (random.random::<f64>() - 0.5) * 10f64.powi(random.random_range(-300..300)))
    }),
    ("DATE", |random| format!("DATE({})", moment(random))),
    ("DATETIME(6)", moment),
    ("TIMESTAMP(3) NULL", |random| {
        format!("FROM_UNIXTIME({} / 1000)", between(random, 1000, 2_147_483_647_000))
    }),
    ("TIME(6)", |random| {
        format!("SEC_TO_TIME({} / 1000)", between(random, -3_020_399_000, 3_020_399_000))
    }),
    ("YEAR", |random| {
        if random.random_ratio(1, 5) { 0 } else { between(random, 1901, 2155) }.to_string()
    }),
    ("CHAR(9)", words),
    ("VARCHAR(9)", words),
    ("TINYTEXT", words),
    ("LONGTEXT", words),
    ("VARCHAR(9) CHARACTER SET gbk", |_| "'手机'".to_owned()),
    ("BINARY(6)", bytes),
    ("VARBINARY(6)", bytes),
    ("BLOB", bytes),
    ("LONGBLOB", words),
    ("JSON", |random| format!("JSON_ARRAY({}, 1, NULL)", words(random))),
    ("ENUM('2', '1', 'a,b')", |random| between(random, 1, 3).to_string()),
    ("SET('a', 'b', 'c')", unsigned::<3>),
    ("GEOMETRY", |random| format!("POINT({}, 2)", signed::<16>(random))),
];

#[test]
fn every_type_comes_back_unchanged_from_every_format() {
    let (cluster, database) = (Cluster::single(), Database::create());
    let (url, mut random) = (database.url(), StdRng::seed_from_u64(1));
    let names = Vec::from_iter(
        ["`order`".to_owned(), "`value`".to_owned()]
            .into_iter()
            .chain((2..COLUMNS.len()).map(|place| format!("c{place}"))),
    );
    let columns =
        Vec::from_iter(names.iter().zip(COLUMNS).map(|(name, (kind, _))| format!("{name} {kind}")));
    let rows = Vec::from_iter((0..ROWS).map(|id| {
        let cells = COLUMNS.map(|(_, draw)| {
            if random.random_ratio(1, 6) { "NULL".to_owned() } else { draw(&mut random) }
        });
        format!("({id}, {})", cells.join(","))
    }));
    database.query(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, {}); INSERT INTO t VALUES {}",
        columns.join(","),
        rows.join(",")
    ));
    // The server prints a FLOAT with too few digits.
    let exactly = |(name, (kind, _)): (&String, (&str, Draw))| {
        format!("HEX(CONCAT({name}{}))", if kind == "FLOAT" { " + 0e0" } else { "" })
    };
    let cells = Vec::from_iter(names.iter().zip(COLUMNS).map(exactly)).join(",");
    let contents =
        |table: &str| database.query(&format!("SELECT {cells} FROM {table} ORDER BY id"));

    let kerf = |tool: &str, table: &str, flags: &[&str]| {
        cluster.ok(&[&[tool, "--connect", &url, "--table", table], flags].concat())
    };
    let comes_back = |flags: &[&str]| {
        database.query("DROP TABLE IF EXISTS back; CREATE TABLE back LIKE t");
        kerf("export", "back", flags);
        let (sent, back) = (contents("t"), contents("back"));
        assert_eq!(back.lines().count(), ROWS);
        for (sent, back) in sent.lines().zip(back.lines()) {
            for ((sent, back), column) in sent.split('\t').zip(back.split('\t')).zip(&columns) {
                assert_eq!(sent, back, "{column} through {flags:?}");
            }
        }
    };
    kerf("import", "t", &["--hive-import"]);
    comes_back(&["--export-dir", "/user/hive/warehouse/t"]);
    for format in ["parquet", "orc"] {
        kerf(
            "import",
            "t",
            &[
                "--hcatalog-table",
                format,
                "--create-hcatalog-table",
                "--hcatalog-storage-stanza",
                &format!("stored as {format}"),
                "-m",
                "2",
            ],
        );
        comes_back(&["--hcatalog-table", format]);
    }
    kerf("import", "t", &["--target-dir", "/parquet", "--as-parquetfile"]);
    comes_back(&["--export-dir", "/parquet"]);
    kerf("import", "t", &["--target-dir", "/quoted", "--mysql-delimiters"]);
    comes_back(&["--export-dir", "/quoted", "--mysql-delimiters"]);
}
