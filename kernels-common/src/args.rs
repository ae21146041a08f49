//! The parts of kernels' launch arguments that every family uses. The build derives `args.h` from
//! this file. `NoUninit` rejects padding, so Rust and every device compiler agree on the layout.

use bytemuck::{NoUninit, Pod, Zeroable};
use ggml_rs_core::{Format, Tensor};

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
