//! The async client of a kerf cluster: files, transactions and jobs.
//!
//! Make one [`Client`] and clone it. Its calls ride out the death of any one node, and calls that
//! are made at the same time share their round trips. It needs a Tokio runtime. The namenodes'
//! addresses and the credentials of the local cluster are in `$KERF_HOME/local`, as `cluster.toml`
//! and `user.pem`. `examples/rotate_log.rs` is a whole program.
//!
//! | To | Use |
//! |---|---|
//! | store a file | [`Client::create`] |
//! | write at its end | [`Client::append`] |
//! | read it | [`Client::open`], then [`Client::read_range`] or [`Client::reader`] |
//! | look around | [`Client::status`], [`Client::list`], [`Client::glob`], [`Client::usage`] |
//! | change many paths at once | [`Client::transact`], with [`Client::write_blocks`] for new content |
//!
//! An [`Error`] has a [`kind`](ErrorKind) and one line for the user. After one of the kind
//! `Unavailable`, a change may or may not have been made.

#![warn(missing_docs)]

mod appender;
mod batches;
mod calls;
mod data;
mod files;
mod glob;
mod lease;
mod namenodes;
mod objects;
mod reader;
mod submit;
mod uri;
mod writer;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use kerf_protocol::datanode::Location;
use kerf_protocol::health::Health;
pub use kerf_protocol::identity::Credentials;
use kerf_protocol::identity::Identity;
pub use kerf_protocol::namenode::{Attribute, File, Operation, Status, Usage};
use kerf_protocol::namenode::{
    Cluster, Input, LISTING_PAGE_ENTRIES, Outcome, Query, Record, Reply, Request,
};
pub use kerf_protocol::{Error, ErrorKind, Path, Result};
use kerf_protocol::{LeaseId, NodeId};

pub use self::appender::Appender;
use self::calls::Calls;
pub use self::data::{DataFile, DataReader};
pub use self::glob::Glob;
pub use self::lease::Lease;
use self::namenodes::Namenodes;
pub use self::objects::{HIDDEN_PREFIX, Hidden, ObjectStoreSettings};
pub use self::reader::FileReader;
pub use self::submit::JobListener;
pub use self::uri::Uri;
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
    calls: Arc<Calls>,
    authorities: Arc<[String]>,
    stores: Option<Arc<objects::Stores>>,
    credentials: Arc<Credentials>,
    acting_for: Option<Identity>,
    host: Option<Arc<Host>>,
}

/// The datanode in whose process a client runs.
struct Host {
    node: NodeId,
    replicas: Vec<PathBuf>,
    /// Outlives those of tasks.
    runtime: tokio::runtime::Handle,
}

impl Client {
    /// Connects on first use. Call it within a Tokio runtime.
    pub fn new(namenodes: &[SocketAddr], credentials: Credentials) -> Result<Self> {
        let calls = Arc::new(Calls::new(Namenodes::new(namenodes, &credentials)?));
        Ok(Self {
            calls,
            authorities: Arc::default(),
            stores: None,
            credentials: Arc::new(credentials),
            acting_for: None,
            host: None,
        })
    }

    /// Makes a client inside a datanode read that node's replicas from disk, blocking its thread
    /// as it does, and write there first.
    pub fn on_datanode(self, node: NodeId, replicas: Vec<PathBuf>) -> Self {
        Self {
            host: Some(Arc::new(Host {
                node,
                replicas,
                runtime: tokio::runtime::Handle::current(),
            })),
            ..self
        }
    }

    /// A node's client with only the rights of `user`.
    pub fn acting_for(&self, user: Identity) -> Self {
        Self { acting_for: Some(user), ..self.clone() }
    }

    /// Those that it connects with.
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// Whose rights it has.
    pub fn user(&self) -> &Identity {
        self.acting_for.as_ref().unwrap_or(self.credentials.identity())
    }

    /// Reads a path as the user typed it: a relative one starts at the user's home.
    pub fn resolve(&self, text: &str) -> Result<Path> {
        Path::home(&self.user().name)?.resolve(self.without_authority(text))
    }

    /// Makes `hdfs://AUTHORITY/a` mean `/a` for each of these, such as `namenode:8020`.
    pub fn known_as(self, authorities: &[String]) -> Self {
        Self { authorities: authorities.into(), ..self }
    }

    /// Drops the start of a URL that means this cluster.
    pub fn without_authority<'a>(&self, text: &'a str) -> &'a str {
        let Some(rest) = text.strip_prefix("hdfs://") else { return text };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        match authority.is_empty()
            || self.authorities.iter().any(|known| known.eq_ignore_ascii_case(authority))
        {
            true if path.is_empty() => "/",
            true => path,
            false => text,
        }
    }

    /// Tells this client and its clones of more namenodes. It also learns of them from those it knows.
    pub fn use_namenodes(&self, addresses: &[SocketAddr]) -> Result<()> {
        self.calls.namenodes.learn(addresses)
    }

    /// Changes which namenodes vote, by their ids. New ones must be running. For administrators.
    pub async fn set_voters(&self, ids: impl IntoIterator<Item = u64>) -> Result<()> {
        self.calls.namenodes.call(&Request::SetNamenodes(ids.into_iter().collect())).await.map(drop)
    }

    /// The totals and quotas of a path and all below it.
    pub async fn usage(&self, path: &Path) -> Result<Usage> {
        ask!(self, Query::Usage(path.clone()), Usage)
    }

    /// The state of every node, and of repair.
    pub async fn health(&self) -> Result<Health> {
        ask!(self, Query::Health, Health)
    }

    /// All of the metadata as of one moment. For administrators.
    pub async fn backup(&self) -> Result<bytes::Bytes> {
        ask!(self, Query::Backup, Backup)
    }

    /// Runs all of the operations or none, once, across failovers. If this is dropped or fails
    /// as unavailable, they may or may not have run.
    pub async fn transact(&self, operations: Vec<Operation>) -> Result<Outcome> {
        self.calls.write(self.acting_for.clone(), operations).await
    }

    /// Fails as not found if the path is missing.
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

    /// A file's blocks as they are now, for a reader.
    pub async fn open(&self, path: &Path) -> Result<File> {
        ask!(self, Query::Open(path.clone()), File)
    }

    /// What a lease has pinned, with the holders as they are now.
    pub async fn pinned(&self, lease: LeaseId) -> Result<Vec<Input>> {
        ask!(self, Query::Pinned(lease), Inputs)
    }

    /// The records under all of the prefixes, as of one moment.
    pub async fn records(&self, prefixes: Vec<String>) -> Result<Vec<Record>> {
        ask!(self, Query::Records(prefixes), Records)
    }

    /// The record with exactly this key.
    pub async fn record(&self, key: &str) -> Result<Option<Record>> {
        let records = self.records(vec![key.to_owned()]).await?;
        Ok(records.into_iter().find(|record| record.key == key))
    }

    /// The leader, and the datanodes that are live.
    pub async fn cluster(&self) -> Result<Cluster> {
        ask!(self, Query::Cluster, Cluster)
    }

    async fn locations(&self, query: Query) -> Result<Vec<Location>> {
        ask!(self, query, Locations)
    }

    async fn read(&self, query: Query) -> Result<Reply> {
        self.calls.read(self.acting_for.clone(), query).await
    }
}
