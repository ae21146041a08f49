//! The simulated cards, which are all alike.

use std::env;
use std::ffi::{c_char, c_int};
use std::fmt::Display;
use std::str::FromStr;

use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::CUresult::{self, *};
use ggml_rs_dispatch::{Architecture, Caps};

use super::fault::Fault;
use super::status::report;
use super::{Out, Outcome, fail, put};

/// So few that persistent grids loop even on small inputs.
const PROCESSORS: u32 = 4;
const DEFAULT_MEMORY_MIB: u64 = 8192;

pub(crate) struct Card {
    pub(crate) caps: Caps,
    /// How many there are.
    pub(crate) count: c_int,
    pub(super) fault: Fault,
    pub(crate) memory_bytes: usize,
    /// Picks the order of blocks, warps and lanes in the next launch.
    pub(crate) seed: u64,
}

impl Card {
    pub(crate) fn from_environment() -> Outcome<Self> {
        let count = visible(setting("GGML_RS_SIMULATOR_CARDS", 1)?);
        if count <= 0 {
            return fail(CUDA_ERROR_NO_DEVICE, "CUDA_VISIBLE_DEVICES hides the simulated card");
        }
        let caps = Caps::typical(setting("GGML_RS_SIMULATOR_ARCH", Caps::H100.architecture)?);
        let mebibytes = setting("GGML_RS_SIMULATOR_MEMORY", DEFAULT_MEMORY_MIB)?;
        Ok(Self {
            caps: Caps { processors: PROCESSORS, ..caps },
            count,
            fault: setting("GGML_RS_SIMULATOR_FAULT", Fault::default())?,
            memory_bytes: mebibytes.saturating_mul(1 << 20) as usize,
            seed: setting("GGML_RS_SIMULATOR_SEED", 0)?,
        })
    }

    pub(crate) fn check(&self, device: CUdevice) -> Outcome {
        if (0..self.count).contains(&device) {
            return Ok(());
        }
        fail(CUDA_ERROR_INVALID_DEVICE, format!("there is no card {device}"))
    }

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
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => self.caps.processors,
            CU_DEVICE_ATTRIBUTE_WARP_SIZE => self.caps.warp_size,
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => self.caps.max_threads,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => self.caps.shared_bytes,
            CU_DEVICE_ATTRIBUTE_INTEGRATED => 0,
            _ => return fail(CUDA_ERROR_NOT_SUPPORTED, format!("{attribute:?} is not simulated")),
        })
    }
}

/// A value from the environment, or `default` if the variable is unset or blank.
fn setting<T: FromStr<Err: Display>>(name: &str, default: T) -> Outcome<T> {
    match env::var(name).unwrap_or_default().trim() {
        "" => Ok(default),
        text => text.parse().or_else(|error| {
            fail(CUDA_ERROR_INVALID_VALUE, format!("{name} is `{text}`: {error}"))
        }),
    }
}

/// How many of `count` cards are not hidden. The driver reads its list up to the first bad entry.
fn visible(count: c_int) -> c_int {
    let Ok(list) = env::var("CUDA_VISIBLE_DEVICES") else { return count };
    let exists = |entry: &&str| entry.trim().parse().is_ok_and(|index| (0..count).contains(&index));
    list.split(',').take_while(exists).count() as c_int
}

/// # Safety
/// `buffer` has room for `length` bytes.
unsafe fn put_text(buffer: *mut c_char, length: c_int, text: &str) -> Outcome {
    if usize::try_from(length).is_ok_and(|length| length > text.len()) {
        // SAFETY: the text and its terminator fit.
        unsafe {
            buffer.copy_from(text.as_ptr().cast(), text.len());
            buffer.add(text.len()).write(0);
        }
        return Ok(());
    }
    fail(CUDA_ERROR_INVALID_VALUE, "the buffer is too short")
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

    fn cuDeviceGetPCIBusId(driver, buffer: *mut c_char, length: c_int, device: CUdevice) {
        driver.card.check(device)?;
        // SAFETY: the caller gives the buffer's length.
        unsafe { put_text(buffer, length, &format!("0000:FE:{device:02X}.0")) }
    }

    fn cuDeviceTotalMem_v2(driver, bytes: Out<usize>, device: CUdevice) {
        driver.card.check(device)?;
        put(bytes, driver.card.memory_bytes)
    }
}
