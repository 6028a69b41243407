//! Non-empty groups of a node's rows, in the order in which a cut may divide them.
//!
//! Most nodes of a forest have a few dozen rows. There the cost is in mispredicted branches, so
//! these loops are few and their bodies have none.

use super::bins::MAX_BINS;
use super::sums::Sums;

/// So few cells are sorted by counting the smaller ones.
const COUNTED_CELLS: usize = 16;

#[derive(Debug)]
pub struct Cells<const K: usize> {
    len: usize,
    /// These have room for at least [`MAX_BINS`] cells.
    ids: Vec<u16>,
    sums: Vec<Sums<K>>,
    /// Working memory for sorting: each cell's mean, id and index.
    order: Vec<(f64, u16, u16)>,
    spare: Vec<Sums<K>>,
}

impl<const K: usize> Default for Cells<K> {
    fn default() -> Self {
        let (ids, sums) = (vec![0; MAX_BINS], vec![Sums::default(); MAX_BINS]);
        Self { len: 0, ids, sums, order: Vec::new(), spare: Vec::new() }
    }
}

impl<const K: usize> Cells<K> {
    #[inline(always)]
    pub fn ids(&self) -> &[u16] {
        &self.ids[..self.len]
    }

    #[inline(always)]
    pub fn sums(&self) -> &[Sums<K>] {
        &self.sums[..self.len]
    }

    /// Makes a cell of each of `bins` that has rows in `table`, and zeroes them there.
    /// The table has room for [`MAX_BINS`], so that no index needs a check. Knowing that
    /// `all_have_rows` spares each write a wait for the last read.
    #[inline(always)]
    pub fn take_bins(&mut self, table: &mut [Sums<K>], bins: &[u8], all_have_rows: bool) {
        let (ids, cells) = (&mut self.ids[..MAX_BINS], &mut self.sums[..MAX_BINS]);
        let (table, mut len) = (&mut table[..MAX_BINS], 0_u8);
        for &bin in bins {
            let sums = &mut table[usize::from(bin)];
            ids[usize::from(len)] = bin.into();
            // As a slice it moves in whole vectors; as a value, field by field.
            cells[usize::from(len)..][..1].copy_from_slice(std::slice::from_ref(sums));
            len += u8::from(all_have_rows || sums.rows.to_bits() != 0);
            *sums = Sums::default();
        }
        self.len = len.into();
    }

    /// Makes a cell of each of `ids` whose sums have rows. There are at most `most` ids.
    #[inline(always)]
    pub fn load(
        &mut self,
        most: usize,
        ids: impl Iterator<Item = usize>,
        mut read: impl FnMut(usize) -> Sums<K>,
    ) {
        if self.ids.len() < most {
            self.ids.resize(most, 0);
            self.sums.resize(most, Sums::default());
        }
        let (kept, cells, mut len) = (&mut self.ids[..most], &mut self.sums[..most], 0);
        for id in ids {
            let sums = read(id);
            kept[len] = id as u16;
            cells[len] = sums;
            len += usize::from(sums.rows > 0.0);
        }
        self.len = len;
    }

    #[inline(always)]
    pub fn copy_from(&mut self, table: &[Sums<K>]) {
        self.load(table.len(), 0..table.len(), |id| table[id]);
    }

    /// Orders the cells by a `mean` of their sums. Those within `tie` of each other keep their order.
    #[inline(always)]
    pub fn sort(&mut self, tie: f64, mean: impl Fn(&Sums<K>) -> f64) {
        if self.len > COUNTED_CELLS || !self.sort_few(tie, &mean) {
            self.sort_any(tie, &mean);
        }
    }

    /// Gives up, changing nothing, if any means are tied.
    #[inline(always)]
    fn sort_few(&mut self, tie: f64, mean: impl Fn(&Sums<K>) -> f64) -> bool {
        let (mut means, mut ids) = ([f64::INFINITY; COUNTED_CELLS], [0; COUNTED_CELLS]);
        means.iter_mut().zip(self.sums()).for_each(|(out, sums)| *out = mean(sums));
        self.spare.resize(self.sums.len(), Sums::default());
        let mut taken = 0_u32;
        for ((&mean, &id), &sums) in means.iter().zip(&self.ids).zip(&self.sums[..self.len]) {
            let rank = means.iter().filter(|&&other| other < mean - tie).count() % COUNTED_CELLS;
            (ids[rank], self.spare[rank]) = (id, sums);
            taken |= 1 << rank;
        }
        // Tied means share a rank, which leaves another one unused.
        let distinct = taken + 1 == 1 << self.len;
        if distinct {
            self.ids[..COUNTED_CELLS].copy_from_slice(&ids);
            std::mem::swap(&mut self.sums, &mut self.spare);
        }
        distinct
    }

    fn sort_any(&mut self, tie: f64, mean: impl Fn(&Sums<K>) -> f64) {
        let cells = self.sums[..self.len].iter().zip(&self.ids).enumerate();
        self.order.clear();
        self.order.extend(cells.map(|(index, (sums, &id))| (mean(sums), id, index as u16)));
        self.order.sort_unstable_by(|(mean, ..), (other, ..)| mean.total_cmp(other));
        for tied in self.order.chunk_by_mut(|(mean, ..), (next, ..)| next - mean <= tie) {
            tied.sort_unstable_by_key(|&(_, _, index)| index);
        }
        self.follow_order();
    }

    /// Puts the cells at these `indices` first, second and so on. None at all leaves them be.
    pub fn reorder(&mut self, indices: &[u16]) {
        if !indices.is_empty() {
            self.order.clear();
            self.order
                .extend(indices.iter().map(|&index| (0.0, self.ids[usize::from(index)], index)));
            self.follow_order();
        }
    }

    fn follow_order(&mut self) {
        self.spare.resize(self.sums.len(), Sums::default());
        for (rank, &(_, id, index)) in self.order.iter().enumerate() {
            (self.ids[rank], self.spare[rank]) = (id, self.sums[usize::from(index)]);
        }
        std::mem::swap(&mut self.sums, &mut self.spare);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tied_cells_keep_their_order() {
        let sorted = |means: &[f64]| {
            let mut cells = Cells::default();
            cells.copy_from(
                &means.iter().map(|&mean| Sums::of_row(2.0, mean, &[0.0])).collect::<Vec<_>>(),
            );
            cells.sort(0.01, |sums| sums.mean()[0]);
            cells.ids().to_vec()
        };
        assert_eq!(sorted(&[3.0, 1.0, 2.0]), [1, 2, 0]);
        assert_eq!(sorted(&[3.0, 1.001, 1.0]), [1, 2, 0]);
    }
}
