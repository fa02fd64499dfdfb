//! Operations on directories and the names in them.

use kerf_protocol::namenode::TRASH;
use kerf_protocol::{Error, Path, Result};

use super::{Transaction, Undo};
use crate::namespace::DEFAULT_GROUP;
use crate::namespace::tree::{Body, Inode};

impl Transaction<'_> {
    /// Puts an inode or nothing at `path`, within the quotas above it.
    pub(super) fn set_entry(
        &mut self,
        path: &Path,
        inode: Option<Inode>,
        stamps_parent: bool,
    ) -> Result<Option<Inode>> {
        let after = inode.as_ref().map(Inode::usage).unwrap_or_default();
        let mut parent_ms = stamps_parent.then_some(self.now_ms);
        let old = self.state.root.swap(path, inode, parent_ms.as_mut());
        self.undo.push(Undo::Entry(path.clone(), old.clone(), parent_ms));

        let before = old.as_ref().map(Inode::usage).unwrap_or_default();
        let more_names = after.directories + after.files > before.directories + before.files;
        for (depth, total) in self.state.root.ancestors(path).map(Inode::usage).enumerate() {
            let (what, quota) = match (total.name_quota, total.space_quota) {
                (Some(quota), _) if more_names && total.directories + total.files > quota => {
                    ("names", quota)
                }
                (_, Some(quota)) if after.space > before.space && total.space > quota => {
                    ("bytes, with replicas,", quota)
                }
                _ => continue,
            };
            let directory = Vec::from_iter(path.names().take(depth)).join("/");
            return Err(Error::invalid(format!(
                "`{path}': The quota of {quota} {what} on /{directory} is exceeded; delete with -skipTrash, or raise it"
            )));
        }
        Ok(old)
    }

    fn permit_new(&self, path: &Path) -> Result<()> {
        match self.view().find(path)? {
            Some(_) => Err(Error::path_exists(path)),
            None => self.view().permit_change(path),
        }
    }

    /// It takes the group of its directory.
    pub(super) fn add(&mut self, path: &Path, body: Body) -> Result<()> {
        self.permit_new(path)?;
        let parent = self.state.root.ancestors(path).last().unwrap_or(&self.state.root);
        let group = self.state.owners.of(parent).1.clone();
        let owners = self.state.owners.id(&self.caller.user.name, &group)?;
        self.set_entry(path, Some(Inode::new(owners, self.now_ms, body)), true).map(drop)
    }

    pub(super) fn make_directory(&mut self, path: &Path, parents: bool) -> Result<()> {
        if parents {
            match (self.view().find(path)?, path.parent()) {
                (Some(inode), _) if inode.entries().is_some() => return Ok(()),
                (Some(_), _) => return Err(Error::not_directory(path)),
                (None, parent) => parent.map_or(Ok(()), |up| self.make_directory(&up, true))?,
            }
        }
        self.add(path, Body::directory())
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> Result<()> {
        let inode = self.view().get(from)?;
        self.view().permit_change(from)?;
        self.permit_new(to)?;
        if to.is_within(from) {
            return Err(Error::invalid(format!("`{from}' cannot move into itself, to `{to}'")));
        }
        if to.depth() > from.depth() && to.depth() + inode.height() > Path::DEPTH_MAX {
            return Err(Error::invalid(format!(
                "`{to}': a path may have at most {} levels",
                Path::DEPTH_MAX
            )));
        }
        let inode = self.set_entry(from, None, true)?;
        self.set_entry(to, inode, true)?;
        for (lease, open) in self.writers_within(from) {
            self.set_writer(lease, Some(open.moved(from, to)?));
        }
        Ok(())
    }

    pub(super) fn delete(&mut self, path: &Path) -> Result<()> {
        let (view, mut blocks) = (self.view(), Vec::new());
        let inode = view.get(path)?;
        view.permit_change(path)?;
        view.doom(inode, path, &mut |block| blocks.push(block.id))?;
        self.released.extend(blocks);
        self.writers_within(path).into_iter().for_each(|(lease, _)| self.set_writer(lease, None));
        self.set_entry(path, None, true).map(drop)
    }

    pub(super) fn clear(&mut self, path: &Path) -> Result<()> {
        if path.parent().is_none() {
            return Err(Error::invalid("`/' cannot be overwritten; name a directory below it"));
        }
        let entries = self.view().get(path)?.entries().ok_or_else(|| Error::not_directory(path))?;
        let children: Result<Vec<Path>> =
            entries.iter().map(|(name, _)| path.child(name)).collect();
        children?.iter().try_for_each(|child| self.trash(child))
    }

    /// `/a/b` goes to `.Trash/Current/a/b`. A name that is taken there gets the time added.
    pub(super) fn trash(&mut self, path: &Path) -> Result<()> {
        let home = Path::home(&self.caller.user.name)?;
        let bin = home.child(TRASH)?;
        if path.is_within(&bin) {
            return self.delete(path);
        }
        let view = self.view();
        view.permit_change(path)?;
        view.doom(view.get(path)?, path, &mut |_| {})?;
        if bin.is_within(path) {
            return Err(Error::invalid(format!(
                "`{path}' holds the trash, so it cannot go there; use -skipTrash"
            )));
        }
        self.provide("/user".parse()?, "kerf", 0o755)?;
        self.provide(home, &self.caller.user.name, 0o755)?;
        self.provide(bin.clone(), &self.caller.user.name, 0o700)?;

        let (mut place, names) = (bin, Vec::from_iter(["Current"].into_iter().chain(path.names())));
        for (depth, name) in (1..).zip(&names) {
            let (directory, is_last) = (place, depth == names.len());
            place = directory.child(name)?;
            let mut suffix = self.now_ms;
            while self
                .view()
                .find(&place)?
                .is_some_and(|found| is_last || found.entries().is_none())
            {
                place = directory.child(&format!(
                    "{}{suffix}",
                    &name[..name.floor_char_boundary(Path::NAME_BYTES_MAX - 20)]
                ))?;
                suffix += 1;
            }
            if !is_last {
                self.make_directory(&place, true)?;
            }
        }
        self.rename(path, &place)
    }

    /// Makes a directory on the way to the trash, whatever the caller may do in its parent.
    fn provide(&mut self, path: Path, owner: &str, mode: u16) -> Result<()> {
        match self.view().find(&path)? {
            Some(found) => found.entries().map(drop).ok_or_else(|| Error::not_directory(path)),
            None => {
                let inode = Inode::new(
                    self.state.owners.id(owner, DEFAULT_GROUP)?,
                    self.now_ms,
                    Body::directory(),
                );
                self.set_entry(&path, Some(Inode { mode, ..inode }), true).map(drop)
            }
        }
    }
}
