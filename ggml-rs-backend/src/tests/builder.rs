//! Graphs built by the pinned host's own functions, with made-up device addresses.

use std::cell::Cell;
use std::ffi::{CString, c_int, c_void};
use std::sync::LazyLock;
use std::{env, ptr};

use ggml_rs_core::Format;
use ggml_rs_ffi::{Graph, Host, Library, Node, raw};

pub static HOST: LazyLock<Host> = LazyLock::new(|| {
    let folder = env::var("GGML_RS_TEST_HOST");
    let folder = folder.expect("GGML_RS_TEST_HOST is not set: run `cargo xtask test`");
    let path = CString::new(format!("{folder}/libggml-base.so")).unwrap();
    // SAFETY: it is ggml.
    Host::recognise(unsafe { Library::open(&path) }.expect("the pinned host")).unwrap()
});

/// Calls a function of the host, which takes the arguments' types.
macro_rules! ggml {
    ($name:literal($($argument:expr),*)) => {{
        let address = HOST.library().symbol($name).unwrap().as_ptr();
        // SAFETY: each use follows the declaration in ggml's headers.
        let function = unsafe {
            std::mem::transmute::<*mut c_void, extern "C" fn($(ggml!(@infer $argument)),*) -> _>(address)
        };
        function($($argument),*)
    }};
    (@infer $argument:expr) => { _ };
}

/// A tensor of a [`Builder`], used only while that lives.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Tensor(*mut raw::Tensor);

impl Tensor {
    pub fn node(self) -> Node<'static> {
        // SAFETY: the tests keep the builder, and make their edits before they take nodes.
        unsafe { Node::new(&HOST, self.0) }
    }

    pub fn edit(self, change: impl FnOnce(&mut raw::Tensor)) -> Self {
        // SAFETY: as for `node`.
        change(unsafe { &mut *self.0 });
        self
    }

    pub fn source(self, index: usize) -> Self {
        Self(self.node().source(index).unwrap().as_ptr())
    }

    /// Moves the tensor to `offset` bytes after the start of `other`.
    pub fn place_on(self, other: Self, offset: u64) -> Self {
        self.edit(|tensor| tensor.data = (other.node().address() + offset) as *mut c_void)
    }
}

/// The width of the tests' model.
pub const WIDTH: i64 = 4096;
pub const EXPERTS: i64 = 8;

pub struct Builder {
    context: *mut c_void,
    weights: *mut raw::Buffer,
    next_address: Cell<u64>,
}

impl Builder {
    pub fn new() -> Self {
        #[repr(C)]
        struct Params {
            bytes: usize,
            memory: *mut c_void,
            no_alloc: bool,
        }
        let params = Params { bytes: 4 << 20, memory: ptr::null_mut(), no_alloc: true };
        let weights = HOST.new_cpu_buffer(0);
        let () = ggml!(c"ggml_backend_buffer_set_usage"(weights, raw::USAGE_WEIGHTS));
        Self { context: ggml!(c"ggml_init"(params)), weights, next_address: Cell::new(1 << 32) }
    }

    fn allocated(&self, tensor: Tensor) -> Tensor {
        let bytes = tensor.node().bytes().next_multiple_of(256) as u64;
        let address = self.next_address.replace(self.next_address.get() + bytes);
        tensor.edit(|tensor| tensor.data = address as *mut c_void)
    }

    pub fn tensor(&self, format: Format, [a, b, c]: [i64; 3]) -> Tensor {
        self.allocated(ggml!(c"ggml_new_tensor_3d"(self.context, format as u32, a, b, c)))
    }

    pub fn tokens(&self, count: i64) -> Tensor {
        self.tensor(Format::F32, [WIDTH, count, 1])
    }

    pub fn weights(&self, format: Format) -> Tensor {
        self.tensor(format, [WIDTH, WIDTH, 1]).edit(|tensor| tensor.buffer = self.weights)
    }

    pub fn mul_mat(&self, weights: Tensor, input: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_mul_mat"(self.context, weights, input)))
    }

