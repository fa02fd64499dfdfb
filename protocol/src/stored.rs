//! The envelope of every stored value, and the one way in which a small file reaches the disk.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result, wire};

/// A kind of stored value: four bytes of magic, a version byte, the value, and a CRC32 of those.
pub struct Format {
    pub name: &'static str,
    pub magic: [u8; 4],
    pub version: u8,
}

impl Format {
    pub fn encode<T: Serialize>(&self, value: &T) -> Vec<u8> {
        let mut bytes = wire::encode_after([&self.magic[..], &[self.version]].concat(), value);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        let damaged = || Error::corrupt(format!("a stored {} is damaged", self.name));
        let (covered, checksum) = bytes.split_last_chunk().ok_or_else(damaged)?;
        if crc32fast::hash(covered) != u32::from_le_bytes(*checksum) {
            return Err(damaged());
        }
        match covered.strip_prefix(&self.magic).and_then(<[u8]>::split_first) {
            Some((version, value)) if *version == self.version => {
                wire::decode(value).map_err(|_| damaged())
            }
            Some((version, _)) => Err(Error::invalid(format!(
                "a stored {} has version {version} and this kerf reads version {}; upgrade kerf",
                self.name, self.version
            ))),
            None => Err(damaged()),
        }
    }
}

/// Replaces the file at `path`, for its owner's eyes only. A power cut leaves the old or the new.
pub fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_added_extension("new");
    let write = || {
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(bytes)?;
        publish(&file, &draft, path)
    };
    write().map_err(|error| error.about(path.display()))
}

/// Syncs `file`, which is open at `draft`, and gives it its final name.
pub fn publish(file: &File, draft: &Path, path: &Path) -> Result<()> {
    file.sync_data()?;
    std::fs::rename(draft, path)?;
    sync_parent(path)
}

/// Makes a directory that only its owner can enter, and any that are missing above it.
pub fn create_directory(path: &Path) -> Result<()> {
    let missing: Vec<&Path> = path.ancestors().take_while(|path| !path.exists()).collect();
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.map_err(|error| Error::from(error).about(path.display()))?;
    missing.into_iter().try_for_each(sync_parent)
}

/// A name lives in its directory: without this sync, a power cut can undo its creation.
pub fn sync_parent(path: &Path) -> Result<()> {
    if let Some(parent) = std::path::absolute(path)?.parent() {
        File::open(parent)?.sync_all()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTE: Format = Format { name: "note", magic: *b"note", version: 1 };

    #[test]
    fn damage_and_newer_versions_are_told_apart() {
        let bytes = NOTE.encode(&"hello");
        assert_eq!(NOTE.decode::<String>(&bytes).unwrap(), "hello");
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1;
            let error = NOTE.decode::<String>(&damaged).unwrap_err();
            assert_eq!(error.message, "a stored note is damaged");
        }
        let newer = Format { version: 2, ..NOTE }.encode(&"hello");
        assert!(NOTE.decode::<String>(&newer).unwrap_err().message.contains("upgrade kerf"));
    }
}
