//! Runs operations in order, and undoes them all if one fails.

mod files;
mod names;

use kerf_protocol::identity::Role;
use kerf_protocol::namenode::{Block, Operation, Outcome, RECORD_BYTES_MAX, Record};
use kerf_protocol::{BlockId, Error, ErrorKind, LeaseId, NodeId, Path, Result};

use super::access::View;
use super::tree::Inode;
use super::{BlockState, Caller, Lease, Namespace, Pin};

/// What takes back one change.
enum Undo {
    /// Put this at the path (or nothing), and give its parent this time.
    Entry(Path, Option<Inode>, Option<u64>),
    Writer(LeaseId, Option<Path>),
    Drain(NodeId, bool),
    Record(String, Option<Record>),
    Lease(LeaseId, Option<Lease>),
    Allocation(LeaseId, BlockId),
    Filing(LeaseId, BlockId),
    Pin(LeaseId),
}

pub struct Transaction<'a> {
    state: &'a mut Namespace,
    caller: &'a Caller,
    now_ms: u64,
    undo: Vec<Undo>,
    outcome: Outcome,
    /// Changes to the table of blocks, which wait for success.
    replicated: Vec<(Block, u8)>,
    referenced: Vec<BlockId>,
    released: Vec<BlockId>,
}

impl<'a> Transaction<'a> {
    pub fn run(
        state: &'a mut Namespace,
        caller: &'a Caller,
        now_ms: u64,
        operations: Vec<Operation>,
        freed: &mut Vec<BlockId>,
    ) -> Result<Outcome> {
        let outcome = Outcome { version: state.version + 1, allocated: Vec::new() };
        let (undo, replicated, referenced, released) = Default::default();
        let mut transaction =
            Self { state, caller, now_ms, undo, outcome, replicated, referenced, released };
        match operations.into_iter().try_for_each(|operation| transaction.perform(operation)) {
            Ok(()) => Ok(transaction.commit(freed)),
            Err(error) => {
                transaction.roll_back();
                Err(error)
            }
        }
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        match operation {
            Operation::MakeDirectory { path, parents } => self.make_directory(&path, parents),
            Operation::CreateFile { path, lease, content, overwrite } => {
                self.create_file(&path, lease, content, overwrite)
            }
            Operation::Rename { from, to } => self.rename(&from, &to),
            Operation::Delete { path, recursive, missing_ok } => match self.view().find(&path)? {
                None if missing_ok => Ok(()),
                Some(inode)
                    if !recursive && inode.entries().is_some_and(|entries| !entries.is_empty()) =>
                {
                    Err(Error::not_empty(path))
                }
                _ => self.delete(&path),
            },
            Operation::Trash { path, missing_ok } => match self.view().find(&path)? {
                None if missing_ok => Ok(()),
                _ => self.trash(&path),
            },
            Operation::Change(path, attribute) => self.change(&path, attribute),
            Operation::OpenFile { lease, path } => self.open_file(lease, path),
            Operation::Splice { lease, keep, blocks } => self.splice(lease, keep, blocks),
            Operation::Drain(node, drains) => {
                self.require_administrator("decommission a datanode")?;
                self.undo.push(Undo::Drain(node, self.state.is_draining(node)));
                set(&mut self.state.draining, node, drains.then_some(()));
                Ok(())
            }
            Operation::Clear(path) => self.clear(&path),
            Operation::OpenLease(id) => self.open_lease(id),
            Operation::AllocateBlock(lease) => self.allocate_block(lease),
            Operation::Pin { lease, path } => self.pin(lease, path),
            Operation::ReleaseLease(id) => self.release_lease(id),
            Operation::ExpectRecord { key, version } => {
                if self.state.records.get(&key).map(|record| record.version) == version {
                    return Ok(());
                }
                Err(changed(&key))
            }
            Operation::PutRecord { key, value, private } => {
                if value.len() > RECORD_BYTES_MAX {
                    return Err(Error::invalid(format!("{key} is over {RECORD_BYTES_MAX} bytes")));
                }
                let old_owner = self.state.records.get(&key).map(|record| &record.owner);
                let owner = old_owner.unwrap_or(&self.caller.user.name).clone();
                let version = self.outcome.version;
                self.set_record(key.clone(), Some(Record { key, version, owner, private, value }))
            }
            Operation::DeleteRecord(key) => self.set_record(key, None),
            Operation::ExpectNoRecords(prefix) => {
                match self.state.records.range(prefix.clone()..).next() {
                    Some((key, _)) if key.starts_with(&prefix) => Err(changed(&prefix)),
                    _ => Ok(()),
                }
            }
        }
    }

