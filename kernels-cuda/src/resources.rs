//! Memory and events, which are returned to the driver on drop.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CU_MEMHOSTALLOC_PORTABLE, CUevent, CUevent_flags, CUmemAttach_flags};
use ggml_rs_kernels_common::{Allocation, Error, Event, Memory};

use crate::context::{Context, Handle};
use crate::driver::call;

/// Frees a resource from a destructor, which has nobody to report to. Failure is usual when the
/// process exits, since the driver may shut down first.
pub(crate) fn release(context: &Context, free: impl FnOnce() -> Result<(), Error>) {
    if let Err(error) = context.bind().and_then(|()| free()) {
        tracing::debug!("{error}");
    }
}

pub(crate) struct CudaAllocation {
    context: Arc<Context>,
    memory: Memory,
    address: u64,
}

impl CudaAllocation {
    pub(crate) fn new(context: &Arc<Context>, memory: Memory, bytes: u64) -> Result<Self, Error> {
        context.bind()?;
        let bytes = bytes.max(1).checked_next_multiple_of(256).ok_or(Error::OutOfMemory)? as usize;
        let mut address = 0;
        match memory {
            // SAFETY: a context is bound, and `address` outlives the call.
            Memory::Device => unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) }?,
            Memory::Managed => {
                let flags = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
                // SAFETY: as above.
                unsafe { call!(cuMemAllocManaged(&mut address, bytes, flags)) }?;
            }
            Memory::Pinned => {
                let mut pointer = ptr::null_mut();
                // SAFETY: as above.
                unsafe { call!(cuMemHostAlloc(&mut pointer, bytes, CU_MEMHOSTALLOC_PORTABLE)) }?;
                address = pointer as u64;
            }
        }
        Ok(Self { context: Arc::clone(context), memory, address })
    }
}

impl Allocation for CudaAllocation {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for CudaAllocation {
    fn drop(&mut self) {
        // SAFETY: the address came from the matching allocator and is freed once.
        release(&self.context, || unsafe {
            match self.memory {
                Memory::Device | Memory::Managed => call!(cuMemFree_v2(self.address)),
                Memory::Pinned => call!(cuMemFreeHost(self.address as *mut c_void)),
            }
        });
    }
}

pub(crate) struct CudaEvent {
    context: Arc<Context>,
    event: Handle<CUevent>,
}

impl CudaEvent {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, Error> {
        context.bind()?;
        let mut event = ptr::null_mut();
        // SAFETY: a context is bound, and `event` outlives the call.
        unsafe { call!(cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)) }?;
        Ok(Self { context: Arc::clone(context), event: Handle(event) })
    }
}

impl Event for CudaEvent {
    fn wait(&self) -> Result<(), Error> {
        self.context.bind()?;
        // SAFETY: the event lives as long as `self`.
        unsafe { call!(cuEventSynchronize(self.event.0)) }
    }

    fn handle(&self) -> *mut c_void {
        self.event.0.cast()
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: the event is destroyed once; the driver defers that while work refers to it.
        release(&self.context, || unsafe { call!(cuEventDestroy_v2(self.event.0)) });
    }
}
