//! Each column coded into at most 256 ordered bins, once for all nodes and trees.
//!
//! The choice of bins affects speed alone: a bin that holds several values is opened on demand.

use std::array::from_fn;
use std::ops::Range;

use rayon::prelude::*;

use super::data::Data;
use crate::column::{NULL, Numbers, StoredColumn};
use crate::error::ensure;
use crate::{Job, Result};

pub const MAX_BINS: usize = 256;
pub const SUB_BINS: usize = 16;
/// Rows of bins are padded to whole words, which are swapped at once.
pub const WORD: usize = 8;
/// How many bins' sums fit comfortably in the first-level cache.
const CACHED_BINS: usize = 1100;
/// A column with fewer bins has few rows, or few values that share a bin.
const MIN_DIVIDED_BINS: usize = MAX_BINS / 2;
const BLOCK_CELLS: usize = 1 << 16;
const MAX_BLOCK_ROWS: usize = 2048;
const LANES: usize = 8;

#[derive(Debug, Clone)]
pub enum Kind<'a> {
    /// Bin b holds the values in (`edges[b − 1]`, `edges[b]`]; unless `mixed`, only `edges[b]`.
    Numbers { values: Numbers<'a>, edges: Vec<f64>, mixed: Vec<bool> },
    /// A bin per level. With too many levels for that, one bin holds them all.
    Levels { codes: &'a [u16], levels: usize, ordered: bool },
}

#[derive(Debug, Clone)]
pub struct Feature<'a> {
    pub kind: Kind<'a>,
    /// Where its bins start in a histogram of all columns.
    pub offset: usize,
    /// The last bin.
    pub null_bin: usize,
    /// The bins that any row may have, ascending, without that of the nulls.
    pub used_bins: Vec<u8>,
    pub has_mixed_bins: bool,
    pub sub_bins: Option<SubBins>,
}

/// Which bins hold a value off their edge (odd entries). Marking one needs no read.
type Marks = [bool; 2 * MAX_BINS];

impl<'a> Feature<'a> {
    fn new(column: StoredColumn<'a>, ordered: bool) -> Result<Self> {
        let (kind, null_bin) = match column {
            StoredColumn::Numeric(values) => {
                let edges = choose_edges(values);
                let null_bin = edges.len();
                (Kind::Numbers { values, edges, mixed: Vec::new() }, null_bin)
            }
            StoredColumn::Categorical { codes, levels } => {
                // Adding one wraps NULL round to zero.
                let largest = codes.iter().fold(0, |most: u16, c| most.max(c.wrapping_add(1)));
                ensure(usize::from(largest) <= levels, "a level code is out of range")?;
                let null_bin = if levels < MAX_BINS { levels } else { 1 };
                (Kind::Levels { codes, levels, ordered }, null_bin)
            }
        };
        let used_bins = (0..null_bin).map(|bin| bin as u8).collect();
        Ok(Self { kind, offset: 0, null_bin, used_bins, has_mixed_bins: false, sub_bins: None })
    }

    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.null_bin + 1
    }

    /// Writes the bins of `rows` to this `column` of `out`, which has `stride` bytes for each.
    fn code(
        &self,
        (rows, column): (Range<usize>, usize),
        out: &mut [u8],
        stride: usize,
        marks: &mut Marks,
        buffer: &mut [f64],
    ) {
        match &self.kind {
            Kind::Numbers { values, edges, .. } => {
                let values = values.read(rows, buffer);
                code_numbers(values, edges, &mut out[column..], stride, marks);
                if let Some(sub_bins) = self.sub_bins {
                    sub_bins.code(values, edges, column, out, stride);
                }
            }
            Kind::Levels { codes, levels, .. } => {
                for (out, &code) in out[column..].iter_mut().step_by(stride).zip(&codes[rows]) {
                    let bin = if *levels < MAX_BINS { code as u8 } else { 0 };
                    *out = if code == NULL { self.null_bin as u8 } else { bin };
                }
            }
        }
    }
}

/// Where a column's sixteenths are in a row of bins, counted in half bytes.
#[derive(Debug, Clone, Copy)]
pub struct SubBins(usize);

