//! Encodes an ORC file: its stripes, their compression, and its tail. The library's own writer
//! has no decimals and no nested types.

use std::io::Write;

use datafusion::arrow::array::ArrayRef;
use kerf_protocol::Result;
use orc_rust::proto::{self, CompressionKind};
use prost_orc::Message;

use super::files::{Encoder, Packing};
use super::orc_columns::OrcColumn;
use crate::catalog::TableColumn;
use crate::compression::Compression;

const MAGIC: &str = "ORC";
const CHUNK_BYTES: usize = 256 << 10;
/// Tells readers that the statistics are free of the faults of earlier writers.
const WRITER_VERSION: u32 = 6;

pub struct OrcEncoder {
    stripe_bytes: usize,
    /// The row is column 0, and each column comes before its parts.
    columns: Vec<OrcColumn>,
    compression: CompressionKind,
    footer: proto::Footer,
    stripe_statistics: Vec<proto::StripeStatistics>,
    rows: u64,
    bytes_written: u64,
}

impl OrcEncoder {
    pub fn new(columns: &[TableColumn], packing: Packing, stripe_bytes: usize) -> Self {
        let compression = match packing {
            None => CompressionKind::None,
            Some(Compression::Snappy) => CompressionKind::Snappy,
            Some(Compression::Zstd) => CompressionKind::Zstd,
            Some(Compression::Lz4) => CompressionKind::Lz4,
            Some(_) => CompressionKind::Zlib,
        };
        let row = kerf_scan::Type::Struct(
            columns.iter().map(|column| (column.name.clone(), column.kind.clone())).collect(),
        );
        let mut columns = Vec::new();
        OrcColumn::lay_out(&row, &mut columns);
        Self {
            stripe_bytes,
            columns,
            compression,
            footer: Default::default(),
            stripe_statistics: Vec::new(),
            rows: 0,
            bytes_written: 0,
        }
    }

    /// Appends a stream in chunks, and returns the length that it took.
    fn pack(&self, plain: &[u8], out: &mut Vec<u8>) -> Result<u64> {
        let start = out.len();
        for chunk in plain.chunks(CHUNK_BYTES) {
            let packed = match self.compression {
                CompressionKind::None => {
                    out.extend(chunk);
                    continue;
                }
                CompressionKind::Snappy => {
                    snap::raw::Encoder::new().compress_vec(chunk).map_err(std::io::Error::from)?
                }
                CompressionKind::Zstd => zstd::bulk::compress(chunk, 0)?,
                CompressionKind::Lz4 => lz4::block::compress(chunk, None, false)?,
                _ => {
                    let mut encoder =
                        flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::new(2));
                    encoder.write_all(chunk).and_then(|()| encoder.finish())?
                }
            };
            let (body, is_plain) =
                if packed.len() < chunk.len() { (&packed[..], 0) } else { (chunk, 1) };
            out.extend(&(body.len() << 1 | is_plain).to_le_bytes()[..3]);
            out.extend(body);
        }
        Ok((out.len() - start) as u64)
    }
}

impl Encoder for OrcEncoder {
    fn write(&mut self, columns: &[ArrayRef]) -> Result<Vec<u8>> {
        self.rows += columns[0].len() as u64;
        OrcColumn::append_row(&mut self.columns, columns)?;
        if self.columns.iter().map(OrcColumn::bytes).sum::<usize>() >= self.stripe_bytes {
            self.flush()
        } else {
            Ok(Vec::new())
        }
    }

    fn flush(&mut self) -> Result<Vec<u8>> {
        if self.rows == 0 {
            return Ok(Vec::new());
        }
        let mut out = Vec::from(if self.bytes_written == 0 { MAGIC } else { "" });
        let offset = self.bytes_written + out.len() as u64;
        let mut stripe =
            proto::StripeFooter { writer_timezone: Some("UTC".to_owned()), ..Default::default() };
        let mut statistics = proto::StripeStatistics::default();
        for number in 0..self.columns.len() {
            let (streams, own) = self.columns[number].take_stripe();
            for (kind, plain) in streams {
                stripe.streams.push(proto::Stream {
                    kind: Some(kind.into()),
                    column: Some(number as u32),
                    length: Some(self.pack(&plain, &mut out)?),
                });
            }
            stripe.columns.push(proto::ColumnEncoding {
                kind: Some(proto::column_encoding::Kind::Direct.into()),
                ..Default::default()
            });
            statistics.col_stats.push(own);
        }
        let information = proto::StripeInformation {
            offset: Some(offset),
            index_length: Some(0),
            data_length: Some(self.bytes_written + out.len() as u64 - offset),
            footer_length: Some(self.pack(&stripe.encode_to_vec(), &mut out)?),
            number_of_rows: Some(std::mem::take(&mut self.rows)),
            ..Default::default()
        };
        self.footer.stripes.push(information);
        self.stripe_statistics.push(statistics);
        self.bytes_written += out.len() as u64;
        Ok(out)
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        let mut out = self.flush()?;
        let footer = proto::Footer {
            header_length: Some(MAGIC.len() as u64),
            content_length: Some(self.bytes_written),
            types: self.columns.iter().map(OrcColumn::description).collect(),
            number_of_rows: Some(
                self.footer.stripes.iter().map(proto::StripeInformation::number_of_rows).sum(),
            ),
            statistics: self.columns.iter().map(OrcColumn::file_statistics).collect(),
            row_index_stride: Some(0),
            ..std::mem::take(&mut self.footer)
        };
        let metadata =
            proto::Metadata { stripe_stats: std::mem::take(&mut self.stripe_statistics) };
        let postscript = proto::PostScript {
            metadata_length: Some(self.pack(&metadata.encode_to_vec(), &mut out)?),
            footer_length: Some(self.pack(&footer.encode_to_vec(), &mut out)?),
            compression: Some(self.compression.into()),
            compression_block_size: Some(CHUNK_BYTES as u64),
            version: vec![0, 12],
            writer_version: Some(WRITER_VERSION),
            magic: Some(MAGIC.to_owned()),
            ..Default::default()
        };
        out.extend(postscript.encode_to_vec());
        out.push(postscript.encoded_len() as u8);
        Ok(out)
    }
}