    /// A matmul with fresh Q4_K weights.
    pub fn project(&self, input: Tensor) -> Tensor {
        self.mul_mat(self.weights(Format::Q4_K), input)
    }

    /// An input for experts, and routes that pick two of them for each of its `tokens`.
    pub fn routed_tokens(&self, tokens: i64) -> (Tensor, Tensor) {
        (self.tensor(Format::F32, [WIDTH, 1, tokens]), self.tensor(Format::I32, [2, tokens, 1]))
    }

    /// A matmul with fresh experts.
    pub fn experts(&self, format: Format, input: Tensor, routes: Tensor) -> Tensor {
        let weights = self.tensor(format, [WIDTH, WIDTH, EXPERTS]);
        self.allocated(ggml!(c"ggml_mul_mat_id"(self.context, weights, input, routes)))
    }

    /// A matmul with experts that we have no kernel for.
    pub fn foreign_experts(&self, format: Format, input: Tensor, routes: Tensor) -> Tensor {
        const UNKNOWN_PRECISION: i32 = 5;
        self.experts(format, input, routes).edit(|tensor| tensor.op_params[3] = UNKNOWN_PRECISION)
    }

    /// `product` times its experts' entries in `table`, as llama.cpp wires that.
    pub fn scale_experts(&self, matmul: Tensor, table: Tensor, routes: Tensor) -> Tensor {
        let (context, tokens) = (self.context, routes.node().shape()[1]);
        let all = ggml!(c"ggml_repeat_4d"(context, table, 1i64, EXPERTS, tokens, 1i64));
        let picked = ggml!(c"ggml_get_rows"(context, self.allocated(all), routes));
        self.mul(matmul, self.allocated(picked))
    }

    pub fn add_id(&self, left: Tensor, table: Tensor, routes: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_add_id"(self.context, left, table, routes)))
    }

    pub fn mul(&self, left: Tensor, right: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_mul"(self.context, left, right)))
    }

    pub fn cont(&self, input: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_cont"(self.context, input)))
    }

    pub fn soft_max(&self, input: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_soft_max"(self.context, input)))
    }

    /// As in attention without FLASH_ATTN_EXT.
    pub fn masked_soft_max(&self, scores: Tensor) -> Tensor {
        let [keys, tokens, ..] = scores.node().shape();
        let mask = self.tensor(Format::F32, [keys, tokens, 1]);
        self.allocated(ggml!(c"ggml_soft_max_ext"(self.context, scores, mask, 1f32, 0f32)))
    }

    /// One token's attention to a fresh cache.
    pub fn attention(&self, queries: Tensor) -> Tensor {
        let cache = self.tensor(Format::F16, [queries.node().shape()[0], 256, 1]);
        let (context, mask) = (self.context, self.tensor(Format::F16, [256, 1, 1]));
        let node =
            ggml!(c"ggml_flash_attn_ext"(context, queries, cache, cache, mask, 1f32, 0f32, 0f32));
        self.allocated(node)
    }

    /// ARGSORT and a view of its first `k` columns.
    pub fn argsort_top_k(&self, input: Tensor, k: c_int) -> Tensor {
        let view: Tensor = ggml!(c"ggml_argsort_top_k"(self.context, input, k));
        let sorted = self.allocated(view.source(0));
        view.place_on(sorted, 0)
    }

    /// The elements of each row of `table` that `routes` picks.
    pub fn pick(&self, table: Tensor, routes: Tensor) -> Tensor {
        let [columns, rows, ..] = table.node().shape();
        let planes = self.reshape(table, [1, columns, rows]);
        self.allocated(ggml!(c"ggml_get_rows"(self.context, planes, routes)))
    }

    pub fn swiglu(&self, gate: Tensor, up: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_swiglu_split"(self.context, gate, up)))
    }

    pub fn swiglu_oai(&self, gate: Tensor, up: Tensor, alpha: f32, limit: f32) -> Tensor {
        self.allocated(ggml!(c"ggml_swiglu_oai"(self.context, gate, up, alpha, limit)))
    }

