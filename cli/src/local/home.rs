//! The local cluster's directory: its configuration, credentials and locks.

use std::fs::File;
use std::path::PathBuf;
use std::time::SystemTime;

use kerf_protocol::identity::{self, Authority, Identity};
use kerf_protocol::{Error, Result, stored};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Pid, fcntl_getlk};

use crate::cluster::Configuration;
use crate::node::{Node, Role};

pub fn kerf_home() -> Result<PathBuf> {
    let chosen = std::env::var_os("KERF_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let home = chosen.or_else(|| Some(std::env::home_dir()?.join(".local/share/kerf")));
    Ok(std::path::absolute(
        home.ok_or_else(|| Error::invalid("set KERF_HOME to a directory for kerf's data"))?,
    )?)
}

pub struct Home {
    /// Only its owner can enter it, which is what keeps the machine's other users out.
    pub directory: PathBuf,
}

impl Home {
    pub fn find() -> Result<Self> {
        Ok(Self { directory: kerf_home()?.join("local") })
    }

    pub fn configuration_path(&self) -> PathBuf {
        self.directory.join("cluster.toml")
    }

    pub fn node_credentials_path(&self) -> PathBuf {
        self.directory.join("node.pem")
    }

    pub fn node_directory(&self, node: Node) -> PathBuf {
        self.directory.join(node.to_string())
    }

    pub fn configuration(&self) -> Result<Option<Configuration>> {
        let path = self.configuration_path();
        path.try_exists()?.then(|| Configuration::load(&path)).transpose()
    }

    /// Makes the cluster if there is none. Counts must be those of one that exists.
    pub fn configure(
        &self,
        namenodes: Option<usize>,
        datanodes: Option<usize>,
    ) -> Result<Configuration> {
        let process_per_node = namenodes.is_some() || datanodes.is_some();
        if let Some(mut existing) = self.configuration()? {
            let has = (existing.count(Role::Namenode), existing.count(Role::Datanode));
            if (namenodes.unwrap_or(has.0), datanodes.unwrap_or(has.1)) != has {
                return Err(Error::invalid(format!(
                    "the cluster in {} has {} namenode(s) and {} datanode(s); add nodes with `kerf cluster`, or set KERF_HOME to a new directory",
                    self.directory.display(),
                    has.0,
                    has.1
                )));
            }
            existing.process_per_node |= process_per_node;
            return Ok(existing);
        }
        let mut fresh = Configuration::default();
        let unassigned =
            |count: Option<usize>| vec![([127, 0, 0, 1], 0).into(); count.unwrap_or(1)];
        (fresh.namenodes, fresh.datanodes) = (unassigned(namenodes), unassigned(datanodes));
        fresh.process_per_node = process_per_node;
        let authority = Authority::generate()?;
        let user = whoami::fallible::username()
            .unwrap_or_else(|_| format!("uid{}", rustix::process::getuid().as_raw()));
        let issue = |name, role| authority.issue(&Identity::new(name, role));
        stored::write_durably(
            &self.directory.join("authority.pem"),
            authority.to_pem().as_bytes(),
        )?;
        stored::write_durably(
            &self.node_credentials_path(),
            issue("kerf", identity::Role::Node)?.as_bytes(),
        )?;
        stored::write_durably(
            &self.directory.join(&fresh.credentials),
            issue(&user, identity::Role::Admin)?.as_bytes(),
        )?;
        Ok(fresh)
    }

    /// A namenode that has forgotten its votes and its log could undo what was acknowledged.
    pub fn has_lost_its_data(&self, node: Node) -> bool {
        node.role == Role::Namenode && self.served_marker(node).exists() && !self.has_data(node)
    }

    pub fn has_data(&self, node: Node) -> bool {
        self.node_directory(node).read_dir().is_ok_and(|mut entries| entries.next().is_some())
    }

    pub fn served_marker(&self, node: Node) -> PathBuf {
        self.directory.join(format!("{node}.served"))
    }

    /// Held while the cluster is made, started or stopped.
    pub fn lock_for_change(&self) -> Result<File> {
        let file = self.lock_file("change")?;
        file.lock()?;
        Ok(file)
    }

    /// Keeps an idle cluster from leaving for as long as this process lives.
    pub fn mark_in_use(&self) -> Result<()> {
        let file = self.in_use_file()?;
        file.lock_shared()?;
        file.set_modified(SystemTime::now())?;
        std::mem::forget(file);
        Ok(())
    }

    pub fn in_use_file(&self) -> Result<File> {
        self.lock_file("in-use")
    }

    /// The kernel frees this lock when the process ends, so a pid is never stale.
    pub fn claim(&self, node: Node) -> Result<File> {
        let file = self.lock_file(&node.to_string())?;
        let locked = fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive);
        locked.map(|()| file).map_err(|_| Error::invalid(format!("{node} is running already")))
    }

    pub fn running(&self, configuration: &Configuration) -> Result<Vec<(Node, Pid)>> {
        let mut running = Vec::new();
        for node in configuration.nodes() {
            let holder =
                fcntl_getlk(self.lock_file(&node.to_string())?, &Flock::from(FlockType::WriteLock));
            running.extend(
                holder
                    .map_err(std::io::Error::from)?
                    .and_then(|lock| lock.pid)
                    .map(|pid| (node, pid)),
            );
        }
        Ok(running)
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        stored::create_directory(&self.directory)?;
        let path = self.directory.join(format!("{name}.lock"));
        let file = File::options().read(true).append(true).create(true).open(&path);
        file.map_err(|error| Error::from(error).about(path.display()))
    }
}
