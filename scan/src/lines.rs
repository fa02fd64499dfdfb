use std::ops::Range;

use kerf_protocol::{Error, Result};
use memchr::{memchr, memrchr};

pub const LINE_BYTES_MAX: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Finds the lines of one range of a file, in pieces that are cut anywhere.
///
/// A range owns the lines that follow a line feed inside it, and the first range owns the first
/// line. So ranges that tile a file own each line exactly once, and none needs to look back.
pub struct LineSplitter {
    end: u64,
    /// Where the next piece starts in the file.
    position: u64,
    /// Whether the bytes at `position` still belong to the previous range's last line.
    skipping: bool,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    done: bool,
}

impl LineSplitter {
    /// Feed it the file from `range.start` on, past `range.end` if need be, until it is done.
    pub fn new(range: Range<u64>) -> Self {
        let (position, end) = (range.start, range.end);
        Self { end, position, skipping: position > 0, partial: Vec::new(), done: range.is_empty() }
    }

    pub fn is_done(&self) -> bool {
        self.done
    }

    /// Passes on runs of whole lines, each ending in a line feed, with their offsets in the file.
    pub fn feed(
        &mut self,
        piece: &[u8],
        mut take: impl FnMut(&[u8], u64) -> Result<()>,
    ) -> Result<()> {
        if self.done {
            return Ok(());
        }
        let start = self.position;
        self.position += piece.len() as u64;
        // The first line feed at or after `end` closes the last line that this range owns.
        let inside = self.end.saturating_sub(start).min(piece.len() as u64) as usize;
        let last = memchr(b'\n', &piece[inside..]).map(|at| inside + at + 1);
        let piece = &piece[..last.unwrap_or(piece.len())];
        self.done = last.is_some();

        let (Some(first_feed), Some(last_feed)) = (memchr(b'\n', piece), memrchr(b'\n', piece))
        else {
            self.done = self.skipping && self.position >= self.end;
            return if self.skipping { Ok(()) } else { self.hold(piece, start) };
        };
        if !std::mem::take(&mut self.skipping) {
            self.hold(&piece[..=first_feed], start)?;
            self.release(start + first_feed as u64 + 1, &mut take)?;
        }
        if first_feed < last_feed {
            take(&piece[first_feed + 1..=last_feed], start + first_feed as u64 + 1)?;
        }
        self.hold(&piece[last_feed + 1..], start + last_feed as u64 + 1)
    }

    /// Call at the end of the file, whose last line may lack its line feed.
    pub fn finish(mut self, take: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
        let only_a_mark = self.partial == BYTE_ORDER_MARK && self.position == 3;
        if self.partial.is_empty() || only_a_mark {
            return Ok(());
        }
        self.partial.push(b'\n');
        self.release(self.position + 1, take)
    }

    fn hold(&mut self, bytes: &[u8], offset: u64) -> Result<()> {
        if self.partial.len() + bytes.len() > LINE_BYTES_MAX {
            let start = offset - self.partial.len() as u64;
            return Err(Error::invalid(format!(
                "the line at byte {start} is longer than 64 MiB; is this a text file with LF or CRLF line ends?"
            )));
        }
        self.partial.extend_from_slice(bytes);
        Ok(())
    }

    /// Passes on the line in `partial`, which ends at `end`.
    fn release(&mut self, end: u64, mut take: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
        let mut line = &self.partial[..];
        if end == line.len() as u64 {
            if line.starts_with(b"\xFF\xFE") || line.starts_with(b"\xFE\xFF") {
                return Err(Error::invalid(
                    "the file is UTF-16; convert it: iconv -f UTF-16 -t UTF-8",
                ));
            }
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        take(line, end - line.len() as u64)?;
        self.partial.clear();
        Ok(())
    }
}
