//! ggml's hints on precision.

use ggml_rs_core::Refusal;
use ggml_rs_ffi::{Fields, raw};

/// The narrowest form that a matmul's activations may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// Eight bits with a scale per block.
    Any,
    /// FP16 with a scale per token.
    F16,
    /// BF16's range for every element.
    BF16,
    /// No conversion.
    F32,
}

impl Precision {
    /// The `ggml_prec` in parameter `index`.
    pub(crate) fn read(fields: &Fields<'_>, index: usize) -> Result<Self, Refusal> {
        let meanings = [
            (0, Self::Any),
            (raw::PREC_Q4, Self::Any),
            (raw::PREC_Q8, Self::Any),
            (raw::PREC_F16, Self::F16),
            (raw::PREC_BF16, Self::BF16),
            (raw::PREC_F32, Self::F32),
        ];
        fields.choice(index, &meanings)
    }
}
