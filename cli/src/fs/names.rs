//! mkdir, touch, mv, rm, rmdir and expunge.

use kerf_protocol::namenode::{Attribute, Content, Operation, Status, TRASH};
use kerf_protocol::{Error, ErrorKind, LeaseId, Result, now_ms};

use super::{Match, Shell};
use crate::terminal::{emit_line, tell};

impl Shell {
    pub(super) async fn mkdir(&self) -> Result<()> {
        for text in &self.call.operands {
            let make = async {
                self.client
                    .transact(vec![Operation::MakeDirectory {
                        path: self.client.resolve(text)?,
                        parents: self.has("p"),
                    }])
                    .await
            };
            self.tolerate(make.await)?;
        }
        Ok(())
    }

    pub(super) async fn touch(&self) -> Result<()> {
        let read = |text: &String| {
            let time = chrono::NaiveDateTime::parse_from_str(text, "%Y%m%d:%H%M%S").ok()?;
            u64::try_from(time.and_local_timezone(chrono::Local).earliest()?.timestamp_millis())
                .ok()
        };
        let time = self
            .call
            .flags
            .get("t")
            .map_or(Some(now_ms()), read)
            .ok_or_else(|| self.misuse("a time is written 20150517:103000"))?;
        for text in &self.call.operands {
            self.tolerate(self.touch_one(text, time).await)?;
        }
        Ok(())
    }

    async fn touch_one(&self, text: &str, time_ms: u64) -> Result<()> {
        let path = self.client.resolve(text)?;
        let content = Content { replication: self.call.options.replication, blocks: Vec::new() };
        let create = Operation::CreateFile {
            path: path.clone(),
            lease: LeaseId::default(),
            content,
            overwrite: false,
        };
        let stamp = Operation::Change(path.clone(), Attribute::ModifiedMs(time_ms));
        let operations = match (self.client.find(&path).await?, self.call.command) {
            (None, _) if self.has("c") => return Ok(()),
            (None, _) => vec![create, stamp],
            (Some(found), "touchz") if found.is_directory => return Err(Error::is_directory(path)),
            (Some(found), "touchz") if found.bytes > 0 => {
                return Err(Error::invalid(format!("`{path}': Not a zero-length file")));
            }
            (Some(_), _) => vec![stamp],
        };
        self.client.transact(operations).await.map(drop)
    }

    pub(super) async fn mv(&self) -> Result<()> {
        for (status, to) in self.placed_sources().await? {
            let rename = async { self.client.rename(&status.path, &to?).await };
            self.tolerate(rename.await)?;
        }
        Ok(())
    }

    pub(super) async fn rm(&self) -> Result<()> {
        let (bin, mut trashed) = (self.client.resolve(TRASH)?, false);
        for operand in &self.call.operands {
            let matches = match self.glob(operand).await {
                Err(error) if error.kind == ErrorKind::NotFound && self.has("f") => continue,
                matches => self.tolerate(matches)?.unwrap_or_default(),
            };
            // Together, so that they share their round trips.
            let outcomes =
                futures::future::join_all(matches.iter().map(|found| self.remove(found))).await;
            for (found, outcome) in matches.iter().zip(outcomes) {
                if self.tolerate(outcome)?.is_some() {
                    trashed |= !self.has("skipTrash") && !found.path.is_within(&bin);
                    emit_line(format!("Deleted {}", self.shown(operand, &found.path)))?;
                }
            }
        }
        if trashed {
            tell(format!(
                "It is in the trash for now, under {bin}/Current; -skipTrash frees the space at once."
            ));
        }
        Ok(())
    }

    async fn remove(&self, found: &Status) -> Result<()> {
        let (path, recursive, missing_ok) =
            (found.path.clone(), self.has("r") || self.has("R"), self.has("f"));
        if found.is_directory && !recursive {
            return Err(Error::is_directory(path));
        }
        let operation = if self.has("skipTrash") {
            Operation::Delete { path, recursive, missing_ok }
        } else {
            Operation::Trash { path, missing_ok }
        };
        self.client.transact(vec![operation]).await.map(drop)
    }

    pub(super) async fn rmdir(&self) -> Result<()> {
        for Match { status: Status { path, .. }, .. } in self.matches(&self.call.operands).await? {
            // The first of the two fails on a file.
            let delete =
                Operation::Delete { path: path.clone(), recursive: false, missing_ok: false };
            match self
                .client
                .transact(vec![
                    Operation::MakeDirectory { path: path.clone(), parents: true },
                    delete,
                ])
                .await
            {
                Err(error)
                    if error == Error::not_empty(&path)
                        && self.has("-ignore-fail-on-non-empty") => {}
                outcome => drop(self.tolerate(outcome)?),
            }
        }
        Ok(())
    }

    /// Without `-immediate`, Hadoop removes only what has expired, which here goes by itself.
    pub(super) async fn expunge(&self) -> Result<()> {
        if !self.has("immediate") {
            tell("What has expired is gone already; -immediate empties the whole trash.");
            return Ok(());
        }
        let delete = Operation::Delete {
            path: self.client.resolve(TRASH)?,
            recursive: true,
            missing_ok: true,
        };
        self.client.transact(vec![delete]).await.map(drop)
    }
}
