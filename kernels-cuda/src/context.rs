//! A card's primary context and the kernels loaded into it.

use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{env, ptr};

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUfunction, CUfunction_attribute, CUmodule, CUstream,
};
use ggml_rs_core::Feature;
use ggml_rs_kernels_common::{Error, Functions, Target};

use crate::driver::{self, call};

/// A driver handle.
#[derive(Clone, Copy)]
pub(crate) struct Handle<T>(pub(crate) T);

// SAFETY: the driver is thread-safe, and its handles may be used from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// Created on first use, because a context costs time and hundreds of megabytes on a card that
/// may only be listed. It then lives as long as the process, as ggml's devices do.
pub(crate) struct Context {
    device: CUdevice,
    /// The code that runs on this card.
    target: &'static Target,
    shared_bytes: u32,
    /// The percentage of an SM's shared memory that kernels ask for, to keep to a lesser card's.
    carveout: Option<u32>,
    primary: OnceLock<Handle<CUcontext>>,
    functions: Functions<Handle<CUmodule>, Handle<CUfunction>>,
    /// Dropped streams, kept for reuse. Each new pair of streams that wait for each other slows the
    /// whole process, even once they are destroyed: three pairs cost 3.5% of decode speed on an H100.
    idle_streams: Mutex<Vec<Handle<CUstream>>>,
}

/// By stock's setting, or because graphs have had edges of that kind only since CUDA 12.3. The
/// driver must have been loaded.
pub(crate) fn is_pdl_off() -> bool {
    static IS_OFF: LazyLock<bool> = LazyLock::new(|| {
        env::var("GGML_CUDA_PDL").is_ok_and(|value| value.trim() == "0")
            // SAFETY: only a device that came from the driver asks.
            || !unsafe { driver::version() }.is_ok_and(|version| version >= 12_030)
    });
    *IS_OFF
}

impl Context {
    pub(crate) fn new(
        device: CUdevice,
        target: &'static Target,
        shared_bytes: u32,
        carveout: Option<u32>,
    ) -> Self {
        Self {
            device,
            target,
            shared_bytes,
            carveout,
            primary: OnceLock::new(),
            functions: Functions::new(target),
            idle_streams: Mutex::default(),
        }
    }

    /// Whether a kernel may start before its predecessor ends; see `pdl_wait` in `platform.h`.
    pub(crate) fn uses_pdl(&self) -> bool {
        self.target.architecture.has(Feature::Pdl) && !is_pdl_off()
    }

    /// Makes this the calling thread's context.
    pub(crate) fn bind(&self) -> Result<(), Error> {
        let primary = match self.primary.get() {
            Some(primary) => primary,
            None => {
                let mut primary = ptr::null_mut();
                // SAFETY: the device came from the driver. Racing threads get the same context.
                unsafe { call!(cuDevicePrimaryCtxRetain(&mut primary, self.device)) }?;
                self.primary.get_or_init(|| Handle(primary))
            }
        };
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxSetCurrent(primary.0)) }
    }

    pub(crate) fn idle_streams(&self) -> MutexGuard<'_, Vec<Handle<CUstream>>> {
        self.idle_streams.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The kernel with this entry point. The context must be bound.
    pub(crate) fn function(&self, symbol: &str) -> Result<CUfunction, Error> {
        let load = |code: &'static [u8]| {
            let mut module = ptr::null_mut();
            // SAFETY: the image is a whole fatbin in static memory.
            unsafe { call!(cuModuleLoadData(&mut module, code.as_ptr().cast())) }?;
            Ok(Handle(module))
        };
        let function = self.functions.get(symbol, load, |module, name| {
            let mut function = ptr::null_mut();
            // SAFETY: the module is never unloaded, and `name` outlives the call.
            unsafe {
                call!(cuModuleGetFunction(&mut function, module.0, name.as_ptr()))?;
                call!(cuFuncSetAttribute(
                    function,
                    CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    self.shared_bytes.cast_signed(),
                ))?;
                if let Some(percent) = self.carveout {
                    call!(cuFuncSetAttribute(
                        function,
                        CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                        percent.cast_signed(),
                    ))?;
                }
            }
            Ok(Handle(function))
        });
        Ok(function?.0)
    }
}
