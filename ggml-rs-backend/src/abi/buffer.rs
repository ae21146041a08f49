//! Buffers in device memory. Their operations return when they are done.

use std::ffi::{c_char, c_int, c_void};
use std::{iter, ptr};

use ggml_rs_ffi::{ALIGNMENT, BufferInterface, BufferTypeInterface, raw};
use ggml_rs_kernels_common::{Allocation, Command, Transfer};

use super::gpu::{Gpu, gpus};
use super::transfer::{self, Job, Runs};

#[repr(C)]
struct Context {
    /// The stock CUDA backend of older hosts takes every operand's buffer to be its own, and reads
    /// the index of its device from the start of the context.
    stock_index: c_int,
    gpu: &'static Gpu,
    memory: Box<dyn Allocation>,
    bytes: usize,
}

impl Context {
    /// # Safety
    /// `buffer` came from [`alloc_buffer`].
    unsafe fn address(buffer: *mut raw::Buffer) -> *mut Self {
        // SAFETY: the caller's promise, by which there is a device too.
        unsafe { gpus()[0].card.host.buffer_context(buffer).cast() }
    }

    /// # Safety
    /// `buffer` came from [`alloc_buffer`] and is not freed during `'a`.
    unsafe fn of<'a>(buffer: *mut raw::Buffer) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*Self::address(buffer) }
    }

    /// # Safety
    /// The memory that `job` reaches is valid.
    unsafe fn run(&self, job: Job) {
        let card = &self.gpu.card;
        // SAFETY: the caller's promise.
        unsafe { job.run(card, |commands| card.run_all_now(commands)) };
    }
}

pub(super) const TYPE: BufferTypeInterface = BufferTypeInterface {
    get_name: Some(get_name),
    alloc_buffer: Some(alloc_buffer),
    get_alignment: Some(get_alignment),
    get_max_size: Some(get_max_size),
    get_alloc_size: Some(get_alloc_size),
    is_host: None,
};

const BUFFER: BufferInterface = BufferInterface {
    free_buffer: Some(free_buffer),
    get_base: Some(get_base),
    init_tensor: Some(init_tensor),
    memset_tensor: Some(memset_tensor),
    set_tensor: Some(set_tensor),
    get_tensor: Some(get_tensor),
    set_tensor_2d: Some(set_tensor_2d),
    get_tensor_2d: Some(get_tensor_2d),
    cpy_tensor: Some(cpy_tensor),
    clear: Some(clear),
    set_tensor_n: Some(set_tensor_n),
    get_tensor_n: Some(get_tensor_n),
    cpy_tensor_n: Some(cpy_tensor_n),
};

unsafe extern "C" fn get_name(buffer_type: *mut raw::BufferType) -> *const c_char {
    // SAFETY: ggml's contract.
    unsafe { Gpu::of(buffer_type) }.card.name().as_ptr()
}

unsafe extern "C" fn alloc_buffer(
    buffer_type: *mut raw::BufferType,
    bytes: usize,
) -> *mut raw::Buffer {
    // SAFETY: ggml's contract.
    let gpu = unsafe { Gpu::of(buffer_type) };
    let card = &gpu.card;
    let allocate = || {
        let memory = card.device.allocate(card.tensor_memory(), bytes as u64)?;
        let stock_index = card.stock().map_or(0, |stock| stock.foreign.index() as c_int);
        let context = Box::into_raw(Box::new(Context { stock_index, gpu, memory, bytes }));
        // SAFETY: the type lasts as long as the process, and these functions take this context.
        Ok(unsafe { card.host.new_buffer(&BUFFER, buffer_type, context.cast(), bytes) })
    };
    let mebibytes = bytes as f64 / f64::from(1 << 20);
    card.attempt(format_args!("allocating {mebibytes:.1} MiB"), allocate).unwrap_or(ptr::null_mut())
}

extern "C" fn get_alignment(_: *mut raw::BufferType) -> usize {
    ALIGNMENT as usize
}

/// ggml spreads a model's tensors over several buffers to stay below this.
pub(super) unsafe extern "C" fn get_max_size(buffer_type: *mut raw::BufferType) -> usize {
    // SAFETY: ggml's contract.
    unsafe { Gpu::of(buffer_type) }.card.device.largest_allocation() as usize
}

