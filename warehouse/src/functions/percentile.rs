//! Percentiles. An aggregate counts how often each value comes, and a function reads them off.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, ListArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};
use kerf_protocol::{Error, Result};
use kerf_scan::Type;

use super::call::Double;
use super::collections::range;
use super::{Call, Function, kernel};

/// With more different values than this, an approximate count joins neighbours.
const BINS: usize = 10_000;

pub(super) fn all() -> Vec<Function> {
    vec![
        kernel(&["$percentile"], |call| read_off(call, exact)),
        kernel(&["$percentile_approx"], |call| read_off(call, approximate)),
    ]
}

/// Gives an array of each value and then its count, by rising value.
pub fn counts(is_exact: bool) -> Arc<AggregateUDF> {
    let pairs = Type::array(Type::Double).data_type();
    Arc::new(create_udaf(
        if is_exact { "$counts" } else { "$histogram" },
        vec![DataType::Float64],
        Arc::new(pairs.clone()),
        Volatility::Immutable,
        Arc::new(move |_| Ok(Box::new(Counts { by_bits: HashMap::new(), is_exact }))),
        Arc::new(vec![pairs]),
    ))
}

#[derive(Debug)]
struct Counts {
    by_bits: HashMap<u64, f64>,
    is_exact: bool,
}

impl Counts {
    fn sorted(&self) -> Vec<[f64; 2]> {
        let mut pairs: Vec<_> =
            self.by_bits.iter().map(|(bits, count)| [f64::from_bits(*bits), *count]).collect();
        pairs.sort_by(|one, other| one[0].total_cmp(&other[0]));
        pairs
    }

    fn add(&mut self, [value, count]: [f64; 2]) {
        *self.by_bits.entry(value.to_bits()).or_default() += count;
        if self.is_exact || self.by_bits.len() < 4 * BINS {
            return;
        }
        let mut bins = self.sorted();
        let share = bins.iter().map(|[_, count]| count).sum::<f64>() / BINS as f64;
        bins.dedup_by(|[next, more], [mean, count]| {
            let fits = *count + *more <= share;
            if fits {
                *count += *more;
                *mean += (*next - *mean) * *more / *count;
            }
            fits
        });
        self.by_bits.clear();
        bins.into_iter().for_each(|bin| self.add(bin));
    }
}

impl Accumulator for Counts {
    fn update_batch(&mut self, values: &[ArrayRef]) -> PlanResult<()> {
        values[0]
            .as_primitive::<Float64Type>()
            .iter()
            .flatten()
            .for_each(|value| self.add([value, 1.0]));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> PlanResult<()> {
        let lists = states[0].as_list();
        (0..states[0].len()).flat_map(|row| pairs(lists, row)).for_each(|pair| self.add(*pair));
        Ok(())
    }

    fn state(&mut self) -> PlanResult<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> PlanResult<ScalarValue> {
        let numbers = self.sorted().into_flattened().into_iter().map(Some);
        Ok(ScalarValue::List(
            ListArray::from_iter_primitive::<Float64Type, _, _>([Some(numbers)]).into(),
        ))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.by_bits.capacity() * size_of::<[f64; 2]>()
    }
}

fn pairs(lists: &ListArray, row: usize) -> &[[f64; 2]] {
    lists.values().as_primitive::<Float64Type>().values()[range(lists, row)].as_chunks().0
}

fn read_off(call: &Call, read: fn(&[[f64; 2]], f64, f64) -> Option<f64>) -> Result<ArrayRef> {
    let (counts, fractions) = (call.column(0)?, call.view::<Double>(1));
    let percentile = |row| {
        let (pairs, fraction) = (pairs(counts.as_list(), row), fractions.get(row)?);
        let fraction = call.check(
            Some(fraction)
                .filter(|fraction| (0.0..=1.0).contains(fraction))
                .ok_or_else(|| Error::invalid("a percentile lies between 0 and 1")),
        )?;
        read(pairs, pairs.iter().map(|[_, count]| count).sum(), fraction)
    };
    Ok(Arc::new((0..call.rows).map(percentile).collect::<Float64Array>()))
}

/// The place of the first value with which the count reaches `wanted`, and the count before it.
fn reach(pairs: &[[f64; 2]], wanted: f64) -> Option<(usize, f64)> {
    let mut so_far = 0.0;
    let place = pairs.iter().position(|[_, count]| {
        so_far += count;
        so_far >= wanted
    })?;
    Some((place, so_far - pairs[place][1]))
}

fn exact(pairs: &[[f64; 2]], total: f64, fraction: f64) -> Option<f64> {
    let position = (total - 1.0) * fraction;
    let (below, above) = (position.floor(), position.ceil());
    let (low, high) =
        (pairs[reach(pairs, below + 1.0)?.0][0], pairs[reach(pairs, above + 1.0)?.0][0]);
    Some(if low == high { low } else { (above - position) * low + (position - below) * high })
}

fn approximate(pairs: &[[f64; 2]], total: f64, fraction: f64) -> Option<f64> {
    let (place, before) = reach(pairs, total * fraction)?;
    let ([low, _], [high, count]) = (pairs[place.saturating_sub(1)], pairs[place]);
    Some(low + (total * fraction - before) * (high - low) / count)
}
