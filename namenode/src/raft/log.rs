//! The Raft log and vote. Memory serves reads; one thread writes to redb, in order, and puts all
//! that has queued up meanwhile under one sync.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::{Arc, mpsc};

use kerf_protocol::stored::{self, Format};
use kerf_protocol::{Error, Result};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use redb::{Database, ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};

use super::Types;

const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const MARKS: TableDefinition<(), &[u8]> = TableDefinition::new("marks");
const ENTRY_FORMAT: Format = Format { name: "log entry", magic: *b"kent", version: 1 };
const MARKS_FORMAT: Format = Format { name: "vote", magic: *b"kvot", version: 1 };
const CACHE_BYTES: usize = 8 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Marks {
    vote: Option<VoteOf<Types>>,
    purged: Option<LogIdOf<Types>>,
}

#[derive(Default)]
struct Memory {
    entries: BTreeMap<u64, EntryOf<Types>>,
    marks: Marks,
}

enum Change {
    Append(Vec<(u64, Vec<u8>)>),
    TruncateFrom(u64),
    /// Also removes the entries that the marks call purged.
    Marks(Marks),
}

type Synced = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone)]
pub struct Log {
    memory: Arc<Mutex<Memory>>,
    writer: mpsc::Sender<(Change, Synced)>,
}

impl Log {
    pub fn open(path: &Path) -> Result<Self> {
        let about_file = |error: Error| error.about(path.display());
        let database = Database::builder().set_cache_size(CACHE_BYTES).create(path);
        let database = database.map_err(disk).map_err(about_file)?;
        stored::sync_parent(path)?;
        let memory = Arc::new(Mutex::new(load(&database).map_err(about_file)?));
        let (writer, queue) = mpsc::channel::<(Change, Synced)>();
        std::thread::Builder::new().name("raft-log".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                let (changes, waiting): (Vec<_>, Vec<_>) =
                    std::iter::once(first).chain(queue.try_iter()).unzip();
                let result = commit(&database, changes).map_err(disk);
                waiting
                    .into_iter()
                    .for_each(|synced| synced(result.clone().map_err(io::Error::other)));
                // After a lost change, no later one may reach the disk.
                if result.is_err() {
                    break;
                }
            }
        })?;
        Ok(Self { memory, writer })
    }

    fn enqueue(&self, change: Change, synced: Synced) -> io::Result<()> {
        self.writer.send((change, synced)).map_err(|_| io::Error::other("the log's disk failed"))
    }

    async fn write(&self, change: Change) -> io::Result<()> {
        let (sender, synced) = tokio::sync::oneshot::channel();
        self.enqueue(change, Box::new(|result| drop(sender.send(result))))?;
        synced.await.map_err(io::Error::other)?
    }

    async fn write_marks(&self, update: impl FnOnce(&mut Memory)) -> io::Result<()> {
        let marks = {
            let mut memory = self.memory.lock();
            update(&mut memory);
            memory.marks.clone()
        };
        self.write(Change::Marks(marks)).await
    }
}

fn disk(error: impl Into<redb::Error>) -> Error {
    io::Error::other(error.into()).into()
}

fn load(database: &Database) -> Result<Memory> {
    // A write transaction, never committed, opens tables that do not exist yet.
    let transaction = database.begin_write().map_err(disk)?;
    let mut memory = Memory::default();
    for row in transaction.open_table(ENTRIES).map_err(disk)?.iter().map_err(disk)? {
        let (index, entry) = row.map_err(disk)?;
        memory.entries.insert(index.value(), ENTRY_FORMAT.decode(entry.value())?);
    }
    if let Some(marks) = transaction.open_table(MARKS).map_err(disk)?.get(()).map_err(disk)? {
        memory.marks = MARKS_FORMAT.decode(marks.value())?;
    }
    Ok(memory)
}

fn commit(database: &Database, changes: Vec<Change>) -> Result<(), redb::Error> {
    let mut transaction = database.begin_write()?;
    transaction.set_durability(redb::Durability::Immediate)?;
    let mut entries = transaction.open_table(ENTRIES)?;
    for change in changes {
        match change {
            Change::Append(rows) => {
                for (index, entry) in rows {
                    entries.insert(index, entry.as_slice())?;
                }
            }
            Change::TruncateFrom(index) => entries.retain_in(index.., |_, _| false)?,
            Change::Marks(marks) => {
                transaction
                    .open_table(MARKS)?
                    .insert((), MARKS_FORMAT.encode(&marks).as_slice())?;
                if let Some(purged) = marks.purged {
                    entries.retain_in(..=purged.index, |_, _| false)?;
                }
            }
        }
    }
    drop(entries);
    Ok(transaction.commit()?)
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self.memory.lock().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.memory.lock().marks.vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = self.memory.lock();
        let last = memory.entries.last_key_value().map(|(_, entry)| entry.log_id);
        let purged = memory.marks.purged;
        Ok(LogState { last_purged_log_id: purged, last_log_id: last.or(purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write_marks(|memory| memory.marks.vote = Some(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let mut rows = Vec::new();
        for entry in entries {
            rows.push((entry.log_id.index, ENTRY_FORMAT.encode(&entry)));
            self.memory.lock().entries.insert(entry.log_id.index, entry);
        }
        self.enqueue(Change::Append(rows), Box::new(|result| callback.io_completed(result)))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let first_gone = last.map_or(0, |last| last.index + 1);
        self.memory.lock().entries.split_off(&first_gone);
        self.write(Change::TruncateFrom(first_gone)).await
    }

    async fn purge(&mut self, upto: LogIdOf<Types>) -> io::Result<()> {
        self.write_marks(|memory| {
            memory.entries = memory.entries.split_off(&(upto.index + 1));
            memory.marks.purged = Some(upto);
        })
        .await
    }
}
