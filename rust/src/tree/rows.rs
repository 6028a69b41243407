//! A node's rows. They are moved as the tree grows, so that every pass reads memory in order.

use std::array::from_fn;

use rayon::prelude::*;

use super::bins::{MAX_BINS, WORD};
use super::data::Data;
use super::sums::{Sums, deviation};

/// Rows examined at a time, so that picking some of them needs no branch.
const BLOCK: usize = 64;
/// A large node is worked on in parallel, in pieces that depend on its size alone. They fix
/// the order of addition, and so the last bits of every sum.
pub const PIECE_ROWS: usize = 1 << 15;
/// The `sse` is what a subtraction leaves of the squares about a centre. This share loses six bits.
const MIN_SSE_SHARE: f64 = 1.0 / 64.0;
/// A pass brings the centre within rounding of the mean, so this is only a guarantee of an end.
const MAX_RECENTRINGS: usize = 32;

/// For each byte, the positions of its set bits, a byte each and the lowest first.
static SET_BITS: [u64; 256] = {
    let (mut table, mut bits) = ([0; 256], 1_usize);
    while bits < 256 {
        table[bits] = table[bits & (bits - 1)] << 8 | bits.trailing_zeros() as u64;
        bits += 1;
    }
    table
};

#[derive(Debug, Clone, Copy)]
pub struct Row {
    pub y: f64,
    pub weight: f64,
    /// Its position in the columns.
    pub id: u32,
}

impl Row {
    /// `factor` multiplies its weight.
    pub fn new(data: &Data, id: usize, factor: f64) -> Self {
        Self { y: data.y[id], weight: factor * data.weights[id], id: id as u32 }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Summary<const K: usize> {
    pub rows: usize,
    pub weight: f64,
    pub mean: [f64; K],
    /// Σ w |y − mean|²
    pub sse: f64,
    pub min_weight: f64,
    pub is_constant: bool,
}

/// `bins` holds `stride` bytes for each row. A node's rows are never empty.
#[derive(Debug, Default)]
pub struct Rows<'a> {
    pub rows: &'a mut [Row],
    pub bins: &'a mut [u8],
    pub stride: usize,
}

impl Rows<'_> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn first_outcome<const K: usize>(&self) -> [f64; K] {
        deviation(self.rows[0].y, &[0.0; K])
    }

    /// `centre` is a guess at the mean. A poor one would cost precision, so it is improved.
    pub fn summarize<const K: usize>(&self, mut centre: [f64; K]) -> Summary<K> {
        let first = self.rows[0].y;
        let is_constant = self.rows.iter().all(|row| row.y == first);
        if is_constant {
            centre = self.first_outcome();
        }
        let (mut sums, mut min_weight) = self.sum_about(centre);
        for _ in 0..MAX_RECENTRINGS {
            if sums.sse() >= MIN_SSE_SHARE * sums.squares {
                break;
            }
            centre = mean_of(&sums, centre);
            (sums, min_weight) = self.sum_about(centre);
        }
        let mean = if K == 1 { mean_of(&sums, centre) } else { self.shares() };
        let sse = sums.sse();
        Summary { rows: self.len(), weight: sums.weight, mean, sse, min_weight, is_constant }
    }

    /// Each label's share. Summed about zero, it is exactly 0 or 1 where it should be.
    fn shares<const K: usize>(&self) -> [f64; K] {
        self.sum_about([0.0; K]).0.mean()
    }

    /// The sums, and the smallest weight.
    fn sum_about<const K: usize>(&self, centre: [f64; K]) -> (Sums<K>, f64) {
        let add =
            |a: (Sums<K>, f64), b: (Sums<K>, f64)| (a.0 + b.0, if b.1 < a.1 { b.1 } else { a.1 });
        let none = (Sums::default(), f64::INFINITY);
        let term = |row: &Row| (Sums::of_row(row.weight, row.y, &centre), row.weight);
        let sum = |rows: &[Row]| rows.iter().map(term).fold(none, add);
        if self.len() < 2 * PIECE_ROWS {
            return sum(self.rows);
        }
        let pieces: Vec<_> = self.rows.par_chunks(PIECE_ROWS).map(sum).collect();
        pieces.into_iter().fold(none, add)
    }

    /// The bins of `column` below `end` that hold a row, ascending. They are written to `out`,
    /// a word at a time and with no branch.
    #[inline(always)]
    pub fn occupied_bins<'b>(
        &self,
        column: usize,
        end: usize,
        out: &'b mut [u8; MAX_BINS + WORD],
    ) -> &'b [u8] {
        let mut marks = [0_u8; MAX_BINS];
        for &bin in self.bins[column..].iter().step_by(self.stride) {
            marks[usize::from(bin)] = 1;
        }
        marks[end] = 0;
        let (mut count, mut first) = (0, 0_u64);
        for &marks in &marks.as_chunks::<WORD>().0[..end.div_ceil(WORD)] {
            // The product gathers a bit from each byte.
            let bits = (u64::from_le_bytes(marks).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
            let bins = SET_BITS[usize::from(bits)] | first;
            out[count % MAX_BINS..][..WORD].copy_from_slice(&bins.to_le_bytes());
            count += bits.count_ones() as usize;
            first = first.wrapping_add(0x0808_0808_0808_0808);
        }
        &out[..count]
    }

    /// Calls `visit(row, bin)` on the rows whose bin in `column` is `wanted`.
    #[inline(always)]
    pub fn visit(
        &self,
        column: usize,
        wanted: impl Fn(u8) -> bool,
        mut visit: impl FnMut(&Row, u8),
    ) {
        for (rows, bins) in self.rows.chunks(BLOCK).zip(self.bins.chunks(BLOCK * self.stride)) {
            let bins = &bins[column..];
            let mut picked = pick((rows, bins, self.stride), |_, bin| wanted(bin));
            while picked != 0 {
                let index = pop_lowest(&mut picked);
                visit(&rows[index], bins[index * self.stride]);
            }
        }
    }

    /// Divides the rows, given that `goes_left(row, its bin in column)` holds of `count` of them.
    /// Only rows on the wrong side move.
    #[inline(always)]
    pub fn partition(
        self,
        column: usize,
        count: usize,
        goes_left: impl Fn(&Row, u8) -> bool + Sync,
    ) -> [Self; 2] {
        let pieces = self.len() / PIECE_ROWS;
        let (mut left, mut right) = self.split_at(count);
        if pieces < 2 {
            left.exchange(&mut right, column, &goes_left);
            return [left, right];
        }
        // Pairs of pieces, one from each side, exchange rows in parallel; the rest do so in turn.
        let (mut lefts, mut rights) = (left.pieces(pieces), right.pieces(pieces));
        let exchange = |left: &mut Rows, right: &mut Rows| {
            let (settled_left, settled_right) = left.exchange(right, column, &goes_left);
            left.skip(settled_left);
            right.skip(settled_right);
        };
        lefts.par_iter_mut().zip(&mut rights).for_each(|(left, right)| exchange(left, right));
        while let (Some(left), Some(right)) = (lefts.last_mut(), rights.last_mut()) {
            exchange(left, right);
            let finished = if left.rows.is_empty() { &mut lefts } else { &mut rights };
            finished.pop();
        }
        [left, right]
    }

    /// Swaps misplaced rows until one side has none. Counts the settled rows at the start of each.
    #[inline(always)]
    fn exchange(
        &mut self,
        right: &mut Rows,
        column: usize,
        goes_left: impl Fn(&Row, u8) -> bool,
    ) -> (usize, usize) {
        let (mut in_left, mut in_right) = (Misplaced::default(), Misplaced::default());
        while in_left.refill(self, column, |row, bin| !goes_left(row, bin))
            && in_right.refill(right, column, &goes_left)
        {
            while (in_left.picked != 0) & (in_right.picked != 0) {
                self.swap(in_left.take(), right, in_right.take());
            }
        }
        (in_left.settled(), in_right.settled())
    }

    fn split_at(self, count: usize) -> (Self, Self) {
        let stride = self.stride;
        let (rows, other_rows) = self.rows.split_at_mut(count);
        let (bins, other_bins) = self.bins.split_at_mut(count * stride);
        (Self { rows, bins, stride }, Self { rows: other_rows, bins: other_bins, stride })
    }

    fn skip(&mut self, count: usize) {
        *self = std::mem::take(self).split_at(count).1;
    }

    fn pieces(&mut self, count: usize) -> Vec<Rows<'_>> {
        let (size, stride) = (self.len().div_ceil(count), self.stride);
        let pieces = self.rows.chunks_mut(size).zip(self.bins.chunks_mut(size * stride));
        pieces.map(|(rows, bins)| Rows { rows, bins, stride }).collect()
    }

    #[inline(always)]
    fn swap(&mut self, index: usize, other: &mut Rows, other_index: usize) {
        std::mem::swap(&mut self.rows[index], &mut other.rows[other_index]);
        let ours = self.bins[index * self.stride..][..self.stride].as_chunks_mut::<WORD>().0;
        let theirs = other.bins[other_index * self.stride..][..self.stride].as_chunks_mut().0;
        ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| std::mem::swap(ours, theirs));
    }
}

