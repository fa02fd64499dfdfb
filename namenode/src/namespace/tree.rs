//! Directories and files, with their owners and modes.

use std::collections::BTreeMap;

use kerf_protocol::identity::Identity;
use kerf_protocol::namenode::{Block, Content, Status};
use kerf_protocol::{Error, Path, Result};
use serde::{Deserialize, Serialize};

pub const READ: u16 = 4;
pub const WRITE: u16 = 2;
pub const ENTER: u16 = 1;

pub type Entries = BTreeMap<Box<str>, Inode>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inode {
    pub owner: Box<str>,
    pub mode: u16,
    pub modified_ms: u64,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    File(Content),
    Directory(Entries),
}

impl Inode {
    pub fn new(owner: &str, now_ms: u64, body: Body) -> Self {
        let mode = if matches!(body, Body::File(_)) { 0o644 } else { 0o755 };
        Self { owner: owner.into(), mode, modified_ms: now_ms, body }
    }

    pub fn status(&self, path: Path) -> Status {
        let (bytes, replication) = match &self.body {
            Body::File(file) => {
                (file.blocks.iter().map(|block| block.bytes).sum(), file.replication)
            }
            Body::Directory(_) => (0, 0),
        };
        Status {
            path,
            is_directory: self.entries().is_some(),
            bytes,
            replication,
            owner: self.owner.to_string(),
            mode: self.mode,
            modified_ms: self.modified_ms,
        }
    }

    pub fn entries(&self) -> Option<&Entries> {
        match &self.body {
            Body::Directory(entries) => Some(entries),
            Body::File(_) => None,
        }
    }

    fn children(&self) -> impl Iterator<Item = &Inode> {
        self.entries().into_iter().flat_map(Entries::values)
    }

    /// `path` is for the message.
    pub fn permit(&self, user: &Identity, rights: u16, path: &Path) -> Result<()> {
        if user.owns(&self.owner) || self.mode & rights == rights {
            return Ok(());
        }
        Err(Error::denied(format!(
            "`{path}': Permission denied: {} is not the owner, {}",
            user.name, self.owner
        )))
    }

    /// The inode at `path`, if there is one. Call this on the root.
    pub fn find(&self, user: &Identity, path: &Path) -> Result<Option<&Inode>> {
        let mut inode = self;
        for name in path.names() {
            let Some(entries) = inode.entries() else { return Ok(None) };
            inode.permit(user, ENTER, path)?;
            let Some(child) = entries.get(name) else { return Ok(None) };
            inode = child;
        }
        Ok(Some(inode))
    }

    pub fn get(&self, user: &Identity, path: &Path) -> Result<&Inode> {
        self.find(user, path)?.ok_or_else(|| Error::no_such_path(path))
    }

    /// The directory that holds `path`, and its time. The caller has checked that it exists.
    pub fn parent_mut(&mut self, path: &Path) -> (&mut Entries, &mut u64) {
        let mut inode = self;
        let mut names = path.names();
        names.next_back();
        loop {
            let Body::Directory(entries) = &mut inode.body else {
                panic!("a file stands above {path}");
            };
            match names.next() {
                Some(name) => inode = entries.get_mut(name).expect("the parent was looked up"),
                None => return (entries, &mut inode.modified_ms),
            }
        }
    }

    /// How many levels lie below this inode.
    pub fn height(&self) -> usize {
        self.children().map(|child| 1 + child.height()).max().unwrap_or(0)
    }

    /// Checks that `user` may empty every directory here, and collects the blocks of the files.
    pub fn doom(&self, user: &Identity, path: &Path, blocks: &mut Vec<Block>) -> Result<()> {
        if let Body::File(file) = &self.body {
            blocks.extend(&file.blocks);
        }
        self.children().try_for_each(|child| {
            self.permit(user, READ | WRITE | ENTER, path)?;
            child.doom(user, path, blocks)
        })
    }

    /// Collects the files at or below this inode, at `path`, that jobs read as data.
    pub fn data_files(
        &self,
        user: &Identity,
        path: Path,
        files: &mut Vec<(Path, Vec<Block>)>,
    ) -> Result<()> {
        self.permit(user, READ, &path)?;
        match &self.body {
            Body::File(file) => files.push((path, file.blocks.clone())),
            Body::Directory(entries) => {
                self.permit(user, ENTER, &path)?;
                for (name, child) in
                    entries.iter().filter(|(name, _)| !name.starts_with(['.', '_']))
                {
                    child.data_files(user, path.child(name)?, files)?;
                }
            }
        }
        Ok(())
    }
}
