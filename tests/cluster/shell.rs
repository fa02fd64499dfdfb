//! What the acceptance cases of `hdfs dfs` leave out.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;

use rand::prelude::*;

use crate::harness::{Cluster, eventually, random_bytes, text};

#[track_caller]
fn fs(cluster: &Cluster, command: &str) -> String {
    cluster.ok(&Vec::from_iter(["fs"].into_iter().chain(command.split(' '))))
}

#[test]
fn appends_and_truncations_agree_with_a_local_file() {
    let (cluster, mut rng, mut model) = (Cluster::single(), SmallRng::seed_from_u64(1), Vec::new());
    for step in 0..24 {
        if step % 3 == 2 {
            model.truncate(rng.random_range(0..=model.len()) >> (step % 2 * 20) << (step % 2 * 20));
            fs(&cluster, &format!("-truncate {} /f", model.len()));
        } else {
            let added = random_bytes(step, 1 << rng.random_range(0..22));
            std::fs::write(cluster.path("added"), &added).unwrap();
            fs(&cluster, "-D dfs.blocksize=1m -appendToFile added /f");
            model.extend(added);
        }
        assert!(cluster.cat("/f") == model, "step {step}");
    }
    assert_eq!(
        fs(&cluster, "-checksum /f"),
        format!("/f\tCOMPOSITE-CRC32\t{:08x}\n", crc32fast::hash(&model))
    );
}

#[test]
fn a_writer_that_dies_leaves_what_it_flushed_and_soon_lets_the_next_one_in() {
    let cluster = Cluster::single();
    fs(&cluster, "-touchz /log");
    let (mut writer, mut tail) = (
        cluster.spawn(&["fs", "-appendToFile", "-", "/log"]),
        cluster.spawn(&["fs", "-tail", "-f", "/log"]),
    );
    let mut seen = BufReader::new(tail.stdout.take().unwrap()).lines();
    for line in ["one", "two"] {
        writeln!(writer.stdin.as_ref().unwrap(), "{line}").unwrap();
        assert_eq!(seen.next().unwrap().unwrap(), line);
    }
    for child in [&mut writer, &mut tail] {
        child.kill().unwrap();
        child.wait().unwrap();
    }
    std::fs::write(cluster.path("more"), "three\n").unwrap();
    let append = ["fs", "-appendToFile", "more", "/log"];
    cluster.refused(&append, "another client is writing it");
    eventually("the file to close", || cluster.run(&append).status.success().then_some(()));
    assert_eq!(cluster.cat("/log"), b"one\ntwo\nthree\n");
}

#[test]
fn what_is_removed_dropped_or_overwritten_lies_in_the_trash_until_it_expires() {
    let cluster = Cluster::single();
    cluster.put("/in/a", "a\n");
    let removed = cluster.run(&["fs", "-rm", "/in/a"]);
    assert!(text(removed.stderr).contains("in the trash") && removed.stdout == b"Deleted /in/a\n");
    cluster.sql("CREATE TABLE t (s STRING); INSERT INTO t VALUES ('old'); INSERT OVERWRITE TABLE t VALUES ('new'); DROP TABLE t");
    cluster.sql("CREATE TABLE u AS SELECT 'purged'; DROP TABLE u PURGE");
    assert_eq!(
        fs(&cluster, "-cat .Trash/Current/in/a .Trash/Current/user/hive/warehouse/*/*"),
        "a\nold\nnew\n"
    );
    cluster.configure("trash_seconds", "1");
    eventually("the trash to expire", || {
        (fs(&cluster, "-ls .Trash").is_empty() && cluster.datanode_files("replicas").is_empty())
            .then_some(())
    });
}

