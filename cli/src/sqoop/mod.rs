//! Sqoop's command line.

mod flags;
mod import;
mod saved;

use std::sync::Arc;
use std::time::Instant;

use kerf_protocol::{Error, Result};
use kerf_transfer::{Export, Outcome, Server, Stored, Update};

pub use self::flags::delimiter;
use self::flags::{CONNECTION, Flags, HCATALOG, IDLE, TEXT};
use crate::terminal::{Progress, emit_line, interruptible, printable, tell};

/// Each tool with an example, and the groups of its flags.
const TOOLS: [(&str, &str, &[&str]); 10] = [
    (
        "import",
        "--connect mysql://etl@db/shop -P --table orders --hive-import",
        &[CONNECTION, import::SOURCE, import::FILES, TEXT, import::HIVE, HCATALOG, IDLE],
    ),
    (
        "import-all-tables",
        "--connect mysql://etl@db/shop -P --warehouse-dir /shop",
        &[CONNECTION, "exclude-tables=", import::FILES, TEXT, import::HIVE, HCATALOG, IDLE],
    ),
    (
        "create-hive-table",
        "--connect mysql://etl@db/shop -P --table orders",
        &[CONNECTION, "table= as-parquetfile", TEXT, import::HIVE, HCATALOG, IDLE],
    ),
    (
        "export",
        "--connect mysql://etl@db/shop -P --table top --query 'SELECT * FROM top'",
        &[
            CONNECTION,
            "table= columns= export-dir= query= update-key= update-mode=",
            TEXT,
            HCATALOG,
            IDLE,
        ],
    ),
    (
        "merge",
        "--new-data /new --onto /old --target-dir /merged --merge-key id",
        &["new-data= onto= target-dir= merge-key= columns= verbose help", TEXT, IDLE],
    ),
    (
        "job",
        "--create nightly -- import --connect ... --incremental append --check-column id",
        &[saved::FLAGS],
    ),
    ("eval", "--connect mysql://etl@db/shop -P --query 'SELECT 1'", &[CONNECTION, "query=", IDLE]),
    ("list-tables", "--connect mysql://etl@db/shop -P", &[CONNECTION, IDLE]),
    ("list-databases", "--connect mysql://etl@db -P", &[CONNECTION, IDLE]),
    ("version", "", &["help"]),
];

fn tool_named(name: &str) -> Result<(&'static str, &'static str, &'static [&'static str])> {
    let names = TOOLS.map(|(name, ..)| name).join(", ");
    TOOLS
        .into_iter()
        .find(|(known, ..)| *known == name)
        .ok_or_else(|| Error::invalid(format!("of Sqoop's tools, kerf has {names}")))
}

fn flags_of(tool: &str, arguments: Vec<String>) -> Result<Flags> {
    Flags::parse(tool, tool_named(tool)?.2, arguments)
}

/// The first argument is the tool, or an options file that starts with it.
pub async fn run(arguments: Vec<String>) -> Result<()> {
    let mut arguments = flags::expanded(arguments)?;
    if arguments.len() > 1 && arguments[0] == "help" {
        arguments = vec![arguments.swap_remove(1), "--help".to_owned()];
    }
    let tool = if arguments.is_empty() { "help".to_owned() } else { arguments.remove(0) };
    if matches!(tool.trim_start_matches('-'), "help" | "h") {
        return TOOLS
            .iter()
            .try_for_each(|(name, example, _)| emit_line(format!("kerf sqoop {name} {example}")));
    }
    let command =
        arguments.iter().skip_while(|argument| *argument != "--").skip(1).cloned().collect();
    let flags = flags_of(&tool, arguments)?;
    if flags.has("help") {
        let (_, example, groups) = tool_named(&tool)?;
        let spelled = |group: &&str| {
            Vec::from_iter(
                group.split_whitespace().map(|flag| format!("--{}", flag.replace('=', " X"))),
            )
            .join(" ")
        };
        let (idle, own): (Vec<&str>, Vec<&str>) = groups.iter().partition(|group| **group == IDLE);
        let lines = own.iter().map(spelled).chain(
            idle.iter().map(|group| format!("Accepted, most without effect: {}", spelled(group))),
        );
        return emit_line(format!(
            "kerf sqoop {tool} {example}\n\n{}\n\ndocs/transfer.md explains them.",
            Vec::from_iter(lines).join("\n\n")
        ));
    }
    if tool == "job" { saved::run(&flags, command).await } else { perform(&flags).await }
}

