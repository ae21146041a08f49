//! The simulated cards and their primary contexts, as CUDA describes them.

use std::ffi::{c_char, c_int};
use std::ptr;

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::sys::{CUcontext, CUdevice};
use ggml_rs_core::Architecture;

use crate::driver::card::{Card, put_text, setting};
use crate::driver::context::set_current;
use crate::driver::{Out, Outcome, fail, put, report, start};

impl Card {
    fn capability(&self) -> Outcome<u32> {
        match self.caps.architecture {
            Architecture::Cuda(capability) => Ok(capability),
            other => fail(CUDA_ERROR_INVALID_DEVICE, format!("{other} is not an NVIDIA card")),
        }
    }

    fn attribute(&self, attribute: CUdevice_attribute) -> Outcome<u32> {
        Ok(match attribute {
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => self.capability()? / 10,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => self.capability()? % 10,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => self.caps.sms,
            CU_DEVICE_ATTRIBUTE_WARP_SIZE => self.caps.warp_size,
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => self.caps.max_threads,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => self.caps.shared_bytes,
            CU_DEVICE_ATTRIBUTE_INTEGRATED => 0,
            _ => return fail(CUDA_ERROR_NOT_SUPPORTED, format!("{attribute:?} is not simulated")),
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> CUresult {
    start()
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> CUresult {
    report(setting("GGML_RS_SIMULATOR_DRIVER", 13_000).and_then(|number| put(version, number)))
}

exports! {
    fn cuDeviceGetCount(driver, count: Out<c_int>) {
        put(count, driver.card.count)
    }

    fn cuDeviceGet(driver, device: Out<CUdevice>, ordinal: c_int) {
        driver.card.check(ordinal)?;
        put(device, ordinal)
    }

    fn cuDeviceGetAttribute(driver, value: Out<u32>, which: CUdevice_attribute, device: CUdevice) {
        driver.card.check(device)?;
        put(value, driver.card.attribute(which)?)
    }

    fn cuDeviceGetName(driver, buffer: *mut c_char, length: c_int, device: CUdevice) {
        driver.card.check(device)?;
        let name = format!("Simulated {} on the CPU", driver.card.caps.architecture);
        // SAFETY: the caller gives the buffer's length.
        unsafe { put_text(buffer, length, &name) }
    }

    fn cuDeviceTotalMem_v2(driver, bytes: Out<usize>, device: CUdevice) {
        driver.card.check(device)?;
        put(bytes, driver.card.memory_bytes)
    }

    // A context's handle is its card's index plus one.
    fn cuDevicePrimaryCtxRetain(driver, context: Out<CUcontext>, device: CUdevice) {
        driver.card.check(device)?;
        put(context, ptr::without_provenance_mut(device as usize + 1))
    }

    fn cuCtxSetCurrent(driver, context: CUcontext) {
        let device = context.addr().checked_sub(1).map(|index| index as CUdevice);
        if device.is_some_and(|device| driver.card.check(device).is_err()) {
            return fail(CUDA_ERROR_INVALID_CONTEXT, "no such context");
        }
        set_current(device);
        Ok(())
    }
}
