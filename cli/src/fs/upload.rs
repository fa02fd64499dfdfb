//! put, moveFromLocal and cp. Each source, be it a whole tree, appears in one transaction or not at all.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path as LocalPath, PathBuf};

use bytes::Bytes;
use futures::stream::LocalBoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use kerf_client::{Client, DataFile};
use kerf_protocol::namenode::{Attribute, Content, Operation, Status};
use kerf_protocol::{Error, LeaseId, Path, Result};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::Shell;
use crate::terminal::{Progress, interruptible};

pub(super) const STANDARD_INPUT: &str = "-";
const READ_BYTES: u64 = 1 << 20;
const FILES_AT_ONCE: usize = 16;
/// Files share the way only while their sizes add up to less, which bounds the memory of a put.
const BYTES_AT_ONCE: u32 = 128 << 20;
const SMALL_FILES_PER_WRITE: usize = 128;
const SMALL_WRITES_AT_ONCE: usize = 2;

enum Source {
    Local(PathBuf),
    Cluster(Status),
    Object(DataFile),
}

#[derive(PartialEq)]
enum Kind {
    Directory,
    File(u64),
    /// Its size is not known.
    Pipe,
}

pub(super) struct Item {
    from: Source,
    pub to: Path,
    kind: Kind,
    mode: u16,
    modified_ms: u64,
}

impl Item {
    pub fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }

    /// The objects at or below `top`, with the directories above them.
    pub fn of_objects(objects: &[DataFile], top: &Path, to: &Path) -> Result<Vec<Self>> {
        let mut items = std::collections::BTreeMap::new();
        for object in objects {
            for path in std::iter::successors(Some(object.uri.path.clone()), Path::parent)
                .take_while(|path| path.is_within(top))
            {
                let (kind, mode) = if path == object.uri.path {
                    (Kind::File(object.bytes), 0o644)
                } else {
                    (Kind::Directory, 0o755)
                };
                let item = Self {
                    from: Source::Object(object.clone()),
                    to: path.moved(top, to)?,
                    kind,
                    mode,
                    modified_ms: object.modified_ms,
                };
                items.insert(path, item);
            }
        }
        Ok(items.into_values().collect())
    }
}

impl Shell {
    pub(super) async fn put(&self) -> Result<()> {
        let (sources, target) = self.sources_and_target();
        let (target, inside) = self.target(target, sources.len()).await?;
        for source in sources {
            let put = async {
                let items = local_items(source, &target, inside)?;
                self.commit(&items).await?;
                if self.call.command == "moveFromLocal" && source != STANDARD_INPUT {
                    remove_sources(&items)
                } else {
                    Ok(())
                }
            };
            self.tolerate(put.await)?;
        }
        Ok(())
    }

    pub(super) async fn cp(&self) -> Result<()> {
        for (status, top) in self.placed_sources().await? {
            let copy = async {
                let top = top?;
                if top.is_within(&status.path) {
                    return Err(Error::invalid(format!(
                        "`{}' cannot be copied onto or into itself",
                        status.path
                    )));
                }
                self.commit(&self.cluster_items(status, &top).await?).await
            };
            self.tolerate(copy.await)?;
        }
        Ok(())
    }

    pub(super) async fn cluster_items(&self, top: Status, to: &Path) -> Result<Vec<Item>> {
        let item = |found: Status| {
            let kind = if found.is_directory { Kind::Directory } else { Kind::File(found.bytes) };
            Ok(Item {
                to: found.path.moved(&top.path, to)?,
                kind,
                mode: found.mode,
                modified_ms: found.modified_ms,
                from: Source::Cluster(found),
            })
        };
        self.tree(top.clone()).await?.into_iter().map(item).collect()
    }

    /// Parents come before their children.
    pub(super) async fn commit(&self, items: &[Item]) -> Result<()> {
        self.refuse_clashes(items).await?;
        let lease = self.client.open_lease().await?;
        let committing = async {
            let directories = items.iter().filter(|item| item.kind == Kind::Directory);
            let mut operations: Vec<_> = directories
                .map(|item| Operation::MakeDirectory { path: item.to.clone(), parents: true })
                .collect();
            for (item, content) in interruptible(self.store(items, lease.id())).await? {
                operations.push(Operation::CreateFile {
                    path: item.to.clone(),
                    lease: lease.id(),
                    content,
                    overwrite: self.has("f"),
                });
            }
            for item in items.iter().rev().filter(|item| self.has("p") && item.kind != Kind::Pipe) {
                let mut kept =
                    vec![Attribute::ModifiedMs(item.modified_ms), Attribute::Mode(item.mode)];
                // Only an administrator gives files away.
                if let Source::Cluster(source) = &item.from
                    && self.client.user().administers()
                {
                    kept.extend([
                        Attribute::Group(source.group.clone()),
                        Attribute::Owner(source.owner.clone()),
                    ]);
                }
                operations.extend(
                    kept.into_iter().map(|attribute| Operation::Change(item.to.clone(), attribute)),
                );
            }
            operations.push(Operation::ReleaseLease(lease.id()));
            self.client.transact(operations).await
        };
        let committed = committing.await;
        if committed.is_err() {
            lease.release().await;
        }
        committed.map(drop)
    }

