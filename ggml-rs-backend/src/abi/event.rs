//! Our events as ggml's.

use std::ptr;

use ggml_rs_ffi::raw;
use ggml_rs_kernels_common::Event;

use super::gpu::Gpu;

#[repr(C)]
struct Object {
    raw: raw::Event,
    event: Box<dyn Event>,
}

/// # Safety
/// `event` came from [`new`] and is not freed during `'a`.
pub(super) unsafe fn of<'a>(event: *mut raw::Event) -> &'a dyn Event {
    // SAFETY: the caller's promise.
    unsafe { &*(*event.cast::<Object>()).event }
}

pub(super) unsafe extern "C" fn new(device: *mut raw::Device) -> *mut raw::Event {
    // SAFETY: ggml's contract.
    let card = unsafe { &Gpu::of(device).card };
    let create = || {
        let event = card.device.event()?;
        let raw = raw::Event { device, context: event.handle() };
        Ok(Box::into_raw(Box::new(Object { raw, event })).cast())
    };
    card.attempt("creating an event", create).unwrap_or(ptr::null_mut())
}

pub(super) unsafe extern "C" fn free(device: *mut raw::Device, event: *mut raw::Event) {
    // SAFETY: ggml's contract; it frees an event once.
    let (gpu, event) = unsafe { (Gpu::of(device), Box::from_raw(event.cast::<Object>())) };
    gpu.card.attempt_or_defer("freeing an event", || {
        drop(event);
        Ok(())
    });
}

pub(super) unsafe extern "C" fn synchronize(device: *mut raw::Device, event: *mut raw::Event) {
    // SAFETY: ggml's contract.
    let (gpu, event) = unsafe { (Gpu::of(device), of(event)) };
    gpu.card.attempt_or_defer("waiting for an event", || Ok(event.wait()?));
}
