//! ggml's copy arguments as commands, for both the synchronous and the asynchronous calls, and what
//! becomes of their destinations when they fail.

use std::ffi::c_void;
use std::iter;
use std::ops::Range;

use ggml_rs_ffi::{Node, raw};
use ggml_rs_kernels_common::{Command, Transfer};

use super::batch;
use super::gpu::gpus;
use crate::card::Card;
use crate::error::{self, Error};
use crate::peers;

/// Transfers or fills.
pub(super) struct Job {
    what: &'static str,
    commands: Vec<Command>,
    /// Whether later graphs may rely on what it writes, as they do not on a compute buffer.
    lasts: bool,
}

impl Job {
    /// A command that writes to `tensor`, or to no tensor in particular.
    pub fn new(what: &'static str, command: Command, tensor: Option<Node<'_>>) -> Self {
        let lasts = tensor.is_none_or(|tensor| tensor.usage() != Some(raw::USAGE_COMPUTE));
        Self { what, commands: vec![command], lasts }
    }

    /// Many copies of one run each, all of one `kind`, in any order. Each comes with its tensor, as a
    /// strided copy must stay within one allocation.
    pub fn batch(kind: fn(Transfer) -> Command, pieces: &[(Node<'_>, Transfer)]) -> Self {
        let by_tensor = pieces.chunk_by(|a, b| a.0 == b.0);
        let joined = by_tensor.flat_map(|pieces| batch::join(pieces.iter().map(|piece| piece.1)));
        let commands = joined.map(kind).collect();
        Self { what: "copying parts of tensors", commands, lasts: true }
    }

    /// Has `submit` run or queue it, for a call that cannot report a failure.
    ///
    /// # Safety
    /// The memory that it reaches is valid.
    pub unsafe fn run(self, card: &Card, submit: impl FnOnce(&[Command]) -> Result<(), Error>) {
        let to_host = matches!(self.commands.first(), Some(Command::Download(_)));
        let runs = self.commands.iter().flat_map(written_runs);
        card.attempt_or_defer(self.what, || {
            let result = error::contain(|| submit(&self.commands)).flatten();
            match result {
                Ok(()) if to_host => {}
                Ok(()) => card.failures.mend(runs),
                // NaN or -1, in place of older results that would pass for these.
                // SAFETY: the caller vouches for the host's memory.
                Err(_) if to_host => runs.for_each(|run| unsafe {
                    (run.start as *mut u8).write_bytes(0xFF, (run.end - run.start) as usize);
                }),
                Err(_) if self.lasts => card.failures.spoil(runs),
                Err(_) => {}
            }
            result
        });
    }
}

fn written_runs(command: &Command) -> impl Iterator<Item = Range<u64>> + Clone + use<> {
    let target = match *command {
        Command::Download(transfer) | Command::Upload(transfer) | Command::Copy(transfer) => {
            transfer
        }
        Command::Fill { address, bytes, .. } => Transfer::flat(0, address, bytes),
        Command::Launch(_) => unreachable!("no job is a launch"),
    };
    let starts =
        (0..target.runs).map(move |run| target.destination + run * target.destination_stride);
    starts.map(move |start| start..start + target.bytes)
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
    let transfer = between_cards(source, destination)?;
    Some(Job::new("copying a tensor", Command::Copy(transfer), Some(destination)))
}

/// The bytes of such a copy.
pub(super) fn between_cards(source: Node<'_>, destination: Node<'_>) -> Option<Transfer> {
    let card = |node: Node<'_>| {
        gpus().iter().find(|gpu| node.buffer_type() == Some(gpu.buffer_type.0)).map(|gpu| &gpu.card)
    };
    let transfer = Transfer::flat(source.address(), destination.address(), source.bytes() as u64);
    let (from, to) = (card(source)?, card(destination)?);
    // The copy runs on the other card, which knows nothing of this one's mailbox.
    let read = iter::once(transfer.source..transfer.source + transfer.bytes);
    from.attempt_or_defer("writing a tensor", || from.mailbox.settle(from, read));
    peers::can_copy(from, to).then_some(transfer)
}
