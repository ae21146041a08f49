//! Whether a fusion leaves every value that anything reads as it would have been.
//!
//! The allocator takes a node's operands to be dead once that node has run, and may put a later
//! result on them. A fused op reads them later than that, so it says how it reads each.

use ggml_rs_core::Tensor;
use ggml_rs_ffi::{Graph, Node};

use crate::Op;
use crate::fusion::{Deferred, Fused, Joined, Work};

/// When a kernel reads an operand, which says where its results may lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// At any time, so no result may overlap it.
    Throughout,
    /// Each element just before the same thread writes that element, so a result may be this very
    /// tensor.
    InPlace,
    /// Before anything is written, so results may lie anywhere on it.
    Upfront,
}

/// The memory that an op uses.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    reads: Vec<(Tensor, Reading)>,
    writes: Vec<Tensor>,
}

impl Footprint {
    /// Adds a result.
    #[must_use]
    pub fn writing(mut self, tensor: Tensor) -> Self {
        self.writes.push(tensor);
        self
    }

    /// Adds operands.
    #[must_use]
    pub fn reading(mut self, how: Reading, tensors: impl IntoIterator<Item = Tensor>) -> Self {
        self.reads.extend(tensors.into_iter().map(|tensor| (tensor, how)));
        self
    }

    /// Adds all that `other` uses.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.reads.extend(other.reads);
        self.writes.extend(other.writes);
        self
    }

    /// That of one op which runs this one to its end, and then `later`. Each is right as it is, so
    /// this is inconsistent only if their results overlap.
    #[must_use]
    pub fn then(self, later: Self) -> Self {
        let mut both = self.and(later);
        both.reads.iter_mut().for_each(|(_, how)| *how = Reading::Upfront);
        both
    }

    /// Whether the op's own results spoil nothing of its own.
    fn is_consistent(&self) -> bool {
        let written = self.writes.iter().map(|&tensor| (tensor, Reading::InPlace));
        self.reads
            .iter()
            .copied()
            .chain(written)
            .all(|(tensor, how)| how == Reading::Upfront || self.leaves(&tensor, how))
    }

    fn leaves(&self, tensor: &Tensor, how: Reading) -> bool {
        let is_own = |result| how == Reading::InPlace && result == tensor;
        self.writes.iter().all(|result| is_own(result) || !result.overlaps(tensor))
    }

    fn spoils(&self, other: &Self) -> bool {
        let mut used = other.reads.iter().map(|(tensor, _)| tensor).chain(&other.writes);
        !used.all(|tensor| self.leaves(tensor, Reading::Throughout))
    }
}

/// Whether two ops may run in either order, or at once.
pub fn are_independent(a: &dyn Op, b: &dyn Op) -> bool {
    a.footprint().zip(b.footprint()).is_some_and(|(a, b)| !a.spoils(&b) && !b.spoils(&a))
}

/// Whether `fused` may stand for its members.
pub fn is_safe(graph: &Graph<'_>, fused: &Fused<'_>) -> bool {
    let Fused { members, written, skipped_part, operands, ops, .. } = fused;
    let Some(footprints) = ops.iter().map(|op| op.footprint()).collect::<Option<Vec<_>>>() else {
        return false;
    };
    // What one op leaves for the next, that one reads in place. It must find all else untouched.
    let follows =
        |pair: &[Footprint]| pair[1].reads.iter().all(|(it, how)| pair[0].leaves(it, *how));
    let is_among = |indices: &[usize], tensor: Node<'_>| {
        indices.iter().any(|&index| [tensor, tensor.root()].contains(&graph.node(index)))
    };
    let skipped: Vec<_> =
        members.iter().copied().filter(|index| !written.contains(index)).collect();
    // Views of the skipped results vanish with them.
    let inside: Vec<_> = (members[0]..=members[members.len() - 1])
        .filter(|index| members.contains(index) || is_among(&skipped, graph.node(*index)))
        .collect();
    footprints.iter().all(Footprint::is_consistent)
        && footprints.windows(2).all(follows)
        && !operands.iter().any(|&operand| is_among(members, operand))
        && (skipped.is_empty() || graph.can_fuse(&inside, written))
        && skipped_part.is_none_or(|part| is_read_only_by(graph, members[0], &part, members))
}

