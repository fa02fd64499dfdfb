//! cat and get.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path as LocalPath;

use kerf_protocol::namenode::{File, Status};
use kerf_protocol::{Error, Result};

use super::Shell;
use super::upload::local_error;
use crate::terminal::{Progress, emit};

impl Shell {
    pub(super) async fn cat(&self) -> Result<()> {
        for found in self.glob_all(&self.call.operands).await? {
            if let Some(file) = self.tolerate(self.client.open(&found.path).await)? {
                self.tolerate(self.copy(file, emit).await)?;
            }
        }
        Ok(())
    }

    pub(super) async fn get(&self) -> Result<()> {
        let (sources, text) = self.sources_and_target();
        let (sources, target) = (
            self.glob_all(sources).await?,
            LocalPath::new(text.strip_prefix("file://").unwrap_or(text)),
        );
        if (sources.len() > 1 || text.ends_with('/')) && !target.is_dir() {
            return Err(if target.exists() {
                Error::not_directory(text)
            } else {
                Error::no_such_path(text)
            });
        }
        for source in &sources {
            let to =
                if target.is_dir() { target.join(source.path.name()) } else { target.to_owned() };
            self.tolerate(self.get_tree(source, &to).await)?;
        }
        Ok(())
    }

    async fn get_tree(&self, source: &Status, to: &LocalPath) -> Result<()> {
        if !source.is_directory {
            return self.get_file(self.client.open(&source.path).await?, to).await;
        }
        if !to.is_dir() {
            std::fs::create_dir(to).map_err(|error| local_error(to, error))?;
        }
        for entry in self.client.list(&source.path).await? {
            self.tolerate(Box::pin(self.get_tree(&entry, &to.join(entry.path.name()))).await)?;
        }
        Ok(())
    }

    /// The file has another name until it is whole.
    async fn get_file(&self, file: File, to: &LocalPath) -> Result<()> {
        let local = |error| local_error(to, error);
        match to.metadata() {
            Ok(_) if !self.has("f") => return Err(Error::path_exists(to.display())),
            Ok(found) if !found.is_file() => {
                return Err(Error::invalid(format!("`{}': Is not a regular file", to.display())));
            }
            _ => {}
        }
        let directory = std::path::absolute(to)?.with_file_name("");
        let mut draft = tempfile::Builder::new();
        let mut draft = draft
            .prefix(".kerf-get-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(directory)
            .map_err(local)?;
        let progress = Progress::new("get", file.bytes());
        self.copy(file, |bytes| {
            progress.advance(bytes.len() as u64);
            draft.write_all(bytes).map_err(local)
        })
        .await?;
        let named = if self.has("f") { draft.persist(to) } else { draft.persist_noclobber(to) };
        named.map(drop).map_err(|refusal| local(refusal.error))
    }

    async fn copy(&self, file: File, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (mut reader, mut plain) = (self.client.reader(file, 0), Vec::new());
        while reader.next(&mut plain).await? {
            write(&plain)?;
        }
        Ok(())
    }
}
