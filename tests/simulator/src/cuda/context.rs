//! Each card's primary context, which a thread must make current before it uses the card.

use std::cell::Cell;
use std::ptr;

use cudarc::driver::sys::CUresult::{CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_INVALID_HANDLE};
use cudarc::driver::sys::{CUcontext, CUdevice};

use super::{Out, Outcome, fail, put};

thread_local! {
    static CURRENT: Cell<Option<CUdevice>> = const { Cell::new(None) };
}

/// The card of this thread's context.
pub(crate) fn current() -> Outcome<CUdevice> {
    let none = || fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    CURRENT.get().map_or_else(none, Ok)
}

/// Checks that `what`, which was made on the card `owner`, is used there.
pub(crate) fn check_owner(what: &str, owner: CUdevice) -> Outcome {
    match current()? {
        card if card == owner => Ok(()),
        card => fail(CUDA_ERROR_INVALID_HANDLE, format!("card {owner}'s {what} on card {card}")),
    }
}

exports! {
    // A context's handle is its card's index plus one.
    fn cuDevicePrimaryCtxRetain(driver, context: Out<CUcontext>, device: CUdevice) {
        driver.card.check(device)?;
        put(context, ptr::without_provenance_mut(device as usize + 1))
    }

    fn cuCtxSetCurrent(driver, context: CUcontext) {
        let device = context.addr().checked_sub(1).map(|index| index as CUdevice);
        if device.is_some_and(|device| driver.card.check(device).is_err()) {
            return fail(CUDA_ERROR_INVALID_CONTEXT, "no such context");
        }
        CURRENT.set(device);
        Ok(())
    }
}
