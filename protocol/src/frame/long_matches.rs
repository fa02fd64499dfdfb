//! LZ4's block format, with few and long matches.
//!
//! Decoding takes its time per match, not per byte, and it is most of a scan. Logs repeat
//! themselves in long stretches, so they lose little size when short matches are left out, and
//! then nearly every sequence fits two copies of a fixed length, with no branch to mispredict.

use std::hint::select_unpredictable;

const MATCH_BYTES_MIN: usize = 12;
const TABLE_BITS: u32 = 14;
/// The format wants the end of a block to be literals, and the search reads ahead.
const TAIL_BYTES: usize = 24;
/// What the quick loop copies for each sequence, whatever its true lengths.
const QUICK_LITERAL_BYTES: usize = 64;
const QUICK_MATCH_BYTES: usize = 192;
/// A token, one more byte for each length, the literals that those can count, and an offset.
const SEQUENCE_BYTES_MAX: usize = 1 + 2 + (15 + 255) + 2;

/// Appends to `out`. Gives up, and returns false, once that would hold more than `bytes_max`.
pub fn compress(plain: &[u8], out: &mut Vec<u8>, bytes_max: usize) -> bool {
    let word = |at: usize| {
        u64::from_le_bytes(*plain[at..].first_chunk().expect("the tail is not searched"))
    };
    let key = |at: usize| word(at) ^ word(at + MATCH_BYTES_MIN - 8).rotate_left(29);
    // Offsets have 16 bits, so the low bits of a position are enough.
    let mut latest = [0u16; 1 << TABLE_BITS];
    let (mut done, mut at, limit) = (0, 1, plain.len().saturating_sub(TAIL_BYTES));
    while at < limit && out.len() <= bytes_max {
        let wanted = key(at);
        let slot =
            &mut latest[(wanted.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TABLE_BITS)) as usize];
        let offset = usize::from((at as u16).wrapping_sub(std::mem::replace(slot, at as u16)));
        if offset == 0 || offset > at || key(at - offset) != wanted || word(at - offset) != word(at)
        {
            // The longer nothing matches, the larger the steps.
            at += 1 + ((at - done) >> 6);
            continue;
        }
        let mut end = at + 8;
        while end < limit {
            let difference = word(end) ^ word(end - offset);
            if difference != 0 {
                end += difference.trailing_zeros() as usize / 8;
                break;
            }
            end += 8;
        }
        while at > done.max(offset) && plain[at - 1] == plain[at - 1 - offset] {
            at -= 1;
        }
        let match_code = end - at - 4;
        put_literals(out, &plain[done..at], match_code);
        out.extend((offset as u16).to_le_bytes());
        put_length(out, match_code);
        (done, at) = (end, end);
    }
    out.len() + plain.len() - done <= bytes_max && {
        put_literals(out, &plain[done..], 0);
        out.len() <= bytes_max
    }
}

fn put_literals(out: &mut Vec<u8>, literals: &[u8], match_code: usize) {
    out.push((literals.len().min(15) << 4 | match_code.min(15)) as u8);
    put_length(out, literals.len());
    out.extend_from_slice(literals);
}

/// What the token's four bits do not hold.
fn put_length(out: &mut Vec<u8>, length: usize) {
    if let Some(rest) = length.checked_sub(15) {
        out.extend(std::iter::repeat_n(255, rest / 255));
        out.push((rest % 255) as u8);
    }
}

/// Reads any LZ4 block, and returns its length. `None` if it is malformed or does not fit.
pub fn decompress(block: &[u8], plain: &mut [u8]) -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(block: &[u8], plain: &mut [u8]) -> Option<usize> {
            sequences(block, plain)
        }
        // SAFETY: the processor has the feature, as just checked.
        return unsafe { with_avx2(block, plain) };
    }
    sequences(block, plain)
}

