//! Reads a cell's text as a value of a type, by Hive's rules.

use std::ops::Range;

use chrono::{NaiveDate, NaiveTime};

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
    // Java takes a letter for the type after the digits.
    let text = text
        .strip_suffix(['d', 'D', 'f', 'F'])
        .filter(|rest| rest.ends_with(|last: char| !last.is_alphabetic()))
        .unwrap_or(text);
    // Rust also takes `inf` and `nan`, which Java does not.
    let known = text.ends_with(|last: char| last.is_ascii_digit() || last == '.')
        || matches!(text.trim_start_matches(['+', '-']), "NaN" | "Infinity");
    Some((text.parse().ok().filter(|_| known)?, true))
}

pub fn boolean(text: &[u8]) -> Reading<bool> {
    let truth = text.eq_ignore_ascii_case(b"true");
    (truth || text.eq_ignore_ascii_case(b"false")).then_some((truth, true))
}

/// In units of the last of `scale` places, rounded half up.
pub fn decimal(text: &[u8], digits: u8, scale: u8) -> Reading<i128> {
    let text = text.trim_ascii();
    let (number, exponent) = match text.iter().position(|byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], std::str::from_utf8(&text[at + 1..]).ok()?.parse::<i16>().ok()?),
        None => (text, 0),
    };
    let unsigned = number.strip_prefix(b"-").or(number.strip_prefix(b"+")).unwrap_or(number);
    let point = unsigned.iter().position(|byte| *byte == b'.');
    let (whole, fraction) =
        point.map_or((unsigned, &[][..]), |at| (&unsigned[..at], &unsigned[at + 1..]));
    // How many of the digits yet to come stand before the place where rounding cuts.
    let mut kept = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let (mut units, mut exact) = (0i128, true);
    for byte in whole.iter().chain(fraction) {
        let digit = i128::from(char::from(*byte).to_digit(10)?);
        match kept {
            1.. => units = units.checked_mul(10)?.checked_add(digit)?,
            0 => units = units.checked_add((digit >= 5).into())?,
            _ => {}
        }
        exact &= kept > 0 || digit == 0;
        kept -= 1;
    }
    if units != 0 && kept > 0 {
        units = units.checked_mul(10i128.checked_pow(kept.try_into().ok()?)?)?;
    }
    let fits = units < 10i128.pow(digits.into()) && whole.len() + fraction.len() > 0;
    fits.then_some((if number.starts_with(b"-") { -units } else { units }, exact))
}

/// Three numbers with a mark between them, the first of `first_digits` and the others of one or two.
fn three_numbers(
    text: &[u8],
    mark: u8,
    first_digits: std::ops::RangeInclusive<usize>,
) -> Option<[u32; 3]> {
    let mut parts = text.splitn(3, |byte| *byte == mark);
    let mut number = |digits: std::ops::RangeInclusive<usize>| {
        let part = parts.next().filter(|part| digits.contains(&part.len()))?;
        part.iter().try_fold(0, |sum, byte| Some(sum * 10 + char::from(*byte).to_digit(10)?))
    };
    Some([number(first_digits)?, number(1..=2)?, number(1..=2)?])
}

fn day(text: &[u8]) -> Option<NaiveDate> {
    let [year, month, day] = three_numbers(text, b'-', 4..=4)?;
    NaiveDate::from_ymd_opt(year as i32, month, day)
}

/// Days since 1970.
pub fn date(text: &[u8]) -> Reading<i32> {
    Some((day(text)?.to_epoch_days(), true))
}

/// Microseconds since 1970.
pub fn timestamp(text: &[u8]) -> Reading<i64> {
    let text = text.trim_ascii();
    let space = memchr::memchr(b' ', text)?;
    let point = memchr::memchr(b'.', text);
    let [hour, minute, second] =
        three_numbers(text.get(space + 1..point.unwrap_or(text.len()))?, b':', 1..=2)?;
    let (micros, exact) = match point.map(|at| &text[at + 1..]) {
        None => (0, true),
        Some(fraction) if !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit) => {
            let digits = fraction.iter().chain(b"000000").take(6);
            let micros = digits.fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
            (micros, fraction.iter().skip(6).all(|digit| *digit == b'0'))
        }
        Some(_) => return None,
    };
    let time = NaiveTime::from_hms_micro_opt(hour, minute, second, micros)?;
    Some((day(&text[..space])?.and_time(time).and_utc().timestamp_micros(), exact))
}

/// What a VARCHAR keeps of a text, or a CHAR, which is padded.
pub fn within_length(text: &str, length: usize, is_padded: bool) -> &str {
    let end = if text.len() <= length { None } else { text.char_indices().nth(length) };
    let kept = end.map_or(text, |(at, _)| &text[..at]);
    if is_padded { kept.trim_end_matches(' ') } else { kept }
}

/// Appends a cell without its escapes. With `line_ends`, an escaped `n` or `r` is one.
pub fn unescape(mut cell: &[u8], escape: u8, line_ends: bool, out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(escape, cell).filter(|at| at + 1 < cell.len()) {
        out.extend_from_slice(&cell[..at]);
        out.push(match cell[at + 1] {
            b'n' if line_ends => b'\n',
            b'r' if line_ends => b'\r',
            other => other,
        });
        cell = &cell[at + 2..];
    }
    out.extend_from_slice(cell);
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
    fn decimals_round_half_up_and_say_so() {
        for (text, want) in [
            ("001.10", Some((110, true))),
            ("-2.345", Some((-235, false))),
            ("1e2", Some((10_000, true))),
            ("5e-3", Some((1, false))),
            ("5e-4", Some((0, false))),
            ("999.995", None),
            ("1e30000", None),
            (".", None),
            ("1,5", None),
        ] {
            assert_eq!(decimal(text.as_bytes(), 5, 2), want, "{text}");
        }
    }

    #[test]
    fn a_day_that_no_calendar_has_is_no_date() {
        assert_eq!(date(b"1970-1-2"), Some((1, true)));
        assert_eq!(date(b"2015-02-30"), None);
        assert_eq!(timestamp(b"1969-12-31 23:59:59.5"), Some((-500_000, true)));
        assert_eq!(timestamp(b"1970-01-01 00:00:00.0000019"), Some((1, false)));
        assert_eq!(timestamp(b"1.5 00:00:00"), None);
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
