//! The unit in which users' bytes travel and rest.
//!
//! A frame is a header of 13 bytes and a payload. The header holds a CRC32 of all that follows
//! it in the frame, the codec, the plain length and the payload's length, little-endian.

use bytes::Bytes;

use crate::{Error, Result};

pub const PLAIN_BYTES_MAX: usize = 256 << 10;
pub const HEADER_BYTES: usize = 13;

const RAW: u8 = 0;
const LZ4: u8 = 1;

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
            LZ4 => payload_bytes < plain_bytes,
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
pub fn encode(plain: &[u8]) -> Bytes {
    assert!((1..=PLAIN_BYTES_MAX).contains(&plain.len()));
    let mut frame = vec![0; HEADER_BYTES + plain.len()];
    // Compression pays if it saves a sixteenth; with less room than that, LZ4 gives up.
    let room = &mut frame[HEADER_BYTES..][..plain.len() - plain.len().div_ceil(16)];
    let (codec, payload_bytes) = match lz4::block::compress_to_buffer(plain, None, false, room) {
        Ok(payload_bytes) => (LZ4, payload_bytes),
        Err(_) => {
            frame[HEADER_BYTES..].copy_from_slice(plain);
            (RAW, plain.len())
        }
    };
    frame.truncate(HEADER_BYTES + payload_bytes);
    frame[4] = codec;
    frame[5..9].copy_from_slice(&(plain.len() as u32).to_le_bytes());
    frame[9..13].copy_from_slice(&(payload_bytes as u32).to_le_bytes());
    let checksum = crc32fast::hash(&frame[4..]);
    frame[..4].copy_from_slice(&checksum.to_le_bytes());
    // Writers hold a block's frames until it is acknowledged, so the spare room must go.
    Bytes::copy_from_slice(&frame)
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
    if header.codec == RAW {
        plain.copy_from_slice(payload);
        return Ok(());
    }
    match lz4::block::decompress_to_buffer(payload, Some(header.plain_bytes as i32), plain) {
        Ok(bytes) if bytes == header.plain_bytes => Ok(()),
        _ => Err(Error::corrupt("a frame does not decompress")),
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
            let mut damaged = frame.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(decode(&damaged, &mut Vec::new()).is_err(), "bit {bit}");
        }
        assert!((0..frame.len()).all(|length| verify(&frame[..length]).is_err()));
    }
}
