//! All that the rest of the plugin knows of a family of ops.

use ggml_rs_core::{Architecture, Kernel, Refusal};
use ggml_rs_ffi::{AllocationDeps, Fields, Graph};

use crate::Op;
use crate::fusion::{Deferred, Fused, Joined, Work};

/// The refusal of an op that a family does not have.
pub const NO_KERNEL: Refusal = Refusal::Unsupported("no kernel");

/// The ops that share a folder.
#[allow(clippy::type_complexity, reason = "each signature is named by its field")]
pub struct Family {
    /// The folder's name.
    pub name: &'static str,
    /// A node as one of its ops, or else [`NO_KERNEL`].
    pub read: fn(&Fields<'_>) -> Result<Box<dyn Op>, Refusal>,
    /// Every kernel that its plans for an architecture can name.
    pub kernels: fn(Architecture) -> Vec<Kernel>,
    /// The fusions of nodes that start at an index, the better first. None need be safe.
    pub fuse: for<'a> fn(&Graph<'a>, usize) -> Vec<Fused<'a>>,
    /// Before allocation, asks that the operands of such a fusion outlast it. If there is one, it
    /// gives the index after it. It may look only at wiring, which is the same at every batch size.
    pub keep: fn(&Graph<'_>, usize, &AllocationDeps) -> Option<usize>,
    /// One op for the first of some planned ops and others among them. It need not be safe.
    pub join: fn(&Graph<'_>, &[Work]) -> Option<Joined>,
    /// One op for the node at an index and later ones that are not its neighbours. It need not be
    /// safe, and is tried once all nodes have been planned.
    pub defer: for<'a> fn(&Graph<'a>, usize) -> Option<Deferred<'a>>,
    /// The same for the first of some planned ops and others among them.
    pub absorb: for<'a> fn(&Graph<'a>, &[Work]) -> Option<Deferred<'a>>,
}

impl Family {
    /// One with nothing in it, to fill in.
    pub(crate) const fn named(name: &'static str) -> Self {
        Self {
            name,
            read: |_| Err(NO_KERNEL),
            kernels: |_| Vec::new(),
            fuse: |_, _| Vec::new(),
            keep: |_, _, _| None,
            join: |_, _| None,
            defer: |_, _| None,
            absorb: |_, _| None,
        }
    }
}
