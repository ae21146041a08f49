//! The weights of a norm, which fusions carry along.

use ggml_rs_core::Tensor;
use ggml_rs_ffi::Node;

/// What a norm's result is multiplied by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weight {
    /// The factors.
    pub tensor: Tensor,
    /// No kernel writes them, so they may be read while earlier kernels still run.
    pub is_constant: bool,
}

impl Weight {
    pub(crate) fn of(node: Node<'_>) -> Option<Self> {
        Some(Self { tensor: node.describe().ok()?, is_constant: node.is_constant() })
    }
}