impl SubBins {
    /// Fills this place in each row of `out`, whose `column` has the bins of `values` already.
    /// All that matters is that a larger value never gets a lower sixteenth of the same bin.
    fn code(self, values: &[f64], edges: &[f64], column: usize, out: &mut [u8], stride: usize) {
        let spans: [(f64, f64); MAX_BINS] =
            from_fn(|bin| match edges.get(bin.wrapping_sub(1)..=bin) {
                Some(&[low, high]) => (low, SUB_BINS as f64 / (high - low)),
                _ => (0.0, 0.0),
            });
        for (value, bins) in values.iter().zip(out.chunks_exact_mut(stride)) {
            let (low, scale) = spans[usize::from(bins[column])];
            let sixteenth = (((value - low) * scale) as u8).min(SUB_BINS as u8 - 1);
            bins[self.0 / 2] |= sixteenth << (self.0 % 2 * 4);
        }
    }

    #[inline(always)]
    pub fn read(self, bins: &[u8]) -> usize {
        usize::from(bins[self.0 / 2] >> (self.0 % 2 * 4)) % SUB_BINS
    }
}

/// The columns' bins, apart from the rows' codes.
#[derive(Debug, Clone)]
pub struct Binning<'a> {
    pub features: Vec<Feature<'a>>,
    /// Bytes per row of codes.
    pub stride: usize,
    pub total_bins: usize,
    /// How many columns to sum in one pass over a block of rows.
    pub columns_per_pass: usize,
}

impl<'a> Binning<'a> {
    /// Also gives each row's bins, one row after another. Columns of many values may have
    /// `sub_bins` too, which follow the bins.
    pub fn new(data: &Data<'a>, sub_bins: bool, job: &Job) -> Result<(Self, Vec<u8>)> {
        let columns = data.columns.par_iter().zip(data.ordered);
        let mut features: Vec<Feature> = columns
            .map(|(&column, &ordered)| job.check().and_then(|()| Feature::new(column, ordered)))
            .collect::<Result<_>>()?;
        let (mut total_bins, mut half_bytes) = (0, 2 * features.len());
        for feature in &mut features {
            feature.offset = total_bins;
            total_bins += feature.null_bin + 1;
            let is_numeric = matches!(feature.kind, Kind::Numbers { .. });
            if sub_bins && is_numeric && feature.null_bin >= MIN_DIVIDED_BINS {
                feature.sub_bins = Some(SubBins(half_bytes));
                half_bytes += 1;
            }
        }
        let stride = half_bytes.div_ceil(2).next_multiple_of(WORD);
        let columns_per_pass = CACHED_BINS * features.len() / total_bins;
        let mut binning = Self { features, stride, total_bins, columns_per_pass };
        let codes = binning.code_rows(data.y.len(), job)?;
        Ok((binning, codes))
    }

    fn code_rows(&mut self, height: usize, job: &Job) -> Result<Vec<u8>> {
        let (stride, width) = (self.stride, self.features.len());
        let block = (BLOCK_CELLS / stride).clamp(64, MAX_BLOCK_ROWS);
        let mut codes = vec![0; height * stride];
        let unmarked = || vec![[false; 2 * MAX_BINS]; width];
        let marks = (codes.par_chunks_mut(block * stride).enumerate())
            .try_fold(unmarked, |mut marks, (index, out)| {
                let rows = index * block..index * block + out.len() / stride;
                let mut buffer = [0.0; MAX_BLOCK_ROWS];
                for (column, feature) in self.features.iter().enumerate() {
                    feature.code(
                        (rows.clone(), column),
                        out,
                        stride,
                        &mut marks[column],
                        &mut buffer,
                    );
                }
                job.check().map(|()| marks)
            })
            .try_reduce_with(|mut marks, others| {
                let pairs = marks.as_flattened_mut().iter_mut().zip(others.as_flattened());
                pairs.for_each(|(mark, other)| *mark |= other);
                Ok(marks)
            })
            .unwrap_or_else(|| Ok(unmarked()))?;
        for (feature, marks) in self.features.iter_mut().zip(marks) {
            if let Kind::Numbers { edges, mixed, .. } = &mut feature.kind {
                *mixed = (0..edges.len()).map(|bin| marks[2 * bin + 1]).collect();
                feature.has_mixed_bins = mixed.contains(&true);
                feature
                    .used_bins
                    .retain(|&bin| marks[2 * usize::from(bin)] || mixed[usize::from(bin)]);
            }
        }
        Ok(codes)
    }
}