    /// The transaction decides; this spares the user a long upload that it would refuse.
    async fn refuse_clashes(&self, items: &[Item]) -> Result<()> {
        let top = &items[0].to;
        if self.client.find(top).await?.is_none() {
            let parent = self.client.status(&top.parent().unwrap_or_else(Path::root)).await?;
            return if parent.is_directory {
                Ok(())
            } else {
                Err(Error::not_directory(parent.path))
            };
        }
        let check = async |item: &Item| match (
            self.client.find(&item.to).await?.map(|found| found.is_directory),
            item.kind == Kind::Directory,
        ) {
            (Some(true), false) => Err(Error::is_directory(&item.to)),
            (Some(false), false) if !self.has("f") => Err(Error::path_exists(&item.to)),
            (Some(false), true) => Err(Error::not_directory(&item.to)),
            _ => Ok(()),
        };
        stream::iter(items).map(check).buffered(SMALL_FILES_PER_WRITE).try_collect().await
    }

    /// Writes the blocks of the files.
    async fn store<'a>(
        &self,
        items: &'a [Item],
        lease: LeaseId,
    ) -> Result<Vec<(&'a Item, Content)>> {
        let bytes = |item: &Item| if let Kind::File(bytes) = item.kind { bytes } else { 0 };
        let (progress, way) = (
            Progress::new("put", items.iter().map(bytes).sum()),
            Semaphore::new(BYTES_AT_ONCE as usize),
        );
        let files = items.iter().filter(|item| item.kind != Kind::Directory);
        let (small, large): (Vec<&Item>, Vec<&Item>) = files.partition(|item| {
            item.kind != Kind::Pipe && bytes(item) <= Client::SMALL_FILE_BYTES_MAX as u64 / 2
        });

        let store_small = async |batch: &[&'a Item]| {
            let read = async |item: &&Item| {
                self.open(item)
                    .await?
                    .try_collect::<Vec<_>>()
                    .await
                    .map(|pieces| Bytes::from(pieces.concat()))
            };
            let files: Vec<Bytes> =
                stream::iter(batch).map(read).buffered(FILES_AT_ONCE).try_collect().await?;
            progress.advance(files.iter().map(|file| file.len() as u64).sum());
            if let Some((grown, _)) =
                batch.iter().zip(&files).find(|(_, file)| file.len() > Client::SMALL_FILE_BYTES_MAX)
            {
                return Err(Error::invalid(format!(
                    "the source of `{}' grew while it was read; try again",
                    grown.to
                )));
            }
            let contents =
                self.client.write_small_files(lease, files, self.call.options.replication).await?;
            Ok(Vec::from_iter(batch.iter().copied().zip(contents)))
        };
        let store_large = async |item: &'a Item| {
            let _share = way.acquire_many(bytes(item).min(BYTES_AT_ONCE.into()) as u32).await;
            let source =
                self.open(item).await?.inspect_ok(|piece| progress.advance(piece.len() as u64));
            Ok(vec![(item, self.client.write_blocks(lease, source, self.call.options).await?)])
        };
        let small = stream::iter(small.chunks(SMALL_FILES_PER_WRITE))
            .map(store_small)
            .buffered(SMALL_WRITES_AT_ONCE);
        small.chain(stream::iter(large).map(store_large).buffered(FILES_AT_ONCE)).try_concat().await
    }

    pub(super) async fn open<'a>(
        &self,
        item: &'a Item,
    ) -> Result<LocalBoxStream<'a, Result<Bytes>>> {
        Ok(match &item.from {
            Source::Local(path) => read_local(path)?.boxed_local(),
            Source::Object(object) => self.client.read_data(object, 0..u64::MAX),
            Source::Cluster(found) => self
                .client
                .read_range(self.client.open(&found.path).await?, 0..u64::MAX)
                .boxed_local(),
        })
    }
}

