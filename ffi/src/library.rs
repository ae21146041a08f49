//! Finding ggml among the objects that this process has loaded.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};

use crate::HostError;

/// A symbol of the core library, libggml-base.
const CORE: &CStr = c"ggml_backend_buffer_init";
/// A symbol of the list of backends, libggml.
const REGISTRY: &CStr = c"ggml_backend_reg_by_name";

/// A loaded object, whose symbols include those of its dependencies.
pub struct Library(NonNull<c_void>);

// SAFETY: the loader's handles may be used from any thread.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    /// Loads the library at `path` for good: ggml aborts if it is unloaded and loaded again.
    ///
    /// # Safety
    /// Its initialisers run, and any symbol with a ggml name must be ggml's.
    pub unsafe fn open(path: &CStr) -> Option<Self> {
        // SAFETY: the caller vouches for the library.
        NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_NODELETE) })
            .map(Self)
    }

    /// Whether the program was linked with a ggml that it exports.
    pub fn is_ggml_linked() -> bool {
        Self::reopen(c"").is_some_and(|program| program.symbol(REGISTRY).is_some())
    }

    /// The object that holds this process's ggml. The global scope is not enough, since Python's
    /// ctypes keeps its libraries out of it.
    pub(crate) fn loaded_ggml() -> Result<Self, HostError> {
        let mut found: Vec<Self> = loaded_paths()
            .iter()
            .filter_map(|path| Self::reopen(path))
            .filter(|library| library.symbol(CORE).is_some())
            .collect();
        if found.windows(2).any(|pair| pair[0].symbol(CORE) != pair[1].symbol(CORE)) {
            return Err(HostError::Ambiguous);
        }
        found.sort_by_key(|library| library.symbol(REGISTRY).is_none());
        found.into_iter().next().ok_or(HostError::NotFound)
    }

    /// The object at `path`, if it is loaded.
    pub(crate) fn at(path: &Path) -> Option<Self> {
        Self::reopen(&CString::new(path.as_os_str().as_bytes()).ok()?)
    }

    fn reopen(path: &CStr) -> Option<Self> {
        // The program itself is listed with an empty path and opened with none.
        let path = if path.is_empty() { ptr::null() } else { path.as_ptr() };
        // SAFETY: with RTLD_NOLOAD nothing is loaded and no initialiser runs.
        NonNull::new(unsafe { libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) }).map(Self)
    }

    /// The address of the symbol `name`.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is closed once.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

/// The file of the loaded object that holds `address`.
pub fn path_of(address: usize) -> Option<PathBuf> {
    // SAFETY: zero is a valid value of every field, and the loader owns the name that it returns.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let is_found =
            libc::dladdr(address as *const c_void, &mut info) != 0 && !info.dli_fname.is_null();
        is_found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

/// Keeps the object that holds `address` loaded for good, whoever closes it.
pub(crate) fn keep_loaded(address: usize) {
    mem::forget(path_of(address).and_then(|path| Library::at(&path)));
}

/// Why this thread's last call to the loader failed.
pub(crate) fn last_error() -> String {
    // SAFETY: the message is null, or a C string that lasts until this thread's next such call.
    unsafe {
        let message = NonNull::new(libc::dlerror()).map(|it| CStr::from_ptr(it.as_ptr()));
        message.unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// The loaded objects whose file names start with `prefix`.
pub fn loaded_files(prefix: &str) -> Vec<PathBuf> {
    let paths =
        loaded_paths().into_iter().map(|it| PathBuf::from(OsStr::from_bytes(it.as_bytes())));
    let matches = |name: &OsStr| name.as_bytes().starts_with(prefix.as_bytes());
    paths.filter(|path| path.file_name().is_some_and(matches)).collect()
}

fn loaded_paths() -> Vec<CString> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `paths` is the vector below.
        unsafe {
            if !(*info).dlpi_name.is_null() {
                (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into());
            }
        }
        0
    }
    let mut paths: Vec<CString> = Vec::new();
    // SAFETY: `paths` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}
