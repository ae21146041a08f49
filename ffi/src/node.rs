//! The one place where raw tensors are read and become checked descriptions.

use std::ffi::{CStr, c_int};
use std::ptr;

use ggml_rs_core::{Refusal, Tensor};

use crate::api::constant;
use crate::{Host, raw};

/// That of every allocation and of every tensor that is not a view, and so the most that a plan can
/// ask of an address.
pub const ALIGNMENT: u64 = 256;

/// One of the host's tensors. Nodes are equal when they are the same tensor.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    host: &'a Host,
    raw: &'a raw::Tensor,
}

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.raw, other.raw)
    }
}

impl<'a> Node<'a> {
    /// Wraps `tensor`.
    ///
    /// # Safety
    /// It is a tensor of `host`. It, the tensors that it refers to and their buffers stay live and
    /// unchanged during `'a`.
    pub unsafe fn new(host: &'a Host, tensor: *const raw::Tensor) -> Self {
        // SAFETY: the caller's promise.
        Self { host, raw: unsafe { &*tensor } }
    }

    fn related(self, tensor: *const raw::Tensor) -> Option<Self> {
        // SAFETY: the promise made to `new` covers the tensors that this one refers to.
        (!tensor.is_null()).then(|| unsafe { Self::new(self.host, tensor) })
    }

    /// The tensor, to pass back to the host.
    pub fn as_ptr(self) -> *mut raw::Tensor {
        ptr::from_ref(self.raw).cast_mut()
    }