#[inline(always)]
fn sequences(block: &[u8], plain: &mut [u8]) -> Option<usize> {
    let (mut read, mut written) = (0, 0);
    loop {
        // The bytes copied in excess are overwritten by the sequences that follow.
        while let Some(next) = block.get(read..)?.first_chunk::<SEQUENCE_BYTES_MAX>()
            && written + QUICK_LITERAL_BYTES + QUICK_MATCH_BYTES <= plain.len()
        {
            let token = usize::from(next[0]);
            let (long_literals, long_match) = (token >> 4 == 15, token & 15 == 15);
            let literal_start = 1 + usize::from(long_literals);
            let literals =
                select_unpredictable(long_literals, 15 + usize::from(next[1]), token >> 4);
            let after = literal_start + literals;
            let offset = usize::from(u16::from_le_bytes([next[after], next[after + 1]]));
            let length =
                4 + select_unpredictable(long_match, 15 + usize::from(next[after + 2]), token & 15);
            let to = written + literals;
            if literals > QUICK_LITERAL_BYTES
                || length > QUICK_MATCH_BYTES
                || offset > to
                || offset < length
            {
                break;
            }
            plain[written..][..QUICK_LITERAL_BYTES]
                .copy_from_slice(&next[literal_start..][..QUICK_LITERAL_BYTES]);
            let earlier: [u8; QUICK_MATCH_BYTES] = *plain[to - offset..].first_chunk()?;
            *plain[to..].first_chunk_mut()? = earlier;
            (read, written) = (read + after + 2 + usize::from(long_match), to + length);
        }

        let token = usize::from(*block.get(read)?);
        read += 1;
        let literals = take_length(block, &mut read, token >> 4)?;
        plain
            .get_mut(written..written + literals)?
            .copy_from_slice(block.get(read..read + literals)?);
        (read, written) = (read + literals, written + literals);
        if read == block.len() {
            return Some(written);
        }
        let offset = usize::from(u16::from_le_bytes(*block[read..].first_chunk()?));
        read += 2;
        let end = written + 4 + take_length(block, &mut read, token & 15)?;
        let from = written.checked_sub(offset).filter(|_| offset > 0 && end <= plain.len())?;
        // A match may overlap itself, and then repeats its start.
        while written < end {
            let length = (end - written).min(written - from);
            plain.copy_within(from..from + length, written);
            written += length;
        }
    }
}

#[inline(always)]
fn take_length(block: &[u8], read: &mut usize, from_token: usize) -> Option<usize> {
    let (mut length, mut more) = (from_token, from_token == 15);
    while more {
        let byte = *block.get(*read)?;
        (*read, length, more) = (*read + 1, length + usize::from(byte), byte == 255);
    }
    Some(length)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// Literals and repeats of every length and distance.
    fn repetitive(rng: &mut SmallRng) -> Vec<u8> {
        let (length, longest) = (1 << rng.random_range(0..19), 1 << rng.random_range(1..11));
        let mut plain = vec![rng.random()];
        while plain.len() < length {
            let literals = rng.random_range(0..longest) * usize::from(rng.random_bool(0.5));
            plain.extend((0..literals).map(|_| rng.random::<u8>()));
            let distance =
                rng.random_range(1..=plain.len().min(1 << rng.clone().random_range(0..18)));
            (0..rng.random_range(0..longest))
                .for_each(|_| plain.push(plain[plain.len() - distance]));
        }
        plain
    }

    #[test]
    fn agrees_with_the_reference_library_in_both_directions() {
        for seed in 0..500 {
            let plain = repetitive(&mut SmallRng::seed_from_u64(seed));
            let mut ours = Vec::new();
            assert!(compress(&plain, &mut ours, usize::MAX / 2));
            assert!(
                lz4::block::decompress(&ours, Some(plain.len() as i32)).unwrap() == plain,
                "seed {seed}"
            );
            assert!(!compress(&plain, &mut Vec::new(), ours.len() - 1), "seed {seed}");
            for block in [ours, lz4::block::compress(&plain, None, false).unwrap()] {
                for decode in [decompress, sequences] {
                    let mut decoded = vec![0xAA; plain.len()];
                    assert_eq!(decode(&block, &mut decoded), Some(plain.len()), "seed {seed}");
                    assert!(decoded == plain, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn a_malformed_block_causes_no_panic_and_shows_no_earlier_bytes() {
        for seed in 0..1000 {
            let mut rng = SmallRng::seed_from_u64(seed);
            let plain = repetitive(&mut rng);
            let mut block = lz4::block::compress(&plain, None, false).unwrap();
            *block.choose_mut(&mut rng).unwrap() =
                *[0, 15, 255, rng.random()].choose(&mut rng).unwrap();
            block.truncate(block.len() - usize::from(seed % 4 == 0));
            let [one, other] = [1, 2].map(|earlier| {
                let mut decoded = vec![earlier; plain.len()];
                decompress(&block, &mut decoded).map(|length| decoded[..length].to_vec())
            });
            assert!(one == other, "seed {seed}");
        }
    }
}
