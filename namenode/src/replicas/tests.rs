use std::collections::BTreeSet;

use kerf_protocol::namenode::{Attribute, Operation};
use rand::prelude::*;

use super::*;
use crate::simulation::Simulation;

const DELAY: Duration = Duration::from_secs(30);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A file for each list of holders. The namenode has been up for long.
fn cluster(
    nodes: usize,
    racks: usize,
    replication: u8,
    files: &[&[usize]],
) -> (Simulation, Vec<BlockId>) {
    let mut cluster = Simulation::new(nodes, racks, DELAY);
    cluster.run_for(DELAY).unwrap();
    let create = |(number, holders): (usize, &&[usize])| {
        let block = cluster.create(format!("/{number}").parse().unwrap(), replication).unwrap();
        holders.iter().for_each(|node| cluster.set_replica(*node, block, Replica::Good));
        block
    };
    let blocks = files.iter().enumerate().map(create).collect();
    (cluster, blocks)
}

#[test]
fn a_restart_starts_no_copying_and_a_loss_does_with_the_fewest_copies_first() {
    let mut files: Vec<&[usize]> = vec![&[0, 2, 3]; 6];
    files.extend([&[0, 1, 4][..]; 2]);
    files.extend([&[1, 4, 5][..], &[2, 3, 5], &[1, 4, 5], &[1, 4, 5]]);
    let (mut cluster, blocks) = cluster(6, 1, 3, &files);
    cluster.run_for(seconds(20)).unwrap();
    cluster.copied.clear();
    let holders: Vec<_> = blocks.iter().map(|block| cluster.holders(*block)).collect();
    cluster.nodes[0].is_down = true;
    cluster.run_for(seconds(25)).unwrap();
    assert_eq!(
        cluster.repair.census.under_replicated as usize,
        holders.iter().filter(|nodes| nodes.contains(&0)).count()
    );
    cluster.nodes[0].is_down = false;
    cluster.run_for(seconds(20)).unwrap();
    assert_eq!(cluster.copied, []);

    let lost_at = cluster.elapsed;
    (cluster.nodes[0].is_down, cluster.nodes[1].is_down) = (true, true);
    let endangered: Vec<BlockId> =
        blocks.iter().copied().filter(|block| cluster.holders(*block).len() == 1).collect();
    cluster.run_for(seconds(60)).unwrap();
    let first = cluster.copied[0].1;
    assert!(first - lost_at < seconds(35) && !endangered.is_empty());
    assert!(endangered.iter().all(|block| cluster.copied.contains(&(*block, first))));
    assert!(cluster.copied.iter().filter(|(_, at)| *at == first).count() <= 8, "throttled");
    assert!(blocks.iter().all(|block| cluster.holders(*block).len() == 3));
}

#[test]
fn a_namenode_that_has_just_started_orders_nothing() {
    let mut cluster = Simulation::new(4, 1, DELAY);
    let block = cluster.create("/f".parse().unwrap(), 3).unwrap();
    (0..3).for_each(|node| cluster.set_replica(node, block, Replica::Good));
    (cluster.nodes[0].is_down, cluster.nodes[1].is_down) = (true, true);
    cluster.run_for(DELAY - seconds(1)).unwrap();
    assert_eq!(cluster.copied, []);
}

#[test]
fn a_damaged_replica_stays_until_good_ones_replace_it() {
    let (mut cluster, blocks) = cluster(5, 1, 2, &[&[0, 1], &[2]]);
    cluster.set_replica(0, blocks[0], Replica::Damaged);
    cluster.set_replica(2, blocks[1], Replica::Damaged);
    cluster.run_for(seconds(10)).unwrap();
    assert_eq!(cluster.holders(blocks[0]).len(), 2);
    assert_ne!(cluster.nodes[0].replicas.get(&blocks[0]), Some(&Replica::Damaged));
    assert_eq!(cluster.nodes[2].replicas[&blocks[1]], Replica::Damaged);
    assert_eq!(cluster.repair.census.missing, 1);
    assert!(cluster.datanodes.locate(Block { id: blocks[1], bytes: 1 }, cluster.now()).damaged);
}

