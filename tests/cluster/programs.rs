//! Users' own programs: streaming jobs and TRANSFORM.

use crate::harness::{Cluster, KERF, eventually, refusal, succeeded, text};

const SUM: &str = "#!/bin/sh\nexec awk -F'\\t' 'NR > 1 && $1 != key { print key \"\\t\" n; n = 0 } { key = $1; n += $2 } END { print key \"\\t\" n }'\n";

#[test]
fn a_streaming_job_counts_words_where_they_lie() {
    let cluster = Cluster::with(1, 3, &[]);
    cluster.put("/in/a", "the cat\n\nthe dog and the cat\n".repeat(320_000));
    std::fs::write(cluster.path("sum.sh"), SUM).unwrap();
    cluster.ok(&["shims", "bin"]);
    let mapper =
        "awk '{ for (i = 1; i <= NF; i++) n[$i]++ } END { for (w in n) print w \"\\t\" n[w] }'";
    let arguments = [
        "jar",
        "/opt/hadoop-streaming-2.7.4.jar",
        "-D",
        "mapreduce.job.reduces=3",
        "-input",
        "/in",
        "-output",
        "/out",
        "-mapper",
        mapper,
        "-reducer",
        "sum.sh",
        "-file",
        "sum.sh",
    ];
    succeeded(cluster.program(cluster.path("bin/hadoop"), &arguments).output().unwrap());
    let mut counts = Vec::from_iter(text(cluster.cat("/out/part-*")).lines().map(str::to_owned));
    counts.sort();
    assert_eq!(counts, ["and\t320000", "cat\t640000", "dog\t320000", "the\t960000"]);
    let report = cluster.json(&["job", "show"]);
    assert!(
        report["runs"] == 1
            && report["scans"].as_u64() > Some(1)
            && report["scans"] == report["local_scans"],
        "{report}"
    );
    refusal(
        cluster.program(cluster.path("bin/hadoop"), &["jar", "wordcount.jar"]).output().unwrap(),
        "kerf runs no Java",
    );
}

#[test]
fn a_mapper_knows_its_file_and_a_failure_leaves_nothing() {
    let cluster = Cluster::single();
    cluster.put("/in/a", b"2.y\xff\n1.z\n");
    cluster.put("/in/b", "1.x\n");
    let stream = |output: &str, more: &[&str]| {
        cluster.run(&[&["job", "stream", "-input", "/in", "-output", output], more].concat())
    };
    succeeded(stream(
        "/named",
        &[
            "-mapper",
            "echo $GREETING $mapreduce_map_input_file",
            "-cmdenv",
            "GREETING=hi",
            "-numReduceTasks",
            "0",
        ],
    ));
    assert_eq!(cluster.cat("/named/*"), b"hi /in/a\t\nhi /in/b\t\n");
    succeeded(stream(
        "/sorted",
        &["-Dstream.map.output.field.separator=.", "-Dstream.num.map.output.key.fields=2"],
    ));
    assert_eq!(cluster.cat("/sorted/*"), b"1.x\t\n1.z\t\n2.y\xff\t\n");
    let tree = cluster.tree();
    refusal(
        stream("/failed", &["-mapper", "cat; echo no such module >&2; exit 3"]),
        "exit status: 3: no such module",
    );
    refusal(stream("/failed", &["-inputformat", "SequenceFileInputFormat"]), "is not supported");
    assert_eq!(cluster.tree(), tree);
}

#[test]
fn transform_sees_its_rows_grouped_and_dies_with_its_job() {
    let cluster = Cluster::single();
    std::fs::write(cluster.path("sum.sh"), SUM).unwrap();
    cluster.sql(
        "CREATE TABLE t (s STRING, n INT); INSERT INTO t VALUES ('b', 1), (NULL, 2), ('b', 3)",
    );
    let script = "ADD FILE sum.sh; FROM (FROM t MAP s, n USING 'cat' AS k, v CLUSTER BY k) u SELECT TRANSFORM (k, v) USING 'sum.sh' AS (k, total INT);
        SELECT TRANSFORM (n, s, n) USING 'head -1' FROM t";
    assert_eq!(cluster.sql(script), "NULL\t2\nb\t4\n1\tb\t1\n");

    let query = format!(
        "SELECT TRANSFORM (s) USING 'echo $$ > {}; sleep 600' FROM t",
        cluster.path("pid").display()
    );
    let client = cluster.program(KERF, &["sql", "-e", &query]).spawn().unwrap();
    let pid = eventually("the program starts", || {
        std::fs::read_to_string(cluster.path("pid")).ok()?.trim().parse::<u32>().ok()
    });
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&client),
        rustix::process::Signal::INT,
    )
    .unwrap();
    refusal(client.wait_with_output().unwrap(), "interrupted");
    eventually("the program ends", || {
        std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty().then_some(())
    });
}
