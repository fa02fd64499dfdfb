//! One copy of a block on a disk: a header with its id and length, then its frames as written.

use std::fs::File;
use std::io::ErrorKind::{NotADirectory, NotFound, UnexpectedEof};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::frame::{self, Header};
use crate::{BlockId, Error, ErrorKind, Result};

const MAGIC_AND_VERSION: &[u8; 8] = b"kerfblk\x01";
const HEADER_BYTES: usize = 24;

pub fn path(directory: &Path, block: BlockId) -> PathBuf {
    directory.join(block.to_string())
}

pub fn header(block: BlockId, plain_bytes: u64) -> Vec<u8> {
    [*MAGIC_AND_VERSION, block.0.to_le_bytes(), plain_bytes.to_le_bytes()].concat()
}

/// Reads a replica's frames in order. Its calls block.
pub struct ReplicaReader {
    file: File,
    file_bytes: u64,
    file_offset: u64,
    plain_offset: u64,
    plain_bytes: u64,
    /// The header at `file_offset`, which came with the previous frame and saves a system call.
    next_header: Option<Header>,
    buffer: Vec<u8>,
}

impl ReplicaReader {
    /// Opens at the frame that holds byte `offset` of the block, in the first directory that has it.
    pub fn open(
        directories: impl IntoIterator<Item = impl AsRef<Path>>,
        block: BlockId,
        offset: u64,
    ) -> Result<Self> {
        let mut opened =
            directories.into_iter().map(|directory| File::open(path(directory.as_ref(), block)));
        let file = opened.find(|file| {
            !file.as_ref().is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
        });
        let file = file.ok_or_else(|| Error::new(ErrorKind::NotFound, "no replica here"))??;
        let file_bytes = file.metadata()?.len();
        let mut found = [0; HEADER_BYTES];
        read_at(&file, &mut found, 0)?;
        let plain_bytes = found.last_chunk().copied().map_or(0, u64::from_le_bytes);
        if found != *header(block, plain_bytes) {
            return Err(Error::corrupt("the replica is damaged, or from a newer kerf"));
        }
        let mut reader = Self {
            file,
            file_bytes,
            file_offset: HEADER_BYTES as u64,
            plain_offset: 0,
            plain_bytes,
            next_header: None,
            buffer: Vec::new(),
        };
        while let Some(header) = reader.peek()?
            && reader.plain_offset + header.plain_bytes as u64 <= offset
        {
            // No checksum covers a skipped header. Full frames need none; others are read whole.
            if header.plain_bytes == frame::PLAIN_BYTES_MAX {
                reader.advance(header);
            } else if let Some(frame) = reader.next_frame()? {
                frame::verify(frame)?;
            }
        }
        Ok(reader)
    }

    /// Where the next frame starts among the block's plain bytes.
    pub fn plain_offset(&self) -> u64 {
        self.plain_offset
    }

    /// The next frame, whose checksum the caller must check.
    pub fn next_frame(&mut self) -> Result<Option<&[u8]>> {
        let Some(header) = self.peek()? else { return Ok(None) };
        let frame_bytes = header.frame_bytes();
        let more = self.file_offset + (frame_bytes + frame::HEADER_BYTES) as u64 <= self.file_bytes;
        let wanted = frame_bytes + if more { frame::HEADER_BYTES } else { 0 };
        if self.buffer.len() < wanted {
            self.buffer.resize(wanted, 0);
        }
        read_at(&self.file, &mut self.buffer[..wanted], self.file_offset)?;
        self.advance(header);
        self.next_header = Header::parse(&self.buffer[frame_bytes..wanted]).ok();
        Ok(Some(&self.buffer[..frame_bytes]))
    }

    fn peek(&mut self) -> Result<Option<Header>> {
        if self.next_header.is_none() && self.file_offset < self.file_bytes {
            let mut bytes = [0; frame::HEADER_BYTES];
            read_at(&self.file, &mut bytes, self.file_offset)?;
            self.next_header = Some(Header::parse(&bytes)?);
        }
        if self.next_header.is_none() && self.plain_offset != self.plain_bytes {
            return Err(Error::corrupt("the replica has the wrong length"));
        }
        Ok(self.next_header)
    }

    fn advance(&mut self, past: Header) {
        self.file_offset += past.frame_bytes() as u64;
        self.plain_offset += past.plain_bytes as u64;
        self.next_header = None;
    }
}

fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> Result<()> {
    file.read_exact_at(buffer, offset).map_err(|error| match error.kind() {
        UnexpectedEof => Error::corrupt("the replica is cut short"),
        _ => error.into(),
    })
}
