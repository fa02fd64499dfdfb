//! The streams and statistics of ORC's columns, in its direct encoding with first-version runs.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::{filter, is_not_null};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type};
use kerf_protocol::{Error, Result};
use kerf_scan::Type;
use orc_rust::proto::stream::Kind as Stream;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{self, ColumnStatistics};

use crate::functions::collections::{pick, range};
use crate::functions::convert::plainly;
use crate::text::spell_decimal;

const SECONDS_BEFORE_2015: i64 = 1_420_070_400;
const RUN_MIN: usize = 3;
const RUN_MAX: usize = 130;
const LITERALS_MAX: usize = 128;
const EXTREME_BYTES_MAX: usize = 1024;

pub struct OrcColumn {
    kind: Type,
    /// The numbers of its parts' columns.
    parts: Vec<u32>,
    present: Vec<bool>,
    /// Encoded, but for booleans.
    data: Vec<u8>,
    /// Lengths, scales or nanoseconds.
    second: Vec<u8>,
    stripe: Summary,
    file: Summary,
}

#[derive(Clone, PartialEq, PartialOrd)]
enum Extreme {
    Whole(i128),
    Double(f64),
    Text(String),
}

#[derive(Clone, Default)]
struct Summary {
    values: u64,
    trues: u64,
    has_null: bool,
    has_nan: bool,
    extremes: Option<[Extreme; 2]>,
}

impl Summary {
    fn widen(&mut self, extremes: Option<[Extreme; 2]>) {
        self.extremes = match (self.extremes.take(), extremes) {
            (Some([low, high]), Some([least, greatest])) => Some([
                if least < low { least } else { low },
                if greatest > high { greatest } else { high },
            ]),
            (old, new) => old.or(new),
        };
    }

    fn see<T: PartialOrd + Copy>(
        &mut self,
        values: impl Iterator<Item = T>,
        extreme: impl Fn(T) -> Extreme,
    ) {
        let ends = values.map(|value| [value; 2]).reduce(|[low, high], [value, _]| {
            [if value < low { value } else { low }, if value > high { value } else { high }]
        });
        self.widen(ends.map(|ends| ends.map(extreme)));
    }

    fn statistics(&self, kind: &Type) -> ColumnStatistics {
        let mut all = ColumnStatistics {
            number_of_values: Some(self.values),
            has_null: Some(self.has_null),
            ..Default::default()
        };
        match (kind, &self.extremes) {
            (Type::Boolean, _) => {
                all.bucket_statistics = Some(proto::BucketStatistics { count: vec![self.trues] })
            }
            (Type::Date, &Some([Extreme::Whole(low), Extreme::Whole(high)])) => {
                all.date_statistics = Some(proto::DateStatistics {
                    minimum: Some(low as i32),
                    maximum: Some(high as i32),
                });
            }
            (&Type::Decimal(_, scale), &Some([Extreme::Whole(low), Extreme::Whole(high)])) => {
                let [minimum, maximum] = [low, high].map(|units| {
                    let mut text = Vec::new();
                    spell_decimal(units, scale, false, &mut text);
                    String::from_utf8(text).ok()
                });
                all.decimal_statistics =
                    Some(proto::DecimalStatistics { minimum, maximum, sum: None });
            }
            (_, &Some([Extreme::Whole(low), Extreme::Whole(high)])) => {
                all.int_statistics = Some(proto::IntegerStatistics {
                    minimum: Some(low as i64),
                    maximum: Some(high as i64),
                    sum: None,
                });
            }
            (_, &Some([Extreme::Double(low), Extreme::Double(high)])) if !self.has_nan => {
                all.double_statistics = Some(proto::DoubleStatistics {
                    minimum: Some(low),
                    maximum: Some(high),
                    sum: None,
                });
            }
            (Type::String | Type::Varchar(_), Some([Extreme::Text(low), Extreme::Text(high)]))
                if low.len().max(high.len()) <= EXTREME_BYTES_MAX =>
            {
                all.string_statistics = Some(proto::StringStatistics {
                    minimum: Some(low.clone()),
                    maximum: Some(high.clone()),
                    ..Default::default()
                });
            }
            _ => {}
        }
        all
    }
}

impl OrcColumn {
    pub fn lay_out(kind: &Type, all: &mut Vec<Self>) -> u32 {
        let (number, summary) = (all.len(), Summary::default);
        all.push(Self {
            kind: kind.clone(),
            parts: Vec::new(),
            present: Vec::new(),
            data: Vec::new(),
            second: Vec::new(),
            stripe: summary(),
            file: summary(),
        });
        let parts = match kind {
            Type::Struct(fields) => fields.iter().map(|(_, kind)| kind).collect(),
            Type::Array(item) => vec![&**item],
            Type::Map(key, value) => vec![&**key, value],
            _ => Vec::new(),
        };
        all[number].parts = parts.into_iter().map(|part| Self::lay_out(part, all)).collect();
        number as u32
    }

