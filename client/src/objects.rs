//! Object stores that speak S3.
//!
//! They have no transactions, so the namenode lends its own. A [`Hidden`] record names objects
//! that kerf's readers pass over: a job's new ones while it uploads them, and from its commit the
//! old ones, until they are deleted. The job also stamps each directory that it changes, by which
//! a reader knows to list it again.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use kerf_protocol::namenode::{Operation, Record};
use kerf_protocol::stored::Format;
use kerf_protocol::{Error, ErrorKind, Path, Result};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::buffered::BufWriter;
use object_store::client::SpawnedReqwestConnector;
use object_store::path::Path as Key;
use object_store::{
    ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use crate::{Client, DataFile, Glob, Uri};

/// Of the keys of [`Hidden`] records.
pub const HIDDEN_PREFIX: &str = "hidden/";
const REQUESTS_AT_ONCE: usize = 16;
const LISTINGS_MAX: usize = 20;
const PART_BYTES: usize = 16 << 20;

/// How to reach a store.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ObjectStoreSettings {
    endpoint: String,
    access_key: String,
    secret_key: String,
    region: Option<String>,
    /// Without any, all that no other store lists.
    #[serde(default)]
    buckets: Vec<String>,
}

pub(crate) struct Stores {
    settings: Vec<ObjectStoreSettings>,
    open: Mutex<HashMap<String, Arc<AmazonS3>>>,
    /// Outlives those of tasks, and so can keep connections.
    runtime: Handle,
}

/// Objects that kerf's readers pass over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hidden {
    /// The objects.
    pub uris: Vec<Uri>,
    /// Whether a commit replaced them. Until then, they are a job's uploads.
    pub are_replaced: bool,
    /// When the record was written.
    pub since_ms: u64,
}

impl Hidden {
    /// Of its record.
    pub const FORMAT: Format = Format { name: "hidden objects", magic: *b"khid", version: 1 };

    /// The key of the record whose version changes with the objects in a directory.
    pub fn stamp_key(directory: &Uri) -> String {
        format!("stamp/{}/", directory.to_string().trim_end_matches('/'))
    }

    /// Belongs in each transaction that hides or shows objects in the directory.
    pub fn stamp(directory: &Uri) -> Operation {
        Operation::PutRecord {
            key: Self::stamp_key(directory),
            value: Bytes::new(),
            private: false,
        }
    }

    /// All that the records among these hide.
    pub fn all_in(records: &[Record]) -> Result<HashSet<Uri>> {
        let own = records.iter().filter(|record| record.key.starts_with(HIDDEN_PREFIX));
        let all =
            own.map(|record| Self::FORMAT.decode(&record.value)).collect::<Result<Vec<Self>>>()?;
        Ok(all.into_iter().flat_map(|hidden| hidden.uris).collect())
    }
}

fn failure(uri: &Uri, error: object_store::Error) -> Error {
    use object_store::Error::{NotFound, Precondition};
    match error {
        NotFound { .. } => Error::no_such_path(uri),
        Precondition { .. } => {
            Error::invalid(format!("`{uri}' was replaced while it was read; run this again"))
        }
        // A listing has no kind of error for this.
        refusal if refusal.to_string().contains("403 Forbidden") => {
            Error::denied(format!("`{uri}': the object store refuses its configured keys"))
        }
        other => Error::new(
            ErrorKind::Io,
            format!("`{uri}': {}", other.to_string().lines().next().unwrap_or_default()),
        ),
    }
}

fn key(uri: &Uri) -> Result<Key> {
    Key::parse(uri.path.as_str()).map_err(Error::invalid)
}

impl Client {
    /// Makes URLs such as `s3://bucket/key` work.
    pub fn with_object_stores(self, settings: &[ObjectStoreSettings]) -> Self {
        Self {
            stores: Some(Arc::new(Stores {
                settings: settings.to_vec(),
                open: Mutex::default(),
                runtime: Handle::current(),
            })),
            ..self
        }
    }

    pub(crate) fn store(&self, uri: &Uri) -> Result<Arc<AmazonS3>> {
        let bucket = uri.bucket.clone().unwrap_or_default();
        let unknown = || {
            Error::invalid(format!(
                "`{uri}': no object store is configured for this bucket; add its endpoint and keys under `object_stores`"
            ))
        };
        let stores = self.stores.as_ref().ok_or_else(unknown)?;
        if !self.user().administers() {
            return Err(Error::denied("only administrators may use the keys of an object store"));
        } else if let Some(store) = stores.open.lock().get(&bucket) {
            return Ok(store.clone());
        }
        let all = stores.settings.iter();
        let settings = all
            .clone()
            .find(|store| store.buckets.contains(&bucket))
            .or(all.clone().find(|store| store.buckets.is_empty()))
            .ok_or_else(unknown)?;
        // A slow query reads one object for longer than any limit on a whole request.
        let options = ClientOptions::new()
            .with_allow_http(settings.endpoint.starts_with("http://"))
            .with_timeout_disabled();
        let store = AmazonS3Builder::new()
            .with_client_options(options)
            .with_endpoint(&settings.endpoint)
            .with_access_key_id(&settings.access_key)
            .with_secret_access_key(&settings.secret_key)
            .with_region(settings.region.as_deref().unwrap_or("us-east-1"))
            .with_bucket_name(&bucket)
            .with_retry(RetryConfig {
                max_retries: 4,
                retry_timeout: Duration::from_secs(30),
                ..Default::default()
            })
            .with_http_connector(SpawnedReqwestConnector::new(stores.runtime.clone()));
        let store = Arc::new(store.build().map_err(|error| failure(uri, error))?);
        Ok(stores.open.lock().entry(bucket).or_insert(store).clone())
    }

