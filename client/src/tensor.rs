//! Tensors: the ops that combine them, and access to their data.

use std::ffi::c_int;

use anyhow::{Context as _, Result, ensure};
use bytemuck::Pod;

use crate::Context;
use crate::api::{self, Api, Handle, TensorPtr};
use crate::context::four_dimensions;

/// A tensor of a [`Context`]. Ops only describe a result; a backend computes it.
#[derive(Clone, Copy)]
pub struct Tensor<'c> {
    pub(crate) context: &'c Context,
    pub(crate) raw: TensorPtr,
}

/// The narrowest form to which a matmul may round its activations.
#[derive(Clone, Copy, Debug)]
pub enum Precision {
    /// No rounding.
    F32 = 10,
    /// BF16, with its range.
    BF16 = 15,
    /// FP16.
    F16 = 20,
}

type BinaryOp = unsafe extern "C" fn(Handle, TensorPtr, TensorPtr) -> TensorPtr;

impl Tensor<'_> {
    fn api(self) -> &'static Api {
        self.context.api
    }

    fn derive(self, op: impl FnOnce(Handle, TensorPtr) -> TensorPtr) -> Self {
        Self { context: self.context, raw: op(self.context.raw, self.raw) }
    }

    fn binary(self, op: BinaryOp, other: Self) -> Self {
        // SAFETY: both tensors belong to the context, and ggml checks their shapes.
        self.derive(|context, this| unsafe { op(context, this, self.context.own(other)) })
    }

    /// These weights `[K, N]` times `activations` `[K, tokens]`, giving `[N, tokens]`.
    pub fn mul_mat(self, activations: Self) -> Self {
        self.binary(self.api().ggml_mul_mat, activations)
    }

    /// The experts `[K, N, experts]` that `ids` `[used, tokens]` picks, times `activations`.
    pub fn mul_mat_id(self, activations: Self, ids: Self) -> Self {
        let (activations, ids) = (self.context.own(activations), self.context.own(ids));
        // SAFETY: all tensors belong to the context, and ggml checks their shapes.
        self.derive(|context, this| unsafe {
            (self.api().ggml_mul_mat_id)(context, this, activations, ids)
        })
    }

    /// `silu(self) * up`.
    pub fn swiglu(self, up: Self) -> Self {
        self.binary(self.api().ggml_swiglu_split, up)
    }

    /// The clamped SWIGLU of gpt-oss, with this as the gate.
    pub fn swiglu_oai(self, up: Self, alpha: f32, limit: f32) -> Self {
        let up = self.context.own(up);
        // SAFETY: both tensors belong to the context, and ggml checks their shapes.
        self.derive(|context, this| unsafe {
            (self.api().ggml_swiglu_oai)(context, this, up, alpha, limit)
        })
    }

    /// The sum with `addend`, which is repeated to this shape.
    pub fn plus(self, addend: Self) -> Self {
        self.binary(self.api().ggml_add, addend)
    }

    /// `self` `[N, used, tokens]` plus the rows of `table` that `ids` `[used, tokens]` picks.
    pub fn plus_rows(self, table: Self, ids: Self) -> Self {
        let (table, ids) = (self.context.own(table), self.context.own(ids));
        // SAFETY: all tensors belong to the context, and ggml checks their shapes.
        self.derive(|context, this| unsafe { (self.api().ggml_add_id)(context, this, table, ids) })
    }

    /// The element-wise matmul with `factor`, which is repeated to this shape.
    pub fn times(self, factor: Self) -> Self {
        self.binary(self.api().ggml_mul, factor)
    }

    /// Copies of it that fill `shape`.
    pub fn repeat(self, shape: &[usize]) -> Self {
        let [a, b, c, d] = four_dimensions(shape);
        // SAFETY: the tensor belongs to the context, and ggml checks the shape.
        self.derive(|context, this| unsafe {
            (self.api().ggml_repeat_4d)(context, this, a, b, c, d)
        })
    }

    /// From each plane, the rows that one row of `indices` picks.
    pub fn get_rows(self, indices: Self) -> Self {
        self.binary(self.api().ggml_get_rows, indices)
    }

    /// The indices of each row's `k` largest values, in any order.
    pub fn top_k(self, k: usize) -> Self {
        let k = c_int::try_from(k).expect("k fits an int");
        // SAFETY: the tensor belongs to the context, and ggml checks `k`.
        self.derive(|context, this| unsafe { (self.api().ggml_top_k)(context, this, k) })
    }

    /// The same memory with the first two axes exchanged.
    pub fn transpose(self) -> Self {
        // SAFETY: the tensor belongs to the context.
        self.derive(|context, this| unsafe { (self.api().ggml_transpose)(context, this) })
    }

    /// The same elements in another shape.
    pub fn reshape(self, shape: &[usize]) -> Self {
        let [a, b, c, d] = four_dimensions(shape);
        // SAFETY: the tensor belongs to the context, and ggml checks the element count.
        self.derive(|context, this| unsafe {
            (self.api().ggml_reshape_4d)(context, this, a, b, c, d)
        })
    }

    /// Rows that lie `row_stride` bytes apart, the first at byte `offset`.
    pub fn view(self, shape: &[usize], row_stride: usize, offset: usize) -> Self {
        let [a, b, c, d] = four_dimensions(shape);
        let plane = row_stride * b as usize;
        // SAFETY: the tensor belongs to the context, and the view's extent is checked below.
        let view = self.derive(|context, this| unsafe {
            (self.api().ggml_view_4d)(
                context,
                this,
                a,
                b,
                c,
                d,
                row_stride,
                plane,
                plane * c as usize,
                offset,
            )
        });
        assert!(offset + view.bytes() <= self.bytes(), "the view reaches past its tensor");
        view
    }

    /// Points a view at its source's memory, for sources that were placed by hand.
    pub fn attach_view(self) -> Result<Self> {
        // SAFETY: ggml checks that this is an unattached view of an allocated tensor.
        let status = unsafe { (self.api().ggml_backend_view_init)(self.raw) };
        ensure!(status == api::STATUS_SUCCESS, "attaching a view returned status {status}");
        Ok(self)
    }

    /// Limits how far this matmul may round its activations.
    pub fn with_precision(self, precision: Precision) -> Result<Self> {
        let set = self.context.hints.context("this ggml has no precision hints")?.ggml_prec_set_src;
        // SAFETY: the context keeps the tensor alive.
        ensure!(unsafe { set(self.raw, precision as c_int, 1) }, "this op takes no precision");
        Ok(self)
    }

    /// The bytes from its first element to the end of its last.
    pub fn bytes(self) -> usize {
        // SAFETY: the context keeps the tensor alive.
        unsafe { (self.api().ggml_nbytes)(self.raw) }
    }

    /// Writes `data` at the start.
    pub fn set<T: Pod>(self, data: &[T]) {
        self.set_at(0, data);
    }

    /// Writes `data` from byte `offset`.
    pub fn set_at<T: Pod>(self, offset: usize, data: &[T]) {
        let set = self.api().ggml_backend_tensor_set;
        // SAFETY: ggml checks the range, and has read `data` when it returns.
        unsafe { set(self.raw, data.as_ptr().cast(), offset, size_of_val(data)) }
    }

    /// Reads all of it.
    pub fn get<T: Pod>(self) -> Vec<T> {
        self.get_at(0, self.bytes() / size_of::<T>())
    }

    /// Reads `count` values from byte `offset`.
    pub fn get_at<T: Pod>(self, offset: usize, count: usize) -> Vec<T> {
        let mut data = bytemuck::zeroed_vec::<T>(count);
        let get = self.api().ggml_backend_tensor_get;
        // SAFETY: ggml checks the range, and has filled `data` when it returns.
        unsafe { get(self.raw, data.as_mut_ptr().cast(), offset, count * size_of::<T>()) };
        data
    }

    /// Sets `count` bytes from byte `offset`.
    pub fn memset(self, value: u8, offset: usize, count: usize) {
        // SAFETY: ggml checks the range.
        unsafe { (self.api().ggml_backend_tensor_memset)(self.raw, value, offset, count) }
    }

    /// Fills it with what no op leaves behind: NaN as a float, -1 as an index.
    pub fn poison(self) {
        self.memset(0xFF, 0, self.bytes());
    }

    /// Copies its data to a tensor of the same layout, on any device.
    pub fn copy_to(self, target: Tensor) {
        // SAFETY: both tensors are live, and ggml checks that the layouts match.
        unsafe { (self.api().ggml_backend_tensor_copy)(self.raw, target.raw) }
    }
}
