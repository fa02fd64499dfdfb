//! The replicated state: files, records and leases. Nothing here does I/O, and no
//! transaction reads a clock.

mod access;
mod retries;
#[cfg(test)]
mod tests;
mod transaction;
mod trash;
mod tree;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use kerf_protocol::identity::Identity;
use kerf_protocol::namenode::{
    Block, Content, LISTING_PAGE_ENTRIES, Operation, Outcome, Record, RequestId, Status, Usage,
};
use kerf_protocol::{BlockId, Error, ErrorKind, LeaseId, NodeId, Path, Result};
use serde::{Deserialize, Serialize};

use self::access::{Owners, READ, View};
use self::retries::Retries;
use self::transaction::Transaction;
use self::tree::{Body, Inode};
use crate::sorted::SortedMap;

const DEFAULT_GROUP: &str = "supergroup";
/// More ids and versions than a cluster can use up between a backup and its restore.
const RESTORE_GAP: u64 = 1 << 40;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub user: Identity,
    /// Whether a node sent the call, for itself or for `user`.
    pub via_node: bool,
}

/// One transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub caller: Caller,
    /// `None` for what a namenode proposes itself, which it never retries.
    pub id: Option<RequestId>,
    /// The leader's clock, so that every namenode stamps the same time.
    pub now_ms: u64,
    pub operations: Vec<Operation>,
}

/// Keeps blocks alive that no file holds: those still being written, and those being read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    owner: String,
    unfiled: BTreeSet<BlockId>,
    pub pins: Vec<Pin>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    pub path: Path,
    pub files: Option<Vec<(Path, Vec<Block>)>>,
}

impl Pin {
    fn blocks(&self) -> impl Iterator<Item = BlockId> {
        self.files.iter().flatten().flat_map(|(_, blocks)| blocks).map(|block| block.id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockState {
    references: u32,
    /// 0 until a file takes the block.
    pub replication: u8,
    /// Rounded up.
    pub mebibytes: u8,
}

/// Block ids only rise. A block is in `blocks` from its allocation until the last file, lease or
/// pin lets go of it, and never again after that. A clone shares the tree and the blocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    root: Inode,
    owners: Owners,
    records: BTreeMap<String, Record>,
    leases: BTreeMap<LeaseId, Lease>,
    /// The file that each lease has open, where it is now.
    writers: BTreeMap<LeaseId, Path>,
    blocks: SortedMap<BlockId, BlockState>,
    next_block: BlockId,
    draining: BTreeMap<NodeId, ()>,
    /// Counts the transactions that succeeded.
    version: u64,
    retries: Retries,
}

impl Default for Namespace {
    fn default() -> Self {
        let (mut owners, (records, leases, writers, blocks, draining, retries)) =
            (Owners::default(), Default::default());
        let root = Inode::new(
            owners.id("kerf", DEFAULT_GROUP).expect("it is the first"),
            0,
            Body::directory(),
        );
        Self {
            root,
            owners,
            records,
            leases,
            writers,
            blocks,
            next_block: BlockId(1),
            draining,
            version: 0,
            retries,
        }
    }
}

impl Namespace {
    /// Runs a command, unless it ran before. Adds the blocks that it frees to `freed`.
    pub fn apply(&mut self, command: Command, freed: &mut Vec<BlockId>) -> Result<Outcome> {
        let Command { caller, id, now_ms, operations } = command;
        if let Some(earlier) = id.and_then(|id| self.retries.recall(&caller.user.name, id)) {
            return earlier;
        }
        let result = Transaction::run(self, &caller, now_ms, operations, freed);
        if let Some(id) = id {
            self.retries.remember(&caller.user.name, id, now_ms, result.clone());
        }
        result
    }

    /// Makes all that came after this state count as deleted, so that no id of it returns.
    pub fn disown_its_future(&mut self) {
        // By the clock, so that a second restore of one backup also skips what the first began.
        let beyond = |last: u64| (last + RESTORE_GAP).max(kerf_protocol::now_ms() << 12);
        (self.next_block, self.version) =
            (BlockId(beyond(self.next_block.0)), beyond(self.version));
    }

    fn view<'a>(&'a self, user: &'a Identity) -> View<'a> {
        View { root: &self.root, owners: &self.owners, user }
    }

    pub fn status(&self, user: &Identity, path: Path) -> Result<Status> {
        let view = self.view(user);
        Ok(view.status(view.get(&path)?, path))
    }

    pub fn usage(&self, user: &Identity, path: &Path) -> Result<Usage> {
        let (view, inode) = (self.view(user), self.view(user).get(path)?);
        inode.entries().map_or(Ok(()), |_| view.permit(inode, READ, path)).map(|()| inode.usage())
    }

    pub fn list(&self, user: &Identity, path: &Path, after: Option<&str>) -> Result<Vec<Status>> {
        let (view, directory) = (self.view(user), self.view(user).get(path)?);
        let entries = directory.entries().ok_or_else(|| Error::not_directory(path))?;
        view.permit(directory, READ, path)?;
        let page = entries.after(after).take(LISTING_PAGE_ENTRIES);
        page.map(|(name, inode)| Ok(view.status(inode, path.child(name)?))).collect()
    }

    pub fn content<'a>(&'a self, user: &'a Identity, path: &Path) -> Result<Cow<'a, Content>> {
        let (view, inode) = (self.view(user), self.view(user).get(path)?);
        view.permit(inode, READ, path)?;
        inode.content().ok_or_else(|| Error::is_directory(path))
    }

    pub fn block(&self, block: BlockId) -> Option<BlockState> {
        self.blocks.get(&block).copied()
    }

    pub fn blocks_after(
        &self,
        block: Option<BlockId>,
    ) -> impl Iterator<Item = &(BlockId, BlockState)> {
        self.blocks.after(block.as_ref())
    }

    pub fn is_draining(&self, node: NodeId) -> bool {
        self.draining.contains_key(&node)
    }

    pub fn is_writer(&self, lease: LeaseId) -> bool {
        self.writers.contains_key(&lease)
    }

    pub fn records(&self, caller: &Caller, prefix: &str) -> impl Iterator<Item = &Record> {
        let from_prefix = self.records.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from_prefix
            .map(|(_, record)| record)
            .take_while(move |record| record.key.starts_with(prefix))
            .filter(|record| !record.private || caller.user.owns(&record.owner))
    }

    pub fn lease(&self, user: &Identity, id: LeaseId) -> Result<&Lease> {
        match self.leases.get(&id) {
            Some(lease) if user.owns(&lease.owner) => Ok(lease),
            Some(_) => Err(Error::denied("the lease is another user's")),
            None => Err(Error::new(
                ErrorKind::NotFound,
                "the cluster heard nothing from this work for too long, and gave it up; run it again",
            )),
        }
    }

    pub fn lease_ids(&self) -> impl Iterator<Item = LeaseId> {
        self.leases.keys().copied()
    }

    /// Whether this state has yet to see the block's allocation.
    pub fn is_future(&self, block: BlockId) -> bool {
        block >= self.next_block
    }

    /// True on any namenode means true for ever: applied state is committed, and ids never return.
    pub fn is_freed(&self, block: BlockId) -> bool {
        !self.is_future(block) && self.block(block).is_none()
    }
}
