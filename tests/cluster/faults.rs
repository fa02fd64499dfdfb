//! Nodes die or freeze under puts and jobs, on three namenodes and three datanodes.

use std::collections::HashMap;
use std::io::Write;
use std::process::{Child, Output};

use rand::prelude::*;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::harness::{Cluster, eventually, name, random_bytes, refusal, succeeded, text};

/// The regexes make the first stage and the second slow enough to be caught at work.
const THREE_STAGES: &str = r"SELECT count(*), sum(n), sum(total), sum(length(regexp_extract(who, '(\\w|-)+(\\d)$', 2)))
    FROM (SELECT who, count(*) n, sum(bytes) total FROM log WHERE regexp_extract(who, '(\\w|-)+') <> '' GROUP BY who) t";

struct Log {
    cluster: Cluster,
    answer: String,
    pids: HashMap<String, Pid>,
}

impl Log {
    fn new() -> Self {
        let mut rng = SmallRng::seed_from_u64(1);
        let rows: Vec<(u32, u64)> =
            (0..60_000).map(|_| (rng.random_range(0..50_000), rng.random_range(0..1000))).collect();
        let lines = rows
            .iter()
            .map(|(who, bytes)| format!("visitor-of-the-shop-{who}\x01{bytes}\x01{:200}\n", ""));
        let cluster = Cluster::replicated();
        cluster.put("/log/day", lines.collect::<String>());
        cluster.sql("CREATE EXTERNAL TABLE log (who STRING, bytes BIGINT) LOCATION '/log'; CREATE TABLE sums (a INT, b INT, c BIGINT, d INT)");
        let visitors =
            rows.iter().map(|(who, _)| who).collect::<std::collections::HashSet<_>>().len();
        let bytes: u64 = rows.iter().map(|(_, bytes)| bytes).sum();
        let mut log = Self {
            cluster,
            answer: format!("{visitors}\t{}\t{bytes}\t{visitors}\n", rows.len()),
            pids: HashMap::new(),
        };
        log.revive();
        log
    }

    fn revive(&mut self) {
        self.cluster.ok(&["local", "start"]);
        self.pids = (0..3)
            .map(|id| format!("datanode-{id}"))
            .map(|node| (node.clone(), self.cluster.pid(&node)))
            .collect();
    }

    fn signal(&self, node: &str, signal: Signal) {
        kill_process(self.pids[node], signal).unwrap();
    }

    fn latest_job(&self) -> Value {
        self.cluster.json(&["job", "show"])
    }

    /// Starts a statement, and returns when a stage of it has a task on a node that `suits`.
    /// That node is frozen, so that it is still at that task when the caller strikes.
    fn catch(
        &self,
        statement: &str,
        stage: usize,
        suits: impl Fn(&Value, &Value) -> bool,
    ) -> (Child, String) {
        let earlier = self.latest_job()["id"].clone();
        let mut child = self.cluster.spawn(&["sql", "-S", "-e", statement]);
        let victim = eventually("a task to strike", || {
            assert!(child.try_wait().unwrap().is_none(), "the job ended before it could be struck");
            let job = self.latest_job();
            let running =
                job["stages"][stage]["running_on"].as_array().filter(|_| job["id"] != earlier)?;
            running.iter().find(|node| suits(&job, node)).map(name)
        });
        self.signal(&victim, Signal::STOP);
        (child, victim)
    }

    /// Its blocks and shuffle files go too.
    fn assert_tidy(&mut self, replicas: usize) {
        self.revive();
        let files = || {
            (
                self.cluster.datanode_files("replicas").len(),
                self.cluster.datanode_files("scratch/shuffle").len(),
            )
        };
        eventually("leftovers to go", || (files() == (replicas, 0)).then_some(()));
    }
}

fn is_coordinator(job: &Value, node: &Value) -> bool {
    job["coordinator"] == *node
}

fn is_bystander(job: &Value, node: &Value) -> bool {
    !is_coordinator(job, node)
}

fn finish(child: Child) -> Output {
    child.wait_with_output().unwrap()
}

#[track_caller]
fn rows(child: Child) -> String {
    text(succeeded(finish(child)).stdout)
}

