//! Launch arguments of hyper-connections.

#![allow(missing_docs)]

use bytemuck::NoUninit;
use ggml_rs_kernels_common::args::View;

use crate::common::args::{Elements, ItemShape};

/// A `ggml_rs_ops::hyper_connections::Squashing`. With none, the addresses are 0.
#[derive(Clone, Copy, Debug, Default, NoUninit)]
#[repr(C)]
pub struct SquashingArgs {
    pub scale: u64,
    pub bias: u64,
    pub factor: f32,
    pub offset: f32,
}

/// Arguments of `merge_streams`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct MergeStreamsArgs {
    pub streams: Elements,
    pub weights: Elements,
    pub squashing: SquashingArgs,
    pub output: Elements,
    pub shape: ItemShape,
    pub count: u32,
    pub scale: f32,
    pub are_gates: u64,
}

/// Arguments of `mix_streams`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct MixStreamsArgs {
    pub result: Elements,
    pub streams: Elements,
    pub shares: View,
    pub squashing: SquashingArgs,
    pub mixing: View,
    pub output: Elements,
    pub shape: ItemShape,
}

/// Arguments of `sinkhorn`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct SinkhornArgs {
    pub logits: View,
    pub bias: View,
    pub output: View,
    pub scale: u64,
    /// With an item for each token.
    pub shape: ItemShape,
    pub epsilon: f32,
    pub iterations: u32,
}
