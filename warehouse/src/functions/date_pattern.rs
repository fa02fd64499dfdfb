//! Java's patterns for dates, such as `dd/MMM/yyyy:HH:mm:ss Z`, in English.

use std::fmt::Write;
use std::rc::Rc;

use chrono::{DateTime, Datelike, Days, NaiveDate, Offset, TimeDelta, Timelike};
use chrono_tz::Tz;
use kerf_protocol::{Error, Result};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
/// The names of zones that logs use, and their hours east of Greenwich as Java takes them.
const ZONES: [(&str, i64); 15] = [
    ("GMT", 0),
    ("UTC", 0),
    ("Z", 0),
    ("EST", -5),
    ("EDT", -4),
    ("CST", -6),
    ("CDT", -5),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
    ("CET", 1),
    ("CEST", 2),
    ("JST", 9),
    ("KST", 9),
];

enum Piece {
    Plain(char),
    /// A letter, and how often it stands in a row.
    Field(char, usize),
}

pub struct DatePattern(Vec<Piece>);

impl Piece {
    fn is_number(&self) -> bool {
        matches!(*self, Self::Field(letter, count) if !"GEazZX".contains(letter) && (letter != 'M' || count < 3))
    }
}

impl DatePattern {
    pub fn new(pattern: &str) -> Result<Rc<Self>> {
        let (mut pieces, mut rest, mut is_quoted) = (Vec::new(), pattern.chars().peekable(), false);
        while let Some(next) = rest.next() {
            if next == '\'' && rest.next_if_eq(&'\'').is_none() {
                is_quoted = !is_quoted;
            } else if is_quoted || !next.is_ascii_alphabetic() {
                pieces.push(Piece::Plain(next));
            } else if "GyYMLwWDdFEuaHkKhmsSzZX".contains(next) {
                let count = 1 + std::iter::from_fn(|| rest.next_if_eq(&next)).count();
                pieces.push(Piece::Field(if next == 'L' { 'M' } else { next }, count));
            } else {
                return Err(Error::invalid(format!(
                    "the date pattern `{pattern}' has the unknown letter {next}; put plain text in single quotes"
                )));
            }
        }
        Ok(Rc::new(Self(pieces)))
    }

    pub fn format(&self, time: DateTime<Tz>) -> String {
        let (mut out, local) = (String::new(), time.naive_local());
        // Weeks start on Sunday, and the one with 1 January is the year's first.
        let since_sunday = local.weekday().num_days_from_sunday();
        let saturday =
            local.checked_add_days(Days::new((6 - since_sunday).into())).unwrap_or(local);
        for piece in &self.0 {
            let (letter, count) = match *piece {
                Piece::Field(letter, count) => (letter, count),
                Piece::Plain(plain) => {
                    out.push(plain);
                    continue;
                }
            };
            let name = |name: &'static str| if count < 4 { &name[..3] } else { name };
            let east_minutes = || time.offset().fix().local_minus_utc() / 60;
            let _ = match letter {
                _ if piece.is_number() => {
                    let number = match letter {
                        'y' | 'Y' => {
                            (if letter == 'y' { local } else { saturday }).year().unsigned_abs()
                                % if count == 2 { 100 } else { u32::MAX }
                        }
                        'M' => local.month(),
                        'w' => saturday.ordinal0() / 7 + 1,
                        'W' => (local.day0() + 6 - since_sunday) / 7 + 1,
                        'D' => local.ordinal(),
                        'd' => local.day(),
                        'F' => local.day0() / 7 + 1,
                        'u' => local.weekday().number_from_monday(),
                        'H' => local.hour(),
                        'k' => (local.hour() + 23) % 24 + 1,
                        'K' => local.hour() % 12,
                        'h' => local.hour12().1,
                        'm' => local.minute(),
                        's' => local.second(),
                        _ => local.nanosecond() / 1_000_000,
                    };
                    write!(out, "{number:0width$}", width = count.min(1000))
                }
                'G' => out.write_str("AD"),
                'M' => out.write_str(name(MONTHS[local.month0() as usize])),
                'E' => out.write_str(name(WEEKDAYS[local.weekday() as usize])),
                'a' => out.write_str(if local.hour12().0 { "PM" } else { "AM" }),
                'z' => write!(out, "{}", time.offset()),
                'X' if east_minutes() == 0 => out.write_str("Z"),
                'X' if count == 1 => write!(out, "{:+03}", east_minutes() / 60),
                _ => write!(
                    out,
                    "{}",
                    time.format(if letter == 'X' && count > 2 { "%:z" } else { "%z" })
                ),
            };
        }
        out
    }

