use std::collections::BTreeMap;

use kerf_protocol::identity::Role;
use kerf_protocol::namenode::Attribute;
use kerf_protocol::namenode::Operation::*;
use rand::prelude::*;

use super::*;

const LEASE: LeaseId = LeaseId(7);

fn path(text: &str) -> Path {
    text.parse().unwrap()
}

fn caller(name: &str, role: Role, via_node: bool) -> Caller {
    Caller { user: Identity::new(name, role), via_node }
}

fn mkdir(text: &str) -> Operation {
    MakeDirectory { path: path(text), parents: true }
}

fn delete(text: &str) -> Operation {
    Delete { path: path(text), recursive: true, missing_ok: false }
}

fn create(path: Path, block: BlockId) -> Operation {
    let content = Content { replication: 3, blocks: vec![Block { id: block, bytes: 10 }] };
    CreateFile { path, lease: LEASE, content, overwrite: true }
}

fn put_record(key: &str) -> Operation {
    PutRecord { key: key.into(), value: "v".into(), private: true }
}

#[derive(Default)]
struct Story {
    state: Namespace,
    freed: Vec<BlockId>,
    now_ms: u64,
}

impl Story {
    fn send(
        &mut self,
        caller: Caller,
        id: Option<RequestId>,
        ops: &[Operation],
    ) -> Result<Outcome> {
        self.now_ms += 1;
        let command = Command { caller, id, now_ms: self.now_ms, operations: ops.to_vec() };
        self.state.apply(command, &mut self.freed)
    }

    fn run(&mut self, operations: &[Operation]) -> Result<Outcome> {
        self.send(caller("ops", Role::Admin, true), None, operations)
    }

    fn put(&mut self, text: &str) -> BlockId {
        let block = self.run(&[OpenLease(LEASE), AllocateBlock(LEASE)]).unwrap().allocated[0];
        self.run(&[create(path(text), block), ReleaseLease(LEASE)]).unwrap();
        block
    }
}

#[test]
fn a_pinned_block_outlives_its_file_and_goes_with_the_lease() {
    let mut story = Story::default();
    story.run(&[mkdir("/in")]).unwrap();
    let (block, marker) = (story.put("/in/a"), story.put("/in/_SUCCESS"));
    story.run(&[OpenLease(LEASE), Operation::Pin { lease: LEASE, path: path("/in") }]).unwrap();
    story.run(&[delete("/in")]).unwrap();
    assert_eq!(story.freed, [marker]);
    story.run(&[ReleaseLease(LEASE)]).unwrap();
    assert_eq!(story.freed, [marker, block]);
    assert!(story.state.is_freed(block));
    assert!(!story.state.is_freed(BlockId(3)), "an id from the future is never an orphan");
}

#[test]
fn a_block_cannot_be_filed_twice_or_after_its_lease() {
    let mut story = Story::default();
    let filed = story.put("/a");
    let late = story.run(&[OpenLease(LEASE), AllocateBlock(LEASE)]).unwrap().allocated[0];
    assert!(story.run(&[create(path("/b"), filed)]).is_err());
    story.run(&[ReleaseLease(LEASE)]).unwrap();
    assert!(story.run(&[OpenLease(LEASE), create(path("/b"), late)]).is_err());
    assert_eq!(story.freed, [late]);
}

#[test]
fn a_retried_rename_runs_once_even_after_a_clock_jump() {
    let mut story = Story::default();
    let admin = || caller("ops", Role::Admin, false);
    let id = |sequence, settled_below| Some(RequestId { client: 1, sequence, settled_below });
    let rename = [Rename { from: path("/a"), to: path("/b") }];
    story.put("/a");
    let first = story.send(admin(), id(0, 0), &rename).unwrap();
    story.now_ms += 86_400_000;
    story.send(admin(), id(1, 0), &[delete("/b"), mkdir("/a")]).unwrap();
    assert_eq!(story.send(admin(), id(0, 0), &rename).unwrap(), first);
    story.send(admin(), id(2, 2), &[]).unwrap();
    assert!(story.send(admin(), id(0, 0), &rename).is_err());
    assert!(story.state.status(&admin().user, path("/b")).is_err());
}

