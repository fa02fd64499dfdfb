//! Operations on a file's content, and on the attributes of a file or directory.

use std::sync::Arc;

use kerf_protocol::datanode::{BLOCK_BYTES_MAX, REPLICATION_MAX};
use kerf_protocol::namenode::{Attribute, Block, Content};
use kerf_protocol::{Error, ErrorKind, LeaseId, Path, Result};

use super::{Transaction, Undo, set};
use crate::namespace::Lease;
use crate::namespace::access::WRITE;
use crate::namespace::tree::{Body, Inode};

const NAME_BYTES_MAX: usize = 128;

impl Transaction<'_> {
    pub(super) fn create_file(
        &mut self,
        path: &Path,
        lease: LeaseId,
        content: Content,
        overwrite: bool,
    ) -> Result<()> {
        match self.view().find(path)? {
            Some(inode) if overwrite && inode.entries().is_some() => {
                return Err(Error::is_directory(path));
            }
            Some(_) if overwrite => self.delete(path)?,
            _ => {}
        }
        self.take_blocks(lease, &content.blocks, path)?;
        self.replicate(&content.blocks, content.replication)?;
        self.add(path, Body::file(content))
    }

    /// The lease's reference passes to the file, so the count stays.
    fn take_blocks(&mut self, lease: LeaseId, blocks: &[Block], path: &Path) -> Result<()> {
        for block in blocks {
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
        Ok(())
    }

    fn replicate(&mut self, blocks: &[Block], replication: u8) -> Result<()> {
        if !(1..=REPLICATION_MAX).contains(&replication) {
            return Err(Error::invalid(format!("replication must be 1 to {REPLICATION_MAX}")));
        }
        self.replicated.extend(blocks.iter().map(|block| (*block, replication)));
        Ok(())
    }

    pub(super) fn writers_within(&self, path: &Path) -> Vec<(LeaseId, Path)> {
        let within = self.state.writers.iter().filter(|(_, open)| open.is_within(path));
        within.map(|(lease, open)| (*lease, open.clone())).collect()
    }

    pub(super) fn set_writer(&mut self, lease: LeaseId, path: Option<Path>) {
        let old = set(&mut self.state.writers, lease, path);
        self.undo.push(Undo::Writer(lease, old));
    }

    pub(super) fn open_file(&mut self, lease: LeaseId, path: Path) -> Result<()> {
        self.lease_mut(lease)?;
        let inode = self.view().get(&path)?;
        inode.content().ok_or_else(|| Error::is_directory(&path))?;
        self.view().permit(inode, WRITE, &path)?;
        if self.state.writers.get(&lease).is_some_and(|open| *open != path) {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("`{path}' was moved while it was opened; try again"),
            ));
        }
        if self.writers_within(&path).iter().any(|(writer, _)| *writer != lease) {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("`{path}': another client is writing it; wait until that ends"),
            ));
        }
        self.set_writer(lease, Some(path));
        Ok(())
    }

    pub(super) fn splice(&mut self, lease: LeaseId, keep: usize, added: Vec<Block>) -> Result<()> {
        self.lease_mut(lease)?;
        let gone = || Error::new(ErrorKind::NotFound, "the file was deleted while it was written");
        let path = self.state.writers.get(&lease).cloned().ok_or_else(gone)?;
        let inode = self.view().get(&path)?.clone();
        let mut content = inode.content().ok_or_else(gone)?.into_owned();
        self.take_blocks(lease, &added, &path)?;
        self.replicate(&added, content.replication)?;
        for cut in content.blocks.split_off(keep.min(content.blocks.len())) {
            // Readers may be on their way to it. A lease that nobody renews keeps it for a while.
            let keeper = LeaseId(cut.id.0 | 1 << 63);
            if self.state.leases.contains_key(&keeper) {
                self.released.push(cut.id);
                continue;
            }
            self.state.leases.insert(
                keeper,
                Lease { owner: "kerf".to_owned(), unfiled: [cut.id].into(), pins: Vec::new() },
            );
            self.undo.push(Undo::Lease(keeper, None));
        }
        content.blocks.extend(added);
        self.set_entry(
            &path,
            Some(Inode { modified_ms: self.now_ms, body: Body::file(content), ..inode }),
            false,
        )
        .map(drop)
    }

    pub(super) fn change(&mut self, path: &Path, attribute: Attribute) -> Result<()> {
        let view = self.view();
        let mut inode = view.get(path)?.clone();
        let (owner, group) = view.owners.of(&inode).clone();
        match &attribute {
            Attribute::ModifiedMs(_) | Attribute::Replication(_) => {
                view.permit(&inode, WRITE, path)?
            }
            _ if !view.owns(&inode) => return Err(view.denial(&inode, path)),
            Attribute::Owner(new) if *new != owner => {
                self.require_administrator("change an owner")?
            }
            Attribute::NameQuota(_) | Attribute::SpaceQuota(_) => {
                self.require_administrator("set a quota")?
            }
            _ => {}
        }
        match (attribute, &mut inode.body) {
            (Attribute::Mode(mode), _) => inode.mode = mode & 0o1777,
            (Attribute::Owner(owner), _) => {
                inode.owners = self.state.owners.id(checked(&owner)?, &group)?
            }
            (Attribute::Group(group), _) => {
                inode.owners = self.state.owners.id(&owner, checked(&group)?)?
            }
            (Attribute::ModifiedMs(time), _) => inode.modified_ms = time,
            (Attribute::NameQuota(quota), Body::Directory(directory)) => {
                Arc::make_mut(directory).usage.name_quota = quota
            }
            (Attribute::SpaceQuota(quota), Body::Directory(directory)) => {
                Arc::make_mut(directory).usage.space_quota = quota
            }
            (Attribute::NameQuota(_) | Attribute::SpaceQuota(_), _) => {
                return Err(Error::not_directory(path));
            }
            (Attribute::Replication(replication), _) => {
                let blocks =
                    inode.content().ok_or_else(|| Error::is_directory(path))?.into_owned().blocks;
                self.replicate(&blocks, replication)?;
                inode.body = Body::file(Content { replication, blocks });
            }
        }
        self.set_entry(path, Some(inode), false).map(drop)
    }
}

/// Scripts cut a listing at its spaces.
fn checked(name: &str) -> Result<&str> {
    let is_plain = !name.contains(|c: char| c.is_whitespace() || c.is_control() || c == '/');
    match is_plain && (1..=NAME_BYTES_MAX).contains(&name.len()) {
        true => Ok(name),
        false => Err(Error::invalid(format!(
            "an owner or group has 1 to {NAME_BYTES_MAX} bytes, and no space or slash"
        ))),
    }
}
