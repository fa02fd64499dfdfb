//! A namespace of one-block files with three replicas each, in racks of 20 datanodes.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use kerf_namenode::simulation::Simulation;
use kerf_protocol::datanode::Location;
use kerf_protocol::health::{Heartbeat, Replica, Site};
use kerf_protocol::identity::Credentials;
use kerf_protocol::namenode::{Datanode, Operation, Reply, Request};
use kerf_protocol::rpc::Peer;
use kerf_protocol::{Error, NodeId, Path, Result};

use crate::cluster::Configuration;
use crate::local::{Home, launch};
use crate::node::{Node, Role};
use crate::terminal::emit_line;

const FILES_PER_DIRECTORY: u64 = 1000;
const NAMENODE: Node = Node { role: Role::Namenode, id: 0 };
/// Datanodes do not wait for each other.
const REPORTS_AT_ONCE: usize = 4;
const PATIENCE: Duration = Duration::from_secs(600);

pub async fn run(files: u64, datanodes: usize) -> Result<()> {
    let delay = Duration::from_secs(Configuration::default().repair_delay_seconds);
    let mut cluster = Simulation::new(datanodes, (datanodes / 20).max(2), delay);
    for number in 0..files {
        let directory: Path = format!("/logs/host-{:05}", number / FILES_PER_DIRECTORY).parse()?;
        if number.is_multiple_of(FILES_PER_DIRECTORY) {
            cluster.transact(vec![Operation::MakeDirectory {
                path: directory.clone(),
                parents: true,
            }])?;
        }
        let block = cluster.create(
            directory.child(&format!("web-2015-05-17-{:04}.log", number % FILES_PER_DIRECTORY))?,
            3,
        )?;
        let first = rand::random_range(0..datanodes);
        let others =
            [1, 2 + rand::random_range(0..datanodes - 2)].map(|step| (first + step) % datanodes);
        [first, others[0], others[1]]
            .into_iter()
            .for_each(|node| cluster.set_replica(node, block, Replica::Good));
    }

    let directory = tempfile::tempdir()?;
    let home = Home { directory: directory.path().join("local") };
    let _changing = home.lock_for_change()?;
    let mut configuration = home.configure(Some(1), Some(1))?;
    configuration.snapshot_every_entries = 2000;
    launch::choose_ports(&mut configuration, true)?;
    configuration.save(&home.configuration_path())?;
    cluster.backup().restore(&[(0, home.node_directory(NAMENODE))])?;
    let (mut process, _) = launch::spawn(&home, &[NAMENODE], false)?;
    let measured = tokio::time::timeout(
        PATIENCE,
        measure_namenode(&home, &configuration, process.id(), &cluster, files),
    )
    .await;
    process.kill()?;
    process.wait()?;
    measured.map_err(|_| Error::unavailable("the namenode did not finish in ten minutes"))??;
    measure_planner(cluster, delay)
}

async fn measure_namenode(
    home: &Home,
    configuration: &Configuration,
    pid: u32,
    cluster: &Simulation,
    files: u64,
) -> Result<()> {
    let (started, client) = (Instant::now(), configuration.client(&home.configuration_path())?);
    while client.status(&Path::root()).await.is_err() {}
    let answers = started.elapsed();
    let namenode =
        Peer::new(configuration.namenodes[0], &Credentials::load(&home.node_credentials_path())?)?;
    let reports = (0..).zip(&cluster.nodes).map(|(number, node)| {
        let datanode = Datanode {
            location: Location { node: NodeId(number), address: configuration.datanodes[0] },
            incarnation: 0,
        };
        let site = Site { rack: node.rack.clone(), ..Site::default() };
        let replicas = node.replicas.iter().map(|(block, replica)| (*block, *replica)).collect();
        Request::Heartbeat(Heartbeat { datanode, site, full: true, replicas })
    });
    let send = async |report| namenode.call::<_, Reply>(&report).await.map(drop);
    stream::iter(reports).map(send).buffer_unordered(REPORTS_AT_ONCE).try_collect::<()>().await?;
    emit_line(format!(
        "restart: answers after {answers:.1?}, and knows all replicas after {:.1?}",
        started.elapsed()
    ))?;

    // The allocator gives back what the start needed only after a while.
    tokio::time::sleep(Duration::from_secs(12)).await;
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kibibytes = status.lines().find_map(|line| {
        line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    });
    let bytes = 1024
        * kibibytes
            .ok_or_else(|| Error::invalid("this system does not tell a process's memory"))?;
    emit_line(format!("memory: {} MB in all, {} bytes a file", bytes / 1_000_000, bytes / files))?;

    let snapshot = home.node_directory(NAMENODE).join("snapshot");
    let (written, mut waits) = (snapshot.metadata()?.modified()?, Vec::new());
    while snapshot.metadata()?.modified()? == written {
        let started = Instant::now();
        client.make_directories(&format!("/new/{}", waits.len()).parse()?).await?;
        waits.push(started.elapsed());
    }
    waits.sort();
    let (median, longest) = (waits[waits.len() / 2], waits[waits.len() - 1]);
    emit_line(format!(
        "snapshot: of {} writes before and during it, the median took {median:.1?} and the slowest {longest:.1?}",
        waits.len()
    ))
}

fn measure_planner(mut cluster: Simulation, delay: Duration) -> Result<()> {
    cluster.run_for(delay)?;
    let (lost_at, earlier, mut slowest) = (cluster.elapsed, cluster.copied.len(), Duration::ZERO);
    cluster.nodes[0].is_down = true;
    let (mut lost, mut first) = (cluster.nodes[0].replicas.clone(), None);
    let (count, mut seen) = (lost.len(), earlier);
    while !lost.is_empty() {
        if cluster.elapsed > lost_at + 100 * PATIENCE {
            return Err(Error::invalid("the repair does not end, which is a fault in kerf"));
        }
        cluster.heartbeats()?;
        let started = Instant::now();
        cluster.plan();
        slowest = slowest.max(started.elapsed());
        for (block, at) in &cluster.copied[std::mem::replace(&mut seen, cluster.copied.len())..] {
            first = first.or(lost.remove(block).map(|_| *at - lost_at));
        }
    }
    emit_line(format!(
        "repair of {count} replicas, in simulated time: the first is ordered after {:.1?} and the last after {:.1?}; \
         the slowest half second of planning took {slowest:.1?}",
        first.unwrap_or_default(),
        cluster.elapsed - lost_at
    ))
}
