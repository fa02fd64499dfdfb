//! A cluster's configuration file, and the way from it to a client.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use kerf_client::{Client, ObjectStoreSettings};
use kerf_protocol::identity::Credentials;
use kerf_protocol::{Error, Result, stored};
use serde::{Deserialize, Serialize};

use crate::node::{Node, Role};

const VERSION: u32 = 1;
const DAY_SECONDS: u64 = 24 * 60 * 60;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Configuration {
    version: u32,
    pub namenodes: Vec<SocketAddr>,
    pub datanodes: Vec<SocketAddr>,
    /// Nodes, by name, that were removed. They keep their places above, which are their ids.
    pub retired: Vec<String>,
    /// What old scripts call this cluster after `hdfs://`.
    pub authorities: Vec<String>,
    /// Of each datanode, in their order. One that is not listed is in the default rack.
    pub racks: Vec<String>,
    /// Each datanode has all of these: in its own directory, or below an absolute one.
    pub disks: Vec<PathBuf>,
    pub repair_delay_seconds: u64,
    /// A size for each second.
    pub repair_rate: String,
    pub scrub_interval_seconds: u64,
    pub trash_seconds: u64,
    /// The user's, relative to this file.
    pub credentials: PathBuf,
    pub job_memory: String,
    pub snapshot_every_entries: u64,
    pub process_per_node: bool,
    /// A local cluster that started by itself leaves after this long without a command.
    pub idle_seconds: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub object_stores: Vec<ObjectStoreSettings>,
}

impl Default for Configuration {
    fn default() -> Self {
        Self {
            version: VERSION,
            namenodes: Vec::new(),
            datanodes: Vec::new(),
            retired: Vec::new(),
            authorities: Vec::new(),
            racks: Vec::new(),
            disks: vec![".".into()],
            repair_delay_seconds: 30,
            repair_rate: "100MB".to_owned(),
            scrub_interval_seconds: 7 * DAY_SECONDS,
            trash_seconds: 3 * DAY_SECONDS,
            credentials: "user.pem".into(),
            job_memory: "512MiB".to_owned(),
            snapshot_every_entries: 20_000,
            process_per_node: false,
            idle_seconds: 30 * 60,
            object_stores: Vec::new(),
        }
    }
}

impl Configuration {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let configuration: Self = toml::from_str(&std::fs::read_to_string(path)?)
                .map_err(|error| Error::invalid(error.message()))?;
            match configuration.version {
                VERSION => Ok(configuration),
                other => Err(Error::invalid(format!(
                    "it has version {other}, and this kerf reads version {VERSION}; upgrade kerf"
                ))),
            }
        };
        read().map_err(|error: Error| error.about(path.display()))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        stored::write_durably(path, toml::to_string(self).map_err(Error::invalid)?.as_bytes())
    }

    /// Without those that are retired.
    pub fn nodes(&self) -> Vec<Node> {
        let of = |role, count| (0..count).map(move |id| Node { role, id });
        let all = of(Role::Namenode, self.namenodes.len())
            .chain(of(Role::Datanode, self.datanodes.len()));
        all.filter(|node| !self.retired.contains(&node.to_string())).collect()
    }

    pub fn nodes_of(&self, role: Role) -> impl Iterator<Item = Node> + use<> {
        self.nodes().into_iter().filter(move |node| node.role == role)
    }

    pub fn count(&self, role: Role) -> usize {
        self.nodes_of(role).count()
    }

    pub fn members(&self) -> BTreeMap<u64, SocketAddr> {
        self.nodes_of(Role::Namenode)
            .map(|node| (node.id as u64, self.namenodes[node.id]))
            .collect()
    }

    pub fn client_with(&self, credentials: Credentials) -> Result<Client> {
        Ok(Client::new(&Vec::from_iter(self.members().into_values()), credentials)?
            .known_as(&self.authorities)
            .with_object_stores(&self.object_stores))
    }

    /// `path` is where this was loaded from.
    pub fn client(&self, path: &Path) -> Result<Client> {
        self.client_with(Credentials::load(&path.parent().unwrap_or(path).join(&self.credentials))?)
    }
}

/// The configuration file of a cluster that is not the local one.
pub fn configured() -> Option<PathBuf> {
    std::env::var_os("KERF_CLUSTER").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Connects to the configured cluster, and only without one to the local cluster.
pub async fn connect() -> Result<Client> {
    match configured() {
        Some(path) => Configuration::load(path.as_ref())?.client(path.as_ref()),
        None => crate::local::connect().await,
    }
}
