//! ggml's copy arguments as commands, for both the synchronous and the asynchronous calls.

use std::ffi::c_void;

use ggml_rs_ffi::Node;
use ggml_rs_kernels_common::{Command, Transfer};

use super::registry::gpus;

/// Evenly spaced runs of bytes in a tensor and in host memory.
pub(super) struct Runs {
    pub offset: usize,
    pub bytes: usize,
    pub count: usize,
    pub tensor_stride: usize,
    pub host_stride: usize,
}

impl Runs {
    pub fn upload(&self, tensor: Node<'_>, data: *const c_void) -> Command {
        Command::Upload(self.transfer((data as u64, self.host_stride), self.tensor_end(tensor)))
    }

    pub fn download(&self, tensor: Node<'_>, data: *mut c_void) -> Command {
        Command::Download(self.transfer(self.tensor_end(tensor), (data as u64, self.host_stride)))
    }

    fn tensor_end(&self, tensor: Node<'_>) -> (u64, usize) {
        (tensor.address() + self.offset as u64, self.tensor_stride)
    }

    fn transfer(&self, source: (u64, usize), destination: (u64, usize)) -> Transfer {
        Transfer {
            source: source.0,
            destination: destination.0,
            bytes: self.bytes as u64,
            runs: self.count as u64,
            source_stride: source.1 as u64,
            destination_stride: destination.1 as u64,
        }
    }
}

/// A copy between tensors of one layout, if both are on our devices.
pub(super) fn copy(source: Node<'_>, destination: Node<'_>) -> Option<Command> {
    let is_ours =
        |node: Node<'_>| gpus().iter().any(|gpu| node.buffer_type() == Some(gpu.buffer_type.0));
    let transfer = Transfer::flat(source.address(), destination.address(), source.bytes() as u64);
    (is_ours(source) && is_ours(destination)).then_some(Command::Copy(transfer))
}