    pub fn description(&self) -> proto::Type {
        let mut description = proto::Type {
            subtypes: self.parts.clone(),
            maximum_length: self.kind.length().map(|length| length as u32),
            ..Default::default()
        };
        description.set_kind(match &self.kind {
            Type::Boolean => Kind::Boolean,
            Type::TinyInt => Kind::Byte,
            Type::SmallInt => Kind::Short,
            Type::Int | Type::Months => Kind::Int,
            Type::BigInt | Type::Duration => Kind::Long,
            Type::Float => Kind::Float,
            Type::Double => Kind::Double,
            Type::Void | Type::String => Kind::String,
            Type::Varchar(_) => Kind::Varchar,
            Type::Char(_) => Kind::Char,
            Type::Binary => Kind::Binary,
            Type::Date => Kind::Date,
            Type::Timestamp => Kind::Timestamp,
            Type::Array(_) => Kind::List,
            Type::Map(..) => Kind::Map,
            Type::Decimal(..) => Kind::Decimal,
            Type::Struct(_) => Kind::Struct,
        });
        match &self.kind {
            Type::Decimal(digits, scale) => {
                (description.precision, description.scale) =
                    (Some((*digits).into()), Some((*scale).into()))
            }
            Type::Struct(fields) => {
                description.field_names = fields.iter().map(|(name, _)| name.clone()).collect()
            }
            _ => {}
        }
        description
    }

    pub fn bytes(&self) -> usize {
        self.present.len() + self.data.len() + self.second.len()
    }

    pub fn append_row(all: &mut [Self], columns: &[ArrayRef]) -> Result<()> {
        all[0].stripe.values += columns[0].len() as u64;
        Self::append_parts(all, 0, columns)
    }

    fn append_parts(all: &mut [Self], number: usize, parts: &[ArrayRef]) -> Result<()> {
        for (number, values) in all[number].parts.clone().into_iter().zip(parts) {
            let inner = all[number as usize].append(values)?;
            Self::append_parts(all, number as usize, &inner)?;
        }
        Ok(())
    }

    /// Returns the values of its parts.
    fn append(&mut self, values: &ArrayRef) -> Result<Vec<ArrayRef>> {
        self.present.extend((0..values.len()).map(|row| values.is_valid(row)));
        self.stripe.has_null |= values.null_count() > 0;
        let values = is_not_null(values)
            .and_then(|present| filter(values, &present))
            .map_err(Error::invalid)?;
        self.stripe.values += values.len() as u64;
        let Self { data, second, stripe, .. } = self;
        match &self.kind {
            Type::Struct(_) => return Ok(values.as_struct().columns().to_vec()),
            Type::Array(_) | Type::Map(..) => {
                let ranges = (0..values.len()).map(|row| range(values.as_list(), row));
                integers(
                    &Vec::from_iter(ranges.clone().map(|items| items.len() as i64)),
                    false,
                    second,
                );
                let items = pick(values.as_list::<i32>().values(), ranges.flatten().map(Some))?;
                return Ok(if matches!(self.kind, Type::Map(..)) {
                    items.as_struct().columns().to_vec()
                } else {
                    vec![items]
                });
            }
            Type::Boolean => {
                stripe.trues += values.as_boolean().true_count() as u64;
                data.extend(values.as_boolean().values().iter().map(u8::from));
            }
            Type::Float | Type::Double => {
                match values.as_primitive_opt::<Float32Type>() {
                    Some(floats) => {
                        data.extend(floats.values().iter().flat_map(|value| value.to_le_bytes()))
                    }
                    None => data.extend(
                        values
                            .as_primitive::<Float64Type>()
                            .values()
                            .iter()
                            .flat_map(|value| value.to_le_bytes()),
                    ),
                }
                let doubles = plainly(&values, &DataType::Float64)?;
                let doubles = doubles.as_primitive::<Float64Type>().values();
                stripe.has_nan |= doubles.iter().any(|value| value.is_nan());
                stripe.see(doubles.iter().copied(), Extreme::Double);
            }
            Type::Decimal(_, scale) => {
                let units = values.as_primitive::<Decimal128Type>().values();
                units.iter().for_each(|units| varint((units << 1 ^ units >> 127) as u128, data));
                integers(&vec![i64::from(*scale); units.len()], true, second);
                stripe.see(units.iter().copied(), Extreme::Whole);
            }
            Type::Void | Type::String | Type::Varchar(_) | Type::Char(_) | Type::Binary => {
                let bytes = plainly(&values, &DataType::Binary)?;
                let bytes = bytes.as_binary::<i32>().iter().flatten();
                integers(
                    &Vec::from_iter(
                        bytes.inspect(|value| data.extend(*value)).map(|value| value.len() as i64),
                    ),
                    false,
                    second,
                );
                stripe.see(values.as_string_opt::<i32>().into_iter().flatten().flatten(), |text| {
                    Extreme::Text(text.to_owned())
                });
            }
            kind => {
                let numbers = plainly(&values, &DataType::Int64)?;
                let numbers = numbers.as_primitive::<Int64Type>().values();
                match kind {
                    Type::Timestamp => {
                        return timestamps(numbers, data, second).map(|()| Vec::new());
                    }
                    Type::TinyInt => {
                        bytes(&Vec::from_iter(numbers.iter().map(|number| *number as u8)), data)
                    }
                    _ => integers(numbers, true, data),
                }
                stripe.see(numbers.iter().copied(), |number| Extreme::Whole(number.into()));
            }
        }
        Ok(Vec::new())
    }

