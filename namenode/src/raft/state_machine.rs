//! Applies committed entries to the namespace in memory, and keeps its latest snapshot in a file.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use kerf_protocol::Result;
use kerf_protocol::stored::{self, Format};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::Types;
use crate::namespace::Namespace;
use crate::replicas::Datanodes;

pub const SNAPSHOT_FORMAT: Format = Format { name: "snapshot", magic: *b"ksnp", version: 1 };

/// A snapshot holds this. `meta` comes first, so that it can be read alone.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Applied {
    pub meta: SnapshotMetaOf<Types>,
    pub namespace: Namespace,
}

impl Applied {
    pub fn voters(&self) -> std::collections::BTreeSet<u64> {
        self.meta.last_membership.voter_ids().collect()
    }

    pub fn index(&self) -> u64 {
        self.meta.last_log_id.map_or(0, |last| last.index)
    }
}

/// Whoever needs both locks takes `applied` first.
#[derive(Default)]
pub struct Shared {
    pub applied: RwLock<Applied>,
    pub datanodes: Mutex<Datanodes>,
}

#[derive(Clone)]
pub struct StateMachine {
    pub(super) shared: Arc<Shared>,
    /// Locked from the moment a snapshot is taken until it is written, so none replaces a newer.
    snapshot_path: Arc<Mutex<PathBuf>>,
}

impl StateMachine {
    pub fn open(snapshot_path: PathBuf, shared: Arc<Shared>) -> Result<Self> {
        if let Some(bytes) = read_if_present(&snapshot_path)? {
            let applied = SNAPSHOT_FORMAT.decode(&bytes);
            *shared.applied.write() =
                applied.map_err(|error| error.about(snapshot_path.display()))?;
        }
        Ok(Self { shared, snapshot_path: Arc::new(Mutex::new(snapshot_path)) })
    }

    async fn with_snapshot_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared, &std::path::Path) -> Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let Self { shared, snapshot_path } = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&shared, &snapshot_path.lock()));
        done.await?.map_err(io::Error::other)
    }
}

fn read_if_present(path: &std::path::Path) -> io::Result<Option<Vec<u8>>> {
    path.try_exists()?.then(|| std::fs::read(path)).transpose()
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Bytes>> {
        self.with_snapshot_file(|shared, path| {
            // Writers wait only for the clone, which shares nearly all of the state.
            let applied = shared.applied.read().clone();
            let (bytes, meta) = (SNAPSHOT_FORMAT.encode(&applied), applied.meta);
            stored::write_durably(path, &bytes)?;
            Ok(Snapshot { meta, snapshot: bytes.into() })
        })
        .await
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = self.shared.applied.read().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut applied = self.shared.applied.write();
            applied.meta.last_log_id = Some(entry.log_id);
            let mut freed = Vec::new();
            let result = match entry.payload {
                EntryPayload::Normal(batch) => batch
                    .0
                    .into_iter()
                    .map(|command| applied.namespace.apply(command, &mut freed))
                    .collect(),
                EntryPayload::Membership(members) => {
                    applied.meta.last_membership =
                        StoredMembershipOf::<Types>::new(Some(entry.log_id), members);
                    Vec::new()
                }
                EntryPayload::Blank => Vec::new(),
            };
            freed.into_iter().for_each(|block| self.shared.datanodes.lock().free(block));
            if let Some(responder) = responder {
                responder.send(result);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        bytes: Bytes,
    ) -> io::Result<()> {
        self.with_snapshot_file(move |shared, path| {
            let received = SNAPSHOT_FORMAT.decode(&bytes)?;
            stored::write_durably(path, &bytes)?;
            *shared.applied.write() = received;
            // Which blocks were freed on the way is unknown, so every datanode reports anew.
            *shared.datanodes.lock() = Datanodes::default();
            Ok(())
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Bytes>>> {
        self.with_snapshot_file(|_, path| {
            let Some(bytes) = read_if_present(path)? else { return Ok(None) };
            Ok(Some(Snapshot { meta: SNAPSHOT_FORMAT.decode(&bytes)?, snapshot: bytes.into() }))
        })
        .await
    }
}
