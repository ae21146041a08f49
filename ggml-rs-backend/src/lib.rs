//! The ggml backend that every vendor's plugin exports.
//!
//! `abi` holds the functions that ggml calls, `card` what they share for each GPU, and `graph` the
//! way from a ggml graph to work on a stream: ours, or through `stock` that of ggml's own backend.

mod abi;
mod card;
mod counters;
mod crosscheck;
mod error;
mod failures;
mod graph;
mod invocation;
mod logging;
mod machine;
mod mailbox;
mod peers;
mod preload;
mod profile;
mod settings;
mod staging;
mod stock;
#[cfg(test)]
mod tests;
mod trial;
mod verdicts;

use std::ffi::c_int;
use std::path::PathBuf;
use std::ptr;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use ggml_rs_ffi::{Handle, Host, path_of, raw};
use ggml_rs_kernels_common::Vendor;

/// Defines the two symbols that make a `cdylib` the plugin of a [`Vendor`].
#[macro_export]
macro_rules! export_plugin {
    ($vendor:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn ggml_backend_score() -> ::std::ffi::c_int {
            $crate::score()
        }

        #[unsafe(no_mangle)]
        extern "C" fn ggml_backend_init() -> *mut ::std::ffi::c_void {
            $crate::init($vendor).cast()
        }

        #[used]
        #[unsafe(link_section = ".init_array")]
        static ON_LOAD: extern "C" fn() = $crate::on_load;
    };
}

/// The ggml that loaded us, if we can serve it.
fn host() -> Option<&'static Host> {
    static HOST: OnceLock<Option<Host>> = OnceLock::new();
    let find = || {
        logging::start();
        Host::find().inspect_err(|error| tracing::error!("no devices: {error}")).ok()
    };
    HOST.get_or_init(find).as_ref()
}

/// Tells ggml whether to load the plugin: 0 on a host that we cannot serve.
pub fn score() -> c_int {
    error::contain(|| host().is_some().into()).unwrap_or(0)
}

/// Returns the plugin's registry, the same on every call. With no host that we can serve it
/// returns what `ggml-rs` asks its questions through, and any ggml rejects.
pub fn init(vendor: Vendor) -> *mut raw::Registry {
    abi::query::VENDOR.get_or_init(|| vendor);
    if error::contain(|| Host::find().is_err()).unwrap_or(false) {
        logging::start();
        return ptr::from_ref(&abi::query::HOSTLESS).cast_mut().cast();
    }
    static REGISTRY: OnceLock<Handle<raw::Registry>> = OnceLock::new();
    let register =
        || Handle(host().map_or(ptr::null_mut(), |host| abi::registry::create(host, vendor)));
    let registry = error::contain(|| REGISTRY.get_or_init(register).0).unwrap_or(ptr::null_mut());
    if let Some(host) = host().filter(|_| !registry.is_null()) {
        // SAFETY: only a host that is loading us calls this.
        let _ = error::contain(|| unsafe { abi::precedence::take(host, registry) });
    }
    registry
}

/// Runs as the library is loaded. `ggml-rs run` preloads it, because a program with its backends
/// linked in never reads `GGML_BACKEND_PATH`.
pub extern "C" fn on_load() {
    let _ = error::contain(preload::start);
}

/// The plugin's own file.
fn own_path() -> Option<PathBuf> {
    path_of((own_path as *const ()).addr())
}

/// Locks `mutex` even after a panic, which has been reported as a failure by then.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
