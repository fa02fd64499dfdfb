//! `hdfs dfs`. As there, a path that fails is reported, the others go on, and the exit code is 1.

mod download;
mod listing;
mod names;
mod upload;

use std::cell::Cell;
use std::process::ExitCode;

use kerf_client::{Client, WriteOptions};
use kerf_protocol::namenode::Status;
use kerf_protocol::{Error, ErrorKind, Result};

use crate::terminal::{emit_line, interruptible, tell};

/// What `hdfs dfs` exits with when it cannot read its arguments.
const USAGE_EXIT: u8 = 255;

struct Usage {
    name: &'static str,
    flags: &'static [&'static str],
    operands: &'static str,
    operands_min: usize,
}

const COMMANDS: [Usage; 7] = [
    Usage { name: "put", flags: &["f", "d"], operands: "LOCAL... PATH", operands_min: 1 },
    Usage { name: "get", flags: &["f"], operands: "PATH... LOCAL", operands_min: 1 },
    Usage { name: "cat", flags: &[], operands: "PATH...", operands_min: 1 },
    Usage {
        name: "ls",
        flags: &["C", "d", "h", "R", "t", "S", "r"],
        operands: "[PATH...]",
        operands_min: 0,
    },
    Usage { name: "mkdir", flags: &["p"], operands: "PATH...", operands_min: 1 },
    Usage { name: "mv", flags: &[], operands: "PATH... TARGET", operands_min: 2 },
    Usage {
        name: "rm",
        flags: &["f", "r", "R", "skipTrash"],
        operands: "PATH...",
        operands_min: 1,
    },
];

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let flags: String = self.flags.iter().map(|flag| format!(" [-{flag}]")).collect();
        write!(f, "kerf fs -{}{flags} {}", self.name, self.operands)
    }
}

struct Call {
    command: &'static str,
    flags: Vec<String>,
    operands: Vec<String>,
    options: WriteOptions,
}

struct Shell {
    client: Client,
    call: Call,
    failed: Cell<bool>,
}

pub async fn run(arguments: Vec<String>) -> Result<ExitCode> {
    if arguments
        .first()
        .is_none_or(|first| matches!(first.trim_start_matches('-'), "h" | "help" | "usage"))
    {
        COMMANDS.iter().try_for_each(emit_line)?;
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
    let shell = Shell { client: crate::cluster::connect().await?, call, failed: Cell::new(false) };
    let outcome = match shell.call.command {
        "put" => shell.put().await,
        "get" => interruptible(shell.get()).await,
        "cat" => shell.cat().await,
        "ls" => shell.ls().await,
        "mkdir" => shell.mkdir().await,
        "mv" => shell.mv().await,
        _ => shell.rm().await,
    };
    if let Err(error) = outcome {
        shell.report(&error);
    }
    Ok(if shell.failed.get() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Call {
    fn parse(arguments: Vec<String>) -> Result<Self> {
        let (mut arguments, mut options) =
            (arguments.into_iter().peekable(), WriteOptions::default());
        while let Some(option) = arguments.next_if(|argument| argument.starts_with("-D")) {
            let setting = if option == "-D" {
                arguments.next().unwrap_or_default()
            } else {
                option[2..].to_owned()
            };
            let bad = || Error::invalid(format!("cannot read the setting `{setting}'"));
            match setting.split_once('=').ok_or_else(bad)? {
                ("dfs.replication", count) => {
                    options.replication = count
                        .parse()
                        .ok()
                        .filter(|count| (1..=16).contains(count))
                        .ok_or_else(bad)?
                }
                ("dfs.blocksize" | "dfs.block.size", size) => {
                    options.block_bytes = parse_size::Config::new()
                        .with_binary()
                        .parse_size(size)
                        .map_err(|_| bad())?;
                }
                // The rest tune Hadoop's own client.
                _ => {}
            }
        }
        let given = arguments.next().unwrap_or_default();
        let name = match given.trim_start_matches('-') {
            "copyFromLocal" => "put",
            "copyToLocal" => "get",
            name => name,
        };
        let unknown =
            || Error::invalid(format!("{given}: Unknown command; `kerf fs -help` lists them"));
        let usage = COMMANDS.iter().find(|usage| usage.name == name).ok_or_else(unknown)?;
        let mut flags = Vec::new();
        while let Some(flag) =
            arguments.next_if(|argument| argument.starts_with('-') && argument != "-")
        {
            match &flag[1..] {
                "-" => break,
                known if usage.flags.contains(&known) => flags.push(known.to_owned()),
                _ => return Err(Error::invalid(format!("Illegal option {flag}; usage: {usage}"))),
            }
        }
        let operands: Vec<String> = arguments.collect();
        if operands.len() < usage.operands_min {
            return Err(Error::invalid(format!("Not enough arguments; usage: {usage}")));
        }
        Ok(Self { command: usage.name, flags, operands, options })
    }
}

impl Shell {
    fn has(&self, flag: &str) -> bool {
        self.call.flags.iter().any(|given| given == flag)
    }

    fn report(&self, error: &Error) {
        self.failed.set(true);
        tell(format!("{}: {error}", self.call.command));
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

    async fn glob_all(&self, patterns: &[String]) -> Result<Vec<Status>> {
        let mut matches = Vec::new();
        for pattern in patterns {
            matches.extend(self.tolerate(self.glob(pattern).await)?.unwrap_or_default());
        }
        Ok(matches)
    }

    /// The last operand is the target, unless it is the only one.
    fn sources_and_target(&self) -> (&[String], &str) {
        match self.call.operands.split_last() {
            Some((target, sources)) if !sources.is_empty() => (sources, target),
            _ => (&self.call.operands, "."),
        }
    }

    /// The target's path, and whether sources go inside it.
    async fn target(&self, text: &str, sources: usize) -> Result<(kerf_protocol::Path, bool)> {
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
