//! Finds every delimiter and line end in a run of lines, 64 bytes at a time.

use std::ops::Range;

const STRIDE: usize = 64;
/// Room in the index is made for this much text at a time.
const PIECE_BYTES: usize = 128 * STRIDE;

/// A bit for each of 64 bytes.
struct Masks {
    delimiters: u64,
    line_ends: u64,
}

/// A row, as the places in [`Index::cuts`] of the cuts before its first and after its last cell.
#[derive(Clone, Copy)]
pub struct Row {
    before: u32,
    last: u32,
}

#[derive(Default)]
pub struct Index {
    /// Zero, then the offset just past each delimiter and line end. What follows is scratch.
    cuts: Vec<u32>,
    /// The places of the line ends in `cuts`, then scratch.
    ends: Vec<u32>,
    pub rows: Vec<Row>,
}

impl Index {
    /// `text` must end in a line feed. LF, CRLF and CR each end a row, as they do in Hadoop.
    pub fn build(&mut self, text: &[u8], delimiter: u8, skip_blank: bool) {
        let line_ends = self.find(text, delimiter);
        self.rows.clear();
        let mut before = 0;
        for &last in &self.ends[..line_ends] {
            let (start, end) = (self.cuts[before as usize], self.cuts[last as usize]);
            let blank = start + 1 == end;
            if !blank || !(skip_blank || text[..end as usize].ends_with(b"\r\n")) {
                self.rows.push(Row { before, last });
            }
            before = last;
        }
    }

    /// `None` if the row is too short.
    #[inline]
    pub fn cell(&self, row: Row, field: usize) -> Option<Range<usize>> {
        let before = row.before as usize + field;
        (before < row.last as usize)
            .then(|| self.cuts[before] as usize..self.cuts[before + 1] as usize - 1)
    }

    #[inline]
    pub fn line(&self, row: Row) -> Range<usize> {
        self.cuts[row.before as usize] as usize..self.cuts[row.last as usize] as usize - 1
    }

    /// Fills `cuts` and `ends`, and returns the number of line ends.
    fn find(&mut self, text: &[u8], delimiter: u8) -> usize {
        #[cfg(target_arch = "x86_64")]
        if let Some(line_ends) = x86::find(self, text, delimiter) {
            return line_ends;
        }
        self.find_with(text, |bytes| portable_masks(bytes, delimiter), spell_out)
    }

    /// `spell` writes a number for each set bit: its place, plus the second argument.
    #[inline(always)]
    fn find_with(
        &mut self,
        text: &[u8],
        masks_of: impl Fn(&[u8; STRIDE]) -> Masks,
        spell: impl Fn(u64, u32, &mut [u32; STRIDE]),
    ) -> usize {
        let (mut cuts, mut ends) = (1, 0);
        for (number, piece) in text.chunks(PIECE_BYTES).enumerate() {
            let (all_cuts, all_ends) = (room(&mut self.cuts, cuts), room(&mut self.ends, ends));
            let mut offset = (number * PIECE_BYTES) as u32;
            let (strides, tail) = piece.as_chunks::<STRIDE>();
            let mut padded = [0; STRIDE];
            padded[..tail.len()].copy_from_slice(tail);
            for (stride, inside) in strides
                .iter()
                .map(|stride| (stride, u64::MAX))
                .chain([(&padded, (1 << tail.len()) - 1)])
            {
                let Masks { delimiters, mut line_ends } = masks_of(stride);
                let all = (delimiters | line_ends) & inside;
                spell(all, offset + 1, all_cuts[cuts..].first_chunk_mut().expect("there is room"));
                // Writes one end whether or not there is one, since a branch would be mispredicted.
                loop {
                    let below = line_ends.wrapping_sub(1) & !line_ends;
                    all_ends[ends] = cuts as u32 + (all & below).count_ones();
                    ends += usize::from(line_ends != 0);
                    line_ends &= line_ends.wrapping_sub(1);
                    if line_ends == 0 {
                        break;
                    }
                }
                (cuts, offset) = (cuts + all.count_ones() as usize, offset + STRIDE as u32);
            }
        }
        ends
    }
}

/// Writes eight numbers at a time, whether or not there are as many.
#[inline(always)]
fn spell_out(mut bits: u64, base: u32, slots: &mut [u32; STRIDE]) {
    for group in slots.as_chunks_mut::<8>().0 {
        for slot in group {
            *slot = base + bits.trailing_zeros();
            bits &= bits.wrapping_sub(1);
        }
        if bits == 0 {
            break;
        }
    }
}

/// Makes room after the `used` slots for all that one piece can write.
fn room(slots: &mut Vec<u32>, used: usize) -> &mut [u32] {
    if slots.len() < used + PIECE_BYTES + STRIDE {
        slots.resize(2 * used + PIECE_BYTES + STRIDE, 0);
    }
    slots
}