#[test]
fn quotas_bound_names_and_space_whatever_the_way_in() {
    let cluster = Cluster::single();
    cluster.put("/q/a", "0123456789");
    cluster.put("/big", "x".repeat(30));
    std::fs::write(cluster.path("more"), "x".repeat(30)).unwrap();
    fs(&cluster, "-setSpaceQuota 100 /q");
    fs(&cluster, "-setQuota 3 /q");
    for command in [
        "-put more /q",
        "-mv /big /q",
        "-cp /big /q",
        "-appendToFile more /q/a",
        "-setrep 11 /q/a",
        "-mkdir -p /q/b/c",
    ] {
        cluster.refused(
            &Vec::from_iter(["fs"].into_iter().chain(command.split(' '))),
            "on /q is exceeded",
        );
    }
    cluster.sql_refused("INSERT OVERWRITE DIRECTORY '/q/out' SELECT 1", "on /q is exceeded");
    assert_eq!(
        Vec::from_iter(fs(&cluster, "-count -q /q").split_whitespace()),
        ["3", "1", "100", "70", "1", "1", "10", "/q"]
    );
    fs(&cluster, "-clrSpaceQuota /q");
    fs(&cluster, "-mv /big /q");
}

#[test]
fn many_small_files_keep_their_bytes_and_with_p_their_modes_and_times() {
    let cluster = Cluster::single();
    std::fs::create_dir(cluster.path("many")).unwrap();
    let bytes = |number: u64| random_bytes(number, [0, 1, 5000, 200_000][number as usize % 4]);
    for number in 0..300 {
        std::fs::write(cluster.path(&format!("many/{number}")), bytes(number)).unwrap();
    }
    std::fs::set_permissions(cluster.path("many/7"), std::fs::Permissions::from_mode(0o600))
        .unwrap();
    fs(&cluster, "-moveFromLocal -p many /in");
    fs(&cluster, "-touch -t 20150517:103000 /in/7");
    fs(&cluster, "-cp -p /in /copy");
    fs(&cluster, "-chown -R etl:ops /copy");
    fs(&cluster, "-get -p /copy back");
    assert!(!cluster.path("many").exists());
    assert!(
        (0..300).all(|number| std::fs::read(cluster.path(&format!("back/{number}"))).unwrap()
            == bytes(number))
    );
    let kept = cluster.path("back/7").metadata().unwrap();
    let ms = kept.modified().unwrap().duration_since(std::time::UNIX_EPOCH).unwrap().as_millis();
    assert_eq!(
        (fs(&cluster, "-stat %u:%g:%Y /copy/7"), kept.permissions().mode() & 0o777),
        (format!("etl:ops:{ms}\n"), 0o600)
    );
    assert_eq!(fs(&cluster, "-stat %Y /in/7"), format!("{ms}\n"));
}

#[test]
fn a_listed_authority_means_this_cluster_in_paths_and_in_sql() {
    let cluster = Cluster::single();
    cluster.configure("authorities", "['old:8020']");
    cluster.put("hdfs://old:8020/in/a", "x\n");
    assert_eq!(fs(&cluster, "-ls -C hdfs://old:8020/in"), "hdfs://old:8020/in/a\n");
    let script =
        "CREATE EXTERNAL TABLE t (s STRING) PARTITIONED BY (d INT) LOCATION 'hdfs://old:8020/t';
        ALTER TABLE t ADD PARTITION (d=1) LOCATION 'hdfs://old:8020/in'; SELECT * FROM t";
    assert_eq!(cluster.sql(script), "x\t1\n");
    cluster.refused(&["fs", "-ls", "hdfs://other:8020/in"], "authorities");
}

#[test]
fn the_benchmarks_run_and_leave_nothing() {
    let cluster = Cluster::single();
    let peer = format!("{} fs", crate::harness::KERF);
    let files = cluster.ok(&[
        "bench",
        "files",
        "--size",
        "1MB",
        "--small-files",
        "9",
        "--rounds",
        "1",
        "--peer",
        &peer,
    ]);
    assert_eq!(files.matches("ratio").count(), 5);
    assert_eq!(cluster.ok(&["bench", "namespace", "--files", "500"]).matches("/s\n").count(), 4);
    let scale = cluster.ok(&["bench", "scale", "--files", "5000", "--datanodes", "20"]);
    let measures = Vec::from_iter(scale.lines().filter_map(|line| line.split([':', ' ']).next()));
    assert_eq!(measures, ["restart", "memory", "snapshot", "repair"]);
    assert_eq!(cluster.tree(), "/tmp\n");
}