pub(super) fn local_items(source: &str, target: &Path, inside: bool) -> Result<Vec<Item>> {
    if source == STANDARD_INPUT {
        let to =
            Some(target.clone()).filter(|_| !inside).ok_or_else(|| Error::is_directory(target))?;
        return Ok(vec![Item {
            from: Source::Local(source.into()),
            to,
            kind: Kind::Pipe,
            mode: 0,
            modified_ms: 0,
        }]);
    }
    let (from, mut items) = (local_path(source), Vec::new());
    // `.` and `..` take the name of the directory that they stand for.
    let named = if from.file_name().is_some() {
        from.to_owned()
    } else {
        from.canonicalize().map_err(|error| local_error(from, error))?
    };
    walk(from, if inside { child(target, &named)? } else { target.clone() }, &mut items)
        .map(|()| items)
}

/// A loop of links ends at the system's limit on links in a path.
fn walk(from: &LocalPath, to: Path, items: &mut Vec<Item>) -> Result<()> {
    let found = from.metadata().map_err(|error| local_error(from, error))?;
    let kind = if found.is_dir() {
        Kind::Directory
    } else if found.is_file() {
        Kind::File(found.len())
    } else {
        Kind::Pipe
    };
    let modified_ms = (found.mtime() * 1000 + found.mtime_nsec() / 1_000_000).max(0) as u64;
    items.push(Item {
        from: Source::Local(from.to_owned()),
        to: to.clone(),
        kind,
        mode: found.mode() as u16 & 0o1777,
        modified_ms,
    });
    if found.is_dir() {
        for entry in from.read_dir().map_err(|error| local_error(from, error))? {
            let path = entry.map_err(|error| local_error(from, error))?.path();
            walk(&path, child(&to, &path)?, items)?;
        }
    }
    Ok(())
}

/// Only what was uploaded, and is still as it was. Of a link, only the link.
pub(super) fn remove_sources(items: &[Item]) -> Result<()> {
    let local = || {
        items.iter().filter_map(|item| {
            if let Source::Local(path) = &item.from {
                Some((path.components().collect::<PathBuf>(), &item.kind))
            } else {
                None
            }
        })
    };
    let links: Vec<PathBuf> =
        local().map(|(path, _)| path).filter(|path| path.is_symlink()).collect();
    for (path, kind) in local()
        .rev()
        .filter(|(path, _)| !links.iter().any(|link| path != link && path.starts_with(link)))
    {
        let removed = match kind {
            Kind::File(bytes) if path.metadata().is_ok_and(|now| now.len() != *bytes) => {
                return Err(Error::invalid(format!(
                    "`{}' changed during the upload, and was kept",
                    path.display()
                )));
            }
            Kind::Directory if !links.contains(&path) => std::fs::remove_dir(&path),
            _ => std::fs::remove_file(&path),
        };
        removed.map_err(|error| local_error(&path, error))?;
    }
    Ok(())
}

fn child(directory: &Path, local: &LocalPath) -> Result<Path> {
    let name = local.file_name().unwrap_or_default().to_str();
    directory.child(name.ok_or_else(|| {
        Error::invalid(format!("`{}': the name is not UTF-8; rename it", local.display()))
    })?)
}

pub fn local_path(text: &str) -> &LocalPath {
    LocalPath::new(text.strip_prefix("file://").unwrap_or(text))
}

pub fn read_local(path: &LocalPath) -> Result<impl Stream<Item = Result<Bytes>>> {
    let (source, expected): (Box<dyn Read + Send>, _) = match path == LocalPath::new(STANDARD_INPUT)
    {
        true => (Box::new(std::io::stdin()), READ_BYTES),
        false => {
            let file = std::fs::File::open(path).map_err(|error| local_error(path, error))?;
            let bytes = file.metadata()?.len();
            (Box::new(file), (bytes + 1).min(READ_BYTES))
        }
    };
    Ok(stream::try_unfold(Some(source), move |source| async move {
        let Some(mut source) = source else { return Ok(None) };
        let piece = spawn_blocking(move || {
            let mut piece = Vec::with_capacity(expected as usize);
            let is_full =
                source.by_ref().take(READ_BYTES).read_to_end(&mut piece)? as u64 == READ_BYTES;
            Ok(Some((Bytes::from(piece), is_full.then_some(source))))
        });
        piece.await?.map_err(|error| local_error(path, error))
    }))
}

pub fn local_error(path: &LocalPath, error: std::io::Error) -> Error {
    match error.kind() {
        std::io::ErrorKind::NotFound => Error::no_such_path(path.display()),
        std::io::ErrorKind::AlreadyExists => Error::path_exists(path.display()),
        _ => Error::from(error).about(format!("`{}'", path.display())),
    }
}
