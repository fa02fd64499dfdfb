//! Every value survives every format, and files that are odd or damaged are read or refused.

use rand::prelude::*;
use serde_json::{Value, json};

use crate::harness::{Cluster, succeeded, text};

const COLUMNS: &str = "id INT, y TINYINT, l BIGINT, f FLOAT, d DOUBLE, m DECIMAL(38,10), n DECIMAL(4,1), b BOOLEAN, s STRING, v VARCHAR(9), x BINARY,
    day DATE, ts TIMESTAMP, a ARRAY<STRUCT<t:TIMESTAMP,w:ARRAY<DECIMAL(9,2)>>>, k MAP<STRING,ARRAY<INT>>";
const JSON: &str = "ROW FORMAT SERDE 'org.apache.hive.hcatalog.data.JsonSerDe'";

/// As kerf prints it in JSON.
fn random_row(id: usize, rng: &mut StdRng) -> Value {
    let mut maybe = |make: &dyn Fn(&mut StdRng) -> Value| {
        if rng.random_ratio(1, 6) { Value::Null } else { make(rng) }
    };
    let word = |rng: &mut StdRng| {
        json!(
            ["a", "é,\t\u{1}\u{2}", "\\N", "two\nlines\r", "\"\\"]
                .choose(rng)
                .unwrap()
                .repeat(rng.random_range(1..3))
        )
    };
    let time = |rng: &mut StdRng| {
        json!(
            [
                "1969-12-31 23:59:58.5",
                "9999-12-31 23:59:59.999999",
                "1600-01-01 00:00:00",
                "2015-03-08 02:30:00.000001"
            ]
            .choose(rng)
        )
    };
    json!({
        "id": id,
        "y": maybe(&|rng| json!(rng.random::<i8>() >> rng.random_range(0..8))),
        "l": maybe(&|rng| json!([i64::MIN, i64::MAX, id as i64 * 3, rng.random()][id / 50 % 4])),
        "f": maybe(&|rng| json!(f64::from(rng.random::<i16>()) / 4.0)),
        "d": maybe(&|rng| json!([json!("NaN"), json!("-Infinity"), json!(0.25)].choose(rng))),
        "m": maybe(&|rng| json!(rng.random::<i64>())),
        "n": maybe(&|rng| json!([-999.9, 0.1, 12.5].choose(rng))),
        "b": maybe(&|rng| json!(rng.random::<bool>())),
        "s": maybe(&word),
        "v": maybe(&|rng| json!(["", "日本語のテキスト。"].choose(rng))),
        "day": maybe(&|rng| json!(["1600-02-29", "1969-12-31", "9999-12-31"].choose(rng))),
        "ts": maybe(&time),
        "a": maybe(&|rng| Value::from_iter((0..rng.random_range(0..3)).map(|_| json!({"t": time(rng), "w": [1.25, null]})))),
        "k": maybe(&|rng| json!({word(rng).as_str().unwrap(): [rng.random::<i32>(), null], "none": null})),
    })
}

#[test]
fn random_rows_of_every_type_survive_every_format() {
    let (cluster, mut rng) = (Cluster::single(), StdRng::seed_from_u64(9));
    let rows = Vec::from_iter((0..1500).map(|id| random_row(id, &mut rng)));
    cluster
        .put("/source/rows.json", String::from_iter(rows.iter().map(|row| format!("{row}\r\n"))));
    cluster.sql(&format!("CREATE TABLE source ({COLUMNS}) {JSON} LOCATION '/source'"));
    let escaped = r"ROW FORMAT SERDE 'LazySimpleSerDe' WITH SERDEPROPERTIES ('field.delim'=',', 'escape.delim'='\\', 'serialization.escape.crlf'='true')";
    let packed = ["Gzip", "BZip2", "ZStandard", "Snappy", "Lz4", "Default"].map(|codec| (format!("SET hive.exec.compress.output=true; SET mapred.output.compression.codec={codec}Codec;"), escaped.to_owned()));
    let columnar = ["NONE", "SNAPPY", "ZSTD", "GZIP"].into_iter().flat_map(|codec| {
        [("PARQUET", "parquet.compression"), ("ORC", "orc.compress")].map(|(format, key)| {
            (String::new(), format!("STORED AS {format} TBLPROPERTIES ('{key}'='{codec}')"))
        })
    });
    for (settings, format) in
        packed.into_iter().chain(columnar).chain([(String::new(), JSON.to_owned())])
    {
        let script = format!(
            "{settings} CREATE TEMPORARY TABLE t ({COLUMNS}) {format};
             INSERT INTO t SELECT id, y, l, f, d, m, n, b, s, v, cast(s AS BINARY), day, ts, a, k FROM source;
             SELECT id, y, l, f, d, m, n, b, s, v, day, ts, a, k FROM t WHERE cast(x AS STRING) <=> s ORDER BY id"
        );
        let output = succeeded(cluster.run(&["sql", "-S", "--format", "json", "-e", &script]));
        let back = Vec::from_iter(
            text(output.stdout).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
        );
        assert_eq!((back.len(), text(output.stderr)), (rows.len(), String::new()), "{format}");
        back.iter().zip(&rows).for_each(|(back, row)| assert_eq!(back, row, "{settings}{format}"));
    }
}

