//! The functions of llama.h that the client calls.

use std::ffi::{c_char, c_int};

use anyhow::Result;
use libloading::Library;

use super::params::Opaque;
use crate::api::{Handle, LogCallback, functions};

pub const PROCESS_DECODE: c_int = 1;

functions! {
    Functions:
    fn llama_log_set(LogCallback, Handle);
    fn llama_backend_init();

    fn llama_model_default_params() -> Opaque;
    fn llama_model_load_from_file(*const c_char, Opaque) -> Handle;
    fn llama_model_free(Handle);
    fn llama_model_desc(Handle, *mut c_char, usize) -> i32;
    fn llama_model_n_ctx_train(Handle) -> i32;
    fn llama_model_has_encoder(Handle) -> bool;
    fn llama_model_get_vocab(Handle) -> Handle;
    fn llama_vocab_type(Handle) -> c_int;
    fn llama_vocab_n_tokens(Handle) -> i32;
    fn llama_tokenize(Handle, *const c_char, i32, *mut i32, i32, bool, bool) -> i32;

    fn llama_context_default_params() -> Opaque;
    fn llama_init_from_model(Handle, Opaque) -> Handle;
    fn llama_free(Handle);
    fn llama_n_ctx(Handle) -> u32;
    fn llama_n_batch(Handle) -> u32;
    fn llama_set_n_threads(Handle, i32, i32);
    fn llama_attach_threadpool(Handle, Handle, Handle);
    fn llama_synchronize(Handle);
    fn llama_get_logits_ith(Handle, i32) -> *const f32;

    fn llama_get_memory(Handle) -> Handle;
    fn llama_memory_clear(Handle, bool);
    fn llama_memory_seq_rm(Handle, i32, i32, i32) -> bool;
    fn llama_memory_seq_pos_max(Handle, i32) -> i32;
    fn llama_state_seq_get_size(Handle, i32) -> usize;
    fn llama_state_seq_get_data(Handle, *mut u8, usize, i32) -> usize;
    fn llama_state_seq_set_data(Handle, *const u8, usize, i32) -> usize;
}

functions! {
    Process:
    fn llama_batch_ext_init(Handle) -> Handle;
    fn llama_batch_ext_free(Handle);
    fn llama_batch_ext_add_token(Handle, i32, i32) -> i32;
    fn llama_batch_ext_set_pos(Handle, i32, *const i32) -> bool;
    fn llama_batch_ext_set_output_logits(Handle, i32, bool) -> bool;
    fn llama_process(Handle, c_int, Handle) -> i32;
}

functions! {
    Decode:
    fn llama_batch_get_one(*const i32, i32) -> Opaque;
    fn llama_decode(Handle, Opaque) -> i32;
}

/// How tokens are handed over. Hosts that have the first way have deprecated the second.
pub enum Batches {
    Process(Process),
    Decode(Decode),
}

pub struct Api {
    functions: Functions,
    pub batches: Batches,
}

impl Api {
    pub fn find(library: &'static Library) -> Result<Self> {
        let batches = Process::find(library).map(Batches::Process);
        let batches = batches.or_else(|_| Decode::find(library).map(Batches::Decode))?;
        Ok(Self { functions: Functions::find(library)?, batches })
    }
}

impl std::ops::Deref for Api {
    type Target = Functions;

    fn deref(&self) -> &Functions {
        &self.functions
    }
}