    pub fn reglu(&self, gate: Tensor, up: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_reglu_split"(self.context, gate, up)))
    }

    /// SWIGLU over the halves of each row.
    pub fn swiglu_halves(&self, both: Tensor, swapped: bool) -> Tensor {
        const SWIGLU: c_int = 2;
        self.allocated(ggml!(c"ggml_glu"(self.context, both, SWIGLU, swapped)))
    }

    pub fn add(&self, left: Tensor, right: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_add"(self.context, left, right)))
    }

    pub fn add_in_place(&self, left: Tensor, right: Tensor) -> Tensor {
        ggml!(c"ggml_add_inplace"(self.context, left, right))
    }

    pub fn sigmoid(&self, input: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_sigmoid"(self.context, input)))
    }

    pub fn norm(&self, input: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_rms_norm"(self.context, input, 1e-5f32)))
    }

    /// A node that we have no kernel for.
    pub fn foreign(&self, input: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_silu_back"(self.context, input, input)))
    }

    pub fn rope(&self, heads: Tensor, positions: Tensor) -> Tensor {
        let size = heads.node().shape()[0] as c_int;
        self.allocated(ggml!(c"ggml_rope"(self.context, heads, positions, size, 0 as c_int)))
    }

    pub fn set_rows(&self, cache: Tensor, rows: Tensor, indices: Tensor) -> Tensor {
        ggml!(c"ggml_set_rows"(self.context, cache, rows, indices))
    }

    pub fn sum_rows(&self, input: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_sum_rows"(self.context, input)))
    }

    pub fn clamp(&self, input: Tensor, least: f32, greatest: f32) -> Tensor {
        self.allocated(ggml!(c"ggml_clamp"(self.context, input, least, greatest)))
    }

    pub fn div(&self, left: Tensor, right: Tensor) -> Tensor {
        self.allocated(ggml!(c"ggml_div"(self.context, left, right)))
    }

    pub fn reshape(&self, whole: Tensor, [a, b, c]: [i64; 3]) -> Tensor {
        ggml!(c"ggml_reshape_3d"(self.context, whole, a, b, c))
    }

    /// Row `slot` of each plane.
    pub fn slot(&self, whole: Tensor, slot: usize) -> Tensor {
        let [columns, rows, planes, _] = whole.node().shape();
        let row = 4 * columns as usize;
        ggml!(c"ggml_view_2d"(
            self.context,
            whole,
            columns,
            planes,
            row * rows as usize,
            row * slot
        ))
    }

    pub fn top_k(&self, input: Tensor, k: c_int) -> Tensor {
        self.allocated(ggml!(c"ggml_top_k"(self.context, input, k)))
    }

    pub fn view(&self, whole: Tensor) -> Tensor {
        ggml!(c"ggml_reshape"(self.context, whole, whole))
    }

    /// The graph that computes `outputs`, in that order.
    pub fn graph(&self, outputs: &[Tensor]) -> Graph<'static> {
        self.graph_with_uid(outputs, 0)
    }

    /// The same as the scheduler passes it on when a callback has asked for its last node.
    pub fn graph_before_callback(&self, outputs: &[Tensor]) -> Graph<'static> {
        self.edited_graph(outputs, |graph| graph.size = 0)
    }

    pub fn graph_with_uid(&self, outputs: &[Tensor], uid: u64) -> Graph<'static> {
        self.edited_graph(outputs, |graph| graph.uid = uid)
    }

    fn edited_graph(&self, outputs: &[Tensor], edit: impl Fn(&mut raw::Graph)) -> Graph<'static> {
        let graph: *mut raw::Graph = ggml!(c"ggml_new_graph_custom"(self.context, 64usize, false));
        for &output in outputs {
            let () = ggml!(c"ggml_build_forward_expand"(graph, output));
        }
        // SAFETY: the graph lives in the context, which the tests keep.
        unsafe {
            edit(&mut *graph);
            Graph::new(&HOST, graph)
        }
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        let () = ggml!(c"ggml_free"(self.context));
        let () = ggml!(c"ggml_backend_buffer_free"(self.weights));
    }
}
