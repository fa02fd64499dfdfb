use std::process::Output;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::{Cluster, eventually, refusal, succeeded, text};
use crate::mysql::Database;

/// `flags` have spaces between them.
fn import(cluster: &Cluster, url: &str, flags: &str) -> Output {
    cluster.run(&Vec::from_iter(
        ["import", "--connect", url, "--table", "t"].into_iter().chain(flags.split(' ')),
    ))
}

fn sorted_lines(cluster: &Cluster, directory: &str) -> String {
    let all = text(cluster.cat(&format!("{directory}/part*")));
    let mut lines = Vec::from_iter(all.lines());
    lines.sort();
    lines.join(" ")
}

#[test]
fn each_row_comes_once_whatever_the_split_key() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.query("CREATE TABLE t (n INT, s VARCHAR(9) COLLATE utf8mb4_general_ci); \
        INSERT INTO t VALUES (1, 'A'), (2, 'm'), (NULL, 'p'), (4, 'z'), (4, 'o''neil'), (5, 'a'), (6, NULL)");
    for flags in ["--split-by n -m 2", "--split-by s -m 4", "--split-by s -m 16"] {
        let done = succeeded(import(
            &cluster,
            &database.url(),
            &format!("--target-dir /t --delete-target-dir {flags}"),
        ));
        assert!(!text(done.stderr).contains("one reader"));
        assert_eq!(sorted_lines(&cluster, "/t"), "1,A 2,m 4,o'neil 4,z 5,a 6,null null,p");
    }
}

#[test]
fn readers_share_evenly_beside_a_distant_key() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.count_to(1024);
    database.query("INSERT INTO t VALUES (1 << 62, 1)");
    succeeded(import(&cluster, &database.url(), "--target-dir /t -m 4"));
    let files = cluster.ok(&["fs", "-ls", "-C", "/t/part*"]);
    let rows = Vec::from_iter(files.lines().map(|file| text(cluster.cat(file)).lines().count()));
    assert!(rows.len() == 4 && rows.iter().all(|rows| (250..=260).contains(rows)), "{rows:?}");
}

#[test]
fn readers_see_one_moment_while_rows_move() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.count_to(1 << 14);
    let is_done = AtomicBool::new(false);
    let counts = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut mover = database.connect();
            for id in (1..1 << 14).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                mover.query(&format!("UPDATE t SET id = id + (1 << 14) WHERE id = {id}"));
            }
        });
        let counts = [(); 5].map(|()| import(&cluster, &database.url(), "--hive-import -m 4"));
        is_done.store(true, Ordering::Relaxed);
        counts
    });
    counts.into_iter().for_each(|output| drop(succeeded(output)));
    let copies = "SELECT count(*), min(copies), max(copies) FROM (SELECT count(*) copies FROM t GROUP BY id % 16384) c";
    assert_eq!(cluster.sql(copies), "16384\t5\t5\n");
}

#[test]
fn an_account_that_cannot_lock_gets_one_reader_and_a_note() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.count_to(4);
    let name = &database.name;
    database.query(&format!(
        "CREATE USER {name} IDENTIFIED BY 'reader'; GRANT SELECT ON {name}.* TO {name}"
    ));
    let done = import(&cluster, &database.url_as(name, "reader"), "--target-dir /t -m 2");
    database.query(&format!("DROP USER {name}"));
    assert!(text(succeeded(done).stderr).contains("one reader was used"));
    assert_eq!(sorted_lines(&cluster, "/t"), "1,1 2,1 3,1 4,1");
}

#[test]
fn a_value_that_the_chosen_layout_cannot_hold_is_an_error() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.query(
        "CREATE TABLE t (id INT PRIMARY KEY, s TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'b')",
    );
    for value in ["a,b", r"a\nb", r"a\rb", "null"] {
        database.query(&format!("UPDATE t SET s = '{value}' WHERE id = 2"));
        let message =
            refusal(import(&cluster, &database.url(), "--target-dir /t"), "\"2\": column s");
        assert!(message.contains("--"), "no remedy in {message}");
        cluster.refused(&["fs", "-ls", "/t"], "No such file");
    }
}

