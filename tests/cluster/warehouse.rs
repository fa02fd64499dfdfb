//! Tables, partitions and loads, beyond what the acceptance suite shows.

use crate::harness::{Cluster, KERF, succeeded, text};

fn notes(cluster: &Cluster, script: &str) -> String {
    text(succeeded(cluster.run(&["sql", "-S", "-e", script])).stderr)
}

#[test]
fn a_multi_insert_that_fails_in_one_branch_leaves_nothing() {
    let cluster = Cluster::single();
    cluster.sql("CREATE TABLE a (s STRING) PARTITIONED BY (p INT); CREATE TABLE b (s STRING); INSERT INTO b VALUES ('old')");
    let tree = cluster.tree();
    let script = r"FROM (SELECT 'x\ny' s) u INSERT INTO a PARTITION (p) SELECT 'fine', 1 INSERT OVERWRITE TABLE b SELECT s";
    cluster.sql_refused(script, "holds a line end");
    assert_eq!(
        (cluster.tree(), cluster.sql("SHOW PARTITIONS a; SELECT * FROM b")),
        (tree, "old\n".to_owned())
    );
}

#[test]
fn what_a_query_could_not_read_is_pointed_out() {
    let cluster = Cluster::single();
    cluster.put("/t/dt=1/a", "a 1\nbroken\nb x\n");
    cluster.put("/t/dt=2/a", "c 3\n");
    cluster.sql(
        r"CREATE EXTERNAL TABLE t (s STRING, n INT) PARTITIONED BY (dt INT) ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.RegexSerDe'
          WITH SERDEPROPERTIES ('input.regex'='(\\w) (\\w)') LOCATION '/t'; ALTER TABLE t ADD PARTITION (dt=1)",
    );
    let said = notes(&cluster, "SELECT * FROM t");
    for part in [
        "1 line(s) missed",
        "byte 4 of /t/dt=1/a starts \"broken\"",
        "byte 11 of /t/dt=1/a has \"x\" for n",
        "such as /t/dt=2; MSCK",
    ] {
        assert!(said.contains(part), "{said}");
    }
    assert!(!notes(&cluster, "SELECT s FROM t WHERE dt = 1").contains("MSCK"));
    assert_eq!(notes(&cluster, "MSCK REPAIR TABLE t; SELECT * FROM t WHERE dt = 2"), "");
}

#[test]
fn show_create_table_makes_the_same_table() {
    let cluster = Cluster::single();
    cluster.sql(
        r"CREATE EXTERNAL TABLE t (`a b` ARRAY<STRUCT<x:DECIMAL(5,2)>> COMMENT 'it\'s; odd', c CHAR(2)) COMMENT 'all' PARTITIONED BY (p DATE)
          CLUSTERED BY (c) SORTED BY (c DESC) INTO 4 BUCKETS ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t' ESCAPED BY '\\'
          COLLECTION ITEMS TERMINATED BY '\002' TBLPROPERTIES ('k'='v'); CREATE VIEW v (n) AS SELECT c FROM t WHERE c <> 'é'",
    );
    for (kind, name) in [("VIEW", "v"), ("TABLE", "t")] {
        let look = format!("SHOW CREATE TABLE {name}; DESCRIBE FORMATTED {name}");
        let (statement, before) =
            (cluster.sql(&format!("SHOW CREATE TABLE {name}")), cluster.sql(&look));
        assert_eq!(cluster.sql(&format!("DROP {kind} {name}; {statement}; {look}")), before);
    }
    assert!(cluster.sql("ALTER TABLE t ADD PARTITION (p='2015-1-2') PARTITION (p='2016-01-01'); EXPLAIN SELECT n FROM v; EXPLAIN SELECT * FROM t WHERE p < '2016-01-01'").ends_with("\nReads: /user/hive/warehouse/t/p=2015-01-02\n"));
}

