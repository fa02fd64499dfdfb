//! The replicas of one datanode. Their directories are the only record of them: a replica is
//! whole and synced before it gets its name. All calls block.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kerf_protocol::datanode::BLOCK_BYTES_MAX;
use kerf_protocol::health::{Replica, Site};
use kerf_protocol::replica::{self, ReplicaReader};
use kerf_protocol::{BlockId, Error, ErrorKind, Result, frame, stored};
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use tokio::sync::broadcast;

use crate::disk::{Disk, blocks_in};

/// A listener that falls further behind is told everything again.
const NEWS_MAX: usize = 16_384;
/// More replicas than this are synced by one call for their whole file system.
const SYNCS_MAX: usize = 8;
/// Writing to the disk starts as the bytes come, so that the sync at the end has little left.
const WRITE_BACK_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy)]
pub enum News {
    Replica(BlockId, Replica),
    /// A disk has failed or come back.
    Everything,
}

pub struct Store {
    pub disks: Vec<Arc<Disk>>,
    /// Forgotten at a restart, and found again by the next read or scrub.
    damaged: Mutex<HashSet<BlockId>>,
    news: broadcast::Sender<News>,
}

impl Store {
    pub fn open(roots: &[PathBuf]) -> Result<Self> {
        let disks: Vec<Arc<Disk>> = roots.iter().map(|root| Arc::new(Disk::new(root))).collect();
        disks
            .iter()
            .filter(|disk| !disk.probe())
            .for_each(|disk| tracing::warn!("the disk {} is not usable", disk.root.display()));
        let store =
            Self { disks, damaged: Mutex::default(), news: broadcast::Sender::new(NEWS_MAX) };
        store.choose_disk().map(drop).map(|()| store)
    }

    pub fn news(&self) -> broadcast::Receiver<News> {
        self.news.subscribe()
    }

    /// Whoever starts to listen later lists the directories.
    pub fn announce(&self, news: News) {
        if let News::Replica(block, replica) = news {
            let mut damaged = self.damaged.lock();
            _ = if replica == Replica::Damaged {
                damaged.insert(block)
            } else {
                damaged.remove(&block)
            };
        }
        let _ = self.news.send(news);
    }

    fn working(&self) -> impl Iterator<Item = &Arc<Disk>> {
        self.disks.iter().filter(|disk| disk.works())
    }

    /// A disk that cannot be listed is left out, and its next probe fails.
    pub fn list(&self) -> Vec<(BlockId, Replica)> {
        let blocks = self.working().flat_map(|disk| blocks_in(&disk.replicas).unwrap_or_default());
        let damaged = self.damaged.lock().clone();
        blocks
            .map(|block| {
                (block, if damaged.contains(&block) { Replica::Damaged } else { Replica::Good })
            })
            .collect()
    }

    pub fn site(&self, rack: &str) -> Site {
        let mut site = Site {
            rack: rack.to_owned(),
            failed_disks: self.disks.len() as u32,
            ..Site::default()
        };
        for disk in self.working() {
            let (capacity_bytes, free_bytes) = disk.space();
            site.capacity_bytes += capacity_bytes;
            site.free_bytes += free_bytes;
            site.used_bytes += disk.used_bytes.load(Relaxed);
            site.failed_disks -= 1;
        }
        site
    }

    pub fn read(&self, block: BlockId, offset: u64) -> Result<ReplicaReader> {
        ReplicaReader::open(self.working().map(|disk| &disk.replicas), block, offset)
    }

    /// Reads the whole replica, and announces what it finds. `pace` hears the size of each frame.
    pub fn verify(&self, block: BlockId, mut pace: impl FnMut(usize)) -> Result<()> {
        let mut check = || {
            let mut replica = self.read(block, 0)?;
            while let Some(frame) = replica.next_frame()? {
                pace(frame::verify(frame)?.frame_bytes());
            }
            Ok(())
        };
        let outcome: Result<()> = check();
        match &outcome {
            Ok(()) if self.damaged.lock().contains(&block) => {
                self.announce(News::Replica(block, Replica::Good))
            }
            Ok(()) => {}
            Err(error) if error.kind == ErrorKind::NotFound => {
                self.announce(News::Replica(block, Replica::Gone))
            }
            Err(error) => {
                tracing::warn!("the replica of block {block} is damaged: {error}");
                self.announce(News::Replica(block, Replica::Damaged));
            }
        }
        outcome
    }

