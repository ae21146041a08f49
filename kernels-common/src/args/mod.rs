//! Kernels' launch arguments. These are the only definitions: the build derives `args.h` from them.
//!
//! `NoUninit` rejects padding, so Rust and every device compiler agree on the layout.

mod mul_mat;
mod rows;
mod top_k;

use bytemuck::NoUninit;
use ggml_rs_dispatch::{Activation, Format, Tensor};

pub use mul_mat::*;
pub use rows::*;
pub use top_k::*;

/// Where a tensor's elements are.
#[derive(Clone, Copy, Debug, Default, NoUninit)]
#[repr(C)]
pub struct View {
    /// The first element, or 0 for an absent operand.
    pub address: u64,
    /// Bytes between neighbours along each dimension.
    pub strides: [u64; 4],
}

impl From<&Tensor> for View {
    fn from(tensor: &Tensor) -> Self {
        Self { address: tensor.address, strides: tensor.strides }
    }
}

/// A floating-point format that a kernel learns at run time.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(u32)]
pub enum FloatFormat {
    /// F32
    Single,
    /// F16
    Half,
    /// BF16
    Brain,
}

impl FloatFormat {
    /// The format of a tensor that a plan has found to be [`Format::is_float`].
    pub(crate) fn of(tensor: &Tensor) -> Self {
        match tensor.format {
            Format::F32 => Self::Single,
            Format::F16 => Self::Half,
            Format::BF16 => Self::Brain,
            other => panic!("{other} was planned as a floating-point format"),
        }
    }
}

/// The formula of a gated linear unit.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(u32)]
pub enum GluKind {
    /// `G * sigmoid(alpha * G) * (U + up_offset)`, with gate and up clamped to the limit.
    Swish,
    /// `gelu(gate) * up`
    Gelu,
}

/// A gated linear unit's formula and constants.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct GluArgs {
    /// The formula.
    pub kind: GluKind,
    /// The sigmoid's slope.
    pub alpha: f32,
    /// The clamp, infinite for none.
    pub limit: f32,
    /// Added to the clamped up value.
    pub up_offset: f32,
}

impl From<Activation> for GluArgs {
    fn from(activation: Activation) -> Self {
        let plain = Self { kind: GluKind::Swish, alpha: 1.0, limit: f32::INFINITY, up_offset: 0.0 };
        match activation {
            Activation::SwiGlu => plain,
            Activation::SwiGluClamp { limit } => Self { limit, ..plain },
            Activation::SwiGluOai { alpha, limit } => {
                Self { alpha, limit, up_offset: 1.0, ..plain }
            }
            Activation::GeGlu => Self { kind: GluKind::Gelu, ..plain },
        }
    }
}
