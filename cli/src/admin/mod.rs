//! `kerf cluster` and `kerf fsck`.

mod fsck;
mod membership;
mod status;

use std::path::PathBuf;

use clap::Subcommand;
use kerf_namenode::Backup;
use kerf_protocol::{Error, Result, now_ms, stored};

pub use self::fsck::fsck;
use crate::cluster::{self, connect};
use crate::local::{self, Home, launch};
use crate::node::{Node, Role};
use crate::terminal::tell;

#[derive(Subcommand)]
pub enum Command {
    /// Show each node, its disks and replicas, and what is missing or being repaired
    Status {
        #[arg(long)]
        json: bool,
    },
    /// Move a datanode's replicas to the others, and then remove it
    Decommission { node: Node },
    /// Call off a decommissioning that has not ended
    Recommission { node: Node },
    /// Start one more datanode, which then gets its share of the replicas
    AddDatanode {
        #[arg(long, default_value = "default")]
        rack: String,
    },
    /// Start one more namenode, which votes once it has caught up
    AddNamenode,
    /// Take a namenode out, dead or alive
    RemoveNamenode { node: Node },
    /// Put a new namenode in the place of one that is failing or lost
    ReplaceNamenode { node: Node },
    /// Save the metadata (names, tables, jobs; no file's bytes) in a new local file
    Backup { file: PathBuf },
    /// Go back to a backup. Files that were written after it are deleted
    Restore {
        file: PathBuf,
        /// Even though the namenodes still have their metadata
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Status { json } => status::show(&connect().await?.health().await?, json),
        Command::Decommission { node } => membership::decommission(node).await,
        Command::Recommission { node } => membership::recommission(node).await,
        Command::AddDatanode { rack } => membership::add_datanode(rack).await,
        Command::AddNamenode => membership::change_namenodes(true, None).await,
        Command::RemoveNamenode { node } => membership::change_namenodes(false, Some(node)).await,
        Command::ReplaceNamenode { node } => membership::change_namenodes(true, Some(node)).await,
        Command::Backup { file } if file.exists() => Err(Error::path_exists(file.display())),
        Command::Backup { file } => stored::write_durably(&file, &connect().await?.backup().await?),
        Command::Restore { file, force } => {
            let backup =
                std::fs::read(&file).map_err(Error::from).and_then(|bytes| Backup::decode(&bytes));
            restore(backup.map_err(|error| error.about(file.display()))?, force).await
        }
    }
}

/// For what starts or stops processes.
fn local_home() -> Result<Home> {
    match cluster::configured() {
        Some(_) => Err(Error::invalid(
            "this starts and stops nodes; run it on the cluster's own machine, without KERF_CLUSTER",
        )),
        None => Home::find(),
    }
}

async fn restore(backup: Backup, force: bool) -> Result<()> {
    let home = local_home()?;
    let configuration = home
        .configuration()?
        .ok_or_else(|| Error::invalid("there is no cluster here to restore"))?;
    let _changing = home.lock_for_change()?;
    let namenodes: Vec<Node> = configuration.nodes_of(Role::Namenode).collect();
    if !force
        && 2 * namenodes.iter().filter(|node| home.has_lost_its_data(**node)).count()
            < namenodes.len()
    {
        return Err(Error::invalid(
            "the namenodes have their metadata, and a restore deletes all files newer than the backup; add --force for that",
        ));
    }
    local::stop(&home, |_| true).await?;
    let directories: Vec<_> =
        namenodes.iter().map(|node| (node.id as u64, home.node_directory(*node))).collect();
    for (_, directory) in directories.iter().filter(|(_, directory)| directory.exists()) {
        let aside = directory.with_added_extension(format!("before-{}", now_ms()));
        std::fs::rename(directory, &aside)?;
        tell(format!("the old metadata is kept in {}", aside.display()));
    }
    backup.restore(&directories)?;
    launch::start(&home, configuration, false).await?;
    tell("restored; `kerf fsck` names the files whose blocks were deleted after the backup");
    Ok(())
}
