//! Who is alive and who holds what. None of it is stored: datanodes tell every namenode.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use kerf_protocol::datanode::{BLOCK_BYTES_MAX, Location};
use kerf_protocol::namenode::{Datanode, Heartbeat, Orders};
use kerf_protocol::{BlockId, Error, ErrorKind, NodeId, Result};
use rand::seq::SliceRandom;

use crate::namespace::Namespace;

/// A datanode that is silent for this long counts as dead.
pub const SILENCE_MAX: Duration = Duration::from_secs(3);
/// A datanode with less room takes no new block.
const FREE_BYTES_MIN: u64 = 2 * BLOCK_BYTES_MAX;

struct Known {
    datanode: Datanode,
    heard: Instant,
    free_bytes: u64,
    to_delete: Vec<BlockId>,
}

impl Known {
    fn is_live(&self, now: Instant) -> bool {
        now.duration_since(self.heard) < SILENCE_MAX
    }
}

#[derive(Default)]
pub struct Datanodes {
    known: BTreeMap<NodeId, Known>,
    holders: HashMap<BlockId, Vec<NodeId>>,
}

impl Datanodes {
    pub fn hear(&mut self, beat: Heartbeat, state: &Namespace, now: Instant) -> Result<Orders> {
        let Heartbeat { datanode, free_bytes, full, stored } = beat;
        let node = datanode.location.node;
        if full {
            // A follower that lags refuses too, and accepts the next report.
            if let Some(block) = stored.iter().find(|block| state.is_future(**block)) {
                return Err(Error::unavailable(format!(
                    "datanode {node} holds block {block}, which is newer than this namenode's \
                     metadata; if that lasts, the namenode's directory is old or lost"
                )));
            }
            if self.known.contains_key(&node) {
                self.holders.values_mut().for_each(|nodes| nodes.retain(|held| *held != node));
            }
            self.known.insert(node, Known { datanode, heard: now, free_bytes, to_delete: vec![] });
        }
        let Some(known) = self.known.get_mut(&node).filter(|known| known.datanode == datanode)
        else {
            return Ok(Orders { report_fully: true, delete: Vec::new() });
        };
        (known.heard, known.free_bytes) = (now, free_bytes);
        for block in stored {
            if state.is_freed(block) {
                known.to_delete.push(block);
                continue;
            }
            let holders = self.holders.entry(block).or_default();
            if !holders.contains(&node) {
                holders.push(node);
            }
        }
        // If this reply is lost, the datanode reports fully and gets the same orders again.
        Ok(Orders { report_fully: false, delete: std::mem::take(&mut known.to_delete) })
    }

    /// Orders the replicas of a block deleted, once the namespace has let go of it.
    pub fn free(&mut self, block: BlockId) {
        for node in self.holders.remove(&block).unwrap_or_default() {
            self.known.entry(node).and_modify(|known| known.to_delete.push(block));
        }
    }

    pub fn live(&self, now: Instant) -> Vec<Datanode> {
        self.known.values().filter(|known| known.is_live(now)).map(|known| known.datanode).collect()
    }

    pub fn locate(&self, block: BlockId, now: Instant) -> Vec<Location> {
        let holders = self.holders.get(&block).into_iter().flatten();
        let live =
            holders.filter_map(|node| self.known.get(node)).filter(|known| known.is_live(now));
        live.map(|known| known.datanode.location).collect()
    }

    /// Picks up to `wanted` datanodes, and at least two unless only one is wanted.
    pub fn place(
        &self,
        wanted: usize,
        near: Option<NodeId>,
        avoid: &[NodeId],
        now: Instant,
    ) -> Result<Vec<Location>> {
        let usable =
            |known: &&Known| known.is_live(now) && !avoid.contains(&known.datanode.location.node);
        let (mut roomy, full): (Vec<&Known>, Vec<&Known>) = self
            .known
            .values()
            .filter(usable)
            .partition(|known| known.free_bytes >= FREE_BYTES_MIN);
        let needed = wanted.clamp(1, 2);
        if roomy.len() < needed {
            let (kind, cause) = match full.len() {
                0 => (ErrorKind::Undersized, "start the others".to_owned()),
                count => {
                    (ErrorKind::Io, format!("the disks of {count} more are full; free some space"))
                }
            };
            let usable = roomy.len();
            let message = format!("a write needs {needed} datanode(s) and has {usable}: {cause}");
            return Err(Error::new(kind, message));
        }
        roomy.shuffle(&mut rand::rng());
        roomy.sort_by_key(|known| Some(known.datanode.location.node) != near);
        Ok(roomy.iter().take(wanted.max(needed)).map(|known| known.datanode.location).collect())
    }
}

#[cfg(test)]
mod tests {
    use kerf_protocol::LeaseId;
    use kerf_protocol::identity::{Identity, Role};
    use kerf_protocol::namenode::Operation::{AllocateBlock, OpenLease, ReleaseLease};

    use super::*;
    use crate::namespace::{Caller, Command};

    /// Block 1 is freed, and block 2 is live.
    fn namespace() -> Namespace {
        let (old, new) = (LeaseId(1), LeaseId(2));
        let operations = vec![
            OpenLease(old),
            AllocateBlock(old),
            ReleaseLease(old),
            OpenLease(new),
            AllocateBlock(new),
        ];
        let caller = Caller { user: Identity::new("ops", Role::Admin), via_node: false };
        let mut state = Namespace::default();
        state.apply(Command { caller, id: None, now_ms: 0, operations }, &mut Vec::new()).unwrap();
        state
    }

    fn beat(node: u32, full: bool, stored: &[u64]) -> Heartbeat {
        let location = Location { node: NodeId(node), address: ([127, 0, 0, 1], 1).into() };
        let stored = stored.iter().copied().map(BlockId).collect();
        Heartbeat {
            datanode: Datanode { location, incarnation: 1 },
            free_bytes: 1 << 40,
            full,
            stored,
        }
    }

    #[test]
    fn orphans_are_deleted_but_blocks_from_the_future_stop_the_datanode() {
        let (state, now, mut nodes) = (namespace(), Instant::now(), Datanodes::default());
        assert!(nodes.hear(beat(1, false, &[2]), &state, now).unwrap().report_fully);
        assert!(nodes.hear(beat(1, true, &[1, 2, 3]), &state, now).is_err());
        assert!(nodes.live(now).is_empty());
        assert_eq!(nodes.hear(beat(1, true, &[1, 2]), &state, now).unwrap().delete, [BlockId(1)]);
        assert_eq!(nodes.locate(BlockId(2), now).len(), 1);
        assert!(nodes.locate(BlockId(2), now + SILENCE_MAX).is_empty());
        nodes.free(BlockId(2));
        assert_eq!(nodes.hear(beat(1, false, &[]), &state, now).unwrap().delete, [BlockId(2)]);
    }

    #[test]
    fn a_replicated_write_never_settles_for_one_datanode() {
        let (state, now, mut nodes) = (namespace(), Instant::now(), Datanodes::default());
        for node in 1..=2 {
            nodes.hear(beat(node, true, &[]), &state, now).unwrap();
        }
        nodes.hear(Heartbeat { free_bytes: 0, ..beat(3, true, &[]) }, &state, now).unwrap();
        let placed = nodes.place(3, Some(NodeId(2)), &[], now).unwrap();
        assert_eq!(placed.iter().map(|at| at.node.0).collect::<Vec<_>>(), [2, 1]);
        assert!(nodes.place(3, None, &[NodeId(1)], now).unwrap_err().message.contains("full"));
        assert_eq!(nodes.place(1, None, &[NodeId(1)], now).unwrap().len(), 1);
    }
}