async fn perform(flags: &Flags) -> Result<()> {
    match flags.tool.as_str() {
        "import" => import::import(flags, flags.server().await?, None, |_| None).await,
        "import-all-tables" => import::import_all(flags, flags.server().await?).await,
        "create-hive-table" => import::create_table(flags).await,
        "merge" => import::merge(flags).await,
        "export" => export(flags).await,
        "eval" => evaluate(flags).await,
        "list-tables" => {
            table_names(&flags.server().await?).await?.into_iter().try_for_each(emit_line)
        }
        "list-databases" => first_cells(&flags.server().await?, "SHOW DATABASES")
            .await?
            .into_iter()
            .try_for_each(emit_line),
        _ => emit_line(concat!(
            "kerf ",
            env!("CARGO_PKG_VERSION"),
            ", with the command line of Sqoop 1.4.7"
        )),
    }
}

async fn first_cells(server: &Server, statement: &str) -> Result<Vec<String>> {
    Ok(server
        .evaluate(statement)
        .await?
        .1
        .into_iter()
        .filter_map(|row| row.into_iter().next()?)
        .collect())
}

async fn table_names(server: &Server) -> Result<Vec<String>> {
    first_cells(server, "SHOW FULL TABLES WHERE table_type = 'BASE TABLE'").await
}

/// Shows a transfer's progress, and then what it did.
async fn reported<F: Future<Output = Result<Outcome>>>(
    verb: &'static str,
    done: &str,
    transfer: impl FnOnce(kerf_transfer::Progress) -> F,
) -> Result<Outcome> {
    let (started, progress) = (Instant::now(), Arc::new(Progress::of_rows(verb)));
    let shown = progress.clone();
    let outcome = interruptible(transfer(Arc::new(move |rows| shown.advance(rows)))).await;
    progress.clear();
    let (outcome, seconds) = (outcome?, started.elapsed().as_secs_f64());
    outcome.notices.iter().for_each(|notice| tell(format!("note: {notice}")));
    tell(format!(
        "{done} {} records. It took {seconds:.2} s, at {:.0} rows a second.",
        outcome.rows,
        outcome.rows as f64 / seconds
    ));
    Ok(outcome)
}

async fn export(flags: &Flags) -> Result<()> {
    flags.at_most_one(&["export-dir", "hcatalog-table", "query"])?;
    let source = match (flags.owned("query"), flags.hcatalog_table()) {
        (Some(query), _) => Stored::Query(query),
        (None, Some(name)) => Stored::Table { name, partition: flags.partition()? },
        (None, None) => Stored::Directory(flags.required("export-dir")?, flags.text_format(true)?),
    };
    let update = match (flags.list("update-key"), flags.get("update-mode")) {
        (Some(keys), None | Some("updateonly")) => Some(Update { keys, inserts: false }),
        (Some(keys), Some("allowinsert")) => Some(Update { keys, inserts: true }),
        // As in Sqoop, the mode alone changes nothing.
        (None, None | Some("updateonly" | "allowinsert")) => None,
        _ => return Err(Error::invalid("--update-mode takes updateonly or allowinsert")),
    };
    let export = Export {
        table: flags.required("table")?,
        server: flags.server().await?,
        columns: flags.list("columns"),
        update,
        source,
        session: crate::sql::new_session(),
    };
    let client = crate::cluster::connect().await?;
    reported("export", "Exported", |progress| export.run(&client, progress)).await.map(drop)
}

/// In Sqoop's layout, which scripts cut at the bars.
async fn evaluate(flags: &Flags) -> Result<()> {
    let (names, rows, changed) = flags.server().await?.evaluate(&flags.required("query")?).await?;
    if names.is_empty() {
        tell(format!("{changed} row(s) updated."));
        return Ok(());
    }
    let cells = |row: Vec<Option<String>>| {
        Vec::from_iter(row.iter().map(|cell| printable(cell.as_deref().unwrap_or("(null)"))))
    };
    let rows: Vec<_> =
        [names.into_iter().map(Some).collect()].into_iter().chain(rows).map(cells).collect();
    let widths = Vec::from_iter(
        (0..rows[0].len())
            .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)),
    );
    let rule = "-".repeat(widths.iter().map(|width| width + 3).sum::<usize>() + 1);
    let mut lines = Vec::from_iter(rows.iter().map(|row| {
        String::from_iter(row.iter().zip(&widths).map(|(cell, width)| format!("| {cell:width$} ")))
            + "|"
    }));
    lines.insert(1, rule.clone());
    emit_line(format!("{rule}\n{}\n{rule}", lines.join("\n")))
}
