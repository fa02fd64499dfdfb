//! Queries give the same answers in tasks as in one process, and within little memory.

use rand::prelude::*;

use crate::harness::Cluster;

fn sorted(rows: &str) -> Vec<&str> {
    let mut rows = Vec::from_iter(rows.lines());
    rows.sort();
    rows
}

#[test]
fn every_kind_of_join_and_subquery_gives_the_same_rows_across_nodes() {
    let (cluster, mut rng) = (Cluster::with(1, 3, &[]), StdRng::seed_from_u64(3));
    // Long lines make several tasks of few rows.
    for (table, rows, padding) in [("big", 300, 12_000), ("small", 20, 0)] {
        let row = |id| {
            format!(
                "{id}\u{1}{}\u{1}{}\n",
                if rng.random_ratio(1, 9) {
                    String::new()
                } else {
                    rng.random_range(0..40).to_string()
                },
                "x".repeat(padding)
            )
        };
        cluster.put(&format!("/{table}/a"), String::from_iter((0..rows).map(row)));
        cluster.sql(&format!("CREATE TABLE {table} (id INT, k INT) LOCATION '/{table}'"));
    }
    let sides = [
        ("big", "small"),
        ("small", "big"),
        ("(SELECT * FROM big ORDER BY id LIMIT 9)", "(SELECT min(id) id, k FROM big GROUP BY k)"),
    ];
    let mut queries = Vec::new();
    for (left, right) in sides {
        for kind in ["", "LEFT", "RIGHT", "FULL"] {
            queries.push(format!("SELECT a.k, count(*), sum(b.id) FROM {left} a {kind} JOIN {right} b ON a.k = b.k AND a.id <> b.id GROUP BY a.k"));
            queries.push(format!("SELECT a.id, b.id FROM {left} a {kind} JOIN {right} b ON a.k > b.k + 30 ORDER BY a.id, b.id LIMIT 50"));
        }
        for test in [
            "a.k IN (SELECT k FROM @)",
            "a.k NOT IN (SELECT k FROM @ WHERE k > 9)",
            "NOT EXISTS (SELECT 1 FROM @ WHERE b.k = a.k)",
            "a.id = 1 OR a.k IN (SELECT k FROM @)",
            "a.k > (SELECT avg(k) FROM @)",
        ] {
            queries.push(format!(
                "SELECT id FROM {left} a WHERE {}",
                test.replace('@', &format!("{right} b"))
            ));
        }
        queries.push(format!("SELECT k, rank() OVER (PARTITION BY k % 3 ORDER BY id, k) FROM (SELECT a.* FROM {left} a JOIN {right} b USING (k) UNION ALL SELECT * FROM {right} c UNION ALL SELECT 1, 2) u"));
        queries.push(format!("SELECT last_value(k, true) OVER (ORDER BY id) FROM {left} a"));
        queries.push(format!("SELECT count(DISTINCT a.k), count(DISTINCT b.id), percentile(a.id, 0.5) FROM {left} a, {right} b"));
    }
    let script = String::from_iter(queries.iter().map(|query| format!("{query}; SET end;\n")));
    let want = cluster.sql(&script);
    for hash_joins in [true, false] {
        let got = cluster.sql(&format!(
            "SET kerf.spread.bytes=0; SET hive.auto.convert.join={hash_joins}; {script}"
        ));
        for ((got, want), query) in
            got.split("end is undefined\n").zip(want.split("end is undefined\n")).zip(&queries)
        {
            assert_eq!(sorted(got), sorted(want), "{query}");
        }
    }
    let jobs = cluster.json(&["job", "list"]);
    let jobs = jobs.as_array().unwrap();
    assert!(
        jobs.iter().all(|job| job["runs"].as_u64() <= Some(1)),
        "{:?}",
        jobs.iter().find(|job| job["runs"].as_u64() > Some(1))
    );
    assert!(
        jobs.iter().filter(|job| job["stages"].as_array().unwrap().len() > 1).count()
            > queries.len()
    );
}

#[test]
fn a_sort_a_join_and_distinct_counts_of_four_times_the_memory_spill() {
    const ROWS: u64 = 200_000;
    let cluster = Cluster::single();
    cluster.configure("job_memory", "\"64MiB\"");
    let row = |id: u64| format!("{:01400}\u{1}{id}\n", id * 7919 % ROWS);
    cluster.put("/t/a", String::from_iter((0..ROWS).map(row)));
    let script = "CREATE TABLE t (s STRING, id INT) LOCATION '/t'; SELECT count(DISTINCT s), count(DISTINCT id) FROM t;
        SELECT count(*) FROM t a JOIN t b ON a.s = b.s; INSERT OVERWRITE DIRECTORY '/sorted' SELECT cast(s AS INT) FROM t ORDER BY s";
    assert_eq!(cluster.sql(script), format!("{ROWS}\t{ROWS}\n{ROWS}\n"));
    assert!(
        cluster.cat("/sorted/*")
            == String::from_iter((0..ROWS).map(|number| format!("{number}\n"))).as_bytes()
    );
}
