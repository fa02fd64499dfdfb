//! Reads a file frame by frame, and moves to another replica when one fails.

use std::time::{Duration, Instant};

use kerf_protocol::datanode::{self, FRAME_PATIENCE, Location, receive_frame};
use kerf_protocol::namenode::{File, LocatedBlock, Query};
use kerf_protocol::replica::ReplicaReader;
use kerf_protocol::stream::Stream;
use kerf_protocol::wire::within;
use kerf_protocol::{Error, NodeId, Result, frame};
use rand::seq::IteratorRandom;

use crate::Client;

/// How long to wait for a holder to come back when none can be reached.
const HOLDER_PATIENCE: Duration = Duration::from_secs(10);

enum Source {
    Disk(ReplicaReader),
    Datanode(Box<Stream>),
}

/// Reads a file in order. A replica that fails is passed over, and reported if it is damaged.
pub struct FileReader {
    client: Client,
    file: File,
    /// The block being read, and where it starts in the file.
    index: usize,
    block_start: u64,
    /// The next byte to deliver.
    position: u64,
    source: Option<(NodeId, Source)>,
    /// Where the source's next frame starts in the file; not after `position`.
    source_position: u64,
    /// The holders of this block that have failed.
    failures: Vec<(NodeId, Error)>,
    frame: Vec<u8>,
}

impl Client {
    /// Connects on the first read.
    pub fn reader(&self, file: File, offset: u64) -> FileReader {
        FileReader {
            client: self.clone(),
            file,
            index: 0,
            block_start: 0,
            position: offset,
            source: None,
            source_position: 0,
            failures: Vec::new(),
            frame: Vec::new(),
        }
    }
}

impl FileReader {
    /// Replaces the contents of `plain` with the next bytes, which have passed their checksum.
    /// Returns false at the end of the file. After an error or a drop, use the reader no more.
    pub async fn next(&mut self, plain: &mut Vec<u8>) -> Result<bool> {
        while let Some(located) = self.file.blocks.get(self.index)
            && self.position >= self.block_start + located.block.bytes
        {
            self.block_start += located.block.bytes;
            self.index += 1;
            self.source = None;
            self.failures.clear();
        }
        if self.index == self.file.blocks.len() {
            return Ok(false);
        }
        let mut trouble_since = None;
        loop {
            let node = match &self.source {
                Some((node, _)) => *node,
                None => {
                    let holder = self.choose_holder(&mut trouble_since).await;
                    let holder =
                        holder.map_err(|error| error.about(format!("`{}'", self.file.path)))?;
                    if let Err(error) = self.open(holder).await {
                        self.note_failure(holder.node, error);
                    }
                    continue;
                }
            };
            match self.read_frame(plain).await {
                Ok(()) => return Ok(true),
                Err(error) => {
                    self.note_failure(node, error);
                    self.source = None;
                }
            }
        }
    }

    /// Whether the latest bytes came straight from this node's disk.
    pub fn is_local(&self) -> bool {
        matches!(self.source, Some((_, Source::Disk(_))))
    }

    /// A datanode checks what it serves. What is read from its disk, it must be told to check.
    fn note_failure(&mut self, node: NodeId, error: Error) {
        let is_host = |holder: &&Location| {
            holder.node == node && self.client.host.as_ref().is_some_and(|host| host.node == node)
        };
        if let Some((&holder, host)) =
            self.block().holders.iter().find(is_host).zip(self.client.host.as_ref())
        {
            let (block, credentials) = (self.block().block.id, self.client.credentials.clone());
            host.runtime.spawn(async move { datanode::verify(holder, block, &credentials).await });
        }
        self.failures.push((node, error));
    }

    fn block(&self) -> &LocatedBlock {
        &self.file.blocks[self.index]
    }

    fn untried_holder(&self) -> Option<Location> {
        let failed = |node| self.failures.iter().any(|(failed, _)| *failed == node);
        let untried = self.block().holders.iter().copied().filter(|holder| !failed(holder.node));
        let host = self.client.host.as_ref().map(|host| host.node);
        let local = untried.clone().find(|holder| Some(holder.node) == host);
        local.or_else(|| untried.choose(&mut rand::rng()))
    }

    async fn choose_holder(&mut self, trouble_since: &mut Option<Instant>) -> Result<Location> {
        loop {
            if let Some(holder) = self.untried_holder() {
                return Ok(holder);
            }
            let block = self.block().block.id;
            let holders = self.client.locations(Query::Locate(block)).await?;
            self.file.blocks[self.index].holders = holders;
            if let Some(holder) = self.untried_holder() {
                return Ok(holder);
            }
            let hopeless = !self.failures.is_empty()
                && self.failures.iter().all(|(_, error)| !error.is_transient());
            if hopeless
                || trouble_since.get_or_insert_with(Instant::now).elapsed() > HOLDER_PATIENCE
            {
                let cause = match self.failures.pop() {
                    Some((node, error)) => error.about(format!("datanode {node}")),
                    None => Error::unavailable("no datanode that holds it is running"),
                };
                return Err(cause.about(format!("no replica of block {block} can be read")));
            }
            self.failures.retain(|(_, error)| !error.is_transient());
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    async fn open(&mut self, holder: Location) -> Result<()> {
        let (block, offset) = (self.block().block.id, self.position - self.block_start);
        let (source, first_offset) = match &self.client.host {
            Some(host) if host.node == holder.node => {
                let replica = ReplicaReader::open(&host.replicas, block, offset)?;
                let first_offset = replica.plain_offset();
                (Source::Disk(replica), first_offset)
            }
            _ => {
                let credentials = &self.client.credentials;
                let (stream, first_offset) =
                    datanode::request_frames(holder, block, offset, credentials).await?;
                (Source::Datanode(Box::new(stream)), first_offset)
            }
        };
        self.source_position = self.block_start + first_offset.min(offset);
        self.source = Some((holder.node, source));
        Ok(())
    }

    async fn read_frame(&mut self, plain: &mut Vec<u8>) -> Result<()> {
        let frame = match &mut self.source {
            Some((_, Source::Disk(replica))) => replica.next_frame()?,
            Some((_, Source::Datanode(stream))) => {
                let more = within(FRAME_PATIENCE, receive_frame(stream, &mut self.frame)).await?;
                more.then_some(&self.frame[..])
            }
            None => None,
        };
        let wrong_length = || Error::corrupt("the replica has the wrong length");
        frame::decode(frame.ok_or_else(wrong_length)?, plain)?;
        let end = self.source_position + plain.len() as u64;
        if end <= self.position || end > self.block_start + self.block().block.bytes {
            return Err(wrong_length());
        }
        plain.drain(..(self.position - self.source_position) as usize);
        (self.position, self.source_position) = (end, end);
        Ok(())
    }
}
