//! Loading the driver, and turning its status codes into errors.

use std::ffi::CStr;
use std::ptr;

use cudarc::driver::sys::{self, CUresult};
use ggml_rs_kernels_common::Error;

/// The oldest driver that loads what our compiler emits, as the driver numbers it: CUDA 13.0.
const MINIMUM_VERSION: i32 = 13_000;

pub(crate) const NO_DEVICE: &str = "the NVIDIA driver sees no GPU (check CUDA_VISIBLE_DEVICES)";

/// Calls a driver function and checks its status. The caller supplies the `unsafe` block.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(
            stringify!($function),
            cudarc::driver::sys::$function($($argument),*),
        )
    };
}
pub(crate) use call;

pub(crate) fn check(function: &str, status: CUresult) -> Result<(), Error> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory),
        _ => Err(Error::Driver { call: function.into(), cause: describe(status) }),
    }
}

fn describe(status: CUresult) -> String {
    let mut text = ptr::null();
    // SAFETY: the driver stores a pointer to a static string, or null for an unknown status.
    unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() {
            return format!("status {}", status as u32);
        }
        CStr::from_ptr(text).to_string_lossy().into_owned()
    }
}

/// Loads and initialises the driver, and names its version. No other driver function may be called
/// unless this succeeds, because cudarc panics on a missing library or symbol.
pub(crate) fn initialise() -> Result<String, Error> {
    // SAFETY: this runs the driver library's initialisers, as any CUDA program does.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Unavailable(
            "the NVIDIA driver is not installed (libcuda.so.1 was not found; install driver 580 \
             or later)"
                .into(),
        ));
    }
    // SAFETY: the library is present, and every version has this function.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_SUCCESS => {}
        CUresult::CUDA_ERROR_NO_DEVICE => return Err(Error::Unavailable(NO_DEVICE.into())),
        CUresult::CUDA_ERROR_STUB_LIBRARY => {
            return Err(Error::Unavailable(
                "the CUDA toolkit's stub hides the NVIDIA driver (take its `stubs` folder out of \
                 LD_LIBRARY_PATH)"
                    .into(),
            ));
        }
        status => {
            let cause = describe(status);
            return Err(Error::Unavailable(format!("the NVIDIA driver did not start: {cause}")));
        }
    }
    let mut version = 0;
    // SAFETY: as above, and `version` outlives the call.
    unsafe { call!(cuDriverGetVersion(&mut version)) }?;
    let name = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    if version < MINIMUM_VERSION {
        return Err(Error::Unavailable(format!(
            "the NVIDIA driver supports {name}; ggml-rs needs 13.0 (driver 580) or later"
        )));
    }
    Ok(name)
}
