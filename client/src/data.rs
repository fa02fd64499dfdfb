//! Reads files alike, whether they lie in the cluster or in an object store.

use std::ops::Range;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use kerf_protocol::namenode::{Content, File, LocatedBlock};
use kerf_protocol::{Error, Path, Result};
use serde::{Deserialize, Serialize};

use crate::{Client, FileReader, Uri};

/// A file or an object, as of one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataFile {
    /// Where it lies.
    pub uri: Uri,
    /// Its length.
    pub bytes: u64,
    /// Of a file in the cluster: perhaps only those that a reader needs.
    pub blocks: Vec<LocatedBlock>,
    /// Where the first of those starts in the file.
    pub first_block_start: u64,
    /// Of an object, so that a reader fails if it is replaced.
    pub tag: Option<String>,
    /// Of an object.
    pub modified_ms: u64,
}

impl From<File> for DataFile {
    fn from(file: File) -> Self {
        Self {
            bytes: file.bytes(),
            uri: file.path.into(),
            blocks: file.blocks,
            first_block_start: 0,
            tag: None,
            modified_ms: 0,
        }
    }
}

impl DataFile {
    /// Blocks that were written under a lease, and have no path yet.
    pub fn unfiled(content: &Content) -> Self {
        let blocks = content.blocks.iter().map(|&block| LocatedBlock {
            block,
            holders: Vec::new(),
            damaged: false,
        });
        File { path: Path::root(), blocks: blocks.collect() }.into()
    }

    fn in_blocks(&self) -> File {
        File { path: self.uri.path.clone(), blocks: self.blocks.clone() }
    }
}

/// Reads in order, into the caller's buffer.
pub enum DataReader {
    /// From replicas.
    Blocks(Box<FileReader>),
    /// From anything else.
    Pieces(BoxStream<'static, Result<Bytes>>),
}

impl DataReader {
    /// As [`FileReader::next`].
    pub async fn next(&mut self, plain: &mut Vec<u8>) -> Result<bool> {
        match self {
            Self::Blocks(reader) => reader.next(plain).await,
            Self::Pieces(pieces) => {
                plain.clear();
                Ok(pieces.try_next().await?.map(|piece| plain.extend_from_slice(&piece)).is_some())
            }
        }
    }
}

impl Client {
    /// From `offset` to the end.
    pub fn data_reader(&self, file: &DataFile, offset: u64) -> DataReader {
        match file.uri.bucket {
            None => DataReader::Blocks(
                self.reader(file.in_blocks(), offset - file.first_block_start).into(),
            ),
            Some(_) => DataReader::Pieces(self.read_data(file, offset..file.bytes)),
        }
    }

    /// The range may reach past the file's end.
    pub fn read_data(
        &self,
        file: &DataFile,
        range: Range<u64>,
    ) -> BoxStream<'static, Result<Bytes>> {
        let range = range.start..range.end.min(file.bytes);
        match file.uri.bucket {
            _ if range.is_empty() => stream::empty().boxed(),
            None => self
                .read_range(
                    file.in_blocks(),
                    range.start - file.first_block_start..range.end - file.first_block_start,
                )
                .boxed(),
            Some(_) => {
                stream::once(self.clone().get_object(file.clone(), range)).try_flatten().boxed()
            }
        }
    }

    /// All of a range, in one piece.
    pub async fn read_exactly(&self, file: &DataFile, range: Range<u64>) -> Result<Bytes> {
        if range.end > file.bytes || range.start > range.end {
            return Err(Error::corrupt("it points past its own end"));
        }
        let (mut whole, mut pieces) =
            (Vec::with_capacity((range.end - range.start) as usize), self.read_data(file, range));
        while let Some(piece) = pieces.try_next().await? {
            whole.extend_from_slice(&piece);
        }
        Ok(whole.into())
    }
}
