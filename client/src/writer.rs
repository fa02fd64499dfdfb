//! Turns bytes into replicated blocks: cut into frames, compressed on all cores, and sent down
//! a pipeline of datanodes. A block that fails on the way is written again under a new id.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use kerf_protocol::datanode::{BLOCK_BYTES_MAX, BLOCKS_PER_WRITE_MAX, Pipeline, PipelineFault};
use kerf_protocol::frame::{self, PLAIN_BYTES_MAX};
use kerf_protocol::namenode::{Block, Content, Operation, Query};
use kerf_protocol::{Error, ErrorKind, LeaseId, NodeId, Result};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::{JoinSet, spawn_blocking};

use crate::Client;
use crate::namenodes::{PATIENCE, RETRY_PAUSE};

/// Frames stay in memory until their block is acknowledged. This bounds them, and has room for
/// one whole block that does not compress.
const UNACKNOWLEDGED_BYTES_MAX: usize = 130 << 20;
const SLAB_BYTES: usize = 4 << 20;
/// While the datanodes sync one block, the next is on its way.
const UNACKNOWLEDGED_BLOCKS_MAX: usize = 3;
/// A datanode that failed is left out for this long, by when the namenode knows if it is dead.
const SUSPICION: Duration = Duration::from_secs(10);

/// How a file is stored. The default is three replicas, and blocks of 128 MiB.
#[derive(Clone, Copy, Debug)]
pub struct WriteOptions {
    /// 1 to 16.
    pub replication: u8,
    /// A multiple of 1 MiB, up to 128 MiB.
    pub block_bytes: u64,
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self { replication: 3, block_bytes: BLOCK_BYTES_MAX }
    }
}

impl WriteOptions {
    /// Fails if they are outside their limits.
    pub fn checked(self) -> Result<Self> {
        if !(1..=BLOCK_BYTES_MAX).contains(&self.block_bytes)
            || !self.block_bytes.is_multiple_of(1 << 20)
        {
            return Err(Error::invalid("the block size must be a whole number of MiB, 1 to 128"));
        }
        Ok(self)
    }
}

struct Frame {
    bytes: Bytes,
    plain_bytes: u64,
    /// Whether another block follows it in the same write.
    ends_block: bool,
    _memory: Option<OwnedSemaphorePermit>,
}

/// Packs waiting frames into a few allocations that are used again. Left to the allocator, they
/// take nearly twice their size.
#[derive(Default)]
struct Slabs {
    /// The oldest first.
    slabs: VecDeque<BytesMut>,
}

impl Slabs {
    fn keep(&mut self, frame: Vec<u8>, bytes_so_far: u64) -> Bytes {
        // A small file is not worth a slab.
        if bytes_so_far < SLAB_BYTES as u64 {
            return frame.into();
        }
        if self.slabs.back().is_none_or(|latest| latest.capacity() < frame.len()) {
            let reused = self.slabs.pop_front_if(|oldest| oldest.try_reclaim(SLAB_BYTES));
            self.slabs.push_back(reused.unwrap_or_else(|| BytesMut::with_capacity(SLAB_BYTES)));
        }
        let latest = self.slabs.back_mut().expect("one was added");
        latest.extend_from_slice(&frame);
        latest.split().freeze()
    }
}

