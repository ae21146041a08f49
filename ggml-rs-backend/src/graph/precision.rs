//! ggml's hints on precision.

use ggml_rs_dispatch::{Precision, Refusal};
use ggml_rs_ffi::{Fields, raw};

/// The `ggml_prec` in parameter `index`.
pub fn precision(fields: &Fields<'_>, index: usize) -> Result<Precision, Refusal> {
    let meanings = [
        (0, Precision::Any),
        (raw::PREC_Q4, Precision::Any),
        (raw::PREC_Q8, Precision::Any),
        (raw::PREC_F16, Precision::F16),
        (raw::PREC_BF16, Precision::BF16),
        (raw::PREC_F32, Precision::F32),
    ];
    fields.choice(index, &meanings)
}
