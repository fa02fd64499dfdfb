//! Turns a plan's changes into one transaction. Files that cross between the cluster and an
//! object store are copied first, unseen.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use kerf_client::{Client, DataFile, HIDDEN_PREFIX, Hidden, Lease, Uri, WriteOptions};
use kerf_protocol::job::JobId;
use kerf_protocol::namenode::{Content, Operation};
use kerf_protocol::{Error, ErrorKind, LeaseId, Result, now_ms};

use super::Plan;
use crate::write::Written;

const COPIES_AT_ONCE: usize = 4;

#[derive(Clone)]
pub(super) enum Change {
    /// To records, or to paths of the cluster.
    Cluster(Operation),
    MakeDirectory(Uri),
    /// Takes away all that a directory holds.
    Clear(Uri),
    /// With `purge`, past the trash.
    Remove {
        uri: Uri,
        purge: bool,
    },
    ExpectEmpty(Uri),
    /// A name that is taken gets `_copy_N` before its extension.
    Add {
        directory: Uri,
        name: String,
        source: Source,
    },
}

#[derive(Clone)]
pub(super) enum Source {
    Blocks(LeaseId, Content),
    /// It leaves its place.
    Moved(DataFile),
}

impl From<Operation> for Change {
    fn from(operation: Operation) -> Self {
        Self::Cluster(operation)
    }
}

pub struct Commit {
    pub operations: Vec<Operation>,
    /// Whether objects are left to delete once it is made.
    pub replaces_objects: bool,
    /// Keeps the copies until then.
    pub lease: Option<Lease>,
}

struct Builder<'a> {
    client: &'a Client,
    operations: Vec<Operation>,
    /// The names in each directory that gets files.
    taken: HashMap<Uri, HashSet<String>>,
    /// Directories of objects, with the version of their stamp from before they were listed.
    stamps: HashMap<Uri, Option<u64>>,
    replaced: Vec<Uri>,
    uploads: Vec<(Uri, DataFile)>,
    downloads: Vec<(Uri, DataFile)>,
}

impl Change {
    /// `None` where it takes more than the change itself.
    fn in_cluster(&self) -> Option<Vec<Operation>> {
        let make = |uri: &Uri| {
            Some(Operation::MakeDirectory { path: uri.in_cluster()?.clone(), parents: true })
        };
        Some(match self {
            Self::Cluster(operation) => vec![operation.clone()],
            Self::MakeDirectory(uri) => Vec::from_iter(make(uri)),
            Self::Clear(uri) => vec![make(uri)?, Operation::Clear(uri.path.clone())],
            Self::Remove { uri, purge: false } => {
                vec![Operation::Trash { path: uri.in_cluster()?.clone(), missing_ok: true }]
            }
            Self::Remove { uri, purge: true } => vec![Operation::Delete {
                path: uri.in_cluster()?.clone(),
                recursive: true,
                missing_ok: true,
            }],
            Self::ExpectEmpty(uri) => vec![
                make(uri)?,
                Operation::Delete { path: uri.path.clone(), recursive: false, missing_ok: false },
                make(uri)?,
            ],
            Self::Add { .. } => return None,
        })
    }
}

impl Plan {
    /// As much of the commit as is known before the work.
    pub fn rehearsal(&self) -> Vec<Operation> {
        self.changes.iter().filter_map(Change::in_cluster).flatten().collect()
    }

    /// Whether the commit gives files names that another could take first.
    pub fn chooses_names(&self) -> bool {
        self.changes.iter().any(|change| matches!(change, Change::Add { .. }))
    }

    /// The operations that give the job its effect. `lease` holds what it has `written`.
    pub async fn commit(
        &self,
        client: &Client,
        job: JobId,
        lease: LeaseId,
        written: Vec<Written>,
    ) -> Result<Commit> {
        let changes =
            [self.changes.clone(), self.filed(client, job, lease, written).await?].concat();
        let mut builder = Builder {
            client,
            operations: Vec::new(),
            taken: HashMap::new(),
            stamps: HashMap::new(),
            replaced: Vec::new(),
            uploads: Vec::new(),
            downloads: Vec::new(),
        };
        for change in changes {
            builder.add(change, self.chooses_names()).await?;
        }
        builder.finish(job).await
    }
}