/// Quantiles of a sample, then infinity. A common value gets a second edge just below it, so that
/// rare values that the sample missed do not share its bin.
fn choose_edges(values: Numbers) -> Vec<f64> {
    let quantiles = (values.len() / 32).clamp(32, MAX_BINS - 2);
    let size = (values.len() / 16).clamp(512, 4096).min(values.len());
    // Steps of the golden ratio cannot line up with a period in the data.
    let position = |draw: usize| {
        let turn = (draw as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((u128::from(turn) * values.len() as u128) >> 64) as usize
    };
    let drawn = (0..size).map(|draw| values.at(position(draw)));
    let mut sample: Vec<f64> = drawn.filter(|value| !value.is_nan()).collect();
    sample.sort_unstable_by(f64::total_cmp);
    // With so few distinct values, each can have both of its edges.
    let few_values = 2 * sample.chunk_by(|a, b| a == b).count() <= quantiles;
    let quantiles_in = |count: usize| count * quantiles / sample.len();
    let (mut edges, mut passed) = (Vec::new(), 0);
    for tied in sample.chunk_by(|a, b| a == b) {
        // How many of the quantiles fall on this value.
        let filled = quantiles_in(passed + tied.len()) - quantiles_in(passed);
        passed += tied.len();
        let below = tied[0].next_down();
        if (few_values || filled > 1) && edges.last() != Some(&below) {
            edges.push(below);
        }
        if few_values || filled > 0 {
            edges.push(tied[0]);
        }
    }
    edges.push(f64::INFINITY);
    edges
}

/// A binary search without branches, on several values at once to hide its latency.
fn code_numbers(values: &[f64], edges: &[f64], out: &mut [u8], stride: usize, marks: &mut Marks) {
    let mut padded = [f64::INFINITY; MAX_BINS];
    padded[..edges.len()].copy_from_slice(edges);
    let first_step = (edges.len() + 1).next_power_of_two() / 2;
    let mut code = |values: &[f64; LANES], count: usize, out: &mut [u8]| {
        let (mut bins, mut step) = ([0; LANES], first_step);
        while step > 0 {
            for (bin, &value) in bins.iter_mut().zip(values) {
                // NaN is at or below no edge, so it ends up past the last one.
                let within = value <= padded[(*bin + step - 1) % MAX_BINS];
                *bin = std::hint::select_unpredictable(within, *bin, *bin + step);
            }
            step /= 2;
        }
        for lane in 0..count {
            let bin = bins[lane].min(edges.len()) % MAX_BINS;
            marks[2 * bin + usize::from(values[lane] != padded[bin])] = true;
            out[lane * stride] = bin as u8;
        }
    };
    let (whole, rest) = values.as_chunks::<LANES>();
    for (values, out) in whole.iter().zip(out.chunks_mut(LANES * stride)) {
        code(values, LANES, out);
    }
    if !rest.is_empty() {
        let last = from_fn(|lane| rest[lane % rest.len()]);
        code(&last, rest.len(), &mut out[whole.len() * LANES * stride..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bins_are_ordered_and_nulls_come_last() {
        let mut values: Vec<f64> = (0..5003).map(|i| f64::from(i * 7919 % 5003).powi(5)).collect();
        values[..2000].fill(0.0);
        values[5002] = f64::NAN;
        let edges = choose_edges(Numbers::F64(&values));
        assert!(edges.len() < MAX_BINS && edges.is_sorted_by(|a, b| a < b));
        let (mut bins, mut marks) = (vec![0; values.len()], [false; 2 * MAX_BINS]);
        code_numbers(&values, &edges, &mut bins, 1, &mut marks);
        for (value, &bin) in values.iter().zip(&bins) {
            let expected = edges.iter().position(|edge| value <= edge).unwrap_or(edges.len());
            assert_eq!(usize::from(bin), expected);
        }
        assert!(!marks[2 * usize::from(bins[0]) + 1], "the common value has a bin to itself");
    }
}
