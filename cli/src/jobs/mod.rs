//! `kerf job`.

mod follow;
mod reports;
mod streaming;

use clap::{ArgGroup, Args, Subcommand};
use kerf_client::Client;
use kerf_protocol::job::{Field, JobId, Key, Pattern, State, Work};
use kerf_protocol::{Error, Path, Result};

pub use self::follow::{Style, follow};
pub use self::streaming::ship;
use crate::sqoop::delimiter;
use crate::terminal::tell;

#[derive(Subcommand)]
pub enum Command {
    /// Keep the lines that match
    #[command(group(ArgGroup::new("pattern").required(true)))]
    Clean {
        #[command(flatten)]
        lines: Lines,
        /// A directory that does not exist yet
        #[arg(long)]
        output: String,
        #[arg(long, group = "pattern", value_name = "TEXT", allow_hyphen_values = true)]
        contains: Option<String>,
        /// In Java's syntax
        #[arg(long, group = "pattern", allow_hyphen_values = true)]
        regex: Option<String>,
    },
    /// Count lines by a key, and print the largest counts first
    #[command(group(ArgGroup::new("key").required(true).args(["key_regex", "field"])))]
    Count {
        #[command(flatten)]
        lines: Lines,
        /// The key is its first group, or its whole match
        #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
        key_regex: Option<String>,
        #[arg(long, value_name = "N")]
        top: Option<u64>,
        /// Write the counts to this new directory instead
        #[arg(long)]
        output: Option<String>,
    },
    /// Run your own mapper and reducer, with the flags of Hadoop Streaming
    #[command(disable_help_flag = true)]
    Stream {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// List jobs, oldest first
    List {
        #[arg(long)]
        json: bool,
    },
    /// Show a job's stages, tasks, locality and retries
    Show {
        /// Default: the latest job
        id: Option<JobId>,
        #[arg(long)]
        json: bool,
    },
    /// Stop a job. It leaves no output
    Kill { id: JobId },
}

#[derive(Args)]
pub struct Lines {
    /// A file, a directory or a glob. May be given more than once
    #[arg(long, required = true)]
    input: Vec<String>,
    /// Look only at this field, counting from 1
    #[arg(long, value_name = "N")]
    field: Option<u16>,
    /// Between fields: a character, or an escape such as \t or \001
    #[arg(long, value_name = "C", default_value = r"\t", value_parser = delimiter, requires = "field")]
    delimiter: u8,
}

impl Lines {
    fn field(&self) -> Option<Field> {
        self.field.map(|number| Field { number, delimiter: self.delimiter })
    }
}

async fn inputs<'a>(client: &Client, patterns: impl Iterator<Item = &'a str>) -> Result<Vec<Path>> {
    let mut paths = Vec::new();
    for pattern in patterns {
        let pattern = client.resolve(pattern)?;
        let is_data = |path: &Path| *path == pattern || !path.name().starts_with(['.', '_']);
        paths.extend(
            client.glob(&pattern).await?.into_iter().map(|found| found.path).filter(is_data),
        );
    }
    // A file that two inputs name is read once.
    paths.sort_by(|one, other| one.names().cmp(other.names()));
    paths.dedup_by(|later, earlier| later.is_within(earlier));
    Ok(paths)
}

pub async fn run(command: Command) -> Result<()> {
    let client = crate::cluster::connect().await?;
    let work = match command {
        Command::Clean { lines, output, contains, regex } => Work::Clean {
            inputs: inputs(&client, lines.input.iter().map(String::as_str)).await?,
            output: client.resolve(&output)?,
            pattern: regex.map_or(Pattern::Contains(contains.unwrap_or_default()), Pattern::Regex),
            field: lines.field(),
        },
        Command::Count { lines, key_regex, top, output } => Work::Count {
            inputs: inputs(&client, lines.input.iter().map(String::as_str)).await?,
            output: output.map(|output| client.resolve(&output)).transpose()?,
            key: lines.field().map_or(Key::Regex(key_regex.unwrap_or_default()), Key::Field),
            top,
        },
        Command::Stream { arguments } if matches!(&arguments[..], [flag] if ["-h", "-help", "--help"].contains(&&**flag)) =>
        {
            return crate::terminal::emit_line(streaming::USAGE);
        }
        Command::Stream { arguments } => {
            Work::Stream(streaming::read(&client, arguments).await?.into())
        }
        Command::List { json } => return reports::list(&client.list_jobs().await?, json),
        Command::Show { id, json } => {
            let id = match id {
                Some(id) => id,
                None => {
                    client
                        .list_jobs()
                        .await?
                        .pop()
                        .ok_or_else(|| Error::invalid("no job has run yet"))?
                        .id
                }
            };
            return reports::show(&client.show_job(id).await?, json);
        }
        Command::Kill { id } => {
            return match client.kill_job(id).await?.state {
                State::Killed => Ok(()),
                _ => {
                    Err(Error::invalid(format!("{id} had ended already; see `kerf job show {id}`")))
                }
            };
        }
    };
    let summary = follow(&client, &work, Style::Bare).await?;
    if let Some(output) = work.output() {
        tell(format!("wrote {} line(s) to {output}", summary.rows_written));
    }
    Ok(())
}
