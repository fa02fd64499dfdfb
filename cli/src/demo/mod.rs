//! `kerf demo`: the whole job on a made-up log. Each step is the command that it shows.

pub mod clicklog;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Instant;

use clap::Args;
use indicatif::DecimalBytes;
use kerf_protocol::{Error, Result, now_ms, stored};
use kerf_transfer::Server;

use self::clicklog::{ClickLog, Truth};
use crate::terminal::{Progress, emit, interruptible, local_time, tell};

#[derive(Args)]
pub struct Options {
    /// Of the log
    #[arg(long, default_value = "1GB", value_parser = |text: &str| parse_size::parse_size(text))]
    size: u64,
    /// Export the ranking to a new table there: mysql://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, value_name = "URL")]
    mysql: Option<String>,
    /// The same seed gives the same log
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Only write the log to this file, and its right answers to FILE.truth/
    #[arg(long, value_name = "FILE", conflicts_with = "mysql")]
    save_log: Option<PathBuf>,
}

pub async fn run(options: Options) -> Result<()> {
    if let Some(path) = &options.save_log {
        let file =
            File::create_new(path).map_err(|error| Error::from(error).about(path.display()))?;
        return Ok(draw_log(&options, file).await?.save(&path.with_added_extension("truth"))?);
    }
    // All that can be refused is tried before the long steps.
    let server: Option<Server> = options.mysql.as_deref().map(str::parse).transpose()?;
    let server = server.map(|mut server| {
        server.password = server.password.or_else(|| std::env::var("MYSQL_PWD").ok());
        server
    });
    if let Some(server) = &server {
        server.evaluate("SHOW TABLES LIKE ''").await?;
    }
    crate::cluster::connect().await?.cluster().await?;
    let home = crate::local::kerf_home()?;
    stored::create_directory(&home)?;
    refuse_without_room(&home, options.size)?;

    let scratch = tempfile::Builder::new().prefix("demo-").tempdir_in(home)?;
    let name =
        format!("demo_{}_{:04x}", local_time(now_ms(), "%Y%m%d_%H%M%S"), rand::random::<u16>());
    let mut demo = Demo {
        name,
        password: server.as_ref().and_then(|server| server.password.clone()),
        times: Vec::new(),
    };
    let outcome =
        interruptible(demo.run(&options, &scratch.path().join("web.log"), server.as_ref())).await;
    let (drop_tables, remove_files) =
        (format!("DROP DATABASE IF EXISTS {} CASCADE", demo.name), format!("/{}", demo.name));
    let tidying = [
        &["sql", "-S", "-e", &drop_tables][..],
        &["fs", "-rm", "-r", "-f", "-skipTrash", &remove_files],
    ];
    if outcome.is_ok() {
        tell("");
        tell("The log and its tables stay in the cluster. To remove them:");
        tidying.iter().for_each(|arguments| tell(format!("  {}", spelled(arguments))));
    } else {
        for arguments in tidying {
            kerf(arguments)?.stderr(Stdio::null()).output().await?;
        }
    }
    outcome
}