#[test]
fn replicas_end_in_two_racks_and_off_a_draining_node() {
    let (mut cluster, blocks) = cluster(6, 2, 2, &[&[0, 2], &[0, 1, 2, 3, 4, 5], &[1, 0]]);
    cluster.transact(vec![Operation::Drain(NodeId(1), true)]).unwrap();
    cluster.run_for(seconds(20)).unwrap();
    for block in blocks {
        assert_eq!(
            Vec::from_iter(
                cluster.holders(block).iter().map(|node| node % 2).collect::<BTreeSet<_>>()
            ),
            [0, 1]
        );
        assert_eq!(cluster.holders(block).len(), 2);
    }
    assert!(cluster.nodes[1].replicas.is_empty());
    for _ in 0..50 {
        let placed = cluster
            .datanodes
            .place(&cluster.state, 2, Some(NodeId(4)), &[NodeId(3)], cluster.now())
            .unwrap();
        assert_eq!([placed[0].node, placed[1].node], [NodeId(4), NodeId(5)]);
    }
}

#[test]
fn an_empty_node_gets_its_share_and_then_nothing_moves() {
    let (mut cluster, blocks) = cluster(4, 1, 3, &[&[0, 1, 2][..]; 200]);
    cluster.run_for(seconds(300)).unwrap();
    let (loads, moves) = (
        Vec::from_iter(cluster.nodes.iter().map(|node| node.replicas.len())),
        cluster.copied.len(),
    );
    assert!(
        loads.iter().all(|load| (120..=165).contains(load)) && moves <= 160,
        "{loads:?} after {moves}"
    );
    assert!(blocks.iter().all(|block| cluster.holders(*block).len() == 3));
    cluster.run_for(seconds(60)).unwrap();
    assert_eq!(cluster.copied.len(), moves);
}

#[test]
fn a_datanode_with_blocks_from_the_future_is_refused_and_orphans_are_deleted() {
    let (mut cluster, blocks) = cluster(3, 1, 3, &[&[0, 1, 2]]);
    cluster.nodes[0].is_down = true;
    cluster
        .transact(vec![Operation::Delete {
            path: "/0".parse().unwrap(),
            recursive: false,
            missing_ok: false,
        }])
        .unwrap();
    cluster.run_for(seconds(60)).unwrap();
    assert_eq!(cluster.nodes[0].replicas.len(), 1);
    cluster.nodes[0].is_down = false;
    cluster.run_for(seconds(2)).unwrap();
    assert!(cluster.holders(blocks[0]).is_empty());

    let mut old = Simulation::new(1, 1, DELAY);
    old.set_replica(0, BlockId(9), Replica::Good);
    assert!(old.heartbeats().unwrap_err().message.contains("newer than this namenode's metadata"));
    assert_eq!(old.nodes[0].replicas.len(), 1);
}

#[test]
fn after_any_mishaps_each_block_ends_with_its_replication() {
    for seed in 0..20 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (mut cluster, blocks) = cluster(8, 1 + seed as usize % 3, 3, &[&[0, 1, 2][..]; 20]);
        let mut wanted = [3; 20];
        for _ in 0..30 {
            let (node, file) = (rng.random_range(0..8), rng.random_range(0..20));
            let holders = cluster.holders(blocks[file]);
            match rng.random_range(0..4) {
                0 => cluster.nodes[node].is_down ^= true,
                1 if holders.len() > 1 && holders.contains(&node) => {
                    cluster.set_replica(node, blocks[file], Replica::Damaged)
                }
                2 => {
                    wanted[file] = rng.random_range(1..=6);
                    let change = Operation::Change(
                        format!("/{file}").parse().unwrap(),
                        Attribute::Replication(wanted[file]),
                    );
                    cluster.transact(vec![change]).unwrap();
                }
                _ => cluster.run_for(seconds(rng.random_range(0..40))).unwrap(),
            }
        }
        cluster.nodes.iter_mut().for_each(|node| node.is_down = false);
        cluster.run_for(seconds(120)).unwrap();
        assert!(
            blocks.iter().map(|block| cluster.holders(*block).len() as u8).eq(wanted),
            "seed {seed}"
        );
        assert_eq!(cluster.repair.chores(), 0, "seed {seed}");
    }
}