    /// Seconds since 1970. As in Java, a field past its range carries over, and text after the
    /// pattern's end is ignored.
    pub fn parse(&self, text: &str, zone: Tz) -> Option<i64> {
        let (mut year, mut month, mut day, mut millis, mut east_minutes) = (1970, 1, 1, 0, None);
        let (mut rest, mut afternoon, mut has_day_hour) = (text, false, false);
        for (place, piece) in self.0.iter().enumerate() {
            let (letter, count) = match *piece {
                Piece::Field(letter, count) => (letter, count),
                Piece::Plain(plain) => {
                    rest = rest.strip_prefix(plain)?;
                    continue;
                }
            };
            rest = rest.trim_start_matches([' ', '\t']);
            if !piece.is_number() {
                match letter {
                    'M' => month = take_name(&mut rest, &MONTHS)? as i64 + 1,
                    'E' => drop(take_name(&mut rest, &WEEKDAYS)?),
                    'G' => drop(take_name(&mut rest, &["AD"])?),
                    'a' => afternoon = take_name(&mut rest, &["AM", "PM"])? == 1,
                    _ => east_minutes = Some(take_offset(&mut rest, zone)?),
                }
                continue;
            }
            let width = if self.0.get(place + 1).is_some_and(Piece::is_number) {
                count
            } else {
                usize::MAX
            };
            let (before, number) = (rest.len(), take_number(&mut rest, width)?);
            match letter {
                'y' | 'Y' if count <= 2 && before - rest.len() == 2 => {
                    year = number + if number < 50 { 2000 } else { 1900 }
                }
                'y' | 'Y' => year = number,
                'M' => month = number,
                'd' | 'D' => day = number,
                'h' if number == 12 => {}
                'k' if number == 24 => {}
                'H' | 'k' | 'K' | 'h' => millis += number * 3_600_000,
                'm' => millis += number * 60_000,
                's' => millis += number * 1000,
                'S' => millis += number,
                _ => {}
            }
            has_day_hour |= matches!(letter, 'H' | 'k');
        }
        let first = NaiveDate::from_ymd_opt(
            (year + (month - 1).div_euclid(12)).try_into().ok()?,
            (month - 1).rem_euclid(12) as u32 + 1,
            1,
        )?;
        let later = TimeDelta::try_days(day - 1)?
            + TimeDelta::try_milliseconds(millis)?
            + TimeDelta::hours(12 * i64::from(afternoon && !has_day_hour));
        let wall = first.and_hms_opt(0, 0, 0)?.checked_add_signed(later)?.and_utc();
        match east_minutes.flatten() {
            Some(minutes) => Some(wall.timestamp() - 60 * minutes),
            None => {
                Some(super::dates::instant(wall.timestamp_micros(), zone)?.div_euclid(1_000_000))
            }
        }
    }
}

fn take_number(rest: &mut &str, digits_max: usize) -> Option<i64> {
    let digits;
    (digits, *rest) =
        rest.split_at(rest.bytes().take(digits_max).take_while(u8::is_ascii_digit).count());
    digits.parse::<i32>().ok().map(i64::from)
}

/// Whole, or its first three letters.
fn take_name(rest: &mut &str, names: &[&str]) -> Option<usize> {
    names.iter().position(|name| {
        [*name, &name[..name.len().min(3)]].iter().any(|spelling| {
            let split = rest
                .split_at_checked(spelling.len())
                .filter(|(start, _)| start.eq_ignore_ascii_case(spelling));
            split.map(|(_, after)| *rest = after).is_some()
        })
    })
}

/// Minutes east of Greenwich, or the inner `None` for a name of `zone` itself.
pub fn take_offset(rest: &mut &str, zone: Tz) -> Option<Option<i64>> {
    let name;
    (name, *rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_alphabetic).count());
    let Some(sign) = rest.chars().next().filter(|sign| "+-".contains(*sign)) else {
        let is_own = |seconds| {
            DateTime::from_timestamp(seconds, 0)
                .is_some_and(|time| time.with_timezone(&zone).offset().to_string() == name)
        };
        // A January and a July.
        return match is_own(1_704_067_200) || is_own(1_719_792_000) {
            true => Some(None),
            false => {
                ZONES.iter().find(|(known, _)| *known == name).map(|(_, hours)| Some(hours * 60))
            }
        };
    };
    *rest = &rest[1..];
    let hours = take_number(rest, 2)?;
    *rest = rest.strip_prefix(':').unwrap_or(rest);
    let minutes = hours * 60 + take_number(rest, 2).unwrap_or(0);
    Some(Some(if sign == '-' { -minutes } else { minutes }))
}
