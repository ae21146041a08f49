//! Finding the runtime, and turning its status codes into errors.

use std::error::Error as _;
use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, mem};

use ggml_rs_kernels_common::Error;
use libloading::os::unix::{Library, RTLD_LAZY};

use crate::api::{self, Api, Status};

/// Newest first.
const NAMES: [&str; 2] = ["libamdhip64.so.7", "libamdhip64.so.6"];
const REMEDY: &str = "install ROCm 6 or 7, or set ROCM_PATH to where it is";

/// Calls a function of `$api` and checks its status. The caller supplies the `unsafe` block.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $api.check(stringify!($function), ($api.$function)($($argument),*))
    };
}
pub(crate) use call;

/// The process's runtime.
pub(crate) fn api() -> Result<&'static Api, Error> {
    static API: LazyLock<Result<Api, String>> = LazyLock::new(|| {
        let library = open()?;
        // SAFETY: it has the runtime's name, and is forgotten so that it stays open.
        let api = unsafe { Api::load(&library) };
        mem::forget(library);
        api.map_err(|name| format!("the HIP runtime lacks {name} ({REMEDY})"))
    });
    API.as_ref().map_err(|cause| Error::Unavailable(cause.clone()))
}

/// A runtime that is loaded already comes first: it is the stock backend's, and a second one would
/// know nothing of its memory.
fn open() -> Result<Library, String> {
    // SAFETY: this runs the runtime's initialisers, as any HIP program does.
    let open = |path: &Path, flags| unsafe { Library::open(Some(path), RTLD_LAZY | flags) };
    if let Some(loaded) = NAMES.iter().find_map(|name| open(name.as_ref(), libc::RTLD_NOLOAD).ok())
    {
        return Ok(loaded);
    }
    let chosen = env::var("ROCM_PATH").ok().filter(|root| !root.trim().is_empty());
    let chosen = chosen.map(|root| Path::new(root.trim()).join("lib"));
    // An empty folder leaves the search to the loader.
    let folders = chosen.into_iter().chain([PathBuf::new(), "/opt/rocm/lib".into()]);
    let mut problem = None;
    for path in folders.flat_map(|folder| NAMES.map(|name| folder.join(name))) {
        let cause = match open(&path, 0) {
            Ok(library) => return Ok(library),
            Err(error) => error.source().unwrap_or(&error).to_string(),
        };
        let is_absent = cause.starts_with(&format!("{}: cannot open", path.display()));
        problem = problem.or((!is_absent).then_some(cause));
    }
    let names = NAMES.join(" or ");
    Err(match problem {
        Some(cause) => format!("the HIP runtime did not load: {cause}"),
        None => format!("the HIP runtime is not installed ({names} was not found; {REMEDY})"),
    })
}

impl Api {
    pub(crate) fn check(&self, function: &str, status: Status) -> Result<(), Error> {
        if status == api::hipSuccess {
            return Ok(());
        }
        // SAFETY: the text is a static string, also for an unknown status.
        let cause = unsafe { CStr::from_ptr((self.hipGetErrorString)(status)) };
        // SAFETY: this only clears the thread's last error, which the stock backend would take for
        // its own and abort.
        unsafe { (self.hipGetLastError)() };
        Err(match status {
            api::hipErrorOutOfMemory => Error::OutOfMemory,
            _ => Error::Driver { call: function.into(), cause: cause.to_string_lossy().into() },
        })
    }

    /// Its name and version: `HIP 6.3.42134`.
    pub(crate) fn version(&self) -> Result<String, Error> {
        let mut number = 0;
        // SAFETY: `number` outlives the call.
        unsafe { call!(self, hipRuntimeGetVersion(&mut number)) }?;
        Ok(format!("HIP {}.{}.{}", number / 10_000_000, number / 100_000 % 100, number % 100_000))
    }
}
