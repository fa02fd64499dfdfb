//! One binary under the names that old scripts call.

use std::ffi::OsString;
use std::path::Path;

use kerf_protocol::{Error, Result};

const NAMES: [&str; 6] = ["kerf", "hdfs", "hadoop", "mapred", "hive", "sqoop"];
/// Hive takes these with one dash too.
const HIVE_OPTIONS: [&str; 4] = ["-hivevar", "-hiveconf", "-database", "-define"];

/// Rewrites a command line that came under another name.
pub fn as_kerf(mut arguments: impl Iterator<Item = OsString>) -> Result<Vec<OsString>> {
    let program = arguments.next().unwrap_or_default();
    let name = Path::new(&program).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let command = match name {
        "hdfs" | "hadoop" | "mapred" => match arguments.next() {
            Some(tool) if tool == "dfs" || tool == "fs" || tool == "dfsadmin" => Some("fs"),
            Some(tool) if tool == "fsck" => Some("fsck"),
            Some(tool) if tool == "streaming" => Some("job stream"),
            Some(tool) if tool == "jar" => match arguments
                .next()
                .unwrap_or_default()
                .to_string_lossy()
            {
                jar if jar.rsplit('/').next().is_some_and(|name| name.contains("streaming")) => {
                    Some("job stream")
                }
                jar => {
                    return Err(Error::invalid(format!(
                        "kerf runs no Java, so not {jar}; use SQL, or any program with `kerf job stream`"
                    )));
                }
            },
            _ => {
                return Err(Error::invalid(format!(
                    "of {name}'s commands, kerf has only dfs, fs, dfsadmin, fsck and streaming"
                )));
            }
        },
        "hive" => Some("sql"),
        "sqoop" => Some("sqoop"),
        _ => None,
    };
    let respell = |argument: OsString| match argument.to_str() {
        Some(option) if name == "hive" && HIVE_OPTIONS.contains(&option) => {
            format!("-{option}").into()
        }
        _ => argument,
    };
    Ok(["kerf"]
        .into_iter()
        .chain(command.into_iter().flat_map(|words| words.split(' ')))
        .map(OsString::from)
        .chain(arguments.map(respell))
        .collect())
}

pub fn install(directory: &Path) -> Result<()> {
    let binary = std::env::current_exe()?.canonicalize()?;
    let mut links = NAMES.map(|name| directory.join(name)).to_vec();
    links.retain(|link| link.canonicalize().ok().as_ref() != Some(&binary));
    let is_ours = |link: &Path| link.read_link().is_ok_and(|target| target.ends_with("kerf"));
    if let Some(taken) = links.iter().find(|link| link.symlink_metadata().is_ok() && !is_ours(link))
    {
        return Err(Error::invalid(format!(
            "{} is another program; choose a directory for kerf alone",
            taken.display()
        )));
    }
    let link_all = || {
        std::fs::create_dir_all(directory)?;
        links.iter().filter(|link| is_ours(link)).try_for_each(std::fs::remove_file)?;
        links.iter().try_for_each(|link| std::os::unix::fs::symlink(&binary, link))
    };
    link_all().map_err(|error| Error::from(error).about(directory.display()))
}
