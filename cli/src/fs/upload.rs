//! put. Each source, be it a whole tree, appears in one transaction or not at all.

use std::io::Read;
use std::path::{Path as LocalPath, PathBuf};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use kerf_protocol::namenode::Operation;
use kerf_protocol::{Error, LeaseId, Path, Result};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::Shell;
use crate::terminal::{Progress, interruptible};

const STANDARD_INPUT: &str = "-";
const READ_BYTES: u64 = 1 << 20;
const FILES_AT_ONCE: usize = 16;
/// Files share the way only while their sizes add up to less, which bounds the memory of a put.
const BYTES_AT_ONCE: u32 = 128 << 20;

struct Item {
    from: PathBuf,
    to: Path,
    /// `None` for a directory.
    bytes: Option<u64>,
}

impl Shell {
    pub(super) async fn put(&self) -> Result<()> {
        let (sources, target) = self.sources_and_target();
        let (target, inside) = self.target(target, sources.len()).await?;
        for source in sources {
            self.tolerate(self.put_one(source, &target, inside).await)?;
        }
        Ok(())
    }

    async fn put_one(&self, source: &str, target: &Path, inside: bool) -> Result<()> {
        let mut items = Vec::new();
        if source == STANDARD_INPUT {
            let to = Some(target.clone())
                .filter(|_| !inside)
                .ok_or_else(|| Error::is_directory(target))?;
            items.push(Item { from: source.into(), to, bytes: Some(0) });
        } else {
            let from = LocalPath::new(source.strip_prefix("file://").unwrap_or(source));
            // `.` and `..` take the name of the directory that they stand for.
            let named = if from.file_name().is_some() {
                from.to_owned()
            } else {
                from.canonicalize().map_err(|error| local_error(from, error))?
            };
            walk(from, if inside { child(target, &named)? } else { target.clone() }, &mut items)?;
        }
        self.refuse_clashes(&items).await?;

        let lease = self.client.open_lease().await?;
        let stored = match interruptible(self.store(&items, lease.id())).await {
            Ok(operations) => {
                self.client
                    .transact([operations, vec![Operation::ReleaseLease(lease.id())]].concat())
                    .await
            }
            Err(error) => Err(error),
        };
        if stored.is_err() {
            lease.release().await;
        }
        stored.map(drop)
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
        for item in items {
            match (self.client.find(&item.to).await?.map(|found| found.is_directory), item.bytes) {
                (Some(true), Some(_)) => return Err(Error::is_directory(&item.to)),
                (Some(false), Some(_)) if !self.has("f") => {
                    return Err(Error::path_exists(&item.to));
                }
                (Some(false), None) => return Err(Error::not_directory(&item.to)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Writes the blocks, and returns the operations that make them files.
    async fn store(&self, items: &[Item], lease: LeaseId) -> Result<Vec<Operation>> {
        let progress = &Progress::new("put", items.iter().filter_map(|item| item.bytes).sum());
        let way = &Semaphore::new(BYTES_AT_ONCE as usize);
        let store = async |item: &Item| {
            let path = item.to.clone();
            let Some(bytes) = item.bytes else {
                return Ok(Operation::MakeDirectory { path, parents: true });
            };
            let _share = way.acquire_many(bytes.min(BYTES_AT_ONCE.into()) as u32).await;
            let source = read(&item.from)?.inspect_ok(|piece| progress.advance(piece.len() as u64));
            let content = self.client.write_blocks(lease, source, self.call.options).await?;
            Ok(Operation::CreateFile { path, lease, content, overwrite: self.has("f") })
        };
        stream::iter(items).map(store).buffered(FILES_AT_ONCE).try_collect().await
    }
}

/// Parents come before their children. A loop of links ends at the limit on a path's depth.
fn walk(from: &LocalPath, to: Path, items: &mut Vec<Item>) -> Result<()> {
    let metadata = from.metadata().map_err(|error| local_error(from, error))?;
    items.push(Item {
        from: from.to_owned(),
        to: to.clone(),
        bytes: Some(metadata.len()).filter(|_| !metadata.is_dir()),
    });
    if metadata.is_dir() {
        for entry in from.read_dir().map_err(|error| local_error(from, error))? {
            let path = entry.map_err(|error| local_error(from, error))?.path();
            walk(&path, child(&to, &path)?, items)?;
        }
    }
    Ok(())
}

fn child(directory: &Path, local: &LocalPath) -> Result<Path> {
    let name = local.file_name().unwrap_or_default().to_str();
    directory.child(name.ok_or_else(|| {
        Error::invalid(format!("`{}': the name is not UTF-8; rename it", local.display()))
    })?)
}

fn read(path: &LocalPath) -> Result<impl Stream<Item = Result<Bytes>>> {
    let source: Box<dyn Read + Send> = match path == LocalPath::new(STANDARD_INPUT) {
        true => Box::new(std::io::stdin()),
        false => Box::new(std::fs::File::open(path).map_err(|error| local_error(path, error))?),
    };
    Ok(stream::try_unfold(source, move |mut source| async move {
        let piece = spawn_blocking(move || {
            let mut piece = Vec::with_capacity(READ_BYTES as usize);
            source.by_ref().take(READ_BYTES).read_to_end(&mut piece)?;
            Ok((!piece.is_empty()).then(|| (Bytes::from(piece), source)))
        });
        piece.await?.map_err(|error| local_error(path, error))
    }))
}

pub(super) fn local_error(path: &LocalPath, error: std::io::Error) -> Error {
    match error.kind() {
        std::io::ErrorKind::NotFound => Error::no_such_path(path.display()),
        std::io::ErrorKind::AlreadyExists => Error::path_exists(path.display()),
        _ => Error::from(error).about(format!("`{}'", path.display())),
    }
}
