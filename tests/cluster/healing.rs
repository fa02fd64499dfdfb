//! Replicas are lost, damaged and moved, and nodes come and go, with no operator but the test.

use std::path::Path;

use crate::harness::{Cluster, eventually, random_bytes, text};

const BYTES: usize = 6 << 20;

/// Four datanodes in two racks, with two disks each, and a file of six blocks.
fn cluster_with_a_file() -> Cluster {
    let settings = [
        ("repair_delay_seconds", "4"),
        ("scrub_interval_seconds", "1"),
        ("disks", "['.', 'second']"),
        ("racks", "['a', 'a', 'b', 'b']"),
    ];
    let cluster = Cluster::with(1, 4, &settings);
    cluster.put("/f", random_bytes(1, BYTES));
    cluster
}

fn replicas(cluster: &Cluster) -> Vec<u64> {
    let status = cluster.json(&["cluster", "status"]);
    let live = status["datanodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["replicas"].as_u64().filter(|_| node["state"] == "live"));
    live.map(Option::unwrap_or_default).collect()
}

#[track_caller]
fn await_replicas(cluster: &Cluster, total: u64) {
    eventually("the replicas", || {
        (replicas(cluster).iter().sum::<u64>() == total && !cluster.ok(&["fsck"]).contains("Under"))
            .then_some(())
    });
    assert!(cluster.cat("/f") == random_bytes(1, BYTES));
}

fn damage(replica: &Path) -> Vec<u8> {
    let mut stored = std::fs::read(replica).unwrap();
    let whole = stored.clone();
    *stored.last_mut().unwrap() ^= 1;
    std::fs::write(replica, stored).unwrap();
    whole
}

#[test]
fn a_lost_datanode_is_made_up_for_and_trimmed_when_it_returns() {
    let cluster = cluster_with_a_file();
    cluster.kill("datanode-0");
    eventually("its death", || {
        (cluster.json(&["cluster", "status"])["datanodes"][0]["state"] == "dead").then_some(())
    });
    await_replicas(&cluster, 18);
    cluster.ok(&["local", "start"]);
    await_replicas(&cluster, 18);

    cluster.ok(&["fs", "-setrep", "-w", "2", "/f"]);
    await_replicas(&cluster, 12);
    let held = replicas(&cluster);
    assert_eq!((held[0] + held[1], held[2] + held[3]), (6, 6), "one in each rack");
    cluster.refused_after_output(&["fs", "-setrep", "-w", "5", "/f"], "cannot get 5 replicas");
}

#[test]
fn a_disk_fails_alone_and_a_damaged_bookmark_costs_no_replica() {
    let cluster = cluster_with_a_file();
    let disk = cluster.path("home/local/datanode-1/second");
    std::fs::rename(&disk, cluster.path("pulled")).unwrap();
    std::fs::write(&disk, "no disk here").unwrap();
    let datanode = || cluster.json(&["cluster", "status"])["datanodes"][1].clone();
    eventually("the disk to fail", || (datanode()["failed_disks"] == 1).then_some(()));
    await_replicas(&cluster, 18);
    cluster.ok(&["fs", "-D", "dfs.replication=4", "-cp", "/f", "/g"]);
    assert_eq!(datanode()["state"], "live");

    let before = replicas(&cluster);
    cluster.ok(&["local", "stop"]);
    std::fs::write(cluster.path("home/local/datanode-0/scrub"), "garbage").unwrap();
    cluster.ok(&["local", "start"]);
    assert_eq!(replicas(&cluster), before);
}

#[test]
fn the_scrubber_finds_damage_that_nobody_reads() {
    let cluster = cluster_with_a_file();
    let replica = cluster.datanode_files("replicas").pop().unwrap();
    let whole = damage(&replica);
    eventually("the damage to go", || {
        std::fs::read(&replica).map_or(true, |now| now == whole).then_some(())
    });
    await_replicas(&cluster, 18);
}

#[test]
fn a_damaged_replica_is_reported_by_a_read_and_never_read_as_data() {
    let cluster = Cluster::with(1, 3, &[("repair_delay_seconds", "600")]);
    let bytes = b"line\n".repeat(100_000);
    cluster.put("/in/f", &bytes);
    let (mut replicas, count) =
        (cluster.datanode_files("replicas"), ["job", "count", "--input", "/in", "--field", "1"]);
    let last = replicas.pop().unwrap();
    replicas.iter().for_each(|replica| drop(damage(replica)));
    assert_eq!(cluster.ok(&count), "line\t100000\n");
    eventually("both reports", || {
        assert!(cluster.cat("/in/f") == bytes);
        (self::replicas(&cluster).iter().sum::<u64>() == 1).then_some(())
    });

    damage(&last);
    cluster.refused(&["fs", "-get", "/in/f", "copy"], "checksum");
    cluster.refused(&count, "checksum");
    assert!(!cluster.path("copy").exists());
    cluster.ok(&["local", "stop"]);
    cluster
        .datanode_files("replicas")
        .iter()
        .for_each(|replica| std::fs::remove_file(replica).unwrap());
    cluster.put("/other", "still writable\n");
    let checked = cluster.run(&["fsck"]);
    assert!(
        !checked.status.success()
            && text(checked.stdout)
                .starts_with("/in/f: CORRUPT: of 1 block(s), 1 are on no running datanode")
    );
    assert!(cluster.ok(&["fsck", "/other"]).ends_with("HEALTHY\n"));
}

#[test]
fn a_new_datanode_gets_a_share_and_an_old_one_is_decommissioned() {
    let cluster = Cluster::with(1, 2, &[("repair_delay_seconds", "1")]);
    std::fs::write(cluster.path("f"), random_bytes(1, BYTES)).unwrap();
    cluster.ok(&["fs", "-D", "dfs.replication=2", "-D", "dfs.blocksize=1m", "-put", "f", "/f"]);
    cluster.refused(&["cluster", "decommission", "datanode-0"], "add one first");
    cluster.ok(&["cluster", "add-datanode"]);
    eventually("the balancer", || (replicas(&cluster)[2] > 0).then_some(()));
    cluster.ok(&["cluster", "decommission", "datanode-0"]);
    await_replicas(&cluster, 12);
    assert_eq!((replicas(&cluster), cluster.nodes().len()), (vec![0, 6, 6], 3));
}

#[test]
fn every_namenode_is_replaced_while_the_cluster_serves() {
    let cluster = Cluster::with(3, 1, &[("snapshot_every_entries", "10")]);
    cluster.sql("CREATE TABLE t (n INT)");
    cluster.kill("namenode-1");
    std::fs::remove_dir_all(cluster.path("home/local/namenode-1")).unwrap();
    assert!(text(cluster.run(&["local", "start"]).stderr).contains("replace-namenode namenode-1"));
    for (round, old) in (1..).zip(["namenode-1", "namenode-0", "namenode-2"]) {
        let writer = cluster.spawn(&["sql", "-e", &"INSERT INTO t VALUES (1);".repeat(20)]);
        cluster.ok(&["cluster", "replace-namenode", old]);
        crate::harness::succeeded(writer.wait_with_output().unwrap());
        assert_eq!(cluster.sql("SELECT count(*) FROM t"), format!("{}\n", 20 * round));
    }
    cluster.ok(&["cluster", "remove-namenode", "namenode-3"]);
    cluster.ok(&["cluster", "add-namenode"]);
    cluster.ok(&["local", "stop"]);
    assert_eq!(
        cluster.json(&["cluster", "status"])["namenodes"].to_string(),
        r#"["namenode-4","namenode-5","namenode-6"]"#
    );
    assert_eq!(cluster.sql("SELECT count(*) FROM t"), "60\n");
}

#[test]
fn a_backup_brings_back_the_metadata_when_all_namenodes_are_lost() {
    let cluster = Cluster::with(3, 1, &[]);
    cluster.sql("CREATE TABLE t (n INT); INSERT INTO t VALUES (7)");
    cluster.ok(&["cluster", "backup", "meta"]);
    cluster.put("/later", "not in the backup");
    cluster.refused(&["cluster", "restore", "meta"], "--force");
    cluster.ok(&["local", "stop"]);
    (0..3).for_each(|id| {
        std::fs::remove_dir_all(cluster.path(&format!("home/local/namenode-{id}"))).unwrap()
    });
    cluster.refused(&["fs", "-ls", "/"], "kerf cluster restore");
    assert_eq!(cluster.datanode_files("replicas").len(), 2);

    cluster.ok(&["cluster", "restore", "meta"]);
    cluster.put("/new", "after the restore");
    cluster.ok(&["local", "stop"]);
    assert_eq!(
        (cluster.sql("SELECT * FROM t"), cluster.cat("/new")),
        ("7\n".to_owned(), b"after the restore".to_vec())
    );
    cluster.refused(&["fs", "-cat", "/later"], "No such file");
}
