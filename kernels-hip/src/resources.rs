//! Memory, events and graphs, which are returned to the runtime on drop.

use std::ffi::c_void;
use std::sync::Arc;

use ggml_rs_kernels_common::{Allocation, Error, Event, Memory, Recording};

use crate::api::{self, Api, Handle, Status};
use crate::context::Context;
use crate::edges;
use crate::runtime::call;

type Destroy = unsafe extern "C" fn(Handle) -> Status;

/// Something that the runtime has made on one card.
pub(crate) struct Owned {
    pub(crate) context: Arc<Context>,
    pub(crate) handle: Handle,
    destroy: Destroy,
}

impl Owned {
    /// # Safety
    /// `create` stores a new handle, and returns the function that ends it.
    pub(crate) unsafe fn new(
        context: &Arc<Context>,
        create: impl FnOnce(&Api, &mut Handle) -> Result<Destroy, Error>,
    ) -> Result<Self, Error> {
        let mut handle = Handle::default();
        let destroy = create(context.bind()?, &mut handle)?;
        Ok(Self { context: Arc::clone(context), handle, destroy })
    }
}

impl Drop for Owned {
    /// There is nobody to report to. Failure is usual when the process exits.
    fn drop(&mut self) {
        // SAFETY: the handle is ended once, by the function that `new` was promised.
        let destroy = |api: &Api| api.check("freeing", unsafe { (self.destroy)(self.handle) });
        if let Err(error) = self.context.bind().and_then(destroy) {
            tracing::debug!("{error}");
        }
    }
}

/// Both kinds of freeing wait for the card.
pub(crate) struct HipAllocation(Owned);

impl HipAllocation {
    pub(crate) fn new(context: &Arc<Context>, memory: Memory, bytes: u64) -> Result<Self, Error> {
        let bytes = bytes.max(1).checked_next_multiple_of(256).ok_or(Error::OutOfMemory)? as usize;
        // SAFETY: each allocator is paired with its own way of freeing.
        let owned = unsafe {
            Owned::new(context, |api, address| match memory {
                Memory::Device => call!(api, hipMalloc(address, bytes)).and(Ok(api.hipFree)),
                Memory::Managed => {
                    call!(api, hipMallocManaged(address, bytes, api::hipMemAttachGlobal))?;
                    // It lets the card cache the memory. Some APUs refuse it, and work without.
                    let advice = api::hipMemAdviseSetCoarseGrain;
                    let _ = call!(api, hipMemAdvise(*address, bytes, advice, context.ordinal));
                    Ok(api.hipFree)
                }
                Memory::Pinned => {
                    // Otherwise waiting for an event need not make the card's writes visible.
                    let flags = api::hipHostMallocPortable | api::hipHostMallocCoherent;
                    call!(api, hipHostMalloc(address, bytes, flags))?;
                    Ok(api.hipHostFree)
                }
            })
        };
        owned.map(Self)
    }
}

impl Allocation for HipAllocation {
    fn address(&self) -> u64 {
        self.0.handle.0 as u64
    }
}

pub(crate) struct HipEvent(Owned);

impl HipEvent {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, Error> {
        // SAFETY: the runtime defers an event's end while work refers to it.
        let owned = unsafe {
            Owned::new(context, |api, event| {
                call!(api, hipEventCreateWithFlags(event, api::hipEventDisableTiming))?;
                Ok(api.hipEventDestroy)
            })
        };
        owned.map(Self)
    }
}

impl Event for HipEvent {
    fn wait(&self) -> Result<(), Error> {
        let api = self.0.context.bind()?;
        // SAFETY: the event lives as long as `self`.
        unsafe { call!(api, hipEventSynchronize(self.0.handle)) }
    }

    fn handle(&self) -> *mut c_void {
        self.0.handle.0 as *mut c_void
    }
}

/// An executable graph. HIP's header does not promise, as CUDA's does, that one may be destroyed
/// while it runs or may outlive its graph, so dropping it first waits for its last launch.
pub(crate) struct HipRecording {
    pub(crate) finished: HipEvent,
    pub(crate) executable: Owned,
    _graph: Owned,
}

impl HipRecording {
    pub(crate) fn new(graph: Owned) -> Result<Self, Error> {
        // SAFETY: the graph is live.
        unsafe { edges::prune(graph.context.bind()?, graph.handle) }?;
        // SAFETY: the graph outlives the executable, whose field comes first.
        let executable = unsafe {
            Owned::new(&graph.context, |api, executable| {
                call!(api, hipGraphInstantiateWithFlags(executable, graph.handle, 0))?;
                Ok(api.hipGraphExecDestroy)
            })
        }?;
        Ok(Self { finished: HipEvent::new(&graph.context)?, executable, _graph: graph })
    }
}

impl Recording for HipRecording {}

impl Drop for HipRecording {
    fn drop(&mut self) {
        if let Err(error) = self.finished.wait() {
            tracing::debug!("{error}");
        }
    }
}
