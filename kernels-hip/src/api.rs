//! The part of `hip_runtime_api.h` that we use. It is the same in ROCm 6 and 7.

#![allow(non_snake_case, non_upper_case_globals, reason = "the names are HIP's")]

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::os::unix::Library;

/// `hipError_t`
pub(crate) type Status = c_int;

/// A stream, event, module, function or graph, or an address.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) usize);

macro_rules! constants {
    ($($name:ident: $type:ty = $value:literal;)*) => {
        $(pub(crate) const $name: $type = $value;)*

        #[cfg(test)]
        pub(crate) const CONSTANTS: &[(&str, i64)] = &[$((stringify!($name), $value)),*];
    };
}

constants! {
    hipSuccess: Status = 0;
    hipErrorOutOfMemory: Status = 2;
    hipErrorNoDevice: Status = 100;
    hipErrorInvalidDevice: Status = 101;
    hipMemcpyDefault: c_int = 4;
    hipStreamCaptureModeRelaxed: c_int = 2;
    hipStreamNonBlocking: c_uint = 1;
    hipEventDisableTiming: c_uint = 2;
    hipMemAttachGlobal: c_uint = 1;
    hipMemAdviseSetCoarseGrain: c_int = 100;
    hipHostMallocPortable: c_uint = 1;
    hipHostMallocCoherent: c_uint = 0x4000_0000;
}

/// `hipDeviceProp_tR0600`, with the fields that we do not read as gaps.
#[repr(C)]
pub(crate) struct Properties {
    pub(crate) name: [u8; 256],
    before_shared: [u64; 5],
    pub(crate) sharedMemPerBlock: usize,
    before_threads: [u64; 2],
    pub(crate) maxThreadsPerBlock: u32,
    before_processors: [u32; 16],
    pub(crate) multiProcessorCount: u32,
    before_integrated: u32,
    pub(crate) integrated: u32,
    before_architecture: [u32; 190],
    pub(crate) gcnArchName: [u8; 256],
    rest: [u64; 7],
}

macro_rules! api {
    ($(fn $name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub(crate) struct Api {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Api {
            /// The error is the name of a missing function.
            ///
            /// # Safety
            /// `library` is a HIP runtime, and is never closed.
            pub(crate) unsafe fn load(library: &Library) -> Result<Self, &'static str> {
                Ok(Self {$($name: {
                    let name = stringify!($name);
                    // SAFETY: this is the signature in HIP's header.
                    *unsafe { library.get(name) }.or(Err(name))?
                },)*})
            }
        }

        /// Each function with the types of its result and arguments.
        #[cfg(test)]
        pub(crate) const SIGNATURES: &[(&str, &[&str])] =
            &[$((stringify!($name), &[stringify!($result), $(stringify!($argument)),*])),*];
    };
}

api! {
    fn hipRuntimeGetVersion(*mut c_int) -> Status;
    fn hipGetErrorString(Status) -> *const c_char;
    fn hipGetLastError() -> Status;
    fn hipGetDeviceCount(*mut c_int) -> Status;
    fn hipGetDevicePropertiesR0600(*mut Properties, c_int) -> Status;
    fn hipDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> Status;
    fn hipSetDevice(c_int) -> Status;

    fn hipMemGetInfo(*mut usize, *mut usize) -> Status;
    fn hipMalloc(*mut Handle, usize) -> Status;
    fn hipMallocManaged(*mut Handle, usize, c_uint) -> Status;
    fn hipMemAdvise(Handle, usize, c_int, c_int) -> Status;
    fn hipFree(Handle) -> Status;
    fn hipHostMalloc(*mut Handle, usize, c_uint) -> Status;
    fn hipHostFree(Handle) -> Status;
    fn hipMemcpyAsync(Handle, Handle, usize, c_int, Handle) -> Status;
    fn hipMemcpy2DAsync(Handle, usize, Handle, usize, usize, usize, c_int, Handle) -> Status;
    fn hipMemsetAsync(Handle, c_int, usize, Handle) -> Status;

    fn hipModuleLoadData(*mut Handle, *const c_void) -> Status;
    fn hipModuleGetFunction(*mut Handle, Handle, *const c_char) -> Status;
    fn hipModuleLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut Handle,
        *mut Handle
    ) -> Status;

    fn hipStreamCreateWithFlags(*mut Handle, c_uint) -> Status;
    fn hipStreamDestroy(Handle) -> Status;
    fn hipStreamSynchronize(Handle) -> Status;
    fn hipStreamWaitEvent(Handle, Handle, c_uint) -> Status;
    fn hipEventCreateWithFlags(*mut Handle, c_uint) -> Status;
    fn hipEventDestroy(Handle) -> Status;
    fn hipEventRecord(Handle, Handle) -> Status;
    fn hipEventSynchronize(Handle) -> Status;

    fn hipStreamBeginCapture(Handle, c_int) -> Status;
    fn hipStreamEndCapture(Handle, *mut Handle) -> Status;
    fn hipGraphGetEdges(Handle, *mut Handle, *mut Handle, *mut usize) -> Status;
    fn hipGraphRemoveDependencies(Handle, *const Handle, *const Handle, usize) -> Status;
    fn hipGraphInstantiateWithFlags(*mut Handle, Handle, u64) -> Status;
    fn hipGraphDestroy(Handle) -> Status;
    fn hipGraphExecDestroy(Handle) -> Status;
    fn hipGraphLaunch(Handle, Handle) -> Status;
}
