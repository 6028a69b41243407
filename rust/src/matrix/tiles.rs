//! Products of one block of rows, summed for a tile of columns at once in registers.

use std::array::from_fn;
use std::ops::Range;

use pulp::{Arch, Simd, with_simd};

use super::slots::{ONES, Placed, Scalar};
use crate::linalg::gram::{BLOCK_ROWS, Buffer};
use crate::simd::vectorized;

/// A tile's twelve sums and the four vectors that feed them fill sixteen registers.
const LEFT: usize = 3;
const RIGHT: usize = 4;
/// The most cells in a vector. A block is padded with zeros to a multiple of this.
pub const LANES: usize = 16;
/// A row without weight may hold any value, and must stay finite in single precision.
const MAX_SINGLE: f64 = 1e18;

/// The type that products are taken in. Blocks are always added up in double precision.
pub trait Cell: Copy + Default {
    fn of(value: f64) -> Self;

    /// Σ a·b, for each of the `right` columns a and the `left` columns b.
    fn tile<S: Simd>(
        simd: S,
        right: [&[Self]; RIGHT],
        left: [&[Self]; LEFT],
    ) -> [[f64; LEFT]; RIGHT];
}

macro_rules! cell {
    ($type:ty, $of:expr, $vectors:ident, $splat:ident, $mul_add:ident, $sum:ident) => {
        impl Cell for $type {
            #[inline(always)]
            fn of(value: f64) -> Self {
                $of(value)
            }

            #[inline(always)]
            fn tile<S: Simd>(
                simd: S,
                right: [&[Self]; RIGHT],
                left: [&[Self]; LEFT],
            ) -> [[f64; LEFT]; RIGHT] {
                let count = S::$vectors(left[0]).0.len();
                let left: [_; LEFT] = from_fn(|l| &S::$vectors(left[l]).0[..count]);
                let right: [_; RIGHT] = from_fn(|r| &S::$vectors(right[r]).0[..count]);
                let mut sums = [[simd.$splat(0.0); LEFT]; RIGHT];
                for i in 0..count {
                    for r in 0..RIGHT {
                        for l in 0..LEFT {
                            sums[r][l] = simd.$mul_add(right[r][i], left[l][i], sums[r][l]);
                        }
                    }
                }
                let mut totals = [[0.0; LEFT]; RIGHT];
                for r in 0..RIGHT {
                    for l in 0..LEFT {
                        totals[r][l] = simd.$sum(sums[r][l]).into();
                    }
                }
                totals
            }
        }
    };
}
cell!(f64, std::convert::identity, as_simd_f64s, splat_f64s, mul_add_e_f64s, reduce_sum_f64s);
cell!(f32, single, as_simd_f32s, splat_f32s, mul_add_e_f32s, reduce_sum_f32s);

#[inline(always)]
fn single(value: f64) -> f32 {
    value.clamp(-MAX_SINGLE, MAX_SINGLE) as f32
}

/// One block of one column. The spare cells keep neighbours out of the same sets of the cache.
#[derive(Clone)]
#[repr(align(64))]
struct Packed<T>([T; BLOCK_ROWS + LANES]);

impl<T: Cell> Packed<T> {
    fn fill(&mut self, scalar: &Scalar, rows: Range<usize>, weights: &[f64], buffer: &mut Buffer) {
        let ((values, centre), scale) = (scalar.read(rows, buffer), scalar.scale);
        self.0[values.len()..values.len().next_multiple_of(LANES)].fill(T::default());
        let cells = &mut self.0;
        vectorized(
            #[inline(always)]
            move || {
                for ((cell, value), weight) in cells.iter_mut().zip(values).zip(weights) {
                    *cell = T::of((value - centre) * scale * weight);
                }
            },
        );
    }
}

/// The products of each `left` column with each `right` one.
pub struct Tiles<'a, T> {
    left: &'a [Placed<Scalar<'a>>],
    right: &'a [Placed<Scalar<'a>>],
    /// Only the cells on and below the diagonal are wanted.
    lower: bool,
    /// Room for a tile of the right columns, and then for all the left ones.
    packed: Vec<Packed<T>>,
}

impl<'a, T: Cell> Tiles<'a, T> {
    pub fn new(left: &'a [Placed<Scalar>], right: &'a [Placed<Scalar>], lower: bool) -> Self {
        Self { left, right, lower, packed: vec![Packed([T::default(); _]); RIGHT + left.len()] }
    }

    /// Adds a block of rows to `sums`, which has a column for each right one.
    pub fn add(&mut self, rows: Range<usize>, weights: &[f64], sums: &mut [f64]) {
        let ((tile, held), mut buffer) = (self.packed.split_at_mut(RIGHT), Buffer::default());
        for ((_, scalar), packed) in self.left.iter().zip(held.iter_mut()) {
            packed.fill(scalar, rows.clone(), &weights[rows.clone()], &mut buffer);
        }
        for (right, sums) in self.right.chunks(RIGHT).zip(sums.chunks_mut(RIGHT * held.len())) {
            for ((_, scalar), packed) in right.iter().zip(tile.iter_mut()) {
                packed.fill(scalar, rows.clone(), &ONES.0, &mut buffer);
            }
            let first = self.left.partition_point(|left| self.lower && left.0 < right[0].0);
            add_strip(tile, held, first, rows.len().next_multiple_of(LANES), sums);
        }
    }
}

/// Adds the products of `tile` with the `held` columns from `first` on, over `height` cells.
#[with_simd(add_strip = Arch::new())]
#[inline(always)]
fn add_strip_with<'a, S: Simd, T: Cell>(
    simd: S,
    tile: &'a [Packed<T>],
    held: &'a [Packed<T>],
    first: usize,
    height: usize,
    sums: &'a mut [f64],
) {
    let right = from_fn(|r| &tile[r].0[..height]);
    for start in (first..held.len()).step_by(LEFT) {
        let left = from_fn(|l| &held[(start + l).min(held.len() - 1)].0[..height]);
        for (sums, totals) in sums.chunks_mut(held.len()).zip(T::tile(simd, right, left)) {
            sums[start..].iter_mut().zip(totals).for_each(|(sum, total)| *sum += total);
        }
    }
}
