//! What TOP_K computes.

use ggml_rs_core::{Refusal, Tensor};
use ggml_rs_ffi::Fields;

use crate::{NO_KERNEL, Op};

/// The indices of each row's largest values, in no particular order.
#[derive(Clone, Debug, PartialEq)]
pub struct TopK {
    /// The values.
    pub input: Tensor,
    /// I32 indices; its row length is k.
    pub output: Tensor,
}

pub(super) fn read(fields: &Fields<'_>) -> Result<Box<dyn Op>, Refusal> {
    let output = match fields.node().op() {
        "TOP_K" => fields.output()?,
        "ARGMAX" => fields.output()?.permuted([1, 0, 2, 3]),
        _ => return Err(NO_KERNEL),
    };
    Ok(Box::new(TopK { input: fields.operand(0)?, output }))
}
