//! The owner of tensors, graphs and the buffers behind them.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;

use anyhow::{Result, ensure};

use crate::api::{self, Api, Handle, Hints, InitParams};
use crate::{BufferType, Format, Host, Tensor};

/// The most tensors that a context, or one of its graphs, holds.
const MAX_TENSORS: usize = 1024;
const MAX_GRAPHS: usize = 16;

/// What a buffer is for. Backends may treat weights specially.
#[derive(Clone, Copy)]
pub enum Usage {
    /// Anything.
    Any = 0,
    /// A model's weights.
    Weights = 1,
    /// Activations.
    Compute = 2,
}

/// Owns tensors, graphs and buffers, and frees them together, so none outlives another.
pub struct Context {
    pub(crate) api: &'static Api,
    pub(crate) hints: Option<&'static Hints>,
    pub(crate) raw: Handle,
    buffers: RefCell<Vec<Handle>>,
    /// The contexts whose tensors this one uses.
    lenders: RefCell<Vec<Rc<Self>>>,
}

impl Context {
    /// An empty context.
    pub fn new(host: &'static Host) -> Self {
        let api = &host.api;
        // SAFETY: ggml allocates the pool itself, and aborts if it cannot.
        let raw = unsafe {
            let mem_size = MAX_TENSORS * (api.ggml_tensor_overhead)()
                + MAX_GRAPHS * (api.ggml_graph_overhead_custom)(MAX_TENSORS, false);
            (api.ggml_init)(InitParams {
                mem_size,
                mem_buffer: std::ptr::null_mut(),
                no_alloc: true,
            })
        };
        Self {
            api,
            hints: host.hints.as_ref(),
            raw,
            buffers: RefCell::default(),
            lenders: RefCell::default(),
        }
    }

    /// A packed tensor with no memory yet. `shape` has up to four sizes, the row length first.
    pub fn tensor(&self, format: Format, shape: &[usize]) -> Tensor<'_> {
        let shape = four_dimensions(shape);
        // SAFETY: `shape` has the four sizes announced, and ggml checks the format.
        let raw = unsafe { (self.api.ggml_new_tensor)(self.raw, format as u32, 4, shape.as_ptr()) };
        Tensor { context: self, raw }
    }

    /// The graph that computes `outputs`, in that order.
    pub fn graph<'c>(&'c self, outputs: &[Tensor<'c>]) -> Graph<'c> {
        self.ordered_graph(&[], outputs)
    }

    /// The graph that computes the intermediate results `first`, and then `outputs`.
    pub fn ordered_graph<'c>(&'c self, first: &[Tensor<'c>], outputs: &[Tensor<'c>]) -> Graph<'c> {
        // SAFETY: the context is live and `own` admits only its tensors.
        unsafe {
            let raw = (self.api.ggml_new_graph_custom)(self.raw, MAX_TENSORS, false);
            for &output in outputs {
                (self.api.ggml_set_output)(self.own(output));
            }
            for &tensor in first.iter().chain(outputs) {
                (self.api.ggml_build_forward_expand)(raw, self.own(tensor));
            }
            Graph { context: self, raw }
        }
    }

    /// Puts every tensor that has no memory yet into one new buffer.
    pub fn allocate(&self, memory: BufferType, usage: Usage) -> Result<Buffer<'_>> {
        // SAFETY: the context and the buffer type are live.
        let raw =
            unsafe { (self.api.ggml_backend_alloc_ctx_tensors_from_buft)(self.raw, memory.raw) };
        self.adopt(raw, usage)
    }

    /// An empty buffer, for tensors placed by hand.
    pub fn buffer(&self, memory: BufferType, bytes: usize, usage: Usage) -> Result<Buffer<'_>> {
        // SAFETY: the buffer type is live.
        self.adopt(unsafe { (self.api.ggml_backend_buft_alloc_buffer)(memory.raw, bytes) }, usage)
    }

    fn adopt(&self, raw: Handle, usage: Usage) -> Result<Buffer<'_>> {
        ensure!(!raw.is_null(), "the device could not allocate a buffer");
        self.buffers.borrow_mut().push(raw);
        // SAFETY: the buffer was just allocated.
        unsafe { (self.api.ggml_backend_buffer_set_usage)(raw, usage as c_int) };
        Ok(Buffer { context: self, raw })
    }

    /// A tensor of `lender` as one of this context, which keeps the lender alive.
    pub(crate) fn borrow(&self, lender: &Rc<Self>, raw: api::TensorPtr) -> Tensor<'_> {
        self.lenders.borrow_mut().push(lender.clone());
        Tensor { context: self, raw }
    }

    /// The pointer to a tensor of this context. Another's could be freed while still referred to.
    pub(crate) fn own(&self, tensor: Tensor) -> api::TensorPtr {
        assert!(std::ptr::eq(self, tensor.context), "the tensor belongs to another context");
        tensor.raw
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything that refers to these borrows the context, so is gone.
        unsafe {
            for &buffer in self.buffers.get_mut().iter() {
                (self.api.ggml_backend_buffer_free)(buffer);
            }
            (self.api.ggml_free)(self.raw);
        }
    }
}

pub(crate) fn four_dimensions(shape: &[usize]) -> [i64; 4] {
    assert!(shape.len() <= 4, "a tensor has at most four dimensions");
    std::array::from_fn(|axis| shape.get(axis).map_or(1, |&size| size as i64))
}

/// Memory on a device.
#[derive(Clone, Copy)]
pub struct Buffer<'c> {
    context: &'c Context,
    raw: Handle,
}

impl Buffer<'_> {
    /// Sets every byte.
    pub fn clear(&self, value: u8) {
        // SAFETY: the context keeps the buffer alive.
        unsafe { (self.context.api.ggml_backend_buffer_clear)(self.raw, value) }
    }

    /// Gives `tensor` the memory at `offset`. Tensors may overlap, as under ggml's allocator.
    pub fn place(&self, tensor: Tensor, offset: usize) -> Result<()> {
        let api = self.context.api;
        // SAFETY: both belong to the context, and ggml checks that the tensor fits.
        let status = unsafe {
            let address = (api.ggml_backend_buffer_get_base)(self.raw).wrapping_byte_add(offset);
            (api.ggml_backend_tensor_alloc)(self.raw, self.context.own(tensor), address)
        };
        ensure!(status == api::STATUS_SUCCESS, "placing a tensor returned status {status}");
        Ok(())
    }
}

/// Nodes in the order of their computation.
pub struct Graph<'c> {
    context: &'c Context,
    pub(crate) raw: Handle,
}

impl<'c> Graph<'c> {
    /// Every tensor that an op produces.
    pub fn nodes(&self) -> impl Iterator<Item = Tensor<'c>> {
        let Self { context, raw } = *self;
        // SAFETY: the context keeps the graph alive.
        let count = unsafe { (context.api.ggml_graph_n_nodes)(raw) };
        // SAFETY: as above, and the index is below the count.
        let node = move |index| unsafe { (context.api.ggml_graph_node)(raw, index) };
        (0..count).map(move |index| Tensor { context, raw: node(index) })
    }
}
