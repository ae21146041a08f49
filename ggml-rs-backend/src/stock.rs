//! ggml's own backend for the same card, which computes the nodes that we leave to it.

use std::env;
use std::ffi::CString;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use ggml_rs_dispatch::Format;
use ggml_rs_ffi::{AllocationDeps, ForeignBackend, ForeignDevice, Graph, Host, Node, OpKind, raw};
use ggml_rs_kernels_common::Event;

use crate::error::Error;
use crate::lock;

/// The most tokens for which stock's MUL_MAT_ID takes its vector kernel in every quantized format
/// on every card: the least value of `get_mmvq_mmid_max_batch` in ggml.
const EXPERT_VECTOR_TOKENS: i64 = 4;

/// A second stream on our card, with kernels of its own.
pub trait Delegate: Send {
    /// Whether it computes `node`.
    fn supports(&self, node: Node<'_>) -> bool;

    /// Lets it prepare `graph` for its fusions.
    fn optimize(&mut self, graph: &Graph<'_>, deps: &AllocationDeps) -> Result<(), Error>;

    /// Queues the nodes in `range` behind what `start` stands for, then makes `end` stand for them.
    ///
    /// # Safety
    /// It supports the nodes, their memory is this card's, and the events are this vendor's.
    unsafe fn compute(
        &mut self,
        graph: &Graph<'_>,
        range: Range<usize>,
        start: &dyn Event,
        end: &dyn Event,
    ) -> Result<(), Error>;
}

/// Finds the device at `pci_address` in the registry called `name`.
pub fn find(
    host: &'static Host,
    name: &str,
    pci_address: &str,
    index: usize,
) -> Option<ForeignDevice> {
    let mut devices = host.foreign_devices(&CString::new(name).ok()?);
    // Asking a device for its address creates a context there, so try the likely one first.
    devices.sort_by_key(|device| device.index() != index);
    // Older hosts pass the driver's upper-case digits on.
    devices.into_iter().find(|it| it.id().is_some_and(|id| id.eq_ignore_ascii_case(pci_address)))
}

/// Whether stock may wait for its stream while it computes `node`, which aborts in a recording.
/// MUL_MAT_ID is the only such op: its general path sorts the expert ids on the CPU.
pub fn may_synchronise(node: Node<'_>) -> bool {
    let is_f32 = |node: Node<'_>| node.describe().is_ok_and(|tensor| tensor.format == Format::F32);
    node.kind() == OpKind::MulMatId
        && !(node.source(0).is_some_and(Node::is_quantized)
            && node.source(1).is_some_and(is_f32)
            && is_f32(node)
            && node.shape()[2] <= EXPERT_VECTOR_TOKENS)
}

/// Whether stock would spread the graph over several streams, in regions that slices would cut.
static FORKS_STREAMS: LazyLock<bool> = LazyLock::new(|| {
    let setting = env::var("GGML_CUDA_GRAPH_OPT").unwrap_or_default();
    let forks = !matches!(setting.trim(), "" | "0");
    if forks {
        tracing::warn!("GGML_CUDA_GRAPH_OPT is set, so delegated nodes run without stock's tuning");
    }
    forks
});

/// One stock backend, taken from the idle ones or created when it is first needed.
///
/// It is never freed. A new one would bring a new stream, and each new pair of streams that wait for
/// each other slows the whole process. Freeing also waits for the whole card, which would spoil a
/// recording on another thread.
pub struct Stock {
    device: &'static ForeignDevice,
    idle: &'static Mutex<Vec<ForeignBackend>>,
    backend: Option<ForeignBackend>,
}

impl Stock {
    pub fn new(device: &'static ForeignDevice, idle: &'static Mutex<Vec<ForeignBackend>>) -> Self {
        Self { device, idle, backend: None }
    }

    fn backend(&mut self) -> Result<&mut ForeignBackend, Error> {
        if self.backend.is_none() {
            let idle = lock(self.idle).pop();
            self.backend = idle.or_else(|| self.device.open());
        }
        self.backend.as_mut().ok_or(Error::NoStockBackend)
    }
}

impl Delegate for Stock {
    fn supports(&self, node: Node<'_>) -> bool {
        self.device.supports(node)
    }

    fn optimize(&mut self, graph: &Graph<'_>, deps: &AllocationDeps) -> Result<(), Error> {
        if !*FORKS_STREAMS {
            self.backend()?.optimize(graph, deps);
        }
        Ok(())
    }

    unsafe fn compute(
        &mut self,
        graph: &Graph<'_>,
        range: Range<usize>,
        start: &dyn Event,
        end: &dyn Event,
    ) -> Result<(), Error> {
        let backend = self.backend()?;
        // SAFETY: the caller vouches for the nodes, and a vendor's event handle is the context of
        // its stock backend's events.
        let status = unsafe {
            backend.follow(start.handle());
            let status = backend.compute(graph, range);
            backend.signal(end.handle());
            status
        };
        if status == raw::STATUS_SUCCESS { Ok(()) } else { Err(Error::Stock(status)) }
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        lock(self.idle).extend(self.backend.take());
    }
}
