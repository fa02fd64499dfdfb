//! `kerf sql`, which is `hive`. The session lives here; the cluster sees one statement at a time.

mod local_files;
mod prompt;
mod script;
mod variables;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Args, ValueEnum};
use kerf_client::Client;
use kerf_protocol::job::{self, RowFormat, Work};
use kerf_protocol::{Error, ErrorKind, Result};
use kerf_warehouse::settings;

use self::variables::Variables;
use crate::jobs::{Style, follow, ship};
use crate::terminal::{emit_line, tell};

const SOURCE_DEPTH_MAX: usize = 20;

#[derive(Args)]
pub struct Options {
    /// Run these statements. Without -e or -f they come from standard input
    #[arg(short = 'e', value_name = "SQL", allow_hyphen_values = true, conflicts_with = "file")]
    execute: Option<String>,
    /// Run the statements in this local file
    #[arg(short = 'f')]
    file: Option<PathBuf>,
    /// Run this file first
    #[arg(short = 'i', value_name = "FILE")]
    initial: Vec<PathBuf>,
    /// Print no times
    #[arg(short = 'S', long)]
    silent: bool,
    /// Print each statement before it runs
    #[arg(short, long)]
    verbose: bool,
    /// Default: a table on a terminal, and otherwise Hive's tab-separated rows
    #[arg(long)]
    format: Option<Format>,
    /// A value for ${hivevar:K} and ${K}
    #[arg(long, short = 'd', visible_alias = "define", value_name = "K=V")]
    hivevar: Vec<String>,
    /// A value for ${hiveconf:K}
    #[arg(long, value_name = "K=V")]
    hiveconf: Vec<String>,
    #[arg(long)]
    database: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Tsv,
    Csv,
    Json,
    Table,
}

struct Session {
    client: Client,
    /// What goes along with each statement.
    shared: job::Session,
    variables: Variables,
    format: Format,
    silent: bool,
    verbose: bool,
    has_temporary: bool,
    sources: usize,
}

enum Next {
    Statement,
    Quit,
}

/// The zone of this process, by a name that the cluster knows.
pub fn new_session() -> job::Session {
    let named = std::env::var("TZ")
        .ok()
        .filter(|name| !name.is_empty())
        .or_else(|| iana_time_zone::get_timezone().ok());
    let session = job::Session::new(named.unwrap_or_default().trim_start_matches(':').to_owned());
    let east_seconds = chrono::Local::now().offset().local_minus_utc();
    // TZ may also give an offset, as in CST-8.
    match settings::zone(&session).is_err() && east_seconds % 3600 == 0 {
        true => job::Session { zone: format!("Etc/GMT{:+}", -east_seconds / 3600), ..session },
        false => session,
    }
}

fn read_script(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| Error::from(error).about(path.display()))
}

pub async fn run(options: Options) -> Result<()> {
    let Options { execute, file, initial, silent, verbose, format, hivevar, hiveconf, database } =
        options;
    let mut variables = Variables::default();
    for (namespace, settings) in [("hivevar", hivevar), ("hiveconf", hiveconf)] {
        for setting in settings {
            let (name, value) = setting
                .split_once('=')
                .ok_or_else(|| Error::invalid(format!("--{namespace} takes K=V")))?;
            variables.set(&format!("{namespace}:{name}"), value)?;
        }
    }
    let text = match &file {
        Some(path) => Some(read_script(path)?),
        None if execute.is_some() || std::io::stdin().is_terminal() => execute,
        None => Some(std::io::read_to_string(std::io::stdin())?),
    };
    let mut shared = new_session();
    shared.database = database.map_or(shared.database, |name| name.to_lowercase());
    let format =
        format.unwrap_or(if std::io::stdout().is_terminal() { Format::Table } else { Format::Tsv });
    let mut session = Session {
        client: crate::cluster::connect().await?,
        shared,
        variables,
        format,
        silent,
        verbose,
        has_temporary: false,
        sources: 0,
    };
    let work = async {
        for path in &initial {
            session.run_script(&read_script(path)?, Some(path)).await?;
        }
        match text {
            Some(text) => session.run_script(&text, file.as_deref()).await.map(drop),
            None => session.converse().await,
        }
    };
    let outcome = work.await;
    if session.has_temporary {
        session.silent = true;
        return outcome.and(session.submit("END SESSION".to_owned()).await);
    }
    outcome
}

impl Session {
    async fn run_script(&mut self, text: &str, file: Option<&Path>) -> Result<Next> {
        let (mut statements, last) = script::split(text);
        statements.extend(last);
        for (first_line, statement) in &statements {
            let place = |(error, line): (Error, usize)| match (file, first_line + line) {
                (Some(path), line) => error.about(format!("{}:{line}", path.display())),
                (None, line) if statements.len() > 1 || line > 1 => {
                    error.about(format!("line {line}"))
                }
                (None, _) => error,
            };
            match self.execute(statement).await.map_err(place) {
                Ok(Next::Statement) => {}
                Err(error)
                    if self
                        .variables
                        .setting("hive.cli.errors.ignore")
                        .is_some_and(|value| value == "true")
                        && error.kind != ErrorKind::Cancelled =>
                {
                    tell(format!("kerf: {error}"))
                }
                ended => return ended,
            }
        }
        Ok(Next::Statement)
    }

