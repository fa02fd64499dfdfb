//! The unit in which users' bytes travel and rest.
//!
//! A frame is a header of 13 bytes and a payload. The header holds a CRC32 of all that follows
//! it in the frame, the codec, the plain length and the payload's length, little-endian.

mod long_matches;

use crate::{Error, Result};

pub const PLAIN_BYTES_MAX: usize = 256 << 10;
pub const HEADER_BYTES: usize = 13;

const RAW: u8 = 0;
const LZ4: u8 = 1;
/// LZ4 too, but of the kind that [`long_matches`] decodes faster.
const LZ4_LONG: u8 = 2;

/// A header whose lengths are within the limits. They are not yet checked against the CRC.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    codec: u8,
    pub plain_bytes: usize,
    pub payload_bytes: usize,
}

impl Header {
    /// Reads the header at the start of `frame`.
    pub fn parse(frame: &[u8]) -> Result<Self> {
        if frame.len() < HEADER_BYTES {
            return Err(Error::corrupt("a frame is cut short"));
        }
        let (plain_bytes, payload_bytes) = (word(frame, 5) as usize, word(frame, 9) as usize);
        let lengths_fit = match frame[4] {
            RAW => payload_bytes == plain_bytes,
            LZ4 | LZ4_LONG => payload_bytes < plain_bytes,
            _ => false,
        };
        if !lengths_fit || !(1..=PLAIN_BYTES_MAX).contains(&plain_bytes) {
            return Err(Error::corrupt("a frame has a damaged header"));
        }
        Ok(Self { codec: frame[4], plain_bytes, payload_bytes })
    }

    pub fn frame_bytes(&self) -> usize {
        HEADER_BYTES + self.payload_bytes
    }
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// Makes a frame of 1 to [`PLAIN_BYTES_MAX`] bytes.
pub fn encode(plain: &[u8]) -> Vec<u8> {
    assert!((1..=PLAIN_BYTES_MAX).contains(&plain.len()));
    let mut frame = Vec::with_capacity(HEADER_BYTES + plain.len());
    frame.resize(HEADER_BYTES, 0);
    frame[4] = compress(plain, &mut frame);
    let payload_bytes = frame.len() - HEADER_BYTES;
    frame[5..9].copy_from_slice(&(plain.len() as u32).to_le_bytes());
    frame[9..13].copy_from_slice(&(payload_bytes as u32).to_le_bytes());
    let checksum = crc32fast::hash(&frame[4..]);
    frame[..4].copy_from_slice(&checksum.to_le_bytes());
    frame
}

/// Appends the payload to a header, and returns its codec.
fn compress(plain: &[u8], frame: &mut Vec<u8>) -> u8 {
    // What long matches do not shrink 2.5 times is no log, and needs the short ones too.
    if long_matches::compress(plain, frame, HEADER_BYTES + plain.len() * 2 / 5) {
        return LZ4_LONG;
    }
    // Compression pays if it saves a sixteenth; with less room than that, LZ4 gives up.
    frame.resize(HEADER_BYTES + plain.len() - plain.len().div_ceil(16), 0);
    let compressed = lz4::block::compress_to_buffer(plain, None, false, &mut frame[HEADER_BYTES..]);
    frame.truncate(HEADER_BYTES + compressed.as_ref().unwrap_or(&0));
    if compressed.is_err() {
        frame.extend_from_slice(plain);
    }
    if compressed.is_ok() { LZ4 } else { RAW }
}

/// Checks that `frame` is exactly one undamaged frame.
pub fn verify(frame: &[u8]) -> Result<Header> {
    let header = Header::parse(frame)?;
    if frame.len() != header.frame_bytes() || crc32fast::hash(&frame[4..]) != word(frame, 0) {
        return Err(Error::corrupt("a frame fails its checksum"));
    }
    Ok(header)
}

/// Verifies `frame` and replaces the contents of `plain` with the user's bytes.
pub fn decode(frame: &[u8], plain: &mut Vec<u8>) -> Result<()> {
    let header = verify(frame)?;
    let payload = &frame[HEADER_BYTES..];
    plain.resize(header.plain_bytes, 0);
    let decoded_bytes = match header.codec {
        LZ4_LONG => long_matches::decompress(payload, plain),
        LZ4 => lz4::block::decompress_to_buffer(payload, Some(plain.len() as i32), plain).ok(),
        _ => {
            plain.copy_from_slice(payload);
            Some(payload.len())
        }
    };
    match decoded_bytes == Some(header.plain_bytes) {
        true => Ok(()),
        false => Err(Error::corrupt("a frame does not decompress")),
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_bytes_come_back_and_never_grow_past_the_header() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut decoded = Vec::new();
        for length in [1, 2, 15, 16, 17, 100, 4096, PLAIN_BYTES_MAX] {
            for alphabet in [0, 3, 255] {
                let plain: Vec<u8> = (0..length).map(|_| rng.random_range(0..=alphabet)).collect();
                let frame = encode(&plain);
                assert!(frame.len() <= HEADER_BYTES + length);
                decode(&frame, &mut decoded).unwrap();
                assert_eq!(decoded, plain);
            }
        }
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let frame = encode(&b"GET /item?id=1\n".repeat(40));
        assert!(frame.len() < 100);
        for bit in 0..frame.len() * 8 {
            let mut damaged = frame.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(decode(&damaged, &mut Vec::new()).is_err(), "bit {bit}");
        }
        assert!((0..frame.len()).all(|length| verify(&frame[..length]).is_err()));
    }
}
