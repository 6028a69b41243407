//! The design variances and the covariance of two totals, a and r, kept up as rows are added.

use super::linearization::DomainStage;

/// Sums of millions of rows are good to about this share of their size.
pub(super) const CANCELLED: f64 = 1e-10;

/// A total of a, and one of r.
type Pair = [f64; 2];
/// A quadratic form's value for (a, a), for (a, r) and for (r, r).
type Form = [f64; 3];

/// The totals t of a set of units, plain and with each unit's factor f.
#[derive(Debug, Clone, Copy, Default)]
struct Totals {
    plain: Pair,
    factored: Pair,
}

impl Totals {
    fn add(&mut self, change: Pair, factor: f64) {
        self.plain = plus(self.plain, 1.0, change);
        self.factored = plus(self.factored, factor, change);
    }

    fn clear_first(&mut self) {
        (self.plain[0], self.factored[0]) = (0.0, 0.0);
    }

    /// What measuring from c = `centring`·Σ t adds to Σ f t², where Σ f = `size`.
    fn centred(&self, centring: f64, size: f64) -> Form {
        let centre = self.plain.map(|total| centring * total);
        product(centre, plus(centre.map(|c| size * c), -2.0, self.factored))
    }
}

/// One stage's Σ_h scale_h · Σ_u f_u (t_u − c_h)², as its units' totals change.
pub(super) struct Sums<'a> {
    domain: &'a DomainStage,
    units: Vec<Pair>,
    strata: Vec<Totals>,
    /// The whole sum, but for the centring of lone units.
    within: Form,
    /// The same with no centring at all, which rounding errors are in step with.
    uncentred: Form,
    /// Those are measured from the mean of all units. `factored` has them alone, with their scales.
    overall: Totals,
    sampled: f64,
    lone_scales: f64,
}

impl<'a> Sums<'a> {
    pub fn new(domain: &'a DomainStage) -> Self {
        let (sampled, lone_scales) = domain.lone_terms();
        Self {
            domain,
            units: vec![Pair::default(); domain.reached.strata.len()],
            strata: vec![Totals::default(); domain.strata.len()],
            within: Form::default(),
            uncentred: Form::default(),
            overall: Totals::default(),
            sampled,
            lone_scales,
        }
    }

    #[inline]
    pub fn add(&mut self, row: usize, change: Pair) {
        let (unit, h) = self.domain.reached.place(row);
        let (centring, scale) =
            (self.domain.strata[h].centring(), self.domain.strata[h].root_scale.powi(2));
        let factor = self.domain.reached.factor(unit);

        // Each square is raised by its difference, which keeps the digits of a small change.
        let squares = product(change, plus(change, 2.0, self.units[unit]));
        self.units[unit] = plus(self.units[unit], 1.0, change);
        self.within = plus(self.within, scale * factor, squares);
        self.uncentred = plus(self.uncentred, scale * factor, squares);
        if centring == 0.0 {
            self.overall.add(change, scale * factor);
            return;
        }
        self.overall.add(change, 0.0);
        let Totals { plain, factored } = self.strata[h];
        let others = plus(plus([0.0; 2], 2.0 * (1.0 - factor), plain), -2.0, factored);
        let centres = product(change, plus(others, 1.0 - 2.0 * factor, change));
        self.strata[h].add(change, factor);
        self.within = plus(self.within, scale * centring, centres);
    }

    /// Sets a back to zero, given all the rows that added to it.
    pub fn clear_first(&mut self, rows: impl Iterator<Item = usize>) {
        for row in rows {
            let (unit, h) = self.domain.reached.place(row);
            self.units[unit][0] = 0.0;
            self.strata[h].clear_first();
        }
        self.overall.clear_first();
        self.within[..2].fill(0.0);
        self.uncentred[..2].fill(0.0);
    }

    /// The variance of a − `times`·r, or zero if it is no more than the rounding of its terms.
    pub fn variance_of_difference(&self, times: f64) -> f64 {
        let [first, shared, second] = self.form();
        let variance = first - times * (2.0 * shared - times * second);
        let size = self.uncentred[0] + times * times * self.uncentred[2];
        if variance < CANCELLED * size { 0.0 } else { variance }
    }

    pub fn form(&self) -> Form {
        if self.lone_scales == 0.0 {
            return self.within;
        }
        plus(self.within, 1.0, self.overall.centred(self.sampled.recip(), self.lone_scales))
    }
}

fn plus<const N: usize>(start: [f64; N], times: f64, step: [f64; N]) -> [f64; N] {
    std::array::from_fn(|at| start[at] + times * step[at])
}

/// The symmetric product of two pairs.
fn product(x: Pair, y: Pair) -> Form {
    [x[0] * y[0], (x[0] * y[1] + x[1] * y[0]) / 2.0, x[1] * y[1]]
}
