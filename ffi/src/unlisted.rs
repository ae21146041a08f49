//! Backends that are not on the host's list, or on a list that we cannot reach. Ollama up to 0.24
//! keeps its list inside its executable, which exports nothing.

use std::ffi::{CString, c_int, c_void};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::PoisonError;

use crate::library::{last_error, loaded_files};
use crate::{ForeignDevice, ForeignRegistry, Handle, Host, Library, raw};

impl Host {
    /// Loads the backend at `path` for our use alone: the host never learns of its devices.
    ///
    /// # Errors
    /// With the cause, if it does not load or is for another ggml.
    ///
    /// # Safety
    /// It is a ggml backend.
    pub unsafe fn load_unlisted(&self, path: &Path) -> Result<(), String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the caller's promise.
        let library = unsafe { Library::open(&path) }.ok_or_else(last_error)?;
        let registry = self.registry_of(&library).ok_or("it is no backend of this ggml")?;
        self.unlisted.lock().unwrap_or_else(PoisonError::into_inner).push(Handle(registry));
        Ok(())
    }

    /// The device of the host's CPU backend.
    pub fn cpu(&'static self) -> Option<ForeignDevice> {
        let registry = match self.registries() {
            Some(_) => self.foreign_registry("CPU"),
            None => self.loaded_cpu_backend(),
        };
        registry?.devices().pop()
    }

    /// Variants for other processors may linger from the host's search, so choose as it does.
    fn loaded_cpu_backend(&'static self) -> Option<ForeignRegistry> {
        let libraries = loaded_files("libggml-cpu").into_iter();
        let libraries = libraries.filter_map(|path| Library::at(&path));
        let best = libraries.filter(|library| score(library) > 0).max_by_key(score)?;
        Some(ForeignRegistry { host: self, raw: self.registry_of(&best)? })
    }

    fn registry_of(&self, backend: &Library) -> Option<*mut raw::Registry> {
        type Init = unsafe extern "C" fn() -> *mut raw::Registry;
        let init = backend.symbol(c"ggml_backend_init")?.as_ptr();
        // SAFETY: that is the entry point's signature. It returns null, or the same registry on
        // every call, which starts with its version.
        unsafe {
            let registry = mem::transmute::<*mut c_void, Init>(init)();
            let version = registry.cast::<c_int>().as_ref()?;
            (*version == self.layout().api_version).then_some(registry)
        }
    }
}

/// How well a backend suits this machine. One that does not say suits any.
fn score(backend: &Library) -> c_int {
    type Score = unsafe extern "C" fn() -> c_int;
    // SAFETY: that is the entry point's signature.
    let ask = |score| unsafe { mem::transmute::<*mut c_void, Score>(score)() };
    backend.symbol(c"ggml_backend_score").map_or(1, |score| ask(score.as_ptr()))
}
