//! A llama.cpp context with one sequence.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::rc::Rc;
use std::{mem, ptr, slice};

use anyhow::{Context, Result, ensure};

use super::api::{Batches, PROCESS_DECODE, Process};
use super::nodes::{self, Counter};
use super::{Model, log, params};
use crate::Host;
use crate::api::Handle;

/// All else is as llama-bench has it by default.
#[derive(Clone, Copy)]
pub struct SessionOptions {
    /// The most tokens that it holds.
    pub tokens: usize,
    /// The CPU's threads.
    pub threads: u16,
    /// Whether [`Session::take_nodes`] is wanted. That makes llama.cpp wait after every split.
    pub counts_nodes: bool,
}

/// The state of one text that a model reads.
pub struct Session<'m> {
    model: &'m Model,
    raw: Handle,
    counter: Rc<Counter>,
    _threads: Option<ThreadPool>,
}

/// A point that a session can [return to](Session::return_to).
pub struct Mark {
    tokens: usize,
    state: Vec<u8>,
}

impl Model {
    /// An empty session. The inner error is that there is no room for it.
    pub fn session(&self, options: SessionOptions) -> Result<Result<Session<'_>, String>> {
        let (api, tokens) = (&self.api, options.tokens.try_into()?);
        let counter = Rc::new(Counter { host: self.host, nodes: Cell::new(0) });
        let cb_eval = [nodes::count as *const c_void, Rc::as_ptr(&counter).cast()];
        let cb_eval =
            cb_eval.map(|it| if options.counts_nodes { it.expose_provenance() } else { 0 });
        // SAFETY: the model is live, and the session keeps the counter alive.
        let raw = unsafe {
            let params = params::context((api.llama_context_default_params)(), tokens, cb_eval);
            (api.llama_init_from_model)(self.raw, params)
        };
        if raw.is_null() {
            return Ok(Err(format!("there is no room for {tokens} tokens{}", log::take())));
        }
        let pool = ThreadPool::new(self.host, options.threads);
        let threads = pool.as_ref().map_or(ptr::null_mut(), |pool| pool.raw);
        let session = Session { model: self, raw, counter, _threads: pool };
        // SAFETY: the context is live, and is freed before its pool.
        unsafe {
            let generates = !session.memory().is_null() && !(api.llama_model_has_encoder)(self.raw);
            ensure!(generates, "the model does not continue text; measure it with llama-bench");
            ensure!(
                (api.llama_n_ctx)(raw) >= tokens,
                "{}",
                params::unknown("llama_context_params")
            );
            (api.llama_set_n_threads)(raw, options.threads.into(), options.threads.into());
            (api.llama_attach_threadpool)(raw, threads, ptr::null_mut());
        }
        Ok(Ok(session))
    }
}