struct Demo {
    /// Of its directory, its database and its MySQL table.
    name: String,
    password: Option<String>,
    times: Vec<(&'static str, f64)>,
}

impl Demo {
    async fn run(&mut self, options: &Options, log: &Path, server: Option<&Server>) -> Result<()> {
        let name = self.name.clone();
        let (raw, clean, ranking) = (
            format!("/{name}/raw"),
            format!("/{name}/clean"),
            format!("/user/hive/warehouse/{name}.db/top_items"),
        );
        tell(format!("Making a click log of {}", DecimalBytes(options.size)));
        let started = Instant::now();
        let truth = draw_log(options, File::create_new(log)?).await?;
        self.times.push(("make the log", started.elapsed().as_secs_f64()));

        self.step("make a directory", &["fs", "-mkdir", "-p", &raw]).await?;
        self.step("upload", &["fs", "-put", &log.to_string_lossy(), &raw]).await?;
        std::fs::remove_file(log)?;
        self.step(
            "clean",
            &[
                "job",
                "clean",
                "--input",
                &raw,
                "--output",
                &clean,
                "--field",
                "4",
                "--contains",
                "?id=",
            ],
        )
        .await?;
        let table = format!(
            "CREATE DATABASE {name}; CREATE EXTERNAL TABLE {name}.clicks (ip STRING, ts STRING, method STRING, url STRING) \
             ROW FORMAT DELIMITED FIELDS TERMINATED BY '\\t' LOCATION '{clean}'"
        );
        self.step("map a table", &["sql", "-S", "-e", &table]).await?;
        let count = "CREATE TABLE top_items AS SELECT item, count(*) AS clicks FROM (SELECT regexp_extract(url, '[?]id=([0-9]+)', 1) AS item \
             FROM clicks) t GROUP BY item ORDER BY clicks DESC, item LIMIT 20; SELECT * FROM top_items";
        let top = self.step("count", &["sql", "-S", "--database", &name, "-e", count]).await?;
        if top != truth.top_items() {
            return Err(Error::corrupt(
                "the ranking differs from the clicks that were drawn, which is a fault in kerf",
            ));
        }
        emit(top.as_bytes())?;

        let create = format!("CREATE TABLE {name} (item VARCHAR(11) PRIMARY KEY, clicks BIGINT)");
        let url = server.map_or("mysql://USER@HOST:3306/DATABASE".to_owned(), Server::to_string);
        let export = [
            "export",
            "--connect",
            &url,
            "--table",
            &name,
            "--export-dir",
            &ranking,
            "--fields-terminated-by",
            r"\001",
        ];
        if let Some(server) = server {
            server.evaluate(&create).await?;
            if let Err(error) = self.step("export", &export).await {
                return server.evaluate(&format!("DROP TABLE {name}")).await.and(Err(error));
            }
        } else {
            let csv = format!("{name}.csv");
            let text = format!("item,clicks\n{}", top.replace('\t', ","));
            std::fs::write(&csv, text).map_err(|error| Error::from(error).about(&csv))?;
            tell("");
            tell(format!(
                "The ranking is in {csv}. To export it, run `{create}` in MySQL, and then:"
            ));
            tell(format!("  {} -P", spelled(&export)));
        }
        tell("");
        tell("The ranking agrees with the clicks that were drawn.");
        self.times.iter().for_each(|(step, seconds)| tell(format!("  {step:<18}{seconds:>8.2} s")));
        Ok(())
    }

    /// Returns what the command printed.
    async fn step(&mut self, title: &'static str, arguments: &[&str]) -> Result<String> {
        tell("");
        tell(format!("$ {}", spelled(arguments)));
        let started = Instant::now();
        let mut command = kerf(arguments)?;
        let running = command
            .envs(self.password.iter().map(|password| ("MYSQL_PWD", password)))
            .stdout(Stdio::piped())
            .spawn()?;
        let output = running.wait_with_output().await?;
        if !output.status.success() {
            return Err(Error::invalid(format!("the demo stopped at the step `{title}'")));
        }
        let seconds = started.elapsed().as_secs_f64();
        tell(format!("  {seconds:.2} s"));
        self.times.push((title, seconds));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn kerf(arguments: &[&str]) -> Result<tokio::process::Command> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.args(arguments).kill_on_drop(true);
    Ok(command)
}

/// As it would be typed into a shell.
fn spelled(arguments: &[&str]) -> String {
    let quote = |argument: &&str| match argument {
        _ if argument.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c)) => {
            argument.to_string()
        }
        _ if argument.contains('\'') && !argument.contains(['"', '$', '`', '!']) => {
            format!("\"{argument}\"")
        }
        _ => format!("'{}'", argument.replace('\'', r"'\''")),
    };
    format!("kerf {}", arguments.iter().map(quote).collect::<Vec<_>>().join(" "))
}

/// The log, and beside it a stored copy of a third of its size.
fn refuse_without_room(directory: &Path, log_bytes: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(directory).map_err(std::io::Error::from)?;
    let (needed, free) = (log_bytes.saturating_add(log_bytes / 3), disk.f_bavail * disk.f_frsize);
    if needed > free {
        let (needed, free) = (DecimalBytes(needed), DecimalBytes(free));
        return Err(Error::invalid(format!(
            "the demo needs {needed} in {}, which has {free} free; choose a smaller --size",
            directory.display()
        )));
    }
    Ok(())
}

async fn draw_log(options: &Options, mut file: File) -> Result<Truth> {
    let (mut log, mut lines) = (ClickLog::new(options.size, options.seed), Vec::new());
    let progress = Progress::new("draw", options.size);
    loop {
        log.fill(&mut lines)?;
        if lines.is_empty() {
            return Ok(log.truth);
        }
        file.write_all(&lines)?;
        progress.advance(lines.len() as u64);
        // Lets an interrupt through.
        tokio::task::yield_now().await;
    }
}
