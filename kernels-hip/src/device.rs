//! Finding the cards and describing them.

use std::ffi::{CStr, c_int};
use std::mem;
use std::sync::Arc;

use ggml_rs_core::Caps;
use ggml_rs_kernels_common::{
    Allocation, Device, DeviceInfo, Error, Event, Memory, MemoryUsage, Stream, Target, exit, usable,
};

use crate::TARGETS;
use crate::api::{self, Api, Properties};
use crate::context::Context;
use crate::resources::{HipAllocation, HipEvent};
use crate::runtime::{self, call};
use crate::stream::HipStream;

const NO_DEVICE: &str =
    "the HIP runtime sees no GPU (check HIP_VISIBLE_DEVICES, and that this user may open /dev/kfd)";

struct HipDevice {
    info: DeviceInfo,
    context: Arc<Context>,
}

/// Lists the cards that we have code for.
pub(crate) fn enumerate() -> Result<Vec<Arc<dyn Device>>, Error> {
    let api = runtime::api()?;
    let mut count = 0;
    // SAFETY: `count` outlives the call, which also starts the runtime.
    let status = unsafe { (api.hipGetDeviceCount)(&mut count) };
    let counted = api.check("hipGetDeviceCount", status);
    // With no kernel driver, runtimes differ in which of the two they report.
    if ![api::hipErrorNoDevice, api::hipErrorInvalidDevice].contains(&status) {
        counted.map_err(|error| Error::Unavailable(format!("HIP did not start: {error}")))?;
    }
    exit::watch();
    usable((0..count).map(|ordinal| HipDevice::open(api, ordinal)), NO_DEVICE)
}

impl HipDevice {
    fn open(api: &'static Api, ordinal: c_int) -> Result<Self, Error> {
        // SAFETY: zero is a valid value of every field.
        let mut properties: Properties = unsafe { mem::zeroed() };
        let mut pci_address = [0u8; 32];
        // SAFETY: both buffers are as large as the runtime takes them to be.
        unsafe {
            call!(api, hipGetDevicePropertiesR0600(&mut properties, ordinal))?;
            call!(api, hipDeviceGetPCIBusId(pci_address.as_mut_ptr().cast(), 31, ordinal))?;
        }
        let (description, name) = (text(&properties.name), text(&properties.gcnArchName));

        // Unlike NVIDIA's, a code object runs on its own architecture alone.
        let is_own = |target: &&Target| name.parse() == Ok(target.architecture);
        let target = TARGETS.iter().find(is_own).ok_or_else(|| {
            let built = Target::names(TARGETS);
            Error::Unavailable(format!(
                "{description} is {name}, and this build has code for {built} only (see \
                 GGML_RS_HIP_ARCHS)"
            ))
        })?;
        let typical = Caps::typical(target.architecture);
        let caps = Caps {
            sms: properties.multiProcessorCount,
            max_threads: properties.maxThreadsPerBlock.min(typical.max_threads),
            shared_bytes: properties.sharedMemPerBlock as u32,
            spilling: target.spilling,
            ..typical
        };
        Ok(Self {
            context: Arc::new(Context::new(api, ordinal, target)),
            info: DeviceInfo {
                description,
                driver: api.version()?,
                pci_address: Some(text(&pci_address).to_lowercase()),
                integrated: properties.integrated != 0,
                caps,
            },
        })
    }
}

fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}

impl Device for HipDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn memory_usage(&self) -> Result<MemoryUsage, Error> {
        let api = self.context.bind()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: both values outlive the call.
        unsafe { call!(api, hipMemGetInfo(&mut free, &mut total)) }?;
        Ok(MemoryUsage { free: free as u64, total: total as u64 })
    }

    fn allocate(&self, memory: Memory, bytes: u64) -> Result<Box<dyn Allocation>, Error> {
        Ok(Box::new(HipAllocation::new(&self.context, memory, bytes)?))
    }

    fn stream(&self) -> Result<Box<dyn Stream>, Error> {
        Ok(Box::new(HipStream::new(&self.context)?))
    }

    fn event(&self) -> Result<Box<dyn Event>, Error> {
        Ok(Box::new(HipEvent::new(&self.context)?))
    }
}
