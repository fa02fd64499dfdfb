//! `kerf job stream`: the command line of Hadoop Streaming.

use std::collections::BTreeMap;

use kerf_client::Client;
use kerf_protocol::job::{SHIPPED_BYTES_MAX, Shipped, Streaming};
use kerf_protocol::{Error, Result};

use crate::fs::{local_error, local_path};

pub const USAGE: &str = "usage: kerf job stream [-D KEY=VALUE]... [-files A,B] -input PATH... -output PATH [-mapper COMMAND] [-reducer COMMAND] \
    [-file FILE]... [-numReduceTasks N] [-cmdenv NAME=VALUE]...";
/// Keys that would change the result, by their ends.
const REFUSED_KEYS: [&str; 9] = [
    "key.comparator.class",
    "keycomparator.options",
    "key.comparator.options",
    "textoutputformat.separator",
    "stream.reduce.output.field.separator",
    "stream.num.reduce.output.key.fields",
    "stream.reduce.input.field.separator",
    "record.delimiter",
    "stream.non.zero.exit.is.failure",
];

/// Adds a file for the job's programs: a local one, or one named by its URL. `#name` renames it.
pub async fn ship(client: &Client, text: &str, files: &mut Shipped) -> Result<()> {
    let (source, name) =
        text.split_once('#').unwrap_or((text, text.rsplit('/').next().unwrap_or(text)));
    files.retain(|(known, _)| known != name);
    let room =
        (SHIPPED_BYTES_MAX - files.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()) as u64;
    let bytes = if source.starts_with("hdfs://") {
        let file: kerf_client::DataFile = client.open(&client.resolve(source)?).await?.into();
        client.read_exactly(&file, 0..file.bytes.min(room + 1)).await?
    } else {
        let (path, mut bytes) = (local_path(source), Vec::new());
        let read = std::fs::File::open(path).and_then(|file| {
            std::io::Read::read_to_end(&mut std::io::Read::take(file, room + 1), &mut bytes)
        });
        read.map(|_| bytes.into()).map_err(|error| local_error(path, error))?
    };
    if bytes.len() as u64 > room {
        return Err(Error::invalid(format!(
            "`{source}': a job takes along at most 2 MiB of files; install larger ones on the datanodes"
        )));
    }
    files.push((name.to_owned(), bytes));
    Ok(())
}

