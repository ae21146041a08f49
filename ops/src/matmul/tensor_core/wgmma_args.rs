//! Launch arguments of Hopper's tiles.

use bytemuck::NoUninit;

use crate::matmul::args::TensorCoreArgs;

/// A matmul's place among those that run side by side, each on its own SMs.
///
/// A kernel starts once every block of the one before has let it. The leader does that only when
/// the activations are ready, so its followers need not wait. They wait as they end, and whatever
/// follows the last has then waited for all.
#[derive(Clone, Copy, Debug, NoUninit, PartialEq, Eq)]
#[repr(u64)]
pub enum Overlap {
    /// It has the card to itself.
    Alone,
    /// The first.
    Leader,
    /// Any other.
    Follower,
}

/// Arguments of `matmul_wgmma`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct WgmmaArgs {
    /// Those of every tensor-core matmul.
    pub tiles: TensorCoreArgs,
    /// Whom it runs beside.
    pub overlap: Overlap,
}

/// Arguments of `matmul_stream`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct StreamArgs {
    /// Those of every tensor-core matmul.
    pub tiles: TensorCoreArgs,
    /// The logarithm of the classes into which the pairs fall; see `stream/rings.h`.
    pub class_shift: u64,
    /// For each side, a nibble for each class: how far its rows start into those of its map.
    pub leads: [u32; 2],
}
