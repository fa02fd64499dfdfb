//! The replicated state: files, records and leases. Nothing here does I/O or reads a clock.

mod retries;
#[cfg(test)]
mod tests;
mod transaction;
mod tree;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::ops::Bound;

use kerf_protocol::identity::Identity;
use kerf_protocol::namenode::{
    Block, LISTING_PAGE_ENTRIES, Operation, Outcome, Record, RequestId, Status,
};
use kerf_protocol::{BlockId, Error, ErrorKind, LeaseId, Path, Result};
use serde::{Deserialize, Serialize};

use self::retries::Retries;
use self::transaction::Transaction;
use self::tree::{Body, Entries, Inode, READ};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub user: Identity,
    /// Whether a node sent the call, for itself or for `user`.
    pub via_node: bool,
}

/// One entry of the Raft log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub caller: Caller,
    /// `None` for what a namenode proposes itself, which it never retries.
    pub id: Option<RequestId>,
    /// The leader's clock, so that every namenode stamps the same time.
    pub now_ms: u64,
    pub operations: Vec<Operation>,
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} operations by {}", self.operations.len(), self.caller.user.name)
    }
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

/// Block ids only rise. A block is in `references` from its allocation until the last file,
/// lease or pin lets go of it, and never again after that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespace {
    root: Inode,
    records: BTreeMap<String, Record>,
    leases: BTreeMap<LeaseId, Lease>,
    references: HashMap<BlockId, u32>,
    next_block: BlockId,
    /// Counts the transactions that succeeded.
    version: u64,
    retries: Retries,
}

impl Default for Namespace {
    fn default() -> Self {
        Self {
            root: Inode::new("kerf", 0, Body::Directory(Entries::new())),
            records: BTreeMap::new(),
            leases: BTreeMap::new(),
            references: HashMap::new(),
            next_block: BlockId(1),
            version: 0,
            retries: Retries::default(),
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

    pub fn status(&self, user: &Identity, path: Path) -> Result<Status> {
        Ok(self.root.get(user, &path)?.status(path))
    }

    pub fn list(&self, user: &Identity, path: &Path, after: Option<&str>) -> Result<Vec<Status>> {
        let directory = self.root.get(user, path)?;
        let entries = directory.entries().ok_or_else(|| Error::not_directory(path))?;
        directory.permit(user, READ, path)?;
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let page = entries.range::<str, _>((start, Bound::Unbounded)).take(LISTING_PAGE_ENTRIES);
        page.map(|(name, inode)| Ok(inode.status(path.child(name)?))).collect()
    }

    pub fn blocks(&self, user: &Identity, path: &Path) -> Result<&[Block]> {
        let inode = self.root.get(user, path)?;
        inode.permit(user, READ, path)?;
        match &inode.body {
            Body::File(content) => Ok(&content.blocks),
            Body::Directory(_) => Err(Error::is_directory(path)),
        }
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
                "the cluster heard nothing from this work for a minute and gave it up; run it again",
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
        !self.is_future(block) && !self.references.contains_key(&block)
    }
}
