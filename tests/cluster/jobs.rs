use std::collections::BTreeMap;

use rand::prelude::*;

use crate::harness::{Cluster, succeeded, text};

const LOG: &str = "1\t/item?id=7\t-\n2\t/\t/item?id=9\n3\t/item?id=12\t-\n4\t/item?id=7\tcafé\n";

fn words(command: &str) -> Vec<&str> {
    command.split(' ').collect()
}

#[test]
fn clean_and_count_give_the_same_for_files_as_people_save_them() {
    let cluster = Cluster::single();
    let variants = [
        LOG.to_owned(),
        LOG.replace('\n', "\r\n"),
        LOG.replace('\n', "\r"),
        LOG.replace('\n', "\n\n"),
        LOG.trim_end().to_owned(),
        format!("\u{feff}{LOG}"),
    ];
    for (number, variant) in variants.iter().enumerate() {
        cluster.put("/in/log", variant);
        cluster.ok(&words(&format!(
            "job clean --input /in --output /out/{number} --field 2 --contains ?id="
        )));
        assert_eq!(
            text(cluster.cat(&format!("/out/{number}/*"))),
            LOG.replace("2\t/\t/item?id=9\n", ""),
            "{variant:?}"
        );
        assert_eq!(
            cluster.ok(&words(r"job count --input /in --key-regex id=(\d+)")),
            "7\t2\n12\t1\n9\t1\n",
            "{variant:?}"
        );
        assert_eq!(
            cluster.ok(&words("job count --input /in --field 1 --top 2")),
            "1\t1\n2\t1\n",
            "{variant:?}"
        );
    }
}

#[test]
fn bytes_that_are_not_text_are_kept_and_short_lines_are_reported() {
    let cluster = Cluster::single();
    cluster.put("/in/log", b"a,\xE9t\xE9\nb,\xE8t\xE9\nshort\nc,\\N\n");
    cluster.put("/in/_SUCCESS", "not data\n");
    cluster.ok(&words("job clean --input /in/* --input /in/log --output /out --regex ^[ac],"));
    assert_eq!(cluster.cat("/out/part-*"), b"a,\xE9t\xE9\nc,\\N\n");
    let counted = succeeded(cluster.run(&words("job count --input /in --field 2 --delimiter ,")));
    assert_eq!(counted.stdout, b"\\N\t1\n\xE8t\xE9\t1\n\xE9t\xE9\t1\n");
    assert!(text(counted.stderr).contains("the line at byte 12 of /in/log ends before field_2"));

    cluster.ok(&words("job count --input /in --key-regex nothing --output /none"));
    assert_eq!(cluster.ok(&words("fs -ls -C /none")), "/none/_SUCCESS\n/none/part-00000\n");
}

#[test]
fn mistakes_get_one_line_and_leave_nothing() {
    let cluster = Cluster::single();
    cluster.put("/in/log", LOG);
    cluster.put("/packed/log.gz", b"\x1f\x8b");
    cluster.put("/wide/log", b"\xFF\xFEa\0\n\0");
    let (tree, replicas) = (cluster.tree(), cluster.datanode_files("replicas"));
    for (command, cause) in [
        (
            "clean --input /absent --output /new/out --contains a",
            "`/absent': No such file or directory",
        ),
        ("clean --input /in --output /packed --contains a", "`/packed': File exists; remove it"),
        ("count --input /in --output /in/log --field 1", "File exists"),
        ("clean --input /in --output /new/out --regex (a", "`(a' is not a valid regex"),
        ("count --input /in --key-regex [a", "is not a valid regex"),
        ("count --input /in --field 0", "fields count from 1"),
        ("clean --input /packed --output /new/out --contains a", "does not unpack"),
        ("clean --input /wide --output /new/out --contains a", "UTF-16"),
        ("show job_1_1", "there is no job_"),
    ] {
        cluster.refused(&words(&format!("job {command}")), cause);
    }
    assert_eq!((cluster.tree(), cluster.datanode_files("replicas")), (tree, replicas));
    assert!(cluster.ok(&words("job list")).lines().all(|job| job.contains("failed")));
}

/// Lines of any length fall across frames, blocks and tasks.
#[test]
fn each_line_is_read_once_and_in_order_on_one_node_and_on_three() {
    for (seed, cluster) in [(1, Cluster::single as fn() -> Cluster), (2, Cluster::replicated)] {
        let (cluster, mut rng) = (cluster(), SmallRng::seed_from_u64(seed));
        let (mut kept, mut counts) = (String::new(), BTreeMap::new());
        for file in 0..3 {
            let mut log = String::new();
            while log.len() < 5 << 20 {
                let longest = if rng.random_ratio(1, 3000) { 2_500_000 } else { 600 };
                let key = rng.random_range(0..5);
                let line =
                    format!("{}\tk{key}\t{}", log.len(), "x".repeat(rng.random_range(0..longest)));
                log.extend([&line, *["\n", "\r\n"].choose(&mut rng).unwrap()]);
                kept.extend([&line, "\n"].into_iter().filter(|_| key == 3));
                *counts.entry(key).or_insert(0) += 1;
            }
            cluster.put(&format!("/in/{file}"), log.trim_end_matches(['\r', '\n']));
        }
        cluster.ok(&words("job clean --input /in --output /out --contains k3"));
        assert!(text(cluster.cat("/out/*")) == kept, "seed {seed}");
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, count)| -count);
        let want: String = counts.iter().map(|(key, count)| format!("k{key}\t{count}\n")).collect();
        assert_eq!(cluster.ok(&words("job count --input /in --field 2")), want, "seed {seed}");
    }
}
