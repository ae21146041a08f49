//! The host functions that we call.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem;

use crate::raw::{
    Backend, Buffer, BufferType, Device, Event, Graph, Registry, Status, Tensor, TypeTraits,
};
use crate::{HostError, Library};

/// A buffer's function table, passed by value. It may be longer than the host's: a struct this
/// large travels in memory, apart from the other arguments, and the host reads only its own part.
#[repr(C)]
pub(crate) struct BufferTable(pub [usize; 24]);

/// `ggml_init_params`
#[repr(C)]
pub(crate) struct InitParams {
    pub mem_size: usize,
    pub mem_buffer: *mut c_void,
    pub no_alloc: bool,
}

macro_rules! api {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(crate) struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Api {
            pub fn load(library: &Library) -> Result<Self, HostError> {
                Ok(Self {$($name: {
                    let name = concat!("ggml_", stringify!($name), "\0");
                    let name = CStr::from_bytes_with_nul(name.as_bytes()).expect("one nul");
                    let address = library.symbol(name).ok_or(HostError::MissingSymbol(name))?;
                    // SAFETY: every ggml that exports the name gives it this signature.
                    unsafe {
                        mem::transmute::<
                            *mut c_void,
                            unsafe extern "C" fn($($argument),*) $(-> $result)?,
                        >(address.as_ptr())
                    }
                },)*})
            }
        }
    };
}

api! {
    fn version() -> *const c_char;
    fn commit() -> *const c_char;
    fn init(InitParams) -> *mut c_void;
    fn free(*mut c_void);
    fn new_graph_custom(*mut c_void, usize, bool) -> *mut Graph;
    fn graph_nodes(*mut Graph) -> *mut *mut Tensor;
    fn tensor_overhead() -> usize;
    fn get_name(*const Tensor) -> *const c_char;
    fn nbytes(*const Tensor) -> usize;
    fn op_name(u32) -> *const c_char;
    fn op_desc(*const Tensor) -> *const c_char;
    fn type_size(u32) -> usize;
    fn blck_size(u32) -> i64;
    fn is_quantized(u32) -> bool;
    fn get_type_traits(u32) -> *const TypeTraits;
    fn can_fuse_subgraph_ext(*const Graph, *const c_int, c_int, *const u32, *const c_int, c_int) -> bool;

    fn backend_buft_get_device(*mut BufferType) -> *mut Device;
    fn backend_buft_get_alloc_size(*mut BufferType, *const Tensor) -> usize;
    fn backend_buft_is_host(*mut BufferType) -> bool;
    fn backend_buft_alloc_buffer(*mut BufferType, usize) -> *mut Buffer;
    fn backend_cpu_buffer_type() -> *mut BufferType;
    fn backend_cpu_buffer_from_ptr(*mut c_void, usize) -> *mut Buffer;
    fn backend_buffer_init(*mut BufferType, BufferTable, *mut c_void, usize) -> *mut Buffer;
    fn backend_buffer_get_type(*mut Buffer) -> *mut BufferType;
    fn backend_buffer_get_usage(*mut Buffer) -> c_int;

    fn backend_reg_name(*mut Registry) -> *const c_char;
    fn backend_reg_dev_count(*mut Registry) -> usize;
    fn backend_reg_dev_get(*mut Registry, usize) -> *mut Device;
    fn backend_reg_get_proc_address(*mut Registry, *const c_char) -> *mut c_void;
    fn backend_dev_backend_reg(*mut Device) -> *mut Registry;
    fn backend_dev_name(*mut Device) -> *const c_char;
    fn backend_dev_type(*mut Device) -> c_int;
    fn backend_dev_get_props(*mut Device, *mut c_void);
    fn backend_dev_buffer_type(*mut Device) -> *mut BufferType;
    fn backend_dev_supports_op(*mut Device, *const Tensor) -> bool;
    fn backend_dev_offload_op(*mut Device, *const Tensor) -> bool;
    fn backend_dev_init(*mut Device, *const c_char) -> *mut Backend;

    fn backend_get_device(*mut Backend) -> *mut Device;
    fn backend_free(*mut Backend);
    // Only Ollama has the last argument, the batch size. The others never look at its register.
    fn backend_graph_compute_async(*mut Backend, *mut Graph, c_int) -> Status;
    fn backend_synchronize(*mut Backend);
    fn backend_event_record(*mut Event, *mut Backend);
    fn backend_event_wait(*mut Backend, *mut Event);
}

/// One of the host's constant strings. Forks return null for those that they leave out.
///
/// # Safety
/// `text` is null, or a C string that lasts as long as the host.
pub(crate) unsafe fn constant(text: *const c_char) -> &'static str {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.and_then(|text| text.to_str().ok()).unwrap_or("?")
}
