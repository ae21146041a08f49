//! An engine as a ggml backend. Its operations return once they are queued.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use ggml_rs_dispatch::Policy;
use ggml_rs_ffi::{AllocationDeps, BackendInterface, Graph, Object, raw};
use ggml_rs_kernels_common::Command;

use super::gpu::{Gpu, gpus};
use super::transfer::{self, Job, Runs};
use super::{event, pinned};
use crate::error::Error;
use crate::graph::Engine;
use crate::lock;
use crate::stock::{Delegate, Stock};

static GUID: [u8; 16] = *b"ggml-rs backend\0";

struct Backend {
    gpu: &'static Gpu,
    engine: Mutex<Engine>,
}

pub(super) fn create(gpu: &'static Gpu) -> Result<*mut raw::Backend, Error> {
    let stock = gpu
        .card
        .stock()
        .map(|device| Box::new(Stock::new(device, &gpu.card.idle_stock)) as Box<dyn Delegate>);
    let engine = Mutex::new(Engine::new(&gpu.card, stock)?);
    Ok(gpu.card.host.new_backend(&INTERFACE, &GUID, gpu.device.0, Backend { gpu, engine }))
}

/// # Safety
/// `backend` came from [`create`] and is not freed.
pub(super) unsafe fn steer(backend: *mut raw::Backend, change: impl FnOnce(&mut Policy)) {
    // SAFETY: the caller's promise.
    lock(&unsafe { Backend::of(backend) }.engine).steer(change);
}

impl Backend {
    /// # Safety
    /// `backend` came from [`create`] and is not freed during `'a`.
    unsafe fn of<'a>(backend: *mut raw::Backend) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { Object::state(backend) }
    }

    /// Runs `work` for a call that cannot report a failure.
    fn with(&self, what: &str, work: impl FnOnce(&mut Engine) -> Result<(), Error>) {
        self.gpu.card.attempt_or_defer(what, || work(&mut lock(&self.engine)));
    }

    /// # Safety
    /// The memory that `job` reaches stays valid until it has run.
    unsafe fn submit(&self, job: Job) {
        let submit = |commands: &[Command]| {
            let mut engine = lock(&self.engine);
            // SAFETY: the caller's promise.
            unsafe {
                match *commands {
                    [Command::Upload(transfer)] if !pinned::holds(transfer.source) => {
                        engine.upload_pageable(transfer)
                    }
                    _ => Ok(engine.stream()?.submit(commands)?),
                }
            }
        };
        // SAFETY: the caller's promise.
        unsafe { job.run(&self.gpu.card, submit) };
    }
}

const INTERFACE: BackendInterface = BackendInterface {
    get_name: Some(get_name),
    free: Some(free),
    set_tensor_async: Some(set_tensor_async),
    get_tensor_async: Some(get_tensor_async),
    set_tensor_2d_async: Some(set_tensor_2d_async),
    get_tensor_2d_async: Some(get_tensor_2d_async),
    cpy_tensor_async: Some(cpy_tensor_async),
    synchronize: Some(synchronize),
    graph_compute: Some(graph_compute),
    event_record: Some(event_record),
    event_wait: Some(event_wait),
    graph_optimize: Some(graph_optimize),
    graph_compute_with_batch_size: Some(graph_compute_with_batch_size),
    graph_reserve: Some(graph_reserve),
    buffer_size: Some(buffer_size),
    reset: Some(reset),
};

unsafe extern "C" fn get_name(backend: *mut raw::Backend) -> *const c_char {
    // SAFETY: ggml's contract.
    unsafe { Backend::of(backend) }.gpu.card.name().as_ptr()
}

unsafe extern "C" fn free(backend: *mut raw::Backend) {
    // SAFETY: ggml's contract.
    let card = unsafe { &Backend::of(backend).gpu.card };
    card.attempt_or_defer("freeing a backend", || {
        // SAFETY: ggml frees a backend once.
        unsafe { Object::<Backend>::destroy(backend) };
        card.warn_of_the_cpu();
        card.report();
        Ok(())
    });
}

unsafe extern "C" fn set_tensor_async(
    backend: *mut raw::Backend,
    tensor: *mut raw::Tensor,
    data: *const c_void,
    offset: usize,
    bytes: usize,
) {
    // SAFETY: ggml's contract.
    unsafe { set_tensor_2d_async(backend, tensor, data, offset, bytes, 1, bytes, bytes) }
}

unsafe extern "C" fn get_tensor_async(
    backend: *mut raw::Backend,
    tensor: *const raw::Tensor,
    data: *mut c_void,
    offset: usize,
    bytes: usize,
) {
    // SAFETY: ggml's contract.
    unsafe { get_tensor_2d_async(backend, tensor, data, offset, bytes, 1, bytes, bytes) }
}

unsafe extern "C" fn set_tensor_2d_async(
    backend: *mut raw::Backend,
    tensor: *mut raw::Tensor,
    data: *const c_void,
    offset: usize,
    bytes: usize,
    count: usize,
    tensor_stride: usize,
    host_stride: usize,
) {
    let runs = Runs { offset, bytes, count, tensor_stride, host_stride };
    // SAFETY: ggml's contract, by which `data` lasts until the backend is synchronised.
    unsafe {
        let backend = Backend::of(backend);
        backend.submit(runs.upload(backend.gpu.node(tensor), data));
    }
}

