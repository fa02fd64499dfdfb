//! Directories and files. Each directory keeps the totals of all below it.

use std::borrow::Cow;
use std::sync::Arc;

use kerf_protocol::namenode::{Block, Content, Usage};
use kerf_protocol::{BlockId, Path};
use serde::{Deserialize, Serialize};

use super::access::OwnersId;
use crate::sorted::SortedMap;

/// There is one for every file, so every byte of it counts: it has 32.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inode {
    pub owners: OwnersId,
    pub mode: u16,
    pub modified_ms: u64,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    /// One block, or none if `bytes` is 0.
    Short {
        replication: u8,
        bytes: u32,
        block: BlockId,
    },
    Long(Arc<Content>),
    Directory(Arc<Directory>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    pub entries: SortedMap<Box<str>, Inode>,
    /// With the directory itself.
    pub usage: Usage,
}

impl Body {
    pub fn directory() -> Self {
        let usage = Usage { directories: 1, ..Usage::default() };
        Self::Directory(Arc::new(Directory { entries: SortedMap::default(), usage }))
    }

    /// No block may be empty, or have over 4 GiB.
    pub fn file(content: Content) -> Self {
        let replication = content.replication;
        match content.blocks[..] {
            [] => Self::Short { replication, bytes: 0, block: BlockId::default() },
            [Block { id, bytes }] => Self::Short { replication, bytes: bytes as u32, block: id },
            _ => Self::Long(Arc::new(content)),
        }
    }
}

impl Inode {
    pub fn new(owners: OwnersId, now_ms: u64, body: Body) -> Self {
        let mode = if matches!(body, Body::Directory(_)) { 0o755 } else { 0o644 };
        Self { owners, mode, modified_ms: now_ms, body }
    }

    /// `None` for a directory.
    pub fn content(&self) -> Option<Cow<'_, Content>> {
        match self.body {
            Body::Short { replication, bytes, block } => {
                let blocks =
                    Vec::from_iter((bytes > 0).then_some(Block { id: block, bytes: bytes.into() }));
                Some(Cow::Owned(Content { replication, blocks }))
            }
            Body::Long(ref content) => Some(Cow::Borrowed(content)),
            Body::Directory(_) => None,
        }
    }

    pub fn usage(&self) -> Usage {
        let (replication, bytes) = match &self.body {
            Body::Short { replication, bytes, .. } => (*replication, u64::from(*bytes)),
            Body::Long(content) => {
                (content.replication, content.blocks.iter().map(|block| block.bytes).sum())
            }
            Body::Directory(directory) => return directory.usage,
        };
        Usage { files: 1, bytes, space: bytes * u64::from(replication), ..Usage::default() }
    }

    pub fn entries(&self) -> Option<&SortedMap<Box<str>, Inode>> {
        match &self.body {
            Body::Directory(directory) => Some(&directory.entries),
            _ => None,
        }
    }

    pub fn children(&self) -> impl Iterator<Item = &(Box<str>, Inode)> {
        self.entries().into_iter().flat_map(SortedMap::iter)
    }

    /// How many levels lie below this inode.
    pub fn height(&self) -> usize {
        self.children().map(|(_, child)| 1 + child.height()).max().unwrap_or(0)
    }

    /// The directories from this one down to the one that holds `path`, as far as they exist.
    pub fn ancestors<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Inode> {
        let mut names = path.names();
        std::iter::successors(Some(self), move |inode| inode.entries()?.get(names.next()?))
            .take(path.depth())
    }

    /// Puts an inode or nothing at `path`, below this root, and returns what was there. With
    /// `parent_ms`, swaps that with the parent's time. The caller has checked that the parent exists.
    pub fn swap(
        &mut self,
        path: &Path,
        new: Option<Inode>,
        parent_ms: Option<&mut u64>,
    ) -> Option<Inode> {
        self.swap_below(&Vec::from_iter(path.names()), new, parent_ms).0
    }

    /// Also returns the usage that came and the usage that went.
    fn swap_below(
        &mut self,
        names: &[&str],
        new: Option<Inode>,
        parent_ms: Option<&mut u64>,
    ) -> (Option<Inode>, Usage, Usage) {
        let usage = |inode: &Option<Inode>| inode.as_ref().map(Inode::usage).unwrap_or_default();
        let Some((name, below)) = names.split_first() else {
            return (
                new.map(|root| std::mem::replace(self, root)),
                Usage::default(),
                Usage::default(),
            );
        };
        let Body::Directory(directory) = &mut self.body else {
            panic!("a file stands above {name}")
        };
        let Directory { entries, usage: total } = Arc::make_mut(directory);
        let (old, came, went) = if below.is_empty() {
            parent_ms.into_iter().for_each(|time| std::mem::swap(time, &mut self.modified_ms));
            let (came, old) = (usage(&new), entries.set((*name).into(), new));
            let went = usage(&old);
            (old, came, went)
        } else {
            entries
                .get_mut(*name)
                .expect("the parent was looked up")
                .swap_below(below, new, parent_ms)
        };
        total.directories = total.directories + came.directories - went.directories;
        total.files = total.files + came.files - went.files;
        total.bytes = total.bytes + came.bytes - went.bytes;
        total.space = total.space + came.space - went.space;
        (old, came, went)
    }
}
