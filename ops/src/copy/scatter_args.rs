//! Launch arguments of `scatter_pieces`.

use bytemuck::{NoUninit, Pod, Zeroable};

/// One copy.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ScatterPiece {
    /// Its address on the card.
    pub destination: u64,
    /// Its place in the source. An unused piece's is past the end.
    pub offset: u32,
    /// Its length.
    pub bytes: u32,
}

/// Arguments of `scatter_pieces`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct ScatterArgs {
    /// The address of pinned memory.
    pub source: u64,
    /// In the order of their offsets.
    pub pieces: [ScatterPiece; 16],
}
