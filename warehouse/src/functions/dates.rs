//! Functions of dates, which count days, and of timestamps, which count microseconds on a wall
//! clock. The session's zone relates these to instants.

use std::rc::Rc;

use chrono::{
    DateTime, Datelike, Months, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone, Timelike,
    Weekday,
};
use chrono_tz::Tz;
use kerf_protocol::Error;
use kerf_scan::cells;

use super::call::{Day, Double, Int, Kind, Long, Text, Time};
use super::date_pattern::{DatePattern, take_offset};
use super::{Call, Function};

pub const DAY_MICROS: i64 = 86_400_000_000;
const USUAL: &str = "yyyy-MM-dd HH:mm:ss";

pub(super) fn all() -> Vec<Function> {
    functions! { call;
        "unix_timestamp" | "to_unix_timestamp" (text: Text, pattern: Text = USUAL) -> Long {
            call.compiled(pattern, DatePattern::new)?.parse(text, call.bound.zone)?
        }
        "unix_timestamp" | "to_unix_timestamp" (time: Time, _pattern: Text = "") -> Long { instant(time, call.bound.zone)?.div_euclid(1_000_000) }
        "from_unixtime" (seconds: Long, pattern: Text = USUAL) -> Text { format(call, seconds.checked_mul(1_000_000)?, pattern)? }
        "date_format" (time: Time, pattern: Text) -> Text { format(call, instant(time, call.bound.zone)?, pattern)? }
        "to_date" (day: Day) -> Day { day }
        "year" (day: Day) -> Int { date(day)?.year() }
        "quarter" (day: Day) -> Int { date(day)?.quarter() as i32 }
        "month" (day: Day) -> Int { date(day)?.month() as i32 }
        "day" | "dayofmonth" (day: Day) -> Int { date(day)?.day() as i32 }
        "dayofweek" (day: Day) -> Int { date(day)?.weekday().number_from_sunday() as i32 }
        "weekofyear" (day: Day) -> Int { date(day)?.iso_week().week() as i32 }
        "hour" (text: Text) -> Int { clock_in(text)?.hour() as i32 }
        "hour" (time: Time) -> Int { clock(time)?.hour() as i32 }
        "minute" (text: Text) -> Int { clock_in(text)?.minute() as i32 }
        "minute" (time: Time) -> Int { clock(time)?.minute() as i32 }
        "second" (text: Text) -> Int { clock_in(text)?.second() as i32 }
        "second" (time: Time) -> Int { clock(time)?.second() as i32 }
        "date_add" (day: Day, days: Int) -> Day { date(day.checked_add(days)?)?.to_epoch_days() }
        "date_sub" (day: Day, days: Int) -> Day { date(day.checked_sub(days)?)?.to_epoch_days() }
        "datediff" (end: Day, start: Day) -> Int { end.checked_sub(start)? }
        "last_day" (day: Day) -> Text { last_day(date(day)?)?.to_string() }
        "add_months" (day: Day, months: Int) -> Text {
            let (day, moved) = (date(day)?, add_months(date(day)?.into(), months)?.date());
            if last_day(day)? == day { last_day(moved)? } else { moved }.to_string()
        }
        "next_day" (day: Day, name: Text) -> Text {
            let names = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
            let wanted = names.iter().position(|full| [&full[..2], &full[..3], full].iter().any(|spelling| name.eq_ignore_ascii_case(spelling)))?;
            date(day + 7 - date(day)?.weekday().days_since(Weekday::try_from(wanted as u8).ok()?) as i32)?.to_string()
        }
        "$trunc" (day: Day, unit: Text) -> Text {
            let day = date(day)?.with_day(1)?;
            match unit {
                "MONTH" | "MON" | "MM" => day,
                "QUARTER" | "Q" => day.with_month0(day.month0() / 3 * 3)?,
                "YEAR" | "YYYY" | "YY" => day.with_month(1)?,
                _ => return None,
            }
            .to_string()
        }
        "months_between" (end: Time, start: Time) -> Double {
            let (end, start) = (clock(end)?, clock(start)?);
            let months = f64::from((end.year() - start.year()) * 12) + f64::from(end.month()) - f64::from(start.month());
            let seconds = |time: NaiveDateTime| f64::from(time.day() * 86_400 + time.num_seconds_from_midnight());
            let are_last = last_day(end.date())? == end.date() && last_day(start.date())? == start.date();
            if end.day() == start.day() || are_last { months } else { super::numbers::round(months + (seconds(end) - seconds(start)) / (31.0 * 86_400.0), 8, false) }
        }
        "from_utc_timestamp" (time: Time, zone: Text) -> Time { shifted(call, time, zone, true)? }
        "from_utc_timestamp" (millis: Long, zone: Text) -> Time { shifted(call, wall_clock(millis.checked_mul(1000)?, call.bound.zone)?, zone, true)? }
        "to_utc_timestamp" (time: Time, zone: Text) -> Time { shifted(call, time, zone, false)? }
        "to_utc_timestamp" (millis: Long, zone: Text) -> Time { shifted(call, wall_clock(millis.checked_mul(1000)?, call.bound.zone)?, zone, false)? }
        "$add_months" (time: Time, months: Int) -> Time { add_months(clock(time)?, months)?.and_utc().timestamp_micros() }
        "$add_micros" (time: Time, micros: Long) -> Time { time.checked_add(micros).filter(|later| clock(*later).is_some())? }
        "$micros_between" (end: Time, start: Time) -> Long { end.checked_sub(start)? }
        "$interval" (amount: Text, unit: Text) -> Long { interval(amount.trim(), unit)? }
    }
}

