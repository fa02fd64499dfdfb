//! Moves frames between a connection and the disk, with the disk's side on a blocking thread.

use std::sync::Arc;

use bytes::Bytes;
use kerf_protocol::datanode::{
    Location, MESSAGE_BYTES_MAX, Pipeline, PipelineFault, Request, end_frames, receive_frame,
    send_frame,
};
use kerf_protocol::identity::Credentials;
use kerf_protocol::stream::Stream;
use kerf_protocol::{BlockId, Error, NodeId, Result, wire};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::store::Store;

/// How many frames may wait between the connection and the disk.
const WINDOW_FRAMES: usize = 8;

pub struct Server {
    pub node: NodeId,
    pub store: Arc<Store>,
    pub credentials: Credentials,
}

impl Server {
    pub async fn serve(&self, mut stream: Stream) -> Result<()> {
        match wire::receive(&mut stream, MESSAGE_BYTES_MAX).await? {
            Request::Write { block, downstream } => {
                let verdict = self.write(&mut stream, block, &downstream).await?;
                if let Err(PipelineFault { node, error }) = &verdict {
                    tracing::warn!("block {block} failed at datanode {node}: {error}");
                }
                wire::send(&mut stream, &verdict).await
            }
            Request::Read { block, offset } => self.read(&mut stream, block, offset).await,
        }
    }

    /// The outer error is the sender's connection failing; the inner one is the verdict for it.
    async fn write(
        &self,
        upstream: &mut Stream,
        block: BlockId,
        downstream: &[Location],
    ) -> Result<Result<(), PipelineFault>> {
        let (to_disk, frames) = mpsc::channel(WINDOW_FRAMES);
        let store = self.store.clone();
        let storing = spawn_blocking(move || store_frames(&store, block, frames));
        let mut next = match downstream.split_first() {
            Some((head, rest)) => {
                Pipeline::open(block, *head, rest, &self.credentials).await.map(Some)
            }
            None => Ok(None),
        };
        // After a fault the frames are still read to their end, so that the sender gets the
        // verdict, and does not blame this node for a broken connection.
        let mut buffer = Vec::new();
        while receive_frame(upstream, &mut buffer).await? {
            if let Ok(Some(pipeline)) = &mut next
                && let Err(fault) = pipeline.send(&buffer).await
            {
                next = Err(fault);
            }
            if next.is_ok() {
                // If the disk has failed, `storing` says why.
                let _ = to_disk.send(Some(Bytes::copy_from_slice(&buffer))).await;
            }
        }
        let forwarded = async move {
            let next = next?;
            let _ = to_disk.send(None).await;
            match next {
                Some(pipeline) => pipeline.finish().await,
                None => Ok(()),
            }
        };
        let forwarded = forwarded.await;
        let stored = storing.await?.map_err(|error| PipelineFault { node: self.node, error });
        Ok(forwarded.and(stored))
    }

    async fn read(&self, reader: &mut Stream, block: BlockId, offset: u64) -> Result<()> {
        let store = self.store.clone();
        let opened = spawn_blocking(move || store.read(block, offset)).await?;
        let first_offset = opened.as_ref().map(|replica| replica.plain_offset());
        wire::send(reader, &first_offset).await?;
        let mut replica = opened?;
        let (from_disk, mut frames) = mpsc::channel(WINDOW_FRAMES);
        let loading = spawn_blocking(move || -> Result<()> {
            while let Some(frame) = replica.next_frame()?
                && from_disk.blocking_send(frame.to_vec()).is_ok()
            {}
            Ok(())
        });
        while let Some(frame) = frames.recv().await {
            send_frame(reader, &frame).await?;
        }
        loading.await?.inspect_err(|error| tracing::warn!("block {block}: {error}"))?;
        end_frames(reader).await
    }
}

/// Stores frames until a `None` says that the block is whole.
fn store_frames(
    store: &Store,
    block: BlockId,
    mut frames: mpsc::Receiver<Option<Bytes>>,
) -> Result<()> {
    let mut draft = store.create(block)?;
    while let Some(frame) = frames.blocking_recv() {
        match frame {
            Some(frame) => draft.append(&frame)?,
            None => return draft.finish(),
        }
    }
    Err(Error::unavailable("the write was abandoned"))
}
