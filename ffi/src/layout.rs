//! The hosts that we serve. Another host is another row of [`LAYOUTS`].

use std::ffi::CStr;
use std::{array, fmt, mem, ptr};

use crate::api::{Api, InitParams};
use crate::{Library, raw};

/// How one generation of ggml orders its function tables, by the names in `ggml-backend-impl.h`.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Layout {
    /// The builds that have it.
    pub name: &'static str,
    /// How [`Host::build`](crate::Host::build) starts for those on which our tests run models. On
    /// any other, each op is first checked against the CPU backend.
    pub tested: &'static [&'static str],
    /// `GGML_BACKEND_API_VERSION`
    pub api_version: i32,
    /// Functions that arrived together with parts of this layout, and that the host must export.
    pub markers: &'static [&'static CStr],
    /// Whether `graph_optimize` is known to receive a third argument.
    pub optimize_params: bool,
    /// Whether ggml's CUDA backend captures a graph at first sight, which would abort inside a
    /// recording of ours: <https://github.com/ggml-org/llama.cpp/pull/19754>.
    pub stock_captures_at_once: bool,
    /// Whether it has the patches that `ollama.rs` describes.
    pub is_ollama: bool,
    /// How much of [`raw::Graph`] the host's graphs have.
    pub graph_bytes: usize,
    pub registry: &'static [&'static str],
    pub device: &'static [&'static str],
    pub backend: &'static [&'static str],
    pub buffer_type: &'static [&'static str],
    pub buffer: &'static [&'static str],
}

/// From December 2025, when devices had their addresses and TOP_K was an op of its own.
const RESERVE_SIZE: &CStr = c"ggml_backend_sched_reserve_size";
const DEVICE_RESET: &CStr = c"ggml_backend_dev_reset";
/// Shortly before it, ggml's CUDA backend stopped capturing graphs at first sight.
const NVFP4: &CStr = c"quantize_nvfp4";
const COPIES_2D: &CStr = c"ggml_backend_tensor_set_2d";
const ALLOC_N: &CStr = c"ggml_backend_buft_alloc_buffer_n";
const COPIES_N: &CStr = c"ggml_backend_tensor_set_n";

macro_rules! slots {
    ($($name:ident)*) => { &[$(stringify!($name)),*] };
}

const GGML_1_0: Layout = Layout {
    name: "ggml 1.0.0",
    // A source archive records no commit, so its version must speak for it.
    tested: &["1.0.0 f5e6915", "1.0.0 unknown"],
    api_version: 3,
    markers: &[COPIES_2D, ALLOC_N, COPIES_N],
    optimize_params: true,
    stock_captures_at_once: false,
    is_ollama: false,
    graph_bytes: size_of::<raw::Graph>(),
    registry: slots!(get_name get_device_count get_device get_proc_address),
    device: slots!(
        get_name get_description get_memory get_type get_props init_backend get_buffer_type
        get_host_buffer_type buffer_from_host_ptr supports_op supports_buft offload_op event_new
        event_free event_synchronize
    ),
    backend: slots!(
        get_name free set_tensor_async get_tensor_async set_tensor_2d_async get_tensor_2d_async
        cpy_tensor_async synchronize graph_plan_create graph_plan_free graph_plan_update
        graph_plan_compute graph_compute event_record event_wait graph_optimize
    ),
    buffer_type: slots!(
        get_name alloc_buffer alloc_buffer_n get_alignment get_max_size get_alloc_size
        get_alloc_size_n is_host
    ),
    buffer: slots!(
        free_buffer get_base init_tensor memset_tensor set_tensor get_tensor set_tensor_2d
        get_tensor_2d cpy_tensor clear reset set_tensor_n get_tensor_n cpy_tensor_n
    ),
};

const GGML_0_26: Layout = Layout {
    name: "ggml 0.26.0",
    tested: &[],
    markers: &[COPIES_2D, ALLOC_N],
    buffer: slots!(
        free_buffer get_base init_tensor memset_tensor set_tensor get_tensor set_tensor_2d
        get_tensor_2d cpy_tensor clear reset
    ),
    ..GGML_1_0
};

const GGML_0_12: Layout = Layout {
    name: "ggml 0.12.0 to 0.25.3",
    tested: &["0.12.0 3c585b3"],
    api_version: 2,
    markers: &[COPIES_2D],
    // The last of these hosts do pass the argument, but nothing that they export says so.
    optimize_params: false,
    buffer_type: slots!(get_name alloc_buffer get_alignment get_max_size get_alloc_size is_host),
    ..GGML_0_26
};

