//! `kerf sql`, which is `hive`. The session lives here; the cluster sees one statement at a time.

mod script;
mod variables;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use kerf_client::Client;
use kerf_protocol::job::Work;
use kerf_protocol::{Error, Result};
use tokio::task::spawn_blocking;

use self::variables::Variables;
use crate::jobs::{Style, follow};
use crate::terminal::{emit_line, interruptible, tell};

#[derive(Args)]
pub struct Options {
    /// Run these statements. Without -e or -f they come from standard input
    #[arg(short = 'e', value_name = "SQL", allow_hyphen_values = true, conflicts_with = "file")]
    execute: Option<String>,
    /// Run the statements in this local file
    #[arg(short = 'f')]
    file: Option<PathBuf>,
    /// Print no times
    #[arg(short = 'S', long)]
    silent: bool,
    /// A value for ${hivevar:K} and ${K}
    #[arg(long, short = 'd', visible_alias = "define", value_name = "K=V")]
    hivevar: Vec<String>,
    /// A value for ${hiveconf:K}
    #[arg(long, value_name = "K=V")]
    hiveconf: Vec<String>,
    #[arg(long)]
    database: Option<String>,
}

struct Session {
    client: Client,
    database: String,
    variables: Variables,
    silent: bool,
}

enum Next {
    Statement,
    Quit,
}

pub async fn run(options: Options) -> Result<()> {
    let Options { execute, file, silent, hivevar, hiveconf, database } = options;
    let mut variables = Variables::default();
    for (namespace, settings) in [("hivevar", hivevar), ("hiveconf", hiveconf)] {
        for setting in settings {
            let (name, value) = setting
                .split_once('=')
                .ok_or_else(|| Error::invalid(format!("--{namespace} takes K=V")))?;
            variables.set(&format!("{namespace}:{name}"), value);
        }
    }
    let text = match &file {
        Some(path) => Some(
            std::fs::read_to_string(path)
                .map_err(|error| Error::from(error).about(path.display()))?,
        ),
        None if execute.is_some() || std::io::stdin().is_terminal() => execute,
        None => Some(std::io::read_to_string(std::io::stdin())?),
    };
    let database = database.unwrap_or_else(|| "default".to_owned());
    let mut session =
        Session { client: crate::cluster::connect().await?, database, variables, silent };
    let Some(text) = text else { return session.converse().await };

    let (mut statements, last) = script::split(&text);
    statements.extend(last);
    for (line, statement) in &statements {
        let place = |error: Error| match &file {
            Some(path) => error.about(format!("{}:{line}", path.display())),
            None if statements.len() > 1 => error.about(format!("line {line}")),
            None => error,
        };
        if let Next::Quit = session.execute(statement).await.map_err(place)? {
            break;
        }
    }
    Ok(())
}

impl Session {
    async fn converse(&mut self) -> Result<()> {
        let mut unfinished = String::new();
        loop {
            eprint!(
                "{}> ",
                if unfinished.is_empty() {
                    format!("kerf ({})", self.database)
                } else {
                    "    ".to_owned()
                }
            );
            let line = interruptible(async {
                Ok(spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?)
            });
            let Some(line) = line.await? else { return Ok(()) };
            let (statements, rest) = script::split(&format!("{unfinished}{line}\n"));
            unfinished = rest.map(|(_, text)| text + "\n").unwrap_or_default();
            for (_, statement) in statements {
                match self.execute(&statement).await {
                    Ok(Next::Statement) => {}
                    Ok(Next::Quit) => return Ok(()),
                    Err(error) => tell(format!("kerf: {error}")),
                }
            }
        }
    }

    async fn execute(&mut self, statement: &str) -> Result<Next> {
        let statement = self.variables.substitute(statement)?;
        let (first, rest) = statement.split_once(char::is_whitespace).unwrap_or((&statement, ""));
        match (first.to_lowercase().as_str(), rest.split_once('=')) {
            ("quit" | "exit", _) | ("", _) if rest.is_empty() => {
                return Ok(if first.is_empty() { Next::Statement } else { Next::Quit });
            }
            ("set", Some((name, value))) => self.variables.set(name.trim(), value.trim()),
            ("set", None) => emit_line(match self.variables.setting(rest.trim()) {
                Some(value) => format!("{}={value}", rest.trim()),
                None => format!("{} is undefined", rest.trim()),
            })?,
            _ => self.submit(statement).await?,
        }
        Ok(Next::Statement)
    }

    async fn submit(&mut self, statement: String) -> Result<()> {
        let style = match self.variables.setting("hive.cli.print.header") {
            _ if std::io::stdout().is_terminal() => Style::Table,
            Some(wanted) if wanted.eq_ignore_ascii_case("true") => Style::BareWithHeader,
            _ => Style::Bare,
        };
        let started = Instant::now();
        let summary =
            follow(&self.client, &Work::Sql { statement, database: self.database.clone() }, style)
                .await?;
        if !self.silent {
            let rows = match (summary.rows_returned, summary.rows_written) {
                (0, 0) => String::new(),
                (0, written) => format!(", wrote {written} row(s)"),
                (returned, _) => format!(", fetched {returned} row(s)"),
            };
            tell(format!("OK in {:.3} s{rows}", started.elapsed().as_secs_f64()));
        }
        if let Some(database) = summary.database {
            self.database = database;
        }
        Ok(())
    }
}
