//! Our side of ggml's function tables, in no particular order. A [`Layout`](crate::Layout) picks
//! slots from them by name; a slot that is not here is left null.

use std::ffi::{c_char, c_int, c_void};

use crate::raw::{
    Backend, Buffer, BufferType, Device, DeviceProps, Event, Graph, OptimizeParams, Registry,
    Status, Tensor,
};

macro_rules! interface {
    ($name:ident for $table:literal { $(fn $slot:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        #[doc = concat!("The functions of a `", $table, "`.")]
        #[derive(Default)]
        #[allow(missing_docs)]
        pub struct $name {
            $(pub $slot: Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>,)*
        }

        impl $name {
            /// The name and Rust signature of each slot, for checks against ggml's headers.
            pub const SLOTS: &[(&str, &[&str], &str)] = &[$((
                stringify!($slot),
                &[$(stringify!($argument)),*],
                stringify!($($result)?),
            )),*];

            pub(crate) fn lay_out(&self, order: &[&str]) -> Vec<usize> {
                let address = |name: &&str| match *name {
                    $(stringify!($slot) => self.$slot.map_or(0, |function| function as usize),)*
                    _ => 0,
                };
                order.iter().map(address).collect()
            }
        }
    };
}

interface!(RegistryInterface for "ggml_backend_reg_i" {
    fn get_name(*mut Registry) -> *const c_char;
    fn get_device_count(*mut Registry) -> usize;
    fn get_device(*mut Registry, usize) -> *mut Device;
    fn get_proc_address(*mut Registry, *const c_char) -> *mut c_void;
});

interface!(DeviceInterface for "ggml_backend_device_i" {
    fn get_name(*mut Device) -> *const c_char;
    fn get_description(*mut Device) -> *const c_char;
    fn get_memory(*mut Device, *mut usize, *mut usize);
    fn get_type(*mut Device) -> c_int;
    fn get_props(*mut Device, *mut DeviceProps);
    fn init_backend(*mut Device, *const c_char) -> *mut Backend;
    fn get_buffer_type(*mut Device) -> *mut BufferType;
    fn get_host_buffer_type(*mut Device) -> *mut BufferType;
    fn supports_op(*mut Device, *const Tensor) -> bool;
    fn supports_buft(*mut Device, *mut BufferType) -> bool;
    fn offload_op(*mut Device, *const Tensor) -> bool;
    fn event_new(*mut Device) -> *mut Event;
    fn event_free(*mut Device, *mut Event);
    fn event_synchronize(*mut Device, *mut Event);
});

interface!(BackendInterface for "ggml_backend_i" {
    fn get_name(*mut Backend) -> *const c_char;
    fn free(*mut Backend);
    fn set_tensor_async(*mut Backend, *mut Tensor, *const c_void, usize, usize);
    fn get_tensor_async(*mut Backend, *const Tensor, *mut c_void, usize, usize);
    fn set_tensor_2d_async(*mut Backend, *mut Tensor, *const c_void, usize, usize, usize, usize, usize);
    fn get_tensor_2d_async(*mut Backend, *const Tensor, *mut c_void, usize, usize, usize, usize, usize);
    fn cpy_tensor_async(*mut Backend, *mut Backend, *const Tensor, *mut Tensor) -> bool;
    fn synchronize(*mut Backend);
    fn graph_compute(*mut Backend, *mut Graph) -> Status;
    fn event_record(*mut Backend, *mut Event);
    fn event_wait(*mut Backend, *mut Event);
    fn graph_optimize(*mut Backend, *mut Graph, *mut OptimizeParams);
    // Ollama's. It has the first in place of `graph_compute`, under that name.
    fn graph_compute_with_batch_size(*mut Backend, *mut Graph, c_int) -> Status;
    fn graph_reserve(*mut Backend, *mut Graph, bool) -> Status;
    fn buffer_size(*mut Backend) -> usize;
    fn reset(*mut Backend);
});

interface!(BufferTypeInterface for "ggml_backend_buffer_type_i" {
    fn get_name(*mut BufferType) -> *const c_char;
    fn alloc_buffer(*mut BufferType, usize) -> *mut Buffer;
    fn get_alignment(*mut BufferType) -> usize;
    fn get_max_size(*mut BufferType) -> usize;
    fn get_alloc_size(*mut BufferType, *const Tensor) -> usize;
    fn is_host(*mut BufferType) -> bool;
});

interface!(BufferInterface for "ggml_backend_buffer_i" {
    fn free_buffer(*mut Buffer);
    fn get_base(*mut Buffer) -> *mut c_void;
    fn init_tensor(*mut Buffer, *mut Tensor) -> Status;
    fn memset_tensor(*mut Buffer, *mut Tensor, u8, usize, usize);
    fn set_tensor(*mut Buffer, *mut Tensor, *const c_void, usize, usize);
    fn get_tensor(*mut Buffer, *const Tensor, *mut c_void, usize, usize);
    fn set_tensor_2d(*mut Buffer, *mut Tensor, *const c_void, usize, usize, usize, usize, usize);
    fn get_tensor_2d(*mut Buffer, *const Tensor, *mut c_void, usize, usize, usize, usize, usize);
    fn cpy_tensor(*mut Buffer, *const Tensor, *mut Tensor) -> bool;
    fn clear(*mut Buffer, u8);
    fn set_tensor_n(*mut Buffer, *const *mut Tensor, *const *const c_void, *const usize, *const usize, usize);
    fn get_tensor_n(*mut Buffer, *const *const Tensor, *const *mut c_void, *const usize, *const usize, usize);
    fn cpy_tensor_n(*mut Buffer, *const *const Tensor, *const *mut Tensor, usize) -> bool;
});
