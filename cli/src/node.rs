//! Wires up a namenode, or a datanode with its executor.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use kerf_protocol::datanode::Location;
use kerf_protocol::identity::Credentials;
use kerf_protocol::namenode::Datanode;
use kerf_protocol::stream::{Listener, Service};
use kerf_protocol::{Error, NodeId, Result};
use tokio::sync::watch;

use crate::cluster::Configuration;

const JOB_MEMORY_MIN: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Namenode,
    Datanode,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Namenode => "namenode",
            Self::Datanode => "datanode",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Node {
    pub role: Role,
    pub id: usize,
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.role.name(), self.id)
    }
}

impl std::str::FromStr for Node {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = |role: Role| {
            Some(Self {
                role,
                id: text.strip_prefix(role.name())?.strip_prefix('-')?.parse().ok()?,
            })
        };
        read(Role::Namenode)
            .or(read(Role::Datanode))
            .ok_or_else(|| Error::invalid("a node is named as in datanode-2"))
    }
}

/// Of the changes to `cluster`, a running node follows those to the lists of nodes.
pub async fn run(
    node: Node,
    directory: PathBuf,
    cluster: watch::Receiver<Configuration>,
    credentials: Credentials,
) -> Result<()> {
    match node.role {
        Role::Namenode => run_namenode(node, directory, cluster, credentials).await,
        Role::Datanode => run_datanode(node, directory, cluster, credentials).await,
    }
}

fn follow<T: Send + Sync + 'static>(
    mut cluster: watch::Receiver<Configuration>,
    part: impl Fn(&Configuration) -> T + Send + 'static,
) -> watch::Receiver<T> {
    let (sender, receiver) = watch::channel(part(&cluster.borrow()));
    tokio::spawn(async move {
        while cluster.changed().await.is_ok() {
            sender.send_replace(part(&cluster.borrow()));
        }
    });
    receiver
}

async fn run_namenode(
    node: Node,
    directory: PathBuf,
    cluster: watch::Receiver<Configuration>,
    credentials: Credentials,
) -> Result<()> {
    let settings = cluster.borrow().clone();
    kerf_namenode::run(kerf_namenode::Config {
        id: node.id as u64,
        members: follow(cluster.clone(), Configuration::members),
        datanodes: follow(cluster, |cluster| cluster.count(Role::Datanode)),
        directory,
        snapshot_every_entries: settings.snapshot_every_entries,
        repair_delay: Duration::from_secs(settings.repair_delay_seconds),
        trash_time: Duration::from_secs(settings.trash_seconds),
        credentials,
    })
    .await
}

async fn run_datanode(
    node: Node,
    directory: PathBuf,
    cluster: watch::Receiver<Configuration>,
    credentials: Credentials,
) -> Result<()> {
    let settings = cluster.borrow().clone();
    let size = |text: &str, least, rule| {
        parse_size::parse_size(text)
            .ok()
            .filter(|bytes| *bytes >= least)
            .ok_or_else(|| Error::invalid(rule))
    };
    let memory =
        size(&settings.job_memory, JOB_MEMORY_MIN, "job_memory must be a size of at least 64MiB")?;
    let repair_bytes_per_second =
        size(&settings.repair_rate, 1, "repair_rate must be a size, such as 100MB")?;
    let own = |disk: &PathBuf| {
        if disk.is_absolute() {
            disk.join(node.to_string())
        } else {
            directory.join(disk).components().collect()
        }
    };
    let disks: Vec<PathBuf> = settings.disks.iter().map(own).collect();
    let location = Location { node: NodeId(node.id as u32), address: settings.datanodes[node.id] };
    // Its low half tells whoever started this process when the namenode has heard from it.
    let datanode = Datanode {
        location,
        incarnation: rand::random::<u64>() << 32 | u64::from(std::process::id()),
    };
    let mut listener = Listener::bind(location.address).await?;

    let replicas = disks.iter().map(|disk| kerf_datanode::replica_directory(disk)).collect();
    let client = settings.client_with(credentials.clone())?.on_datanode(location.node, replicas);
    let told = client.clone();
    let members = follow(cluster, move |cluster| {
        let members = cluster.members();
        // If no socket can be had now, the client learns of them from the namenodes.
        let _ = told.use_namenodes(&Vec::from_iter(members.values().copied()));
        members
    });
    // Datanodes on one host share its cores.
    let neighbours = settings
        .nodes_of(Role::Datanode)
        .filter(|other| settings.datanodes[other.id].ip() == location.address.ip())
        .count();
    let slots = std::thread::available_parallelism()?.get().div_ceil(neighbours.max(1));
    let compute = kerf_compute::Config {
        datanode,
        client,
        scratch: directory.join("scratch"),
        slots,
        memory_bytes: memory as usize,
    };
    let compute = kerf_compute::start(compute, &mut listener)?;
    let storage = kerf_datanode::Config {
        datanode,
        namenodes: members,
        rack: settings.racks.get(node.id).map_or("default", String::as_str).to_owned(),
        disks,
        repair_bytes_per_second,
        scrub_interval: Duration::from_secs(settings.scrub_interval_seconds.max(1)),
        credentials: credentials.clone(),
    };
    let storage = kerf_datanode::run(storage, listener.route(Service::Blocks));
    tokio::spawn(listener.serve(credentials));
    tokio::try_join!(storage, compute).map(drop)
}
