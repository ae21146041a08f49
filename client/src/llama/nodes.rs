//! Counting the nodes that llama.cpp's scheduler has computed, on whatever device.

use std::cell::Cell;
use std::ffi::{CStr, c_void};

use crate::Host;
use crate::api::{Handle, TensorPtr};

/// The ops that only describe memory.
const PASSIVE: [&CStr; 5] = [c"NONE", c"VIEW", c"RESHAPE", c"PERMUTE", c"TRANSPOSE"];
/// A node without it is in a branch that this step does not take.
const FLAG_COMPUTE: i32 = 16;

/// The leading fields of `ggml_tensor`, which a plugin holds a host to before it serves it.
#[repr(C)]
struct Tensor {
    format: u32,
    buffer: Handle,
    shape: [i64; 4],
    strides: [usize; 4],
    op: u32,
    op_params: [i32; 16],
    flags: i32,
}

pub struct Counter {
    pub host: &'static Host,
    pub nodes: Cell<u64>,
}

/// A `cb_eval` whose user data is a [`Counter`]. It wants to see no result, so graphs stay whole.
pub unsafe extern "C" fn count(node: TensorPtr, _is_asking: bool, counter: *mut c_void) -> bool {
    // SAFETY: the scheduler passes a live tensor, and the user data that came with this function.
    let (tensor, counter) = unsafe { (&*node.cast::<Tensor>(), &*counter.cast::<Counter>()) };
    // SAFETY: the host gave the tensor its op, and has a static name for each.
    let op = unsafe { CStr::from_ptr((counter.host.api.ggml_op_name)(tensor.op)) };
    let is_wanted = tensor.flags & FLAG_COMPUTE != 0 && !tensor.shape.contains(&0);
    counter.nodes.update(|nodes| nodes + u64::from(is_wanted && !PASSIVE.contains(&op)));
    false
}
