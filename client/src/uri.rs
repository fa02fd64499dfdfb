use std::fmt;

use kerf_protocol::{Error, Path, Result};
use serde::{Deserialize, Serialize};

use crate::Client;

const OBJECT_SCHEMES: [&str; 4] = ["s3", "s3a", "s3n", "bos"];

/// A path in the cluster, or in a bucket of an object store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Uri {
    /// `None` for the cluster.
    pub bucket: Option<String>,
    /// In a bucket, the key with a slash before it.
    pub path: Path,
}

impl Uri {
    /// Whether the text starts with `s3://` or one of its kin.
    pub fn names_object(text: &str) -> bool {
        text.split_once("://").is_some_and(|(scheme, _)| OBJECT_SCHEMES.contains(&scheme))
    }

    /// The same store, and another path.
    pub fn with_path(&self, path: Path) -> Self {
        Self { bucket: self.bucket.clone(), path }
    }

    /// One name further down.
    pub fn child(&self, name: &str) -> Result<Self> {
        Ok(self.with_path(self.path.child(name)?))
    }

    /// Whether this is `ancestor` or lies below it.
    pub fn is_within(&self, ancestor: &Self) -> bool {
        self.bucket == ancestor.bucket && self.path.is_within(&ancestor.path)
    }

    /// The path, if it is in the cluster.
    pub fn in_cluster(&self) -> Option<&Path> {
        self.bucket.is_none().then_some(&self.path)
    }
}

impl From<Path> for Uri {
    fn from(path: Path) -> Self {
        Self { bucket: None, path }
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.bucket.iter().try_for_each(|bucket| write!(f, "s3://{bucket}"))?;
        self.path.fmt(f)
    }
}

impl Client {
    /// As [`Client::resolve`], and also for an object's URL. A relative path starts at `base`.
    pub fn locate(&self, text: &str, base: Option<&Uri>) -> Result<Uri> {
        let Some((_, rest)) = text.split_once("://").filter(|_| Uri::names_object(text)) else {
            return match (base, self.without_authority(text)) {
                (Some(base), relative) if !relative.starts_with('/') => {
                    Ok(base.with_path(base.path.resolve(relative)?))
                }
                _ => Ok(self.resolve(text)?.into()),
            };
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty()
            || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        {
            return Err(Error::invalid(
                "an object's URL is s3://BUCKET/KEY; its keys belong under `object_stores` in the cluster's configuration",
            ));
        }
        let uri = Uri { bucket: Some(bucket.to_owned()), path: format!("/{key}").parse()? };
        self.store(&uri).map(|_| uri)
    }
}
