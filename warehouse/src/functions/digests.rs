//! Hashes, and the encodings of bytes as text.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type};
use encoding_rs::Encoding;
use kerf_protocol::{Error, Result};
use kerf_scan::Type;
use md5::{Digest, Md5};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA384, SHA512, digest};

use super::call::{Bytes, Int, Kind, Long, Text};
use super::collections::range;
use super::convert::plainly;
use super::{Function, kernel};

pub(super) fn all() -> Vec<Function> {
    let mut all = functions! { call;
        "md5" (bytes: Bytes) -> Text { hex::encode(Md5::digest(bytes)) }
        "sha1" | "sha" (bytes: Bytes) -> Text { hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes)) }
        "sha2" (bytes: Bytes, bits: Int) -> Text {
            let algorithm = match bits {
                0 | 256 => &SHA256,
                384 => &SHA384,
                512 => &SHA512,
                224 => call.check(Err(Error::invalid("sha2 with 224 bits is not supported; use 256")))?,
                _ => return None,
            };
            hex::encode(digest(algorithm, bytes))
        }
        "crc32" (bytes: Bytes) -> Long { i64::from(crc32fast::hash(bytes)) }
        "base64" (bytes: Bytes) -> Text { BASE64_STANDARD.encode(bytes) }
        "unbase64" (text: Text) -> Bytes {
            let digits = text.replace('-', "+").replace('_', "/").replace(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c), "");
            BASE64_STANDARD_NO_PAD.decode(digits).ok()?
        }
        "hex" (bytes: Bytes) -> Text { hex::encode_upper(bytes) }
        "hex" (value: Long) -> Text { format!("{value:X}") }
        "unhex" (text: Text) -> Bytes { hex::decode(format!("{}{text}", "0".repeat(text.len() % 2))).ok()? }
        "encode" (text: Text, charset: Text) -> Bytes { call.check(encode(text, charset))? }
        "decode" (bytes: Bytes, charset: Text) -> Text { call.check(decode(bytes, charset))? }
        "uuid" () -> Text {
            let bits = rand::random::<u128>() & !(0xf << 76 | 3 << 62) | 4 << 76 | 2 << 62;
            let digits = format!("{bits:032x}");
            [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
        }
    };
    all.push(kernel(&["$hash"], |call| {
        Ok(Arc::new(Int32Array::from(combined(
            &call.columns()?,
            call.bound.kinds.iter(),
            call.rows,
        )?)))
    }));
    all
}

fn encoding(charset: &str) -> Result<&'static Encoding> {
    let label = if charset.eq_ignore_ascii_case("UTF-16") { "UTF-16BE" } else { charset };
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::invalid(format!("{charset:?} is not a character set; give one such as UTF-8 or GBK"))
    })
}

pub(super) fn encode(text: &str, charset: &str) -> Result<Vec<u8>> {
    let (encoding, units) = (encoding(charset)?, text.encode_utf16());
    let highest = match charset.to_uppercase().as_str() {
        "US-ASCII" => 0x7f,
        "ISO-8859-1" => 0xff,
        "UTF-16" => {
            return Ok([0xfeff].into_iter().chain(units).flat_map(u16::to_be_bytes).collect());
        }
        "UTF-16BE" => return Ok(units.flat_map(u16::to_be_bytes).collect()),
        "UTF-16LE" => return Ok(units.flat_map(u16::to_le_bytes).collect()),
        _ => return Ok(encoding.encode(text).0.into()),
    };
    Ok(text
        .chars()
        .map(|c| u8::try_from(c).ok().filter(|byte| *byte <= highest).unwrap_or(b'?'))
        .collect())
}

pub(super) fn decode(bytes: &[u8], charset: &str) -> Result<String> {
    Ok(match charset.to_uppercase().as_str() {
        "ISO-8859-1" => encoding_rs::mem::decode_latin1(bytes).into(),
        "UTF-16" => encoding(charset)?.decode(bytes).0.into(),
        _ => encoding(charset)?.decode_without_bom_handling(bytes).0.into(),
    })
}

fn mix(hash: i32, next: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(next)
}

fn combined<'a>(
    columns: &[ArrayRef],
    kinds: impl Iterator<Item = &'a Type>,
    rows: usize,
) -> Result<Vec<i32>> {
    let mut all = vec![0; rows];
    for (column, kind) in columns.iter().zip(kinds) {
        all.iter_mut().zip(hashes(column, kind)?).for_each(|(hash, next)| *hash = mix(*hash, next));
    }
    Ok(all)
}

/// Hive's hash codes, which decide a row's bucket.
fn hashes(values: &ArrayRef, kind: &Type) -> Result<Vec<i32>> {
    let each = |hash: &dyn Fn(usize) -> i32| {
        Ok((0..values.len()).map(|row| if values.is_valid(row) { hash(row) } else { 0 }).collect())
    };
    let fold = |bits: i64| (bits ^ bits >> 32) as i32;
    match kind {
        Type::Struct(fields) => {
            let all = combined(
                values.as_struct().columns(),
                fields.iter().map(|(_, kind)| kind),
                values.len(),
            )?;
            each(&|row| all[row])
        }
        Type::Array(item) => {
            let items = hashes(values.as_list::<i32>().values(), item)?;
            each(&|row| items[range(values.as_list(), row)].iter().copied().fold(0, mix))
        }
        Type::Map(key, value) => {
            let entries = values.as_list::<i32>().values().as_struct();
            let (keys, values_of_keys) =
                (hashes(entries.column(0), key)?, hashes(entries.column(1), value)?);
            each(&|row| {
                range(values.as_list(), row).fold(0, |sum, entry| {
                    i32::wrapping_add(sum, keys[entry] ^ values_of_keys[entry])
                })
            })
        }
        Type::Float => {
            each(&|row| values.as_primitive::<Float32Type>().value(row).to_bits() as i32)
        }
        Type::Double => {
            each(&|row| fold(values.as_primitive::<Float64Type>().value(row).to_bits() as i64))
        }
        Type::Decimal(_, scale) => each(&|row| {
            let (mut units, mut scale) =
                (values.as_primitive::<Decimal128Type>().value(row), i32::from(*scale));
            while scale > 0 && units % 10 == 0 {
                (units, scale) = (units / 10, scale - 1);
            }
            let words = [96, 64, 32, 0].map(|shift| (units.unsigned_abs() >> shift) as i32);
            mix(words.into_iter().fold(0, mix).wrapping_mul(units.signum() as i32), scale)
        }),
        Type::Void | Type::String | Type::Varchar(_) | Type::Char(_) | Type::Binary => {
            let (bytes, start) =
                (plainly(values, &DataType::Binary)?, i32::from(*kind != Type::String));
            each(&|row| {
                bytes
                    .as_binary::<i32>()
                    .value(row)
                    .iter()
                    .fold(start, |hash, byte| mix(hash, (*byte as i8).into()))
            })
        }
        _ => {
            let numbers = plainly(values, &DataType::Int64)?;
            each(&|row| match (kind, numbers.as_primitive::<Int64Type>().value(row)) {
                (Type::Timestamp, micros) => {
                    fold(micros.div_euclid(1_000_000) << 30 | (micros.rem_euclid(1_000_000) * 1000))
                }
                (Type::BigInt | Type::Duration, number) => fold(number),
                (_, number) => number as i32,
            })
        }
    }
}
