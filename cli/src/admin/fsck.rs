use std::process::ExitCode;

use futures::{StreamExt, stream};
use kerf_protocol::namenode::BATCH_CALLS_MAX;
use kerf_protocol::{ErrorKind, Result};

use crate::terminal::{emit_line, printable};

/// Goes by what the datanodes have reported, and reads no data. Fails if a file cannot be read.
pub async fn fsck(path: &str) -> Result<ExitCode> {
    let client = &crate::cluster::connect().await?;
    let datanodes = client.health().await?.datanodes.len();
    let (mut unvisited, mut files, mut broken, mut weak) =
        (client.glob(&client.resolve(path)?).await?, 0, 0, 0);
    while !unvisited.is_empty() {
        let (directories, plain): (Vec<_>, Vec<_>) =
            std::mem::take(&mut unvisited).into_iter().partition(|found| found.is_directory);
        let mut opened = stream::iter(plain)
            .map(|status| async move { (client.open(&status.path).await, status) })
            .buffered(BATCH_CALLS_MAX);
        while let Some((file, status)) = opened.next().await {
            let Some(file) = unless_deleted(file)? else { continue };
            let (all, wanted) = (file.blocks.len(), datanodes.min(status.replication.into()));
            let damaged = file.blocks.iter().filter(|located| located.damaged).count();
            let missing = file.blocks.iter().filter(|located| located.holders.is_empty()).count();
            let short = file.blocks.iter().filter(|located| located.holders.len() < wanted).count();
            let name = printable(status.path.as_str());
            files += 1;
            if damaged + missing > 0 {
                broken += 1;
                emit_line(format!(
                    "{name}: CORRUPT: of {all} block(s), {missing} are on no running datanode and {damaged} are damaged"
                ))?;
            } else if short > 0 {
                weak += 1;
                emit_line(format!(
                    "{name}: Under replicated: {short} of {all} block(s) have fewer than {wanted} replicas"
                ))?;
            }
        }
        for directory in directories {
            unvisited
                .extend(unless_deleted(client.list(&directory.path).await)?.unwrap_or_default());
        }
    }
    emit_line(format!("{files} file(s): {broken} corrupt, {weak} under-replicated"))?;
    emit_line(format!(
        "The filesystem under path '{path}' is {}",
        if broken == 0 { "HEALTHY" } else { "CORRUPT" }
    ))?;
    Ok(if broken == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn unless_deleted<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