/// Strikes when the first block is stored and the second is half way down its pipeline.
fn put_under(cluster: &Cluster, path: &str, strike: impl FnOnce()) {
    let (bytes, before) = (random_bytes(3, 20 << 20), cluster.datanode_files("replicas"));
    let mut put = cluster.spawn(&["fs", "-D", "dfs.blocksize=8m", "-put", "-", path]);
    let mut input = put.stdin.take().unwrap();
    input.write_all(&bytes[..13 << 20]).unwrap();
    let added =
        || cluster.datanode_files("replicas").iter().filter(|file| !before.contains(file)).count();
    eventually("the first block", || (added() >= 3).then_some(()));
    strike();
    input.write_all(&bytes[13 << 20..]).unwrap();
    drop(input);
    succeeded(finish(put));
    assert!(cluster.cat(path) == bytes);
}

#[test]
fn the_leader_dies_during_a_put() {
    let cluster = Cluster::replicated();
    let leader = cluster.holder_of("leader");
    put_under(&cluster, "/f", || cluster.kill(&leader));
    assert_ne!(cluster.holder_of("leader"), leader);
}

#[test]
fn each_datanode_in_turn_dies_during_a_put() {
    let cluster = Cluster::replicated();
    for id in 0..3 {
        put_under(&cluster, &format!("/{id}"), || cluster.kill(&format!("datanode-{id}")));
        cluster.ok(&["local", "start"]);
    }
    // What was acknowledged is on two nodes, so any one can go.
    cluster.kill("datanode-0");
    assert!(cluster.cat("/*") == random_bytes(3, 20 << 20).repeat(3));
}

#[test]
fn a_namenode_that_fell_behind_catches_up_from_a_snapshot() {
    let cluster = Cluster::replicated();
    cluster.configure("snapshot_every_entries", "10");
    cluster.ok(&["local", "start"]);
    let leader = cluster.holder_of("leader");
    let behind = if leader == "namenode-0" { "namenode-1" } else { "namenode-0" };
    cluster.kill(behind);
    let paths: Vec<String> = (10..60).map(|number| format!("/{number}")).collect();
    cluster.ok(&["fs", "-mkdir"]
        .into_iter()
        .chain(paths.iter().map(String::as_str))
        .collect::<Vec<_>>());
    cluster.ok(&["local", "start"]);
    cluster.kill(&leader);
    // Now no write succeeds unless the node that was behind has all before it.
    cluster.ok(&["fs", "-mkdir", "/60"]);
    assert_eq!(cluster.tree(), paths.join("\n") + "\n/60\n");
    assert!(cluster.path(&format!("home/local/{behind}/snapshot")).exists());
}

#[test]
fn without_a_fault_scans_are_local_even_with_one_replica() {
    let log = Log::new();
    log.cluster.ok(&["fs", "-get", "/log/day"]);
    log.cluster.ok(&[
        "fs",
        "-D",
        "dfs.blocksize=1m",
        "-D",
        "dfs.replication=1",
        "-put",
        "-f",
        "day",
        "/log/day",
    ]);
    assert_eq!(log.cluster.sql(THREE_STAGES), log.answer);
    let job = log.latest_job();
    let (scans, local) = (job["scans"].as_u64().unwrap(), job["local_scans"].as_u64().unwrap());
    assert!(
        scans >= 6 && 100 * local >= 95 * scans && job["stages"].as_array().unwrap().len() == 3,
        "{job}"
    );
    assert!(
        log.cluster
            .ok(&["job", "show"])
            .contains(&format!("{local} of {scans} scan tasks were local"))
    );
}

#[test]
fn a_datanode_dies_during_the_scan_and_during_the_next_stage() {
    let mut log = Log::new();
    let replicas = log.cluster.datanode_files("replicas").len();
    for stage in [0, 1] {
        let (query, victim) = log.catch(THREE_STAGES, stage, is_bystander);
        log.signal(&victim, Signal::KILL);
        assert_eq!(rows(query), log.answer);
        let job = log.latest_job();
        assert!(job["stages"][stage]["retries"].as_u64() > Some(0) && job["runs"] == 1, "{job}");
        assert_eq!(job["scanned_bytes"], job["input_bytes"]);
        log.assert_tidy(replicas);
    }
}

