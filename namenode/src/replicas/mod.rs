//! What the datanodes last said of themselves. Every namenode hears them, and none stores it.
//! Nothing here does I/O or reads a clock.

mod holders;
mod repair;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use kerf_protocol::datanode::{BLOCK_BYTES_MAX, Location};
use kerf_protocol::health::{DatanodeHealth, Heartbeat, Orders, Replica, Site};
use kerf_protocol::namenode::{Block, Datanode, LocatedBlock};
use kerf_protocol::{BlockId, Error, ErrorKind, NodeId, Result};
use rand::seq::SliceRandom;

use self::holders::{Holders, NODE_ID_MAX};
pub use self::repair::Repair;
use crate::namespace::Namespace;

pub const SILENCE_MAX: Duration = Duration::from_secs(3);
/// A datanode with less room takes no new block.
const FREE_BYTES_MIN: u64 = 2 * BLOCK_BYTES_MAX;

struct Known {
    datanode: Datanode,
    heard: Instant,
    site: Site,
    good_replicas: u64,
    orders: Orders,
}

impl Known {
    fn is_live(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.heard) < SILENCE_MAX
    }

    fn node(&self) -> NodeId {
        self.datanode.location.node
    }

    fn has_room(&self) -> bool {
        self.site.free_bytes >= FREE_BYTES_MIN
    }
}

#[derive(Default)]
pub struct Datanodes {
    known: BTreeMap<NodeId, Known>,
    good: Holders,
    damaged: HashMap<BlockId, Vec<NodeId>>,
}

impl Datanodes {
    pub fn hear(&mut self, beat: Heartbeat, state: &Namespace, now: Instant) -> Result<Orders> {
        let Heartbeat { datanode, site, full, replicas } = beat;
        let node = datanode.location.node;
        if node.0 > NODE_ID_MAX {
            return Err(Error::invalid(format!(
                "a datanode's number may be at most {NODE_ID_MAX}"
            )));
        }
        if full {
            // A follower that lags refuses too, and accepts the next report.
            if let Some((block, _)) = replicas.iter().find(|(block, _)| state.is_future(*block)) {
                return Err(Error::unavailable(format!(
                    "datanode {node} holds block {block}, which is newer than this namenode's \
                     metadata; if that lasts, the namenode's directory is old or lost"
                )));
            }
            let fresh = Known {
                datanode,
                heard: now,
                site: site.clone(),
                good_replicas: 0,
                orders: Orders::default(),
            };
            if self.known.insert(node, fresh).is_some() {
                self.good.forget_node(node);
                self.damaged.values_mut().for_each(|nodes| nodes.retain(|held| *held != node));
            }
        }
        let Some(known) = self.known.get_mut(&node).filter(|known| known.datanode == datanode)
        else {
            return Ok(Orders { report_fully: true, ..Orders::default() });
        };
        (known.heard, known.site) = (now, site);
        for (block, replica) in replicas {
            // A block that has a holder is not freed, and that is far quicker to look up.
            if self.good.of(block).next().is_none() && state.is_freed(block) {
                known.orders.delete.extend((replica != Replica::Gone).then_some(block));
                continue;
            }
            let is_good = replica == Replica::Good;
            if self.good.set(block, node, is_good) {
                known.good_replicas =
                    known.good_replicas.saturating_add_signed(if is_good { 1 } else { -1 });
            }
            if replica == Replica::Damaged || !self.damaged.is_empty() {
                let mut nodes = self.damaged.remove(&block).unwrap_or_default();
                nodes.retain(|held| *held != node);
                nodes.extend((replica == Replica::Damaged).then_some(node));
                self.damaged.extend((!nodes.is_empty()).then_some((block, nodes)));
            }
        }
        // If this reply is lost, the datanode reports fully and gets the same deletions again.
        Ok(std::mem::take(&mut known.orders))
    }

    /// Orders the replicas of a block deleted, once the namespace has let go of it.
    pub fn free(&mut self, block: BlockId) {
        let good = self.good.of(block).map(|node| (node, 1));
        for (node, counted) in
            good.chain(self.damaged.remove(&block).into_iter().flatten().map(|node| (node, 0)))
        {
            self.known.entry(node).and_modify(|known| {
                known.orders.delete.push(block);
                known.good_replicas -= counted;
            });
        }
        self.good.forget_block(block);
    }

    pub fn live(&self, now: Instant) -> Vec<Datanode> {
        self.known.values().filter(|known| known.is_live(now)).map(|known| known.datanode).collect()
    }

    pub fn health(&self, state: &Namespace, now: Instant) -> Vec<DatanodeHealth> {
        let health = |known: &Known| DatanodeHealth {
            node: known.node(),
            site: known.site.clone(),
            replicas: known.good_replicas,
            is_live: known.is_live(now),
            is_draining: state.is_draining(known.node()),
        };
        self.known.values().map(health).collect()
    }

    fn good_holders(&self, block: BlockId) -> impl Iterator<Item = &Known> + Clone {
        self.good.of(block).filter_map(|node| self.known.get(&node))
    }

    fn damaged_holders(&self, block: BlockId) -> impl Iterator<Item = &Known> {
        self.damaged.get(&block).into_iter().flatten().filter_map(|node| self.known.get(node))
    }

    /// Damaged replicas are the last resort: each may still give the frames that another cannot.
    pub fn locate(&self, block: Block, now: Instant) -> LocatedBlock {
        let if_live = |known: &Known| known.is_live(now).then_some(known.datanode.location);
        let mut holders: Vec<Location> = self.good_holders(block.id).filter_map(if_live).collect();
        let has_good = !holders.is_empty();
        holders.extend(self.damaged_holders(block.id).filter_map(if_live).filter(|_| !has_good));
        LocatedBlock { block, damaged: !has_good && !holders.is_empty(), holders }
    }

    /// Picks up to `wanted` datanodes, and at least two unless only one is wanted. The second is
    /// in another rack than the first, if there is one.
    pub fn place(
        &self,
        state: &Namespace,
        wanted: usize,
        near: Option<NodeId>,
        avoid: &[NodeId],
        now: Instant,
    ) -> Result<Vec<Location>> {
        let usable = |known: &&Known| {
            known.is_live(now) && !avoid.contains(&known.node()) && !state.is_draining(known.node())
        };
        let (mut roomy, full): (Vec<&Known>, Vec<&Known>) =
            self.known.values().filter(usable).partition(|known| known.has_room());
        let needed = wanted.clamp(1, 2);
        if roomy.len() < needed {
            let (kind, cause) = match full.len() {
                0 => (ErrorKind::Undersized, "start the others".to_owned()),
                count => (
                    ErrorKind::Io,
                    format!("the disks of {count} more are full or have failed; free some space"),
                ),
            };
            return Err(Error::new(
                kind,
                format!("a write needs {needed} datanode(s) and has {}: {cause}", roomy.len()),
            ));
        }
        roomy.shuffle(&mut rand::rng());
        roomy.sort_by_key(|known| Some(known.node()) != near);
        if let Some(elsewhere) =
            roomy.iter().position(|known| known.site.rack != roomy[0].site.rack)
        {
            roomy.swap(1, elsewhere);
        }
        Ok(roomy.iter().take(wanted.max(needed)).map(|known| known.datanode.location).collect())
    }
}
