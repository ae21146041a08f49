//! Launch arguments of `resample`.

use bytemuck::NoUninit;

use crate::common::args::{Elements, ItemShape};

/// How pixels are weighed along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub enum Filter {
    /// One alone.
    Nearest,
    /// The two around the place.
    Linear,
    /// The same, but widened where the image shrinks, so that no pixel is missed.
    Tent,
    /// Four, by Keys' cubic with a = -0.75.
    Cubic,
}

/// A thread takes an element of the output.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
#[allow(missing_docs)]
pub struct ResampleArgs {
    pub input: Elements,
    pub output: Elements,
    pub shape: ItemShape,
    /// The input's shape.
    pub pixels: [u32; 4],
    /// Pixels of the output for each of the input.
    pub scales: [f32; 4],
    /// Where a pixel's centre is within it.
    pub centre: f32,
    pub filter: Filter,
}
