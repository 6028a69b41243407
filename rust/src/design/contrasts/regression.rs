//! What the leverage of clusters reads of a regression.

use std::borrow::Cow;
use std::ops::Range;

use crate::design::leverage::Leverage;
use crate::linalg::Shape;
use crate::linalg::gram::Buffer;

/// In some rows, w·v for a pair of linear predictors. v is their residuals' working covariance.
type Information<'a> = dyn Fn((usize, usize), Range<usize>) -> Cow<'a, [f64]> + Sync + 'a;
/// Writes w·u'vu for a block of rows, given the change u in each predictor.
type InformationAlong<'a> = dyn Fn(&[Buffer], Range<usize>, &mut [f64]) + Sync + 'a;
/// Per cluster, the sums of w·v·x², w²·v·x² and w·x·e for one column x.
pub(super) type Totals = Vec<[f64; 3]>;

/// A weighted regression on `x`, over the rows of a domain.
pub struct Regression<'a, X> {
    pub leverage: &'a Leverage,
    pub x: &'a X,
    pub shape: Shape,
    pub information: &'a Information<'a>,
    pub information_along: &'a InformationAlong<'a>,
    pub weights: &'a [f64],
    /// Each times its weight, in a column for each predictor, end to end.
    pub residuals: &'a [f64],
}