const B8646: Layout = Layout {
    name: "llama.cpp b8646",
    tested: &["0.9.11 2143fe1"],
    markers: &[NVFP4],
    graph_bytes: mem::offset_of!(raw::Graph, uid),
    backend: slots!(
        get_name free set_tensor_async get_tensor_async cpy_tensor_async synchronize
        graph_plan_create graph_plan_free graph_plan_update graph_plan_compute graph_compute
        event_record event_wait graph_optimize
    ),
    buffer: slots!(
        free_buffer get_base init_tensor memset_tensor set_tensor get_tensor cpy_tensor clear reset
    ),
    ..GGML_0_12
};

/// As in whisper.cpp 1.8.3, whose model has few of our ops.
const GGML_0_9_5: Layout = Layout {
    name: "ggml 0.9.5",
    tested: &[],
    markers: &[RESERVE_SIZE],
    stock_captures_at_once: true,
    ..B8646
};

/// It gives no version.
const OLLAMA_0_24: Layout = Layout {
    name: "Ollama 0.24",
    markers: &[RESERVE_SIZE, DEVICE_RESET],
    is_ollama: true,
    device: slots!(
        get_name get_description get_memory get_type get_props init_backend get_buffer_type
        get_host_buffer_type buffer_from_host_ptr supports_op supports_buft offload_op event_new
        event_free event_synchronize reset
    ),
    backend: slots!(
        get_name free set_tensor_async get_tensor_async cpy_tensor_async synchronize
        graph_plan_create graph_plan_free graph_plan_update graph_plan_compute
        graph_compute_with_batch_size event_record event_wait graph_optimize graph_reserve
        buffer_size reset
    ),
    buffer_type: slots!(
        get_name alloc_buffer get_alignment get_max_size get_alloc_size is_host noalloc_buffer
    ),
    ..GGML_0_9_5
};

/// Every host that we serve, newest first. Each row states how it differs from the one before. A
/// host gets the first row whose sizes and markers it has.
pub const LAYOUTS: &[Layout] = &[GGML_1_0, GGML_0_26, GGML_0_12, B8646, GGML_0_9_5, OLLAMA_0_24];

/// What can be measured of a host's layout without running any of its backends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    device_slots: usize,
    backend_slots: usize,
    buffer_type_slots: usize,
    buffer_slots: usize,
    graph_bytes: usize,
    tensor_overhead: usize,
    tensor_name_offset: usize,
}

/// The `ggml_object` that precedes each tensor in a context.
const OBJECT_BYTES: usize = 32;

impl Layout {
    /// The first marker that `library` lacks.
    pub(crate) fn missing_marker(&self, library: &Library) -> Option<&'static CStr> {
        self.markers.iter().copied().find(|marker| library.symbol(marker).is_none())
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint {
            device_slots: self.device.len(),
            backend_slots: self.backend.len(),
            buffer_type_slots: self.buffer_type.len(),
            buffer_slots: self.buffer.len(),
            graph_bytes: self.graph_bytes,
            tensor_overhead: OBJECT_BYTES + size_of::<raw::Tensor>(),
            tensor_name_offset: mem::offset_of!(raw::Tensor, name),
        }
    }
}

impl Fingerprint {
    /// Each getter below returns the field that follows a function table. Given words that hold
    /// their own indices in place of the struct, it returns the table's length.
    pub(crate) fn measure(api: &Api) -> Self {
        let mut indices: [usize; 128] = array::from_fn(|index| index);
        let words = indices.as_mut_ptr();
        // SAFETY: each getter only reads, or points at, one field of a struct smaller than `words`.
        unsafe {
            Self {
                device_slots: (api.backend_dev_backend_reg)(words.cast()).addr(),
                // A backend's table comes after its GUID.
                backend_slots: (api.backend_get_device)(words.cast()).addr().wrapping_sub(1),
                buffer_type_slots: (api.backend_buft_get_device)(words.cast()).addr(),
                buffer_slots: (api.backend_buffer_get_type)(words.cast()).addr(),
                graph_bytes: graph_bytes(api),
                tensor_overhead: (api.tensor_overhead)(),
                tensor_name_offset: (api.get_name)(words.cast()).addr().wrapping_sub(words.addr()),
            }
        }
    }
}

/// A new graph's array of nodes lies directly behind it.
fn graph_bytes(api: &Api) -> usize {
    let params = InitParams { mem_size: 4096, mem_buffer: ptr::null_mut(), no_alloc: true };
    // SAFETY: the context has ample room for a graph of one node, and is freed after its last use.
    unsafe {
        let context = (api.init)(params);
        let graph = (api.new_graph_custom)(context, 1, false);
        let bytes = (api.graph_nodes)(graph).addr().wrapping_sub(graph.addr());
        (api.free)(context);
        bytes
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} device, {} backend, {} buffer type and {} buffer slots, {}-byte graphs, and \
             {}-byte tensors with the name at {}",
            self.device_slots,
            self.backend_slots,
            self.buffer_type_slots,
            self.buffer_slots,
            self.graph_bytes,
            self.tensor_overhead.wrapping_sub(OBJECT_BYTES),
            self.tensor_name_offset,
        )
    }
}
