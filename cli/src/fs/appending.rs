//! appendToFile and truncate.

use std::io::Read;
use std::time::Duration;

use futures::{StreamExt, stream};
use kerf_client::Appender;
use kerf_protocol::{Error, Result};
use tokio::sync::mpsc;

use super::upload::{STANDARD_INPUT, local_path, read_local};
use super::{Match, Shell};
use crate::terminal::{emit_line, interruptible};

/// Standard input may be a log that never ends, so it is flushed this often.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

impl Shell {
    pub(super) async fn append(&self) -> Result<()> {
        let (sources, target) = self.sources_and_target();
        let is_stream = sources == [STANDARD_INPUT];
        let files = sources
            .iter()
            .filter(|_| !is_stream)
            .map(|source| read_local(local_path(source)))
            .collect::<Result<Vec<_>>>()?;
        let mut appender =
            self.client.append(&self.client.resolve(target)?, Some(self.call.options)).await?;
        let appended = match is_stream {
            true => interruptible(append_standard_input(&mut appender)).await,
            false => interruptible(appender.append_all(stream::iter(files).flatten())).await,
        };
        // After a failure the buffer is empty, or holds what directly follows the flushed bytes.
        appended.and(appender.close().await)
    }

    pub(super) async fn truncate(&self) -> Result<()> {
        let bytes: u64 = self.call.operands[0]
            .parse()
            .map_err(|_| self.misuse("the length must be a number of bytes"))?;
        for Match { operand, status } in self.matches(&self.call.operands[1..]).await? {
            if !status.is_directory && bytes > status.bytes {
                return Err(
                    self.misuse(format!("`{}' has only {} bytes", status.path, status.bytes))
                );
            }
            let cut = async {
                let mut appender = self.client.append(&status.path, None).await?;
                appender.truncate(bytes).await.and(appender.close().await)
            };
            if self.tolerate(cut.await)?.is_some() {
                emit_line(format!(
                    "Truncated {} to length: {bytes}",
                    self.shown(operand, &status.path)
                ))?;
            }
        }
        Ok(())
    }
}

async fn append_standard_input(appender: &mut Appender) -> Result<()> {
    let (sender, mut pieces) = mpsc::channel(16);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 20];
        while sender
            .blocking_send(
                std::io::stdin().read(&mut buffer).map(|length| buffer[..length].to_vec()),
            )
            .is_ok()
        {}
    });
    let mut flushes = tokio::time::interval(FLUSH_INTERVAL);
    flushes.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = flushes.tick() => appender.flush().await?,
            piece = pieces.recv() => match piece.transpose().map_err(|error| Error::from(error).about("standard input"))? {
                Some(piece) if !piece.is_empty() => appender.write(&piece).await?,
                _ => return Ok(()),
            },
        }
    }
}
