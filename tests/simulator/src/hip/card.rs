//! The simulated cards, as HIP describes them.

use std::env;
use std::ffi::c_int;

use cudarc::driver::sys::CUresult::{self, *};
use ggml_rs_core::Architecture::Hip;

use crate::driver::context::set_current;
use crate::driver::{Out, enter, fail, put, report, start};

/// `sizeof(hipDeviceProp_tR0600)`
const PROPERTIES_BYTES: usize = 1472;

#[unsafe(no_mangle)]
extern "C" fn hipRuntimeGetVersion(version: Out<c_int>) -> CUresult {
    report(put(version, 70_000_000))
}

/// As any first call would, this starts the runtime.
#[unsafe(no_mangle)]
extern "C" fn hipGetDeviceCount(count: Out<c_int>) -> CUresult {
    match start() {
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

exports! {
    fn hipSetDevice(driver, device: c_int) {
        driver.card.check(device).map(|()| set_current(Some(device)))
    }

    // Written by offset, apart from the binding's struct, so that each checks the other.
    fn hipGetDevicePropertiesR0600(driver, out: Out<[u8; PROPERTIES_BYTES]>, device: c_int) {
        driver.card.check(device)?;
        let caps = &driver.card.caps;
        let architecture = caps.architecture;
        let features = if caps.warp_size == 64 { ":sramecc+:xnack-" } else { "" };

        let mut properties = [0; PROPERTIES_BYTES];
        let mut set = |offset: usize, bytes: &[u8]| {
            properties[offset..][..bytes.len()].copy_from_slice(bytes);
        };
        set(0, format!("Simulated {architecture} on the CPU").as_bytes());
        set(296, &caps.shared_bytes.to_le_bytes());
        set(320, &caps.max_threads.to_le_bytes());
        set(388, &caps.sms.to_le_bytes());
        set(396, &[architecture.spec().is_integrated.into()]);
        set(1160, format!("{architecture}{features}").as_bytes());
        put(out, properties)
    }
}
