//! `sqoop job`: commands that are kept in the cluster, with where an incremental import left off.

use kerf_protocol::import::{SavedJobChange, saved_jobs_prefix};
use kerf_protocol::stored::Format;
use kerf_protocol::{Error, ErrorKind, Result};
use kerf_transfer::{Import, Mark, without_password};
use serde::{Deserialize, Serialize};

use super::flags::Flags;
use super::{flags_of, import, perform};
use crate::sql::new_session;
use crate::terminal::{emit_line, printable, tell};

pub const FLAGS: &str = "create= exec= list show= delete= meta-connect= verbose help D=";
const FORMAT: Format = Format { name: "saved job", magic: *b"ksav", version: 1 };

#[derive(Serialize, Deserialize)]
struct SavedJob {
    tool: String,
    /// Without any password.
    flags: Vec<(String, Option<String>)>,
    mark: Option<Mark>,
}

/// `command` is what follows a bare `--`.
pub async fn run(flags: &Flags, mut command: Vec<String>) -> Result<()> {
    let actions = ["create", "exec", "list", "show", "delete"];
    flags.at_most_one(&actions)?;
    let action = actions
        .into_iter()
        .find(|action| flags.has(action))
        .ok_or_else(|| Error::invalid("job needs --create, --exec, --list, --show or --delete"))?;
    let (client, name) =
        (crate::cluster::connect().await?, flags.owned(action).unwrap_or_default());
    let prefix = saved_jobs_prefix(&client.user().name);
    let change = |version, job: Option<&SavedJob>| SavedJobChange {
        name: name.clone(),
        version,
        value: job.map(|job| FORMAT.encode(job).into()),
    };
    if action == "list" {
        emit_line("Available jobs:")?;
        return client.records(vec![prefix.clone()]).await?.iter().try_for_each(|record| {
            emit_line(format!("  {}", printable(&record.key[prefix.len()..])))
        });
    } else if action == "create" {
        let tool = command
            .drain(..command.len().min(1))
            .next()
            .filter(|tool| tool != "job")
            .ok_or_else(|| Error::invalid("the command to save follows a bare --"))?;
        let given = flags_of(&tool, command)?.given;
        let is_secret = |(name, value): &(String, Option<String>)| {
            name == "password"
                || name == "D"
                    && value
                        .as_ref()
                        .is_some_and(|pair| pair.contains("secret") || pair.contains("password"))
        };
        let kept = given.iter().filter(|flag| !is_secret(flag)).map(|(name, value)| {
            (
                name.clone(),
                value.as_deref().map(|value| {
                    if name == "connect" { without_password(value) } else { value.to_owned() }
                }),
            )
        });
        let job = SavedJob { tool, flags: kept.collect(), mark: None };
        if job.flags != given {
            tell(
                "note: a saved job keeps no password; use --password-file, MYSQL_PWD, or `--exec NAME -- -P`",
            );
        }
        return Import::save_job(&client, change(None, Some(&job)), new_session()).await;
    }
    let missing = || {
        Error::new(
            ErrorKind::NotFound,
            format!("there is no saved job {name}; `kerf sqoop job --list` shows them"),
        )
    };
    let record = client.record(&format!("{prefix}{name}")).await?.ok_or_else(missing)?;
    let mut job: SavedJob = FORMAT.decode(&record.value)?;
    let saved = Flags { tool: job.tool.clone(), given: job.flags.clone() };
    match action {
        "delete" => {
            Import::save_job(&client, change(Some(record.version), None), new_session()).await
        }
        "show" => {
            emit_line(format!(
                "Job: {}\nTool: {}\nOptions:\n{}",
                printable(&name),
                job.tool,
                "-".repeat(28)
            ))?;
            let last = job
                .mark
                .and_then(|mark| mark.last_value)
                .or(saved.owned("last-value"))
                .map(|last| ("incremental.last.value".to_owned(), Some(last)));
            let mut shown =
                job.flags.into_iter().filter(|(name, _)| name != "last-value").chain(last);
            shown.try_for_each(|(name, value)| {
                emit_line(format!("{name} = {}", printable(value.as_deref().unwrap_or("true"))))
            })
        }
        _ => {
            let overrides = flags_of(&job.tool, command)?;
            let mark = job.mark.clone().filter(|_| !overrides.has("last-value"));
            let flags = Flags { given: [saved.given, overrides.given].concat(), ..saved };
            if job.tool != "import" {
                return perform(&flags).await;
            }
            let advance = |mark: Option<&Mark>| {
                job.mark = Some(mark?.clone());
                Some(change(Some(record.version), Some(&job)))
            };
            import::import(&flags, flags.server().await?, mark, advance).await
        }
    }
}
