//! Replica files. One that stands in `replicas/` is whole and synced; `incoming/` holds the rest.
//! All calls block.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use kerf_protocol::replica::{self, ReplicaReader};
use kerf_protocol::{BlockId, Error, Result, frame, stored};
use tokio::sync::broadcast;

/// A listener that falls further behind than this lists the directory instead.
const NEWS_MAX: usize = 4096;

pub struct Store {
    replicas: PathBuf,
    incoming: PathBuf,
    news: broadcast::Sender<BlockId>,
}

impl Store {
    pub fn open(directory: &Path) -> Result<Self> {
        let (replicas, incoming) =
            (crate::replica_directory(directory), directory.join("incoming"));
        if incoming.exists() {
            std::fs::remove_dir_all(&incoming)?;
        }
        stored::create_directory(&replicas)?;
        stored::create_directory(&incoming)?;
        Ok(Self { replicas, incoming, news: broadcast::Sender::new(NEWS_MAX) })
    }

    /// Tells of every replica that is finished from now on.
    pub fn news(&self) -> broadcast::Receiver<BlockId> {
        self.news.subscribe()
    }

    pub fn list(&self) -> Result<Vec<BlockId>> {
        let mut blocks = Vec::new();
        for entry in std::fs::read_dir(&self.replicas)? {
            let name = entry?.file_name();
            blocks.extend(name.to_str().and_then(|name| name.parse().ok()).map(BlockId));
        }
        Ok(blocks)
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(&self.replicas).map_err(std::io::Error::from)?;
        Ok(disk.f_bavail * disk.f_frsize)
    }

    pub fn read(&self, block: BlockId, offset: u64) -> Result<ReplicaReader> {
        ReplicaReader::open(&self.replicas, block, offset)
    }

    /// Every namenode orders the same deletion, so a missing replica is no error.
    pub fn delete(&self, block: BlockId) -> Result<()> {
        match std::fs::remove_file(replica::path(&self.replicas, block)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn create(&self, block: BlockId) -> Result<Draft<'_>> {
        let path = replica::path(&self.incoming, block);
        let file = File::create_new(&path)?;
        let mut draft = Draft { store: self, block, path, file, plain_bytes: 0 };
        if replica::path(&self.replicas, block).exists() {
            return Err(Error::invalid(format!(
                "block {block} is stored already, and cannot change"
            )));
        }
        draft.file.write_all(&replica::header(block))?;
        Ok(draft)
    }
}

/// A replica that is being written. Dropped unfinished, it is removed.
pub struct Draft<'a> {
    store: &'a Store,
    block: BlockId,
    path: PathBuf,
    file: File,
    plain_bytes: u64,
}

impl Draft<'_> {
    pub fn append(&mut self, frame: &[u8]) -> Result<()> {
        self.plain_bytes += frame::verify(frame)?.plain_bytes as u64;
        if self.plain_bytes > kerf_protocol::datanode::BLOCK_BYTES_MAX {
            return Err(Error::invalid("a block may hold at most 128 MiB"));
        }
        Ok(self.file.write_all(frame)?)
    }

    pub fn finish(self) -> Result<()> {
        stored::publish(&self.file, &self.path, &replica::path(&self.store.replicas, self.block))?;
        // Whoever starts to listen later lists the directory.
        let _ = self.store.news.send(self.block);
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        // Fails where `finish` has moved the file; any other leftover goes at the next start.
        let _ = std::fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(store: &Store, block: u64, pieces: &[&[u8]]) -> Result<()> {
        let mut draft = store.create(BlockId(block))?;
        pieces.iter().try_for_each(|piece| draft.append(&frame::encode(piece)))?;
        draft.finish()
    }

    #[test]
    fn a_read_starts_at_the_frame_that_holds_the_offset() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path()).unwrap();
        let full = vec![b'x'; frame::PLAIN_BYTES_MAX];
        write(&store, 1, &[&full, b"short", b"last"]).unwrap();
        let mut reader = store.read(BlockId(1), full.len() as u64 + 6).unwrap();
        assert_eq!(reader.plain_offset(), full.len() as u64 + 5);
        assert_eq!(reader.next_frame().unwrap().unwrap(), frame::encode(b"last"));
        assert!(reader.next_frame().unwrap().is_none());
    }

    #[test]
    fn only_whole_undamaged_replicas_are_kept_and_none_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path()).unwrap();
        write(&store, 1, &[b"first"]).unwrap();
        assert!(write(&store, 1, &[b"second"]).is_err());
        let mut damaged = frame::encode(b"second").to_vec();
        damaged[frame::HEADER_BYTES] ^= 1;
        assert!(store.create(BlockId(2)).unwrap().append(&damaged).is_err());
        std::mem::forget(store.create(BlockId(3)).unwrap());

        let restarted = Store::open(directory.path()).unwrap();
        assert_eq!(restarted.list().unwrap(), [BlockId(1)]);
        assert_eq!(std::fs::read_dir(&restarted.incoming).unwrap().count(), 0);
    }
}
