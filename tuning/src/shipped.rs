//! The profiles that are part of the plugin.
//!
//! They speak for a whole architecture and outlive drivers and builds. A test holds each of their
//! entries to the present kernels.

use ggml_rs_core::Caps;
use ggml_rs_dispatch::Table;

use crate::profile::{Expected, Profile};

/// Each file's name and text.
pub const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/shipped.rs"));

/// Those of `files` for a card's architecture: its own model's first, then those of the nearest size.
pub fn tables(files: &[(&str, &str)], device: &str, caps: &Caps) -> Vec<Table> {
    // An entry that does not fit this card is passed over when it is looked up.
    let typical = Caps::typical(caps.architecture);
    let read = |&(name, text): &(&str, &str)| {
        let origin = format!("shipped/{name}");
        let profile = Profile::read(&origin, text.as_bytes(), Expected::Architecture, &typical);
        Some((profile.ok()?, origin))
    };
    // The prefix spares parsing those of other architectures.
    let prefix = format!("{}-", caps.architecture);
    let mut profiles: Vec<_> =
        files.iter().filter(|file| file.0.starts_with(&prefix)).filter_map(read).collect();
    profiles.sort_by_key(|(Profile { identity, .. }, _)| {
        (identity.device != device, identity.processors.abs_diff(caps.sms))
    });
    profiles.into_iter().map(|(profile, origin)| profile.table(origin)).collect()
}
