//! The stock backend that is installed beside the plugin.
//!
//! Ollama loads one backend for a card, and resets the card of any device that it leaves unused.
//! So it must not see stock's device. `ggml-rs install --ollama` links that backend into our folder
//! under a name that no host looks for, and we load it for delegation alone.

use ggml_rs_ffi::{Host, loaded_files};
use ggml_rs_kernels_common::Vendor;
use ggml_rs_tuning::query::COMPANION;

/// # Errors
/// If we must leave the cards to the host's own backend.
pub fn load_companion(host: &Host, vendor: Vendor) -> Result<(), String> {
    let Some(own) = crate::own_path() else { return Ok(()) };
    let file = format!("libggml-{}.so", vendor.name.trim_start_matches("RS-").to_lowercase());
    let rival = loaded_files(&file).into_iter().find(|path| *path != own);
    if let Some(rival) = rival.filter(|_| host.layout().is_ollama) {
        return Err(format!(
            "Ollama has loaded {} for the same cards; `ggml-rs install --ollama` says what to do",
            rival.display()
        ));
    }
    let companion = own.with_file_name(COMPANION);
    if !companion.is_symlink() {
        return Ok(());
    }
    // SAFETY: it is what the installer found under the name of a ggml backend.
    unsafe { host.load_unlisted(&companion) }.map_err(|cause| {
        format!(
            "{} did not load ({cause}); run `ggml-rs install --ollama` again",
            companion.display()
        )
    })
}