    /// The object of this name, or else all below it, by name. The hidden ones too.
    pub async fn all_objects(&self, uri: &Uri) -> Result<Vec<DataFile>> {
        let (store, key) = (self.store(uri)?, key(uri)?);
        let mut found: Vec<ObjectMeta> =
            store.list(Some(&key)).try_collect().await.map_err(|error| failure(uri, error))?;
        // Other programs mark a directory with an empty object of its name.
        let directories: HashSet<String> = found
            .iter()
            .flat_map(|object| {
                object
                    .location
                    .as_ref()
                    .match_indices('/')
                    .map(|(at, _)| object.location.as_ref()[..at].to_owned())
            })
            .collect();
        found.retain(|object| {
            object.size > 0
                || object.location != key && !directories.contains(object.location.as_ref())
        });
        if found.is_empty() && uri.path.parent().is_some() {
            match store.head(&key).await {
                Err(object_store::Error::NotFound { .. }) => {}
                object => found.push(object.map_err(|error| failure(uri, error))?),
            }
        }
        found.sort_by(|one, other| one.location.cmp(&other.location));
        let file = |object: ObjectMeta| {
            Ok(DataFile {
                uri: uri.with_path(format!("/{}", object.location).parse()?),
                bytes: object.size,
                blocks: Vec::new(),
                first_block_start: 0,
                tag: object.e_tag,
                modified_ms: object.last_modified.timestamp_millis() as u64,
            })
        };
        found.into_iter().map(file).collect()
    }

    /// As [`Client::all_objects`] for each, without the hidden ones, and as of one moment.
    pub async fn objects(&self, uris: &[Uri]) -> Result<Vec<Vec<DataFile>>> {
        let prefixes: Vec<_> =
            uris.iter().map(Hidden::stamp_key).chain([HIDDEN_PREFIX.to_owned()]).collect();
        let stamps = |records: &[Record]| {
            Vec::from_iter(
                records
                    .iter()
                    .filter(|record| !record.key.starts_with(HIDDEN_PREFIX))
                    .map(|record| record.version),
            )
        };
        for _ in (0..LISTINGS_MAX).filter(|_| !uris.is_empty()) {
            let before = self.records(prefixes.clone()).await?;
            let listings: Vec<_> = uris.iter().map(|uri| self.all_objects(uri)).collect();
            let mut listings: Vec<Vec<DataFile>> =
                stream::iter(listings).buffered(REQUESTS_AT_ONCE).try_collect().await?;
            let after = self.records(prefixes.clone()).await?;
            if stamps(&before) == stamps(&after) {
                let hidden = Hidden::all_in(&[before, after].concat())?;
                listings
                    .iter_mut()
                    .for_each(|listing| listing.retain(|object| !hidden.contains(&object.uri)));
                return Ok(listings);
            }
        }
        uris.first().map_or(Ok(Vec::new()), |uri| {
            Err(Error::unavailable(format!("`{uri}' changes faster than it can be listed")))
        })
    }

    /// The objects that a pattern matches, and those below the directories that it matches.
    pub async fn glob_objects(&self, pattern: &Uri) -> Result<Vec<DataFile>> {
        let mut plain =
            pattern.path.names().take_while(|name| !name.contains(['*', '?', '[', '{']));
        let top = pattern.with_path(plain.try_fold(Path::root(), |path, name| path.child(name))?);
        let globs = pattern
            .path
            .names()
            .skip(top.path.depth())
            .map(|name| Glob::new(name, false))
            .collect::<Result<Vec<_>>>()?;
        let mut objects = self.objects(std::slice::from_ref(&top)).await?.concat();
        objects.retain(|object| {
            let mut names = object.uri.path.names().skip(top.path.depth());
            globs.iter().all(|glob| names.next().is_some_and(|name| glob.matches(name)))
        });
        Ok(objects)
    }

    pub(crate) async fn get_object(
        self,
        file: DataFile,
        range: Range<u64>,
    ) -> Result<impl Stream<Item = Result<Bytes>>> {
        let options =
            GetOptions { if_match: file.tag, range: Some(range.into()), ..GetOptions::default() };
        let found = self
            .store(&file.uri)?
            .get_opts(&key(&file.uri)?, options)
            .await
            .map_err(|error| failure(&file.uri, error))?;
        Ok(found.into_stream().map_err(move |error| failure(&file.uri, error)))
    }

    /// The object appears whole or not at all, in the place of any of its name.
    pub async fn put_object(
        &self,
        uri: &Uri,
        source: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let mut writer = BufWriter::with_capacity(self.store(uri)?, key(uri)?, PART_BYTES)
            .with_max_concurrency(4);
        let copy = async {
            let mut source = pin!(source);
            while let Some(piece) = source.try_next().await? {
                writer.put(piece).await.map_err(|error| failure(uri, error))?;
            }
            Ok(())
        };
        if let Err(error) = copy.await {
            let _ = writer.abort().await;
            return Err(error);
        }
        writer
            .shutdown()
            .await
            .map_err(|error| error.downcast().map_or_else(Error::from, |error| failure(uri, error)))
    }

    /// Those that are missing are no error.
    pub async fn delete_objects(&self, uris: &[Uri]) -> Result<()> {
        for same_bucket in uris.chunk_by(|one, other| one.bucket == other.bucket) {
            let keys = same_bucket.iter().map(key).collect::<Result<Vec<_>>>()?;
            let mut outcomes =
                self.store(&same_bucket[0])?.delete_stream(stream::iter(keys).map(Ok).boxed());
            while let Some(outcome) = outcomes.next().await {
                if let Err(error) = outcome.map_err(|error| failure(&same_bucket[0], error))
                    && error.kind != ErrorKind::NotFound
                {
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}
