//! Modules, functions and launches.

use std::ffi::{CStr, c_char, c_void};
use std::{ptr, slice};

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUdevice, CUfunction, CUfunction_attribute, CUlaunchConfig, CUmodule};
use ggml_rs_dispatch::Geometry;

use super::context::{check_owner, current};
use super::memory::Allocations;
use super::streams::Work;
use super::{Card, Out, Outcome, fail, put};
use crate::engine::Kernel;

/// What a function may use until it opts in to more.
const DEFAULT_SHARED_BYTES: u32 = 48 * 1024;

pub(crate) struct Function {
    kernel: &'static Kernel,
    card: CUdevice,
    shared_limit: u32,
}

impl Function {
    /// The engine's kernel `name`, on the current card.
    pub(crate) fn new(name: &str, shared_limit: u32) -> Outcome<Self> {
        let Some(kernel) = Kernel::find(name) else {
            return fail(CUDA_ERROR_NOT_FOUND, format!("the simulator was built without {name}"));
        };
        Ok(Self { kernel, card: current()?, shared_limit })
    }

    fn geometry(&self, config: &CUlaunchConfig) -> Outcome<Geometry> {
        if [config.gridDimY, config.gridDimZ, config.blockDimY, config.blockDimZ] != [1; 4] {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "only one-dimensional launches are simulated");
        }
        let geometry = Geometry {
            blocks: config.gridDimX,
            threads: config.blockDimX,
            shared_bytes: config.sharedMemBytes,
        };
        let limit = Geometry {
            blocks: i32::MAX.cast_unsigned(),
            threads: self.kernel.max_threads,
            shared_bytes: self.shared_limit,
        };
        if !(1..=limit.blocks).contains(&geometry.blocks)
            || !(1..=limit.threads).contains(&geometry.threads)
            || geometry.shared_bytes > limit.shared_bytes
        {
            return fail(CUDA_ERROR_INVALID_VALUE, format!("{geometry}; the limit is {limit}"));
        }
        Ok(geometry)
    }
}

#[derive(Clone)]
pub(crate) struct Launch {
    kernel: &'static Kernel,
    geometry: Geometry,
    arguments: Vec<u8>,
}

impl Launch {
    pub(crate) fn run(&self, card: &mut Card, memory: &Allocations) -> Outcome {
        let Self { kernel, geometry, arguments } = self;
        // Any word of the arguments may be an address.
        let mut words = arguments.as_chunks().0.iter().map(|&word| usize::from_ne_bytes(word));
        words.try_for_each(|word| memory.check_reach(word))?;
        card.seed = card.seed.wrapping_add(1);
        // SAFETY: the launch's caller vouches for the addresses, and the driver is locked.
        unsafe { kernel.run(*geometry, card.caps.warp_size, arguments, card.seed) }
            .or_else(|fault| fail(CUDA_ERROR_LAUNCH_FAILED, format!("{fault} [{geometry}]")))
    }
}

exports! {
    // Every kernel is linked into this library, so the machine code is of no use.
    fn cuModuleLoadData(_, module: Out<CUmodule>, _image: *const c_void) {
        current()?;
        put(module, ptr::dangling_mut())
    }

    fn cuModuleGetFunction(driver, out: Out<CUfunction>, _module: CUmodule, name: *const c_char) {
        // SAFETY: the caller passes a C string.
        let symbol = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        put(out, driver.functions.insert(Function::new(&symbol, DEFAULT_SHARED_BYTES)?))
    }

    fn cuFuncSetAttribute(driver, function: CUfunction, which: CUfunction_attribute, value: u32) {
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
        let function = driver.functions.get(function)?;
        check_owner("function", function.card)?;
        let (kernel, geometry) = (function.kernel, function.geometry(config)?);
        // SAFETY: every kernel takes one struct, to which the first parameter points.
        let arguments = unsafe { slice::from_raw_parts(*parameters, kernel.argument_bytes as usize) };
        let launch = Launch { kernel, geometry, arguments: arguments.to_vec() };
        driver.submit(config.hStream, Work::Launch(launch))
    }
}
