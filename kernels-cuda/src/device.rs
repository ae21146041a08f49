//! Finding the cards and describing them.

use std::ffi::{CStr, c_char, c_int};
use std::sync::Arc;

use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::*;
use ggml_rs_core::{Architecture, Caps, lacks_tensor_cores};
use ggml_rs_kernels_common::{
    Allocation, Device, DeviceInfo, Error, Event, Memory, MemoryUsage, Stream, usable,
};

use crate::context::{Context, is_pdl_off};
use crate::driver::{self, call};
use crate::images::{self, Build};
use crate::resources::{CudaAllocation, CudaEvent};
use crate::stream::CudaStream;

struct CudaDevice {
    info: DeviceInfo,
    context: Arc<Context>,
}

/// Lists the cards that we have code for.
pub(crate) fn enumerate() -> Result<Vec<Arc<dyn Device>>, Error> {
    let requested = images::requested().map_err(Error::Unavailable)?;
    let driver = driver::initialise()?;
    let mut count = 0;
    // SAFETY: the driver is initialised, and `count` outlives the call.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    usable(
        (0..count).map(|ordinal| CudaDevice::open(ordinal, &driver, requested)),
        driver::NO_DEVICE,
    )
}

impl CudaDevice {
    fn open(ordinal: c_int, driver: &str, requested: Option<Architecture>) -> Result<Self, Error> {
        let mut device: CUdevice = 0;
        // SAFETY: the driver is initialised, and `device` outlives the call.
        unsafe { call!(cuDeviceGet(&mut device, ordinal)) }?;
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the device came from the driver, and `value` outlives the call.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }
                .map(|()| value.cast_unsigned())
        };
        // SAFETY: the driver writes at most `length` bytes.
        let name =
            text(|buffer, length| unsafe { call!(cuDeviceGetName(buffer, length, device)) })?;
        // SAFETY: as above.
        let pci_address =
            text(|buffer, length| unsafe { call!(cuDeviceGetPCIBusId(buffer, length, device)) })?;

        let card = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let card = Architecture::Cuda(card);
        let target = Build::embedded().choose(card, requested);
        let target =
            target.map_err(|problem| Error::Unavailable(format!("{name} is {problem}")))?;
        let mut caps = Caps {
            architecture: target.architecture,
            sms: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            warp_size: attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
            max_threads: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            has_matrix_unit: !lacks_tensor_cores(&name),
            is_pdl_off: is_pdl_off(),
            spilling: target.spilling,
        };
        let (mut description, mut carveout) = (name, None);
        if let Some(other) = requested.filter(|&it| it != card) {
            let limit = Caps::typical(target.architecture).shared_bytes.min(caps.shared_bytes);
            carveout = Some(100 * limit / caps.shared_bytes);
            caps.shared_bytes = limit;
            // Whatever is measured so must not pass for the card's own figures.
            description += &format!(" as {other}");
        }
        Ok(Self {
            context: Arc::new(Context::new(device, target, caps.shared_bytes, carveout)),
            info: DeviceInfo {
                description,
                driver: driver.into(),
                pci_address: Some(pci_address.to_lowercase()),
                integrated: attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
                caps,
            },
        })
    }
}

/// The C string that `fill` writes to a buffer of the given length.
fn text(fill: impl FnOnce(*mut c_char, c_int) -> Result<(), Error>) -> Result<String, Error> {
    let mut buffer = [0u8; 256];
    fill(buffer.as_mut_ptr().cast(), 255)?;
    Ok(CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned())
}

impl Device for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn memory_usage(&self) -> Result<MemoryUsage, Error> {
        self.context.bind()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: a context is bound, and both values outlive the call.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(MemoryUsage { free: free as u64, total: total as u64 })
    }

    fn allocate(&self, memory: Memory, bytes: u64) -> Result<Box<dyn Allocation>, Error> {
        Ok(Box::new(CudaAllocation::new(&self.context, memory, bytes)?))
    }

    fn stream(&self) -> Result<Box<dyn Stream>, Error> {
        Ok(Box::new(CudaStream::new(&self.context)?))
    }

    fn event(&self) -> Result<Box<dyn Event>, Error> {
        Ok(Box::new(CudaEvent::new(&self.context)?))
    }
}
