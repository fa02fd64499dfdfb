//! Which datanodes hold a good replica of each block, in 16 bytes for most blocks.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use kerf_protocol::{BlockId, NodeId};

const NOBODY: u16 = u16::MAX;
pub const NODE_ID_MAX: u32 = NOBODY as u32 - 1;
/// One table would stall everything while it doubles, and need three times its room meanwhile.
const SHARDS: usize = 64;

#[derive(Default)]
struct Shard {
    first: HashMap<BlockId, [u16; 4], BuildHasherDefault<IdHasher>>,
    more: HashMap<BlockId, Vec<u16>>,
}

/// The namenode draws the ids, so nobody can choose them to collide.
#[derive(Default)]
struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u64((*byte).into()));
    }

    fn write_u64(&mut self, id: u64) {
        self.0 = (self.0 ^ id).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub struct Holders(Vec<Shard>);

impl Default for Holders {
    fn default() -> Self {
        Self(std::iter::repeat_with(Shard::default).take(SHARDS).collect())
    }
}

impl Holders {
    pub fn of(&self, block: BlockId) -> impl Iterator<Item = NodeId> + Clone {
        let shard = &self.0[block.0 as usize % SHARDS];
        let more = shard.more.get(&block).into_iter().flatten();
        let all = shard.first.get(&block).into_iter().flatten().chain(more);
        all.filter(|node| **node != NOBODY).map(|node| NodeId((*node).into()))
    }

    /// Returns whether that is a change.
    pub fn set(&mut self, block: BlockId, node: NodeId, holds: bool) -> bool {
        if self.of(block).any(|holder| holder == node) == holds {
            return false;
        }
        let (shard, node) = (&mut self.0[block.0 as usize % SHARDS], node.0 as u16);
        let (old, new) = if holds { (NOBODY, node) } else { (node, NOBODY) };
        let first = shard.first.entry(block).or_insert([NOBODY; 4]);
        match first
            .iter_mut()
            .chain(shard.more.get_mut(&block).into_iter().flatten())
            .find(|seat| **seat == old)
        {
            Some(seat) => *seat = new,
            None => shard.more.entry(block).or_default().push(new),
        }
        true
    }

    pub fn forget_block(&mut self, block: BlockId) {
        let shard = &mut self.0[block.0 as usize % SHARDS];
        shard.first.remove(&block);
        shard.more.remove(&block);
    }

    pub fn forget_node(&mut self, node: NodeId) {
        for Shard { first, more } in &mut self.0 {
            let seats = first.values_mut().flatten().chain(more.values_mut().flatten());
            seats.filter(|seat| u32::from(**seat) == node.0).for_each(|seat| *seat = NOBODY);
        }
    }
}