#[test]
fn a_datanode_freezes_during_a_query() {
    let log = Log::new();
    let (query, _) = log.catch(THREE_STAGES, 1, is_bystander);
    assert_eq!(rows(query), log.answer);
}

#[test]
fn the_coordinator_dies_during_an_insert_whose_input_is_deleted() {
    let mut log = Log::new();
    let (insert, coordinator) =
        log.catch(&format!("INSERT INTO sums {THREE_STAGES}"), 0, is_coordinator);
    log.cluster.ok(&["fs", "-rm", "-skipTrash", "/log/day"]);
    log.signal(&coordinator, Signal::KILL);
    succeeded(finish(insert));
    let job = log.latest_job();
    assert!(job["runs"].as_u64() > Some(1) && job["coordinator"] != *coordinator, "{job}");
    assert_eq!(log.cluster.sql("SELECT * FROM sums"), log.answer);
    log.cluster.sql("DROP TABLE sums PURGE");
    log.assert_tidy(0);
}

#[test]
fn a_coordinator_that_thaws_cannot_commit_a_second_time() {
    let log = Log::new();
    let (insert, coordinator) =
        log.catch(&format!("INSERT INTO sums {THREE_STAGES}"), 1, is_coordinator);
    succeeded(finish(insert));
    log.signal(&coordinator, Signal::CONT);
    let its_log = log.cluster.path(&format!("home/local/{coordinator}.log"));
    eventually("it to resign", || {
        std::fs::read_to_string(&its_log).unwrap().contains("coordinating no more").then_some(())
    });
    assert_eq!(log.cluster.sql("SELECT * FROM sums"), log.answer);
}

#[test]
fn a_job_that_is_killed_or_interrupted_leaves_nothing() {
    let mut log = Log::new();
    let (tree, replicas) = (log.cluster.tree(), log.cluster.datanode_files("replicas").len());
    let copy = r"CREATE TABLE copy AS SELECT regexp_extract(who, '(\\w|-)+') FROM log";
    for cause in ["was killed", "interrupted"] {
        let (statement, frozen) = log.catch(copy, 0, is_bystander);
        match cause {
            "interrupted" => kill_process(Pid::from_child(&statement), Signal::INT).unwrap(),
            _ => drop(log.cluster.ok(&["job", "kill", &name(&log.latest_job()["id"])])),
        }
        refusal(finish(statement), cause);
        log.signal(&frozen, Signal::CONT);
        assert_eq!(
            (log.latest_job()["state"].as_str(), log.cluster.tree()),
            (Some("killed"), tree.clone())
        );
        log.assert_tidy(replicas);
    }
}

#[test]
fn any_datanode_may_die_at_any_moment_of_a_join() {
    let mut log = Log::new();
    let join = "SELECT count(*), sum(bytes) FROM log JOIN (SELECT who w, count(*) n FROM log GROUP BY who) t ON who = w WHERE n > 0";
    let want = log.answer.split('\t').skip(1).take(2).collect::<Vec<_>>().join("\t") + "\n";
    assert_eq!(log.cluster.sql(join), want);
    assert_eq!(log.latest_job()["runs"], 1);
    let usual_ms = log.latest_job()["elapsed_ms"].as_u64().unwrap();
    let rounds = std::env::var("KERF_TEST_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap());
    for seed in 0..rounds {
        let mut rng = SmallRng::seed_from_u64(seed);
        let query = log.cluster.spawn(&["sql", "-S", "-e", join]);
        std::thread::sleep(std::time::Duration::from_millis(rng.random_range(0..usual_ms)));
        log.signal(&format!("datanode-{}", rng.random_range(0..3)), Signal::KILL);
        let output = finish(query);
        // The one excuse: the row was out, and word of the end was not.
        let excused = text(output.stderr.clone()).contains("partly delivered");
        assert_eq!(
            text(if excused { output } else { succeeded(output) }.stdout),
            want,
            "seed {seed}"
        );
        log.revive();
    }
}
