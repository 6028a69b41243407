//! The search inside bins: their rows are divided into finer buckets, and so on down to values.

use std::hint::select_unpredictable;

use super::bins::MAX_BINS;
use super::criterion::Criterion;
use super::rows::Rows;
use super::scan::{BestSplit, OpenCell, OuterSums, Sequence};
use super::sums::Sums;
use crate::column::{Numbers, with_slice};

/// So few points are sorted outright.
const SORTED_POINTS: usize = 20;

#[derive(Debug, Clone, Copy, Default)]
struct Point {
    key: i64,
    weight: f64,
    y: f64,
}

impl Point {
    fn sums<const K: usize>(&self, centre: &[f64; K]) -> Sums<K> {
        Sums::of_row(self.weight, self.y, centre)
    }
}

/// An integer that orders as the value does. Both zeros have the same one.
fn key_of(value: f64) -> i64 {
    let size = value.abs().to_bits() as i64;
    if value < 0.0 { -size } else { size }
}

fn value_of(key: i64) -> f64 {
    f64::from_bits(key.unsigned_abs()).copysign(key as f64)
}

/// The points of some open cells, cell after cell.
struct OpenPoints {
    points: Vec<Point>,
    wanted: [bool; MAX_BINS],
    next: [u32; MAX_BINS],
}

impl OpenPoints {
    fn new<const K: usize>(open: &[OpenCell<K>]) -> Self {
        let (mut wanted, mut next, mut count) = ([false; MAX_BINS], [0; MAX_BINS], 0);
        for cell in open {
            (wanted[usize::from(cell.id)], next[usize::from(cell.id)]) = (true, count as u32);
            count += cell.rows;
        }
        Self { points: vec![Point::default(); count], wanted, next }
    }

    #[inline(always)]
    fn add(&mut self, id: u8, point: Point) {
        let next = &mut self.next[usize::from(id)];
        self.points[*next as usize] = point;
        *next += 1;
    }
}

pub struct InBinSearch<'a, C, const K: usize> {
    pub best: &'a mut BestSplit<C, K>,
    pub sequence: &'a mut Sequence<K>,
    pub centre: [f64; K],
}

impl<C: Criterion<K>, const K: usize> InBinSearch<'_, C, K> {
    /// Tries every cut inside the `open` bins, which are all of the column that has these `values`.
    pub fn search(&mut self, rows: &Rows, values: Numbers, open: &[OpenCell<K>]) {
        let mut gathered = OpenPoints::new(open);
        let (column, wanted) = (open[0].column, gathered.wanted);
        let is_open = |bin| wanted[usize::from(bin)];
        rows.visit(column, is_open, |row, bin| {
            // The key holds the row's id until the next loop.
            let key = i64::from(row.id);
            gathered.add(bin, Point { key, weight: row.weight, y: row.y });
        });
        // A loop of its own lets the processor wait for many of these scattered reads at once.
        with_slice!(values, |values| {
            for point in &mut gathered.points {
                point.key = key_of(values[point.key as usize] as f64);
            }
        });
        self.search_cells(&mut gathered.points, open, None);
        if let Some(cut) =
            self.best.cut.as_mut().filter(|cut| cut.column == column && cut.bins.0 == cut.bins.1)
        {
            let (limit, mut low, mut high) = (key_of(cut.limit), i64::MIN, i64::MAX);
            for &Point { key, .. } in &gathered.points {
                low = low.max(select_unpredictable(key <= limit, key, i64::MIN));
                high = high.min(select_unpredictable(key <= limit, i64::MAX, key));
            }
            (cut.limit, cut.next_value) = (value_of(low), value_of(high));
        }
    }

    fn search_cells(&mut self, mut points: &mut [Point], open: &[OpenCell<K>], bin: Option<u16>) {
        for cell in open {
            let (inside, rest) = points.split_at_mut(cell.rows);
            points = rest;
            if cell.bound < self.best.min_score {
                continue;
            }
            let bin = bin.unwrap_or(cell.id);
            if inside.len() <= SORTED_POINTS {
                self.search_sorted(inside, cell, bin);
            } else {
                self.search_buckets(inside, cell, bin);
            }
        }
    }

    fn search_sorted(&mut self, points: &mut [Point], cell: &OpenCell<K>, bin: u16) {
        points.sort_unstable_by_key(|point| point.key);
        // The last of the points that share a value carries their sums.
        let mut tied = Sums::default();
        self.sequence.cells.load(points.len(), 0..points.len(), |index| {
            tied += points[index].sums(&self.centre);
            let is_last = points.get(index + 1).is_none_or(|next| next.key != points[index].key);
            if is_last { std::mem::take(&mut tied) } else { Sums::default() }
        });
        self.scan(cell.column, &cell.outer, bin, |last| points[usize::from(last)].key);
    }

    /// Each call narrows the range of keys at least fourfold, which bounds the recursion.
    fn search_buckets(&mut self, points: &[Point], cell: &OpenCell<K>, bin: u16) {
        let extremes = |(low, high): (i64, i64), p: &Point| (low.min(p.key), high.max(p.key));
        let (low, high) = points.iter().fold((i64::MAX, i64::MIN), extremes);
        let Some(range_bits) = high.abs_diff(low).checked_ilog2() else { return };
        let bucket_bits = (points.len().ilog2() - 1).min(MAX_BINS.ilog2());
        let shift = (range_bits + 1).saturating_sub(bucket_bits);
        let bucket = |point: &Point| (point.key.wrapping_sub(low) as u64 >> shift) as u8;
        let mut table = vec![Sums::default(); 1 << bucket_bits];
        points
            .iter()
            .for_each(|point| table[usize::from(bucket(point))] += point.sums(&self.centre));
        self.sequence.cells.copy_from(&table);
        let last_key = |id: u16| low.wrapping_add_unsigned(((u64::from(id) + 1) << shift) - 1);
        self.scan(cell.column, &cell.outer, bin, last_key);

        let mut open = Vec::new();
        self.best.list_open(cell.column, self.sequence, &cell.outer, |_| shift > 0, &mut open);
        if !open.is_empty() {
            let mut gathered = OpenPoints::new(&open);
            for point in points {
                if gathered.wanted[usize::from(bucket(point))] {
                    gathered.add(bucket(point), *point);
                }
            }
            self.search_cells(&mut gathered.points, &open, Some(bin));
        }
    }

    fn scan(
        &mut self,
        column: usize,
        outer: &OuterSums<K>,
        bin: u16,
        last_key: impl Fn(u16) -> i64,
    ) {
        let cuts = self.sequence.cells.ids().len() - 1;
        if let Some(index) = self.best.scan(column, self.sequence, cuts, outer) {
            self.best.locate((bin, bin), value_of(last_key(self.sequence.cells.ids()[index])));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_order_as_values_do() {
        let values = [-1e70, -1.0, -5e-324, 0.0, 5e-324, 2.5, 1e70];
        assert!(values.map(key_of).is_sorted_by(|a, b| a < b));
        assert_eq!(values.map(|value| value_of(key_of(value))), values);
        assert_eq!(key_of(-0.0), key_of(0.0));
    }
}
