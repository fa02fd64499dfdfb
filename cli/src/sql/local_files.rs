//! The client's part in LOAD DATA LOCAL and INSERT OVERWRITE LOCAL DIRECTORY.

use std::path::{Component, Path as LocalPath, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use kerf_client::{Client, Glob, Lease, WriteOptions};
use kerf_protocol::job::Upload;
use kerf_protocol::{Error, Path, Result};

use crate::fs::{Draft, local_error, local_path, read_local};
use crate::terminal::{Progress, interruptible};

const FILES_AT_ONCE: usize = 4;

/// By name, without those that start with `.` or `_`.
fn data_in(directory: &LocalPath) -> Result<Vec<PathBuf>> {
    let entries = directory.read_dir().and_then(|entries| {
        entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()
    });
    let mut entries = entries.map_err(|error| local_error(directory, error))?;
    entries.retain(|path| !name_of(path).starts_with(['.', '_']));
    entries.sort();
    Ok(entries)
}

fn name_of(path: &LocalPath) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The files that a pattern matches, or that lie in the directories that it matches.
fn matching(pattern: &str) -> Result<Vec<PathBuf>> {
    let mut matches = vec![PathBuf::from(".")];
    for component in local_path(pattern).components() {
        let name = component.as_os_str().to_string_lossy();
        if !matches!(component, Component::Normal(_)) || !name.contains(['*', '?', '[', '{']) {
            matches.iter_mut().for_each(|path| path.push(component));
            continue;
        }
        let (glob, entries) = (
            Glob::new(&name, false)?,
            matches.iter().filter(|path| path.is_dir()).map(|directory| data_in(directory)),
        );
        matches = entries
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .filter(|path| glob.matches(&name_of(path)))
            .collect();
    }
    let files = matches
        .into_iter()
        .filter(|path| path.exists())
        .map(|path| if path.is_dir() { data_in(&path) } else { Ok(vec![path]) });
    let files = files.collect::<Result<Vec<_>>>()?.concat();
    match files.iter().find(|path| path.is_dir()) {
        Some(inner) => Err(Error::invalid(format!(
            "`{}' is a directory within the source; load each directory by itself",
            inner.display()
        ))),
        None => Ok(files),
    }
}

pub async fn upload(client: &Client, pattern: &str, lease: &Lease) -> Result<Upload> {
    let paths = matching(pattern)?;
    let progress = Progress::new(
        "load",
        paths.iter().filter_map(|path| path.metadata().ok()).map(|found| found.len()).sum(),
    );
    let write = async |path: &PathBuf| {
        let source = read_local(path)?.inspect_ok(|piece| progress.advance(piece.len() as u64));
        Ok((name_of(path), client.write_blocks(lease.id(), source, WriteOptions::default()).await?))
    };
    let files =
        interruptible(stream::iter(&paths).map(write).buffered(FILES_AT_ONCE).try_collect())
            .await?;
    Ok(Upload { lease: lease.id(), files })
}

/// Replaces the files in a local directory. Hive would also delete a user's whole home.
pub async fn download(client: &Client, staged: &Path, directory: &str) -> Result<()> {
    let directory = local_path(directory);
    let prepare = || {
        std::fs::create_dir_all(directory)?;
        let old = directory
            .read_dir()?
            .map(|entry| Ok(entry?.path()))
            .collect::<std::io::Result<Vec<_>>>()?;
        Ok((old, std::env::current_dir()?.starts_with(directory.canonicalize()?)))
    };
    let (mut old, is_current) = prepare().map_err(|error| local_error(directory, error))?;
    let is_result = |path: &PathBuf| name_of(path).trim_start_matches('.').starts_with("0000");
    if old.iter().any(|path| path.is_dir() || is_current && !is_result(path)) {
        return Err(Error::invalid(format!(
            "`{}' holds directories or is the current one, and is not overwritten; name a directory for the result alone",
            directory.display()
        )));
    }
    let (files, mut drafts) = (client.list(staged).await?, Vec::new());
    let progress = Progress::new("get", files.iter().map(|file| file.bytes).sum());
    for file in files {
        let (to, mut plain) = (directory.join(file.path.name()), Vec::new());
        old.retain(|path| *path != to);
        let (mut draft, mut reader) =
            (Draft::new(to, true)?, client.reader(client.open(&file.path).await?, 0));
        while reader.next(&mut plain).await? {
            draft.write(&plain, &progress)?;
        }
        drafts.push(draft);
    }
    drafts.into_iter().try_for_each(Draft::finish)?;
    old.iter().try_for_each(|path| {
        std::fs::remove_file(path).map_err(|error| local_error(path, error))
    })?;
    client.delete(staged).await
}