#[test]
fn a_table_that_exists_is_written_in_its_own_format() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.query(
        "CREATE TABLE t (id INT PRIMARY KEY, s TEXT); INSERT INTO t VALUES (1, NULL), (2, 'b,c')",
    );
    for format in
        ["STORED AS ORC", "STORED AS PARQUET", "ROW FORMAT DELIMITED FIELDS TERMINATED BY '|'"]
    {
        cluster.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id INT, s STRING) PARTITIONED BY (d STRING) {format}"));
        for _ in 0..2 {
            succeeded(import(
                &cluster,
                &database.url(),
                "--hive-import --hive-overwrite --hive-partition-key d --hive-partition-value x",
            ));
        }
        assert_eq!(
            cluster.sql("SELECT *, s IS NULL FROM t ORDER BY id"),
            "1\tNULL\tx\ttrue\n2\tb,c\tx\tfalse\n"
        );
    }
}

#[test]
fn old_rows_stay_until_the_new_ones_commit() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.count_to(2);
    cluster.sql("CREATE TABLE t (id INT, n INT) LOCATION '/t'; INSERT INTO t VALUES (7, 7)");
    let flags = "--hive-import --target-dir /t --delete-target-dir";
    database.query("INSERT INTO t VALUES (1 << 40, 1)");
    refusal(import(&cluster, &database.url(), flags), "1099511627776");
    assert_eq!(cluster.sql("SELECT id FROM t"), "7\n");
    database.query("DELETE FROM t WHERE id > 2");
    succeeded(import(&cluster, &database.url(), flags));
    assert_eq!(cluster.sql("SELECT id FROM t ORDER BY id"), "1\n2\n");
}

#[test]
fn times_keep_their_wall_clock_in_any_zone() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.query("CREATE TABLE t (gap DATETIME, stamp TIMESTAMP NULL); CREATE TABLE back LIKE t; SET time_zone = '+08:00'; \
        INSERT INTO t VALUES ('2025-03-09 02:30:00', '2025-11-02 01:30:00')");
    cluster.sql("CREATE TABLE t (gap TIMESTAMP, stamp TIMESTAMP) STORED AS PARQUET");
    let url = database.url() + "?sessionVariables=time_zone='+08:00'";
    for tool in [["import", "--table", "t"], ["export", "--table", "back"]] {
        let arguments = [&tool[..], &["--connect", &url, "--hcatalog-table", "t"]].concat();
        succeeded(
            cluster
                .program(crate::harness::KERF, &arguments)
                .env("TZ", "America/New_York")
                .output()
                .unwrap(),
        );
    }
    assert_eq!(cluster.sql("SELECT * FROM t"), "2025-03-09 02:30:00\t2025-11-02 01:30:00\n");
    assert_eq!(database.query("SELECT * FROM back"), database.query("SELECT * FROM t"));
}

#[test]
fn zero_dates_fit_strings_and_otherwise_need_a_word_in_the_url() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.query("SET sql_mode = ''; CREATE TABLE t (d DATE); INSERT INTO t VALUES ('0000-00-00'), ('2025-00-15')");
    succeeded(import(&cluster, &database.url(), "--hive-import"));
    assert_eq!(
        cluster.sql("SELECT d FROM t ORDER BY d; CREATE TABLE typed (d DATE)"),
        "0000-00-00\n2025-00-15\n"
    );
    refusal(import(&cluster, &database.url(), "--hcatalog-table typed"), "zeroDateTimeBehavior");
    succeeded(import(
        &cluster,
        &(database.url() + "?zeroDateTimeBehavior=convertToNull"),
        "--hcatalog-table typed",
    ));
    assert_eq!(cluster.sql("SELECT d FROM typed"), "NULL\nNULL\n");
}

#[test]
fn a_connection_that_drops_publishes_nothing() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.count_to(1 << 16);
    let slow = "SELECT id, IF(id = 60000, SLEEP(30), 0) AS pause FROM t WHERE $CONDITIONS";
    let running = cluster.spawn(&[
        "import",
        "--connect",
        &database.url(),
        "--query",
        slow,
        "--target-dir",
        "/t",
    ]);
    let sleeper = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND state = 'User sleep'";
    let id = eventually("the reader", || Some(database.query(sleeper)).filter(|id| !id.is_empty()));
    database.query(&format!("KILL {id}"));
    assert!(!running.wait_with_output().unwrap().status.success());
    cluster.refused(&["fs", "-ls", "/t"], "No such file");
}

