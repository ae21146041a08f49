//! The part of ggml's public C API that the client calls. It is the same on every served host.

use std::ffi::{c_char, c_int, c_void};

/// A pointer to one of ggml's opaque objects.
pub type Handle = *mut c_void;
pub type TensorPtr = *mut c_void;
pub type LogCallback = unsafe extern "C" fn(c_int, *const c_char, Handle);

pub const STATUS_SUCCESS: c_int = 0;
pub const DEVICE_TYPE_GPU: c_int = 1;
pub const DEVICE_TYPE_INTEGRATED_GPU: c_int = 2;
pub const LOG_LEVEL_WARN: c_int = 3;
pub const LOG_LEVEL_ERROR: c_int = 4;

#[repr(C)]
pub struct InitParams {
    pub mem_size: usize,
    pub mem_buffer: Handle,
    pub no_alloc: bool,
}

/// The leading fields of `ggml_type_traits`.
#[repr(C)]
pub struct TypeTraits {
    pub name: *const c_char,
    pub block_elements: i64,
    pub interleave: i64,
    pub block_bytes: usize,
    pub is_quantized: bool,
    pub to_float: Option<unsafe extern "C" fn(*const c_void, *mut f32, i64)>,
}

/// Declares a struct of functions, which are found in a library by their names.
macro_rules! functions {
    ($table:ident: $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            pub fn find(library: &'static libloading::Library) -> Result<Self, $crate::OldHost> {
                Ok(Self {
                    // SAFETY: the signatures are those of the headers, and the library is never
                    // unloaded.
                    $($name: *unsafe { library.get(stringify!($name)) }
                        .map_err(|_| $crate::OldHost(stringify!($name)))?,)*
                })
            }
        }
    };
}
pub(crate) use functions;

functions! {
    Hints:
    fn ggml_prec_set_src(TensorPtr, c_int, c_int) -> bool;
}

functions! {
    Api:
    fn ggml_version() -> *const c_char;
    fn ggml_log_set(LogCallback, Handle);
    fn ggml_op_name(u32) -> *const c_char;
    fn ggml_threadpool_params_init(Handle, c_int);
    fn ggml_unary_op_name(u32) -> *const c_char;
    fn ggml_glu_op_name(u32) -> *const c_char;
    fn ggml_get_type_traits(u32) -> *const TypeTraits;

    fn ggml_init(InitParams) -> Handle;
    fn ggml_free(Handle);
    fn ggml_tensor_overhead() -> usize;
    fn ggml_graph_overhead_custom(usize, bool) -> usize;
    fn ggml_new_graph_custom(Handle, usize, bool) -> Handle;
    fn ggml_build_forward_expand(Handle, TensorPtr);
    fn ggml_graph_n_nodes(Handle) -> c_int;
    fn ggml_graph_node(Handle, c_int) -> TensorPtr;

    fn ggml_new_tensor(Handle, u32, c_int, *const i64) -> TensorPtr;
    fn ggml_nbytes(TensorPtr) -> usize;
    fn ggml_set_output(TensorPtr);
    fn ggml_view_4d(Handle, TensorPtr, i64, i64, i64, i64, usize, usize, usize, usize) -> TensorPtr;
    fn ggml_reshape_4d(Handle, TensorPtr, i64, i64, i64, i64) -> TensorPtr;
    fn ggml_transpose(Handle, TensorPtr) -> TensorPtr;
    fn ggml_add(Handle, TensorPtr, TensorPtr) -> TensorPtr;
    fn ggml_add_id(Handle, TensorPtr, TensorPtr, TensorPtr) -> TensorPtr;
    fn ggml_mul(Handle, TensorPtr, TensorPtr) -> TensorPtr;
    fn ggml_repeat_4d(Handle, TensorPtr, i64, i64, i64, i64) -> TensorPtr;
    fn ggml_get_rows(Handle, TensorPtr, TensorPtr) -> TensorPtr;
    fn ggml_mul_mat(Handle, TensorPtr, TensorPtr) -> TensorPtr;
    fn ggml_mul_mat_id(Handle, TensorPtr, TensorPtr, TensorPtr) -> TensorPtr;
    fn ggml_swiglu_split(Handle, TensorPtr, TensorPtr) -> TensorPtr;
    fn ggml_swiglu_oai(Handle, TensorPtr, TensorPtr, f32, f32) -> TensorPtr;
    fn ggml_top_k(Handle, TensorPtr, c_int) -> TensorPtr;

    fn ggml_backend_load(*const c_char) -> Handle;
    fn ggml_backend_load_all_from_path(*const c_char);
    fn ggml_backend_reg_get_proc_address(Handle, *const c_char) -> *mut c_void;
    fn ggml_backend_dev_backend_reg(Handle) -> Handle;
    fn ggml_backend_dev_count() -> usize;
    fn ggml_backend_dev_get(usize) -> Handle;
    fn ggml_backend_dev_name(Handle) -> *const c_char;
    fn ggml_backend_dev_description(Handle) -> *const c_char;
    fn ggml_backend_dev_type(Handle) -> c_int;
    fn ggml_backend_dev_memory(Handle, *mut usize, *mut usize);
    fn ggml_backend_dev_buffer_type(Handle) -> Handle;
    fn ggml_backend_dev_host_buffer_type(Handle) -> Handle;
    fn ggml_backend_dev_supports_op(Handle, TensorPtr) -> bool;
    fn ggml_backend_dev_init(Handle, *const c_char) -> Handle;

    fn ggml_backend_free(Handle);
    fn ggml_backend_graph_compute(Handle, Handle) -> c_int;
    fn ggml_backend_synchronize(Handle);
    fn ggml_backend_event_new(Handle) -> Handle;
    fn ggml_backend_event_free(Handle);
    fn ggml_backend_event_record(Handle, Handle);
    fn ggml_backend_event_synchronize(Handle);
    fn ggml_backend_event_wait(Handle, Handle);

    fn ggml_backend_cpu_buffer_type() -> Handle;
    fn ggml_backend_buft_is_host(Handle) -> bool;
    fn ggml_backend_buft_alloc_buffer(Handle, usize) -> Handle;
    fn ggml_backend_buft_get_alloc_size(Handle, TensorPtr) -> usize;
    fn ggml_backend_alloc_ctx_tensors_from_buft(Handle, Handle) -> Handle;
    fn ggml_backend_buffer_free(Handle);
    fn ggml_backend_buffer_get_base(Handle) -> Handle;
    fn ggml_backend_buffer_clear(Handle, u8);
    fn ggml_backend_buffer_set_usage(Handle, c_int);
    fn ggml_backend_view_init(TensorPtr) -> c_int;
    fn ggml_backend_tensor_alloc(Handle, TensorPtr, Handle) -> c_int;

    fn ggml_backend_tensor_set(TensorPtr, *const u8, usize, usize);
    fn ggml_backend_tensor_get(TensorPtr, *mut u8, usize, usize);
    fn ggml_backend_tensor_memset(TensorPtr, u8, usize, usize);
    fn ggml_backend_tensor_copy(TensorPtr, TensorPtr);
    fn ggml_backend_tensor_set_async(Handle, TensorPtr, *const u8, usize, usize);
    fn ggml_backend_tensor_get_async(Handle, TensorPtr, *mut u8, usize, usize);
    fn ggml_backend_tensor_copy_async(Handle, Handle, TensorPtr, TensorPtr);
}
