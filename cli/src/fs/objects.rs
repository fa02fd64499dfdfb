//! The commands whose paths are in an object store. A directory there is the objects below it.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use kerf_client::{DataFile, HIDDEN_PREFIX, Hidden, Uri};
use kerf_protocol::namenode::Status;
use kerf_protocol::{Error, Result};

use super::Shell;
use super::download::Draft;
use super::upload::{Item, local_items, local_path, remove_sources};
use crate::terminal::{Progress, emit, emit_line, tell};

const UPLOADS_AT_ONCE: usize = 4;

/// What an operand matched: an object, or a directory with all below it.
struct Found {
    top: Uri,
    objects: Vec<DataFile>,
}

impl Found {
    /// Each group of the objects that agree in their first `depth` names.
    fn grouped(objects: Vec<DataFile>, depth: usize) -> Vec<Self> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for object in objects {
            let top = std::iter::successors(Some(object.uri.path.clone()), |path| path.parent())
                .find(|path| path.depth() <= depth);
            groups
                .entry(object.uri.with_path(top.unwrap_or(object.uri.path.clone())))
                .or_default()
                .push(object);
        }
        groups.into_iter().map(|(top, objects)| Self { top, objects }).collect()
    }

    fn is_directory(&self) -> bool {
        self.objects.iter().all(|object| object.uri != self.top)
    }

    fn bytes(&self) -> u64 {
        self.objects.iter().map(|object| object.bytes).sum()
    }

    fn uris(&self) -> Vec<Uri> {
        self.objects.iter().map(|object| object.uri.clone()).collect()
    }
}

impl Shell {
    pub(super) async fn on_objects(&self) -> Result<()> {
        let (sources, target) = self.sources_and_target();
        match self.call.command {
            "put" | "moveFromLocal" | "cp" | "mv" => {
                return self.copy_objects(sources, target).await;
            }
            // A directory appears with its first object.
            "mkdir" => {
                return self
                    .call
                    .operands
                    .iter()
                    .try_for_each(|operand| self.bucket_path(operand).map(drop));
            }
            _ => {}
        }
        for operand in if self.call.command == "get" { sources } else { &self.call.operands } {
            let found = self.find_objects(operand).await;
            if self.call.command == "test" || self.call.command == "rm" && self.has("f") {
                let statuses: Vec<_> =
                    found.iter().flatten().map(|found| self.status_of(found)).collect();
                if self.call.command == "test" {
                    return self.test_on(found.map(|_| statuses));
                } else if found
                    .as_ref()
                    .is_err_and(|error| error.kind == kerf_protocol::ErrorKind::NotFound)
                {
                    continue;
                }
            }
            for found in self.tolerate(found)?.unwrap_or_default() {
                self.tolerate(self.on_found(operand, found, target).await)?;
            }
        }
        Ok(())
    }

    fn bucket_path(&self, operand: &str) -> Result<Uri> {
        Some(self.client.locate(operand, None)?).filter(|uri| uri.bucket.is_some()).ok_or_else(
            || {
                Error::invalid(format!(
                    "`{operand}': name either objects or files of the cluster, not both"
                ))
            },
        )
    }

    async fn find_objects(&self, operand: &str) -> Result<Vec<Found>> {
        let pattern = self.bucket_path(operand)?;
        let found = Found::grouped(self.client.glob_objects(&pattern).await?, pattern.path.depth());
        if found.is_empty() && pattern.path.depth() > 0 {
            Err(Error::no_such_path(operand))
        } else {
            Ok(found)
        }
    }

    fn status_of(&self, found: &Found) -> Status {
        let (is_directory, user) = (found.is_directory(), self.client.user().name.clone());
        Status {
            path: found.top.path.clone(),
            is_directory,
            bytes: if is_directory { 0 } else { found.bytes() },
            replication: 1,
            owner: user.clone(),
            group: user,
            mode: if is_directory { 0o777 } else { 0o666 },
            modified_ms: found
                .objects
                .iter()
                .map(|object| object.modified_ms)
                .max()
                .unwrap_or_default(),
        }
    }