#[test]
fn two_tables_of_one_name_import_at_once() {
    let (cluster, databases) = (Cluster::single(), [Database::create(), Database::create()]);
    databases[0].count_to(1 << 12);
    databases[1].count_to(1 << 13);
    let running = databases.each_ref().map(|database| {
        cluster.spawn(&[
            "import",
            "--connect",
            &database.url(),
            "--table",
            "t",
            "--hive-import",
            "--hive-table",
            &database.name,
        ])
    });
    running.into_iter().for_each(|child| drop(succeeded(child.wait_with_output().unwrap())));
    let counts = databases
        .each_ref()
        .map(|database| cluster.sql(&format!("SELECT count(*) FROM {}", database.name)));
    assert_eq!(counts, ["4096\n", "8192\n"]);
}

#[test]
fn a_saved_job_takes_a_row_that_commits_late_and_keeps_no_password() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.query("CREATE TABLE t (id INT PRIMARY KEY)");
    let command = format!(
        "sqoop job --create nightly -- import --connect {} --table t --target-dir /t --incremental append --check-column id",
        database.url()
    );
    cluster.ok(&Vec::from_iter(command.split(' ')));
    let password = crate::mysql::setting("PASSWORD");
    let run = || cluster.ok(&["sqoop", "job", "--exec", "nightly", "--", "--password", &password]);
    let mut late = database.connect();
    late.query("BEGIN; INSERT INTO t VALUES (1)");
    database.query("INSERT INTO t VALUES (2)");
    run();
    late.query("COMMIT; INSERT INTO t VALUES (5)");
    run();
    late.query("INSERT INTO t VALUES (4)");
    run();
    run();
    assert_eq!(sorted_lines(&cluster, "/t"), "1 2 4 5");
    for shown in [&["sqoop", "job", "--show", "nightly"][..], &["job", "list", "--json"]] {
        assert!(!cluster.ok(shown).contains(&format!(":{password}")));
    }
}

#[test]
fn changed_rows_are_merged_by_key() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.query("CREATE TABLE t (id INT PRIMARY KEY, at DATE); INSERT INTO t VALUES (1, '2020-01-01'), (2, '2020-01-01')");
    succeeded(import(&cluster, &database.url(), "--target-dir /old"));
    succeeded(import(&cluster, &database.url(), "--target-dir /t"));
    succeeded(import(&cluster, &database.url(), "--hive-import"));
    database.query("REPLACE INTO t VALUES (2, '2021-02-02'), (3, '2021-02-02')");
    let changes = "--incremental lastmodified --check-column at --last-value 2021-01-01";
    for destination in
        ["--target-dir /t --merge-key id", "--hive-import --merge-key id", "--target-dir /new"]
    {
        succeeded(import(&cluster, &database.url(), &format!("{changes} {destination}")));
    }
    cluster.ok(&[
        "sqoop",
        "merge",
        "--new-data",
        "/new",
        "--onto",
        "/old",
        "--target-dir",
        "/merged",
        "--merge-key",
        "id",
    ]);
    let merged = "1,2020-01-01 2,2021-02-02 3,2021-02-02";
    assert_eq!([sorted_lines(&cluster, "/t"), sorted_lines(&cluster, "/merged")], [merged; 2]);
    assert_eq!(
        cluster.sql("SELECT concat(id, ',', `at`) FROM t ORDER BY id").trim().replace('\n', " "),
        merged
    );
}

#[test]
fn the_small_tools_answer() {
    let (cluster, database) = (Cluster::single(), Database::create());
    database.count_to(2);
    database.query("CREATE TABLE u (d DECIMAL(5,2))");
    let options = cluster.path("options");
    std::fs::write(&options, format!("# the shop\r\n--connect\r\n{}\r\n", database.url())).unwrap();
    let tool = |words: &[&str]| {
        cluster.ok(&[&["sqoop"], words, &["--options-file", options.to_str().unwrap()]].concat())
    };
    assert_eq!(tool(&["list-tables"]), "t\nu\n");
    assert!(tool(&["list-databases"]).contains(&database.name));
    assert!(tool(&["eval", "-e", "SELECT max(id) FROM t"]).contains("| 2       |"));
    tool(&["import-all-tables", "--warehouse-dir", "/all", "--exclude-tables", "u", "-z"]);
    assert_eq!(cluster.ok(&["fs", "-text", "/all/*/part*.gz"]), "1,1\n2,1\n");
    let twins = "SELECT id, n AS ID FROM t WHERE $CONDITIONS";
    cluster.refused(
        &["import", "--connect", &database.url(), "-e", twins, "--target-dir", "/q"],
        "two columns are named",
    );
    tool(&["create-hive-table", "--table", "u"]);
    assert!(cluster.sql("DESCRIBE u").contains("decimal(5,2)"));
}
