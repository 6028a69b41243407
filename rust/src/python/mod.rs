//! The `survey_rs._core` extension module. Each area registers its own functions.

mod arrays;
mod design;
mod ecdf;
mod glm;
mod run;
mod tree;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    arrays::register(module)?;
    design::register(module)?;
    ecdf::register(module)?;
    glm::register(module)?;
    tree::register(module)?;
    Ok(())
}
