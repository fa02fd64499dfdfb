//! Adds the lines of a directory to a MySQL table.

use kerf_client::Client;
use kerf_protocol::namenode::File;
use kerf_protocol::{Error, Path, Result};
use kerf_scan::LineSplitter;
use mysql_async::Value;

use crate::target::Target;
use crate::{Server, TextFormat};

/// Well below MySQL's 65,535 parameters, and its smallest default packet of 4 MiB.
const BATCH_CELLS: usize = 8192;
const BATCH_BYTES: usize = 1 << 20;

pub struct Export {
    pub server: Server,
    pub table: String,
    /// In the order of the fields. Without it, all of the table's.
    pub columns: Option<Vec<String>>,
    /// A file, a directory, or a glob of them.
    pub source: Path,
    pub format: TextFormat,
}

#[derive(Default)]
pub struct Exported {
    pub rows: u64,
    /// Cells of text columns that said `null`, and became NULL for want of a null flag.
    pub nulls_guessed: u64,
}

/// Rows of one file on their way to the server.
#[derive(Default)]
struct Batch {
    cells: Vec<Value>,
    line_numbers: Vec<u64>,
    bytes: usize,
}

impl Export {
    /// Exports all rows or none. `progress` hears the bytes read, and the bytes in all.
    pub async fn run(&self, client: &Client, progress: impl Fn(u64, u64)) -> Result<Exported> {
        let sources = client.glob(&self.source).await?;
        let mut target =
            Target::open(self.server.connect().await?, &self.table, self.columns.as_deref())
                .await?;
        let lease = client.open_lease().await?;
        let mut exported = Exported::default();
        let sending = async {
            let mut files = Vec::new();
            for source in &sources {
                files.extend(lease.pin(&source.path).await?);
            }
            let (mut done, total) = (0, files.iter().map(File::bytes).sum());
            for file in files {
                let advance = |bytes| {
                    done += bytes;
                    progress(done, total);
                };
                self.send_file(client, file, &mut target, &mut exported, advance).await?;
            }
            Ok(())
        };
        let sent: Result<()> = sending.await;
        lease.release().await;
        sent.map_err(|error| Error::new(error.kind, format!("{error}; nothing was exported")))?;
        target.commit().await.map(|()| exported)
    }

    async fn send_file(
        &self,
        client: &Client,
        file: File,
        target: &mut Target,
        exported: &mut Exported,
        mut advance: impl FnMut(u64),
    ) -> Result<()> {
        let path = file.path.clone();
        let mut splitter = Some(LineSplitter::new(0..u64::MAX));
        let (mut reader, mut plain) = (client.reader(file, 0), Vec::new());
        let (mut batch, mut number) = (Batch::default(), 0);
        while let Some(mut open) = splitter.take() {
            let mut text = Vec::new();
            let collect = |lines: &[u8], _| {
                text.extend_from_slice(lines);
                Ok(())
            };
            let split = if reader.next(&mut plain).await? {
                advance(plain.len() as u64);
                open.feed(&plain, collect).map(|()| splitter = Some(open))
            } else {
                open.finish(collect)
            };
            split.map_err(|error| error.about(&path))?;
            for line in lines(&text) {
                number += 1;
                // With one column, a blank line is a value.
                if line.is_empty() && target.columns.len() > 1 {
                    continue;
                }
                let parsed = self.format.parse(line, &target.columns, &mut batch.cells);
                exported.nulls_guessed +=
                    parsed.map_err(|error| error.about(format!("{path}, line {number}")))?;
                exported.rows += 1;
                batch.line_numbers.push(number);
                batch.bytes += line.len();
                if batch.cells.len() >= BATCH_CELLS || batch.bytes >= BATCH_BYTES {
                    std::mem::take(&mut batch).send(target, &path).await?;
                }
            }
        }
        batch.send(target, &path).await
    }
}

/// `text` is whole lines. LF, CRLF and CR each end one, as they do for a query.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').flat_map(|line| {
        line.strip_suffix(b"\r\n").unwrap_or(&line[..line.len() - 1]).split(|byte| *byte == b'\r')
    })
}

impl Batch {
    async fn send(self, target: &mut Target, path: &Path) -> Result<()> {
        let (Some(first), Some(last)) = (self.line_numbers.first(), self.line_numbers.last())
        else {
            return Ok(());
        };
        target.insert(self.cells).await.map_err(|error| {
            let located = error.message.rsplit_once(" at row ").and_then(|(cause, row)| {
                Some((cause, self.line_numbers.get(row.parse::<usize>().ok()?.checked_sub(1)?)?))
            });
            match located {
                Some((cause, number)) => {
                    Error::new(error.kind, format!("{path}, line {number}: {cause}"))
                }
                None => error.about(format!("{path}, lines {first} to {last}")),
            }
        })
    }
}
