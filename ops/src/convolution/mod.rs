//! Windows that slide over images and sound: convolutions and pooling.
//!
//! | Op | Method |
//! |---|---|
//! | A convolution | `im2col` writes the patches to scratch memory, and a matmul multiplies them |
//! | A transposed one | A matmul makes each pixel's patch there, and `col2im` adds them up |
//! | A depthwise one, and pooling | A thread takes an element of the output |

pub mod args;
pub(crate) mod cases;
mod op;
mod plan;
mod read;
#[cfg(test)]
mod tests;
mod through_matmul;

use crate::Family;

pub use self::op::*;

pub(crate) const FAMILY: Family = Family {
    read: read::read,
    kernels: |_| plan::kernels().into(),
    ..Family::named("convolution")
};