#[test]
fn a_stale_version_fences_the_whole_transaction() {
    let mut story = Story::default();
    let epoch = story.run(&[put_record("coordinator")]).unwrap().version;
    let commit = [mkdir("/out"), ExpectRecord { key: "coordinator".into(), version: Some(epoch) }];
    story.run(&[put_record("coordinator")]).unwrap();
    assert_eq!(story.run(&commit).unwrap_err().kind, ErrorKind::Conflict);
    assert!(story.state.root.entries().unwrap().is_empty());
}

#[test]
fn users_change_only_what_they_own() {
    let mut story = Story::default();
    story
        .send(caller("etl", Role::Admin, true), None, &[mkdir("/etl/in"), put_record("job/1")])
        .unwrap();
    story
        .send(caller("etl", Role::User, false), None, &[OpenLease(LEASE), mkdir("/etl/x")])
        .unwrap();
    for operation in [
        mkdir("/etl/y"),
        delete("/etl/in"),
        Clear(path("/etl")),
        Rename { from: path("/etl/in"), to: path("/etl/z") },
        AllocateBlock(LEASE),
        ReleaseLease(LEASE),
        put_record("job/1"),
        DeleteRecord("job/1".into()),
    ] {
        let result = story.send(caller("bi", Role::User, true), None, &[operation]);
        assert_eq!(result.unwrap_err().kind, ErrorKind::Denied);
    }
    let direct = story.send(caller("etl", Role::Admin, false), None, &[put_record("job/1")]);
    assert_eq!(direct.unwrap_err().kind, ErrorKind::Denied);
    let visible = |name| story.state.records(&caller(name, Role::User, false), "job/").count();
    assert_eq!((visible("etl"), visible("bi")), (1, 0));
}

#[test]
fn a_rename_cannot_make_a_loop_or_pass_the_depth_limit() {
    let mut story = Story::default();
    story.run(&[mkdir(&"/d".repeat(Path::DEPTH_MAX)), mkdir("/e")]).unwrap();
    for to in ["/d/inside", "/e/d"] {
        assert!(story.run(&[Rename { from: path("/d"), to: path(to) }]).is_err());
    }
}

#[test]
fn a_writer_follows_its_file_and_keeps_others_out() {
    let mut story = Story::default();
    let first = story.put("/a");
    let block = story
        .run(&[OpenLease(LEASE), OpenFile { lease: LEASE, path: path("/a") }, AllocateBlock(LEASE)])
        .unwrap()
        .allocated[0];
    story
        .run(&[
            mkdir("/d"),
            Rename { from: path("/a"), to: path("/d/b") },
            Rename { from: path("/d"), to: path("/e") },
        ])
        .unwrap();
    let rival = [OpenLease(LeaseId(8)), OpenFile { lease: LeaseId(8), path: path("/e/b") }];
    assert_eq!(story.run(&rival).unwrap_err().kind, ErrorKind::Conflict);
    story
        .run(&[
            Splice { lease: LEASE, keep: 0, blocks: vec![Block { id: block, bytes: 15 }] },
            ReleaseLease(LEASE),
        ])
        .unwrap();
    assert_eq!(story.state.root.usage().bytes, 15);
    assert!(!story.state.is_freed(first), "a reader may still want it");
    story.run(&rival).unwrap();
}

#[test]
fn the_trash_keeps_each_version_for_its_time() {
    let mut story = Story { now_ms: 1_000_000, ..Story::default() };
    let mut blocks = Vec::new();
    for (file, trashed) in [("/a", "/a"), ("/a", "/a"), ("/a/b", "/a/b")] {
        story.run(&[mkdir(path(file).parent().unwrap().as_str())]).unwrap();
        blocks.push(story.put(file));
        story.run(&[Trash { path: path(trashed), missing_ok: false }]).unwrap();
    }
    assert!(story.run(&[Trash { path: path("/user"), missing_ok: false }]).is_err());
    for (waited_ms, freed) in [(500, 0), (500, 0), (490, 0), (100, 3)] {
        story.now_ms += waited_ms;
        story.run(&story.state.trash_chores(story.now_ms, 1000)).unwrap();
        assert_eq!(story.freed.len(), freed);
    }
    story.freed.sort();
    assert_eq!(story.freed, blocks);
}

