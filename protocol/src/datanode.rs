//! The messages of [`Service::Blocks`]. A connection carries one request.
//!
//! The frames of each block follow a write, and the reply to a read. Each comes after a byte of 1, and a byte of 0
//! ends them, so a connection that breaks between two frames never looks complete.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::frame::{HEADER_BYTES, Header};
use crate::identity::Credentials;
use crate::stream::{self, Service, Stream};
use crate::wire::{self, link_error, within};
use crate::{BlockId, Error, NodeId, Result};

pub const BLOCK_BYTES_MAX: u64 = 128 << 20;
pub const REPLICATION_MAX: u8 = 16;
/// Small blocks share a pipeline and a sync.
pub const BLOCKS_PER_WRITE_MAX: usize = 256;
/// Requests and replies of this service are small.
pub const MESSAGE_BYTES_MAX: usize = 64 << 10;

/// Where to reach a datanode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub node: NodeId,
    pub address: SocketAddr,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered by a `Result<(), PipelineFault>` once every replica is synced.
    Write { blocks: Vec<BlockId>, downstream: Vec<Location> },
    /// Answered by a `Result<u64>`: where the first frame starts, at or before `offset`.
    Read { block: BlockId, offset: u64 },
    /// Has the datanode read its replica, and report it if it is bad. Answered by a `Result<()>`.
    Verify(BlockId),
}

/// Which member of a pipeline failed, so that the next try can leave it out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PipelineFault {
    pub node: NodeId,
    pub error: Error,
}

pub async fn send_frame(to: &mut Stream, frame: &[u8]) -> Result<()> {
    let mut marked = bytes::Buf::chain(&[1u8][..], frame);
    to.write_all_buf(&mut marked).await.map_err(link_error)
}

pub async fn end_frames(to: &mut Stream) -> Result<()> {
    to.write_u8(0).await.map_err(link_error)?;
    to.flush().await.map_err(link_error)
}

/// Reads the next frame into `frame`, unverified. Returns false at the end.
pub async fn receive_frame(from: &mut Stream, frame: &mut Vec<u8>) -> Result<bool> {
    if from.read_u8().await.map_err(link_error)? == 0 {
        return Ok(false);
    }
    frame.resize(frame.len().max(HEADER_BYTES), 0);
    from.read_exact(&mut frame[..HEADER_BYTES]).await.map_err(link_error)?;
    frame.resize(Header::parse(frame)?.frame_bytes(), 0);
    from.read_exact(&mut frame[HEADER_BYTES..]).await.map_err(link_error)?;
    Ok(true)
}

/// How long a datanode may take over one frame.
pub const FRAME_PATIENCE: Duration = Duration::from_secs(5);

/// Returns the connection that the frames come on, and where the first of them starts.
pub async fn request_frames(
    holder: Location,
    block: BlockId,
    offset: u64,
    credentials: &Credentials,
) -> Result<(Stream, u64)> {
    let mut stream = stream::connect(holder.address, Service::Blocks, credentials).await?;
    wire::send(&mut stream, &Request::Read { block, offset }).await?;
    let reply = wire::receive::<Result<u64>>(&mut stream, MESSAGE_BYTES_MAX);
    let first_offset = within(FRAME_PATIENCE, reply).await??;
    Ok((stream, first_offset))
}

/// Succeeds only if the holder has just read its whole replica without a fault.
pub async fn verify(holder: Location, block: BlockId, credentials: &Credentials) -> Result<()> {
    let mut stream = stream::connect(holder.address, Service::Blocks, credentials).await?;
    wire::send(&mut stream, &Request::Verify(block)).await?;
    within(6 * FRAME_PATIENCE, wire::receive(&mut stream, MESSAGE_BYTES_MAX)).await?
}

/// The sending end of a chain of datanodes, each of which stores a block and passes it on.
/// Dropped before [`Pipeline::finish`], it leaves no replica.
pub struct Pipeline {
    head: NodeId,
    stream: Stream,
    /// Longer for a longer chain, so that the member next to a frozen one gives up first.
    patience: Duration,
}

impl Pipeline {
    const PATIENCE_PER_MEMBER: Duration = Duration::from_secs(10);
    /// A busy disk can take this much longer to sync a whole block.
    const SYNC_PATIENCE: Duration = Duration::from_secs(60);

    pub async fn open(
        blocks: &[BlockId],
        head: Location,
        downstream: &[Location],
        credentials: &Credentials,
    ) -> Result<Self, PipelineFault> {
        let connect = async {
            let mut stream = stream::connect(head.address, Service::Blocks, credentials).await?;
            let request =
                Request::Write { blocks: blocks.to_vec(), downstream: downstream.to_vec() };
            wire::send(&mut stream, &request).await?;
            Ok(stream)
        };
        let stream = connect.await.map_err(|error| PipelineFault { node: head.node, error })?;
        let patience = Self::PATIENCE_PER_MEMBER * (downstream.len() as u32 + 1);
        Ok(Self { head: head.node, stream, patience })
    }

    pub async fn send(&mut self, frame: &[u8]) -> Result<(), PipelineFault> {
        let sent = within(self.patience, send_frame(&mut self.stream, frame)).await;
        sent.map_err(|error| PipelineFault { node: self.head, error })
    }

    pub async fn end_block(&mut self) -> Result<(), PipelineFault> {
        let sent = within(self.patience, end_frames(&mut self.stream)).await;
        sent.map_err(|error| PipelineFault { node: self.head, error })
    }

    /// Call it when the last block has ended.
    pub async fn finish(mut self) -> Result<(), PipelineFault> {
        let verdict = wire::receive(&mut self.stream, MESSAGE_BYTES_MAX);
        let verdict = within(self.patience + Self::SYNC_PATIENCE, verdict);
        verdict.await.map_err(|error| PipelineFault { node: self.head, error })?
    }
}
