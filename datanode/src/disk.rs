//! One directory of replicas, usually a disk of its own, which fails and recovers alone.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use kerf_protocol::{BlockId, Result, replica, stored};

pub struct Disk {
    pub root: PathBuf,
    pub replicas: PathBuf,
    /// Replicas that are being written.
    pub incoming: PathBuf,
    /// Replicas that wait for proof that they can be spared.
    pub doomed: PathBuf,
    works: AtomicBool,
    pub used_bytes: AtomicU64,
}

impl Disk {
    /// It counts as failed until it is probed.
    pub fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            replicas: crate::replica_directory(root),
            incoming: root.join("incoming"),
            doomed: root.join("doomed"),
            works: AtomicBool::new(false),
            used_bytes: AtomicU64::new(0),
        }
    }

    pub fn works(&self) -> bool {
        self.works.load(Relaxed)
    }

    /// Finds out whether the disk works, and returns whether that is news.
    pub fn probe(&self) -> bool {
        let outcome =
            if self.works() { self.check() } else { self.prepare().and_then(|()| self.check()) };
        let changed = self.works.swap(outcome.is_ok(), Relaxed) != outcome.is_ok();
        if let (true, Err(error)) = (changed, outcome) {
            tracing::warn!("the disk {} has failed: {error}", self.root.display());
        }
        changed
    }

    fn prepare(&self) -> Result<()> {
        if self.incoming.exists() {
            std::fs::remove_dir_all(&self.incoming)?;
        }
        [&self.replicas, &self.incoming, &self.doomed]
            .into_iter()
            .try_for_each(|path| stored::create_directory(path))?;
        for block in blocks_in(&self.doomed)? {
            std::fs::rename(
                replica::path(&self.doomed, block),
                replica::path(&self.replicas, block),
            )?;
        }
        let sizes = self.replicas.read_dir()?.map(|entry| Ok(entry?.metadata()?.len()));
        self.used_bytes.store(sizes.sum::<Result<u64>>()?, Relaxed);
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.replicas.read_dir()?;
        let probe = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.incoming.join("probe"));
        match probe.and_then(|file| file.write_all_at(b"kerf", 0).and_then(|()| file.sync_data())) {
            // A full disk still serves its replicas.
            Err(error) if error.kind() != std::io::ErrorKind::StorageFull => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Its capacity, and what is free.
    pub fn space(&self) -> (u64, u64) {
        rustix::fs::statvfs(&self.replicas)
            .map_or((0, 0), |disk| (disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize))
    }

    pub fn remove(&self, file: &Path) -> Result<()> {
        let bytes =
            file.metadata().and_then(|found| std::fs::remove_file(file).map(|()| found.len()));
        match bytes {
            Ok(bytes) => {
                _ = self
                    .used_bytes
                    .fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_sub(bytes)))
            }
            // Every namenode orders the same deletion.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

/// In order.
pub fn blocks_in(directory: &Path) -> Result<Vec<BlockId>> {
    let mut blocks = Vec::new();
    for entry in directory.read_dir()? {
        blocks.extend(entry?.file_name().to_str().and_then(|name| name.parse().ok()).map(BlockId));
    }
    blocks.sort_unstable();
    Ok(blocks)
}
