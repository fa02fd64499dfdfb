//! Changes the end of a file. Blocks never change, so each flush writes new ones and swaps them in.

use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, stream};
use kerf_protocol::frame::PLAIN_BYTES_MAX;
use kerf_protocol::namenode::{Block, Content, File, Operation};
use kerf_protocol::{Error, ErrorKind, Path, Result};

use crate::{Client, Lease, WriteOptions};

/// A shorter last block is written again with what follows it, so small flushes leave few blocks.
const TAIL_BYTES_MAX: u64 = PLAIN_BYTES_MAX as u64;
const BUFFER_BYTES_MAX: usize = 32 << 20;

/// The one writer of a file. It stays with the file when that is renamed.
///
/// Readers see bytes once they are flushed, and by then they are synced. If the appender is
/// dropped or its process dies, what was not flushed is lost, and the next writer can open the
/// file after 8 seconds. After an error, close it and open another.
pub struct Appender {
    client: Client,
    lease: Lease,
    /// As committed. Readers find the holders of the newer blocks by asking.
    file: File,
    options: WriteOptions,
    buffer: BytesMut,
}

impl Client {
    /// Opens a file to write at its end, and with `create` makes it if it is missing. It fails as
    /// a conflict while the file has another writer.
    pub async fn append(&self, path: &Path, create: Option<WriteOptions>) -> Result<Appender> {
        let lease = self.open_lease().await?;
        let opening = async {
            if let (Some(options), None) = (create, self.find(path).await?) {
                let content = Content { replication: options.replication, blocks: Vec::new() };
                let empty = Operation::CreateFile {
                    path: path.clone(),
                    lease: lease.id(),
                    content,
                    overwrite: false,
                };
                self.transact(vec![empty])
                    .await
                    .err()
                    .filter(|error| error.kind != ErrorKind::Exists)
                    .map_or(Ok(()), Err)?;
            }
            let open = || {
                self.transact(vec![Operation::OpenFile { lease: lease.id(), path: path.clone() }])
            };
            open().await?;
            let (file, status) = tokio::try_join!(self.open(path), self.status(path))?;
            // It succeeds again only if the path still names the file that was opened.
            open().await.map(|_| (file, status.replication))
        };
        match opening.await {
            Ok((file, replication)) => {
                let options = WriteOptions { replication, ..create.unwrap_or_default() };
                Ok(Appender { client: self.clone(), lease, file, options, buffer: BytesMut::new() })
            }
            Err(error) => {
                lease.release().await;
                Err(error)
            }
        }
    }
}

impl Appender {
    /// Of the file, as far as it is flushed.
    pub fn bytes(&self) -> u64 {
        self.file.bytes()
    }

    /// Adds to a buffer, which is flushed when it holds 32 MiB.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= BUFFER_BYTES_MAX { self.flush().await } else { Ok(()) }
    }

    /// Makes all that was written durable and visible.
    pub async fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() { Ok(()) } else { self.append_all(stream::empty()).await }
    }

    /// Adds the buffer and all of `source` to the file, or nothing.
    pub async fn append_all(&mut self, source: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        let short_tail =
            self.file.blocks.last().is_some_and(|last| last.block.bytes < TAIL_BYTES_MAX);
        let keep = self.file.blocks.len() - usize::from(short_tail);
        let buffered = stream::iter([Ok(self.buffer.split().freeze())]);
        self.splice(keep, self.bytes(), buffered.chain(source)).await
    }

    /// Flushes, and then cuts the file to `bytes`.
    pub async fn truncate(&mut self, bytes: u64) -> Result<()> {
        self.flush().await?;
        if bytes > self.bytes() {
            return Err(Error::invalid(format!(
                "`{}' has {} bytes, so it cannot be cut to {bytes}",
                self.file.path,
                self.bytes()
            )));
        }
        let ends = self.file.blocks.iter().scan(0, |end, located| {
            *end += located.block.bytes;
            Some(*end)
        });
        self.splice(ends.take_while(|end| *end <= bytes).count(), bytes, stream::empty()).await
    }

    /// Flushes, and lets the next writer in.
    pub async fn close(mut self) -> Result<()> {
        let flushed = self.flush().await;
        self.lease.release().await;
        flushed
    }

    /// Keeps so many blocks, copies what follows them up to byte `end`, and adds `source`.
    async fn splice(
        &mut self,
        keep: usize,
        end: u64,
        source: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let start = self.file.blocks[..keep].iter().map(|located| located.block.bytes).sum();
        let carried = self.client.read_range(self.file.clone(), start..end);
        let blocks: Vec<Block> = self
            .client
            .write_blocks(self.lease.id(), carried.chain(source), self.options)
            .await?
            .blocks;
        self.client
            .transact(vec![Operation::Splice {
                lease: self.lease.id(),
                keep,
                blocks: blocks.clone(),
            }])
            .await?;
        let unlocated = |block| kerf_protocol::namenode::LocatedBlock {
            block,
            holders: Vec::new(),
            damaged: false,
        };
        self.file.blocks.splice(keep.., blocks.into_iter().map(unlocated));
        Ok(())
    }
}
