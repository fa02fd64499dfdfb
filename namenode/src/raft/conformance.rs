//! openraft's two suites for a log and a state machine.

use std::io;

use kerf_protocol::identity::{Identity, Role};
use kerf_protocol::namenode::{Operation, Outcome, RequestId};
use kerf_protocol::{Error, Path, Result};
use openraft::testing::log::{ApplicationStoreBuilder, ApplicationSuite, StoreBuilder, Suite};
use openraft::type_config::alias::EntryOf;
use openraft::{Entry, EntryPayload, StorageError};
use tempfile::TempDir;

use super::log::Log;
use super::state_machine::StateMachine;
use super::{Batch, Types};
use crate::namespace::{Caller, Command};

struct Stores;

fn admin() -> Identity {
    Identity::new("ops", Role::Admin)
}

impl StoreBuilder<Types, Log, StateMachine, TempDir> for Stores {
    async fn build(&self) -> Result<(TempDir, Log, StateMachine), StorageError<Types>> {
        let directory = TempDir::new().unwrap();
        let log = Log::open(&directory.path().join("log")).unwrap();
        let machine = StateMachine::open(directory.path().join("snapshot"), Default::default());
        Ok((directory, log, machine.unwrap()))
    }
}

impl ApplicationStoreBuilder<Types, Log, StateMachine, TempDir> for Stores {
    type State = Vec<String>;

    fn entries(&self) -> Vec<EntryOf<Types>> {
        let mkdir = || Operation::MakeDirectory { path: "/a".parse().unwrap(), parents: false };
        let rename =
            || Operation::Rename { from: "/a".parse().unwrap(), to: "/b".parse().unwrap() };
        let workload = [(0, mkdir()), (1, rename()), (2, mkdir()), (1, rename()), (3, mkdir())];
        let entry = |(index, (sequence, operation))| Entry {
            log_id: openraft::testing::log_id::<Types>(1, 0, index),
            payload: EntryPayload::Normal(Batch(vec![Command {
                caller: Caller { user: admin(), via_node: false },
                id: Some(RequestId { client: 1, sequence, settled_below: 0 }),
                now_ms: 0,
                operations: vec![operation],
            }])),
        };
        (0..).zip(workload).map(entry).collect()
    }

    fn expected_responses(&self) -> Vec<Vec<Result<Outcome>>> {
        let done = |version| Ok(Outcome { version, allocated: Vec::new() });
        [done(1), done(2), done(3), done(2), Err(Error::path_exists("/a"))]
            .map(|outcome| vec![outcome])
            .into()
    }

    fn expected_state(&self) -> Vec<String> {
        vec!["/a".to_owned(), "/b".to_owned()]
    }

    async fn read_state(&self, machine: &mut StateMachine) -> io::Result<Vec<String>> {
        let listing = machine.shared.applied.read().namespace.list(&admin(), &Path::root(), None);
        Ok(listing.unwrap().iter().map(|status| status.path.to_string()).collect())
    }
}

#[tokio::test]
async fn storage_suite() {
    Suite::test_all(Stores).await.unwrap();
}

#[tokio::test]
async fn application_suite() {
    ApplicationSuite::test_all(&Stores).await.unwrap();
}
