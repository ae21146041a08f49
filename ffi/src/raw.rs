//! The structs and constants that are the same on every supported host. Fields are named as in
//! ggml's headers, against which the tests check them.

#![allow(missing_docs)]

use std::ffi::{c_char, c_int, c_void};

macro_rules! opaque {
    ($($name:ident),*) => {$(
        /// A struct that holds a function table, and so differs between hosts.
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}

opaque!(Registry, Device, Backend, BufferType, Buffer);

pub type Status = c_int;
pub const STATUS_SUCCESS: Status = 0;
pub const STATUS_FAILED: Status = -1;
pub const STATUS_ALLOC_FAILED: Status = -2;

pub const DEVICE_TYPE_GPU: c_int = 1;
pub const DEVICE_TYPE_IGPU: c_int = 2;

pub const USAGE_WEIGHTS: c_int = 1;
pub const USAGE_COMPUTE: c_int = 2;

pub const FLAG_INPUT: i32 = 1;
pub const FLAG_OUTPUT: i32 = 2;
pub const FLAG_PARAM: i32 = 4;
pub const FLAG_LOSS: i32 = 8;
pub const FLAG_COMPUTE: i32 = 16;
pub const KNOWN_FLAGS: i32 = FLAG_INPUT | FLAG_OUTPUT | FLAG_PARAM | FLAG_LOSS | FLAG_COMPUTE;

pub const UNKNOWN_BATCH_SIZE: c_int = -1;

pub const MAX_SOURCES: usize = 10;

pub const PREC_F32: i32 = 10;
pub const PREC_BF16: i32 = 15;
pub const PREC_F16: i32 = 20;
pub const PREC_Q8: i32 = 30;
pub const PREC_Q4: i32 = 40;
pub const HINT_SRC0_IS_HADAMARD: i32 = 1;

#[repr(C)]
pub struct Tensor {
    pub r#type: u32,
    pub buffer: *mut Buffer,
    pub ne: [i64; 4],
    pub nb: [usize; 4],
    pub op: u32,
    pub op_params: [i32; 16],
    pub flags: i32,
    pub src: [*mut Tensor; MAX_SOURCES],
    pub view_src: *mut Tensor,
    pub view_offs: usize,
    pub data: *mut c_void,
    pub name: [u8; 64],
    pub extra: *mut c_void,
    pub padding: [u8; 8],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct HashSet {
    pub size: usize,
    pub used: *mut u32,
    pub keys: *mut *mut Tensor,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Graph {
    pub size: c_int,
    pub n_nodes: c_int,
    pub n_leafs: c_int,
    pub nodes: *mut *mut Tensor,
    pub grads: *mut *mut Tensor,
    pub grad_accs: *mut *mut Tensor,
    pub leafs: *mut *mut Tensor,
    pub use_counts: *mut i32,
    pub visited_hash_set: HashSet,
    pub order: c_int,
    /// The oldest hosts' graphs end before this.
    pub uid: u64,
}

#[repr(C)]
pub struct TypeTraits {
    pub type_name: *const c_char,
    pub blck_size: i64,
    pub blck_size_interleave: i64,
    pub type_size: usize,
    pub is_quantized: bool,
    pub to_float: Option<unsafe extern "C" fn(*const c_void, *mut f32, i64)>,
    pub from_float_ref: *const c_void,
}

#[repr(C)]
pub struct Event {
    pub device: *mut Device,
    pub context: *mut c_void,
}

#[repr(C)]
pub struct DeviceCaps {
    pub r#async: bool,
    pub host_buffer: bool,
    pub buffer_from_host_ptr: bool,
    pub events: bool,
    /// Padding on hosts that predate it.
    pub mmap_support: bool,
}

#[repr(C)]
pub struct DeviceProps {
    pub name: *const c_char,
    pub description: *const c_char,
    pub memory_free: usize,
    pub memory_total: usize,
    pub r#type: c_int,
    pub device_id: *const c_char,
    pub caps: DeviceCaps,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct OptimizeParams {
    pub add_alloc_dep: unsafe extern "C" fn(*mut c_void, *mut Tensor, *mut Tensor),
    pub user_data: *mut c_void,
}
