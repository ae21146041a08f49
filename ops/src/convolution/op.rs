//! What the sliding windows compute.

use ggml_rs_core::Tensor;

/// Along x, y and z: tap `k` of the window at `p` lies at `p * stride + k * dilation - padding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Window {
    pub size: [u64; 3],
    pub stride: [u64; 3],
    pub padding: [u64; 3],
    pub dilation: [u64; 3],
}

impl Window {
    /// Taps in all.
    pub fn taps(&self) -> u64 {
        self.size.iter().product()
    }
}

/// A batch, which needs one dimension more than a tensor has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Images {
    /// `[x, y, z, channels]`
    pub first: Tensor,
    /// How many there are.
    pub count: u64,
    /// Bytes between neighbours.
    pub stride: u64,
}

/// A row for each place of the window: its taps in each channel, with zeros outside the image.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Patches {
    pub images: Images,
    pub window: Window,
    /// How many there are along x, y and z in each image.
    pub places: [u64; 3],
    /// That of the output's first row, counted through all images.
    pub first_place: u64,
    /// A matrix.
    pub output: Tensor,
}

/// The reverse for one image: each pixel is the sum of the taps that fall on it.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct SumPatches {
    /// A matrix, as [`Patches`] writes it.
    pub patches: Tensor,
    /// With no dilation, and flat along z.
    pub window: Window,
    pub places: [u64; 2],
    /// `[x, y, channels]`
    pub output: Tensor,
}

/// Each patch times each filter.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Convolution {
    pub images: Images,
    pub window: Window,
    /// `[a patch, output channels]`
    pub filters: Tensor,
    /// Packed.
    pub output: Images,
}

/// Each pixel's channels weigh the filters, whose taps are then added to the output.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct TransposedConvolution {
    /// `[x, y, channels, images]`
    pub input: Tensor,
    pub window: Window,
    /// `[taps in each output channel, input channels]`
    pub filters: Tensor,
    /// Shaped likewise.
    pub output: Tensor,
}

/// Combines the taps of a flat window in each channel by itself.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Pool {
    /// `[x, y, channels, images]`
    pub input: Tensor,
    pub window: Window,
    pub pooling: Pooling,
    pub output: Tensor,
}

/// How a [`Pool`] combines the taps that lie in the image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    /// The largest.
    Max,
    /// Their mean.
    Mean,
    /// Their sum over the size of the window.
    PaddedMean,
    /// Their sum with these weights, `[x, y, 1, channels]`: a depthwise convolution.
    Weighted(Tensor),
}