    fn holding(&self, block: BlockId) -> impl Iterator<Item = &Arc<Disk>> {
        self.working().filter(move |disk| replica::path(&disk.replicas, block).exists())
    }

    pub fn delete(&self, block: BlockId) -> Result<()> {
        self.damaged.lock().remove(&block);
        self.working().try_for_each(|disk| disk.remove(&replica::path(&disk.replicas, block)))
    }

    /// Hides the replica while `can_spare` asks the other holders, and then deletes it or puts it
    /// back. Of two nodes that do this at once, at least one finds the other's replica missing.
    pub fn trim(&self, block: BlockId, can_spare: impl FnOnce() -> Result<()>) -> Result<()> {
        let paths = |disk: &Disk| {
            (replica::path(&disk.replicas, block), replica::path(&disk.doomed, block))
        };
        let disks: Vec<_> = self.holding(block).collect();
        disks
            .iter()
            .map(|disk| paths(disk))
            .try_for_each(|(kept, doomed)| std::fs::rename(kept, doomed))?;
        if let Err(refusal) = can_spare() {
            disks
                .iter()
                .map(|disk| paths(disk))
                .try_for_each(|(kept, doomed)| std::fs::rename(doomed, kept))?;
            // A report meanwhile may have missed it.
            if self.verify(block, |_| {}).is_ok() {
                self.announce(News::Replica(block, Replica::Good));
            }
            return Err(refusal);
        }
        self.announce(News::Replica(block, Replica::Gone));
        disks.iter().try_for_each(|disk| disk.remove(&paths(disk).1))
    }

    /// By free space, so that disks of different sizes fill together.
    pub fn choose_disk(&self) -> Result<Arc<Disk>> {
        let disks: Vec<_> = self
            .working()
            .map(|disk| (disk, disk.space().1.saturating_sub(BLOCK_BYTES_MAX) + 1))
            .collect();
        let chosen = disks.choose_weighted(&mut rand::rng(), |(_, room)| *room);
        chosen
            .map(|(disk, _)| Arc::clone(disk))
            .map_err(|_| Error::new(ErrorKind::Io, "none of the datanode's disks works"))
    }

    /// A replica never changes; only a damaged one may be replaced.
    pub fn create(&self, disk: &Arc<Disk>, block: BlockId) -> Result<Draft> {
        let path = replica::path(&disk.incoming, block);
        let mut draft = Draft {
            file: File::create_new(&path)?,
            disk: disk.clone(),
            block,
            path,
            plain_bytes: 0,
            bytes: 0,
        };
        if self.holding(block).next().is_some() && !self.damaged.lock().contains(&block) {
            return Err(Error::new(
                ErrorKind::Exists,
                format!("block {block} is stored already, and cannot change"),
            ));
        }
        draft.write(&replica::header(block, 0)).map(|()| draft)
    }

    /// Syncs drafts of one disk, and makes them replicas.
    pub fn finish(&self, drafts: Vec<Draft>) -> Result<()> {
        let Some(Draft { disk, file, .. }) = drafts.first() else { return Ok(()) };
        drafts.iter().try_for_each(|draft| {
            draft.file.write_all_at(&replica::header(draft.block, draft.plain_bytes), 0)
        })?;
        match drafts.len() {
            ..=SYNCS_MAX => drafts.iter().try_for_each(|draft| draft.file.sync_data())?,
            _ => rustix::fs::syncfs(file).map_err(std::io::Error::from)?,
        }
        for draft in &drafts {
            if self.damaged.lock().contains(&draft.block) {
                self.delete(draft.block)?;
            }
            std::fs::rename(&draft.path, replica::path(&disk.replicas, draft.block))?;
            disk.used_bytes.fetch_add(draft.bytes, Relaxed);
        }
        stored::sync_parent(&replica::path(&disk.replicas, drafts[0].block))?;
        drafts.iter().for_each(|draft| self.announce(News::Replica(draft.block, Replica::Good)));
        Ok(())
    }
}

/// A replica that is being written. Dropped unfinished, it is removed.
pub struct Draft {
    disk: Arc<Disk>,
    block: BlockId,
    path: PathBuf,
    file: File,
    plain_bytes: u64,
    bytes: u64,
}