unsafe extern "C" fn get_alloc_size(
    buffer_type: *mut raw::BufferType,
    tensor: *const raw::Tensor,
) -> usize {
    // SAFETY: ggml's contract.
    let (card, node) = unsafe { (&Gpu::of(buffer_type).card, Gpu::of(buffer_type).node(tensor)) };
    let mut bytes = None;
    card.attempt_or_defer("sizing a tensor", || {
        bytes = Some(card.allocation_bytes(node));
        Ok(())
    });
    bytes.unwrap_or_else(|| node.bytes())
}

unsafe extern "C" fn free_buffer(buffer: *mut raw::Buffer) {
    // SAFETY: ggml's contract; it frees a buffer once.
    let context = unsafe { Box::from_raw(Context::address(buffer)) };
    let card = &context.gpu.card;
    card.note_freed_buffer();
    let start = context.memory.address();
    card.failures.mend(iter::once(start..start + context.bytes as u64));
    card.attempt_or_defer("freeing a buffer", || {
        let settled = card.mailbox.settle(card, iter::once(start..start + context.bytes as u64));
        drop(context);
        settled
    });
    // SAFETY: ggml's contract.
    unsafe { card.host.finish_freeing(buffer) };
}

unsafe extern "C" fn get_base(buffer: *mut raw::Buffer) -> *mut c_void {
    // SAFETY: ggml's contract.
    unsafe { Context::of(buffer) }.memory.address() as *mut c_void
}

/// Zeroes the padding of a quantized tensor, which stock's kernels read: stray bytes could decode
/// to NaN. In a compute buffer, whose memory is reused, they zero it themselves before each use.
unsafe extern "C" fn init_tensor(
    buffer: *mut raw::Buffer,
    tensor: *mut raw::Tensor,
) -> raw::Status {
    // SAFETY: ggml's contract.
    let (card, node) =
        unsafe { (&Context::of(buffer).gpu.card, Context::of(buffer).gpu.node(tensor)) };
    if node.root() != node || !node.is_quantized() || node.usage() == Some(raw::USAGE_COMPUTE) {
        return raw::STATUS_SUCCESS;
    }
    let zero_padding = || {
        let bytes = card.allocation_bytes(node).saturating_sub(node.bytes()) as u64;
        let address = node.address() + node.bytes() as u64;
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: ggml reserved the padding when it placed the tensor.
        unsafe { card.run_now(Command::Fill { address, bytes, value: 0 }) }
    };
    card.attempt("padding a tensor", zero_padding)
        .map_or_else(|e| e.status(), |()| raw::STATUS_SUCCESS)
}

unsafe extern "C" fn memset_tensor(
    buffer: *mut raw::Buffer,
    tensor: *mut raw::Tensor,
    value: u8,
    offset: usize,
    bytes: usize,
) {
    // SAFETY: ggml's contract.
    unsafe {
        let context = Context::of(buffer);
        let tensor = context.gpu.node(tensor);
        let (address, bytes) = (tensor.address() + offset as u64, bytes as u64);
        let fill = Command::Fill { address, bytes, value };
        context.run(Job::new("filling a tensor", fill, Some(tensor)));
    }
}

unsafe extern "C" fn set_tensor(
    buffer: *mut raw::Buffer,
    tensor: *mut raw::Tensor,
    data: *const c_void,
    offset: usize,
    bytes: usize,
) {
    // SAFETY: ggml's contract.
    unsafe { set_tensor_2d(buffer, tensor, data, offset, bytes, 1, bytes, bytes) }
}

unsafe extern "C" fn get_tensor(
    buffer: *mut raw::Buffer,
    tensor: *const raw::Tensor,
    data: *mut c_void,
    offset: usize,
    bytes: usize,
) {
    // SAFETY: ggml's contract.
    unsafe { get_tensor_2d(buffer, tensor, data, offset, bytes, 1, bytes, bytes) }
}

