//! The compression of whole text files, which Hadoop knows by their names.

use std::io::Write;

use async_compression::tokio::bufread::{
    BzDecoder, GzipDecoder, XzDecoder, ZlibDecoder, ZstdDecoder,
};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use kerf_protocol::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::{ReaderStream, StreamReader};

const PIECE_BYTES: usize = 256 << 10;
/// Hadoop's reader has room for 256 KiB of a block, also where it grows.
const BLOCK_BYTES: usize = 200 << 10;
const BLOCK_BYTES_MAX: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Compression {
    Gzip,
    Bzip2,
    Zstd,
    Deflate,
    /// These two in Hadoop's own framing.
    Snappy,
    Lz4,
    Xz,
}

/// Each with its extension, and the start of its codec's name.
const NAMES: [(Compression, &str, &str); 7] = [
    (Compression::Gzip, "gz", "gzip"),
    (Compression::Bzip2, "bz2", "bzip2"),
    (Compression::Zstd, "zst", "zst"),
    (Compression::Deflate, "deflate", "def"),
    (Compression::Snappy, "snappy", "snappy"),
    (Compression::Lz4, "lz4", "lz4"),
    (Compression::Xz, "xz", "xz"),
];

impl Compression {
    pub fn of_file(name: &str) -> Result<Option<Self>> {
        match name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase()).as_deref()
        {
            Some(kind @ ("zip" | "lzo" | "lzo_deflate" | "7z" | "tgz" | "avro")) => {
                Err(Error::invalid(format!(
                    "kerf does not unpack .{kind} files; unpack it first, since kerf compresses what it stores"
                )))
            }
            extension => Ok(NAMES
                .iter()
                .find(|(_, known, _)| Some(*known) == extension)
                .map(|(codec, ..)| *codec)),
        }
    }

    /// By a Hadoop class such as `org.apache.hadoop.io.compress.GzipCodec`, or a short name.
    pub fn of_codec(class: &str) -> Result<Self> {
        let name = class.rsplit('.').next().unwrap_or(class).to_ascii_lowercase();
        let known = NAMES
            .iter()
            .find(|(codec, _, start)| name.starts_with(start) && *codec != Self::Xz)
            .map(|(codec, ..)| *codec);
        known.ok_or_else(|| Error::invalid(format!("the codec {class} is not supported; use GzipCodec, BZip2Codec, ZStandardCodec, SnappyCodec or Lz4Codec")))
    }

    pub fn extension(self) -> &'static str {
        NAMES[self as usize].1
    }

    /// Such pieces, one after another, are a file.
    pub fn pack(self, plain: &[u8]) -> std::io::Result<Vec<u8>> {
        macro_rules! whole {
            ($encoder:path) => {{
                let mut encoder = $encoder(Vec::new(), Default::default());
                encoder.write_all(plain).and_then(|()| encoder.finish())
            }};
        }
        match self {
            Self::Gzip => whole!(flate2::write::GzEncoder::new),
            Self::Deflate => whole!(flate2::write::ZlibEncoder::new),
            Self::Bzip2 => whole!(bzip2::write::BzEncoder::new),
            Self::Zstd => zstd::bulk::compress(plain, 0),
            Self::Xz => Err(std::io::ErrorKind::Unsupported.into()),
            Self::Snappy | Self::Lz4 => {
                plain.chunks(BLOCK_BYTES).try_fold(Vec::new(), |mut out, block| {
                    let packed = if self == Self::Lz4 {
                        lz4::block::compress(block, None, false)?
                    } else {
                        snap::raw::Encoder::new().compress_vec(block)?
                    };
                    out.extend(
                        [block.len(), packed.len()]
                            .into_iter()
                            .flat_map(|length| (length as u32).to_be_bytes())
                            .chain(packed),
                    );
                    Ok(out)
                })
            }
        }
    }

    pub fn unpack(
        self,
        packed: BoxStream<'static, Result<Bytes>>,
    ) -> BoxStream<'static, Result<Bytes>> {
        let source = StreamReader::new(packed.map_err(std::io::Error::other));
        macro_rules! all_members {
            ($decoder:ident) => {{
                let mut decoder = $decoder::new(source);
                decoder.multiple_members(true);
                ReaderStream::with_capacity(decoder, PIECE_BYTES).boxed()
            }};
        }
        let plain = match self {
            Self::Gzip => all_members!(GzipDecoder),
            Self::Bzip2 => all_members!(BzDecoder),
            Self::Zstd => all_members!(ZstdDecoder),
            Self::Deflate => all_members!(ZlibDecoder),
            Self::Xz => all_members!(XzDecoder),
            Self::Snappy | Self::Lz4 => {
                stream::try_unfold((source, 0), move |(mut source, mut left)| async move {
                    Ok(self
                        .next_chunk(&mut source, &mut left)
                        .await?
                        .map(|chunk| (chunk, (source, left))))
                })
                .boxed()
            }
        };
        let failure = move |error: std::io::Error| {
            error.downcast().unwrap_or_else(|error| {
                Error::invalid(format!(
                    "it does not unpack as .{} ({error}); is it cut short, or misnamed?",
                    self.extension()
                ))
            })
        };
        plain.map_err(failure).boxed()
    }

    /// A block has its plain length, and then chunks with their packed lengths. `left` is what
    /// the current block still holds.
    async fn next_chunk(
        self,
        source: &mut (impl AsyncBufRead + Unpin),
        left: &mut usize,
    ) -> std::io::Result<Option<Bytes>> {
        while *left == 0 {
            if source.fill_buf().await?.is_empty() {
                return Ok(None);
            }
            *left = source.read_u32().await? as usize;
        }
        let (misfit, length) = (
            || std::io::Error::other("it is not in Hadoop's blocks"),
            source.read_u32().await? as usize,
        );
        if length.max(*left) > BLOCK_BYTES_MAX {
            return Err(misfit());
        }
        let mut packed = vec![0; length];
        source.read_exact(&mut packed).await?;
        let plain = match self {
            Self::Lz4 => lz4::block::decompress(&packed, Some(*left as i32))?,
            _ if snap::raw::decompress_len(&packed)? > *left => return Err(misfit()),
            _ => snap::raw::Decoder::new().decompress_vec(&packed)?,
        };
        *left -= plain.len();
        Ok(Some(plain.into()))
    }
}