pub fn date(days: i32) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(days)
}

pub fn clock(micros: i64) -> Option<NaiveDateTime> {
    Some(DateTime::from_timestamp_micros(micros)?.naive_utc())
}

/// A timestamp, or a time of day alone.
fn clock_in(text: &str) -> Option<NaiveDateTime> {
    let whole = cells::timestamp(text.as_bytes())
        .or_else(|| cells::timestamp(format!("1970-01-01 {text}").as_bytes()));
    clock(whole?.0)
}

/// As Java does, it takes the later of two instants, and carries a skipped time over the gap.
pub fn instant(wall_micros: i64, zone: Tz) -> Option<i64> {
    let wall = clock(wall_micros)?;
    let offset = zone.offset_from_local_datetime(&wall).latest();
    let offset = offset.or_else(|| {
        Some(zone.offset_from_utc_datetime(&wall.checked_sub_signed(TimeDelta::days(1))?))
    })?;
    Some(wall_micros - i64::from(offset.fix().local_minus_utc()) * 1_000_000)
}

pub fn wall_clock(instant_micros: i64, zone: Tz) -> Option<i64> {
    Some(
        instant_micros
            + i64::from(
                zone.offset_from_utc_datetime(&clock(instant_micros)?).fix().local_minus_utc(),
            ) * 1_000_000,
    )
}

fn format(call: &Call, instant_micros: i64, pattern: &str) -> Option<String> {
    clock(wall_clock(instant_micros, call.bound.zone)?)?;
    Some(
        call.compiled(pattern, DatePattern::new)?
            .format(call.bound.zone.from_utc_datetime(&clock(instant_micros)?)),
    )
}

fn last_day(day: NaiveDate) -> Option<NaiveDate> {
    day.with_day(day.num_days_in_month().into())
}

fn add_months(time: NaiveDateTime, months: i32) -> Option<NaiveDateTime> {
    let step = Months::new(months.unsigned_abs());
    if months < 0 { time.checked_sub_months(step) } else { time.checked_add_months(step) }
}

fn shifted(call: &Call, time: i64, zone: &str, from_utc: bool) -> Option<i64> {
    let read = |name: &str| {
        let fixed =
            || Some((Tz::UTC, take_offset(&mut &*name, Tz::UTC)?.unwrap_or(0) * 60_000_000));
        // Java's own short names, of which these are not a fixed offset.
        let name = [
            ("PST", "America/Los_Angeles"),
            ("CST", "America/Chicago"),
            ("CTT", "Asia/Shanghai"),
            ("IST", "Asia/Kolkata"),
        ]
        .iter()
        .find_map(|(short, full)| (*short == name).then_some(*full))
        .unwrap_or(name);
        let known = name.parse().ok().map(|zone| (zone, 0)).or_else(fixed);
        known.map(Rc::new).ok_or_else(|| {
            Error::invalid(format!(
                "{name:?} is not a time zone; give one such as Asia/Shanghai or GMT+8"
            ))
        })
    };
    let (zone, east_micros) = *call.compiled(zone, read)?;
    Some(if from_utc {
        wall_clock(time, zone)? + east_micros
    } else {
        instant(time, zone)? - east_micros
    })
}

/// In months or in microseconds.
fn interval(amount: &str, unit: &str) -> Option<i64> {
    let (sign, amount) = amount.strip_prefix('-').map_or((1, amount), |rest| (-1, rest));
    let (hour, minute, second) = (3_600_000_000, 60_000_000, 1_000_000);
    let units: &[i64] = match unit {
        "year" => &[12],
        "month" => &[1],
        "year to month" => &[12, 1],
        "week" => &[7 * DAY_MICROS],
        "day" => &[DAY_MICROS],
        "hour" => &[hour],
        "minute" => &[minute],
        "second" => &[second],
        "day to second" => &[DAY_MICROS, hour, minute, second],
        _ => return None,
    };
    let parts: Vec<&str> = amount.split(['-', ' ', ':']).collect();
    let total = parts.iter().zip(units).try_fold(0i64, |total, (part, &unit)| {
        total.checked_add(if unit == second {
            cells::decimal(part.as_bytes(), 18, 6)?.0 as i64
        } else {
            part.parse::<i64>().ok()?.checked_mul(unit)?
        })
    });
    total.filter(|_| parts.len() == units.len()).map(|total| sign * total)
}
