//! The simulated cards, as HIP describes them.

use std::ffi::c_int;
use std::{env, ptr};

use cudarc::driver::sys::CUresult::{self, *};
use ggml_rs_dispatch::Architecture::Hip;

use crate::cuda::context::cuCtxSetCurrent;
use crate::cuda::status::{fail, report};
use crate::cuda::{Out, cuInit, enter, put};

/// `sizeof(hipDeviceProp_tR0600)`
const PROPERTIES_BYTES: usize = 1472;

#[unsafe(no_mangle)]
extern "C" fn hipRuntimeGetVersion(version: Out<c_int>) -> CUresult {
    report(put(version, 70_000_000))
}

/// As any first call would, this starts the runtime.
#[unsafe(no_mangle)]
extern "C" fn hipGetDeviceCount(count: Out<c_int>) -> CUresult {
    match cuInit(0) {
        CUDA_SUCCESS => enter("hipGetDeviceCount", |driver| {
            let is_hidden =
                env::var("HIP_VISIBLE_DEVICES").is_ok_and(|list| !list.starts_with('0'));
            if is_hidden || !matches!(driver.card.caps.architecture, Hip(_)) {
                return fail(CUDA_ERROR_NO_DEVICE, "no AMD card is simulated");
            }
            put(count, driver.card.count)
        }),
        failure => failure,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipSetDevice(device: c_int) -> CUresult {
    // SAFETY: a context's handle is its card's index plus one, and is checked.
    unsafe { cuCtxSetCurrent(ptr::without_provenance_mut((device as usize).wrapping_add(1))) }
}

exports! {
    // Written by offset, apart from the binding's struct, so that each checks the other.
    fn hipGetDevicePropertiesR0600(driver, out: Out<[u8; PROPERTIES_BYTES]>, device: c_int) {
        driver.card.check(device)?;
        let caps = &driver.card.caps;
        let architecture = caps.architecture;
        let features = if caps.warp_size == 64 { ":sramecc+:xnack-" } else { "" };
        let is_integrated = matches!(architecture, Hip(0x1103 | 0x1150..=0x1153));

        let mut properties = [0; PROPERTIES_BYTES];
        let mut set = |offset: usize, bytes: &[u8]| {
            properties[offset..][..bytes.len()].copy_from_slice(bytes);
        };
        set(0, format!("Simulated {architecture} on the CPU").as_bytes());
        set(296, &caps.shared_bytes.to_le_bytes());
        set(320, &caps.max_threads.to_le_bytes());
        set(388, &caps.processors.to_le_bytes());
        set(396, &[is_integrated.into()]);
        set(1160, format!("{architecture}{features}").as_bytes());
        put(out, properties)
    }
}