impl Draft {
    pub fn append(&mut self, frame: &[u8]) -> Result<()> {
        self.plain_bytes += frame::verify(frame)?.plain_bytes as u64;
        if self.plain_bytes > BLOCK_BYTES_MAX {
            return Err(Error::invalid("a block may hold at most 128 MiB"));
        }
        self.write(frame)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes)?;
        let stretch = self.bytes / WRITE_BACK_BYTES;
        self.bytes += bytes.len() as u64;
        if self.bytes / WRITE_BACK_BYTES > stretch {
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(&self.file);
            let (start, length) = ((stretch * WRITE_BACK_BYTES) as i64, WRITE_BACK_BYTES as i64);
            // SAFETY: it takes only numbers. It is a hint: a failure shows in the sync.
            unsafe {
                libc::sync_file_range(descriptor, start, length, libc::SYNC_FILE_RANGE_WRITE)
            };
        }
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // Fails where `finish` has moved the file; any other leftover goes at the next start.
        let _ = std::fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: BlockId = BlockId(1);

    fn draft(store: &Store, block: u64, pieces: &[&[u8]]) -> Result<Draft> {
        let mut draft = store.create(&store.choose_disk()?, BlockId(block))?;
        pieces.iter().try_for_each(|piece| draft.append(&frame::encode(piece))).map(|()| draft)
    }

    fn store_with(pieces: &[&[u8]]) -> (tempfile::TempDir, Store) {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(&[directory.path().to_owned()]).unwrap();
        store.finish(vec![draft(&store, 1, pieces).unwrap()]).unwrap();
        (directory, store)
    }

    #[test]
    fn a_read_starts_at_the_frame_that_holds_the_offset() {
        let full = vec![b'x'; frame::PLAIN_BYTES_MAX];
        let (_directory, store) = store_with(&[&full, b"short", b"last"]);
        let mut reader = store.read(BLOCK, full.len() as u64 + 6).unwrap();
        assert_eq!(reader.plain_offset(), full.len() as u64 + 5);
        assert_eq!(reader.next_frame().unwrap().unwrap(), frame::encode(b"last"));
        assert!(reader.next_frame().unwrap().is_none());
    }

    #[test]
    fn only_whole_undamaged_replicas_are_kept_and_none_is_replaced() {
        let (directory, store) = store_with(&[b"first"]);
        assert!(draft(&store, 1, &[b"second"]).is_err());
        let mut damaged = frame::encode(b"second");
        damaged[frame::HEADER_BYTES] ^= 1;
        assert!(draft(&store, 2, &[]).unwrap().append(&damaged).is_err());
        std::mem::forget(draft(&store, 3, &[b"third"]).unwrap());

        let restarted = Store::open(&[directory.path().to_owned()]).unwrap();
        assert_eq!(restarted.list(), [(BLOCK, Replica::Good)]);
        assert_eq!(blocks_in(&restarted.disks[0].incoming).unwrap(), []);
    }

    #[test]
    fn every_cut_and_every_flipped_byte_of_a_replica_is_noticed() {
        let (_directory, store) = store_with(&[b"first", b"second"]);
        let path = replica::path(&store.disks[0].replicas, BLOCK);
        let whole = std::fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for bytes in [&flipped, &whole[..at], &whole] {
                std::fs::write(&path, bytes).unwrap();
                assert_eq!(store.verify(BLOCK, |_| {}).is_ok(), bytes == whole, "{at}");
                assert_eq!(
                    store.list(),
                    [(BLOCK, if bytes == whole { Replica::Good } else { Replica::Damaged })]
                );
            }
        }
    }

    #[test]
    fn two_last_replicas_that_are_trimmed_at_once_do_not_both_go() {
        let ((_one, one), (directory, other)) = (store_with(&[b"only"]), store_with(&[b"only"]));
        let trimmed = one.trim(BLOCK, || {
            assert!(other.trim(BLOCK, || one.verify(BLOCK, |_| {})).is_err());
            other.verify(BLOCK, |_| {})
        });
        assert!(trimmed.is_ok() && one.list().is_empty());

        // A crash in the middle of a trim keeps the replica.
        let disk = &other.disks[0];
        std::fs::rename(replica::path(&disk.replicas, BLOCK), replica::path(&disk.doomed, BLOCK))
            .unwrap();
        assert_eq!(
            Store::open(&[directory.path().to_owned()]).unwrap().list(),
            [(BLOCK, Replica::Good)]
        );
    }
}