unsafe extern "C" fn get_tensor_2d_async(
    backend: *mut raw::Backend,
    tensor: *const raw::Tensor,
    data: *mut c_void,
    offset: usize,
    bytes: usize,
    count: usize,
    tensor_stride: usize,
    host_stride: usize,
) {
    let runs = Runs { offset, bytes, count, tensor_stride, host_stride };
    // SAFETY: ggml's contract, by which `data` lasts until the backend is synchronised.
    unsafe {
        let backend = Backend::of(backend);
        backend.submit(runs.download(backend.gpu.node(tensor), data));
    }
}

unsafe extern "C" fn cpy_tensor_async(
    from: *mut raw::Backend,
    to: *mut raw::Backend,
    source: *const raw::Tensor,
    destination: *mut raw::Tensor,
) -> bool {
    // SAFETY: ggml's contract. Only `to` is certain to be ours.
    let (receiver, device, copy) = unsafe {
        let receiver = Backend::of(to);
        let gpu = receiver.gpu;
        let copy = transfer::copy(gpu.node(source), gpu.node(destination));
        (receiver, gpu.card.host.backend_device(from), copy)
    };
    let Some(copy) = copy.filter(|_| gpus().iter().any(|gpu| gpu.device.0 == device)) else {
        return false;
    };
    if from == to {
        // SAFETY: ggml's contract.
        unsafe { receiver.submit(copy) };
        return true;
    }
    // SAFETY: the backend of one of our devices is ours.
    let sender = unsafe { Backend::of(from) };
    let submit = |copy: &[_]| {
        let (receiver, sender) = (&mut *lock(&receiver.engine), &mut *lock(&sender.engine));
        receiver.follow(sender)?;
        // SAFETY: ggml's contract.
        unsafe { receiver.stream()?.submit(copy) }?;
        // The sender's next graph may overwrite the source.
        sender.follow(receiver)
    };
    // SAFETY: ggml's contract.
    unsafe { copy.run(&receiver.gpu.card, submit) };
    true
}

unsafe extern "C" fn synchronize(backend: *mut raw::Backend) {
    // SAFETY: ggml's contract.
    unsafe { Backend::of(backend) }.with("waiting for work", Engine::wait);
}

unsafe extern "C" fn graph_compute(
    backend: *mut raw::Backend,
    graph: *mut raw::Graph,
) -> raw::Status {
    // SAFETY: ggml's contract.
    unsafe { graph_compute_with_batch_size(backend, graph, raw::UNKNOWN_BATCH_SIZE) }
}

unsafe extern "C" fn graph_compute_with_batch_size(
    backend: *mut raw::Backend,
    graph: *mut raw::Graph,
    batch_size: c_int,
) -> raw::Status {
    // SAFETY: ggml's contract.
    let backend = unsafe { Backend::of(backend) };
    let card = &backend.gpu.card;
    card.has_computed.store(true, Ordering::Relaxed);
    // SAFETY: ggml's contract, by which the graph is allocated in buffers that we support.
    let compute = || unsafe {
        lock(&backend.engine).compute(&Graph::new(card.host, graph).with_batch_size(batch_size))
    };
    card.attempt("computing a graph", compute).map_or_else(|e| e.status(), |()| raw::STATUS_SUCCESS)
}

/// Ollama fills a card to the brim, so it asks what a graph needs besides its tensors. Unless it
/// `allocates`, the tensors' addresses are made up.
unsafe extern "C" fn graph_reserve(
    backend: *mut raw::Backend,
    graph: *mut raw::Graph,
    allocates: bool,
) -> raw::Status {
    // SAFETY: ggml's contract.
    let backend = unsafe { Backend::of(backend) };
    let card = &backend.gpu.card;
    // SAFETY: ggml's contract.
    let graph = unsafe { Graph::new(card.host, graph) };
    let reserve = || lock(&backend.engine).reserve(&graph, allocates);
    card.attempt("reserving memory", reserve).map_or_else(|e| e.status(), |()| raw::STATUS_SUCCESS)
}

unsafe extern "C" fn buffer_size(backend: *mut raw::Backend) -> usize {
    // SAFETY: ggml's contract.
    lock(&unsafe { Backend::of(backend) }.engine).reserved_bytes() as usize
}

/// Ollama keeps a backend while it tries other divisions of a model between the cards.
unsafe extern "C" fn reset(backend: *mut raw::Backend) {
    // SAFETY: ggml's contract.
    unsafe { Backend::of(backend) }.with("releasing memory", Engine::release);
}

unsafe extern "C" fn event_record(backend: *mut raw::Backend, event: *mut raw::Event) {
    // SAFETY: ggml's contract, by which a backend gets the events of its own kind.
    let (backend, event) = unsafe { (Backend::of(backend), event::of(event)) };
    backend.with("recording an event", |engine| Ok(engine.stream()?.signal(event)?));
}

unsafe extern "C" fn event_wait(backend: *mut raw::Backend, event: *mut raw::Event) {
    // SAFETY: as for `event_record`.
    let (backend, event) = unsafe { (Backend::of(backend), event::of(event)) };
    backend.with("following an event", |engine| Ok(engine.stream()?.follow(event)?));
}

unsafe extern "C" fn graph_optimize(
    backend: *mut raw::Backend,
    graph: *mut raw::Graph,
    params: *mut raw::OptimizeParams,
) {
    // SAFETY: ggml's contract. `params` is read only on hosts that pass it.
    let (backend, graph, deps) = unsafe {
        let backend = Backend::of(backend);
        let host = backend.gpu.card.host;
        (backend, Graph::new(host, graph), AllocationDeps::new(host, params))
    };
    // SAFETY: this is `graph_optimize`.
    backend.with("preparing a graph", |engine| unsafe { engine.optimize(&graph, &deps) });
}
