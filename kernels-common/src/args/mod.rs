//! Kernels' launch arguments. These are the only definitions: the build derives `args.h` from this
//! file, and `args/NAME.h` from each of the others.
//!
//! `NoUninit` rejects padding, so Rust and every device compiler agree on the layout.

mod arithmetic;
mod assemble;
mod attention;
mod matvec;
mod mul_mat;
mod projections;
mod rope;
mod rows;
mod sort;
mod teams;
mod top_k;
mod weighted_sum;

use bytemuck::{NoUninit, Pod, Zeroable};
use ggml_rs_dispatch::{Activation, Format, Tensor};

pub use arithmetic::*;
pub use assemble::*;
pub use attention::*;
pub use matvec::*;
pub use mul_mat::*;
pub use projections::*;
pub use rope::*;
pub use rows::*;
pub use sort::*;
pub use teams::*;
pub use top_k::*;
pub use weighted_sum::*;

/// Where a tensor's elements are.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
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

/// A format that a kernel learns at run time.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(u32)]
#[allow(missing_docs, non_camel_case_types)]
pub enum ElementFormat {
    F32,
    F16,
    BF16,
    F8_E4M3,
    /// One that the kernel knows already, or only copies.
    Other,
}

impl From<Format> for ElementFormat {
    fn from(format: Format) -> Self {
        match format {
            Format::F32 => Self::F32,
            Format::F16 => Self::F16,
            Format::BF16 => Self::BF16,
            Format::F8_E4M3 => Self::F8_E4M3,
            _ => Self::Other,
        }
    }
}

/// The constants of a gated linear unit. With gate `G` and up `U` clamped to the limit, every
/// variant is `G * sigmoid((slope + curvature * G^2) * G) * (U + up_offset)`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct GluArgs {
    pub slope: f32,
    pub curvature: f32,
    pub limit: f32,
    pub up_offset: f32,
}

impl From<Activation> for GluArgs {
    fn from(activation: Activation) -> Self {
        let plain = Self { slope: 1.0, curvature: 0.0, limit: f32::INFINITY, up_offset: 0.0 };
        match activation {
            Activation::SwiGlu => plain,
            Activation::SwiGluClamp { limit } => Self { limit, ..plain },
            Activation::SwiGluOai { alpha, limit } => {
                Self { slope: alpha, limit, up_offset: 1.0, ..plain }
            }
            // The tanh approximation, with tanh(x) = 2 * sigmoid(2x) - 1.
            Activation::GeGlu => {
                let slope = 2.0 * std::f32::consts::FRAC_2_PI.sqrt();
                Self { slope, curvature: 0.044_715 * slope, ..plain }
            }
        }
    }
}
