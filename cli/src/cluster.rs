//! A cluster's configuration file, and the way from it to a client.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use kerf_client::Client;
use kerf_protocol::identity::Credentials;
use kerf_protocol::{Error, Result, stored};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Configuration {
    version: u32,
    pub namenodes: Vec<SocketAddr>,
    pub datanodes: Vec<SocketAddr>,
    /// The user's, relative to this file.
    pub credentials: PathBuf,
    pub job_memory: String,
    pub snapshot_every_entries: u64,
    pub process_per_node: bool,
    /// A local cluster that started by itself leaves after this long without a command.
    pub idle_seconds: u64,
}

impl Default for Configuration {
    fn default() -> Self {
        Self {
            version: VERSION,
            namenodes: Vec::new(),
            datanodes: Vec::new(),
            credentials: "user.pem".into(),
            job_memory: "512MiB".to_owned(),
            snapshot_every_entries: 20_000,
            process_per_node: false,
            idle_seconds: 30 * 60,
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

    /// `path` is where this was loaded from.
    pub fn client(&self, path: &Path) -> Result<Client> {
        Client::new(
            &self.namenodes,
            Credentials::load(&path.parent().unwrap_or(path).join(&self.credentials))?,
        )
    }
}

/// Connects to the configured cluster, and only without one to the local cluster.
pub async fn connect() -> Result<Client> {
    match std::env::var_os("KERF_CLUSTER").filter(|path| !path.is_empty()) {
        Some(path) => Configuration::load(path.as_ref())?.client(path.as_ref()),
        None => crate::local::connect().await,
    }
}
