//! The calls that a namenode answers.
//!
//! [`Operation`] and [`Outcome`] are also stored, in the Raft log and in snapshots: add
//! variants at the end, and change none without a new version of those formats.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::datanode::Location;
use crate::identity::Identity;
use crate::{BlockId, LeaseId, NodeId, Path};

pub const LISTING_PAGE_ENTRIES: usize = 4096;
pub const RECORD_BYTES_MAX: usize = 16 << 20;
/// A lease that nobody renews for this long is released.
pub const LEASE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Linearizable. Only a node may act for another user.
    Read {
        acting_for: Option<Identity>,
        query: Query,
    },
    /// All of the operations, in order, or none.
    Write {
        acting_for: Option<Identity>,
        id: RequestId,
        operations: Vec<Operation>,
    },
    /// Any namenode answers this; only the leader answers the two above.
    Heartbeat(Heartbeat),
    Raft(Bytes),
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
    /// Deletes all that a directory holds.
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
    pub mode: u16,
    pub modified_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocatedBlock {
    pub block: Block,
    pub holders: Vec<Location>,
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
    /// The leader's place in the list of namenodes.
    pub leader: usize,
    pub live: Vec<Datanode>,
    /// Whether the leader has run long enough to have heard from every live datanode.
    pub settled: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub datanode: Datanode,
    pub free_bytes: u64,
    /// Whether `stored` is every replica, or only those since the last heartbeat.
    pub full: bool,
    pub stored: Vec<BlockId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub report_fully: bool,
    pub delete: Vec<BlockId>,
}
