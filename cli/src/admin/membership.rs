//! Adds and removes nodes while the cluster serves. A command that was interrupted can be run again.

use std::time::Duration;

use kerf_client::Client;
use kerf_protocol::namenode::Operation;
use kerf_protocol::{Error, NodeId, Result};

use super::local_home;
use crate::cluster::{self, Configuration, connect};
use crate::local::{self, Home, launch};
use crate::node::{Node, Role};
use crate::terminal::{Progress, tell};

const POLL: Duration = Duration::from_millis(500);

fn expect(node: Node, role: Role, is_known: bool) -> Result<()> {
    match node.role == role && is_known {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "{node} is no {} of this cluster; `kerf cluster status` lists them",
            role.name()
        ))),
    }
}

async fn drain(client: &Client, node: Node, drains: bool) -> Result<()> {
    let (datanodes, id) = (client.health().await?.datanodes, NodeId(node.id as u32));
    expect(node, Role::Datanode, datanodes.iter().any(|known| known.node == id))?;
    if drains
        && datanodes
            .iter()
            .filter(|other| other.node != id && other.is_live && !other.is_draining)
            .count()
            < 2
    {
        return Err(Error::invalid(
            "a write needs two datanodes, and fewer would be left; add one first",
        ));
    }
    client.transact(vec![Operation::Drain(id, drains)]).await.map(drop)
}

pub async fn recommission(node: Node) -> Result<()> {
    drain(&connect().await?, node, false).await
}

pub async fn decommission(node: Node) -> Result<()> {
    let client = connect().await?;
    drain(&client, node, true).await?;
    let (progress, mut most_bytes) = (Progress::new("drain", 0), 0);
    loop {
        // Puts that were placed before may still be ending.
        tokio::time::sleep(POLL).await;
        let health = client.health().await?;
        let Some(own) = health.datanodes.iter().find(|known| known.node.0 as usize == node.id)
        else {
            break;
        };
        most_bytes = own.site.used_bytes.max(most_bytes);
        progress.set(most_bytes - own.site.used_bytes, most_bytes);
        match (own.is_draining, own.is_live, own.replicas) {
            (false, ..) => return Err(Error::invalid(format!("{node} was recommissioned"))),
            (_, _, 0) => break,
            (_, false, _) if health.census.missing > 0 => {
                return Err(Error::unavailable(format!(
                    "{node} is down and blocks are missing; start it, or delete what `kerf fsck` names"
                )));
            }
            (_, false, _) => break,
            _ => {}
        }
    }
    progress.clear();
    if cluster::configured().is_none() {
        let home = Home::find()?;
        let _changing = home.lock_for_change()?;
        retire(&home, home.configure(None, None)?, node).await?;
    }
    tell(format!("{node} is decommissioned"));
    Ok(())
}

/// The nodes that shared its process are started again.
async fn retire(home: &Home, mut configuration: Configuration, node: Node) -> Result<()> {
    let running = home.running(&configuration)?;
    let pid = running.iter().find(|(live, _)| *live == node).map(|(_, pid)| *pid);
    local::stop(home, |other| other == node).await?;
    configuration.retired.push(node.to_string());
    configuration.save(&home.configuration_path())?;
    if running.iter().filter(|(_, other)| Some(*other) == pid).count() > 1 {
        launch::start(home, configuration, false).await?;
    }
    Ok(())
}

pub async fn add_datanode(rack: String) -> Result<()> {
    let home = local_home()?;
    connect().await?;
    let _changing = home.lock_for_change()?;
    let mut configuration = home.configure(None, None)?;
    let node = Node { role: Role::Datanode, id: configuration.datanodes.len() };
    configuration.racks.resize(node.id, "default".to_owned());
    configuration.racks.push(rack);
    configuration.datanodes.push((configuration.datanodes[0].ip(), 0).into());
    launch::start(&home, configuration, false).await?;
    tell(format!("{node} is running"));
    Ok(())
}

pub async fn change_namenodes(add: bool, remove: Option<Node>) -> Result<()> {
    let home = local_home()?;
    let client = connect().await?;
    let _changing = home.lock_for_change()?;
    let (mut configuration, mut voters) =
        (home.configure(None, None)?, client.health().await?.namenodes);
    if let Some(node) = remove {
        expect(node, Role::Namenode, configuration.nodes().contains(&node))?;
    }
    if add {
        // One that an interrupted command began is taken up again.
        let begun = configuration
            .members()
            .into_keys()
            .find(|id| !voters.contains(id) && remove.is_none_or(|node| node.id as u64 != *id));
        let node = Node {
            role: Role::Namenode,
            id: begun.map_or(configuration.namenodes.len(), |id| id as usize),
        };
        configuration.namenodes.resize(
            configuration.namenodes.len().max(node.id + 1),
            (configuration.namenodes[0].ip(), 0).into(),
        );
        launch::choose_ports(&mut configuration, false)?;
        configuration.save(&home.configuration_path())?;
        if home.running(&configuration)?.iter().all(|(live, _)| *live != node) {
            launch::spawn(&home, &[node], false)?;
        }
        client.use_namenodes(&Vec::from_iter(configuration.members().into_values()))?;
        voters.push(node.id as u64);
        // Alone in this step, so that the old majority can still commit if the new node fails.
        client.set_voters(voters.clone()).await?;
        std::fs::write(home.served_marker(node), "")?;
        tell(format!("{node} votes"));
    }
    if let Some(node) = remove {
        voters.retain(|id| *id != node.id as u64);
        let running = home.running(&configuration)?;
        let live = running
            .iter()
            .filter(|(live, _)| live.role == Role::Namenode && voters.contains(&(live.id as u64)))
            .count();
        if 2 * live <= voters.len() {
            return Err(Error::invalid(format!(
                "without {node}, no majority of the namenodes would be running"
            )));
        }
        client.set_voters(voters).await?;
        retire(&home, configuration, node).await?;
        tell(format!("{node} is removed; its directory can be deleted"));
    }
    Ok(())
}
