//! Messages on a byte stream: a length of four bytes, then the value in postcard.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Error, Result};

/// The most that a node takes from a user in one message.
pub const USER_MESSAGE_BYTES_MAX: usize = 64 << 20;
/// The most that anyone takes from a node. A namenode's snapshot is one message.
pub const NODE_MESSAGE_BYTES_MAX: usize = u32::MAX as usize;

pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    encode_after(Vec::new(), value)
}

pub(crate) fn encode_after<T: Serialize>(prefix: Vec<u8>, value: &T) -> Vec<u8> {
    postcard::to_extend(value, prefix).expect("kerf's types hold nothing that postcard refuses")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::corrupt(format!("bad message: {error}")))
}

pub async fn send<T: Serialize>(to: &mut (impl AsyncWrite + Unpin), message: &T) -> Result<()> {
    let mut bytes = encode_after(vec![0; 4], message);
    let length = u32::try_from(bytes.len() - 4)
        .map_err(|_| Error::invalid("a message may have at most 4 GiB"))?;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    to.write_all(&bytes).await.map_err(link_error)?;
    to.flush().await.map_err(link_error)
}

/// Dropping the future halfway loses the stream's place: use the stream no more after that.
pub async fn receive<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
    bytes_max: usize,
) -> Result<T> {
    let length = from.read_u32_le().await.map_err(link_error)? as usize;
    if length > bytes_max {
        return Err(Error::invalid(format!(
            "a message of {length} bytes is over the limit of {bytes_max}"
        )));
    }
    // Memory follows the bytes that arrive, not the length that was claimed.
    let mut bytes = Vec::with_capacity(length.min(1 << 20));
    from.take(length as u64).read_to_end(&mut bytes).await.map_err(link_error)?;
    if bytes.len() < length {
        return Err(link_error(std::io::ErrorKind::UnexpectedEof.into()));
    }
    decode(&bytes)
}

/// Gives up on a peer that takes longer than `patience`.
pub async fn within<T>(patience: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Error::unavailable(format!("no answer within {patience:?}"));
    tokio::time::timeout(patience, work).await.map_err(silent)?
}

pub(crate) fn link_error(error: std::io::Error) -> Error {
    match error.kind() {
        std::io::ErrorKind::UnexpectedEof => Error::unavailable("the connection was closed"),
        _ => Error::unavailable(error),
    }
}
