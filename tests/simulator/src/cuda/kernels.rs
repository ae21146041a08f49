//! Modules and launches.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUfunction, CUfunction_attribute, CUlaunchConfig, CUmodule};

use crate::driver::context::current;
use crate::driver::kernels::Function;
use crate::driver::{Out, fail, put};

/// What a function may use until it opts in to more.
const DEFAULT_SHARED_BYTES: u32 = 48 * 1024;

exports! {
    // Every kernel is linked into this library, so the machine code is of no use.
    fn cuModuleLoadData(_, module: Out<CUmodule>, _image: *const c_void) {
        current()?;
        put(module, ptr::dangling_mut())
    }

    fn cuModuleGetFunction(driver, out: Out<CUfunction>, _module: CUmodule, name: *const c_char) {
        // SAFETY: the caller passes a C string.
        let symbol = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let function = Function::new(driver.card.caps.architecture, &symbol, DEFAULT_SHARED_BYTES)?;
        put(out, driver.functions.insert(function))
    }

    fn cuFuncSetAttribute(driver, function: CUfunction, which: CUfunction_attribute, value: u32) {
        // A hint, which changes no result.
        if which == CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value <= 100 {
            return Ok(());
        }
        if which != CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES {
            return fail(CUDA_ERROR_NOT_SUPPORTED, format!("{which:?} is not simulated"));
        }
        if value > driver.card.caps.shared_bytes {
            return fail(CUDA_ERROR_INVALID_VALUE, "more shared memory than the card has");
        }
        driver.functions.get(function)?.shared_limit = value;
        Ok(())
    }

    fn cuLaunchKernelEx(
        driver,
        config: &CUlaunchConfig,
        function: CUfunction,
        parameters: &*const u8,
        _extra: *mut c_void,
    ) {
        let grid = [config.gridDimX, config.gridDimY, config.gridDimZ];
        let block = [config.blockDimX, config.blockDimY, config.blockDimZ];
        let (shared_bytes, stream) = (config.sharedMemBytes, config.hStream);
        // The only attribute that the plugin sets.
        let uses_pdl = config.numAttrs > 0;
        // SAFETY: every kernel takes one struct, to which the first parameter points.
        unsafe { driver.launch(function, [grid, block], shared_bytes, stream, *parameters, uses_pdl) }
    }
}
