//! Why a computation gave no result.

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    Invalid(String),
    #[error("stratum {stratum} has one sampled unit at stage {stage}")]
    SingleCluster { stage: usize, stratum: usize },
}

pub type Result<T> = std::result::Result<T, Error>;

/// Refuses input that breaks a kernel's contract, so that it cannot panic further in.
pub fn ensure(condition: bool, message: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Invalid(message.to_owned())) }
}
