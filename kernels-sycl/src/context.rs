//! A device's context, with its queues and the kernels compiled for it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ggml_rs_core::Caps;
use ggml_rs_kernels_common::{Error, Functions, Memory, Target};

use crate::runtime::{call, call_as};
use crate::spirv;
use crate::sys::{RsContext, RsKernel, RsKind, RsQueue};

/// An object of the shim's.
pub(crate) struct Handle<T>(pub(crate) *mut T);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for Handle<T> {}

// SAFETY: any thread may call the shim with any of its objects.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// The object that a call to the shim leaves in its last argument.
    pub(crate) fn made_by(
        make: impl FnOnce(*mut *mut T) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut object = ptr::null_mut();
        make(&mut object).map(|()| Self(object))
    }
}

/// The place and the size of each, by its first address.
type Allocations = BTreeMap<u64, (Memory, u64)>;

static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());

/// It lives as long as the process, as ggml's devices do.
pub(crate) struct Context {
    device: u32,
    pub(crate) caps: Caps,
    kind: RsKind,
    /// Created on first use, as the device may only be listed.
    handle: Mutex<Option<Handle<RsContext>>>,
    kernels: Functions<&'static [u8], Handle<RsKernel>>,
    queues: Mutex<Vec<Handle<RsQueue>>>,
    /// Those of `queues` that no stream has.
    idle_queues: Mutex<Vec<Handle<RsQueue>>>,
    allocations: Mutex<Allocations>,
}

impl Context {
    pub(crate) fn new(
        device: u32,
        target: &'static Target,
        caps: Caps,
        kind: RsKind,
    ) -> &'static Self {
        let context = Box::leak(Box::new(Self {
            device,
            caps,
            kind,
            handle: Mutex::default(),
            kernels: Functions::new(target),
            queues: Mutex::default(),
            idle_queues: Mutex::default(),
            allocations: Mutex::default(),
        }));
        lock(&CONTEXTS).push(context);
        context
    }

    pub(crate) fn handle(&self) -> Result<*mut RsContext, Error> {
        let mut handle = lock(&self.handle);
        // SAFETY: the result's place outlives the call.
        let create =
            || Handle::made_by(|new| unsafe { call!(rs_context_create(self.device, new)) });
        let created = handle.map_or_else(create, Ok)?;
        Ok(handle.insert(created).0)
    }

    pub(crate) fn allocations(&self) -> MutexGuard<'_, Allocations> {
        lock(&self.allocations)
    }

    pub(crate) fn allocated_bytes(&self) -> u64 {
        let on_device = |&(memory, bytes): &_| (memory == Memory::Device).then_some(bytes);
        self.allocations().values().filter_map(on_device).sum()
    }

    /// Whether `address` lies in device or pinned memory of this context. The runtime cannot be
    /// asked: Intel's Level Zero driver answers for all of its contexts.
    pub(crate) fn owns(&self, address: u64) -> bool {
        let holds = |(start, &(_, bytes)): (&u64, _)| address - start < bytes;
        self.allocations().range(..=address).next_back().is_some_and(holds)
    }

    /// The context whose memory has `address`, if it is not the host's.
    pub(crate) fn owner_of(address: u64) -> Option<&'static Self> {
        lock(&CONTEXTS).iter().copied().find(|context| context.owns(address))
    }

    pub(crate) fn take_queue(&self) -> Result<Handle<RsQueue>, Error> {
        if let Some(queue) = lock(&self.idle_queues).pop() {
            return Ok(queue);
        }
        let context = self.handle()?;
        // SAFETY: the context is never destroyed, and the result's place outlives the call.
        let queue = Handle::made_by(|new| unsafe { call!(rs_queue_create(context, new)) })?;
        lock(&self.queues).push(queue);
        Ok(queue)
    }

    pub(crate) fn return_queue(&self, queue: Handle<RsQueue>) {
        lock(&self.idle_queues).push(queue);
    }

    /// Waits for the work that any device has queued.
    pub(crate) fn wait_for_all() -> Result<(), Error> {
        let queues: Vec<_> =
            lock(&CONTEXTS).iter().flat_map(|it| lock(&it.queues).clone()).collect();
        // SAFETY: queues are never destroyed.
        queues.into_iter().try_for_each(|queue| unsafe { call!(rs_queue_drain(queue.0)) })
    }

    /// The kernel with this symbol, which the driver compiles the first time.
    pub(crate) fn kernel(&self, symbol: &str) -> Result<Handle<RsKernel>, Error> {
        self.kernels.get(symbol, Ok, |module, _| self.compile(symbol, module.to_vec()))
    }

    fn compile(&self, symbol: &str, mut module: Vec<u8>) -> Result<Handle<RsKernel>, Error> {
        let what = format!("compiling {symbol}");
        tracing::debug!("{what}");
        if self.kind == RsKind::RS_CPU {
            spirv::specialise_for_cpu(&mut module);
        }
        let (context, bytes) = (self.handle()?, module.len() as u64);
        let entry = CString::new(format!("__sycl_kernel_{symbol}")).expect("a C identifier");
        let option = rounding_option(self.kind);
        Handle::made_by(|new| {
            // SAFETY: the module is whole, and every argument outlives the call.
            call_as(&what, |shim| unsafe {
                shim.rs_kernel_build(
                    context,
                    module.as_ptr(),
                    bytes,
                    entry.as_ptr(),
                    option.as_ptr(),
                    new,
                )
            })
        })
    }
}

/// Has division and square roots rounded correctly, as they are on the CPU and on other GPUs. A KV
/// cache would otherwise get other quants. The runtime gives its backends the same options for
/// DPC++'s `-foffload-fp32-prec-div`, but only for modules that it has linked itself.
fn rounding_option(kind: RsKind) -> &'static CStr {
    match kind {
        RsKind::RS_LEVEL_ZERO_GPU => c"-ze-fp32-correctly-rounded-divide-sqrt",
        _ => c"-cl-fp32-correctly-rounded-divide-sqrt",
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_backend_is_asked_to_round_correctly_in_its_own_words() {
        let kinds = [RsKind::RS_LEVEL_ZERO_GPU, RsKind::RS_OPENCL_GPU, RsKind::RS_CPU];
        let options = kinds.map(|kind| rounding_option(kind).to_str().unwrap());
        let prefixes = options.map(|it| it.strip_suffix("-fp32-correctly-rounded-divide-sqrt"));
        assert_eq!(prefixes, ["-ze", "-cl", "-cl"].map(Some));
    }
}