    pub fn take_stripe(&mut self) -> (Vec<(Stream, Vec<u8>)>, ColumnStatistics) {
        let (stripe, present) =
            (std::mem::take(&mut self.stripe), std::mem::take(&mut self.present));
        let (data, second) = (std::mem::take(&mut self.data), std::mem::take(&mut self.second));
        let mut streams =
            Vec::from_iter(stripe.has_null.then(|| (Stream::Present, bits(&present))));
        streams.extend(match &self.kind {
            Type::Struct(_) => vec![],
            Type::Array(_) | Type::Map(..) => vec![(Stream::Length, second)],
            Type::Boolean => {
                vec![(Stream::Data, bits(&Vec::from_iter(data.iter().map(|byte| *byte == 1))))]
            }
            Type::Decimal(..) | Type::Timestamp => {
                vec![(Stream::Data, data), (Stream::Secondary, second)]
            }
            kind if kind.is_text() || matches!(kind, Type::Binary | Type::Void) => {
                vec![(Stream::Data, data), (Stream::Length, second)]
            }
            _ => vec![(Stream::Data, data)],
        });
        self.file.values += stripe.values;
        self.file.trues += stripe.trues;
        self.file.has_null |= stripe.has_null;
        self.file.has_nan |= stripe.has_nan;
        self.file.widen(stripe.extremes.clone());
        (streams, stripe.statistics(&self.kind))
    }

    pub fn file_statistics(&self) -> ColumnStatistics {
        self.file.statistics(&self.kind)
    }
}

fn timestamps(micros: &[i64], seconds_out: &mut Vec<u8>, nanos_out: &mut Vec<u8>) -> Result<()> {
    if micros.iter().any(|micros| (-999_000..0).contains(micros)) {
        return Err(Error::invalid(
            "ORC cannot hold a fraction of the last second of 1969; round it, or use Parquet",
        ));
    }
    // Before 1970, readers take a second off a time that has a millisecond or more.
    let seconds = micros.iter().map(|micros| {
        micros.div_euclid(1_000_000)
            + i64::from(*micros < 0 && micros.rem_euclid(1_000_000) >= 1000)
            - SECONDS_BEFORE_2015
    });
    integers(&Vec::from_iter(seconds), true, seconds_out);
    // The low bits say how many zeros to put back, less one.
    let nanos = micros
        .iter()
        .map(|micros| micros.rem_euclid(1_000_000))
        .map(|fraction| if fraction == 0 { 0 } else { fraction << 3 | 2 });
    integers(&Vec::from_iter(nanos), false, nanos_out);
    Ok(())
}

fn varint(mut value: u128, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Cuts values into runs and literals. `step` is a run's distance between two values, if they can be in one.
fn runs<T: Copy>(
    values: &[T],
    step: impl Fn(T, T) -> Option<i8>,
    mut write: impl FnMut(&[T], Option<i8>),
) {
    let (mut start, mut at) = (0, 0);
    while at < values.len() {
        let first = values.get(at + 1).and_then(|next| step(values[at], *next));
        let length = 1 + values[at..]
            .windows(2)
            .take(RUN_MAX - 1)
            .take_while(|pair| first.is_some() && step(pair[0], pair[1]) == first)
            .count();
        if length >= RUN_MIN {
            values[start..at].chunks(LITERALS_MAX).for_each(|literals| write(literals, None));
            write(&values[at..at + length], first);
            start = at + length;
        }
        at = start.max(at + 1);
    }
    values[start..].chunks(LITERALS_MAX).for_each(|literals| write(literals, None));
}

fn header(length: usize, is_run: bool) -> u8 {
    if is_run { (length - RUN_MIN) as u8 } else { (length as u8).wrapping_neg() }
}

fn integers(values: &[i64], is_signed: bool, out: &mut Vec<u8>) {
    runs(
        values,
        |one, next| next.checked_sub(one)?.try_into().ok(),
        |values, step| {
            out.push(header(values.len(), step.is_some()));
            out.extend(step.map(|step| step as u8));
            for value in if step.is_some() { &values[..1] } else { values } {
                varint(
                    (if is_signed { value << 1 ^ value >> 63 } else { *value } as u64).into(),
                    out,
                );
            }
        },
    );
}

fn bytes(values: &[u8], out: &mut Vec<u8>) {
    runs(
        values,
        |one, next| (one == next).then_some(0),
        |values, step| {
            out.push(header(values.len(), step.is_some()));
            out.extend(if step.is_some() { &values[..1] } else { values });
        },
    );
}

fn bits(values: &[bool]) -> Vec<u8> {
    let (byte, mut out) = (
        |eight: &[bool]| {
            eight.iter().zip((0..8).rev()).map(|(bit, place)| u8::from(*bit) << place).sum()
        },
        Vec::new(),
    );
    bytes(&Vec::from_iter(values.chunks(8).map(byte)), &mut out);
    out
}
