//! Sqoop's command line. No message repeats a value, since any of them could be a password.

use std::collections::HashMap;
use std::time::Instant;

use kerf_client::Client;
use kerf_protocol::{Error, Result};
use kerf_transfer::{Export, Server, TextFormat};

use crate::terminal::{Progress, emit_line, tell};

const USAGE: &str = r"kerf export --connect URL --table TABLE --export-dir PATH [OPTION...]

  --connect URL                 jdbc:mysql://HOST:PORT/DATABASE or mysql://USER@HOST:PORT/DATABASE
  --username USER
  --password PASSWORD           or -P to be asked, --password-file PATH, or the variable MYSQL_PWD
  --columns A,B                 the columns that the fields fill; default: all
  --fields-terminated-by C      default: a comma; Hive's tables have '\001'
  --input-null-string TEXT      what stands for NULL in a text column
  --input-null-non-string TEXT  and in any other";

const WITH_VALUE: [&str; 11] = [
    "connect",
    "username",
    "password",
    "password-file",
    "table",
    "export-dir",
    "columns",
    "fields-terminated-by",
    "lines-terminated-by",
    "null-string",
    "null-non-string",
];
/// These steer Sqoop's Java code and mappers, or ask for what every export does.
const IDLE_WITH_VALUE: [&str; 11] = [
    "m",
    "num-mappers",
    "driver",
    "outdir",
    "bindir",
    "class-name",
    "package-name",
    "map-column-java",
    "mapreduce-job-name",
    "D",
    "staging-table",
];
const IDLE: [&str; 4] = ["direct", "batch", "verbose", "clear-staging-table"];

pub async fn run(tool: &str, arguments: Vec<String>) -> Result<()> {
    match tool {
        "export" => export(arguments).await,
        _ => Err(Error::invalid("of Sqoop's tools, kerf has only `export`")),
    }
}

pub async fn export(arguments: Vec<String>) -> Result<()> {
    let flags = Flags::parse(arguments)?;
    if flags.get("help").is_some() {
        return emit_line(USAGE);
    }
    if flags
        .text_flag("lines-terminated-by")
        .map(delimiter)
        .transpose()?
        .is_some_and(|end| end != b'\n')
    {
        return Err(Error::invalid(
            r"--lines-terminated-by takes only '\n', which also reads CRLF",
        ));
    }
    // Sqoop pastes these into Java source, so scripts double their backslashes.
    let marker = |name| flags.text_flag(name).map(|text| text.replace(r"\\", r"\"));
    let format = TextFormat {
        delimiter: flags.text_flag("fields-terminated-by").map_or(Ok(b','), delimiter)?,
        null_string: marker("null-string"),
        null_non_string: marker("null-non-string"),
    };
    let mut server: Server = flags.required("connect")?.parse()?;
    let (table, source) = (flags.required("table")?.to_owned(), flags.required("export-dir")?);
    let columns = flags
        .get("columns")
        .map(|names| names.split(',').map(|name| name.trim().to_owned()).collect());

    let client = crate::cluster::connect().await?;
    server.user = flags.get("username").map(str::to_owned).or(server.user);
    server.password = flags
        .password(&client)
        .await?
        .or(server.password)
        .or_else(|| std::env::var("MYSQL_PWD").ok());
    let export = Export { server, table, columns, source: client.resolve(source)?, format };
    let (started, progress) = (Instant::now(), Progress::new("export", 0));
    let exported = export.run(&client, |done, total| progress.set(done, total)).await?;
    progress.clear();
    if exported.nulls_guessed > 0 {
        let count = exported.nulls_guessed;
        tell(format!(
            r"note: the word null became NULL in {count} text cell(s), as in Sqoop; --input-null-string '\\N' keeps it"
        ));
    }
    tell(format!(
        "Exported {} records in {:.2} s.",
        exported.rows,
        started.elapsed().as_secs_f64()
    ));
    Ok(())
}

/// By name, without dashes.
struct Flags(HashMap<String, String>);

impl Flags {
    fn parse(arguments: Vec<String>) -> Result<Self> {
        let (mut flags, mut arguments) = (HashMap::new(), arguments.into_iter());
        while let Some(argument) = arguments.next() {
            if !argument.starts_with('-') {
                return Err(Error::invalid(
                    "a value stands where a flag should; see `kerf export --help`",
                ));
            }
            let spelled = argument.trim_start_matches('-');
            let (name, attached) = spelled
                .split_once('=')
                .map_or((spelled, None), |(name, value)| (name, Some(value.to_owned())));
            let plain = name.strip_prefix("input-").unwrap_or(name);
            let value = if WITH_VALUE.contains(&plain) || IDLE_WITH_VALUE.contains(&name) {
                attached
                    .or_else(|| arguments.next())
                    .ok_or_else(|| Error::invalid(format!("--{name} needs a value")))?
            } else if IDLE.contains(&name)
                || matches!(name, "P" | "help")
                || name.starts_with('D')
                || name.strip_prefix('m').is_some_and(|count| count.parse::<u32>().is_ok())
            {
                String::new()
            } else {
                // `-pSECRET` is the mysql client's spelling.
                let shown =
                    if argument.starts_with("-p") { "-p".to_owned() } else { format!("--{name}") };
                return Err(Error::invalid(format!(
                    "export does not support {shown}; see `kerf export --help`"
                )));
            };
            flags.insert(name.to_owned(), value);
        }
        Ok(Self(flags))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn required(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| {
            Error::invalid(format!("export needs --{name}; see `kerf export --help`"))
        })
    }

    /// The form with `input-` wins.
    fn text_flag(&self, name: &str) -> Option<&str> {
        self.get(&format!("input-{name}")).or_else(|| self.get(name))
    }

    async fn password(&self, client: &Client) -> Result<Option<String>> {
        if self.get("P").is_some() {
            return Ok(Some(rpassword::prompt_password("Enter password: ")?));
        }
        let Some(path) = self.get("password-file") else {
            return Ok(self.get("password").map(str::to_owned));
        };
        let mut bytes = Vec::new();
        match path.strip_prefix("file://") {
            Some(local) => {
                bytes = std::fs::read(local).map_err(|error| Error::from(error).about(local))?
            }
            None => drop(
                client
                    .reader(client.open(&client.resolve(path)?).await?, 0)
                    .next(&mut bytes)
                    .await?,
            ),
        }
        Ok(Some(String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).to_owned()))
    }
}

/// One ASCII character, or `\t`, `\n`, octal `\001` or hex `\0x01`.
pub fn delimiter(text: &str) -> Result<u8> {
    let byte = match text.as_bytes() {
        [byte] => Some(*byte),
        br"\t" => Some(b'\t'),
        br"\n" => Some(b'\n'),
        br"\\" => Some(b'\\'),
        [b'\\', b'0', b'x', ..] => u8::from_str_radix(&text[3..], 16).ok(),
        [b'\\', b'0'..=b'7', ..] => u8::from_str_radix(&text[1..], 8).ok(),
        _ => None,
    };
    byte.filter(u8::is_ascii).ok_or_else(|| {
        Error::invalid(r"a delimiter is one ASCII character, or an escape such as \t or \001")
    })
}
