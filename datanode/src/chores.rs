//! Carries out the namenodes' orders in the background, gently.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use kerf_protocol::datanode::{self, FRAME_PATIENCE, Location, receive_frame};
use kerf_protocol::health::{Chore, Replica};
use kerf_protocol::identity::Credentials;
use kerf_protocol::wire::within;
use kerf_protocol::{BlockId, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::scrubber::Pace;
use crate::store::{News, Store};

const AT_ONCE: usize = 4;

pub struct Chores {
    store: Arc<Store>,
    credentials: Credentials,
    pace: Mutex<Pace>,
    turns: Semaphore,
    /// A namenode repeats an order that takes long.
    accepted: Mutex<HashSet<BlockId>>,
}

impl Chores {
    pub fn new(store: Arc<Store>, credentials: Credentials, bytes_per_second: u64) -> Self {
        let pace = Mutex::new(Pace::new(bytes_per_second));
        Self {
            store,
            credentials,
            pace,
            turns: Semaphore::new(AT_ONCE),
            accepted: Mutex::default(),
        }
    }

    pub fn delete(&self, blocks: Vec<BlockId>) {
        let store = self.store.clone();
        let delete = move |block| {
            store
                .delete(block)
                .unwrap_or_else(|error| tracing::warn!("cannot delete block {block}: {error}"))
        };
        if !blocks.is_empty() {
            spawn_blocking(move || blocks.into_iter().for_each(delete));
        }
    }

    pub fn accept(self: &Arc<Self>, block: BlockId, chore: Chore) {
        if !self.accepted.lock().insert(block) {
            return;
        }
        let chores = self.clone();
        tokio::spawn(async move {
            let (_turn, worker) = (chores.turns.acquire().await, chores.clone());
            if let Ok(Err(error)) = spawn_blocking(move || worker.perform(block, &chore)).await {
                tracing::warn!("cannot repair block {block}: {error}");
            }
            chores.accepted.lock().remove(&block);
        });
    }

    fn perform(&self, block: BlockId, chore: &Chore) -> Result<()> {
        match chore {
            Chore::Copy(sources) => {
                let tries = sources.iter().map(|source| self.copy(block, *source).err());
                tries
                    .collect::<Option<Vec<_>>>()
                    .and_then(|mut faults| faults.pop())
                    .map_or(Ok(()), Err)
            }
            Chore::Trim(keepers) if keepers.is_empty() => Ok(()),
            Chore::Trim(keepers) => self.store.trim(block, || {
                keepers.iter().try_for_each(|keeper| {
                    Handle::current().block_on(datanode::verify(*keeper, block, &self.credentials))
                })
            }),
        }
    }

    fn copy(&self, block: BlockId, source: Location) -> Result<()> {
        let mut draft = match self.store.create(&self.store.choose_disk()?, block) {
            // The namenode has not heard of it yet.
            Err(error) if error.kind == ErrorKind::Exists => {
                return self
                    .store
                    .verify(block, |_| {})
                    .map(|()| self.store.announce(News::Replica(block, Replica::Good)));
            }
            created => created?,
        };
        let (runtime, mut frame) = (Handle::current(), Vec::new());
        let (mut stream, _) =
            runtime.block_on(datanode::request_frames(source, block, 0, &self.credentials))?;
        while runtime.block_on(within(FRAME_PATIENCE, receive_frame(&mut stream, &mut frame)))? {
            draft.append(&frame)?;
            let pause = self.pace.lock().pause_after(frame.len(), Instant::now());
            std::thread::sleep(pause);
        }
        self.store.finish(vec![draft])
    }
}