#[test]
fn old_partitions_keep_their_format_and_follow_a_renamed_table() {
    let cluster = Cluster::single();
    let script = "CREATE TABLE t (i INT, s STRING) PARTITIONED BY (p STRING); INSERT INTO t PARTITION (p='a') VALUES (1, 'text');
        ALTER TABLE t SET FILEFORMAT ORC; INSERT INTO t PARTITION (p='b') VALUES (2, 'orc'); INSERT INTO t PARTITION (p='a') VALUES (3, 'text');
        CREATE DATABASE d; ALTER TABLE t RENAME TO d.u; SELECT * FROM d.u ORDER BY i";
    assert_eq!(cluster.sql(script), "1\ttext\ta\n2\torc\tb\n3\ttext\ta\n");
    assert!(cluster.cat("/user/hive/warehouse/d.db/u/p=b/*").starts_with(b"ORC"));
    cluster
        .sql_refused("INSERT INTO d.u PARTITION (p) VALUES (4, 'x', 'a')", "a format of its own");
}

#[test]
fn a_temporary_table_belongs_to_its_session_and_goes_with_it() {
    let cluster = Cluster::single();
    let script = format!(
        "CREATE TABLE t AS SELECT 'lasting' s; CREATE TEMPORARY TABLE t AS SELECT 'mine' s; SELECT * FROM t; !{KERF} sql -S -e 'SELECT * FROM t'; SELECT nothing"
    );
    let output = cluster.run(&["sql", "-S", "-e", &script]);
    assert_eq!(
        (text(output.stdout), output.status.code()),
        ("mine\nlasting\n".to_owned(), Some(1))
    );
    assert_eq!(cluster.ok(&["fs", "-ls", ".sessions"]), "");
}

#[test]
fn loads_at_the_same_time_all_arrive_and_a_bad_one_changes_nothing() {
    let cluster = Cluster::single();
    std::fs::write(cluster.path("day.log"), "a\n").unwrap();
    cluster.sql("CREATE TABLE t (s STRING); CREATE TABLE o (s STRING) STORED AS ORC");
    let loads =
        Vec::from_iter((0..4).map(|_| {
            cluster.spawn(&["sql", "-e", "LOAD DATA LOCAL INPATH 'day.log' INTO TABLE t"])
        }));
    loads.into_iter().for_each(|load| drop(succeeded(load.wait_with_output().unwrap())));
    cluster
        .sql_refused("LOAD DATA LOCAL INPATH 'none*' OVERWRITE INTO TABLE t", "No files matching");
    cluster.sql_refused(
        "LOAD DATA INPATH '/user/hive/warehouse/t' OVERWRITE INTO TABLE t",
        "lies in default.t already",
    );
    cluster.sql_refused("LOAD DATA INPATH '/user/hive/warehouse/t' INTO TABLE o", "stored as ORC");
    cluster.sql_refused("INSERT OVERWRITE LOCAL DIRECTORY '.' SELECT 1", "is not overwritten");
    assert_eq!(
        (cluster.sql("SELECT count(*) FROM t"), cluster.path("day.log").exists()),
        ("4\n".to_owned(), true)
    );
}

#[test]
fn results_come_as_csv_json_or_a_table_and_in_the_callers_zone() {
    let cluster = Cluster::single();
    let query =
        r#"SELECT 'a,"b"\n' AS `x,y`, NULL n, '' e, '=1+1' f, -1 i, map(1, DATE '2015-05-17') m"#;
    let [csv, json, table] = ["csv", "json", "table"]
        .map(|format| cluster.ok(&["sql", "-S", "--format", format, "-e", query]));
    assert_eq!(
        csv,
        "\"x,y\",n,e,f,i,m\n\"a,\"\"b\"\"\n\",,\"\",\"'=1+1\",-1,\"{1:\"\"2015-05-17\"\"}\"\n"
    );
    assert_eq!(
        json.trim_end(),
        r#"{"x,y":"a,\"b\"\n","n":null,"e":"","f":"=1+1","i":-1,"m":{"1":"2015-05-17"}}"#
    );
    assert!(table.contains(r#"| a,"b"\n   NULL"#), "{table}");
    for zone in ["Asia/Shanghai", "CST-8"] {
        let output = cluster
            .program(
                KERF,
                &[
                    "sql",
                    "-S",
                    "-e",
                    "SELECT from_unixtime(0), unix_timestamp('1970-01-02', 'yyyy-MM-dd')",
                ],
            )
            .env("TZ", zone)
            .output();
        assert_eq!(text(output.unwrap().stdout), "1970-01-01 08:00:00\t57600\n");
    }
}
