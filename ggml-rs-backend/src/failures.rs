//! Failures in calls that ggml gives no way to report, kept until a compute can report them.
//!
//! Failing once is not always enough. llama.cpp ignores the status of its warm-up, and weights that
//! never arrived stay wrong. So memory that missed a write also fails every graph that uses it.

use std::ops::Range;
use std::sync::Mutex;

use ggml_rs_ffi::{Graph, Node};

use crate::error::Error;
use crate::lock;

/// Those of one card.
#[derive(Default)]
pub struct Failures(Mutex<State>);

#[derive(Default)]
struct State {
    count: u64,
    /// How many of them some compute has reported.
    reported: u64,
    /// The addresses that missed a write.
    spoiled: Vec<Range<u64>>,
}

/// How many of a card's failures one backend has reported. Each reports all, since a buffer's calls
/// do not say whose work they serve.
pub struct Seen(u64);

impl Failures {
    /// Makes the next compute of every backend fail.
    pub fn note(&self) {
        lock(&self.0).count += 1;
    }

    /// Makes every compute that uses `addresses` fail, until they are mended.
    pub fn spoil(&self, addresses: impl IntoIterator<Item = Range<u64>>) {
        lock(&self.0).spoiled.extend(addresses);
    }

    /// Notes that `addresses` were overwritten or freed.
    pub fn mend(&self, addresses: impl Iterator<Item = Range<u64>> + Clone) {
        let is_mended = |spoiled: &Range<u64>| {
            addresses.clone().any(|new| new.start <= spoiled.start && spoiled.end <= new.end)
        };
        lock(&self.0).spoiled.retain(|spoiled| !is_mended(spoiled));
    }

    /// Where a new backend starts.
    pub fn seen_so_far(&self) -> Seen {
        Seen(lock(&self.0).reported)
    }

    /// Whether the backend that has `seen` may compute `graph`.
    pub fn check(&self, seen: &mut Seen, graph: &Graph<'_>) -> Result<(), Error> {
        let mut state = lock(&self.0);
        if seen.0 != state.count {
            (seen.0, state.reported) = (state.count, state.count);
            return Err(Error::Earlier);
        }
        if state.spoiled.is_empty() {
            return Ok(());
        }
        let is_spoiled = |node: &Node<'_>| {
            let (start, end) = (node.address(), node.address() + node.bytes() as u64);
            state.spoiled.iter().any(|spoiled| spoiled.start < end && start < spoiled.end)
        };
        let mut operands = (0..graph.len()).flat_map(|index| graph.node(index).sources());
        operands.find(is_spoiled).map_or(Ok(()), |node| Err(Error::Spoiled(node.name().into())))
    }
}
