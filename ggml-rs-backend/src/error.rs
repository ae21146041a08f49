//! What can go wrong inside a call from ggml.

use std::panic::{self, AssertUnwindSafe};

use ggml_rs_core::Refusal;
use ggml_rs_ffi::raw;
use ggml_rs_kernels_common::Error as DeviceError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error("cannot compute {op} node \"{name}\": {refusal}")]
    Refused { op: &'static str, name: String, refusal: Refusal },
    #[error("the {0} backend returned status {1}")]
    Foreign(&'static str, raw::Status),
    #[error("the stock backend could not be created")]
    NoStockBackend,
    #[error("an earlier operation on this device failed")]
    Earlier,
    #[error("\"{0}\" holds wrong data, as a write to it failed")]
    Spoiled(String),
    #[error("a bug in ggml-rs made it panic")]
    Panic,
}

impl Error {
    /// The status by which ggml knows this error.
    pub fn status(&self) -> raw::Status {
        match self {
            Self::Device(DeviceError::OutOfMemory) => raw::STATUS_ALLOC_FAILED,
            &Self::Foreign(_, status) => status,
            _ => raw::STATUS_FAILED,
        }
    }
}

/// Runs `work`, stopping a panic before it reaches C. The panic hook has printed its message.
pub fn contain<T>(work: impl FnOnce() -> T) -> Result<T, Error> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| Error::Panic)
}
