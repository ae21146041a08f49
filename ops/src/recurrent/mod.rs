//! Recurrent layers: the delta rule, Mamba, RWKV and gated linear attention, and the short
//! convolution that comes before them.
//!
//! Each keeps a matrix for every head, with a row for each element of a value and a column for each
//! of a key. A token changes every row by itself, and its query then reads the row. So all are one
//! kernel, `scan`, and a [`Rule`] says what a token does to a row.

pub mod args;
pub(crate) mod cases;
mod conv;
mod fusion;
mod op;
mod plan;
mod read;
#[cfg(test)]
mod tests;

use crate::Family;

pub use self::conv::CausalConv;
pub use self::op::{Rule, Scan};

pub(crate) const FAMILY: Family = Family {
    read: read::read,
    kernels: |_| plan::kernels().chain([conv::kernel()]).collect(),
    fuse: fusion::fuse,
    join: fusion::join,
    ..Family::named("recurrent")
};
