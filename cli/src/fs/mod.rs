//! `hdfs dfs`. As there, a path that fails is reported, the others go on, and the exit code is 1.

mod appending;
mod attributes;
mod call;
mod download;
mod inspecting;
mod listing;
mod names;
mod objects;
mod reading;
mod space;
mod upload;

use std::cell::Cell;
use std::process::ExitCode;

use kerf_client::{Client, Uri};
use kerf_protocol::namenode::Status;
use kerf_protocol::{Error, ErrorKind, Path, Result};

use self::call::{Call, USAGES};
pub use self::download::Draft;
pub use self::upload::{local_error, local_path, read_local};
use crate::terminal::{emit_line, interruptible, tell};

/// What `hdfs dfs` exits with when its arguments make no sense.
const USAGE_EXIT: u8 = 255;

struct Shell {
    client: Client,
    call: Call,
    exit: Cell<u8>,
}

/// A path that an operand matched.
struct Match<'a> {
    operand: &'a str,
    status: Status,
}

pub async fn run(arguments: Vec<String>) -> Result<ExitCode> {
    if arguments
        .first()
        .is_none_or(|first| matches!(first.trim_start_matches('-'), "h" | "help" | "usage"))
    {
        USAGES.iter().try_for_each(|usage| emit_line(format!("kerf fs -{usage}")))?;
        emit_line("Before the command: -D dfs.replication=N, -D dfs.blocksize=SIZE")?;
        return Ok(if arguments.is_empty() { USAGE_EXIT.into() } else { ExitCode::SUCCESS });
    }
    let call = match Call::parse(arguments) {
        Ok(call) => call,
        Err(error) => {
            tell(format!("kerf: {error}"));
            return Ok(USAGE_EXIT.into());
        }
    };
    let shell = Shell { client: crate::cluster::connect().await?, call, exit: Cell::new(0) };
    if let Err(error) = shell.perform().await {
        shell.report(&error);
    }
    Ok(shell.exit.get().into())
}

impl Shell {
    async fn perform(&self) -> Result<()> {
        match self.call.command {
            _ if self.call.operands.iter().any(|operand| Uri::names_object(operand)) => {
                interruptible(self.on_objects()).await
            }
            "put" | "moveFromLocal" => self.put().await,
            "cp" => self.cp().await,
            "get" => interruptible(self.get()).await,
            "getmerge" => interruptible(self.getmerge()).await,
            "cat" | "text" | "head" | "tail" | "checksum" => self.read().await,
            "appendToFile" => self.append().await,
            "truncate" => self.truncate().await,
            "ls" => self.ls().await,
            "stat" => self.stat().await,
            "test" => self.test().await,
            "find" => self.find().await,
            "du" => self.du().await,
            "df" => self.df().await,
            "count" => self.count().await,
            "mkdir" => self.mkdir().await,
            "mv" => self.mv().await,
            "rm" => self.rm().await,
            "rmdir" => self.rmdir().await,
            "expunge" => self.expunge().await,
            "touch" | "touchz" => self.touch().await,
            "report" => crate::admin::run(crate::admin::Command::Status { json: false }).await,
            _ => self.change_attributes().await,
        }
    }

    fn has(&self, flag: &str) -> bool {
        self.call.flags.contains_key(flag)
    }

    fn report(&self, error: &Error) {
        self.exit.set(self.exit.get().max(1));
        tell(format!("{}: {error}", self.call.command));
    }

    fn misuse(&self, fault: impl std::fmt::Display) -> Error {
        self.exit.set(USAGE_EXIT);
        Error::invalid(fault)
    }

    /// Reports the failure of one path. One that the next path would meet too ends the command.
    fn tolerate<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error)
                if error.is_transient()
                    || matches!(error.kind, ErrorKind::Undersized | ErrorKind::Cancelled) =>
            {
                Err(error)
            }
            outcome => Ok(outcome.inspect_err(|error| self.report(error)).ok()),
        }
    }

    async fn glob(&self, pattern: &str) -> Result<Vec<Status>> {
        self.client.glob(&self.client.resolve(pattern)?).await
    }

    /// Without any operand, the user's home.
    async fn matches<'a>(&self, operands: &'a [String]) -> Result<Vec<Match<'a>>> {
        let mut matches = Vec::new();
        for operand in operands.iter().map(String::as_str).chain(operands.is_empty().then_some("."))
        {
            let found = self.tolerate(self.glob(operand).await)?.unwrap_or_default();
            matches.extend(found.into_iter().map(|status| Match { operand, status }));
        }
        Ok(matches)
    }

    /// `top` and all below it, each directory before its entries.
    async fn tree(&self, top: Status) -> Result<Vec<Status>> {
        let (mut visited, mut unvisited) = (Vec::new(), vec![top]);
        while let Some(next) = unvisited.pop() {
            if next.is_directory {
                unvisited.extend(self.client.list(&next.path).await?.into_iter().rev());
            }
            visited.push(next);
        }
        Ok(visited)
    }

    /// A path in the manner of the operand that led to it: relative, absolute, or as a URL.
    fn shown(&self, operand: &str, path: &Path) -> String {
        if let Some((scheme, rest)) =
            operand.split_once("://").filter(|(scheme, _)| !scheme.contains('/'))
        {
            return format!("{scheme}://{}{path}", rest.split('/').next().unwrap_or_default());
        }
        match self.client.resolve(".") {
            Ok(home) if !operand.starts_with('/') && *path == home => ".".to_owned(),
            Ok(home) if !operand.starts_with('/') && path.is_within(&home) => {
                path.as_str()[home.as_str().len() + 1..].to_owned()
            }
            _ => path.to_string(),
        }
    }

    /// The last operand is the target, unless it is the only one.
    fn sources_and_target(&self) -> (&[String], &str) {
        match self.call.operands.split_last() {
            Some((target, sources)) if !sources.is_empty() => (sources, target),
            _ => (&self.call.operands, "."),
        }
    }

    /// For mv and cp: each source that the operands match, and where it is to go.
    async fn placed_sources(&self) -> Result<Vec<(Status, Result<Path>)>> {
        let (sources, target) = self.sources_and_target();
        let sources = self.matches(sources).await?;
        let (target, inside) = self.target(target, sources.len()).await?;
        let place = |Match { status, .. }| {
            let to = if inside { target.child(status.path.name()) } else { Ok(target.clone()) };
            (status, to)
        };
        Ok(sources.into_iter().map(place).collect())
    }

    /// The target's path, and whether sources go inside it.
    async fn target(&self, text: &str, sources: usize) -> Result<(Path, bool)> {
        let path = self.client.resolve(text)?;
        let must_be_directory = sources > 1 || text.ends_with('/') || text == ".";
        match self.client.find(&path).await? {
            Some(found) if found.is_directory => Ok((path, true)),
            Some(_) if must_be_directory => Err(Error::not_directory(path)),
            None if must_be_directory => Err(Error::no_such_path(path)),
            _ => Ok((path, false)),
        }
    }
}
