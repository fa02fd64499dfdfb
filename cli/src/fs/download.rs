//! get and getmerge.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path as LocalPath, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use futures::{StreamExt, TryStreamExt, stream};
use kerf_protocol::namenode::Status;
use kerf_protocol::{Error, Result};
use tempfile::NamedTempFile;

use super::upload::{local_error, local_path};
use super::{Match, Shell};
use crate::terminal::Progress;

const FILES_AT_ONCE: usize = 16;

impl Shell {
    pub(super) async fn get(&self) -> Result<()> {
        let (sources, text) = self.sources_and_target();
        let (sources, target) = (self.matches(sources).await?, local_path(text));
        if (sources.len() > 1 || text.ends_with('/')) && !target.is_dir() {
            return Err(if target.exists() {
                Error::not_directory(text)
            } else {
                Error::no_such_path(text)
            });
        }
        for Match { status, .. } in sources {
            let to =
                if target.is_dir() { target.join(status.path.name()) } else { target.to_owned() };
            self.tolerate(self.get_tree(status, &to).await)?;
        }
        Ok(())
    }

    async fn get_tree(&self, top: Status, to: &LocalPath) -> Result<()> {
        let depth = top.path.depth();
        let place = |found: &Status| {
            found.path.names().skip(depth).fold(to.to_owned(), |path, name| path.join(name))
        };
        let (directories, files): (Vec<Status>, Vec<Status>) =
            self.tree(top).await?.into_iter().partition(|found| found.is_directory);
        for directory in directories.iter().map(place).filter(|directory| !directory.is_dir()) {
            std::fs::create_dir(&directory).map_err(|error| local_error(&directory, error))?;
        }
        let progress = Progress::new("get", files.iter().map(|file| file.bytes).sum());
        let get = async |file: &Status| {
            let mut draft = Draft::new(place(file), self.has("f"))?;
            self.copy(self.client.open(&file.path).await?, 0, |bytes| {
                draft.write(bytes, &progress)
            })
            .await?;
            draft.finish()?;
            self.preserve(file, &place(file))
        };
        let outcomes = stream::iter(&files).map(get).buffered(FILES_AT_ONCE);
        outcomes.map(|outcome| self.tolerate(outcome)).try_for_each(async |_| Ok(())).await?;
        directories
            .iter()
            .rev()
            .try_for_each(|directory| self.preserve(directory, &place(directory)))
    }

    fn preserve(&self, source: &Status, copy: &LocalPath) -> Result<()> {
        let apply = || {
            let file = std::fs::File::open(copy)?;
            file.set_modified(UNIX_EPOCH + Duration::from_millis(source.modified_ms))?;
            file.set_permissions(Permissions::from_mode(source.mode.into()))
        };
        if self.has("p") { apply().map_err(|error| local_error(copy, error)) } else { Ok(()) }
    }

    /// A source that is missing stops it, since the result would pass for whole.
    pub(super) async fn getmerge(&self) -> Result<()> {
        let ((sources, target), mut files) = (self.sources_and_target(), Vec::new());
        for source in sources {
            for found in self.glob(source).await? {
                files.extend(if found.is_directory {
                    self.client.list(&found.path).await?
                } else {
                    vec![found]
                });
            }
        }
        files.retain(|file| !file.is_directory && (file.bytes > 0 || !self.has("skip-empty-file")));
        let (mut draft, progress) = (
            Draft::new(local_path(target).to_owned(), true)?,
            Progress::new("get", files.iter().map(|file| file.bytes).sum()),
        );
        for file in files {
            self.copy(self.client.open(&file.path).await?, 0, |bytes| {
                draft.write(bytes, &progress)
            })
            .await?;
            draft.write(if self.has("nl") { b"\n" } else { b"" }, &progress)?;
        }
        draft.finish()
    }
}

/// A local file that has another name until it is whole.
pub struct Draft {
    file: NamedTempFile,
    to: PathBuf,
    overwrite: bool,
}

impl Draft {
    pub fn new(to: PathBuf, overwrite: bool) -> Result<Self> {
        match to.metadata() {
            Ok(_) if !overwrite => return Err(Error::path_exists(to.display())),
            Ok(found) if !found.is_file() => {
                return Err(Error::invalid(format!("`{}': Is not a regular file", to.display())));
            }
            _ => {}
        }
        let mut builder = tempfile::Builder::new();
        let file = builder
            .prefix(".kerf-get-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(std::path::absolute(&to)?.with_file_name(""));
        Ok(Self { file: file.map_err(|error| local_error(&to, error))?, to, overwrite })
    }

    pub fn write(&mut self, bytes: &[u8], progress: &Progress) -> Result<()> {
        progress.advance(bytes.len() as u64);
        self.file.write_all(bytes).map_err(|error| local_error(&self.to, error))
    }

    pub fn finish(self) -> Result<()> {
        let named = if self.overwrite {
            self.file.persist(&self.to)
        } else {
            self.file.persist_noclobber(&self.to)
        };
        named.map(drop).map_err(|refusal| local_error(&self.to, refusal.error))
    }
}