/// Whether `joined` may stand for the works that it takes from `run`.
pub fn is_safe_to_join(graph: &Graph<'_>, run: &[Work], joined: &Joined) -> bool {
    let Joined { taken, leading, readers, op } = joined;
    let last = taken[taken.len() - 1];
    // Each is put off past the works that stay, and runs beside those that are taken.
    let may_move = |(rank, &own): (usize, &usize)| {
        let mut later = (own + 1..=last).filter(|at| rank >= *leading || !taken.contains(at));
        later.all(|at| are_independent(&*run[own].op, &*run[at].op))
    };
    let made = run[0].members[run[0].members.len() - 1];
    let is_unread = |readers: &Vec<usize>| {
        graph.node(made).describe().is_ok_and(|all| is_read_only_by(graph, made, &all, readers))
    };
    op.footprint().is_some_and(|footprint| footprint.is_consistent())
        && taken.iter().enumerate().all(may_move)
        && readers.as_ref().is_none_or(is_unread)
}

/// The positions in `run`, from 0, of the works that `deferred` may stand for, if it is safe.
pub fn works_replaced(
    graph: &Graph<'_>,
    run: &[Work],
    deferred: &Deferred<'_>,
) -> Option<Vec<usize>> {
    let Deferred { members, written, operands, op } = deferred;
    let is_taken = |work: &Work| work.members.iter().all(|index| members.contains(index));
    let last = run.iter().position(|work| work.members.contains(&members[members.len() - 1]))?;
    let taken: Vec<_> = (0..=last).filter(|&at| is_taken(&run[at])).collect();
    let is_covered = |index: &usize| taken.iter().any(|&at| run[at].members.contains(index));
    if taken.len() < 2 || taken[0] != 0 || !members.iter().all(is_covered) {
        return None;
    }

    let is_made = |node: Node<'_>| members.iter().any(|&index| graph.node(index) == node.root());
    // What the members so far would have read and written by now, as the works that stay go by.
    let mut due = Footprint::default();
    for work in &run[..=last] {
        let mut own = Footprint::default();
        for &index in &work.members {
            let node = graph.node(index);
            for source in node.sources().filter(|&source| !(is_taken(work) && is_made(source))) {
                own = own.reading(Reading::Throughout, [source.describe().ok()?]);
            }
            if !is_taken(work) || written.contains(&index) {
                own = own.writing(node.describe().ok()?);
            }
        }
        if is_taken(work) {
            due = due.and(own);
        } else if own.spoils(&due) || due.spoils(&own) {
            return None;
        }
    }
    // A member that works in place on another's result is among the views of that.
    let is_unread = |&index: &usize| {
        let node = graph.node(index);
        node.root() != node
            && is_made(node)
            && written.iter().all(|&at| graph.node(at).root() != node.root())
            || node.describe().is_ok_and(|all| is_read_only_by(graph, index, &all, members))
    };
    let is_safe = op.footprint()?.is_consistent()
        && !operands.iter().any(|&operand| is_made(operand))
        && members.iter().filter(|index| !written.contains(index)).all(is_unread);
    is_safe.then_some(taken)
}

/// Whether nothing but the nodes at `readers` ever reads `part` of the result of node `index`, be it
/// through views.
fn is_read_only_by(graph: &Graph<'_>, index: usize, part: &Tensor, readers: &[usize]) -> bool {
    let made = graph.node(index);
    if made.root() != made || !graph.is_private(made) {
        return false;
    }
    // Uses in another part of the graph are never met, and so remain.
    // A cast names itself as its destination.
    let mut remaining = graph.uses(made) - made.sources().filter(|&it| it == made).count() as i32;
    for at in index + 1..graph.len() {
        let node = graph.node(at);
        let is_view = node.root() == made;
        for source in node.sources().filter(|source| source.root() == made) {
            let meets_part = !source.describe().is_ok_and(|source| !source.overlaps(part));
            if meets_part && !node.is_passive() && !readers.contains(&at) {
                return false;
            }
            remaining -= 1;
        }
        if is_view && !graph.is_private(node) {
            return false;
        }
        remaining += if is_view { graph.uses(node) } else { 0 };
        if remaining == 0 {
            return true;
        }
    }
    false
}