impl Builder<'_> {
    /// Without `may_clash`, a name in the cluster is new unless its directory was cleared.
    async fn add(&mut self, change: Change, may_clash: bool) -> Result<()> {
        if let Some(operations) = change.in_cluster() {
            if let Change::Clear(uri) = change {
                self.taken.insert(uri, HashSet::new());
            }
            self.operations.extend(operations);
            return Ok(());
        }
        match change {
            Change::Clear(uri) | Change::Remove { uri, .. } if uri.path.parent().is_none() => {
                return Err(Error::invalid(format!(
                    "`{uri}' is a whole bucket, and cannot be overwritten; name a directory in it"
                )));
            }
            Change::Clear(uri) | Change::Remove { uri, .. } => {
                let old = self.visible(&uri).await?;
                self.replaced.extend(old.into_iter().map(|object| object.uri));
            }
            Change::ExpectEmpty(uri) if !self.visible(&uri).await?.is_empty() => {
                return Err(Error::not_empty(uri));
            }
            Change::Add { directory, name, source } => {
                let to = self.free_name(&directory, &name, may_clash).await?;
                match (source, to.in_cluster().cloned()) {
                    (Source::Blocks(lease, content), Some(path)) => self
                        .operations
                        .push(Operation::CreateFile { path, lease, content, overwrite: false }),
                    (Source::Blocks(_, content), None) => {
                        self.uploads.push((to, DataFile::unfiled(&content)))
                    }
                    (Source::Moved(file), Some(to)) if file.uri.bucket.is_none() => {
                        self.operations.push(Operation::Rename { from: file.uri.path, to })
                    }
                    (Source::Moved(file), path) => {
                        match file.uri.in_cluster() {
                            Some(from) => self
                                .operations
                                .push(Operation::Trash { path: from.clone(), missing_ok: false }),
                            None => self.replaced.push(file.uri.clone()),
                        }
                        if path.is_some() {
                            self.downloads.push((to, file))
                        } else {
                            self.uploads.push((to, file))
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The commit will fail if the objects have changed by then.
    async fn visible(&mut self, directory: &Uri) -> Result<Vec<DataFile>> {
        self.note_stamp(directory).await?;
        Ok(self.client.objects(std::slice::from_ref(directory)).await?.concat())
    }

    async fn note_stamp(&mut self, directory: &Uri) -> Result<()> {
        if !self.stamps.contains_key(directory) {
            let stamp = self.client.record(&Hidden::stamp_key(directory)).await?;
            self.stamps.insert(directory.clone(), stamp.map(|stamp| stamp.version));
        }
        Ok(())
    }

    /// An old object keeps its name until it is deleted, and so does one that is still on its way.
    async fn free_name(&mut self, directory: &Uri, name: &str, may_clash: bool) -> Result<Uri> {
        if !self.taken.contains_key(directory) {
            let mut taken: Vec<Uri> = Vec::new();
            if directory.bucket.is_some() {
                self.note_stamp(directory).await?;
                taken.extend(
                    Hidden::all_in(&self.client.records(vec![HIDDEN_PREFIX.to_owned()]).await?)?
                        .into_iter()
                        .filter(|uri| uri.is_within(directory)),
                );
                taken.extend(
                    self.client.all_objects(directory).await?.into_iter().map(|object| object.uri),
                );
            } else if may_clash && self.client.find(&directory.path).await?.is_some() {
                taken.extend(
                    self.client
                        .list(&directory.path)
                        .await?
                        .into_iter()
                        .map(|entry| entry.path.into()),
                );
            }
            self.taken.insert(
                directory.clone(),
                taken.iter().map(|uri| uri.path.name().to_owned()).collect(),
            );
        }
        let taken = self.taken.entry(directory.clone()).or_default();
        let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
        let mut names = [name.to_owned()]
            .into_iter()
            .chain((1u64..).map(|copy| format!("{stem}_copy_{copy}{extension}")));
        directory.child(&names.find(|name| taken.insert(name.clone())).unwrap_or_default())
    }

    async fn finish(mut self, job: JobId) -> Result<Commit> {
        let client = self.client;
        let parents = |uris: &[Uri]| {
            BTreeSet::from_iter(
                uris.iter().filter_map(|uri| Some(uri.with_path(uri.path.parent()?))),
            )
        };
        let hide = |key: &str, uris: Vec<Uri>, are_replaced| {
            let value =
                Hidden::FORMAT.encode(&Hidden { uris, are_replaced, since_ms: now_ms() }).into();
            Operation::PutRecord { key: key.to_owned(), value, private: false }
        };
        let expectations = |stamps: &HashMap<Uri, Option<u64>>| {
            Vec::from_iter(stamps.iter().map(|(uri, version)| Operation::ExpectRecord {
                key: Hidden::stamp_key(uri),
                version: *version,
            }))
        };
        let (key, new) = (
            format!("{HIDDEN_PREFIX}{job}/{:x}", rand::random::<u64>()),
            Vec::from_iter(self.uploads.iter().map(|(to, _)| to.clone())),
        );
        let mut changed = parents(&new);
        if !new.is_empty() {
            let stamps = changed.iter().map(Hidden::stamp);
            let version = client
                .transact(
                    expectations(&self.stamps)
                        .into_iter()
                        .chain(stamps)
                        .chain([hide(&key, new, false)])
                        .collect(),
                )
                .await?
                .version;
            self.stamps.extend(changed.iter().map(|directory| (directory.clone(), Some(version))));
            let copies: Vec<_> = self
                .uploads
                .iter()
                .map(|(to, file)| client.put_object(to, client.read_data(file, 0..u64::MAX)))
                .collect();
            stream::iter(copies).buffer_unordered(COPIES_AT_ONCE).try_collect::<()>().await?;
            self.operations.push(Operation::DeleteRecord(key.clone()));
        }
        let lease = if self.downloads.is_empty() { None } else { Some(client.open_lease().await?) };
        for (to, file) in &self.downloads {
            let lease = lease.as_ref().map(Lease::id).unwrap_or_default();
            let content = client
                .write_blocks(lease, client.read_data(file, 0..u64::MAX), WriteOptions::default())
                .await?;
            self.operations.push(Operation::CreateFile {
                path: to.path.clone(),
                lease,
                content,
                overwrite: false,
            });
        }
        self.operations.extend(lease.as_ref().map(|lease| Operation::ReleaseLease(lease.id())));

        let replaces_objects = !self.replaced.is_empty();
        changed.extend(parents(&self.replaced));
        if replaces_objects {
            self.operations.extend(expectations(&self.stamps));
            self.operations.push(hide(&key, self.replaced, true));
        }
        self.operations.extend(changed.iter().map(Hidden::stamp));
        Ok(Commit { operations: self.operations, replaces_objects, lease })
    }
}

impl Commit {
    /// A name that another job took first calls for another try.
    pub fn retry_clash(error: Error) -> Error {
        if error.kind == ErrorKind::Exists {
            Error { kind: ErrorKind::Conflict, ..error }
        } else {
            error
        }
    }
}
