//! What plans must know of `matmul_stream`.

use ggml_rs_core::Format;

/// The length of the list of its items that a block keeps in shared memory.
const LISTED_ITEMS: u32 = 64;

/// Shared memory for that list of `ListedItem`s.
pub(super) const LIST_BYTES: u32 = LISTED_ITEMS * 64;

/// The most stages of a ring.
pub(super) const MOST_STAGES: u32 = 4;

/// The size of `StreamBarriers`: two for each stage of five rings.
pub(super) const BARRIER_BYTES: u32 = 16 * MOST_STAGES * 5;

/// The most items of one block. One with no lines ends the list.
pub(super) const MOST_ITEMS: u32 = LISTED_ITEMS - 1;

/// Whether a format's weights are dequantized in pairs that are not neighbours; see `gained_span.h`.
pub(super) fn alternates(format: Format) -> bool {
    !matches!(format, Format::IQ4_NL | Format::IQ4_XS)
}