#[test]
fn a_filter_skips_the_groups_of_rows_that_it_rules_out() {
    let cluster = Cluster::single();
    for format in ["PARQUET", "ORC"] {
        let insert = |values| format!("INSERT INTO {format} SELECT inline(array({values}));");
        cluster.sql(&format!(
            "CREATE TABLE {format} (i INT, s STRING, m DECIMAL(5,1), day DATE, bad STRING) STORED AS {format}; {} {}
             ALTER TABLE {format} CHANGE bad bad INT",
            insert("struct(1, 'a', -1.5, '2015-01-01', 'x'), struct(3, 'c', 0.5, '2015-01-03', 'x')"),
            insert("struct(10, 'k', 10.0, '2016-01-01', '7'), struct(12, 'm', 12.5, '2016-01-03', '7')"),
        ));
        // The first file's cells would be reported if it were read.
        for filter in [
            "i = 12",
            "i IN (11, 12)",
            "s > 'l'",
            "m >= 12.5",
            "day BETWEEN '2016-01-02' AND '2017-01-01'",
        ] {
            let output = succeeded(cluster.run(&[
                "sql",
                "-S",
                "-e",
                &format!("SELECT i, bad FROM {format} WHERE {filter}"),
            ]));
            assert_eq!(
                (text(output.stdout), text(output.stderr)),
                ("12\t7\n".to_owned(), String::new()),
                "{format} {filter}"
            );
        }
        let output = cluster.run(&[
            "sql",
            "-S",
            "-e",
            &format!("SELECT i, bad FROM {format} WHERE i <= 1 OR s = 'k' ORDER BY i"),
        ]);
        assert!(
            text(output.stdout) == "1\tNULL\n10\t7\n"
                && text(output.stderr).contains("2 value(s) changed"),
            "{format}"
        );
    }
}

#[test]
fn a_damaged_file_fails_with_its_name_and_harms_no_node() {
    let (cluster, mut rng) = (Cluster::single(), StdRng::seed_from_u64(2));
    for (table, format) in [("p", "PARQUET"), ("o", "ORC"), ("g", "TEXTFILE")] {
        cluster.sql(&format!("SET hive.exec.compress.output=true; SET mapred.output.compression.codec=gzip; CREATE TABLE {table} STORED AS {format} AS SELECT array('some', 'words') a, 1.5 m"));
        let path = cluster
            .ok(&["fs", "-ls", "-C", &format!("/user/hive/warehouse/{table}")])
            .trim()
            .to_owned();
        let (whole, query) = (cluster.cat(&path), format!("SELECT * FROM {table}"));
        cluster.put(&path, &whole[..whole.len() - 5]);
        cluster.sql_refused(&query, &path);
        for _ in 0..25 {
            let mut bytes = whole.clone();
            *bytes.choose_mut(&mut rng).unwrap() ^= 1 << rng.random_range(0..8);
            cluster.put(&path, bytes);
            let output = cluster.run(&["sql", "-S", "-e", &query]);
            assert!(
                output.status.success() || text(output.stderr.clone()).contains(&path),
                "{}",
                text(output.stderr)
            );
        }
    }
}

#[test]
fn text_is_read_and_written_in_its_tables_encoding() {
    let cluster = Cluster::single();
    // The second byte of the last character is a `|`.
    cluster.put("/t/a", b"\xc8\xd5\xd6\xbe|\x81\x7c\r\n");
    cluster.sql("CREATE TABLE t (a STRING, b STRING) ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' LOCATION '/t' TBLPROPERTIES ('serialization.encoding'='GBK')");
    assert_eq!(
        cluster
            .sql("INSERT OVERWRITE TABLE t SELECT b, a FROM t WHERE a LIKE '%志'; SELECT * FROM t"),
        "亅\t日志\n"
    );
    assert_eq!(cluster.cat("/t/*"), b"\x81\x7c|\xc8\xd5\xd6\xbe\n");
    cluster.sql_refused("INSERT INTO t VALUES ('😀', '')", "GBK has no");
}

#[test]
fn a_value_that_its_layout_cannot_hold_is_refused() {
    let cluster = Cluster::single();
    cluster.sql(
        "CREATE TABLE nested (a ARRAY<STRING>) ROW FORMAT DELIMITED COLLECTION ITEMS TERMINATED BY ','; CREATE TABLE csv (a STRING) ROW FORMAT SERDE 'OpenCSVSerde';
         CREATE TABLE multi (a STRING, b STRING) ROW FORMAT SERDE 'MultiDelimitSerDe' WITH SERDEPROPERTIES ('field.delim'='||')",
    );
    cluster.sql_refused("INSERT INTO nested SELECT array('a,b')", "holds the delimiter");
    cluster.sql_refused("INSERT INTO multi VALUES ('a|', 'b')", "holds the delimiter");
    cluster.sql_refused(r"INSERT INTO csv VALUES ('a\nb')", "holds a line end");
    assert_eq!(cluster.sql(r#"INSERT INTO multi VALUES ('a|b', 'c'); INSERT INTO csv VALUES ('a\\"b\\'); SELECT * FROM multi; SELECT * FROM csv"#), "a|b\tc\na\\\"b\\\n");
    cluster.put("/user/hive/warehouse/csv/broken", "\"two\nlines\"\n");
    cluster
        .refused_after_output(&["sql", "-e", "SELECT count(a) FROM csv"], "a quote is not closed");
}