impl Client {
    /// Stores `source` in blocks under `lease`. Nobody sees them until a transaction makes a file
    /// of the result; after an error or a drop, they go with the lease.
    pub async fn write_blocks(
        &self,
        lease: LeaseId,
        source: impl Stream<Item = Result<Bytes>>,
        options: WriteOptions,
    ) -> Result<Content> {
        let WriteOptions { replication, block_bytes } = options.checked()?;
        let writer = Arc::new(BlockWriter {
            client: self.clone(),
            lease,
            replication,
            suspects: Mutex::default(),
        });
        let memory = Arc::new(Semaphore::new(UNACKNOWLEDGED_BYTES_MAX));
        let mut frames = pin!(compress(source));
        let (mut writing, mut written) = (JoinSet::new(), Vec::new());
        let (mut current, mut total_bytes, mut slabs) = (None, 0, Slabs::default());
        while let Some((bytes, plain_bytes)) = frames.try_next().await? {
            let block = current.get_or_insert_with(|| {
                let (sender, frames) = mpsc::unbounded_channel();
                let (writer, start) = (writer.clone(), total_bytes);
                writing.spawn(async move {
                    writer.write(1, frames).await.map(|blocks| (start, blocks))
                });
                sender
            });
            let permit = memory.clone().acquire_many_owned(bytes.len() as u32).await;
            let frame = Frame {
                bytes: slabs.keep(bytes, total_bytes),
                plain_bytes,
                ends_block: false,
                _memory: permit.ok(),
            };
            // A block's writer stops listening only when it has failed; joining it says why.
            let failed = block.send(frame).is_err();
            total_bytes += plain_bytes;
            if total_bytes % block_bytes == 0 || failed {
                current = None;
                while let Some(block) = writing.try_join_next() {
                    written.push(block??);
                }
                while (failed || writing.len() >= UNACKNOWLEDGED_BLOCKS_MAX)
                    && let Some(block) = writing.join_next().await
                {
                    written.push(block??);
                }
            }
        }
        drop(current);
        while let Some(block) = writing.join_next().await {
            written.push(block??);
        }
        written.sort_by_key(|(start, _)| *start);
        Ok(Content {
            replication,
            blocks: written.into_iter().flat_map(|(_, blocks)| blocks).collect(),
        })
    }

    /// As [`Client::write_blocks`], for up to [`Client::SMALL_FILES_MAX`] files of up to
    /// [`Client::SMALL_FILE_BYTES_MAX`] each. They share one pipeline, and one sync on each datanode.
    pub async fn write_small_files(
        &self,
        lease: LeaseId,
        files: Vec<Bytes>,
        replication: u8,
    ) -> Result<Vec<Content>> {
        if files.len() > Self::SMALL_FILES_MAX
            || files.iter().any(|file| file.len() > Self::SMALL_FILE_BYTES_MAX)
        {
            return Err(Error::invalid("too many files, or one that is not small"));
        }
        let (sender, frames) = mpsc::unbounded_channel();
        let filled: Vec<Bytes> = files.iter().filter(|file| !file.is_empty()).cloned().collect();
        let count = filled.len();
        spawn_blocking(move || {
            for (number, plain) in (1..).zip(filled) {
                let (bytes, plain_bytes) = (frame::encode(&plain).into(), plain.len() as u64);
                let _ = sender.send(Frame {
                    bytes,
                    plain_bytes,
                    ends_block: number < count,
                    _memory: None,
                });
            }
        });
        let writer =
            BlockWriter { client: self.clone(), lease, replication, suspects: Mutex::default() };
        let mut blocks =
            if count == 0 { Vec::new() } else { writer.write(count, frames).await? }.into_iter();
        Ok(files
            .iter()
            .map(|file| Content {
                replication,
                blocks: blocks.by_ref().take(file.len().min(1)).collect(),
            })
            .collect())
    }

    /// The limits of [`Client::write_small_files`].
    pub const SMALL_FILES_MAX: usize = BLOCKS_PER_WRITE_MAX;
    /// One frame.
    pub const SMALL_FILE_BYTES_MAX: usize = PLAIN_BYTES_MAX;
}

