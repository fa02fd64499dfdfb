//! The cluster on this machine.

mod home;
pub mod launch;
mod process;

use std::time::{Duration, Instant};

use clap::Subcommand;
use kerf_client::Client;
use kerf_protocol::{Error, Result};
use rustix::process::{Signal, kill_process};
use serde_json::json;

pub use self::home::{Home, kerf_home};
pub use self::process::detach;
use crate::node::{Node, Role};
use crate::terminal::{emit_line, tell};

const STOP_PATIENCE: Duration = Duration::from_secs(30);
const STATUS_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Subcommand)]
pub enum Command {
    /// Start the nodes that do not run, and wait until they are ready
    Start {
        /// With a count, each node is a process of its own
        #[arg(long, value_parser = ["1", "3"])]
        namenodes: Option<String>,
        #[arg(long, value_parser = clap::value_parser!(u8).range(1..=32))]
        datanodes: Option<u8>,
    },
    /// Stop all nodes. Their data stays
    Stop,
    /// Show each node
    Status {
        #[arg(long)]
        json: bool,
    },
    #[command(hide = true)]
    Run {
        #[arg(long)]
        leave_when_idle: bool,
        nodes: Vec<String>,
    },
}

pub async fn run(command: Command) -> Result<()> {
    let home = Home::find()?;
    match command {
        Command::Start { namenodes, datanodes } => {
            let _starting = home.lock_for_change()?;
            let namenodes = namenodes.map(|count| if count == "3" { 3 } else { 1 });
            let configuration = home.configure(namenodes, datanodes.map(usize::from))?;
            let (namenodes, datanodes) =
                (configuration.count(Role::Namenode), configuration.count(Role::Datanode));
            launch::start(&home, configuration, false).await?;
            tell(format!(
                "{namenodes} namenode(s) and {datanodes} datanode(s) are running in {}",
                home.directory.display()
            ));
            Ok(())
        }
        Command::Stop if home.configuration()?.is_none() => Ok(()),
        Command::Stop => {
            let _stopping = home.lock_for_change()?;
            stop(&home, |_| true).await
        }
        Command::Status { json } => status(&home, json).await,
        Command::Run { leave_when_idle, nodes } => {
            process::run(&home, &nodes, leave_when_idle).await
        }
    }
}

/// Starts the cluster if none of it runs. Nodes that died beside running ones stay dead.
pub async fn connect() -> Result<Client> {
    let home = Home::find()?;
    home.mark_in_use()?;
    let _starting = home.lock_for_change()?;
    let configuration = home.configure(None, None)?;
    if home.running(&configuration)?.is_empty() {
        return launch::start(&home, configuration, true).await;
    }
    configuration.client(&home.configuration_path())
}

/// The caller holds the lock for changes.
pub async fn stop(home: &Home, chosen: impl Fn(Node) -> bool) -> Result<()> {
    let (configuration, started) = (home.configuration()?.unwrap_or_default(), Instant::now());
    loop {
        let mut running = home.running(&configuration)?;
        running.retain(|(node, _)| chosen(*node));
        let Some((node, pid)) = running.first() else { return Ok(()) };
        if started.elapsed() > STOP_PATIENCE {
            return Err(Error::unavailable(format!("{node} (process {pid}) does not stop")));
        }
        // All that a node has acknowledged is on disk, so it has nothing to finish. One that has just ended is no error.
        running.iter().for_each(|(_, pid)| _ = kill_process(*pid, Signal::KILL));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn status(home: &Home, as_json: bool) -> Result<()> {
    let configuration = home.configuration()?.unwrap_or_default();
    let running = home.running(&configuration)?;
    let offices = async {
        let client = configuration
            .client(&home.configuration_path())
            .ok()
            .filter(|_| !running.is_empty())?;
        let (cluster, coordinator) =
            tokio::try_join!(client.cluster(), client.coordinator()).ok()?;
        let coordinator =
            coordinator.map(|(holder, _)| holder).filter(|holder| cluster.live.contains(holder));
        Some((cluster.leader as usize, coordinator.map(|holder| holder.location.node.0 as usize)))
    };
    let (leader, coordinator) =
        tokio::time::timeout(STATUS_PATIENCE, offices).await.ok().flatten().unzip();
    let mut described = Vec::new();
    for node in configuration.nodes() {
        let pid = running.iter().find(|(live, _)| *live == node).map(|(_, pid)| pid.as_raw_pid());
        let leads = pid.is_some() && node.role == Role::Namenode && leader == Some(node.id);
        let coordinates =
            pid.is_some() && node.role == Role::Datanode && coordinator.flatten() == Some(node.id);
        let (name, directory) = (node.to_string(), home.node_directory(node).display().to_string());
        described.push(json!({
            "name": name, "role": node.role.name(), "pid": pid, "leader": leads, "coordinator": coordinates, "dir": directory,
        }));
        if !as_json {
            let state = pid.map_or("stopped".to_owned(), |pid| format!("process {pid}"));
            let office = if leads {
                "leader"
            } else if coordinates {
                "coordinator"
            } else {
                ""
            };
            emit_line(format!("{name:<12} {state:<16} {office:<12} {directory}"))?;
        }
    }
    if as_json {
        return emit_line(json!(described));
    }
    if described.is_empty() {
        tell(format!(
            "there is no cluster in {}; it starts on first use",
            home.directory.display()
        ));
    }
    Ok(())
}
