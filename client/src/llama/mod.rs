//! Runs whole models through the host's libllama.
//!
//! llama.h changes from week to week, so nothing here is compiled against it. Functions are found by
//! name, and `params` sets a field of a struct only where it recognises that field's default.

mod api;
mod log;
mod nodes;
mod params;
mod placement;
mod session;

use std::ffi::c_char;
use std::path::Path;
use std::ptr;

use anyhow::{Result, ensure};

use self::api::Api;
use self::placement::Override;
pub use self::placement::Placement;
pub use self::session::{Mark, Session, SessionOptions};
use crate::api::Handle;
use crate::host::{c_path, text};
use crate::{Device, Host};

const VOCABULARY_NONE: i32 = 0;

/// A model's weights on some devices.
pub struct Model {
    api: Api,
    host: &'static Host,
    raw: Handle,
}

impl Model {
    /// Loads `file`, and spreads what is to be on the card over the GPUs among `devices`.
    ///
    /// From then on the host's log is silent, and its errors become part of ours.
    pub fn load(
        host: &'static Host,
        file: &Path,
        devices: &[Device],
        placement: Placement,
    ) -> Result<Self> {
        let (api, path) = (Api::find(host.library("llama")?)?, c_path(file)?);
        let gpus = devices.iter().filter(|device| device.is_gpu()).map(|device| device.raw);
        let gpus: Vec<_> = gpus.chain([ptr::null_mut()]).collect();
        let host_experts = placement.host_experts();
        let overrides = [host_experts.as_ref().map_or(ptr::null(), |it| it.as_ptr()), ptr::null()];
        // SAFETY: the function takes nothing.
        let buffer_type = unsafe { (host.api.ggml_backend_cpu_buffer_type)() };
        let overrides = overrides.map(|pattern| Override { pattern, buffer_type });
        // SAFETY: the callback ignores its user data. The lists and the path outlive the loading.
        let raw = unsafe {
            (api.llama_log_set)(log::keep_errors, ptr::null_mut());
            (api.llama_backend_init)();
            let params = (api.llama_model_default_params)();
            let params = params::model(params, &gpus, &overrides, placement.gpu_layers)?;
            (api.llama_model_load_from_file)(path.as_ptr(), params)
        };
        ensure!(!raw.is_null(), "llama.cpp cannot load {}{}", file.display(), log::take());
        Ok(Self { api, host, raw })
    }

    /// Its kind, size and format, such as `llama 8B Q4_K - Medium`.
    pub fn description(&self) -> String {
        let mut buffer: [c_char; 256] = [0; _];
        // SAFETY: the model is live, and the function ends the string within the given size.
        unsafe {
            (self.api.llama_model_desc)(self.raw, buffer.as_mut_ptr(), buffer.len());
            text(buffer.as_ptr())
        }
    }

    /// The tokens of context that it was trained with.
    pub fn trained_context(&self) -> usize {
        // SAFETY: the model is live.
        unsafe { (self.api.llama_model_n_ctx_train)(self.raw) }.max(0) as usize
    }

    /// The number of different tokens, which is that of a token's logits.
    pub fn vocabulary_size(&self) -> usize {
        // SAFETY: the vocabulary lives as long as the model.
        unsafe { (self.api.llama_vocab_n_tokens)(self.vocabulary()) }.max(0) as usize
    }

    /// The tokens of a document, or `None` if the model has no tokenizer.
    pub fn tokenize(&self, document: &str) -> Option<Vec<i32>> {
        // No token is shorter than a byte, but for a few special ones.
        let mut tokens = vec![0; document.len() + 8];
        let (length, room) = (document.len().try_into().ok()?, tokens.len().try_into().ok()?);
        // SAFETY: the vocabulary is live, and both lengths are those of their buffers.
        let count = unsafe {
            if (self.api.llama_vocab_type)(self.vocabulary()) == VOCABULARY_NONE {
                return None;
            }
            let (document, tokens) = (document.as_ptr().cast(), tokens.as_mut_ptr());
            (self.api.llama_tokenize)(
                self.vocabulary(),
                document,
                length,
                tokens,
                room,
                true,
                false,
            )
        };
        tokens.truncate(count.try_into().ok().filter(|&count| count > 0)?);
        Some(tokens)
    }

    fn vocabulary(&self) -> Handle {
        // SAFETY: the model is live.
        unsafe { (self.api.llama_model_get_vocab)(self.raw) }
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: its sessions borrow it, so are gone.
        unsafe { (self.api.llama_model_free)(self.raw) }
    }
}
