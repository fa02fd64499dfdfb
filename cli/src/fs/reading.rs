//! cat, text, head, tail and checksum.

use std::time::Duration;

use futures::TryStreamExt;
use kerf_client::DataFile;
use kerf_protocol::namenode::File;
use kerf_protocol::{Error, Result};
use kerf_warehouse::Compression;

use super::{Match, Shell};
use crate::terminal::{emit, emit_line};

/// What head and tail print.
const END_BYTES: u64 = 1024;

impl Shell {
    pub(super) async fn read(&self) -> Result<()> {
        for Match { operand, status } in self.matches(&self.call.operands).await? {
            let read = async {
                let file = self.client.open(&status.path).await?;
                match self.call.command {
                    "cat" => self.copy(file, 0, emit).await,
                    "head" => {
                        self.client
                            .read_range(file, 0..END_BYTES)
                            .try_for_each(async |piece| emit(&piece))
                            .await
                    }
                    "tail" => self.tail(file).await,
                    "text" => self.text(&file.into()).await,
                    _ => {
                        let mut sum = crc32fast::Hasher::new();
                        self.copy(file, 0, |bytes| {
                            sum.update(bytes);
                            Ok(())
                        })
                        .await?;
                        emit_line(format!(
                            "{}\tCOMPOSITE-CRC32\t{:08x}",
                            self.shown(operand, &status.path),
                            sum.finalize()
                        ))
                    }
                }
            };
            self.tolerate(read.await)?;
        }
        Ok(())
    }

    pub(super) async fn copy(
        &self,
        file: File,
        offset: u64,
        mut write: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut reader, mut plain) = (self.client.reader(file, offset), Vec::new());
        while reader.next(&mut plain).await? {
            write(&plain)?;
        }
        Ok(())
    }

    async fn tail(&self, mut file: File) -> Result<()> {
        let pause = self
            .call
            .flags
            .get("s")
            .map_or(Ok(500), |ms| ms.parse())
            .map_err(|_| self.misuse("-s takes milliseconds"))?;
        let (path, mut offset) = (file.path.clone(), file.bytes().saturating_sub(END_BYTES));
        loop {
            // A file that shrank was cut or replaced, so it is read from its start.
            let end = file.bytes();
            self.copy(file, if end < offset { 0 } else { offset }, emit).await?;
            if !self.has("f") {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
            (file, offset) = (self.client.open(&path).await?, end);
        }
    }

    /// As Hadoop does, it knows gzip by its first bytes and the others by their names.
    pub(super) async fn text(&self, file: &DataFile) -> Result<()> {
        let unpack = async {
            let compression = match &self.client.read_exactly(file, 0..file.bytes.min(4)).await?[..]
            {
                [0x1f, 0x8b, ..] => Some(Compression::Gzip),
                b"SEQ\x06" => {
                    return Err(Error::invalid(
                        "kerf does not read SequenceFiles; -cat gives the bytes",
                    ));
                }
                _ => Compression::of_file(file.uri.path.name())?,
            };
            let pieces = compression
                .into_iter()
                .fold(self.client.read_data(file, 0..u64::MAX), |packed, codec| {
                    codec.unpack(packed)
                });
            pieces.try_for_each(async |piece| emit(&piece)).await
        };
        unpack.await.map_err(|error| error.about(format!("`{}'", file.uri)))
    }
}
