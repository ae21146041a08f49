//! The hosts that we serve. Another host is another row of [`LAYOUTS`].

use std::ffi::CStr;
use std::{array, fmt, mem};

use crate::api::Api;
use crate::{Library, raw};

/// How one generation of ggml orders its function tables, by the names in `ggml-backend-impl.h`.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Layout {
    /// The build against which the row was checked.
    pub name: &'static str,
    /// `GGML_BACKEND_API_VERSION`
    pub api_version: i32,
    /// Functions that arrived together with parts of this layout, and that the host must export.
    pub markers: &'static [&'static CStr],
    /// Whether `graph_optimize` is known to receive a third argument.
    pub optimize_params: bool,
    pub registry: &'static [&'static str],
    pub device: &'static [&'static str],
    pub backend: &'static [&'static str],
    pub buffer_type: &'static [&'static str],
    pub buffer: &'static [&'static str],
}

const COPIES_2D: &CStr = c"ggml_backend_tensor_set_2d";
/// Later hosts keep the `uid` of a graph but hide this function.
const GRAPH_UID: &CStr = c"ggml_graph_next_uid";
const ALLOC_N: &CStr = c"ggml_backend_buft_alloc_buffer_n";
const COPIES_N: &CStr = c"ggml_backend_tensor_set_n";

macro_rules! slots {
    ($($name:ident)*) => { &[$(stringify!($name)),*] };
}

const REGISTRY: &[&str] = slots!(get_name get_device_count get_device get_proc_address);
const DEVICE: &[&str] = slots!(
    get_name get_description get_memory get_type get_props init_backend get_buffer_type
    get_host_buffer_type buffer_from_host_ptr supports_op supports_buft offload_op event_new
    event_free event_synchronize
);
const BACKEND: &[&str] = slots!(
    get_name free set_tensor_async get_tensor_async set_tensor_2d_async get_tensor_2d_async
    cpy_tensor_async synchronize graph_plan_create graph_plan_free graph_plan_update
    graph_plan_compute graph_compute event_record event_wait graph_optimize
);

/// Every host that we serve, newest first.
pub const LAYOUTS: &[Layout] = &[
    Layout {
        name: "ggml 1.0.0",
        api_version: 3,
        markers: &[COPIES_2D, ALLOC_N, COPIES_N],
        optimize_params: true,
        registry: REGISTRY,
        device: DEVICE,
        backend: BACKEND,
        buffer_type: slots!(
            get_name alloc_buffer alloc_buffer_n get_alignment get_max_size get_alloc_size
            get_alloc_size_n is_host
        ),
        buffer: slots!(
            free_buffer get_base init_tensor memset_tensor set_tensor get_tensor set_tensor_2d
            get_tensor_2d cpy_tensor clear reset set_tensor_n get_tensor_n cpy_tensor_n
        ),
    },
    Layout {
        name: "llama.cpp b9222",
        api_version: 2,
        markers: &[COPIES_2D, GRAPH_UID],
        optimize_params: false,
        registry: REGISTRY,
        device: DEVICE,
        backend: BACKEND,
        buffer_type: slots!(
            get_name alloc_buffer get_alignment get_max_size get_alloc_size is_host
        ),
        buffer: slots!(
            free_buffer get_base init_tensor memset_tensor set_tensor get_tensor set_tensor_2d
            get_tensor_2d cpy_tensor clear reset
        ),
    },
];

/// What can be measured of a host's layout without running any of its backends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    device_slots: usize,
    backend_slots: usize,
    buffer_type_slots: usize,
    buffer_slots: usize,
    tensor_overhead: usize,
    tensor_name_offset: usize,
}

/// The `ggml_object` that precedes each tensor in a context.
const OBJECT_BYTES: usize = 32;

impl Layout {
    /// Whether this is the layout of `library`, whose fingerprint is `found`.
    pub(crate) fn matches(&self, library: &Library, found: &Fingerprint) -> bool {
        self.fingerprint() == *found && self.markers.iter().all(|m| library.symbol(m).is_some())
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprint {
            device_slots: self.device.len(),
            backend_slots: self.backend.len(),
            buffer_type_slots: self.buffer_type.len(),
            buffer_slots: self.buffer.len(),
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
                tensor_overhead: (api.tensor_overhead)(),
                tensor_name_offset: (api.get_name)(words.cast()).addr().wrapping_sub(words.addr()),
            }
        }
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} device, {} backend, {} buffer type and {} buffer slots, and {}-byte tensors with \
             the name at {}",
            self.device_slots,
            self.backend_slots,
            self.buffer_type_slots,
            self.buffer_slots,
            self.tensor_overhead.wrapping_sub(OBJECT_BYTES),
            self.tensor_name_offset,
        )
    }
}