pub async fn read(client: &Client, arguments: Vec<String>) -> Result<Streaming> {
    let (mut flags, mut settings, mut arguments) =
        (BTreeMap::<String, Vec<String>>::new(), BTreeMap::new(), arguments.into_iter().peekable());
    while let Some(flag) = arguments.next() {
        let name = flag
            .strip_prefix('-')
            .ok_or_else(|| Error::invalid(format!("{flag} follows no flag; {USAGE}")))?
            .trim_start_matches('-');
        let mut values = Vec::from_iter(std::iter::from_fn(|| {
            arguments.next_if(|value| !value.starts_with('-'))
        }));
        values
            .extend(name.strip_prefix('D').filter(|joined| !joined.is_empty()).map(str::to_owned));
        match name {
            _ if name.starts_with('D') || name == "jobconf" => settings.extend(
                values
                    .iter()
                    .filter_map(|pair| pair.split_once('='))
                    .map(|(key, value)| (key.to_owned(), value.to_owned())),
            ),
            // A combiner may run any number of times, none included.
            "verbose" | "combiner" | "lazyOutput" => {}
            "inputformat" | "outputformat" | "partitioner"
                if values.iter().all(|class| {
                    [
                        "TextInputFormat",
                        "TextOutputFormat",
                        "KeyFieldBasedPartitioner",
                        "HashPartitioner",
                    ]
                    .contains(&last_name(class))
                }) => {}
            "input" | "output" | "mapper" | "reducer" | "file" | "files" | "cacheFile"
            | "numReduceTasks" | "cmdenv"
                if !values.is_empty() =>
            {
                flags.entry(name.to_owned()).or_default().extend(values)
            }
            _ => {
                return Err(Error::invalid(format!(
                    "{flag} {} is not supported; {USAGE}",
                    values.join(" ")
                )));
            }
        }
    }
    if let Some(key) = settings.keys().find(|key| REFUSED_KEYS.iter().any(|end| key.ends_with(end)))
    {
        return Err(Error::invalid(format!(
            "{key} is not supported: keys are sorted by their bytes, and a tab follows each; do the rest in the programs, or in SQL"
        )));
    }
    let all = |flag: &str| flags.get(flag).into_iter().flatten();
    let setting = |keys: &[&str]| keys.iter().find_map(|key| settings.get(*key));
    let number = |text: Option<&String>, usual: u16| {
        text.map_or(Ok(usual), |text| {
            text.parse().map_err(|_| Error::invalid(format!("{text} is not a count")))
        })
    };
    let program = |flag: &str| match all(flag).last().map(String::as_str) {
        Some(class)
            if class == "aggregate"
                || class.starts_with("org.apache.")
                    && !last_name(class).starts_with("Identity") =>
        {
            Err(Error::invalid(format!(
                "kerf runs no Java, so not {class}; give a program, or use SQL"
            )))
        }
        command => Ok(command
            .filter(|command| *command != "NONE" && !command.starts_with("org.apache."))
            .map(str::to_owned)),
    };

    let mut files = Shipped::new();
    for text in
        ["file", "files", "cacheFile"].into_iter().flat_map(all).flat_map(|list| list.split(','))
    {
        ship(client, text, &mut files).await?;
    }
    let key_fields = number(setting(&["stream.num.map.output.key.fields"]), 1)?.max(1);
    let partition_option = setting(&[
        "mapreduce.partition.keypartitioner.options",
        "mapred.text.key.partitioner.options",
    ]);
    let partition_fields =
        match partition_option.map(|option| option.strip_prefix("-k1,").map(str::to_owned)) {
            Some(None) => {
                return Err(Error::invalid(
                    "a partitioner takes only the key's first fields, as in -k1,2",
                ));
            }
            given => number(
                given.flatten().as_ref().or(setting(&["num.key.fields.for.partition"])),
                key_fields,
            )?,
        };
    let reducers = number(
        all("numReduceTasks").last().or(setting(&["mapreduce.job.reduces", "mapred.reduce.tasks"])),
        1,
    )?;
    let compresses =
        setting(&["mapreduce.output.fileoutputformat.compress", "mapred.output.compress"])
            .is_some_and(|value| value == "true");
    // A program finds the job's settings among its variables.
    let variables = settings.iter().map(|(key, value)| {
        (key.replace(|c: char| !c.is_ascii_alphanumeric(), "_"), value.clone())
    });
    let missing = |flag| Error::invalid(format!("-{flag} is missing; {USAGE}"));
    Ok(Streaming {
        inputs: super::inputs(
            client,
            flags
                .get("input")
                .ok_or_else(|| missing("input"))?
                .iter()
                .flat_map(|list| split_list(list)),
        )
        .await?,
        output: client.resolve(all("output").last().ok_or_else(|| missing("output"))?)?,
        mapper: program("mapper")?,
        reducer: program("reducer")?,
        reducers: if all("reducer").any(|command| command == "NONE") { 0 } else { reducers.into() },
        separator: setting(&["stream.map.output.field.separator"])
            .map_or(Ok(b'\t'), |text| crate::sqoop::delimiter(text))?,
        key_fields,
        partition_fields: partition_fields.clamp(1, key_fields),
        codec: compresses.then(|| {
            setting(&kerf_warehouse::settings::OUTPUT_CODEC)
                .cloned()
                .unwrap_or("deflate".to_owned())
        }),
        environment: variables
            .chain(
                all("cmdenv")
                    .filter_map(|pair| pair.split_once('='))
                    .map(|(name, value)| (name.to_owned(), value.to_owned())),
            )
            .collect(),
        files,
    })
}

fn last_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}

/// At the commas outside a glob's braces.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    })
}
