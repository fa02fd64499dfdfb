//! Owners and modes. Users belong to no group, so a group is a label, and its bits bind nobody.

use std::collections::BTreeMap;

use kerf_protocol::identity::{Identity, Role};
use kerf_protocol::namenode::{Block, Status};
use kerf_protocol::{Error, Path, Result};
use serde::{Deserialize, Serialize};

use super::tree::Inode;

pub const READ: u16 = 4;
pub const WRITE: u16 = 2;
pub const ENTER: u16 = 1;
/// In such a directory, only an entry's owner may remove it.
const STICKY: u16 = 0o1000;
const PAIRS_MAX: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnersId(u32);

/// Each pair of an owner and a group that was ever used, so that an inode needs only its number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owners {
    pairs: Vec<(String, String)>,
    ids: BTreeMap<(String, String), OwnersId>,
}

impl Owners {
    pub fn id(&mut self, owner: &str, group: &str) -> Result<OwnersId> {
        let pair = (owner.to_owned(), group.to_owned());
        if let Some(id) = self.ids.get(&pair) {
            return Ok(*id);
        }
        if self.pairs.len() >= PAIRS_MAX {
            return Err(Error::invalid(format!(
                "a cluster may have {PAIRS_MAX} pairs of owner and group"
            )));
        }
        self.pairs.push(pair.clone());
        Ok(*self.ids.entry(pair).or_insert(OwnersId(self.pairs.len() as u32 - 1)))
    }

    pub fn of(&self, inode: &Inode) -> &(String, String) {
        &self.pairs[inode.owners.0 as usize]
    }
}

/// The tree as one user may see it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub root: &'a Inode,
    pub owners: &'a Owners,
    pub user: &'a Identity,
}

impl<'a> View<'a> {
    pub fn status(&self, inode: &Inode, path: Path) -> Status {
        let ((owner, group), content) = (self.owners.of(inode).clone(), inode.content());
        Status {
            path,
            is_directory: content.is_none(),
            bytes: content.as_ref().map_or(0, |_| inode.usage().bytes),
            replication: content.map_or(0, |content| content.replication),
            owner,
            group,
            mode: inode.mode,
            modified_ms: inode.modified_ms,
        }
    }

    pub fn owns(&self, inode: &Inode) -> bool {
        self.user.owns(&self.owners.of(inode).0)
    }

    /// `path` is for the message.
    pub fn permit(&self, inode: &Inode, rights: u16, path: &Path) -> Result<()> {
        let granted = if self.owns(inode) { inode.mode >> 6 } else { inode.mode };
        if self.user.role != Role::User || granted & rights == rights {
            Ok(())
        } else {
            Err(self.denial(inode, path))
        }
    }

    pub fn denial(&self, inode: &Inode, path: &Path) -> Error {
        let (user, owner, mode) = (&self.user.name, &self.owners.of(inode).0, inode.mode);
        Error::denied(format!(
            "`{path}': Permission denied for {user}: the owner is {owner}, and the mode {mode:o}"
        ))
    }

    pub fn find(&self, path: &Path) -> Result<Option<&'a Inode>> {
        let mut inode = self.root;
        for name in path.names() {
            let Some(entries) = inode.entries() else { return Ok(None) };
            self.permit(inode, ENTER, path)?;
            let Some(child) = entries.get(name) else { return Ok(None) };
            inode = child;
        }
        Ok(Some(inode))
    }

    pub fn get(&self, path: &Path) -> Result<&'a Inode> {
        self.find(path)?.ok_or_else(|| Error::no_such_path(path))
    }

    /// Checks that the user may add or remove the name `path`.
    pub fn permit_change(&self, path: &Path) -> Result<()> {
        let parent_path = path.parent().ok_or_else(|| Error::invalid("`/' cannot be changed"))?;
        let parent = self.get(&parent_path)?;
        let entries = parent.entries().ok_or_else(|| Error::not_directory(&parent_path))?;
        self.permit(parent, WRITE | ENTER, &parent_path)?;
        entries.get(path.name()).map_or(Ok(()), |entry| self.permit_unsticking(parent, entry, path))
    }

    fn permit_unsticking(&self, parent: &Inode, entry: &Inode, path: &Path) -> Result<()> {
        if parent.mode & STICKY == 0 || self.owns(parent) || self.owns(entry) {
            Ok(())
        } else {
            Err(self.denial(entry, path))
        }
    }

    /// Checks that the user may empty every directory here, and visits the blocks of the files.
    pub fn doom(&self, inode: &Inode, path: &Path, visit: &mut impl FnMut(&Block)) -> Result<()> {
        inode.content().iter().flat_map(|content| &content.blocks).for_each(&mut *visit);
        inode.children().try_for_each(|(_, child)| {
            self.permit(inode, READ | WRITE | ENTER, path)?;
            self.permit_unsticking(inode, child, path)?;
            self.doom(child, path, visit)
        })
    }

    /// Collects the files at or below the inode, at `path`, that jobs read as data.
    pub fn data_files(
        &self,
        inode: &Inode,
        path: Path,
        files: &mut Vec<(Path, Vec<Block>)>,
    ) -> Result<()> {
        self.permit(inode, READ, &path)?;
        if let Some(content) = inode.content() {
            files.push((path, content.into_owned().blocks));
            return Ok(());
        }
        self.permit(inode, ENTER, &path)?;
        let mut data = inode.children().filter(|(name, _)| !name.starts_with(['.', '_']));
        data.try_for_each(|(name, child)| self.data_files(child, path.child(name)?, files))
    }
}
