//! A copy of the namespace in a file, and new namenodes made from it.

use std::collections::BTreeSet;
use std::path::Path;

use bytes::Bytes;
use kerf_protocol::Result;
use kerf_protocol::stored::{self, Format};
use openraft::Membership;
use openraft::type_config::alias::{
    CommittedLeaderIdOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf,
};
use openraft::vote::RaftLeaderId;

use super::state_machine::{Applied, SNAPSHOT_FORMAT, Shared};
use super::{SNAPSHOT_FILE, Types};
use crate::namespace::Namespace;

const BACKUP_FORMAT: Format = Format { name: "backup", magic: *b"kbak", version: 1 };

pub async fn backup(shared: &Shared) -> Result<Bytes> {
    let namespace = shared.applied.read().namespace.clone();
    Ok(tokio::task::spawn_blocking(move || Backup(namespace).encode().into()).await?)
}

pub struct Backup(pub(crate) Namespace);

impl Backup {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        BACKUP_FORMAT.decode(bytes).map(Self)
    }

    pub fn encode(&self) -> Vec<u8> {
        BACKUP_FORMAT.encode(&self.0)
    }

    /// Fills the empty directory of each namenode. Started from there, the cluster deletes the
    /// replicas that were written after the backup.
    pub fn restore(self, namenodes: &[(u64, impl AsRef<Path>)]) -> Result<()> {
        let Self(mut namespace) = self;
        namespace.disown_its_future();
        let voters: BTreeSet<u64> = namenodes.iter().map(|(id, _)| *id).collect();
        // Before any election, as the first entry of a new cluster is.
        let origin = Some(LogIdOf::<Types>::new(CommittedLeaderIdOf::<Types>::new(0, 0), 1));
        let last_membership = StoredMembershipOf::<Types>::new(
            origin,
            Membership::new_with_defaults(vec![voters], []),
        );
        let meta = SnapshotMetaOf::<Types> { last_log_id: origin, last_membership };
        let snapshot = SNAPSHOT_FORMAT.encode(&Applied { meta, namespace });
        namenodes.iter().try_for_each(|(_, directory)| {
            stored::create_directory(directory.as_ref())?;
            stored::write_durably(&directory.as_ref().join(SNAPSHOT_FILE), &snapshot)
        })
    }
}