/// The mean of rows that have these sums about `centre`.
fn mean_of<const K: usize>(sums: &Sums<K>, centre: [f64; K]) -> [f64; K] {
    let offset = sums.mean();
    from_fn(|k| centre[k] + offset[k])
}

/// A bit for each of a block of `rows` that passes `test`. Their `bins` are `stride` apart.
#[inline(always)]
fn pick((rows, bins, stride): (&[Row], &[u8], usize), test: impl Fn(&Row, u8) -> bool) -> u64 {
    let last_first = rows.iter().enumerate().rev();
    last_first.fold(0, |bits, (index, row)| 2 * bits + u64::from(test(row, bins[index * stride])))
}

/// Clears the lowest set bit, and gives its position.
#[inline(always)]
fn pop_lowest(bits: &mut u64) -> usize {
    let position = bits.trailing_zeros() as usize;
    *bits &= *bits - 1;
    position
}

/// The rows of one side that belong on the other, found a block at a time.
#[derive(Default)]
struct Misplaced {
    /// A bit for each that is still waiting.
    picked: u64,
    block: std::ops::Range<usize>,
}

impl Misplaced {
    /// No row before this one is misplaced.
    fn settled(&self) -> usize {
        if self.picked == 0 { self.block.end } else { self.block.start }
    }

    /// Whether any misplaced row is left.
    #[inline(always)]
    fn refill(&mut self, side: &Rows, column: usize, wrong: impl Fn(&Row, u8) -> bool) -> bool {
        while self.picked == 0 && self.block.end < side.len() {
            self.block = self.block.end..side.len().min(self.block.end + BLOCK);
            let rows = &side.rows[self.block.clone()];
            let bins = &side.bins[self.block.start * side.stride + column..];
            self.picked = pick((rows, bins, side.stride), &wrong);
        }
        self.picked != 0
    }

    #[inline(always)]
    fn take(&mut self) -> usize {
        self.block.start + pop_lowest(&mut self.picked)
    }
}
