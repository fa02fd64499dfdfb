//! A throwaway cluster, and the commands that a user would type at it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rand::prelude::*;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const KERF: &str = env!("CARGO_BIN_EXE_kerf");
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Cluster {
    /// The commands' working directory, which holds `KERF_HOME`.
    directory: TempDir,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Cluster {
    /// Starts on first use, as one process.
    pub fn single() -> Self {
        Self { directory: TempDir::new().unwrap(), _turn: None }
    }

    pub fn replicated() -> Self {
        Self::with(3, 3, &[])
    }

    /// A process for each node. One such cluster runs at a time: each wants every core.
    pub fn with(namenodes: u8, datanodes: u8, settings: &[(&str, &str)]) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(|failed| failed.into_inner());
        let cluster = Self { directory: TempDir::new().unwrap(), _turn: Some(turn) };
        cluster.ok(&[
            "local",
            "start",
            "--namenodes",
            &namenodes.to_string(),
            "--datanodes",
            &datanodes.to_string(),
        ]);
        settings.iter().for_each(|(key, value)| cluster.configure(key, value));
        cluster.ok(&["local", "start"]);
        cluster
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn program(&self, program: impl AsRef<Path>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(arguments).current_dir(&self.directory).env("KERF_HOME", self.path("home"));
        command.env_remove("KERF_CLUSTER").env_remove("MYSQL_PWD");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        self.program(KERF, arguments).spawn().unwrap()
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.spawn(arguments).wait_with_output().unwrap()
    }

    /// Returns standard output.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        text(succeeded(self.run(arguments)).stdout)
    }

    /// The command must fail with one line, which holds `cause`.
    #[track_caller]
    pub fn refused(&self, arguments: &[&str], cause: &str) -> String {
        refusal(self.run(arguments), cause)
    }

    #[track_caller]
    pub fn refused_after_output(&self, arguments: &[&str], cause: &str) {
        refusal(Output { stdout: Vec::new(), ..self.run(arguments) }, cause);
    }

    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.ok(&["sql", "-S", "-e", script])
    }

    #[track_caller]
    pub fn sql_refused(&self, script: &str, cause: &str) {
        self.refused(&["sql", "-S", "-e", script], cause);
    }

    /// Also makes the directory. Blocks are small, so that lines cross them.
    pub fn put(&self, path: &str, bytes: impl AsRef<[u8]>) {
        self.ok(&["fs", "-mkdir", "-p", &format!("{path}/..")]);
        let mut put = self.spawn(&["fs", "-D", "dfs.blocksize=1m", "-put", "-f", "-", path]);
        put.stdin.take().unwrap().write_all(bytes.as_ref()).unwrap();
        succeeded(put.wait_with_output().unwrap());
    }

    #[track_caller]
    pub fn cat(&self, pattern: &str) -> Vec<u8> {
        succeeded(self.run(&["fs", "-cat", pattern])).stdout
    }

    /// Every path in the cluster, but for the home with the trash.
    pub fn tree(&self) -> String {
        let listing = self.ok(&["fs", "-ls", "-R", "-C", "/"]);
        listing
            .split_inclusive('\n')
            .filter(|path| !path.starts_with("/user/") || path.starts_with("/user/hive"))
            .collect()
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat())).unwrap()
    }

    pub fn nodes(&self) -> Vec<Value> {
        self.json(&["local", "status"]).as_array().unwrap().clone()
    }

    /// The name of the "leader" or the "coordinator".
    pub fn holder_of(&self, office: &str) -> String {
        let holder = || {
            self.nodes().iter().find(|node| node[office] == true).map(|node| name(&node["name"]))
        };
        eventually(office, holder)
    }

    pub fn pid(&self, node: &str) -> Pid {
        let pid = self
            .nodes()
            .iter()
            .find(|found| found["name"] == node)
            .and_then(|found| found["pid"].as_i64());
        Pid::from_raw(pid.expect("the node runs") as i32).unwrap()
    }

    pub fn kill(&self, node: &str) {
        kill_process(self.pid(node), Signal::KILL).unwrap();
    }

    /// Changes a line of the cluster's configuration, for the next start.
    pub fn configure(&self, key: &str, value: &str) {
        self.ok(&["fs", "-ls", "/"]);
        self.ok(&["local", "stop"]);
        let path = self.path("home/local/cluster.toml");
        let old = std::fs::read_to_string(&path).unwrap();
        let others: Vec<&str> = old.lines().filter(|line| !line.starts_with(key)).collect();
        std::fs::write(path, format!("{}\n{key} = {value}\n", others.join("\n"))).unwrap();
    }

    /// The files in a directory of each datanode: "replicas", or "scratch/shuffle".
    pub fn datanode_files(&self, directory: &str) -> Vec<PathBuf> {
        let listings = (0..4)
            .flat_map(|id| self.path(&format!("home/local/datanode-{id}/{directory}")).read_dir());
        listings.flatten().map(|entry| entry.unwrap().path()).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.run(&["local", "stop"]);
        let files = self
            .path("home/local")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        for log in files.filter(|path| {
            std::thread::panicking() && path.extension().is_some_and(|end| end == "log")
        }) {
            eprintln!("{}:\n{}", log.display(), std::fs::read_to_string(&log).unwrap_or_default());
        }
    }
}

pub fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

pub fn name(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

#[track_caller]
pub fn succeeded(output: Output) -> Output {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output
}

#[track_caller]
pub fn refusal(output: Output, cause: &str) -> String {
    let message = text(output.stderr);
    assert!(
        !output.status.success() && output.stdout.is_empty(),
        "not refused for {cause:?}: {message}"
    );
    assert!(message.lines().count() == 1 && message.contains(cause), "not {cause:?}: {message}");
    message
}

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "waited in vain for: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}
