//! Reads a cell's text as a number or a truth value, by Hive's rules.

use std::ops::Range;

/// The value, and whether it is all that the text said. Hive reads `1.5` as the integer 1.
pub type Reading<T> = Option<(T, bool)>;

#[inline]
pub fn integer<T: TryFrom<i64>>(text: &[u8]) -> Reading<T> {
    let (negative, digits) = match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    };
    let (mut magnitude, mut exact) = (0u64, true);
    for (at, byte) in digits.iter().enumerate() {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            let fraction = digits[at..].strip_prefix(b".").filter(|_| digits.len() > 1)?;
            fraction.iter().all(u8::is_ascii_digit).then_some(())?;
            exact = fraction.iter().all(|byte| *byte == b'0');
            break;
        }
        magnitude = magnitude.checked_mul(10)?.checked_add(digit.into())?;
    }
    let value = match negative {
        _ if digits.is_empty() => return None,
        true => 0i64.checked_sub_unsigned(magnitude)?,
        false => i64::try_from(magnitude).ok()?,
    };
    Some((T::try_from(value).ok()?, exact))
}

/// As [`integer`], for a cell of a longer text. Up to eight digits take no loop, whose end would
/// be mispredicted.
#[inline]
pub(crate) fn integer_within<T: TryFrom<i64>>(text: &[u8], cell: Range<usize>) -> Reading<T> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    if let (1..=8, Some(word)) = (cell.len(), text[..cell.end].last_chunk()) {
        let digits =
            (u64::from_le_bytes(*word) ^ (ONES * 0x30)) & (u64::MAX << (64 - 8 * cell.len()));
        if (digits | digits.wrapping_add(ONES * 6)) & (ONES * 0xf0) == 0 {
            let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
            let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
            let value = (fours * 10_000 + (fours >> 32)) & 0xffff_ffff;
            return Some((T::try_from(value as i64).ok()?, true));
        }
    }
    integer(&text[cell])
}

pub fn float<T: std::str::FromStr>(text: &[u8]) -> Reading<T> {
    let text = std::str::from_utf8(text.trim_ascii()).ok()?;
    // Rust also takes `inf` and `nan`, which Java does not.
    let known = text.ends_with(|last: char| last.is_ascii_digit() || last == '.')
        || matches!(text.trim_start_matches(['+', '-']), "NaN" | "Infinity");
    Some((text.parse().ok().filter(|_| known)?, true))
}

pub fn boolean(text: &[u8]) -> Reading<bool> {
    let truth = text.eq_ignore_ascii_case(b"true");
    (truth || text.eq_ignore_ascii_case(b"false")).then_some((truth, true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers() {
        for (text, want) in [
            ("0042", Some((42, true))),
            ("+15", Some((15, true))),
            ("-9223372036854775808", Some((i64::MIN, true))),
            ("7.00", Some((7, true))),
            ("-1.5", Some((-1, false))),
        ] {
            assert_eq!(integer(text.as_bytes()), want, "{text}");
        }
        for text in ["", "-", ".", " 1", "1,000", "12ms", "1.5x", "1e3", "9223372036854775808"] {
            assert_eq!(integer::<i64>(text.as_bytes()), None, "{text}");
        }
        assert_eq!(integer::<i8>(b"128"), None);
    }

    #[test]
    fn the_shortcut_agrees_with_the_loop() {
        use rand::prelude::*;
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let byte = |_| {
                if rng.random_ratio(1, 12) { rng.random() } else { rng.random_range(b'/'..=b':') }
            };
            let text: Vec<u8> = (0..12).map(byte).collect();
            for start in 0..=12 {
                assert_eq!(
                    integer_within::<i32>(&text, start..12),
                    integer(&text[start..]),
                    "{text:?}"
                );
            }
        }
    }

    #[test]
    fn floats() {
        for (text, want) in
            [("1e3", 1000.0), (".5", 0.5), (" -2. ", -2.0), ("-Infinity", f64::NEG_INFINITY)]
        {
            assert_eq!(float(text.as_bytes()), Some((want, true)), "{text}");
        }
        for text in ["", "inf", "nan", "1,5", "abc"] {
            assert_eq!(float::<f64>(text.as_bytes()), None, "{text}");
        }
    }
}
