//! The primary context, which a thread must make current before it uses the card.

use std::cell::Cell;
use std::ptr;

use cudarc::driver::sys::CUresult::CUDA_ERROR_INVALID_CONTEXT;
use cudarc::driver::sys::{CUcontext, CUdevice};

use super::card::check_device;
use super::{Out, Outcome, fail, put};

const PRIMARY: CUcontext = ptr::dangling_mut();

thread_local! {
    static IS_CURRENT: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn check_context() -> Outcome {
    if IS_CURRENT.get() {
        return Ok(());
    }
    fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context")
}

exports! {
    fn cuDevicePrimaryCtxRetain(_, context: Out<CUcontext>, device: CUdevice) {
        check_device(device)?;
        put(context, PRIMARY)
    }

    fn cuCtxSetCurrent(_, context: CUcontext) {
        if context != PRIMARY && !context.is_null() {
            return fail(CUDA_ERROR_INVALID_CONTEXT, "no such context");
        }
        IS_CURRENT.set(context == PRIMARY);
        Ok(())
    }
}
