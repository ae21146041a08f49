//! The pinned host's libllama, for tests that hold models and contexts themselves.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{ptr, slice};

use anyhow::{Result, ensure};
use ggml_rs_client::{Device, Format};
use libloading::Library;

use super::Llama;

type Handle = *mut c_void;

/// Room for any of llama.cpp's large structs. On x86-64 they are passed and returned in memory, and
/// the callee touches only its own part, so only the leading fields need be known.
#[repr(C)]
struct Large<First>(First, [std::mem::MaybeUninit<u64>; 63]);

/// The start of `llama_context_params`.
#[repr(C)]
struct ContextOptions {
    tokens: u32,
    settings: [u32; 20],
    callback: [Handle; 2],
    cache_formats: [u32; 2],
}

/// Calls the function of this name and type.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {
        $library
            .get::<unsafe extern "C" fn($($type),*) -> $result>(stringify!($name))
            .expect(stringify!($name))($($argument),*)
    };
}

/// The library, with the device that its models are put on.
pub struct LibLlama {
    library: &'static Library,
    device: Device,
}

impl LibLlama {
    pub fn open(device: Device) -> Result<Self> {
        extern "C" fn discard(_: c_int, _: *const c_char, _: Handle) {}
        type Log = extern "C" fn(c_int, *const c_char, Handle);
        device.host().load_backends()?;
        // SAFETY: this is the library of the host that is open, and the signature is llama.h's.
        unsafe {
            let library = Library::new(Llama::Pinned.folder()?.join("libllama.so"))?;
            let library = Box::leak(Box::new(library));
            call!(library, llama_log_set(discard => Log, ptr::null_mut() => Handle) -> ());
            Ok(Self { library, device })
        }
    }

    pub fn load(&self, file: &Path) -> Result<Model> {
        let (library, path) = (self.library, CString::new(file.as_os_str().as_bytes())?);
        let name = CString::new(self.device.name())?;
        // SAFETY: the signatures are llama.h's, where the options start with a list of devices.
        let raw = unsafe {
            let device =
                call!(library, ggml_backend_dev_by_name(name.as_ptr() => *const c_char) -> Handle);
            let devices =
                [if self.device.is_gpu() { device } else { ptr::null_mut() }, ptr::null_mut()];
            let mut options = call!(library, llama_model_default_params() -> Large<*const Handle>);
            options.0 = devices.as_ptr();
            call!(library, llama_model_load_from_file(
                path.as_ptr() => *const c_char, options => Large<*const Handle>) -> Handle)
        };
        ensure!(!raw.is_null(), "{} did not load", file.display());
        Ok(Model { library, raw })
    }
}

pub struct Model {
    library: &'static Library,
    raw: Handle,
}

// SAFETY: llama.cpp lets the contexts of several threads share a model.
unsafe impl Sync for Model {}

impl Model {
    /// A context with room for `tokens`.
    pub fn session(&self, tokens: u32) -> Result<Session<'_>> {
        self.session_with_cache(tokens, Format::F16)
    }

    /// The same, with keys and values in `format`.
    pub fn session_with_cache(&self, tokens: u32, format: Format) -> Result<Session<'_>> {
        let library = self.library;
        // SAFETY: the signatures are llama.h's.
        unsafe {
            let mut options =
                call!(library, llama_context_default_params() -> Large<ContextOptions>);
            ensure!(options.0.cache_formats == [Format::F16 as u32; 2], "llama.h has changed");
            options.0.tokens = tokens;
            options.0.cache_formats = [format as u32; 2];
            let raw = call!(library,
                llama_init_from_model(self.raw => Handle, options => Large<ContextOptions>) -> Handle);
            ensure!(!raw.is_null(), "a context of {tokens} tokens could not be made");
            call!(library, llama_set_n_threads(raw => Handle, 1 => i32, 1 => i32) -> ());
            Ok(Session { model: self, raw })
        }
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: its sessions borrow it, so are gone.
        unsafe { call!(self.library, llama_model_free(self.raw => Handle) -> ()) }
    }
}

/// A llama.cpp context.
pub struct Session<'m> {
    model: &'m Model,
    raw: Handle,
}

impl Session<'_> {
    /// Appends `tokens`, and returns the last one's logits or the status of `llama_decode`.
    pub fn decode(&self, tokens: &[i32]) -> Result<Vec<f32>, i32> {
        let (library, model) = (self.model.library, self.model.raw);
        // SAFETY: the signatures are llama.h's, and the logits have one value for each token.
        unsafe {
            let batch = call!(library, llama_batch_get_one(
                tokens.as_ptr() => *const i32, tokens.len() as i32 => i32) -> Large<()>);
            match call!(library, llama_decode(self.raw => Handle, batch => Large<()>) -> i32) {
                0 => {}
                status => return Err(status),
            }
            let vocabulary = call!(library, llama_model_get_vocab(model => Handle) -> Handle);
            let count = call!(library, llama_vocab_n_tokens(vocabulary => Handle) -> i32);
            let logits =
                call!(library, llama_get_logits_ith(self.raw => Handle, -1 => i32) -> *const f32);
            Ok(slice::from_raw_parts(logits, count as usize).to_vec())
        }
    }

    /// Drops the tokens at these positions, and moves the later ones down by `distance`.
    pub fn shift(&self, dropped: Range<i32>, distance: i32) -> Result<()> {
        let library = self.model.library;
        // SAFETY: the signatures are llama.h's.
        unsafe {
            let memory = call!(library, llama_get_memory(self.raw => Handle) -> Handle);
            let is_dropped = call!(library, llama_memory_seq_rm(
                memory => Handle, 0 => i32, dropped.start => i32, dropped.end => i32) -> bool);
            ensure!(is_dropped, "{dropped:?} could not be dropped");
            call!(library, llama_memory_seq_add(
                memory => Handle, 0 => i32, dropped.end => i32, -1 => i32, -distance => i32) -> ());
        }
        Ok(())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { call!(self.model.library, llama_free(self.raw => Handle) -> ()) }
    }
}
