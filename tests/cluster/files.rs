use std::io::Write;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Cluster, eventually, random_bytes, refusal};

#[test]
fn bytes_come_back_exactly_as_put() {
    let cluster = Cluster::single();
    for length in [0, 1, (256 << 10) - 1, 256 << 10, 1 << 20, (3 << 20) + 1] {
        for bytes in [
            random_bytes(1, length),
            b"\xEF\xBB\xBFa\r\n\0".iter().copied().cycle().take(length).collect(),
        ] {
            cluster.put("/in/f", &bytes);
            assert!(cluster.cat("/in/f") == bytes, "{length}");
            cluster.ok(&["fs", "-get", "-f", "/in/f", "copy"]);
            assert!(std::fs::read(cluster.path("copy")).unwrap() == bytes, "{length}");
        }
    }
}

#[test]
fn a_tree_goes_in_moves_comes_out_and_is_deleted() {
    let cluster = Cluster::single();
    std::fs::create_dir_all(cluster.path("day/am/empty")).unwrap();
    std::fs::write(cluster.path("day/a 手.log"), "one\n").unwrap();
    std::fs::write(cluster.path("day/am/b.log"), "two\n").unwrap();
    cluster.ok(&["fs", "mkdir", "-p", "/in/old"]);
    cluster.ok(&["fs", "put", "day", "/in"]);
    cluster.ok(&["fs", "mv", "/in/day/*.log", "/in/old"]);
    assert_eq!(
        cluster.tree(),
        "/in\n/in/day\n/in/day/am\n/in/day/am/b.log\n/in/day/am/empty\n/in/old\n/in/old/a 手.log\n"
    );

    let listing = cluster.ok(&["fs", "-ls", "/in/day/am"]);
    let fields: Vec<&str> = listing.lines().nth(1).unwrap().split_whitespace().collect();
    assert!(listing.starts_with("Found 2 items\n"), "{listing}");
    assert_eq!(
        [fields[0], fields[1], fields[4], fields[7]],
        ["-rw-r--r--", "3", "4", "/in/day/am/b.log"]
    );

    cluster.ok(&["fs", "-get", "/in", "back"]);
    assert_eq!(std::fs::read(cluster.path("back/old/a 手.log")).unwrap(), b"one\n");
    assert!(cluster.path("back/day/am/empty").is_dir());
    assert_eq!(cluster.ok(&["fs", "-rm", "-r", "-skipTrash", "/in"]), "Deleted /in\n");
    eventually("the replicas to go", || {
        cluster.datanode_files("replicas").is_empty().then_some(())
    });
}

#[test]
fn mistakes_get_one_line_and_change_nothing() {
    let cluster = Cluster::single();
    cluster.put("/in/a", "old\n");
    std::fs::write(cluster.path("a"), "new\n").unwrap();
    for (command, cause) in [
        ("-cat /absent", "`/absent': No such file or directory"),
        ("-cat /in", "Is a directory"),
        ("-ls /in/b*", "No such file or directory"),
        ("-get /absent b", "No such file or directory"),
        ("-get /in/a .", "File exists"),
        ("-put absent /in", "`absent': No such file or directory"),
        ("-put a /in", "`/in/a': File exists"),
        ("-put a /absent/a", "No such file or directory"),
        ("-put a s3://bucket/a", "no object store is configured"),
        ("-D dfs.blocksize=1000 -put a /b", "block size"),
        ("-mkdir /in", "File exists"),
        ("-mkdir /x/y", "No such file or directory"),
        ("-mv /in /in/below", "into itself"),
        ("-rm /in", "Is a directory"),
        ("-rm -r /", "cannot be changed"),
        ("-rm -x /in", "Illegal option -x"),
        ("-frobnicate", "Unknown command"),
    ] {
        cluster.refused(&Vec::from_iter(["fs"].into_iter().chain(command.split(' '))), cause);
    }
    assert_eq!(
        (cluster.tree(), cluster.cat("/in/a")),
        ("/in\n/in/a\n".to_owned(), b"old\n".to_vec())
    );
    assert_eq!(std::fs::read(cluster.path("a")).unwrap(), b"new\n");
    assert!(!cluster.path("b").exists());
}

#[test]
fn an_interrupted_put_leaves_no_file_and_no_replica() {
    let cluster = Cluster::single();
    let mut put = cluster.spawn(&["fs", "-D", "dfs.blocksize=1m", "-put", "-", "/f"]);
    let mut input = put.stdin.take().unwrap();
    input.write_all(&random_bytes(2, 5 << 20)).unwrap();
    eventually("a replica", || cluster.datanode_files("replicas").pop());
    assert_eq!(cluster.tree(), "");
    kill_process(Pid::from_child(&put), Signal::INT).unwrap();
    refusal(put.wait_with_output().unwrap(), "interrupted");
    eventually("the replicas to go", || {
        cluster.datanode_files("replicas").is_empty().then_some(())
    });
    assert_eq!(cluster.tree(), "");
}
