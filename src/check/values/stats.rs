//! The statistics of a tensor's values.

use std::sync::Mutex;

use super::slices::{Slice, Slices, decode, is_decodable};
use crate::check::data::Reader;
use crate::error::Result;
use crate::model::TensorRef;
use crate::threads::{Pool, lock};

const BARS: usize = 16;
/// The range of the whole tensor is not known while a slice is counted. So each slice is counted
/// in this many parts of its own range, and each part goes to the bar that has its middle.
const PARTS: usize = 512;
/// Sums are kept this many times over, so that the compiler can use vector instructions.
const LANES: usize = 8;

/// What the values of one or more tensors are like. NaN and Inf are only counted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TensorStats {
    finite: u64,
    not_finite: u64,
    zeros: u64,
    min: f32,
    max: f32,
    mean: f64,
    /// The sum of the squared distances from the mean.
    spread: f64,
    histogram: Vec<u64>,
}

impl TensorStats {
    fn if_any<T>(&self, value: T) -> Option<T> {
        (self.finite > 0).then_some(value)
    }

    /// The lowest value. Like the next three, it is `None` if no value is finite.
    pub fn min(&self) -> Option<f32> {
        self.if_any(self.min)
    }

    /// The highest value.
    pub fn max(&self) -> Option<f32> {
        self.if_any(self.max)
    }

    /// The mean.
    pub fn mean(&self) -> Option<f64> {
        self.if_any(self.mean)
    }

    /// The standard deviation of the population, as numpy's `std` gives it.
    pub fn std(&self) -> Option<f64> {
        self.if_any((self.spread / self.finite as f64).sqrt())
    }

    /// The share of all values that are zero, from 0 to 1.
    pub fn zeros(&self) -> f64 {
        self.zeros as f64 / (self.finite + self.not_finite).max(1) as f64
    }

    /// How many values are NaN or Inf.
    pub fn not_finite(&self) -> u64 {
        self.not_finite
    }

    /// How many values lie in each of 16 equal parts of the range from `min` to `max`. A value very
    /// near a border may be counted on its other side. It is empty unless only one tensor was read.
    pub fn histogram(&self) -> &[u64] {
        &self.histogram
    }

    /// Makes these the statistics of both tensors together.
    pub fn add(&mut self, other: &Self) {
        let (ours, theirs) = (self.finite as f64, other.finite as f64);
        if self.finite == 0 {
            (self.min, self.max, self.mean, self.spread) =
                (other.min, other.max, other.mean, other.spread);
        } else if other.finite > 0 {
            let step = other.mean - self.mean;
            (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
            self.mean += step * theirs / (ours + theirs);
            self.spread += other.spread + step * step * ours * theirs / (ours + theirs);
        }
        self.finite += other.finite;
        self.not_finite += other.not_finite;
        self.zeros += other.zeros;
        self.histogram.clear();
    }

    /// This takes NaN and Inf out of `values`.
    fn of(values: &mut Vec<f32>) -> Self {
        let all = values.len() as u64;
        let mut total = sum(values, |x| x);
        if !total.is_finite() {
            values.retain(|x| x.is_finite());
            total = sum(values, |x| x);
        }
        let (finite, mean) = (values.len() as u64, total / values.len().max(1) as f64);
        let (mut lows, mut highs) = ([f32::INFINITY; LANES], [f32::NEG_INFINITY; LANES]);
        for group in values.chunks(LANES) {
            for ((low, high), &x) in lows.iter_mut().zip(&mut highs).zip(group) {
                (*low, *high) =
                    (if x < *low { x } else { *low }, if x > *high { x } else { *high });
            }
        }
        Self {
            finite,
            not_finite: all - finite,
            zeros: values.iter().map(|&x| u32::from(x == 0.0)).sum::<u32>().into(),
            min: lows.into_iter().fold(f32::INFINITY, f32::min),
            max: highs.into_iter().fold(f32::NEG_INFINITY, f32::max),
            mean,
            spread: sum(values, |x| (x - mean) * (x - mean)),
            histogram: Vec::new(),
        }
    }

    /// Which of `count` equal parts of the range has this value.
    fn part_of(&self, value: f64, count: usize) -> usize {
        let (min, max) = (f64::from(self.min), f64::from(self.max));
        // If all values are equal this is NaN, which becomes part 0.
        (((value - min) / (max - min) * count as f64) as usize).min(count - 1)
    }
}

fn sum(values: &[f32], term: impl Fn(f64) -> f64) -> f64 {
    let ((groups, rest), mut sums) = (values.as_chunks::<LANES>(), [0.0; LANES]);
    for group in groups {
        sums.iter_mut().zip(group).for_each(|(sum, &x)| *sum += term(x.into()));
    }
    sums.iter().sum::<f64>() + rest.iter().map(|&x| term(x.into())).sum::<f64>()
}

/// One entry for each tensor, which is `None` if it cannot be decoded. All must be whole.
pub(crate) fn tensor_stats<'m>(
    reader: Reader<'m>,
    tensors: &[TensorRef<'m>],
) -> Result<Vec<Option<TensorStats>>> {
    let slices = Slices::new(reader, reader.model.has_costly_reads());
    let slices_of = |tensor| if is_decodable(tensor) { slices.all_of(tensor) } else { 0..0 };
    let wanted: Vec<_> = tensors.iter().map(|&tensor| (tensor, slices_of(tensor))).collect();
    let blank = |&tensor: &TensorRef<'_>| is_decodable(tensor).then(TensorStats::default);
    let all = Mutex::new(Vec::from_iter(tensors.iter().map(blank)));
    let (pool, counted) = (Pool::<Vec<f32>>::default(), Mutex::new(Vec::new()));
    slices.visit(&wanted, |&Slice { index, bytes, .. }| {
        pool.with(|values| {
            decode(tensors[index], bytes, values);
            let stats = TensorStats::of(values);
            lock(&all)[index].get_or_insert_default().add(&stats);
            if tensors.len() == 1 {
                let mut counts = vec![0_u32; PARTS];
                values.iter().for_each(|&x| counts[stats.part_of(x.into(), PARTS)] += 1);
                lock(&counted).push((f64::from(stats.min), f64::from(stats.max), counts));
            }
        });
    })?;
    let mut all = std::mem::take(&mut *lock(&all));
    if let [Some(stats)] = &mut all[..] {
        let mut bars = vec![0; BARS];
        for (min, max, counts) in lock(&counted).iter() {
            for (part, &count) in counts.iter().enumerate() {
                let middle = min + (max - min) * (part as f64 + 0.5) / PARTS as f64;
                bars[stats.part_of(middle, BARS)] += u64::from(count);
            }
        }
        stats.histogram = bars;
    }
    Ok(all)
}
