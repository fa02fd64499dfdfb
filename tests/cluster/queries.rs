//! Each line of `queries.txt` is a query and its answer, with ` | ` between cells and ` / ` between rows.

use crate::harness::{Cluster, text};

const TABLE: &str = "CREATE TABLE t (i INT, s STRING, d DOUBLE, m MAP<STRING,INT>);
    INSERT INTO t SELECT 1, 'a', 0.0D, map('k', 1) UNION ALL SELECT 2, 'b', -0.0D, map('k', 2, 'j', NULL) UNION ALL SELECT NULL, 'a', 1.5D, NULL";

#[test]
fn queries_give_their_recorded_answers_or_errors() {
    let cluster = Cluster::single();
    cluster.sql(TABLE);
    let mut wrong = Vec::new();
    for line in include_str!("queries.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let (query, want) = line.split_once(" => ").unwrap();
        let output = cluster.run(&["sql", "-S", "-e", query]);
        let (rows, error) = (
            text(output.stdout).trim_end_matches('\n').replace('\t', " | ").replace('\n', " / "),
            text(output.stderr),
        );
        if !want.strip_prefix("error: ").map_or(output.status.success() && rows == want, |cause| {
            !output.status.success() && error.contains(cause)
        }) {
            wrong.push(format!("{line}\n    gave {rows} {error}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_query_that_would_grow_without_end_is_refused_quickly() {
    let cluster = Cluster::single();
    let doubling = Vec::from_iter((1..40).map(|level| {
        format!("w{level} AS (SELECT * FROM w{0} UNION ALL SELECT * FROM w{0})", level - 1)
    }));
    cluster.sql_refused(
        &format!("WITH w0 AS (SELECT 1), {} SELECT * FROM w39", doubling.join(", ")),
        "too large",
    );
    cluster.sql_refused(
        &format!("SELECT {}length(uuid()){}", "nullif(".repeat(60), ", 1)".repeat(60)),
        "too large",
    );
    cluster.sql_refused(
        &format!("CREATE TABLE t (a {}int{})", "array<".repeat(500), ">".repeat(500)),
        "nest at most",
    );
    cluster.sql_refused(
        "CREATE VIEW v AS SELECT 1 a; ALTER VIEW v AS SELECT a FROM v; SELECT * FROM v",
        "read itself",
    );
}
