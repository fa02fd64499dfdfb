//! A background process of the local cluster.

use std::os::fd::RawFd;
use std::time::{Duration, SystemTime};

use kerf_protocol::identity::Credentials;
use kerf_protocol::job::State;
use kerf_protocol::{Error, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing_subscriber::EnvFilter;

use super::home::Home;
use crate::cluster::Configuration;

const RELOAD_INTERVAL: Duration = Duration::from_millis(500);
const LOG_FILTER: &str = "warn,kerf=info,openraft=off,quinn=error,ballista=error";

/// Leaves the caller's session, pipes and locks behind. Call it before any file is opened.
pub fn detach() -> Result<()> {
    rustix::process::setsid().map_err(std::io::Error::from)?;
    let listed = std::fs::read_dir("/dev/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let inherited: Vec<RawFd> = listed.filter(|descriptor| *descriptor > 2).collect();
    // The listing's own descriptor is among them, and is closed by now.
    for descriptor in inherited
        .into_iter()
        .filter(|descriptor| std::fs::metadata(format!("/dev/fd/{descriptor}")).is_ok())
    {
        // SAFETY: it is open, and nothing in this process owns it, since nothing has opened a file.
        unsafe { rustix::io::close(descriptor) };
    }
    // The usual 1,024 are soon used up by replicas, connections and shuffle files. Some systems refuse this.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    Ok(())
}

pub async fn run(home: &Home, names: &[String], leave_when_idle: bool) -> Result<()> {
    let filter = EnvFilter::try_from_env("KERF_LOG").unwrap_or_else(|_| LOG_FILTER.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
    let configuration = Configuration::load(&home.configuration_path())?;
    let credentials = Credentials::load(&home.node_credentials_path())?;
    let (mut roles, changing) = (JoinSet::new(), watch::Sender::new(configuration.clone()));
    for node in configuration.nodes().into_iter().filter(|node| names.contains(&node.to_string())) {
        // Until the process is gone, so that no successor meets its ports or files still in use.
        std::mem::forget(home.claim(node)?);
        roles.spawn(crate::node::run(
            node,
            home.node_directory(node),
            changing.subscribe(),
            credentials.clone(),
        ));
    }
    let path = home.configuration_path();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            // A file that someone is editing may not parse for a moment.
            if let Some(latest) =
                Configuration::load(&path).ok().filter(|latest| *latest != *changing.borrow())
            {
                changing.send_replace(latest);
            }
        }
    });
    tokio::select! {
        ended = roles.join_next() => ended.ok_or_else(|| Error::invalid("no such node"))??,
        left = idle(home, &configuration), if leave_when_idle => left,
    }
}

/// Returns when no command or job has run for a while. New commands wait until the process is gone.
async fn idle(home: &Home, configuration: &Configuration) -> Result<()> {
    let (patience, in_use) = (Duration::from_secs(configuration.idle_seconds), home.in_use_file()?);
    let client = configuration.client(&home.configuration_path())?;
    loop {
        tokio::time::sleep(patience / 10).await;
        let has_jobs = client
            .list_jobs()
            .await
            .is_ok_and(|jobs| jobs.iter().any(|job| matches!(job.state, State::Running)));
        if has_jobs || in_use.try_lock().is_err() {
            in_use.set_modified(SystemTime::now())?;
        } else if in_use.metadata()?.modified()?.elapsed().is_ok_and(|unused| unused > patience) {
            std::mem::forget(in_use);
            return Ok(());
        } else {
            in_use.unlock()?;
        }
    }
}
