//! The everyday calls on files, each of which is one transaction.

use std::ops::Range;

use bytes::Bytes;
use futures::{Stream, stream};
use kerf_protocol::namenode::{File, Operation};
use kerf_protocol::{Path, Result};

use crate::{Client, WriteOptions};

impl Client {
    /// Stores `source` as a new file, which appears whole or not at all.
    pub async fn create(
        &self,
        path: &Path,
        source: impl Stream<Item = Result<Bytes>>,
        options: WriteOptions,
    ) -> Result<()> {
        let lease = self.open_lease().await?;
        let creating = async {
            let content = self.write_blocks(lease.id(), source, options).await?;
            self.transact(vec![Operation::CreateFile {
                path: path.clone(),
                lease: lease.id(),
                content,
                overwrite: false,
            }])
            .await
        };
        let created = creating.await;
        lease.release().await;
        created.map(drop)
    }

    /// The bytes of a range, in pieces of up to 256 KiB. The range may reach past the file's end.
    pub fn read_range(
        &self,
        file: File,
        range: Range<u64>,
    ) -> impl Stream<Item = Result<Bytes>> + use<> {
        let start = (self.reader(file, range.start), range.end.saturating_sub(range.start));
        stream::try_unfold(start, |(mut reader, left)| async move {
            let mut plain = Vec::new();
            if left == 0 || !reader.next(&mut plain).await? {
                return Ok(None);
            }
            plain.truncate(left.min(plain.len() as u64) as usize);
            let left = left - plain.len() as u64;
            Ok(Some((plain.into(), (reader, left))))
        })
    }

    /// Makes a directory, and those above it that are missing.
    pub async fn make_directories(&self, path: &Path) -> Result<()> {
        self.transact(vec![Operation::MakeDirectory { path: path.clone(), parents: true }])
            .await
            .map(drop)
    }

    /// Fails if `to` exists.
    pub async fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.transact(vec![Operation::Rename { from: from.clone(), to: to.clone() }])
            .await
            .map(drop)
    }

    /// Moves a file, or a directory with all in it, to the user's trash.
    pub async fn trash(&self, path: &Path) -> Result<()> {
        self.transact(vec![Operation::Trash { path: path.clone(), missing_ok: false }])
            .await
            .map(drop)
    }

    /// Deletes a file, or a directory with all in it, for good.
    pub async fn delete(&self, path: &Path) -> Result<()> {
        self.transact(vec![Operation::Delete {
            path: path.clone(),
            recursive: true,
            missing_ok: false,
        }])
        .await
        .map(drop)
    }
}
