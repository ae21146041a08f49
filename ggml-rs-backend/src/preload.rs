//! What the plugin does before `main` in a program that `ggml-rs run` has started.

use std::env;
use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;

use ggml_rs_ffi::Library;

use ggml_rs_tuning::query::{DEVICES, NAMED_DEVICES, RUN};

use crate::invocation;

pub fn start() {
    let own = crate::own_path().unwrap_or_default().into_os_string();
    let preloaded = env::var_os("LD_PRELOAD").unwrap_or_default();
    let is_preloaded = env::split_paths(&preloaded).any(|path| path == own);
    let is_llama = || Library::is_ggml_linked() || invocation::program().starts_with("llama");
    if !(is_preloaded && invocation::is_under_run() && is_llama()) {
        return;
    }
    // The names are for scripts. Here they would override config.ini and leave RPC servers out, and
    // be an error if we cannot serve this host.
    if env::var_os(RUN).is_some_and(|value| value == NAMED_DEVICES) {
        // SAFETY: before `main` no other thread reads the environment.
        unsafe { env::remove_var(DEVICES) };
    }
    // With an empty list the program will load all backends itself, and we must not make it think
    // that it has.
    if let Some(registries) = crate::host().and_then(|host| host.registries())
        && !registries.list().is_empty()
        && let Ok(own) = CString::new(own.into_vec())
    {
        // SAFETY: this is a ggml backend, and there is no other thread.
        unsafe { registries.load(&own) };
    }
}
