//! Watches each disk: it probes it every few seconds, and slowly reads all of its replicas, so
//! that damage is found while good copies remain.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kerf_protocol::stored::{self, Format};
use kerf_protocol::{BlockId, Result, now_ms};
use serde::{Deserialize, Serialize};

use crate::disk::{Disk, blocks_in};
use crate::store::{News, Store};

const PROBE_INTERVAL: Duration = Duration::from_secs(3);
const SCRUB_BYTES_PER_SECOND: u64 = 20_000_000;
const SAVE_INTERVAL: Duration = Duration::from_secs(60);
const BOOKMARK_FORMAT: Format = Format { name: "scrub bookmark", magic: *b"kscr", version: 1 };

/// Keeps work to a rate.
pub struct Pace {
    bytes_per_second: f64,
    busy_until: Instant,
}

impl Pace {
    pub fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second: bytes_per_second.max(1) as f64, busy_until: Instant::now() }
    }

    pub fn pause_after(&mut self, bytes: usize, now: Instant) -> Duration {
        // Sleeps overshoot, so a little unused time is carried over.
        let earliest = now.checked_sub(Duration::from_millis(20)).unwrap_or(now);
        self.busy_until = self.busy_until.max(earliest)
            + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second);
        self.busy_until.saturating_duration_since(now)
    }
}

/// Lets a pass go on after a restart. One that is lost or damaged only starts a new pass.
#[derive(Default, Serialize, Deserialize)]
struct Bookmark {
    pass_started_ms: u64,
    /// `None` between passes.
    done_up_to: Option<BlockId>,
}

pub fn watch(store: &Arc<Store>, scrub_interval: Duration) -> Result<()> {
    for disk in &store.disks {
        let every = |name: &str, pause, work: fn(&Store, &Disk, Duration)| {
            let (store, disk) = (store.clone(), disk.clone());
            std::thread::Builder::new().name(name.to_owned()).spawn(move || {
                loop {
                    std::thread::sleep(pause);
                    work(&store, &disk, scrub_interval);
                }
            })
        };
        every("probe", PROBE_INTERVAL, |store, disk, _| {
            if disk.probe() {
                store.announce(News::Everything);
            }
        })?;
        every("scrub", PROBE_INTERVAL.min(scrub_interval), |store, disk, interval| {
            if let Some(Err(error)) = disk.works().then(|| scrub(store, disk, interval)) {
                tracing::warn!("cannot scrub {}: {error}", disk.root.display());
            }
        })?;
    }
    Ok(())
}

/// Ends the pass that was begun, or makes one if it is due.
fn scrub(store: &Store, disk: &Disk, interval: Duration) -> Result<()> {
    let path = disk.root.join("scrub");
    let mut bookmark: Bookmark = std::fs::read(&path)
        .ok()
        .and_then(|bytes| BOOKMARK_FORMAT.decode(&bytes).ok())
        .unwrap_or_default();
    if bookmark.done_up_to.is_none() {
        if now_ms().abs_diff(bookmark.pass_started_ms) < interval.as_millis() as u64 {
            return Ok(());
        }
        bookmark.pass_started_ms = now_ms();
    }
    let (mut pace, mut saved) = (Pace::new(SCRUB_BYTES_PER_SECOND), Instant::now());
    let done_up_to = bookmark.done_up_to;
    for block in blocks_in(&disk.replicas)?.into_iter().filter(|block| Some(*block) > done_up_to) {
        // It announces what it finds.
        let _ = store.verify(block, |bytes| {
            std::thread::sleep(pace.pause_after(bytes.max(64 << 10), Instant::now()))
        });
        if saved.elapsed() > SAVE_INTERVAL {
            (bookmark.done_up_to, saved) = (Some(block), Instant::now());
            stored::write_durably(&path, &BOOKMARK_FORMAT.encode(&bookmark))?;
        }
    }
    stored::write_durably(
        &path,
        &BOOKMARK_FORMAT.encode(&Bookmark { done_up_to: None, ..bookmark }),
    )
}