    fn view(&self) -> View<'_> {
        self.state.view(&self.caller.user)
    }

    fn require_administrator(&self, deed: &str) -> Result<()> {
        match self.caller.user.role {
            Role::User => {
                Err(Error::denied(format!("Permission denied: only administrators may {deed}")))
            }
            Role::Admin | Role::Node => Ok(()),
        }
    }

    fn lease_mut(&mut self, id: LeaseId) -> Result<&mut Lease> {
        self.state.lease(&self.caller.user, id)?;
        Ok(self.state.leases.get_mut(&id).expect("the lease was looked up"))
    }

    fn open_lease(&mut self, id: LeaseId) -> Result<()> {
        if self.state.leases.contains_key(&id) {
            return self.lease_mut(id).map(drop);
        }
        let owner = self.caller.user.name.clone();
        self.state
            .leases
            .insert(id, Lease { owner, unfiled: Default::default(), pins: Vec::new() });
        self.undo.push(Undo::Lease(id, None));
        Ok(())
    }

    fn allocate_block(&mut self, lease: LeaseId) -> Result<()> {
        let block = self.state.next_block;
        self.lease_mut(lease)?.unfiled.insert(block);
        self.state.next_block.0 += 1;
        self.undo.push(Undo::Allocation(lease, block));
        self.referenced.push(block);
        self.outcome.allocated.push(block);
        Ok(())
    }

    fn pin(&mut self, lease: LeaseId, path: Path) -> Result<()> {
        let mut files = None;
        if let Some(inode) = self.view().find(&path)? {
            self.view().data_files(inode, path.clone(), files.insert(Vec::new()))?;
        }
        let pin = Pin { path, files };
        self.referenced.extend(pin.blocks());
        self.lease_mut(lease)?.pins.push(pin);
        self.undo.push(Undo::Pin(lease));
        Ok(())
    }

    fn release_lease(&mut self, id: LeaseId) -> Result<()> {
        if self.state.leases.contains_key(&id) {
            let lease = self.state.lease(&self.caller.user, id)?;
            self.released.extend(&lease.unfiled);
            self.released.extend(lease.pins.iter().flat_map(Pin::blocks));
            self.undo.push(Undo::Lease(id, self.state.leases.remove(&id)));
            self.set_writer(id, None);
        }
        Ok(())
    }

    fn set_record(&mut self, key: String, record: Option<Record>) -> Result<()> {
        if !self.caller.via_node {
            return Err(Error::denied("only nodes write records"));
        }
        if let Some(old) = self.state.records.get(&key)
            && !self.caller.user.owns(&old.owner)
        {
            return Err(Error::denied(format!(
                "Permission denied: {key} belongs to {}",
                old.owner
            )));
        }
        let old = set(&mut self.state.records, key.clone(), record);
        self.undo.push(Undo::Record(key, old));
        Ok(())
    }

    fn commit(self, freed: &mut Vec<BlockId>) -> Outcome {
        let blocks = &mut self.state.blocks;
        for block in self.referenced {
            match blocks.get_mut(&block) {
                Some(state) => state.references += 1,
                None => {
                    _ = blocks.set(
                        block,
                        Some(BlockState { references: 1, replication: 0, mebibytes: 0 }),
                    )
                }
            }
        }
        for (Block { id, bytes }, replication) in self.replicated {
            let state = blocks.get_mut(&id).expect("a file or a lease holds it");
            (state.replication, state.mebibytes) = (replication, bytes.div_ceil(1 << 20) as u8);
        }
        for block in self.released {
            let state = blocks.get_mut(&block).expect("no block is released twice");
            state.references -= 1;
            if state.references == 0 {
                blocks.set(block, None);
                freed.push(block);
            }
        }
        self.state.version = self.outcome.version;
        self.outcome
    }

    fn roll_back(self) {
        let Namespace { root, records, leases, writers, draining, next_block, .. } = self.state;
        for undo in self.undo.into_iter().rev() {
            let held = "later changes to the lease were undone first";
            match undo {
                Undo::Entry(path, inode, mut parent_ms) => {
                    drop(root.swap(&path, inode, parent_ms.as_mut()))
                }
                Undo::Writer(lease, path) => drop(set(writers, lease, path)),
                Undo::Drain(node, drained) => _ = set(draining, node, drained.then_some(())),
                Undo::Record(key, record) => drop(set(records, key, record)),
                Undo::Lease(id, lease) => drop(set(leases, id, lease)),
                Undo::Allocation(id, block) => {
                    leases.get_mut(&id).expect(held).unfiled.remove(&block);
                    *next_block = block;
                }
                Undo::Filing(id, block) => {
                    leases.get_mut(&id).expect(held).unfiled.insert(block);
                }
                Undo::Pin(id) => drop(leases.get_mut(&id).expect(held).pins.pop()),
            }
        }
    }
}

fn changed(key: &str) -> Error {
    Error::new(ErrorKind::Conflict, format!("{key} changed meanwhile; try again"))
}

/// Inserts or removes, and returns what was there.
fn set<K: Ord, V>(
    map: &mut std::collections::BTreeMap<K, V>,
    key: K,
    value: Option<V>,
) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
