//! Code objects and launches.
//!
//! A code object never runs. It is checked to be for this card and to hold the kernel that is asked
//! for, and then that kernel's twin runs, built for the CPU from the same source.

use std::ffi::{CStr, c_char, c_void};
use std::slice;

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUfunction, CUstream};

use crate::driver::kernels::Function;
use crate::driver::{Out, fail, put};

/// A 64-bit ELF file for AMD's HSA, with code object version 5.
const IDENTIFICATION: &[u8] = b"\x7fELF\x02\x01\x01\x40\x03";

/// # Safety
/// `start` is that of an ELF file that is never freed.
unsafe fn code_object(start: *const u8) -> &'static [u8] {
    // SAFETY: the header says where the table of sections ends, and with it the file.
    unsafe {
        let table = start.add(0x28).cast::<u64>().read_unaligned() as usize;
        let sections = start.add(0x3c).cast::<u16>().read_unaligned() as usize;
        slice::from_raw_parts(start, table + 64 * sections)
    }
}

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

exports! {
    // A module's handle is its image.
    fn hipModuleLoadData(driver, module: Out<*const u8>, image: *const u8) {
        let target = format!("amdgcn-amd-amdhsa--{}", driver.card.caps.architecture);
        // SAFETY: the plugin's images are static, and are read further only if they are ELF files.
        let suits = unsafe {
            slice::from_raw_parts(image, IDENTIFICATION.len()) == IDENTIFICATION
                && holds(code_object(image), &target)
        };
        if !suits {
            return fail(CUDA_ERROR_NO_BINARY_FOR_GPU, format!("not a code object for {target}"));
        }
        put(module, image)
    }

    fn hipModuleGetFunction(driver, out: Out<CUfunction>, module: *const u8, name: *const c_char) {
        // SAFETY: the caller passes a loaded module and a C string.
        let (code, symbol) = unsafe { (code_object(module), CStr::from_ptr(name)) };
        let (symbol, caps) = (symbol.to_string_lossy(), &driver.card.caps);
        if !holds(code, &format!("{symbol}.kd\0")) {
            return fail(CUDA_ERROR_NOT_FOUND, format!("the code object has no {symbol}"));
        }
        let function = Function::new(caps.architecture, &symbol, caps.shared_bytes)?;
        put(out, driver.functions.insert(function))
    }

    fn hipModuleLaunchKernel(
        driver,
        function: CUfunction,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: CUstream,
        parameters: &[*const u8; 2],
        _extra: *mut c_void,
    ) {
        if grid_x.checked_mul(block_x).is_none() {
            return fail(CUDA_ERROR_INVALID_VALUE, "a launch of 2^32 threads or more");
        }
        // SAFETY: the first parameter is entry.h's `Placement`, for which the engine stands in.
        if unsafe { parameters[0].cast::<[u32; 2]>().read() } != [0, block_x] {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "only whole grids are simulated");
        }
        let sizes = [[grid_x, grid_y, grid_z], [block_x, block_y, block_z]];
        // SAFETY: the second parameter is the kernel's struct.
        unsafe { driver.launch(function, sizes, shared_bytes, stream, parameters[1], false) }
    }
}
