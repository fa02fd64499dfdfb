//! The calls that a namenode answers.
//!
//! [`Operation`] and [`Outcome`] are also stored, in the Raft log and in snapshots: add
//! variants at the end, and change none without a new version of those formats.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::datanode::Location;
use crate::health::{Health, Heartbeat, Orders};
use crate::identity::Identity;
use crate::{BlockId, LeaseId, NodeId, Path, Result};

pub const LISTING_PAGE_ENTRIES: usize = 4096;
pub const RECORD_BYTES_MAX: usize = 16 << 20;
/// A lease that nobody renews for this long is released.
pub const LEASE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

/// The same for a lease that has a file open, whose next writer is waiting.
pub const WRITER_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(8);
/// Calls that a client makes at the same time travel together, at most this many.
pub const BATCH_CALLS_MAX: usize = 256;
/// In each user's home.
pub const TRASH: &str = ".Trash";

/// The address of each namenode, by its id. It changes while nodes run.
pub type Members = tokio::sync::watch::Receiver<BTreeMap<u64, SocketAddr>>;

/// The leader answers reads and writes, with a [`Reply::Batch`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Linearizable.
    Read(Vec<Call<Query>>),
    /// Each is a transaction: all of its operations, in order, or none.
    Write(Vec<Call<(RequestId, Vec<Operation>)>>),
    /// Any namenode answers this.
    Heartbeat(Heartbeat),
    Raft(Bytes),
    /// Makes these the voters, once those that are new have caught up. For administrators.
    SetNamenodes(BTreeSet<u64>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call<T> {
    /// Only a node may act for another user.
    pub acting_for: Option<Identity>,
    pub body: T,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Status(Status),
    Listing(Vec<Status>),
    File(File),
    Inputs(Vec<Input>),
    Records(Vec<Record>),
    Locations(Vec<Location>),
    Cluster(Cluster),
    Written(Outcome),
    Orders(Orders),
    Raft(Bytes),
    Batch(Vec<Result<Reply>>),
    Usage(Usage),
    Health(Health),
    Backup(Bytes),
    /// This namenode does not lead. These are all that it knows of, some perhaps new to the client.
    Elsewhere(Vec<SocketAddr>),
}

/// Names a write, so that it runs once however often it is sent.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RequestId {
    pub client: u64,
    pub sequence: u64,
    /// The client waits for none of its writes below this, so their results can be forgotten.
    pub settled_below: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    Status(Path),
    /// One page of a directory's entries, by name.
    List {
        directory: Path,
        after: Option<String>,
    },
    Open(Path),
    /// What a lease has pinned, in the order of pinning.
    Pinned(LeaseId),
    /// The records whose keys start with any of these, by prefix and then by key.
    Records(Vec<String>),
    /// The live holders of a block.
    Locate(BlockId),
    /// Datanodes for a new block, with `near` first if it is among them.
    Place {
        replication: u8,
        near: Option<NodeId>,
        avoid: Vec<NodeId>,
    },
    Renew(LeaseId),
    Cluster,
    Usage(Path),
    Health,
    /// The whole namespace, for administrators.
    Backup,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    /// With `parents`, makes those that are missing and accepts a directory that exists.
    MakeDirectory {
        path: Path,
        parents: bool,
    },
    /// Makes a file of blocks that were written under `lease`.
    CreateFile {
        path: Path,
        lease: LeaseId,
        content: Content,
        overwrite: bool,
    },
    /// Fails if `to` exists.
    Rename {
        from: Path,
        to: Path,
    },
    Delete {
        path: Path,
        recursive: bool,
        missing_ok: bool,
    },
    /// Moves all that a directory holds to the trash.
    Clear(Path),
    /// Opens a lease, unless the caller has it open already.
    OpenLease(LeaseId),
    /// Draws a new block id, which lives as long as the lease unless a file takes it.
    AllocateBlock(LeaseId),
    /// Notes the data files at or below `path`, and keeps their blocks as long as the lease.
    /// Names below `path` that start with `.` or `_` are not data.
    Pin {
        lease: LeaseId,
        path: Path,
    },
    ReleaseLease(LeaseId),
    /// Fails as a conflict unless the record has this version; `None` expects no record.
    ExpectRecord {
        key: String,
        version: Option<u64>,
    },
    /// Only nodes write records. A private one is hidden from users other than its owner.
    PutRecord {
        key: String,
        value: Bytes,
        private: bool,
    },
    DeleteRecord(String),
    /// Fails as a conflict if any record's key starts with this.
    ExpectNoRecords(String),
    /// Moves a path to the caller's trash. What is there already is deleted.
    Trash {
        path: Path,
        missing_ok: bool,
    },
    Change(Path, Attribute),
    /// Makes the lease the file's one writer, wherever the file moves, until either is gone.
    OpenFile {
        lease: LeaseId,
        path: Path,
    },
    /// Keeps so many blocks of the lease's open file, and adds those written under the lease.
    Splice {
        lease: LeaseId,
        keep: usize,
        blocks: Vec<Block>,
    },
    /// A datanode that drains gets no new replicas, and loses those that it has to the others.
    Drain(NodeId, bool),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Attribute {
    Mode(u16),
    Owner(String),
    Group(String),
    ModifiedMs(u64),
    Replication(u8),
    NameQuota(Option<u64>),
    SpaceQuota(Option<u64>),
}

/// Of a path and all below it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub directories: u64,
    pub files: u64,
    pub bytes: u64,
    /// Bytes times replication, before compression.
    pub space: u64,
    /// Bounds directories and files together.
    pub name_quota: Option<u64>,
    pub space_quota: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// The version of every record that the transaction wrote.
    pub version: u64,
    pub allocated: Vec<BlockId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub id: BlockId,
    /// Of the user's bytes, before compression.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub replication: u8,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub path: Path,
    pub is_directory: bool,
    pub bytes: u64,
    pub replication: u8,
    pub owner: String,
    pub group: String,
    pub mode: u16,
    pub modified_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocatedBlock {
    pub block: Block,
    pub holders: Vec<Location>,
    /// Whether no live replica is good, so that `holders` are those with damaged ones.
    pub damaged: bool,
}

/// A file as of one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    pub path: Path,
    pub blocks: Vec<LocatedBlock>,
}

impl File {
    pub fn bytes(&self) -> u64 {
        self.blocks.iter().map(|located| located.block.bytes).sum()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub path: Path,
    /// `None` if the path did not exist.
    pub files: Option<Vec<File>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub key: String,
    pub version: u64,
    pub owner: String,
    pub private: bool,
    pub value: Bytes,
}

/// One run of a datanode's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Datanode {
    pub location: Location,
    pub incarnation: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cluster {
    pub leader: u64,
    pub live: Vec<Datanode>,
    /// Whether the leader has run long enough to have heard from every live datanode.
    pub settled: bool,
}