unsafe extern "C" fn set_tensor_2d(
    buffer: *mut raw::Buffer,
    tensor: *mut raw::Tensor,
    data: *const c_void,
    offset: usize,
    bytes: usize,
    count: usize,
    tensor_stride: usize,
    host_stride: usize,
) {
    let runs = Runs { offset, bytes, count, tensor_stride, host_stride };
    // SAFETY: ggml's contract.
    unsafe {
        let context = Context::of(buffer);
        let (tensor, card) = (context.gpu.node(tensor), &context.gpu.card);
        let is_input = tensor.usage() == Some(raw::USAGE_COMPUTE);
        runs.upload(tensor, data).run(card, |commands| match *commands {
            [Command::Upload(transfer)] if is_input && card.mailbox.hold(card, transfer) => Ok(()),
            _ => card.run_all_now(commands),
        });
    }
}

unsafe extern "C" fn get_tensor_2d(
    buffer: *mut raw::Buffer,
    tensor: *const raw::Tensor,
    data: *mut c_void,
    offset: usize,
    bytes: usize,
    count: usize,
    tensor_stride: usize,
    host_stride: usize,
) {
    let runs = Runs { offset, bytes, count, tensor_stride, host_stride };
    // SAFETY: ggml's contract.
    unsafe {
        let context = Context::of(buffer);
        context.run(runs.download(context.gpu.node(tensor), data));
    }
}

unsafe extern "C" fn cpy_tensor(
    buffer: *mut raw::Buffer,
    source: *const raw::Tensor,
    destination: *mut raw::Tensor,
) -> bool {
    // SAFETY: ggml's contract.
    unsafe {
        let context = Context::of(buffer);
        transfer::copy(context.gpu.node(source), context.gpu.node(destination))
            .map(|copy| context.run(copy))
            .is_some()
    }
}

unsafe extern "C" fn set_tensor_n(
    buffer: *mut raw::Buffer,
    tensors: *const *mut raw::Tensor,
    data: *const *const c_void,
    offsets: *const usize,
    sizes: *const usize,
    count: usize,
) {
    // SAFETY: ggml's contract, by which each list has `count` entries.
    unsafe {
        let context = Context::of(buffer);
        let piece = |i| {
            let tensor = context.gpu.node(*tensors.add(i));
            let start = tensor.address() + *offsets.add(i) as u64;
            (tensor, Transfer::flat(*data.add(i) as u64, start, *sizes.add(i) as u64))
        };
        context.run(Job::batch(Command::Upload, &Vec::from_iter((0..count).map(piece))));
    }
}

unsafe extern "C" fn get_tensor_n(
    buffer: *mut raw::Buffer,
    tensors: *const *const raw::Tensor,
    data: *const *mut c_void,
    offsets: *const usize,
    sizes: *const usize,
    count: usize,
) {
    // SAFETY: ggml's contract, by which each list has `count` entries.
    unsafe {
        let context = Context::of(buffer);
        let piece = |i| {
            let tensor = context.gpu.node(*tensors.add(i));
            let start = tensor.address() + *offsets.add(i) as u64;
            (tensor, Transfer::flat(start, *data.add(i) as u64, *sizes.add(i) as u64))
        };
        context.run(Job::batch(Command::Download, &Vec::from_iter((0..count).map(piece))));
    }
}

unsafe extern "C" fn cpy_tensor_n(
    buffer: *mut raw::Buffer,
    sources: *const *const raw::Tensor,
    destinations: *const *mut raw::Tensor,
    count: usize,
) -> bool {
    // SAFETY: ggml's contract, by which each list has `count` entries.
    unsafe {
        let context = Context::of(buffer);
        let piece = |i| {
            let [from, to] = [*sources.add(i), *destinations.add(i)].map(|it| context.gpu.node(it));
            Some((to, transfer::between_cards(from, to)?))
        };
        let pieces = (0..count).map(piece).collect::<Option<Vec<_>>>();
        pieces.map(|pieces| context.run(Job::batch(Command::Copy, &pieces))).is_some()
    }
}

unsafe extern "C" fn clear(buffer: *mut raw::Buffer, value: u8) {
    // SAFETY: ggml's contract, and the range is the buffer's own.
    unsafe {
        let context = Context::of(buffer);
        let (address, bytes) = (context.memory.address(), context.bytes as u64);
        context.run(Job::new("clearing a buffer", Command::Fill { address, bytes, value }, None));
    }
}
