//! The client library: files, transactions, and failover between nodes.

mod glob;
mod lease;
mod namenodes;
mod reader;
mod submit;
mod writer;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use kerf_protocol::datanode::Location;
use kerf_protocol::identity::{Credentials, Identity};
use kerf_protocol::namenode::{
    Cluster, File, Input, LISTING_PAGE_ENTRIES, Operation, Outcome, Query, Record, Reply, Status,
};
use kerf_protocol::{Error, ErrorKind, LeaseId, NodeId, Path, Result};

pub use self::lease::Lease;
use self::namenodes::Namenodes;
pub use self::reader::FileReader;
pub use self::submit::JobListener;
pub use self::writer::WriteOptions;

/// Sends a query, and takes the one kind of reply that fits it.
macro_rules! ask {
    ($client:expr, $query:expr, $reply:ident) => {
        match $client.read($query).await? {
            Reply::$reply(answer) => Ok(answer),
            _ => Err(Error::unexpected_reply()),
        }
    };
}

/// A connection to a cluster. Clones share it.
#[derive(Clone)]
pub struct Client {
    namenodes: Arc<Namenodes>,
    credentials: Arc<Credentials>,
    acting_for: Option<Identity>,
    host: Option<Arc<Host>>,
}

/// The datanode in whose process a client runs.
struct Host {
    node: NodeId,
    replicas: PathBuf,
}

impl Client {
    /// Connects on first use. Call it within a Tokio runtime.
    pub fn new(namenodes: &[SocketAddr], credentials: Credentials) -> Result<Self> {
        let namenodes = Arc::new(Namenodes::new(namenodes, &credentials)?);
        Ok(Self { namenodes, credentials: Arc::new(credentials), acting_for: None, host: None })
    }

    /// Makes a client inside a datanode read that node's replicas from disk, blocking its thread
    /// as it does, and write there first.
    pub fn on_datanode(self, node: NodeId, replicas: PathBuf) -> Self {
        Self { host: Some(Arc::new(Host { node, replicas })), ..self }
    }

    /// A node's client with only the rights of `user`.
    pub fn acting_for(&self, user: Identity) -> Self {
        Self { acting_for: Some(user), ..self.clone() }
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    pub fn user(&self) -> &Identity {
        self.acting_for.as_ref().unwrap_or(self.credentials.identity())
    }

    /// Reads a path as the user typed it: a relative one starts at the user's home.
    pub fn resolve(&self, text: &str) -> Result<Path> {
        Path::home(&self.user().name)?.resolve(text)
    }

    /// Runs all of the operations or none, once, across failovers. If this is dropped or fails
    /// as unavailable, they may or may not have run.
    pub async fn transact(&self, operations: Vec<Operation>) -> Result<Outcome> {
        self.namenodes.write(self.acting_for.clone(), operations).await
    }

    pub async fn status(&self, path: &Path) -> Result<Status> {
        ask!(self, Query::Status(path.clone()), Status)
    }

    /// As [`Client::status`], for a path that may be missing.
    pub async fn find(&self, path: &Path) -> Result<Option<Status>> {
        match self.status(path).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// A directory's entries, by name.
    pub async fn list(&self, directory: &Path) -> Result<Vec<Status>> {
        let mut entries: Vec<Status> = Vec::new();
        loop {
            let after = entries.last().map(|entry| entry.path.name().to_owned());
            let page = ask!(self, Query::List { directory: directory.clone(), after }, Listing)?;
            let last_page = page.len() < LISTING_PAGE_ENTRIES;
            entries.extend(page);
            if last_page {
                return Ok(entries);
            }
        }
    }

    pub async fn open(&self, path: &Path) -> Result<File> {
        ask!(self, Query::Open(path.clone()), File)
    }

    pub async fn pinned(&self, lease: LeaseId) -> Result<Vec<Input>> {
        ask!(self, Query::Pinned(lease), Inputs)
    }

    /// The records under all of the prefixes, as of one moment.
    pub async fn records(&self, prefixes: Vec<String>) -> Result<Vec<Record>> {
        ask!(self, Query::Records(prefixes), Records)
    }

    pub async fn record(&self, key: &str) -> Result<Option<Record>> {
        let records = self.records(vec![key.to_owned()]).await?;
        Ok(records.into_iter().find(|record| record.key == key))
    }

    pub async fn cluster(&self) -> Result<Cluster> {
        ask!(self, Query::Cluster, Cluster)
    }

    async fn locations(&self, query: Query) -> Result<Vec<Location>> {
        ask!(self, query, Locations)
    }

    async fn read(&self, query: Query) -> Result<Reply> {
        self.namenodes.read(self.acting_for.clone(), query).await
    }
}