/// Full frames and a shorter last one, each with its plain length.
fn compress(
    source: impl Stream<Item = Result<Bytes>>,
) -> impl Stream<Item = Result<(Vec<u8>, u64)>> {
    let start = (Box::pin(source.fuse()), Bytes::new());
    let pieces = stream::try_unfold(start, |(mut source, mut rest)| async move {
        let mut piece = BytesMut::new();
        while piece.len() < PLAIN_BYTES_MAX {
            if piece.is_empty() && rest.len() >= PLAIN_BYTES_MAX {
                return Ok(Some((rest.split_to(PLAIN_BYTES_MAX), (source, rest))));
            }
            if rest.is_empty() {
                let Some(more) = source.try_next().await? else { break };
                rest = more;
                continue;
            }
            piece.extend_from_slice(&rest.split_to(rest.len().min(PLAIN_BYTES_MAX - piece.len())));
        }
        Ok::<_, Error>((!piece.is_empty()).then(|| (piece.freeze(), (source, rest))))
    });
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let encode = |piece: Bytes| async move {
        Ok(spawn_blocking(move || (frame::encode(&piece), piece.len() as u64)).await?)
    };
    pieces.map_ok(encode).try_buffered(2 * cores.min(8))
}

struct BlockWriter {
    client: Client,
    lease: LeaseId,
    replication: u8,
    suspects: Mutex<Vec<(NodeId, Instant)>>,
}

impl BlockWriter {
    async fn write(
        &self,
        blocks: usize,
        mut frames: mpsc::UnboundedReceiver<Frame>,
    ) -> Result<Vec<Block>> {
        let mut held: Vec<Frame> = Vec::new();
        let (mut last_fault, mut trouble_since) = (None::<PipelineFault>, None::<Instant>);
        loop {
            let error = match self.attempt(blocks, &mut held, &mut frames).await {
                Ok(Ok(block)) => return Ok(block),
                Ok(Err(fault)) => {
                    self.suspects.lock().push((fault.node, Instant::now()));
                    last_fault.insert(fault).error.clone()
                }
                Err(error) if error.kind == ErrorKind::Undersized => {
                    tokio::time::sleep(10 * RETRY_PAUSE).await;
                    self.suspects.lock().clear();
                    error
                }
                Err(error) => return Err(error),
            };
            if trouble_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                let fault =
                    last_fault.map(|fault| fault.error.about(format!("datanode {}", fault.node)));
                return Err(fault.filter(|fault| !fault.is_transient()).unwrap_or(error));
            }
        }
    }

    /// Sends the `held` frames and then the rest, to a new pipeline under a new id.
    async fn attempt(
        &self,
        blocks: usize,
        held: &mut Vec<Frame>,
        rest: &mut mpsc::UnboundedReceiver<Frame>,
    ) -> Result<Result<Vec<Block>, PipelineFault>> {
        let avoid = {
            let mut suspects = self.suspects.lock();
            suspects.retain(|(_, since)| since.elapsed() < SUSPICION);
            suspects.iter().map(|(node, _)| *node).collect()
        };
        let near = self.client.host.as_ref().map(|host| host.node);
        let place = Query::Place { replication: self.replication, near, avoid };
        let allocate = self.client.transact(vec![Operation::AllocateBlock(self.lease); blocks]);
        let (targets, allocation) = tokio::try_join!(self.client.locations(place), allocate)?;
        let ((&head, downstream), ids) =
            (targets.split_first().ok_or_else(Error::unexpected_reply)?, allocation.allocated);
        let transfer = async {
            let mut pipeline =
                Pipeline::open(&ids, head, downstream, &self.client.credentials).await?;
            for sent in 0.. {
                if sent == held.len() {
                    let Some(frame) = rest.recv().await else { break };
                    held.push(frame);
                }
                pipeline.send(&held[sent].bytes).await?;
                if held[sent].ends_block {
                    pipeline.end_block().await?;
                }
            }
            pipeline.end_block().await?;
            pipeline.finish().await?;
            let block = |(frames, id): (&[Frame], _)| Block {
                id,
                bytes: frames.iter().map(|frame| frame.plain_bytes).sum(),
            };
            Ok(held.split_inclusive(|frame| frame.ends_block).zip(ids).map(block).collect())
        };
        Ok(transfer.await)
    }
}