/// For any processor: eight bytes at a time, in a word.
fn portable_masks(bytes: &[u8; STRIDE], delimiter: u8) -> Masks {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    const LOW: u64 = 0x7f * ONES;
    let equal = |wanted: u8| {
        bytes.as_chunks::<8>().0.iter().rev().fold(0, |mask, word| {
            let difference = u64::from_le_bytes(*word) ^ (ONES * u64::from(wanted));
            let zero_bytes = !(((difference & LOW) + LOW) | difference | LOW);
            // The product gathers the top bit of each byte into the top byte.
            (mask << 8) | ((zero_bytes >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56)
        })
    };
    Masks { delimiters: equal(delimiter), line_ends: equal(b'\n') | equal(b'\r') }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Index, Masks, STRIDE, spell_out};

    pub fn has_avx2() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt")
    }

    pub fn has_avx512() -> bool {
        has_avx2()
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vbmi2")
    }

    pub fn find(index: &mut Index, text: &[u8], delimiter: u8) -> Option<usize> {
        if has_avx512() {
            // SAFETY: the processor has the features, as just checked.
            return Some(unsafe { find_avx512(index, text, delimiter) });
        }
        // SAFETY: it runs only if the processor has the features.
        has_avx2().then(|| unsafe { find_avx2(index, text, delimiter) })
    }

    #[target_feature(enable = "avx512bw,avx512vbmi2,bmi1,popcnt")]
    pub fn find_avx512(index: &mut Index, text: &[u8], delimiter: u8) -> usize {
        // SAFETY: the array has the 64 bytes that this loads, and they need no alignment.
        let load = |bytes: &[u8; STRIDE]| unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) };
        let masks_of = |stride: &[u8; STRIDE]| {
            let equal =
                |wanted: u8| _mm512_cmpeq_epi8_mask(load(stride), _mm512_set1_epi8(wanted as i8));
            Masks { delimiters: equal(delimiter), line_ends: equal(b'\n') | equal(b'\r') }
        };
        let places = load(&std::array::from_fn(|place| place as u8));
        index.find_with(text, masks_of, |bits, base, slots| {
            let mut packed = _mm512_maskz_compress_epi8(bits, places);
            for (number, group) in (1..).zip(slots.as_chunks_mut::<16>().0) {
                let sixteen = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(packed));
                let numbers = _mm512_add_epi32(sixteen, _mm512_set1_epi32(base as i32));
                // SAFETY: the group has the 64 bytes that this stores, and they need no alignment.
                unsafe { _mm512_storeu_si512(group.as_mut_ptr().cast(), numbers) };
                if bits.count_ones() <= 16 * number {
                    break;
                }
                packed = _mm512_alignr_epi32::<4>(packed, packed);
            }
        })
    }

    #[target_feature(enable = "avx2,bmi1,popcnt")]
    pub fn find_avx2(index: &mut Index, text: &[u8], delimiter: u8) -> usize {
        let masks_of = |stride: &[u8; STRIDE]| {
            let start = stride.as_ptr().cast::<__m256i>();
            // SAFETY: a stride has the twice 32 bytes that this loads, and they need no alignment.
            let (low, high) =
                unsafe { (_mm256_loadu_si256(start), _mm256_loadu_si256(start.add(1))) };
            let equal = |wanted: u8| {
                let wanted = _mm256_set1_epi8(wanted as i8);
                let half = |bytes| {
                    u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, wanted)) as u32)
                };
                half(low) | (half(high) << 32)
            };
            Masks { delimiters: equal(delimiter), line_ends: equal(b'\n') | equal(b'\r') }
        };
        index.find_with(text, masks_of, spell_out)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    type Finder = fn(&mut Index, &[u8], u8) -> usize;

    /// Every implementation that this processor can run.
    fn finders() -> Vec<Finder> {
        let portable: Finder = |index, text, delimiter| {
            index.find_with(text, |bytes| portable_masks(bytes, delimiter), spell_out)
        };
        let mut finders = vec![portable, Index::find];
        #[cfg(target_arch = "x86_64")]
        if x86::has_avx2() {
            // SAFETY: the processor has the features, as just checked.
            finders
                .push(|index, text, delimiter| unsafe { x86::find_avx2(index, text, delimiter) });
        }
        finders
    }

    #[test]
    fn every_instruction_set_finds_what_a_byte_loop_finds() {
        for seed in 0..300 {
            let mut rng = StdRng::seed_from_u64(seed);
            let delimiter = *[0, b'\t', 0xfe].choose(&mut rng).unwrap();
            let density = rng.random_range(0.0..=1.0);
            let byte = |_| match rng.random_bool(density) {
                true => *[delimiter, delimiter, b'\n', b'\r'].choose(&mut rng).unwrap(),
                false => rng.random(),
            };
            let text: Vec<u8> = (0..seed * if seed % 16 == 0 { 64 } else { 2 }).map(byte).collect();
            let is_end = |cut: &u32| b"\r\n".contains(&text[*cut as usize - 1]);
            let cuts = (1..=text.len() as u32)
                .filter(|cut| is_end(cut) || text[*cut as usize - 1] == delimiter);
            let cuts: Vec<u32> = cuts.collect();
            let ends: Vec<u32> =
                (1..).zip(&cuts).filter(|(_, cut)| is_end(cut)).map(|(at, _)| at).collect();
            for find in finders() {
                let mut index = Index::default();
                assert_eq!(find(&mut index, &text, delimiter), ends.len(), "seed {seed}");
                assert!(index.cuts.iter().skip(1).take(cuts.len()).eq(&cuts), "seed {seed}");
                assert_eq!(index.ends[..ends.len()], ends, "seed {seed}");
            }
        }
    }
}
