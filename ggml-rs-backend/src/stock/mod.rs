//! ggml's own backend for the same card, which computes the nodes that we leave to it.

mod companion;
mod device;
mod settings;

use std::env;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use ggml_rs_ffi::{AllocationDeps, ForeignBackend, Graph, Node, raw};
use ggml_rs_kernels_common::Event;

pub use self::companion::load_companion;
pub use self::device::{StockDevice, find, may_synchronise};
pub use self::settings::StockSettings;
use crate::error::Error;
use crate::lock;

/// A second stream on our card, with kernels of its own.
pub trait Delegate: Send {
    /// Whether it computes `node`.
    fn supports(&self, node: Node<'_>) -> bool;

    /// Whether it may wait for its stream or capture it while it computes `node`. Either aborts in
    /// a recording.
    fn may_synchronise(&self, node: Node<'_>) -> bool;

    /// Lets it prepare `graph` for its fusions.
    fn optimize(&mut self, graph: &Graph<'_>, deps: &AllocationDeps) -> Result<(), Error>;

    /// The bytes of its pool that the nodes in `range` will need, where the host can ask that.
    ///
    /// # Safety
    /// It supports the nodes.
    unsafe fn measure(&mut self, _graph: &Graph<'_>, _range: Range<usize>) -> u64 {
        0
    }

    /// Forgets the nodes that it has measured.
    fn end_measuring(&mut self) {}

    /// Queues the nodes in `range` behind what `start` stands for, then makes `end` stand for them.
    /// With no range it gets the whole graph, and may record that itself.
    ///
    /// # Safety
    /// It supports the nodes, their memory is this card's, and the events are this vendor's.
    unsafe fn compute(
        &mut self,
        graph: &Graph<'_>,
        range: Option<Range<usize>>,
        start: &dyn Event,
        end: &dyn Event,
    ) -> Result<(), Error>;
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

/// The stock backends of one card that no backend of ours is using.
///
/// Freeing one waits for the whole card, which would spoil a recording on another thread. So they
/// are kept, each with its pool of memory, until the card's last backend of ours is freed.
#[derive(Default)]
pub struct Idle {
    backends: Vec<ForeignBackend>,
    users: usize,
}

/// One stock backend, taken from the idle ones or created when it is first needed.
pub struct Stock {
    device: &'static StockDevice,
    idle: &'static Mutex<Idle>,
    backend: Option<ForeignBackend>,
    /// Another, since one that has measured cannot compute.
    measurer: Option<ForeignBackend>,
}

impl Stock {
    pub fn new(device: &'static StockDevice, idle: &'static Mutex<Idle>) -> Self {
        lock(idle).users += 1;
        Self { device, idle, backend: None, measurer: None }
    }

    fn backend(&mut self) -> Result<&mut ForeignBackend, Error> {
        if self.backend.is_none() {
            let idle = lock(self.idle).backends.pop();
            self.backend = idle.or_else(|| self.device.foreign.open());
        }
        self.backend.as_mut().ok_or(Error::NoStockBackend)
    }
}

impl Delegate for Stock {
    fn supports(&self, node: Node<'_>) -> bool {
        self.device.foreign.supports(node)
    }

    fn may_synchronise(&self, node: Node<'_>) -> bool {
        self.device.captures_at_once || may_synchronise(node, self.device.has_mmq)
    }

    unsafe fn measure(&mut self, graph: &Graph<'_>, range: Range<usize>) -> u64 {
        self.measurer = self.measurer.take().or_else(|| self.device.foreign.open());
        // SAFETY: the caller's promise, and this backend only measures.
        let bytes = self.measurer.as_mut().and_then(|it| unsafe { it.measure(graph, range) });
        bytes.unwrap_or(0) as u64
    }

    fn end_measuring(&mut self) {
        self.measurer = None;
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
        range: Option<Range<usize>>,
        start: &dyn Event,
        end: &dyn Event,
    ) -> Result<(), Error> {
        let backend = self.backend()?;
        // SAFETY: the caller vouches for the nodes, and a vendor's event handle is the context of
        // its stock backend's events.
        let status = unsafe {
            backend.follow(start.handle());
            let status = match range {
                Some(range) => backend.compute(graph, range),
                None => backend.compute_whole(graph),
            };
            backend.signal(end.handle());
            status
        };
        if status == raw::STATUS_SUCCESS { Ok(()) } else { Err(Error::Foreign("stock", status)) }
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        let mut idle = lock(self.idle);
        idle.backends.extend(self.backend.take());
        idle.users -= 1;
        if idle.users == 0 {
            idle.backends.clear();
        }
    }
}
