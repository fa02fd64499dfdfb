//! Reads a split of a text file.

use futures::{StreamExt, stream};
use kerf_client::DataReader;
use kerf_protocol::{Error, Result};
use kerf_scan::{Layout, LineSplitter, Scanner};

use super::source::{Batches, Reading};
use crate::compression::Compression;

/// Local reads never wait, so a scan gives way to other tasks after this many frames.
const FRAMES_PER_TURN: u32 = 32;
/// How files start that were loaded into a table of the wrong format.
const OTHER_FORMATS: [(&[u8], &str); 5] = [
    (b"PAR1\x15", "this is a Parquet file; store the table AS PARQUET"),
    (b"ORC\n\x06", "this is an ORC file; store the table AS ORC"),
    (
        b"SEQ\x06",
        "this is a SequenceFile, which kerf does not read; have Hive rewrite it as text, ORC or Parquet",
    ),
    (
        b"Obj\x01",
        "this is an Avro file, which kerf does not read; have Hive rewrite it as text, ORC or Parquet",
    ),
    (b"\x1f\x8b\x08", "this is gzip; end its name in .gz"),
];

struct TextReader {
    reading: Reading,
    reader: DataReader,
    is_packed: bool,
    /// `None` once the last line is taken.
    splitter: Option<LineSplitter>,
    scanner: Scanner,
    plain: Vec<u8>,
    position: u64,
    frames: u32,
}

pub fn read(reading: Reading, layout: &Layout) -> Result<Batches> {
    let Reading { scan, split, environment } = &reading;
    let (start, compression) =
        (split.range.start, Compression::of_file(split.file.uri.path.name())?);
    let reader = TextReader {
        reader: match compression {
            Some(compression) => DataReader::Pieces(
                compression.unpack(environment.client.read_data(&split.file, 0..u64::MAX)),
            ),
            None => environment.client.data_reader(&split.file, start),
        },
        is_packed: compression.is_some(),
        splitter: Some(LineSplitter::new(if compression.is_some() {
            0..u64::MAX
        } else {
            split.range.clone()
        })),
        scanner: Scanner::new(
            &split.file.uri.to_string(),
            start == 0,
            layout,
            &scan.columns,
            scan.literals.as_ref(),
        )?,
        plain: Vec::new(),
        position: start,
        frames: 0,
        reading,
    };
    let batches = stream::try_unfold(reader, |mut reader| async move {
        while reader.splitter.is_some() && !reader.scanner.is_full() {
            reader.take_frame().await?;
            reader.frames += 1;
            if reader.frames.is_multiple_of(FRAMES_PER_TURN) {
                tokio::task::yield_now().await;
            }
        }
        let (batch, faults) = reader.scanner.flush();
        reader.reading.environment.tally.lock().faults.add(faults);
        Ok((batch.num_rows() > 0).then(|| ((batch.columns().to_vec(), batch.num_rows()), reader)))
    });
    Ok(batches.boxed())
}

impl TextReader {
    async fn take_frame(&mut self) -> Result<()> {
        let Some(mut splitter) = self.splitter.take() else { return Ok(()) };
        let take = |lines: &[u8], offset| self.scanner.take(lines, offset);
        if splitter.is_done() {
            return match self.scanner.is_past_header() {
                true => Ok(()),
                false => Err(Error::invalid("the header lines may take at most 256 KiB")),
            };
        }
        let Reading { split, environment, .. } = &self.reading;
        if !self.reader.next(&mut self.plain).await? {
            environment.tally.lock().scanned_bytes +=
                if self.is_packed { split.file.bytes } else { 0 };
            return splitter.finish(take);
        }
        if self.position == 0
            && let Some((_, fault)) =
                OTHER_FORMATS.iter().find(|(start, _)| self.plain.starts_with(start))
        {
            return Err(Error::invalid(fault));
        }
        splitter.feed(&self.plain, take)?;
        self.splitter = Some(splitter);

        let inside = if self.is_packed {
            0
        } else {
            split.range.end.saturating_sub(self.position).min(self.plain.len() as u64)
        };
        self.position += self.plain.len() as u64;
        let mut tally = environment.tally.lock();
        tally.scanned_bytes += inside;
        tally.remote_bytes += if matches!(&self.reader, DataReader::Blocks(reader) if reader.is_local())
        {
            0
        } else {
            inside
        };
        Ok(())
    }
}
