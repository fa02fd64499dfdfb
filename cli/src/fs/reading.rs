//! cat, text, head, tail and checksum.

use std::pin::{Pin, pin};
use std::time::Duration;

use async_compression::tokio::bufread::{BzDecoder, GzipDecoder, XzDecoder, ZstdDecoder};
use futures::TryStreamExt;
use kerf_protocol::namenode::File;
use kerf_protocol::{Error, Result};
use tokio::io::{AsyncBufReadExt, AsyncRead};
use tokio_util::io::{ReaderStream, StreamReader};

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
                    "text" => self.text(file).await,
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
    async fn text(&self, file: File) -> Result<()> {
        macro_rules! all_members {
            ($decoder:ident, $source:expr) => {{
                let mut decoder = $decoder::new($source);
                decoder.multiple_members(true);
                Box::pin(decoder)
            }};
        }
        let path = file.path.clone();
        let failure = |error: std::io::Error| {
            error.downcast().unwrap_or_else(|error| {
                Error::corrupt(format!("`{path}' does not unpack: {error}"))
            })
        };
        let mut source = StreamReader::new(Box::pin(
            self.client.read_range(file, 0..u64::MAX).map_err(std::io::Error::other),
        ));
        let start = source.fill_buf().await.map_err(failure)?;
        let (is_gzip, is_sequence_file) =
            (start.starts_with(b"\x1f\x8b"), start.starts_with(b"SEQ\x06"));
        let text: Pin<Box<dyn AsyncRead>> = match path
            .name()
            .rsplit_once('.')
            .map(|(_, extension)| extension)
        {
            _ if is_gzip => all_members!(GzipDecoder, source),
            Some("bz2") => all_members!(BzDecoder, source),
            Some("xz") => all_members!(XzDecoder, source),
            Some("zst") => all_members!(ZstdDecoder, source),
            extension
                if is_sequence_file
                    || matches!(extension, Some("snappy" | "lz4" | "lzo" | "deflate" | "avro")) =>
            {
                return Err(Error::invalid(format!(
                    "`{path}': -text unpacks gzip, bzip2, xz and zstd; -cat gives the bytes of this"
                )));
            }
            _ => Box::pin(source),
        };
        pin!(ReaderStream::with_capacity(text, 256 << 10).map_err(failure))
            .try_for_each(async |piece| emit(&piece))
            .await
    }
}
