use std::os::unix::fs::PermissionsExt;

use crate::harness::{Cluster, KERF, eventually, refusal, succeeded, text};

#[test]
fn first_uses_at_once_start_one_cluster_that_only_its_owner_can_enter() {
    let cluster = Cluster::single();
    assert!(cluster.nodes().is_empty());
    let commands = ["/a", "/b", "/c", "/d"].map(|path| cluster.spawn(&["fs", "-mkdir", path]));
    // Each of these would wait for ever if the server held its pipes.
    commands.into_iter().for_each(|command| drop(succeeded(command.wait_with_output().unwrap())));
    assert_eq!(cluster.tree(), "/a\n/b\n/c\n/d\n");
    assert_eq!(cluster.pid("namenode-0"), cluster.pid("datanode-0"));
    for private in
        ["home/local", "home/local/user.pem", "home/local/node.pem", "home/local/authority.pem"]
    {
        assert_eq!(
            cluster.path(private).metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{private}"
        );
    }
    cluster.refused(&["local", "start", "--datanodes", "3"], "or set KERF_HOME to a new directory");
}

#[test]
fn what_was_acknowledged_survives_a_kill_with_or_without_a_snapshot() {
    let cluster = Cluster::single();
    cluster.configure("snapshot_every_entries", "10");
    cluster.sql("CREATE TABLE t (n INT)");
    for round in 1..=5 {
        cluster.sql(&format!("INSERT INTO t VALUES ({round})"));
        cluster.kill("namenode-0");
        eventually("its end", || cluster.nodes()[0]["pid"].is_null().then_some(()));
        assert_eq!(cluster.sql("SELECT count(*), max(n) FROM t"), format!("{round}\t{round}\n"));
    }
    assert!(cluster.path("home/local/namenode-0/snapshot").exists());
}

#[test]
fn an_idle_cluster_leaves_and_the_next_command_brings_it_back() {
    let cluster = Cluster::single();
    cluster.configure("idle_seconds", "1");
    cluster.put("/f", "kept\n");
    eventually("it to leave", || {
        cluster.nodes().iter().all(|node| node["pid"].is_null()).then_some(())
    });
    assert_eq!(cluster.cat("/f"), b"kept\n");
}

#[test]
fn a_configured_cluster_that_does_not_answer_is_an_error_and_nothing_starts() {
    let (remote, here) = (Cluster::single(), Cluster::single());
    remote.put("/f", "remote\n");
    let run = |arguments| {
        here.program(KERF, arguments)
            .env("KERF_CLUSTER", remote.path("home/local/cluster.toml"))
            .output()
            .unwrap()
    };
    assert_eq!(succeeded(run(&["fs", "-cat", "/f"])).stdout, b"remote\n");
    remote.ok(&["local", "stop"]);
    refusal(run(&["fs", "-ls", "/", "/f"]), "cannot reach the cluster at 127.0.0.1:");
    refusal(run(&["sql", "-e", "SELECT 1"]), "cannot reach the cluster");
    assert!(!here.path("home").exists());
}

#[test]
fn another_clusters_credentials_are_refused() {
    let (ours, theirs) = (Cluster::single(), Cluster::single());
    ours.put("/f", "secret\n");
    theirs.tree();
    std::fs::copy(ours.path("home/local/cluster.toml"), theirs.path("home/local/stolen.toml"))
        .unwrap();
    let mut cat = theirs.program(KERF, &["fs", "-cat", "/f"]);
    refusal(
        cat.env("KERF_CLUSTER", theirs.path("home/local/stolen.toml")).output().unwrap(),
        "credentials",
    );
}

#[test]
fn shims_answer_to_the_old_names_and_replace_no_other_program() {
    let cluster = Cluster::single();
    cluster.ok(&["shims", "bin"]);
    cluster.ok(&["shims", "bin"]);
    let shim = |name, arguments| {
        text(succeeded(cluster.program(cluster.path(name), arguments).output().unwrap()).stdout)
    };
    shim("bin/hdfs", &["dfs", "-mkdir", "/a"]);
    assert_eq!(shim("bin/hadoop", &["fs", "-ls", "-C", "/"]), "/a\n");
    assert_eq!(
        shim("bin/hive", &["-S", "-hiveconf", "n=2", "-e", "SELECT ${hiveconf:n} + 1"]),
        "3\n"
    );
    assert!(shim("bin/sqoop", &["export", "--help"]).contains("--export-dir"));

    std::fs::write(cluster.path("hive"), "the real one").unwrap();
    cluster.refused(&["shims", "."], "another program");
    assert!(!cluster.path("hdfs").exists());
}