impl Session<'_> {
    /// Appends `tokens`, and waits for the last one's logits.
    pub fn decode(&mut self, tokens: &[i32]) -> Result<()> {
        let api = &self.model.api;
        // SAFETY: the context is live, and each batch is used while its tokens are.
        unsafe {
            for tokens in tokens.chunks((api.llama_n_batch)(self.raw) as usize) {
                let status = match &api.batches {
                    Batches::Process(functions) => self.process(functions, tokens),
                    Batches::Decode(functions) => {
                        let batch =
                            (functions.llama_batch_get_one)(tokens.as_ptr(), tokens.len() as _);
                        (functions.llama_decode)(self.raw, batch)
                    }
                };
                ensure!(status == 0, "decoding failed with status {status}{}", log::take());
            }
            (api.llama_synchronize)(self.raw);
        }
        Ok(())
    }

    fn process(&self, functions: &Process, tokens: &[i32]) -> i32 {
        // SAFETY: the context is live. The batch checks its tokens and indices.
        unsafe {
            let first = (self.model.api.llama_memory_seq_pos_max)(self.memory(), 0) + 1;
            let batch = (functions.llama_batch_ext_init)(self.raw);
            let mut index = 0;
            for (position, &token) in (first..).zip(tokens) {
                index = (functions.llama_batch_ext_add_token)(batch, 0, token);
                (functions.llama_batch_ext_set_pos)(batch, index, &position);
            }
            (functions.llama_batch_ext_set_output_logits)(batch, index, true);
            let status = (functions.llama_process)(self.raw, PROCESS_DECODE, batch);
            (functions.llama_batch_ext_free)(batch);
            status
        }
    }

    /// Those of the last token that was decoded.
    pub fn logits(&self) -> Result<&[f32]> {
        // SAFETY: the context is live. It holds one value for each token of the vocabulary, until
        // the next decoding, which takes `&mut self`.
        let logits = unsafe {
            let first = (self.model.api.llama_get_logits_ith)(self.raw, -1);
            (!first.is_null()).then(|| slice::from_raw_parts(first, self.model.vocabulary_size()))
        };
        logits.with_context(|| format!("llama.cpp gave no logits{}", log::take()))
    }

    /// Forgets all but the first `tokens`. A recurrent state can only go back to 0, and otherwise
    /// stays as it is.
    pub fn rewind(&mut self, tokens: usize) {
        let api = &self.model.api;
        // SAFETY: the memory lives as long as the context.
        unsafe {
            match tokens {
                0 => (api.llama_memory_clear)(self.memory(), false),
                _ => _ = (api.llama_memory_seq_rm)(self.memory(), 0, tokens as i32, -1),
            }
        }
    }

    /// The present point, after `tokens`.
    pub fn mark(&self, tokens: usize) -> Mark {
        let api = &self.model.api;
        // SAFETY: the context is live, and writes no more than it is given room for.
        unsafe {
            let mut state = vec![0; (api.llama_state_seq_get_size)(self.raw, 0)];
            (api.llama_state_seq_get_data)(self.raw, state.as_mut_ptr(), state.len(), 0);
            Mark { tokens, state }
        }
    }

    /// As [`rewind`](Self::rewind), but for a recurrent state too.
    pub fn return_to(&mut self, Mark { tokens, state }: &Mark) -> Result<()> {
        self.rewind(*tokens);
        let api = &self.model.api;
        // SAFETY: the context is live, and checks the bytes that it reads.
        let is_back = unsafe {
            (api.llama_memory_seq_pos_max)(self.memory(), 0) + 1 == *tokens as i32
                || (api.llama_state_seq_set_data)(self.raw, state.as_ptr(), state.len(), 0) > 0
        };
        ensure!(is_back, "llama.cpp cannot restore a state{}", log::take());
        Ok(())
    }

    /// The nodes that were computed since the last call, on any device, if they could be counted.
    pub fn take_nodes(&mut self) -> Option<u64> {
        Some(self.counter.nodes.take()).filter(|&nodes| nodes > 0)
    }

    fn memory(&self) -> Handle {
        // SAFETY: the context is live.
        unsafe { (self.model.api.llama_get_memory)(self.raw) }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { (self.model.api.llama_free)(self.raw) }
    }
}

/// Without one, a CPU backend that was built without OpenMP starts its threads anew for each graph.
struct ThreadPool {
    raw: Handle,
    free: Free,
}

type New = unsafe extern "C" fn(Handle) -> Handle;
type Free = unsafe extern "C" fn(Handle);

impl ThreadPool {
    fn new(host: &'static Host, threads: u16) -> Option<Self> {
        let registry = host.device("CPU").ok()?.plugin().registry;
        // Several times the size of `ggml_threadpool_params`.
        let mut params = [0u64; 512];
        // SAFETY: the registry is live, and the functions of these names have these types.
        unsafe {
            let find =
                |name: &CStr| (host.api.ggml_backend_reg_get_proc_address)(registry, name.as_ptr());
            let new = mem::transmute::<Handle, Option<New>>(find(c"ggml_threadpool_new"))?;
            let free = mem::transmute::<Handle, Option<Free>>(find(c"ggml_threadpool_free"))?;
            (host.api.ggml_threadpool_params_init)(params.as_mut_ptr().cast(), threads.into());
            Some(new(params.as_mut_ptr().cast()))
                .filter(|raw| !raw.is_null())
                .map(|raw| Self { raw, free })
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and its context is gone.
        unsafe { (self.free)(self.raw) }
    }
}