    /// The op that computes the tensor, named as in `GGML_OP_MUL_MAT` less the prefix.
    pub fn op(self) -> &'static str {
        // SAFETY: the op is that of one of the host's tensors.
        unsafe { self.host.op(self.raw.op) }
    }

    pub(crate) fn op_number(self) -> u32 {
        self.raw.op
    }

    /// The host's name for the op, or for its variant if it has them: `MUL_MAT`, `SWIGLU`.
    pub fn op_name(self) -> &'static str {
        match self.op() {
            // SAFETY: the tensor is the host's, and op names are constants.
            "UNARY" | "GLU" => unsafe { constant((self.host.api.op_desc)(self.raw)) },
            op => op,
        }
    }

    /// The tensor's own name.
    pub fn name(self) -> &'a str {
        CStr::from_bytes_until_nul(&self.raw.name).ok().and_then(|n| n.to_str().ok()).unwrap_or("?")
    }

    /// The op's parameters.
    pub fn parameters(self) -> &'a [i32; 16] {
        &self.raw.op_params
    }

    /// A parameter that holds a float.
    pub fn float_parameter(self, index: usize) -> f32 {
        f32::from_bits(self.raw.op_params[index].cast_unsigned())
    }

    /// The host's number for the format of the elements.
    pub fn type_id(self) -> u32 {
        self.raw.r#type
    }

    pub(crate) fn flags(self) -> i32 {
        self.raw.flags
    }

    /// A copy of the tensor's header for the same values at `data`, with no sources or buffer.
    pub(crate) fn moved_to(self, data: *mut u8) -> raw::Tensor {
        raw::Tensor {
            data: data.cast(),
            buffer: ptr::null_mut(),
            src: [ptr::null_mut(); _],
            view_src: ptr::null_mut(),
            view_offs: 0,
            extra: ptr::null_mut(),
            ..*self.raw
        }
    }

    /// The operand at `index`.
    pub fn source(self, index: usize) -> Option<Self> {
        self.related(self.raw.src[index])
    }

    /// All operands.
    pub fn sources(self) -> impl Iterator<Item = Self> {
        self.raw.src.iter().filter_map(move |&source| self.related(source))
    }

    /// The tensor that owns this one's memory.
    pub fn root(self) -> Self {
        self.related(self.raw.view_src).unwrap_or(self)
    }

    /// Elements along each dimension.
    pub fn shape(self) -> [i64; 4] {
        self.raw.ne
    }

    /// Whether the tensor has no elements.
    pub fn is_empty(self) -> bool {
        self.raw.ne.contains(&0)
    }

    /// Whether the node only names memory: a leaf or a view.
    pub fn is_passive(self) -> bool {
        matches!(self.op(), "NONE" | "RESHAPE" | "VIEW" | "PERMUTE" | "TRANSPOSE")
    }

    /// Whether the graph wants the node computed, as it does unless another branch was selected.
    pub fn is_wanted(self) -> bool {
        self.raw.flags & raw::FLAG_COMPUTE != 0 || !self.host.has_compute_flag
    }

    /// Whether the program fills the tensor. The scheduler places such a one in host memory.
    pub fn is_input(self) -> bool {
        self.raw.flags & raw::FLAG_INPUT != 0
    }

    /// Whether the elements share scales in blocks, in any format that the host knows.
    pub fn is_quantized(self) -> bool {
        // SAFETY: the type is that of one of the host's tensors.
        unsafe { (self.host.api.is_quantized)(self.raw.r#type) }
    }

    /// The address of the first byte; 0 before allocation.
    pub fn address(self) -> u64 {
        self.raw.data as u64
    }

    /// The same, but before allocation its offset in the tensor that it views.
    fn place(self) -> u64 {
        if self.raw.data.is_null() { self.raw.view_offs as u64 } else { self.address() }
    }

    /// The bytes from the first to the last.
    pub fn bytes(self) -> usize {
        // SAFETY: the tensor is the host's.
        unsafe { (self.host.api.nbytes)(self.raw) }
    }

    fn buffer(self) -> Option<*mut raw::Buffer> {
        Some(self.root().raw.buffer).filter(|buffer| !buffer.is_null())
    }

    /// The type of the buffer that holds the tensor.
    pub fn buffer_type(self) -> Option<*mut raw::BufferType> {
        // SAFETY: the promise made to `new` covers the buffer.
        self.buffer().map(|buffer| unsafe { (self.host.api.backend_buffer_get_type)(buffer) })
    }

    /// Whether the tensor has been allocated, where the CPU cannot reach it.
    pub fn is_on_a_card(self) -> bool {
        // SAFETY: a buffer's type outlives it.
        self.buffer_type().is_some_and(|it| unsafe { !(self.host.api.backend_buft_is_host)(it) })
    }

    /// The `USAGE_` constant of the buffer that holds the tensor.
    pub fn usage(self) -> Option<c_int> {
        // SAFETY: the promise made to `new` covers the buffer.
        self.buffer().map(|buffer| unsafe { (self.host.api.backend_buffer_get_usage)(buffer) })
    }

    /// Whether the tensor is a weight that no graph writes. Training writes those marked PARAM.
    pub fn is_constant(self) -> bool {
        self.usage() == Some(raw::USAGE_WEIGHTS) && self.root().raw.flags & raw::FLAG_PARAM == 0
    }

    /// Describes the tensor, such that its element count and extent fit in 63 bits.
    pub fn describe(self) -> Result<Tensor, Refusal> {
        // SAFETY: the type is that of one of the host's tensors.
        let format = unsafe { self.host.format(self.raw.r#type) }
            .ok_or(Refusal::Unsupported("an unknown format"))?;
        let address = self.place();
        let shape = self.raw.ne.map(i64::cast_unsigned);
        let strides = self.raw.nb.map(|stride| stride as u64);

        let elements = shape.iter().try_fold(1u64, |product, &n| product.checked_mul(n.max(1)));
        let end = (0..4).try_fold(address, |end, d| {
            end.checked_add(shape[d].saturating_sub(1).checked_mul(strides[d])?)
        });
        if [elements, end].iter().any(|n| n.is_none_or(|n| n > i64::MAX as u64)) {
            return Err(Refusal::Unsupported("a shape or stride out of range"));
        }
        if !shape[0].is_multiple_of(format.block_elements()) {
            return Err(Refusal::Unsupported("a row that ends inside a block"));
        }
        Ok(Tensor { format, shape, strides, address })
    }

    /// Makes `signature` all that decides whether this node can be computed on its own. A model's
    /// layers share theirs, since a weight counts only by its alignment.
    pub fn sign_kind(self, signature: &mut Vec<u64>) {
        signature.clear();
        signature.extend(self.paired_parameters());
        for (index, tensor) in self.numbered_tensors() {
            let (is_weight, address) = (tensor.is_constant(), tensor.place());
            let role = (index as u64) << 2 | u64::from(is_weight) << 1;
            signature.push(role | u64::from(tensor.root() == self.root()));
            signature.push(if is_weight { address % ALIGNMENT } else { address });
            tensor.sign_layout(signature);
        }
    }

    /// Appends all that decides how this node is computed. No signature is a prefix of another.
    pub(crate) fn sign(
        self,
        signature: &mut Vec<u64>,
        identity: &impl Fn(*mut raw::Tensor) -> u64,
    ) {
        self.sign_memory(signature, identity);
        signature.extend(self.paired_parameters());
        for (index, &source) in self.raw.src.iter().enumerate() {
            if let Some(source) = self.related(source) {
                let usage = source.usage().unwrap_or(-1);
                signature.push(pair(index as i32, usage));
                source.sign_memory(signature, identity);
            }
        }
        signature.push(u64::MAX);
    }

    /// The same less addresses, and less all shapes but those of tensors that already have memory,
    /// such as weights.
    pub(crate) fn sign_wiring(
        self,
        signature: &mut Vec<u64>,
        identity: &impl Fn(*mut raw::Tensor) -> u64,
    ) {
        for (index, tensor) in self.numbered_tensors() {
            let (raw, has_memory) = (tensor.raw, !tensor.raw.buffer.is_null());
            let role =
                (index as u64) << 2 | u64::from(has_memory) << 1 | u64::from(tensor.is_empty());
            signature.extend([
                role,
                identity(tensor.as_ptr()),
                identity(raw.view_src),
                tensor.kind(),
            ]);
            if has_memory {
                signature.extend(raw.ne.map(i64::cast_unsigned));
            }
        }
        signature.push(u64::MAX);
        // A view's are its offset.
        if !self.is_passive() {
            signature.extend(self.paired_parameters());
        }
    }

    /// The node as number 0, and each source as one more than its index.
    fn numbered_tensors(self) -> impl Iterator<Item = (usize, Self)> {
        let sources = self.raw.src.iter().map(move |&source| self.related(source));
        let all = [Some(self)].into_iter().chain(sources).enumerate();
        all.filter_map(|(index, tensor)| Some((index, tensor?)))
    }

    fn sign_memory(self, signature: &mut Vec<u64>, identity: &impl Fn(*mut raw::Tensor) -> u64) {
        signature.extend([identity(self.as_ptr()), identity(self.raw.view_src), self.address()]);
        self.sign_layout(signature);
    }

    fn sign_layout(self, signature: &mut Vec<u64>) {
        signature.push(self.kind());
        signature.extend(self.raw.ne.map(i64::cast_unsigned));
        signature.extend(self.raw.nb.map(|stride| stride as u64));
    }

    fn kind(self) -> u64 {
        let raw = self.raw;
        u64::from(raw.r#type) << 48 | u64::from(raw.op) << 32 | u64::from(raw.flags as u32)
    }

    fn paired_parameters(self) -> impl Iterator<Item = u64> {
        self.raw.op_params.as_chunks().0.iter().map(|&[low, high]| pair(low, high))
    }
}

fn pair(low: i32, high: i32) -> u64 {
    u64::from(low.cast_unsigned()) | u64::from(high.cast_unsigned()) << 32
}
