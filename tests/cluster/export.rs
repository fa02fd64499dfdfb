use std::process::Output;

use crate::harness::{Cluster, eventually, refusal, succeeded, text};
use crate::mysql::Database;

fn export(cluster: &Cluster, url: &str, table: &str, flags: &[&str]) -> Output {
    cluster.run(
        &[&["export", "--connect", url, "--table", table, "--export-dir", "/out"], flags].concat(),
    )
}

#[test]
fn values_arrive_exactly() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.query("CREATE TABLE `o``rder` (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, `value` TEXT, at DATETIME, x DOUBLE, flag BIT(1))");
    let rows = [
        "0|'); DROP TABLE t; --\\|2021-10-18 03:00:00.0|1.0E7|true",
        "1|null|20211018|0.25|0",
        "2||\\N||\\N",
        "3|\\N|\\N|null|1",
        "18446744073709551614|😀 手机|2021-10-18|-1|1",
    ];
    cluster.put("/out/a", format!("\u{feff}{}", rows[..3].join("\r\n\r\n").replace('|', "\x01")));
    cluster.put("/out/b", rows[3..].join("\n").replace('|', "\x01"));
    cluster.put("/out/_SUCCESS", "not data");
    let done = succeeded(export(
        &cluster,
        &database.url(),
        "o`rder",
        &["-m", "1", "--input-fields-terminated-by", r"\001"],
    ));
    assert!(text(done.stderr).starts_with("Exported 5 records"));
    assert_eq!(
        database
            .query("SELECT id, `value`, at, x, flag + 0 FROM `o``rder` ORDER BY id")
            .replace('\t', "|"),
        "0|'); DROP TABLE t; --\\|2021-10-18 03:00:00|10000000|1\n1|null|2021-10-18 00:00:00|0.25|0\n2||NULL|NULL|NULL\n\
         3|NULL|NULL|NULL|1\n18446744073709551614|😀 手机|2021-10-18 00:00:00|-1|1\n"
    );
}

#[test]
fn sqoops_null_is_null_unless_a_flag_says_otherwise() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.query(
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, s VARCHAR(9), n INT) ENGINE=MyISAM",
    );
    cluster.put("/out/a", "1,null\n");
    let guessed = succeeded(export(&cluster, &database.url(), "t", &["--columns", "N, s"]));
    assert!(text(guessed.stderr).contains("the word null became NULL in 1 text cell"));
    succeeded(export(
        &cluster,
        &database.url(),
        "t",
        &["--columns", "n,s", "--input-null-string", r"\\N"],
    ));
    assert_eq!(database.query("SELECT * FROM t ORDER BY id"), "1\tNULL\t1\n2\tnull\t1\n");
}

#[test]
fn a_bad_row_far_down_leaves_the_table_untouched_with_either_engine() {
    let (cluster, database) = (Cluster::single(), Database::create());
    let good: String = (1..=10_000).map(|id| format!("{id},abc,1.5\n")).collect();
    for engine in ["InnoDB", "MyISAM"] {
        database.query(&format!("CREATE TABLE {engine} (id INT PRIMARY KEY, s VARCHAR(3), d DECIMAL(4,1)) ENGINE={engine}"));
        database.query(&format!("INSERT INTO {engine} VALUES (0, 'old', 0)"));
        for (bad, cause) in [
            ("0,abc,1", "PRIMARY"),
            ("5,abc,1", "Duplicate entry '5'"),
            ("10001,abcd,1", "for column 's', which is given \"abcd\""),
            ("10001,abc,1.25", "/out/a, line 10001: Data truncated for column 'd'"),
            ("10001.5,abc,1", "/out/a, line 10001: \"10001.5\" is not a whole number"),
            ("10001\tabc\t1", "/out/a, line 10001: found 1 field(s) for 3 column(s)"),
            (",,", "line 10001: it holds only delimiters"),
            ("10001,a,b,1", "found 4 field(s)"),
        ] {
            cluster.put("/out/a", format!("{good}{bad}\n"));
            refusal(export(&cluster, &database.url(), engine, &[]), cause);
            assert_eq!(
                database.query(&format!("SELECT count(*) FROM {engine}")),
                "1\n",
                "{engine}, {bad}"
            );
        }
        cluster.put("/out/a", format!("{good}  \n"));
        succeeded(export(&cluster, &database.url(), engine, &[]));
        assert_eq!(
            database.query(&format!("SELECT count(*), sum(id) FROM {engine}")),
            "10001\t50005000\n"
        );
    }
    assert_eq!(database.query("SHOW TABLES").lines().count(), 2);
}

