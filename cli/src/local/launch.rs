//! Starts the local cluster's processes, and waits until they serve.

use std::fs::File;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use kerf_client::Client;
use kerf_protocol::namenode::Datanode;
use kerf_protocol::{Error, Result};

use super::home::Home;
use crate::cluster::Configuration;
use crate::node::{Node, Role};
use crate::terminal::tell;

/// Below the ports that Linux hands to outgoing connections, which could take a dead node's.
const PORTS: std::ops::Range<u16> = 20_000..32_000;
const READY_PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

/// The caller holds the lock for changes.
pub async fn start(
    home: &Home,
    mut configuration: Configuration,
    leave_when_idle: bool,
) -> Result<Client> {
    let running = home.running(&configuration)?;
    choose_ports(&mut configuration, running.is_empty())?;
    configuration.save(&home.configuration_path())?;
    let (lost, nodes): (Vec<Node>, Vec<Node>) =
        configuration.nodes().into_iter().partition(|node| home.has_lost_its_data(*node));
    if 2 * lost.len() >= configuration.count(Role::Namenode) {
        return Err(Error::invalid(
            "half or more of the namenodes have lost their directories; run `kerf cluster restore BACKUP`",
        ));
    }
    for node in lost {
        tell(format!(
            "{node} has lost its directory and stays stopped; run `kerf cluster replace-namenode {node}`"
        ));
    }
    let stopped: Vec<Node> =
        nodes.iter().copied().filter(|node| running.iter().all(|(live, _)| live != node)).collect();
    let nodes_per_process = if configuration.process_per_node { 1 } else { usize::MAX };
    let spawn = |nodes| spawn(home, nodes, leave_when_idle && !configuration.process_per_node);
    let mut children = stopped.chunks(nodes_per_process).map(spawn).collect::<Result<Vec<_>>>()?;

    let client = configuration.client(&home.configuration_path())?;
    let failure = tokio::select! {
        () = ready(home, &client, &configuration, &nodes) => {
            nodes.iter().filter(|node| node.role == Role::Namenode).try_for_each(|node| std::fs::write(home.served_marker(*node), ""))?;
            return Ok(client);
        }
        log = first_exit(&mut children) => {
            let text = std::fs::read_to_string(&log)?;
            let cause = text.lines().last().unwrap_or_default().trim_start_matches("kerf: ");
            format!("{cause} (see {})", log.display())
        }
        () = tokio::time::sleep(READY_PATIENCE) => format!("it is not ready after a minute; see the logs in {}", home.directory.display()),
    };
    for (child, _) in &mut children {
        child.kill()?;
    }
    Err(Error::unavailable(format!("the local cluster did not start: {failure}")))
}

/// For new nodes, and if nothing runs for those whose port another program has taken.
pub fn choose_ports(configuration: &mut Configuration, nothing_runs: bool) -> Result<()> {
    let mut held = Vec::new();
    let addresses = configuration.namenodes.iter_mut().chain(&mut configuration.datanodes);
    for address in addresses.filter(|address| nothing_runs || address.port() == 0) {
        let ports = [address.port()]
            .into_iter()
            .filter(|port| *port != 0)
            .chain((0..1000).map(|_| rand::random_range(PORTS)));
        let mut candidates = ports.map(|port| SocketAddr::new(address.ip(), port));
        let free = candidates
            .find_map(|at| Some((at, (TcpListener::bind(at).ok()?, UdpSocket::bind(at).ok()?))));
        let (at, sockets) =
            free.ok_or_else(|| Error::unavailable(format!("no port of {} is free", address.ip())))?;
        *address = at;
        held.push(sockets);
    }
    Ok(())
}

/// Returns the process and its log.
pub fn spawn(home: &Home, nodes: &[Node], leave_when_idle: bool) -> Result<(Child, PathBuf)> {
    let log = home.directory.join(if let [node] = nodes {
        format!("{node}.log")
    } else {
        "cluster.log".to_owned()
    });
    let child = Command::new(std::env::current_exe()?)
        .arg0("kerf")
        .args(["local", "run"])
        .args(leave_when_idle.then_some("--leave-when-idle"))
        .args(nodes.iter().map(Node::to_string))
        // The caller's variables may hold passwords, which a server should not keep.
        .env_clear()
        .envs(std::env::var_os("KERF_LOG").map(|filter| ("KERF_LOG", filter)))
        .env("KERF_HOME", home.directory.with_file_name(""))
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::options().append(true).create(true).open(&log)?)
        .spawn()?;
    Ok((child, log))
}

async fn ready(home: &Home, client: &Client, configuration: &Configuration, nodes: &[Node]) {
    loop {
        tokio::time::sleep(POLL).await;
        let running = home.running(configuration).unwrap_or_default();
        // For a moment the namenode still counts a datanode that was killed as live.
        let runs = |live: &&Datanode| {
            running.iter().any(|(_, pid)| pid.as_raw_pid() as u32 == live.incarnation as u32)
        };
        if running.len() == nodes.len()
            && nodes.iter().all(|node| home.has_data(*node))
            && let Ok((cluster, Some((coordinator, _)))) =
                tokio::try_join!(client.cluster(), client.coordinator())
            && cluster.live.iter().filter(runs).count() == configuration.count(Role::Datanode)
            && cluster.live.contains(&coordinator)
        {
            return;
        }
    }
}

async fn first_exit(children: &mut [(Child, PathBuf)]) -> PathBuf {
    loop {
        for (child, log) in &mut *children {
            if !matches!(child.try_wait(), Ok(None)) {
                return log.clone();
            }
        }
        tokio::time::sleep(POLL).await;
    }
}
