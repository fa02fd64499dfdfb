//! Moves frames between a connection and the disk, with the disk's side on a blocking thread.

use std::sync::Arc;

use kerf_protocol::datanode::{
    BLOCKS_PER_WRITE_MAX, Location, MESSAGE_BYTES_MAX, Pipeline, PipelineFault, Request,
    end_frames, receive_frame, send_frame,
};
use kerf_protocol::identity::Credentials;
use kerf_protocol::stream::Stream;
use kerf_protocol::{BlockId, Error, NodeId, Result, frame, wire};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::store::Store;

/// How many frames may wait between the connection and the disk.
const WINDOW_FRAMES: usize = 8;
/// Waking the disk's thread for less costs more than the write.
const PARCEL_BYTES: usize = 512 << 10;

pub struct Server {
    pub node: NodeId,
    pub store: Arc<Store>,
    pub credentials: Credentials,
}

/// Frames, and a `None` at the end of each block.
type Parcel = Vec<Option<Vec<u8>>>;

impl Server {
    pub async fn serve(&self, mut stream: Stream) -> Result<()> {
        match wire::receive(&mut stream, MESSAGE_BYTES_MAX).await? {
            Request::Write { blocks, .. } if blocks.len() > BLOCKS_PER_WRITE_MAX => {
                Err(Error::invalid("too many blocks"))
            }
            Request::Write { blocks, downstream } => {
                let verdict = self.write(&mut stream, &blocks, &downstream).await?;
                if let (Err(PipelineFault { node, error }), Some(block)) =
                    (&verdict, blocks.first())
                {
                    tracing::warn!("block {block} failed at datanode {node}: {error}");
                }
                wire::send(&mut stream, &verdict).await
            }
            Request::Read { block, offset } => self.read(&mut stream, block, offset).await,
            Request::Verify(block) => wire::send(&mut stream, &self.verify(block).await).await,
        }
    }

    /// The outer error is the sender's connection failing; the inner one is the verdict for it.
    async fn write(
        &self,
        upstream: &mut Stream,
        blocks: &[BlockId],
        downstream: &[Location],
    ) -> Result<Result<(), PipelineFault>> {
        let (to_disk, parcels) = mpsc::channel(2);
        let (store, ids) = (self.store.clone(), blocks.to_vec());
        let storing = spawn_blocking(move || store_frames(&store, &ids, parcels));
        let mut next = match downstream.split_first() {
            Some((head, rest)) => {
                Pipeline::open(blocks, *head, rest, &self.credentials).await.map(Some)
            }
            None => Ok(None),
        };
        // After a fault the frames are still read to their end, so that the sender gets the
        // verdict, and does not blame this node for a broken connection.
        let (mut parcel, mut parcel_bytes, mut blocks_left) = (Parcel::new(), 0, blocks.len());
        while blocks_left > 0 {
            let mut frame = Vec::new();
            let frame = receive_frame(upstream, &mut frame).await?.then_some(frame);
            if let Ok(Some(pipeline)) = &mut next {
                let passed = if let Some(frame) = &frame {
                    pipeline.send(frame).await
                } else {
                    pipeline.end_block().await
                };
                next = passed.and(next);
            }
            blocks_left -= usize::from(frame.is_none());
            parcel_bytes += frame.as_ref().map_or(0, Vec::len);
            parcel.extend(next.is_ok().then_some(frame));
            if parcel_bytes >= PARCEL_BYTES || blocks_left == 0 {
                // If the disk has failed, `storing` says why.
                let _ = to_disk.send(std::mem::take(&mut parcel)).await;
                parcel_bytes = 0;
            }
        }
        drop(to_disk);
        let forwarded = match next {
            Ok(Some(pipeline)) => pipeline.finish().await,
            other => other.map(drop),
        };
        let stored = storing.await?.map_err(|error| PipelineFault { node: self.node, error });
        Ok(forwarded.and(stored))
    }

    async fn read(&self, reader: &mut Stream, block: BlockId, offset: u64) -> Result<()> {
        let store = self.store.clone();
        let opened = spawn_blocking(move || store.read(block, offset)).await?;
        wire::send(reader, &opened.as_ref().map(|replica| replica.plain_offset())).await?;
        let (from_disk, mut frames) = mpsc::channel(WINDOW_FRAMES);
        let loading = spawn_blocking(move || -> Result<()> {
            let mut replica = opened?;
            // A bad frame goes out too, so that the reader learns why it must turn elsewhere.
            while let Some(frame) = replica.next_frame()?
                && from_disk.blocking_send(frame.to_vec()).is_ok()
            {
                frame::verify(frame)?;
            }
            Ok(())
        });
        let sending = async {
            while let Some(frame) = frames.recv().await {
                send_frame(reader, &frame).await?;
            }
            tokio::io::AsyncWriteExt::flush(reader).await.map_err(Error::unavailable)
        };
        let sent = sending.await;
        drop(frames);
        if let Err(fault) = loading.await? {
            let store = self.store.clone();
            spawn_blocking(move || store.verify(block, |_| {}));
            return Err(fault);
        }
        sent?;
        end_frames(reader).await
    }

    async fn verify(&self, block: BlockId) -> Result<()> {
        let store = self.store.clone();
        spawn_blocking(move || store.verify(block, |_| {})).await?
    }
}

/// Keeps none of the blocks unless all of them arrive whole.
fn store_frames(
    store: &Store,
    blocks: &[BlockId],
    mut parcels: mpsc::Receiver<Parcel>,
) -> Result<()> {
    let disk = store.choose_disk()?;
    let mut pieces = std::iter::from_fn(|| parcels.blocking_recv()).flatten();
    let receive = |block: &BlockId| {
        let mut draft = store.create(&disk, *block)?;
        while let Some(frame) =
            pieces.next().ok_or_else(|| Error::unavailable("the write was abandoned"))?
        {
            draft.append(&frame)?;
        }
        Ok(draft)
    };
    store.finish(blocks.iter().map(receive).collect::<Result<_>>()?)
}