#[test]
fn mistakes_get_one_line_without_the_password() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.query("CREATE TABLE t (n INT)");
    refusal(export(&cluster, &database.url(), "t", &[]), "`/out': No such file or directory");
    cluster.put("/out/a", "1\n");
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (url, table, flags, cause) in [
        (database.url_with("hunter2"), "t", &[][..], "refused the login"),
        (database.url(), "t", &["--password", "hunter2"], "refused the login"),
        (database.url(), "t", &["-phunter2"], "does not support -p"),
        (format!("mysql://a:hunter2@{closed}/db"), "t", &[], "Connection refused"),
        ("mysql:a:hunter2@".to_owned(), "t", &[], "the MySQL URL must read"),
        (
            format!("jdbc:postgresql://a:hunter2@{closed}/db"),
            "t",
            &[],
            "postgresql is not supported",
        ),
        (database.url(), "absent", &[], "MySQL has no table `absent`"),
        (database.url(), "t", &["--columns", "m"], "has no column `m`"),
        (database.url(), "t", &["--update-kye", "n"], "the nearest is --update-key"),
    ] {
        assert!(!refusal(export(&cluster, &url, table, flags), cause).contains("hunter2"));
    }
    assert_eq!(database.query("SELECT count(*) FROM t"), "0\n");
}

#[test]
fn updates_match_on_the_given_key_whether_or_not_it_is_unique() {
    let (cluster, database) = (Cluster::single(), Database::create());
    cluster.put("/out/a", "a,10\nc,30\n");
    for (engine, key) in [("InnoDB", "KEY"), ("InnoDB", "UNIQUE"), ("MyISAM", "UNIQUE")] {
        database.query(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (k CHAR(1), n INT, {key} (k)) ENGINE={engine}; INSERT INTO t VALUES ('a', 1), ('b', 2)"));
        succeeded(export(&cluster, &database.url(), "t", &["--update-key", "k"]));
        assert_eq!(database.query("SELECT * FROM t ORDER BY k"), "a\t10\nb\t2\n");
        for _ in 0..2 {
            succeeded(export(
                &cluster,
                &database.url(),
                "t",
                &["--update-key", "k", "--update-mode", "allowinsert"],
            ));
            assert_eq!(database.query("SELECT * FROM t ORDER BY k"), "a\t10\nb\t2\nc\t30\n");
        }
    }
    database.query("ALTER TABLE t DROP KEY k");
    let upsert = export(
        &cluster,
        &database.url(),
        "t",
        &["--update-key", "k", "--update-mode", "allowinsert"],
    );
    refusal(upsert, "must be its only unique key");
}

#[test]
fn an_export_that_is_killed_leaves_no_row() {
    let (cluster, database) = (Cluster::single(), Database::create());
    cluster.put("/out/a", String::from_iter((0..2_000_000).map(|id| format!("{id}\n"))));
    database.query("CREATE TABLE t (id INT PRIMARY KEY)");
    let mut export = cluster.spawn(&[
        "export",
        "--connect",
        &database.url(),
        "--table",
        "t",
        "--export-dir",
        "/out",
    ]);
    let written =
        "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; SELECT 1 FROM t LIMIT 1";
    eventually("the first rows", || (database.query(written) == "1\n").then_some(()));
    export.kill().unwrap();
    export.wait().unwrap();
    assert_eq!(database.query("SELECT count(*) FROM t LOCK IN SHARE MODE"), "0\n");
}

#[test]
fn a_query_and_a_tables_directory_are_sources() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.query("CREATE TABLE t (s TEXT, n INT)");
    cluster.sql(r"CREATE TABLE o (s STRING, n INT) STORED AS ORC LOCATION '/out'; INSERT INTO o VALUES ('a\tb', 1), (NULL, 2)");
    succeeded(export(&cluster, &database.url(), "t", &[]));
    cluster.ok(&[
        "export",
        "--connect",
        &database.url(),
        "--table",
        "t",
        "--query",
        "SELECT 'null', sum(n) FROM o",
    ]);
    assert_eq!(
        database.query("SELECT quote(s), n FROM t ORDER BY n"),
        "'a\tb'\t1\nNULL\t2\n'null'\t3\n"
    );
}
