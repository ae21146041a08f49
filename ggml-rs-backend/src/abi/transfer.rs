//! ggml's copy arguments as commands, for both the synchronous and the asynchronous calls, and what
//! becomes of their destinations when they fail.

use std::ffi::c_void;

use ggml_rs_ffi::{Node, raw};
use ggml_rs_kernels_common::{Command, Transfer};

use super::gpu::gpus;
use crate::card::Card;
use crate::error::{self, Error};
use crate::peers;

/// A transfer or a fill.
pub(super) struct Job {
    what: &'static str,
    command: Command,
    /// Whether later graphs may rely on what it writes, as they do not on a compute buffer.
    lasts: bool,
}

impl Job {
    /// A command that writes to `tensor`, or to no tensor in particular.
    pub fn new(what: &'static str, command: Command, tensor: Option<Node<'_>>) -> Self {
        let lasts = tensor.is_none_or(|tensor| tensor.usage() != Some(raw::USAGE_COMPUTE));
        Self { what, command, lasts }
    }

    /// Has `submit` run or queue it, for a call that cannot report a failure.
    ///
    /// # Safety
    /// The memory that it reaches is valid.
    pub unsafe fn run(self, card: &Card, submit: impl FnOnce(Command) -> Result<(), Error>) {
        let (to_host, target) = match self.command {
            Command::Download(transfer) => (true, transfer),
            Command::Upload(transfer) | Command::Copy(transfer) => (false, transfer),
            Command::Fill { address, bytes, .. } => (false, Transfer::flat(0, address, bytes)),
            Command::Launch(_) => unreachable!("no job is a launch"),
        };
        let run = |index| {
            let start = target.destination + index * target.destination_stride;
            start..start + target.bytes
        };
        let runs = (0..target.runs).map(run);
        card.attempt_or_defer(self.what, || {
            let result = error::contain(|| submit(self.command)).flatten();
            match result {
                Ok(()) if to_host => {}
                Ok(()) => card.failures.mend(runs),
                // NaN or -1, in place of older results that would pass for these.
                // SAFETY: the caller vouches for the host's memory.
                Err(_) if to_host => runs.for_each(|run| unsafe {
                    (run.start as *mut u8).write_bytes(0xFF, target.bytes as usize);
                }),
                Err(_) if self.lasts => card.failures.spoil(runs),
                Err(_) => {}
            }
            result
        });
    }
}

/// Evenly spaced runs of bytes in a tensor and in host memory.
pub(super) struct Runs {
    pub offset: usize,
    pub bytes: usize,
    pub count: usize,
    pub tensor_stride: usize,
    pub host_stride: usize,
}

impl Runs {
    pub fn upload(&self, tensor: Node<'_>, data: *const c_void) -> Job {
        let transfer = self.transfer((data as u64, self.host_stride), self.tensor_end(tensor));
        Job::new("writing a tensor", Command::Upload(transfer), Some(tensor))
    }

    pub fn download(&self, tensor: Node<'_>, data: *mut c_void) -> Job {
        let transfer = self.transfer(self.tensor_end(tensor), (data as u64, self.host_stride));
        Job::new("reading a tensor", Command::Download(transfer), None)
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

/// A copy between tensors of one layout, if both are on our devices and those can do it.
pub(super) fn copy(source: Node<'_>, destination: Node<'_>) -> Option<Job> {
    let card = |node: Node<'_>| {
        gpus().iter().find(|gpu| node.buffer_type() == Some(gpu.buffer_type.0)).map(|gpu| &gpu.card)
    };
    let transfer = Transfer::flat(source.address(), destination.address(), source.bytes() as u64);
    let job = || Job::new("copying a tensor", Command::Copy(transfer), Some(destination));
    peers::can_copy(card(source)?, card(destination)?).then(job)
}
