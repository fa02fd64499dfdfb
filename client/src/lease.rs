use kerf_protocol::namenode::{File, LEASE_TIMEOUT, Operation, Query, WRITER_TIMEOUT};
use kerf_protocol::{Error, LeaseId, Path, Result};
use tokio_util::task::AbortOnDropHandle;

use crate::Client;

/// Renews a lease in the background. Dropped, it leaves the lease to expire, and with it every
/// block that was written under it and not filed.
pub struct Lease {
    client: Client,
    id: LeaseId,
    _renewing: AbortOnDropHandle<()>,
}

impl Client {
    /// For [`Client::write_blocks`] and [`Lease::pin`].
    pub async fn open_lease(&self) -> Result<Lease> {
        let id = LeaseId(rand::random());
        self.transact(vec![Operation::OpenLease(id)]).await?;
        Ok(self.keep_lease(id))
    }

    /// Takes over the renewal of a lease that is open.
    pub fn keep_lease(&self, id: LeaseId) -> Lease {
        let client = self.clone();
        let renewing = tokio::spawn(async move {
            loop {
                tokio::time::sleep(WRITER_TIMEOUT / 4).await;
                // A lost lease shows in the next transaction that needs it.
                let _ = client.read(Query::Renew(id)).await;
            }
        });
        Lease { client: self.clone(), id, _renewing: AbortOnDropHandle::new(renewing) }
    }
}

impl Lease {
    /// For the operations that name a lease.
    pub fn id(&self) -> LeaseId {
        self.id
    }

    /// The data files at or below `path` as they are now, readable for as long as the lease lasts.
    pub async fn pin(&self, path: &Path) -> Result<Vec<File>> {
        self.client.transact(vec![Operation::Pin { lease: self.id, path: path.clone() }]).await?;
        let latest =
            self.client.pinned(self.id).await?.into_iter().rfind(|input| input.path == *path);
        latest.and_then(|input| input.files).ok_or_else(|| Error::no_such_path(path))
    }

    /// Frees what the lease holds. If the cluster cannot be told, the lease expires by itself.
    pub async fn release(self) {
        let release = self.client.transact(vec![Operation::ReleaseLease(self.id)]);
        let _ = tokio::time::timeout(LEASE_TIMEOUT / 20, release).await;
    }
}
