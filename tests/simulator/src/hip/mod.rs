//! The HIP runtime's functions, as far as `kernels-hip` uses them.
//!
//! Memory, streams and graphs work as CUDA's do, with the same status codes, so most functions only
//! pass their arguments on. What is AMD's own is in `card` and `kernels`.

#![allow(non_snake_case)]

mod card;
mod kernels;

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::sys::{CUevent, CUgraph, CUgraphExec, CUstream};

use crate::cuda::Out;
use crate::cuda::card::cuDeviceGetPCIBusId;
use crate::cuda::memory::*;
use crate::cuda::status::{Outcome, cuGetErrorString, fail};
use crate::cuda::streams::*;

/// Exports functions that are the CUDA driver's under another name.
macro_rules! renamed {
    ($($name:ident = $original:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> CUresult {
            // SAFETY: both ask the same of their callers.
            unsafe { $original($($argument),*) }
        }
    )*};
}

renamed! {
    hipDeviceGetPCIBusId = cuDeviceGetPCIBusId(buffer: *mut c_char, length: c_int, device: c_int);
    hipMemGetInfo = cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>);
    hipMalloc = cuMemAlloc_v2(address: Out<usize>, bytes: usize);
    hipFree = cuMemFree_v2(address: usize);
    hipHostMalloc = cuMemHostAlloc(address: Out<usize>, bytes: usize, flags: u32);
    hipHostFree = cuMemFreeHost(address: usize);
    hipMemsetAsync = cuMemsetD8Async(address: usize, value: u8, bytes: usize, stream: CUstream);
    hipStreamCreateWithFlags = cuStreamCreate(stream: Out<CUstream>, flags: u32);
    hipStreamDestroy = cuStreamDestroy_v2(stream: CUstream);
    hipStreamSynchronize = cuStreamSynchronize(stream: CUstream);
    hipStreamWaitEvent = cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
    hipEventCreateWithFlags = cuEventCreate(event: Out<CUevent>, flags: u32);
    hipEventDestroy = cuEventDestroy_v2(event: CUevent);
    hipEventRecord = cuEventRecord(event: CUevent, stream: CUstream);
    hipEventSynchronize = cuEventSynchronize(event: CUevent);
    hipStreamBeginCapture = cuStreamBeginCapture_v2(stream: CUstream, mode: u32);
    hipStreamEndCapture = cuStreamEndCapture(stream: CUstream, graph: Out<CUgraph>);
    hipGraphInstantiateWithFlags =
        cuGraphInstantiateWithFlags(executable: Out<CUgraphExec>, graph: CUgraph, flags: u64);
    hipGraphDestroy = cuGraphDestroy(graph: CUgraph);
    hipGraphExecDestroy = cuGraphExecDestroy(executable: CUgraphExec);
    hipGraphLaunch = cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(status: CUresult) -> *const c_char {
    let mut text = MaybeUninit::new(c"".as_ptr());
    cuGetErrorString(status, Some(&mut text));
    // SAFETY: it was initialised above.
    unsafe { text.assume_init() }
}

/// No error is kept.
#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> CUresult {
    CUDA_SUCCESS
}

fn check_kind(kind: c_int) -> Outcome {
    match kind {
        4 => Ok(()),
        _ => fail(CUDA_ERROR_NOT_SUPPORTED, "only hipMemcpyDefault is simulated"),
    }
}

exports! {
    fn hipMemcpyAsync(driver, to: usize, from: usize, bytes: usize, kind: c_int, stream: CUstream) {
        check_kind(kind)?;
        let transfer = Transfer { source: (from, 0), destination: (to, 0), bytes, runs: 1 };
        driver.submit(stream, Work::Copy(transfer))
    }

    fn hipMemcpy2DAsync(
        driver,
        to: usize,
        to_pitch: usize,
        from: usize,
        from_pitch: usize,
        bytes: usize,
        runs: usize,
        kind: c_int,
        stream: CUstream,
    ) {
        check_kind(kind)?;
        if bytes > to_pitch.min(from_pitch) {
            return fail(CUDA_ERROR_INVALID_VALUE, "a pitch is less than the width");
        }
        let (source, destination) = ((from, from_pitch), (to, to_pitch));
        driver.submit(stream, Work::Copy(Transfer { source, destination, bytes, runs }))
    }
}