    async fn on_found(&self, operand: &str, found: Found, target: &str) -> Result<()> {
        let shown = self.shown(operand, &found.top.path);
        match self.call.command {
            "ls" | "du" => {
                let depth = match () {
                    () if self.has("d") || self.has("s") => 0,
                    () if self.has("R") => kerf_protocol::Path::DEPTH_MAX,
                    () => 1,
                };
                let counts = found.is_directory()
                    && depth == 1
                    && self.call.command == "ls"
                    && !self.has("C");
                let entries = Found::grouped(found.objects, found.top.path.depth() + depth);
                let mut out =
                    if counts { format!("Found {} items\n", entries.len()) } else { String::new() };
                for entry in entries {
                    match self.call.command {
                        "ls" => self.describe(operand, &self.status_of(&entry), &mut out),
                        _ => {
                            out += &format!(
                                "{0}  {0}  {1}\n",
                                self.size(entry.bytes()),
                                self.shown(operand, &entry.top.path)
                            )
                        }
                    }
                }
                emit(out.as_bytes())
            }
            "cat" | "text" | "rm" if found.is_directory() && !self.has("r") && !self.has("R") => {
                Err(Error::is_directory(shown))
            }
            "cat" => {
                self.client
                    .read_data(&found.objects[0], 0..u64::MAX)
                    .try_for_each(async |piece| emit(&piece))
                    .await
            }
            "text" => self.text(&found.objects[0]).await,
            "rm" if found.top.path.depth() == 0 => {
                Err(Error::invalid(format!("`{shown}' is a whole bucket; name a directory in it")))
            }
            "rm" => {
                self.client.delete_objects(&found.uris()).await?;
                if !self.has("skipTrash") {
                    tell(format!("an object store has no trash, so {shown} is gone for good"));
                }
                emit_line(format!("Deleted {shown}"))
            }
            "get" => {
                let (top, progress) = (local_path(target), Progress::new("get", found.bytes()));
                let top =
                    if top.is_dir() { top.join(found.top.path.name()) } else { top.to_owned() };
                for object in &found.objects {
                    let to = object
                        .uri
                        .path
                        .names()
                        .skip(found.top.path.depth())
                        .fold(top.clone(), |path, name| path.join(name));
                    to.parent()
                        .filter(|_| found.is_directory())
                        .map(std::fs::create_dir_all)
                        .transpose()?;
                    let (mut draft, mut pieces) = (
                        Draft::new(to, self.has("f"))?,
                        self.client.read_data(object, 0..u64::MAX),
                    );
                    while let Some(piece) = pieces.try_next().await? {
                        draft.write(&piece, &progress)?;
                    }
                    draft.finish()?;
                }
                Ok(())
            }
            _ => Err(Error::invalid(
                "on an object store there are only cat, cp, du, get, ls, mkdir, mv, put, rm, test and text",
            )),
        }
    }

    async fn copy_objects(&self, sources: &[String], target: &str) -> Result<()> {
        let to = self.client.locate(target, None)?;
        let (is_local, moves) = (
            matches!(self.call.command, "put" | "moveFromLocal"),
            matches!(self.call.command, "mv" | "moveFromLocal"),
        );
        let is_directory = match to.in_cluster() {
            Some(_) => self.target(target, sources.len()).await?.1,
            None => {
                target.ends_with('/')
                    || sources.len() > 1
                    || to.path.depth() == 0
                    || self.client.all_objects(&to).await?.iter().any(|object| object.uri != to)
            }
        };
        let place = |top: &Uri, matches: usize| {
            let place =
                if is_directory || matches > 1 { to.child(top.path.name())? } else { to.clone() };
            if place.is_within(top) {
                Err(Error::invalid(format!("`{top}' cannot be copied onto or into itself")))
            } else {
                Ok(place.path)
            }
        };
        for source in sources {
            if is_local {
                let items = local_items(source, &to.path, is_directory)?;
                self.store_at(&to, &items).await?;
                if moves && source != super::upload::STANDARD_INPUT {
                    remove_sources(&items)?;
                }
            } else if Uri::names_object(source) {
                let all = self.find_objects(source).await?;
                for found in &all {
                    self.store_at(
                        &to,
                        &Item::of_objects(
                            &found.objects,
                            &found.top.path,
                            &place(&found.top, all.len())?,
                        )?,
                    )
                    .await?;
                    self.client
                        .delete_objects(&if moves { found.uris() } else { Vec::new() })
                        .await?;
                }
            } else {
                let all = self.glob(source).await?;
                for top in &all {
                    self.store_at(
                        &to,
                        &self
                            .cluster_items(
                                top.clone(),
                                &place(&top.path.clone().into(), all.len())?,
                            )
                            .await?,
                    )
                    .await?;
                    if moves {
                        self.client.trash(&top.path).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Each object appears whole, but not all at once.
    async fn store_at(&self, store: &Uri, items: &[Item]) -> Result<()> {
        if store.bucket.is_none() {
            return self.commit(items).await;
        }
        let hidden = Hidden::all_in(&self.client.records(vec![HIDDEN_PREFIX.to_owned()]).await?)?;
        let old = self.client.all_objects(&store.with_path(items[0].to.clone())).await?;
        let files = items
            .iter()
            .filter(|item| !item.is_directory())
            .map(|item| (store.with_path(item.to.clone()), item));
        for (uri, _) in files.clone() {
            if hidden.contains(&uri) {
                return Err(Error::invalid(format!(
                    "`{uri}' is about to be deleted by a job; choose another name, or try again later"
                )));
            } else if !self.has("f") && old.iter().any(|object| object.uri == uri) {
                return Err(Error::path_exists(uri));
            }
        }
        let upload = async |(uri, item): (Uri, &Item)| {
            self.client.put_object(&uri, self.open(item).await?).await
        };
        stream::iter(files).map(upload).buffer_unordered(UPLOADS_AT_ONCE).try_collect().await
    }
}
