use crate::harness::{Cluster, succeeded, text};

fn with_visits() -> Cluster {
    let cluster = Cluster::single();
    cluster.put("/visits/a", "1\tann\t/item?id=7\t1.5\n2\tbob\t/\t\\N\n3\t\\N\t/item?id=7&x\t10000000\n4\tann\t/item?id=9\t0.25\n");
    cluster.sql(r"CREATE EXTERNAL TABLE visits (n INT, who STRING, url STRING, took DOUBLE) ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t' LOCATION '/visits'");
    cluster
}

#[test]
fn expressions_give_hives_answers() {
    let cluster = Cluster::single();
    for (expressions, want) in [
        ("7/2, 1/0, 7%0, -7%2, '7'+1, 10000000D * 1", "3.5|NULL|NULL|-1|8.0|1.0E7"),
        (
            "'10' > 9, '10' > '9', 'x' = 0, NULL <=> NULL, 1 == 1, !(1 = 2)",
            "true|false|NULL|true|true|true",
        ),
        (
            "CAST('x' AS INT), CAST('1.9' AS INT), CAST(-1.9 AS INT), CAST(300 AS TINYINT), CAST(1e7 AS STRING)",
            "NULL|1|-1|44|1.0E7",
        ),
        ("concat('a', NULL), concat('a', 1, 2.5), 'a' || 'b', nvl(NULL, 'x')", "NULL|a12.5|ab|x"),
        (
            "split('a,,b,', ','), split('a b', ' ')[0], split('a b', ' ')[2], size(split('', ','))",
            r#"["a","","b",""]|a|NULL|1"#,
        ),
        (
            r"regexp_extract('a?id=12', '\\?id=(\\d+)', 1), regexp_extract('a', '(b)'), regexp_extract(NULL, '(b)')",
            "12||NULL",
        ),
        (
            "'abc' RLIKE 'b', 'abc' NOT REGEXP '^b', '50%' LIKE '50\\%', 'a' LIKE 'A'",
            "true|true|true|false",
        ),
        (
            "substr('手机壳', 2), substr('abc', -2, 1), substr('abc', 0, 2), substring('abc', 4), length('手机')",
            "机壳|b|ab||2",
        ),
        (r#"upper(trim(' a ')), "it's", 'a;b', CASE WHEN 1 > 2 THEN 'x' END"#, "A|it's|a;b|NULL"),
    ] {
        assert_eq!(
            cluster.sql(&format!("SELECT {expressions}")),
            want.replace('|', "\t") + "\n",
            "{expressions}"
        );
    }
}

#[test]
fn queries_give_hives_answers() {
    let cluster = with_visits();
    for (query, want) in [
        ("SELECT * FROM visits LIMIT 2", "1|ann|/item?id=7|1.5,2|bob|/|NULL"),
        (
            "SELECT who, count(*), sum(took) FROM Visits GROUP BY who ORDER BY WHO",
            "NULL|1|1.0E7,ann|2|1.75,bob|1|NULL",
        ),
        (
            "SELECT count(*), count(who), count(DISTINCT who), avg(n), max(url) FROM visits",
            "4|3|2|2.5|/item?id=9",
        ),
        ("SELECT count(*), count(DISTINCT who), sum(n) FROM visits WHERE n > 9", "0|0|NULL"),
        ("SELECT count(1) FROM default.visits WHERE url LIKE '%id=7%' OR who = 'bob'", "3"),
        ("SELECT n FROM visits WHERE url NOT LIKE '%id=7%' AND who IN ('ann', 'x')", "4"),
        ("SELECT n FROM visits WHERE url LIKE '%id=9' OR n = '2'", "2,4"),
        ("SELECT n FROM visits WHERE upper(who) = 'BOB' OR split(url, '&')[1] = 'x'", "2,3"),
        (
            "SELECT who, count(1), count(*), count(took), count(DISTINCT url) FROM visits GROUP BY who ORDER BY count(*), who",
            "NULL|1|1|1|1,bob|1|1|0|1,ann|2|2|2|2",
        ),
        ("SELECT who, count(*) c FROM visits GROUP BY who HAVING c > 1", "ann|2"),
        ("SELECT a.n, b.n FROM visits a JOIN visits b ON a.who = b.who AND a.n < b.n", "1|4"),
        (
            "WITH v AS (SELECT n, n + 1 FROM visits) SELECT `_c1` FROM v WHERE n IN (SELECT max(n) FROM visits)",
            "5",
        ),
        ("SELECT n, n FROM visits ORDER BY who DESC, 1 LIMIT 3", "2|2,1|1,4|4"),
    ] {
        assert_eq!(
            cluster.sql(query),
            want.replace('|', "\t").replace(',', "\n") + "\n",
            "{query}"
        );
    }
}

#[test]
fn tables_and_partitions_are_written_read_and_dropped() {
    let cluster = with_visits();
    cluster.sql(
        "CREATE DATABASE shop; USE shop; CREATE TABLE daily (who STRING, n BIGINT) PARTITIONED BY (dt STRING, hour INT);
         INSERT OVERWRITE TABLE daily PARTITION (dt='17:00', hour=01) SELECT who, n FROM default.visits;
         INSERT INTO daily PARTITION (hour=2, dt='17:00') VALUES ('', 5);
         INSERT INTO TABLE daily PARTITION (dt='17:00', hour='2') VALUES (NULL, 6);
         INSERT OVERWRITE TABLE daily PARTITION (dt='17:00', hour=1) SELECT who, n * 10 FROM daily WHERE hour = 1 AND n < 3;
         CREATE TABLE total AS SELECT sum(n) FROM daily",
    );
    let session = |script| cluster.ok(&["sql", "-S", "--database", "shop", "-e", script]);
    assert_eq!(
        session("SHOW DATABASES; SHOW TABLES; SHOW PARTITIONS daily"),
        "default\nshop\ndaily\ntotal\ndt=17%3A00/hour=1\ndt=17%3A00/hour=2\n"
    );
    assert_eq!(
        session("SELECT `_c0` FROM total; SELECT * FROM daily WHERE hour > 1"),
        "41\n\t5\t17:00\t2\nNULL\t6\t17:00\t2\n"
    );
    assert_eq!(cluster.json(&["job", "show"])["input_bytes"], 8, "only one partition is read");
    assert_eq!(
        cluster.cat("/user/hive/warehouse/shop.db/daily/*/hour=1/*"),
        b"ann\x0110\nbob\x0120\n"
    );
    assert_eq!(
        session("ALTER TABLE daily DROP PARTITION (hour=1); SELECT count(*) FROM daily"),
        "2\n"
    );

    cluster.sql_refused("DROP DATABASE shop", "add CASCADE");
    cluster.sql("DROP DATABASE shop CASCADE; DROP TABLE visits; DROP TABLE IF EXISTS visits");
    assert_eq!(cluster.tree(), "/user\n/user/hive\n/user/hive/warehouse\n/visits\n/visits/a\n");
}

#[test]
fn cells_that_do_not_fit_are_reported_and_headers_are_skipped() {
    let cluster = Cluster::single();
    cluster.put("/t/a.csv", "\u{feff}name,n\r\na,1\r\nb,12ms\r\nc\r\nd,\r\n");
    cluster.sql("CREATE TABLE t (name STRING, n TINYINT) ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' LOCATION '/t' TBLPROPERTIES ('skip.header.line.count'='1')");
    let noted = |script| {
        let output = succeeded(cluster.run(&["sql", "-S", "-e", script]));
        (text(output.stdout), text(output.stderr))
    };
    let (rows, note) = noted("SELECT * FROM t");
    assert_eq!(rows, "a\t1\nb\tNULL\nc\tNULL\nd\tNULL\n");
    assert!(
        note.starts_with("note: 2 cell(s)")
            && note.contains(r#"byte 16 of /t/a.csv has "12ms" for n"#),
        "{note}"
    );
    let (rows, note) =
        noted("INSERT OVERWRITE TABLE t VALUES ('e', 5), ('f', 300); SELECT * FROM t");
    assert_eq!(rows, "e\t5\nf\t44\n");
    assert!(note.starts_with("note: 1 value(s) changed") && note.contains("300"), "{note}");
}

#[test]
fn mistakes_get_one_line_and_leave_nothing() {
    let cluster = with_visits();
    cluster.put("/user/hive/warehouse/stale/000000_0", "old\n");
    cluster.sql("CREATE TABLE t (s STRING) ROW FORMAT DELIMITED FIELDS TERMINATED BY ','; INSERT INTO t VALUES ('kept')");
    cluster.sql("CREATE EXTERNAL TABLE gone (s STRING) LOCATION '/gone'");
    cluster.ok(&["fs", "-rm", "-r", "/gone"]);
    let tree = cluster.tree();
    for (script, cause) in [
        ("SELECT * FROM absent", "Table not found: default.absent"),
        ("SELECT * FROM gone", "`/gone': No such file or directory"),
        ("SELECT nothing FROM visits", "Invalid column reference nothing"),
        ("SELECT nothing(n) FROM visits", "Invalid function nothing"),
        ("SELECT FROM WHERE", "Expected"),
        ("SELECT 'open", "Unterminated string"),
        ("USE absent", "Database does not exist"),
        ("SELECT '${day}'", "${day} has no value"),
        ("CREATE TABLE t (s STRING)", "already exists"),
        ("CREATE TABLE u (d DECIMAL(40,2))", "1 to 38 digits"),
        ("CREATE TABLE u (s STRING) STORED AS AVRO", "use TEXTFILE, ORC or PARQUET"),
        ("CREATE TABLE u AS SELECT regexp_extract(url, '(') FROM visits", "not a valid regex"),
        ("CREATE TABLE u AS SELECT regexp_extract(url, 'a', 2) FROM visits", "no group 2"),
        ("CREATE TABLE stale AS SELECT 1", "Directory is not empty"),
        ("INSERT OVERWRITE TABLE t SELECT 1, 2", "has 1 column(s)"),
        ("INSERT OVERWRITE TABLE t SELECT 'a,b'", "holds the delimiter"),
        (r"INSERT OVERWRITE TABLE t SELECT 'a\nb'", "holds a line end"),
        (r"INSERT OVERWRITE TABLE t SELECT '\\N'", "would read back as NULL"),
        ("INSERT OVERWRITE DIRECTORY '/' SELECT 1", "cannot be overwritten"),
        ("SELECT * FROM '/etc/passwd'", "Expected: a name"),
        (&format!("SELECT {}1{}", "(".repeat(5000), ")".repeat(5000)), "at most 100 deep"),
        (&format!("SELECT 1{}", "+1".repeat(50_000)), "at most 500 deep"),
    ] {
        cluster.sql_refused(script, cause);
    }
    assert_eq!(
        cluster.sql(&format!(
            "SELECT count(*) FROM visits WHERE n = 0{}",
            " OR n + 1 = 2".repeat(400)
        )),
        "1\n"
    );
    assert_eq!(
        (cluster.tree(), cluster.sql("SHOW TABLES; SELECT * FROM t")),
        (tree, "gone\nt\nvisits\nkept\n".to_owned())
    );
}

#[test]
fn a_script_stops_at_its_first_error_and_names_the_line() {
    let cluster = Cluster::single();
    std::fs::write(cluster.path("a.hql"), "\u{feff}-- it's; daily\r\nSET hivevar:t=one;\r\nCREATE TABLE ${t} (n INT);\r\n\r\nSELECT x\r\nFROM one;\r\nDROP TABLE one").unwrap();
    cluster.refused(&["sql", "-S", "-f", "a.hql"], "a.hql:5: ");
    assert_eq!(
        cluster.sql("SET hive.cli.print.header=true; SHOW TABLES; SELECT n AS m FROM one"),
        "tab_name\none\nm\n"
    );
}

#[test]
fn more_distinct_values_than_fit_in_memory_are_counted() {
    let cluster = Cluster::single();
    cluster.configure("job_memory", "'64MiB'");
    cluster.put(
        "/t/a",
        (0..120_000).map(|number| format!("{:x>900}\n", number % 100_000)).collect::<String>(),
    );
    cluster.sql("CREATE EXTERNAL TABLE t (s STRING) LOCATION '/t'");
    assert_eq!(
        cluster.sql("SELECT count(*), count(s), count(DISTINCT s) FROM t"),
        "120000\t120000\t100000\n"
    );
}

#[test]
fn inserts_at_once_all_land() {
    let cluster = Cluster::single();
    cluster.sql("CREATE TABLE t (n INT) PARTITIONED BY (dt STRING)");
    let insert = |n| {
        cluster.spawn(&["sql", "-e", &format!("INSERT INTO t PARTITION (dt='new') VALUES ({n})")])
    };
    for child in [1, 2, 4, 8, 16, 32].map(insert) {
        succeeded(child.wait_with_output().unwrap());
    }
    assert_eq!(cluster.sql("SELECT count(*), sum(n) FROM t"), "6\t63\n");
}