    /// An error comes with the statement's line that it is about, counting from 0.
    async fn execute(&mut self, statement: &str) -> Result<Next, (Error, usize)> {
        let statement = self.variables.substitute(statement).map_err(|error| (error, 0))?;
        if self.verbose {
            emit_line(&statement).map_err(|error| (error, 0))?;
        }
        self.perform(&statement).await.map_err(|error| script::point_at(error, &statement))
    }

    async fn perform(&mut self, statement: &str) -> Result<Next> {
        let (first, rest) = first_word(statement);
        match (first.as_str(), first_word(rest)) {
            ("", _) => {}
            ("quit" | "exit", _) if rest.is_empty() => return Ok(Next::Quit),
            ("set", _) => match rest.split_once('=') {
                Some((name, value)) => self.variables.set(name.trim(), value.trim())?,
                None => self.variables.listing(rest).into_iter().try_for_each(emit_line)?,
            },
            ("reset", _) => self.variables.reset(),
            ("dfs", _) => {
                let arguments = shlex::split(&rest.replace('\\', r"\\"))
                    .ok_or_else(|| Error::invalid("a quote is not closed"))?;
                if Box::pin(crate::fs::run(arguments)).await? != ExitCode::SUCCESS {
                    return Err(Error::invalid("the dfs command failed"));
                }
            }
            ("source", _) if self.sources == SOURCE_DEPTH_MAX => {
                return Err(Error::invalid("a script sources itself"));
            }
            ("source", _) => {
                self.sources += 1;
                let next = async {
                    Box::pin(self.run_script(&read_script(rest.as_ref())?, Some(rest.as_ref())))
                        .await
                }
                .await;
                self.sources -= 1;
                return next;
            }
            ("add", (kind, paths)) if kind == "file" || kind == "files" => {
                for path in paths.split_whitespace() {
                    ship(&self.client, path.trim_matches(['\'', '"']), &mut self.shared.files)
                        .await?;
                }
            }
            // Scripts add the jars of the SerDes that kerf has built in.
            ("add", (kind, path))
                if kind == "jar"
                    && ["hive-contrib", "hcatalog-core", "json-serde", "csv-serde"]
                        .iter()
                        .any(|jar| path.contains(jar)) => {}
            ("delete", (kind, paths)) if kind == "file" || kind == "files" => {
                self.shared.files.retain(|(name, _)| !paths.is_empty() && !paths.contains(name))
            }
            ("list", (kind, _)) if kind == "file" || kind == "files" => {
                self.shared.files.iter().try_for_each(|(name, _)| emit_line(name))?
            }
            _ if let Some(command) = statement.strip_prefix('!') => {
                let status =
                    tokio::process::Command::new("sh").args(["-c", command]).status().await?;
                if !status.success() {
                    return Err(Error::invalid(format!("the command failed with {status}")));
                }
            }
            _ => self.submit(statement.to_owned()).await?,
        }
        Ok(Next::Statement)
    }

    async fn submit(&mut self, statement: String) -> Result<()> {
        let has_header = self
            .variables
            .setting("hive.cli.print.header")
            .map(|wanted| wanted.eq_ignore_ascii_case("true"));
        let (rows, style) = match self.format {
            Format::Table => (RowFormat::Escaped, Style::Table),
            Format::Json => (RowFormat::Json, Style::Bare),
            Format::Csv => (
                RowFormat::Csv,
                if has_header == Some(false) { Style::Bare } else { Style::CsvWithHeader },
            ),
            Format::Tsv => (
                RowFormat::Hive,
                if has_header == Some(true) { Style::BareWithHeader } else { Style::Bare },
            ),
        };
        let started = Instant::now();
        let mut session =
            job::Session { rows, settings: self.variables.for_jobs(), ..self.shared.clone() };
        if !matches!(self.format, Format::Tsv) {
            session
                .settings
                .entry(settings::QUALIFIED_HEADERS.to_owned())
                .or_insert("false".to_owned());
        }
        if !statement.to_lowercase().contains("using") {
            session.files.clear();
        }
        let mut lease = None;
        let work = async {
            if let Some(source) = kerf_warehouse::local_source(&statement) {
                session.upload = Some(
                    local_files::upload(
                        &self.client,
                        &source,
                        lease.insert(self.client.open_lease().await?),
                    )
                    .await?,
                );
            }
            follow(&self.client, &Work::Sql { statement, session: session.into() }, style).await
        };
        let summary = work.await;
        if let Some(lease) = lease {
            lease.release().await;
        }
        let summary = summary?;
        self.has_temporary |= summary.left_temporary;
        for (staged, directory) in &summary.downloads {
            local_files::download(&self.client, staged, directory).await?;
        }
        if !self.silent {
            let rows = match (summary.rows_returned, summary.rows_written) {
                (0, 0) => String::new(),
                (0, written) => format!(", wrote {written} row(s)"),
                (returned, _) => format!(", fetched {returned} row(s)"),
            };
            tell(format!("OK in {:.3} s{rows}", started.elapsed().as_secs_f64()));
        }
        if let Some(database) = summary.database {
            self.shared.database = database;
        }
        Ok(())
    }
}

/// In lower case, and what follows it.
fn first_word(text: &str) -> (String, &str) {
    let (first, rest) =
        text.trim_start().split_once(char::is_whitespace).unwrap_or((text.trim_start(), ""));
    (first.to_lowercase(), rest.trim())
}
