//! What the patches of Ollama up to 0.24 change in ggml, besides its function tables. They are in
//! `llama/patches` of its source. Later releases run llama.cpp's server with ggml as it is.

use std::ffi::{c_char, c_int};
use std::{mem, ptr};

use crate::{Host, raw};

/// `ggml_backend_dev_props`, by which Ollama's server tells cards apart and picks one of the
/// backends that offer the same card.
#[repr(C)]
#[allow(missing_docs)]
pub struct OllamaProps {
    pub name: *const c_char,
    pub description: *const c_char,
    pub memory_free: usize,
    /// What `CUDA_VISIBLE_DEVICES` or `ROCR_VISIBLE_DEVICES` calls the card.
    pub id: *const c_char,
    pub memory_total: usize,
    pub r#type: c_int,
    pub device_id: *const c_char,
    /// The first four of [`raw::DeviceCaps`].
    pub caps: [bool; 4],
    /// Major and minor.
    pub driver: [c_int; 2],
    /// Major and minor.
    pub compute: [c_int; 2],
    pub integrated: c_int,
    pub library: *const c_char,
}

impl Host {
    /// Ends a `free_buffer`. In Ollama it falls to that function to delete the host's struct.
    ///
    /// # Safety
    /// The host is freeing `buffer`, and nothing uses it afterwards.
    pub unsafe fn finish_freeing(&self, buffer: *mut raw::Buffer) {
        if !self.layout().is_ollama {
            return;
        }
        // SAFETY: a buffer over lent memory owns nothing else, so its `free_buffer`, the first
        // slot, is just the host's `delete`.
        unsafe {
            let lent = (self.api.backend_cpu_buffer_from_ptr)(ptr::null_mut(), 0);
            let delete = lent.cast::<*const ()>().read();
            let delete =
                mem::transmute::<*const (), unsafe extern "C" fn(*mut raw::Buffer)>(delete);
            delete(lent);
            delete(buffer);
        }
    }
}
