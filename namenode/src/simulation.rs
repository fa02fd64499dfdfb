//! A namenode's state among datanodes that exist only as numbers, under a clock of its own. It
//! serves the tests of repair, and the measurements at a scale that no one machine can run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kerf_protocol::datanode::Location;
use kerf_protocol::health::{Chore, Heartbeat, Replica, Site};
use kerf_protocol::identity::{Identity, Role};
use kerf_protocol::namenode::{Block, Content, Datanode, Operation, Outcome};
use kerf_protocol::{BlockId, LeaseId, NodeId, Path, Result};

use crate::namespace::{Caller, Command, Namespace};
use crate::replicas::{Datanodes, Repair};
use crate::upkeep::{SWEEP_BLOCKS_PER_TICK, TICK};

const LEASE: LeaseId = LeaseId(1);
const CAPACITY_BYTES: u64 = 1 << 44;
const BLOCK_BYTES: u64 = 128 << 20;

#[derive(Default)]
pub struct Node {
    pub rack: String,
    pub is_down: bool,
    pub replicas: BTreeMap<BlockId, Replica>,
    news: Vec<(BlockId, Replica)>,
    has_reported: bool,
}

pub struct Simulation {
    pub(crate) state: Namespace,
    pub nodes: Vec<Node>,
    /// Each block that was copied, in order, and when.
    pub copied: Vec<(BlockId, Duration)>,
    pub(crate) datanodes: Datanodes,
    pub(crate) repair: Repair,
    started: Instant,
    pub elapsed: Duration,
}

impl Simulation {
    pub fn new(nodes: usize, racks: usize, repair_delay: Duration) -> Self {
        let started = Instant::now();
        Self {
            state: Namespace::default(),
            nodes: (0..nodes)
                .map(|node| Node { rack: format!("/{}", node % racks), ..Node::default() })
                .collect(),
            copied: Vec::new(),
            datanodes: Datanodes::default(),
            repair: Repair::new(repair_delay, started),
            started,
            elapsed: Duration::ZERO,
        }
    }

    pub fn backup(&self) -> crate::Backup {
        crate::Backup(self.state.clone())
    }

    pub fn now(&self) -> Instant {
        self.started + self.elapsed
    }

    pub fn transact(&mut self, operations: Vec<Operation>) -> Result<Outcome> {
        let caller = Caller { user: Identity::new("etl", Role::Admin), via_node: false };
        let mut freed = Vec::new();
        let outcome = self.state.apply(
            Command { caller, id: None, now_ms: kerf_protocol::now_ms(), operations },
            &mut freed,
        );
        freed.into_iter().for_each(|block| self.datanodes.free(block));
        outcome
    }

    /// Makes a file of one block, which no node holds yet.
    pub fn create(&mut self, path: Path, replication: u8) -> Result<BlockId> {
        let id = self
            .transact(vec![Operation::OpenLease(LEASE), Operation::AllocateBlock(LEASE)])?
            .allocated[0];
        let content = Content { replication, blocks: vec![Block { id, bytes: BLOCK_BYTES }] };
        self.transact(vec![Operation::CreateFile { path, lease: LEASE, content, overwrite: false }])
            .map(|_| id)
    }

    pub fn set_replica(&mut self, node: usize, block: BlockId, replica: Replica) {
        let Node { replicas, news, has_reported, .. } = &mut self.nodes[node];
        _ = if replica == Replica::Gone {
            replicas.remove(&block)
        } else {
            replicas.insert(block, replica)
        };
        news.extend(has_reported.then_some((block, replica)));
    }

    /// The nodes that are up and hold a good replica.
    #[cfg(test)]
    pub fn holders(&self, block: BlockId) -> std::collections::BTreeSet<usize> {
        (0..self.nodes.len()).filter(|node| self.holds(*node, block)).collect()
    }

    fn holds(&self, node: usize, block: BlockId) -> bool {
        !self.nodes[node].is_down && self.nodes[node].replicas.get(&block) == Some(&Replica::Good)
    }

    /// Every node that is up reports, and carries out its orders.
    pub fn heartbeats(&mut self) -> Result<()> {
        for number in 0..self.nodes.len() {
            let (now, node) = (self.now(), &mut self.nodes[number]);
            if node.is_down {
                continue;
            }
            let location =
                Location { node: NodeId(number as u32), address: ([127, 0, 0, 1], 1).into() };
            let used_bytes = node.replicas.len() as u64 * BLOCK_BYTES;
            let site = Site {
                rack: node.rack.clone(),
                capacity_bytes: CAPACITY_BYTES,
                free_bytes: CAPACITY_BYTES - used_bytes,
                used_bytes,
                failed_disks: 0,
            };
            let full = !std::mem::replace(&mut node.has_reported, true);
            let replicas = if full {
                node.replicas.clone().into_iter().collect()
            } else {
                std::mem::take(&mut node.news)
            };
            let beat =
                Heartbeat { datanode: Datanode { location, incarnation: 0 }, site, full, replicas };
            let orders = self.datanodes.hear(beat, &self.state, now)?;
            orders
                .delete
                .into_iter()
                .for_each(|block| self.set_replica(number, block, Replica::Gone));
            for (block, chore) in orders.chores {
                let is_good = |at: &Location| self.holds(at.node.0 as usize, block);
                match chore {
                    Chore::Copy(sources) if sources.iter().any(is_good) => {
                        self.set_replica(number, block, Replica::Good);
                        self.copied.push((block, self.elapsed));
                    }
                    Chore::Trim(keepers) if keepers.iter().all(is_good) => {
                        self.set_replica(number, block, Replica::Gone)
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// What the leader does in one tick.
    pub fn plan(&mut self) {
        self.elapsed += TICK;
        let now = self.now();
        self.repair.dispatch(&mut self.datanodes, &self.state, now);
        self.repair.sweep(&self.datanodes, &self.state, SWEEP_BLOCKS_PER_TICK, now);
    }

    pub fn run_for(&mut self, duration: Duration) -> Result<()> {
        (0..duration.as_millis() / TICK.as_millis())
            .try_for_each(|_| self.heartbeats().map(|()| self.plan()))
    }
}
