//! Empties every user's trash of what has lain there long enough.
//!
//! `Current` is renamed to the time now and then, and such a directory goes when it is old.

use kerf_protocol::Path;
use kerf_protocol::namenode::{Operation, TRASH};

use super::Namespace;

/// So things lie in the trash for up to this part longer than they must.
const CHECKPOINTS: u64 = 24;

impl Namespace {
    /// Each is a transaction of its own, so that one user's trash cannot hold up another's.
    pub fn trash_chores(&self, now_ms: u64, keep_ms: u64) -> Vec<Operation> {
        let homes = self
            .root
            .entries()
            .and_then(|entries| entries.get("user"))
            .into_iter()
            .flat_map(|users| users.children());
        let mut chores = Vec::new();
        for (user, bin) in
            homes.filter_map(|(user, home)| Some((user, home.entries()?.get(TRASH)?)))
        {
            let path =
                |name: &str| Path::home(user).and_then(|home| home.child(TRASH)?.child(name)).ok();
            let is_older = |since_ms: u64, age_ms| now_ms.saturating_sub(since_ms) > age_ms;
            for (name, _) in bin.children() {
                if &**name == "Current" && is_older(bin.modified_ms, keep_ms / CHECKPOINTS) {
                    chores.extend(
                        path(name)
                            .zip(path(&now_ms.to_string()))
                            .map(|(from, to)| Operation::Rename { from, to }),
                    );
                } else if name.len() == now_ms.to_string().len()
                    && name.parse().is_ok_and(|since_ms| is_older(since_ms, keep_ms))
                {
                    chores.extend(path(name).map(|path| Operation::Delete {
                        path,
                        recursive: true,
                        missing_ok: true,
                    }));
                }
            }
        }
        chores
    }
}
