//! Tables and files in a real S3 server.

use rustix::process::{Signal, kill_process};

use crate::harness::{Cluster, eventually, random_bytes, succeeded, text};

fn setting(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set; run the tests through tests/with-s3"))
}

/// Returns a directory of its own in the bucket.
fn connect(cluster: &Cluster, secret: &str) -> String {
    let (endpoint, key) = (setting("S3_ENDPOINT"), setting("S3_ACCESS_KEY"));
    cluster.configure(
        "object_stores",
        &format!("[{{ endpoint = {endpoint:?}, access_key = {key:?}, secret_key = {secret:?} }}]"),
    );
    cluster.ok(&["local", "start"]);
    format!("s3a://kerf/{:x}", rand::random::<u64>())
}

#[test]
fn files_go_to_a_bucket_and_come_back() {
    let cluster = Cluster::single();
    let (top, bytes) = (connect(&cluster, &setting("S3_SECRET_KEY")), random_bytes(1, 17 << 20));
    std::fs::create_dir_all(cluster.path("in/sub")).unwrap();
    std::fs::write(cluster.path("in/sub/big"), &bytes).unwrap();
    std::fs::write(cluster.path("in/a b%2F"), "small\n").unwrap();
    cluster.ok(&["fs", "-put", "in", &top]);
    assert_eq!(cluster.ok(&["fs", "-ls", "-C", &top]), format!("{top}/a b%2F\n{top}/sub\n"));
    cluster.refused(&["fs", "-put", "in/sub/big", &format!("{top}/sub")], "File exists");
    cluster.ok(&["fs", "-mv", &top, "/moved"]);
    assert_eq!(cluster.run(&["fs", "-test", "-e", &top]).status.code(), Some(1));
    cluster.ok(&["fs", "-cp", "/moved", &top]);
    cluster.ok(&["fs", "-get", &top.replace("s3a", "bos"), "back"]);
    assert!(
        std::fs::read(cluster.path("back/sub/big")).unwrap() == bytes
            && cluster.cat(&format!("{top}/a*")) == b"small\n"
    );
    cluster.refused(&["fs", "-rm", &top], "Is a directory");
    assert_eq!(cluster.ok(&["fs", "-rm", "-r", &top]), format!("Deleted {top}\n"));
}

#[test]
fn tables_lie_in_a_bucket_and_loads_cross_both_ways() {
    let cluster = Cluster::with(1, 3, &[]);
    let top = connect(&cluster, &setting("S3_SECRET_KEY"));
    cluster.put("/in/day.log", "1\n2\n".repeat(800_000));
    let script = format!(
        "SET kerf.spread.bytes=0; CREATE TABLE far (n INT) LOCATION '{top}/far'; CREATE TABLE near (n INT);
         LOAD DATA INPATH '/in/day.log' INTO TABLE far; SELECT sum(n) FROM far;
         CREATE TABLE parts (n INT) PARTITIONED BY (p STRING) STORED AS PARQUET LOCATION '{top}/parts';
         INSERT INTO parts PARTITION (p) SELECT n, concat('a/', n) FROM far GROUP BY n; INSERT OVERWRITE TABLE parts PARTITION (p='a/1') VALUES (7);
         CREATE EXTERNAL TABLE again LIKE parts LOCATION '{top}/parts'; MSCK REPAIR TABLE again; SELECT * FROM again ORDER BY p;
         LOAD DATA INPATH '{top}/far/*.log' INTO TABLE near; SELECT count(*) FROM near; SELECT count(*) FROM far; DROP TABLE parts"
    );
    let answers = cluster.sql(&script);
    assert_eq!(
        Vec::from_iter(answers.lines().filter(|line| !line.contains("metastore"))),
        ["2400000", "7\ta/1", "2\ta/2", "1600000", "0"]
    );
    cluster.refused(&["fs", "-ls", &top], "No such file");
    assert_eq!(cluster.ok(&["fs", "-ls", "/in"]), "");
}

#[test]
fn an_overwrite_shows_whole_or_not_at_all_even_when_its_node_dies() {
    let cluster = Cluster::single();
    let top = connect(&cluster, &setting("S3_SECRET_KEY"));
    for version in 1..=2 {
        std::fs::create_dir(cluster.path(&format!("v{version}"))).unwrap();
        (0..40).for_each(|file| {
            std::fs::write(cluster.path(&format!("v{version}/{file}")), format!("{version}\n"))
                .unwrap()
        });
    }
    let load =
        |version: u32| format!("LOAD DATA LOCAL INPATH 'v{version}' OVERWRITE INTO TABLE t;");
    cluster.sql(&format!("CREATE TABLE t (n INT) LOCATION '{top}'; {}", load(1)));
    let check = || {
        let seen = cluster.sql("SELECT count(*), count(DISTINCT n) FROM t");
        assert_eq!(seen, "40\t1\n");
    };
    let mut writer = cluster.spawn(&["sql", "-e", &[2, 1, 2, 1].map(load).concat()]);
    while writer.try_wait().unwrap().is_none() {
        check();
    }
    succeeded(writer.wait_with_output().unwrap());
    for pause_ms in [150, 300, 450] {
        let (node, mut writer) = (
            cluster.pid(&cluster.holder_of("coordinator")),
            cluster.spawn(&["sql", "-e", &[2, 1, 2].map(load).concat()]),
        );
        std::thread::sleep(std::time::Duration::from_millis(pause_ms));
        kill_process(node, Signal::KILL).unwrap();
        writer.kill().and_then(|()| writer.wait()).unwrap();
        check();
    }
    // Another cluster knows nothing of hidden objects, as other programs do not.
    let outsider = Cluster::single();
    connect(&outsider, &setting("S3_SECRET_KEY"));
    eventually("only the table's objects are left", || {
        (outsider.ok(&["fs", "-ls", "-C", &top]).lines().count() == 40).then_some(())
    });
}

#[test]
fn keys_that_are_wrong_missing_or_in_a_url_are_refused_and_not_shown() {
    let cluster = Cluster::single();
    cluster.sql_refused(
        "CREATE TABLE t (n INT) LOCATION 's3://kerf/t'",
        "no object store is configured",
    );
    let top = connect(&cluster, "hush");
    cluster.sql_refused(
        "CREATE TABLE t (n INT) LOCATION 's3a://key:hush@kerf/t'",
        "belong under `object_stores`",
    );
    let said = text(cluster.run(&["fs", "-ls", &top]).stderr);
    assert!(
        said.contains("refuses its configured keys")
            && !(said + &cluster.ok(&["job", "list", "--json"])).contains("hush")
    );
}
