//! Makes llama.cpp use our device for a card, whatever the program and its flags.
//!
//! Of the devices with one PCI address it keeps the first, and plugins are loaded last. So we move
//! to the front. Devices that the user names are found by name, and are not affected.

use std::sync::atomic::Ordering;

use ggml_rs_ffi::{ForeignRegistry, Host, raw};

use super::gpu::gpus;
use crate::{invocation, logging};

/// With these a program only prints something.
const QUERIES: [&str; 5] = ["--help", "-h", "--usage", "--version", "--list-devices"];
/// Programs that may open a device only to ask about it.
const TOOLS: [&str; 2] = ["fit-params", "ggml-rs"];

/// # Safety
/// `ours` is the plugin's registry, and the host is loading it.
pub unsafe fn take(host: &'static Host, ours: *mut raw::Registry) {
    let Some(registries) = host.registries().filter(|_| !gpus().is_empty()) else { return };
    let is_rival = |registry: &ForeignRegistry| {
        !["RS-", "RPC"].iter().any(|prefix| registry.name().starts_with(prefix))
            && registry.devices().iter().any(|device| device.is_gpu())
    };
    let rivals: Vec<_> = registries.list().into_iter().filter(is_rival).collect();
    let mut devices = rivals.iter().flat_map(ForeignRegistry::devices);
    let is_wanted =
        devices.any(|it| invocation::names(it.name())) || invocation::names("--list-devices");
    let hides = invocation::is_under_run() && would_use_a_card_twice() && !is_wanted;
    if !rivals.is_empty() {
        // SAFETY: the caller's promise.
        unsafe { registries.put_before(ours, &rivals, hides) };
    }
}

/// llama.cpp compares no addresses for integrated GPUs, in a split by tensors or in its RPC server,
/// and its SYCL backend may give none.
fn would_use_a_card_twice() -> bool {
    let infos = || gpus().iter().map(|gpu| gpu.card.device.info());
    infos().all(|info| info.integrated)
        || infos()
            .any(|info| info.pci_address.is_none() || info.caps.architecture.vendor() == "sycl")
        || invocation::names("tensor")
        || invocation::program().ends_with("rpc-server")
}

/// For the end of the process.
pub fn warn_if_unused() {
    let cards = || gpus().iter().map(|gpu| &gpu.card);
    let is_asked_for =
        invocation::is_under_run() || cards().any(|card| invocation::names(&card.to_string()));
    let is_idle = !cards().any(|card| card.has_computed.load(Ordering::Relaxed));
    let is_query = QUERIES.into_iter().any(invocation::names)
        || TOOLS.iter().any(|tool| invocation::program().ends_with(tool));
    if let Some(card) = cards().next().filter(|_| is_asked_for && is_idle && !is_query) {
        logging::at_exit(move || {
            tracing::warn!("{card} was asked for but computed nothing; any model ran elsewhere");
        });
    }
}
