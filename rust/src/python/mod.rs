//! The `survey_rs._core` extension module.

mod arrays;
mod design;
mod ecdf;
mod glm;
mod interrupts;
mod leverage;
mod linalg;
mod matrix;
mod one_pass;
mod run;
mod tree;
mod weighting;

#[pyo3::pymodule]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::glm::fit::{
        fit_glm, glm_leverage, glm_sandwich, glm_score_totals, glm_scores, glm_working_meat,
        refit_glm,
    };
    #[pymodule_export]
    use super::glm::path::{Path, cross_validate, first_minimum, repeat_selection};
    #[pymodule_export]
    use super::interrupts::{interrupts_heard, listen_for_interrupts};
    #[pymodule_export]
    use super::leverage::{calibration_leverage, domain_leverage, replicate_ranks};
    #[pymodule_export]
    use super::linalg::{congruence, solve_products};
    #[pymodule_export]
    use super::matrix::{
        matrix_gram, matrix_times, matrix_transposed, number_moments, solve_equations,
    };
    #[pymodule_export]
    use super::one_pass::{binned_variances, factored_totals, points_passed, running_variances};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        super::arrays::register(module)?;
        super::design::register(module)?;
        super::ecdf::register(module)?;
        super::weighting::register(module)?;
        super::tree::register(module)
    }
}