#[test]
fn a_directory_of_over_a_million_entries_is_listed_in_pages() {
    let (mut story, admin) = (Story::default(), Identity::new("ops", Role::Admin));
    story.put("/f");
    let file = story.state.view(&admin).get(&path("/f")).unwrap().clone();
    let Body::Directory(root) = &mut story.state.root.body else {
        panic!("the root is a directory")
    };
    let entries = &mut std::sync::Arc::make_mut(root).entries;
    (0..=1 << 20)
        .for_each(|number| drop(entries.set(format!("g{number:07}").into(), Some(file.clone()))));
    story.run(&[mkdir("/g0500000.5")]).unwrap();
    let page = story.state.list(&admin, &Path::root(), Some("g0500000")).unwrap();
    assert_eq!(
        (page.len(), page[0].path.name(), page[1].path.name()),
        (LISTING_PAGE_ENTRIES, "g0500000.5", "g0500001")
    );
}

fn random_operation(rng: &mut StdRng, next_block: BlockId) -> Operation {
    let mut any_path = || {
        let depth = rng.random_range(1..=3);
        path(&(0..depth).map(|_| *["/a", "/b"].choose(rng).unwrap()).collect::<String>())
    };
    let (one, other) = (any_path(), any_path());
    match rng.random_range(0..21) {
        0 | 1 => MakeDirectory { path: one, parents: rng.random() },
        2..=4 => create(one, BlockId(next_block.0.saturating_sub(rng.random_range(0..2)))),
        5 => Rename { from: one, to: other },
        6 => Delete { path: one, recursive: rng.random(), missing_ok: rng.random() },
        7 => Clear(one),
        8 => OpenLease(LEASE),
        9 | 10 => AllocateBlock(LEASE),
        11 => Operation::Pin { lease: LEASE, path: one },
        12 => ReleaseLease(LEASE),
        13 => Trash { path: one, missing_ok: false },
        14 => OpenFile { lease: LEASE, path: one },
        15 | 16 => Splice {
            lease: LEASE,
            keep: rng.random_range(0..3),
            blocks: vec![Block { id: next_block, bytes: 7 }],
        },
        17 => Change(one, Attribute::Replication(rng.random_range(0..4))),
        18 => Change(one, Attribute::NameQuota(Some(rng.random_range(1..9)))),
        19 => delete("/user"),
        _ => put_record(one.as_str()),
    }
}

#[test]
fn random_transactions_are_all_or_nothing_and_count_references_exactly() {
    let admin = Identity::new("ops", Role::Admin);
    let (mut failed, mut freed) = (0, 0);
    for seed in 0..40 {
        let (mut rng, mut story) = (StdRng::seed_from_u64(seed), Story::default());
        for _ in 0..400 {
            let before = story.state.clone();
            let count = rng.random_range(1..=4);
            let operations: Vec<_> =
                (0..count).map(|_| random_operation(&mut rng, before.next_block)).collect();
            if story.run(&operations).is_err() {
                failed += 1;
                assert_eq!(
                    Namespace { owners: before.owners.clone(), ..story.state.clone() },
                    before,
                    "seed {seed}: {operations:?}"
                );
            }
            let (state, mut filed, mut counts) = (&story.state, Vec::new(), BTreeMap::new());
            state
                .view(&admin)
                .doom(&state.root, &Path::root(), &mut |block| filed.push(*block))
                .unwrap();
            assert_eq!(
                state.root.usage().bytes,
                filed.iter().map(|block| block.bytes).sum::<u64>(),
                "seed {seed}"
            );
            assert!(
                state.writers.values().all(|open| state.content(&admin, open).is_ok()),
                "seed {seed}"
            );
            let leased = state.leases.values().flat_map(|lease| {
                lease.unfiled.iter().copied().chain(lease.pins.iter().flat_map(super::Pin::blocks))
            });
            for block in filed.iter().map(|block| block.id).chain(leased) {
                *counts.entry(block).or_insert(0) += 1;
            }
            assert!(
                state.blocks.iter().map(|(id, block)| (*id, block.references)).eq(counts.clone()),
                "seed {seed}"
            );
            assert_eq!(story.freed.len() + counts.len(), state.next_block.0 as usize - 1);
        }
        freed += story.freed.len();
    }
    assert!(failed > 1000 && freed > 50, "the test must reach both: {failed}, {freed}");
}
