//! What datanodes and namenodes tell each other, and operators, about replicas.

use serde::{Deserialize, Serialize};

use crate::datanode::Location;
use crate::namenode::Datanode;
use crate::{BlockId, NodeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Replica {
    Good,
    Damaged,
    Gone,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// Datanodes of one rack may fail together.
    pub rack: String,
    /// Of the disks that work.
    pub capacity_bytes: u64,
    pub free_bytes: u64,
    /// By replicas.
    pub used_bytes: u64,
    pub failed_disks: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub datanode: Datanode,
    pub site: Site,
    /// Whether `replicas` is all of them, or only the changes since the last heartbeat.
    pub full: bool,
    pub replicas: Vec<(BlockId, Replica)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub report_fully: bool,
    /// Blocks that nothing refers to any more.
    pub delete: Vec<BlockId>,
    pub chores: Vec<(BlockId, Chore)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Chore {
    /// Fetch a replica from the first of these that can give it.
    Copy(Vec<Location>),
    /// Delete the replica, if all of these prove that theirs are good.
    Trim(Vec<Location>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Health {
    pub leader: u64,
    pub namenodes: Vec<u64>,
    pub datanodes: Vec<DatanodeHealth>,
    pub census: Census,
    /// Copies and trims that are under way.
    pub chores: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DatanodeHealth {
    pub node: NodeId,
    pub site: Site,
    pub replicas: u64,
    pub is_live: bool,
    pub is_draining: bool,
}

/// As of the latest pass over the blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Census {
    pub blocks: u64,
    /// Fewer good replicas are on running datanodes than should and could be.
    pub under_replicated: u64,
    /// None is.
    pub missing: u64,
}
