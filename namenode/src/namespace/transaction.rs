//! Runs operations in order, and undoes them all if one fails.

use std::collections::hash_map::Entry;

use kerf_protocol::datanode::{BLOCK_BYTES_MAX, REPLICATION_MAX};
use kerf_protocol::namenode::{Content, Operation, Outcome, RECORD_BYTES_MAX, Record};
use kerf_protocol::{BlockId, Error, ErrorKind, LeaseId, Path, Result};

use super::tree::{Body, ENTER, Entries, Inode, WRITE};
use super::{Caller, Lease, Namespace, Pin};

/// What takes back one change.
enum Undo {
    /// Put this at the path (or nothing), and give its parent this time.
    Entry(Path, Option<Inode>, u64),
    /// Move an inode back; the entries around this restore the parents' times.
    Move {
        from: Path,
        to: Path,
    },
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
    /// Changes to the blocks' reference counts, which wait for success.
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
        let (undo, referenced, released) = Default::default();
        let mut transaction = Self { state, caller, now_ms, undo, outcome, referenced, released };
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
            Operation::Rename { from, to } => self.rename(from, to),
            Operation::Delete { path, recursive, missing_ok } => match self.find(&path)? {
                None if missing_ok => Ok(()),
                Some(inode) if !recursive && inode.height() > 0 => Err(Error::not_empty(path)),
                _ => self.delete(&path),
            },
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

    fn find(&self, path: &Path) -> Result<Option<&Inode>> {
        self.state.root.find(&self.caller.user, path)
    }

    fn get(&self, path: &Path) -> Result<&Inode> {
        self.state.root.get(&self.caller.user, path)
    }

    /// Checks that the caller may add or remove the name `path`.
    fn permit_change(&self, path: &Path) -> Result<()> {
        let parent_path = path.parent().ok_or_else(|| Error::invalid("`/' cannot be changed"))?;
        let parent = self.get(&parent_path)?;
        parent.entries().ok_or_else(|| Error::not_directory(&parent_path))?;
        parent.permit(&self.caller.user, WRITE | ENTER, &parent_path)
    }

    fn permit_new(&self, path: &Path) -> Result<()> {
        match self.find(path)? {
            Some(_) => Err(Error::path_exists(path)),
            None => self.permit_change(path),
        }
    }

    fn set_entry(&mut self, path: &Path, inode: Option<Inode>) {
        let (entries, modified_ms) = self.state.root.parent_mut(path);
        let old = set(entries, path.name().into(), inode);
        self.undo.push(Undo::Entry(path.clone(), old, std::mem::replace(modified_ms, self.now_ms)));
    }

    fn add(&mut self, path: &Path, body: Body) -> Result<()> {
        self.permit_new(path)?;
        self.set_entry(path, Some(Inode::new(&self.caller.user.name, self.now_ms, body)));
        Ok(())
    }

    fn make_directory(&mut self, path: &Path, parents: bool) -> Result<()> {
        if parents {
            match (self.find(path)?, path.parent()) {
                (Some(inode), _) if inode.entries().is_some() => return Ok(()),
                (Some(_), _) => return Err(Error::not_directory(path)),
                (None, parent) => parent.map_or(Ok(()), |up| self.make_directory(&up, true))?,
            }
        }
        self.add(path, Body::Directory(Entries::new()))
    }

    fn create_file(
        &mut self,
        path: &Path,
        lease: LeaseId,
        content: Content,
        overwrite: bool,
    ) -> Result<()> {
        match self.find(path)? {
            Some(inode) if overwrite && inode.entries().is_some() => {
                return Err(Error::is_directory(path));
            }
            Some(_) if overwrite => self.delete(path)?,
            _ => {}
        }
        if !(1..=REPLICATION_MAX).contains(&content.replication) {
            return Err(Error::invalid(format!("replication must be 1 to {REPLICATION_MAX}")));
        }
        for block in &content.blocks {
            // The lease's reference passes to the file, so the count stays.
            if !(1..=BLOCK_BYTES_MAX).contains(&block.bytes)
                || !self.lease_mut(lease)?.unfiled.remove(&block.id)
            {
                return Err(Error::invalid(format!(
                    "block {} was not written for {path}",
                    block.id
                )));
            }
            self.undo.push(Undo::Filing(lease, block.id));
        }
        self.add(path, Body::File(content))
    }

    fn rename(&mut self, from: Path, to: Path) -> Result<()> {
        let inode = self.get(&from)?;
        self.permit_change(&from)?;
        self.permit_new(&to)?;
        if to.is_within(&from) {
            return Err(Error::invalid(format!("`{from}' cannot move into itself, to `{to}'")));
        }
        if to.depth() > from.depth() && to.depth() + inode.height() > Path::DEPTH_MAX {
            let limit = Path::DEPTH_MAX;
            return Err(Error::invalid(format!("`{to}': a path may have at most {limit} levels")));
        }
        // Nothing stands at `to` before the move, or at `from` after it: these only stamp times.
        self.set_entry(&to, None);
        move_inode(&mut self.state.root, &from, &to);
        let (_, modified_ms) = self.state.root.parent_mut(&from);
        let parent_ms = std::mem::replace(modified_ms, self.now_ms);
        self.undo.push(Undo::Move { from: to, to: from.clone() });
        self.undo.push(Undo::Entry(from, None, parent_ms));
        Ok(())
    }

    fn delete(&mut self, path: &Path) -> Result<()> {
        let mut blocks = Vec::new();
        self.get(path)?.doom(&self.caller.user, path, &mut blocks)?;
        self.permit_change(path)?;
        self.released.extend(blocks.iter().map(|block| block.id));
        self.set_entry(path, None);
        Ok(())
    }

    fn clear(&mut self, path: &Path) -> Result<()> {
        if path.parent().is_none() {
            return Err(Error::invalid("`/' cannot be overwritten; name a directory below it"));
        }
        let entries = self.get(path)?.entries().ok_or_else(|| Error::not_directory(path))?;
        let children: Result<Vec<Path>> = entries.keys().map(|name| path.child(name)).collect();
        children?.iter().try_for_each(|child| self.delete(child))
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
        if let Some(inode) = self.find(&path)? {
            inode.data_files(&self.caller.user, path.clone(), files.insert(Vec::new()))?;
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
        let references = &mut self.state.references;
        for block in self.referenced {
            *references.entry(block).or_default() += 1;
        }
        for block in self.released {
            match references.entry(block) {
                Entry::Occupied(mut count) if *count.get() > 1 => *count.get_mut() -= 1,
                Entry::Occupied(last) => freed.push(last.remove_entry().0),
                Entry::Vacant(_) => panic!("block {block} was released twice"),
            }
        }
        self.state.version = self.outcome.version;
        self.outcome
    }

    fn roll_back(self) {
        let Namespace { root, records, leases, next_block, .. } = self.state;
        for undo in self.undo.into_iter().rev() {
            let held = "later changes to the lease were undone first";
            match undo {
                Undo::Entry(path, inode, parent_ms) => {
                    let (entries, modified_ms) = root.parent_mut(&path);
                    set(entries, path.name().into(), inode);
                    *modified_ms = parent_ms;
                }
                Undo::Move { from, to } => move_inode(root, &from, &to),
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

fn move_inode(root: &mut Inode, from: &Path, to: &Path) {
    let inode = root.parent_mut(from).0.remove(from.name());
    set(root.parent_mut(to).0, to.name().into(), inode);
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
