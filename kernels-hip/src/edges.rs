//! Takes the edges that others imply out of a captured graph.
//!
//! A stream that waits for an event still depends on its own last node. So each hand-off between
//! our stream and stock's leaves a shortcut, and newer ROCm cuts a graph up wherever it branches.
//!
//! ```text
//! ours --> stock's --> ours
//!    `-------------------^
//! ```

use std::collections::{HashMap, HashSet};
use std::ptr;

use ggml_rs_kernels_common::Error;

use crate::api::{Api, Handle};
use crate::runtime::call;

/// # Safety
/// `graph` is live.
pub(crate) unsafe fn prune(api: &Api, graph: Handle) -> Result<(), Error> {
    let mut count = 0;
    // SAFETY: with no lists the runtime only counts.
    unsafe { call!(api, hipGraphGetEdges(graph, ptr::null_mut(), ptr::null_mut(), &mut count)) }?;
    if count == 0 {
        return Ok(());
    }
    let (mut from, mut to) = (vec![Handle::default(); count], vec![Handle::default(); count]);
    // SAFETY: each list has room for `count` nodes.
    unsafe { call!(api, hipGraphGetEdges(graph, from.as_mut_ptr(), to.as_mut_ptr(), &mut count)) }?;
    let edges: Vec<_> = from.iter().zip(&to).map(|(from, to)| (from.0, to.0)).collect();
    let (from, to): (Vec<_>, Vec<_>) =
        shortcuts(&edges).into_iter().map(|(from, to)| (Handle(from), Handle(to))).unzip();
    if from.is_empty() {
        return Ok(());
    }
    tracing::debug!("pruned {} of a recording's {count} edges", from.len());
    // SAFETY: these are edges of the graph, and the lists are equally long.
    unsafe { call!(api, hipGraphRemoveDependencies(graph, from.as_ptr(), to.as_ptr(), from.len())) }
}

/// The edges beside which there is a longer path.
fn shortcuts(edges: &[(usize, usize)]) -> Vec<(usize, usize)> {
    let mut parents: HashMap<_, Vec<_>> = HashMap::new();
    edges.iter().for_each(|&(from, to)| parents.entry(to).or_default().push(from));
    let parents = |node| parents.get(&node).into_iter().flatten().copied();
    let has_detour = |&(from, to): &(usize, usize)| {
        let mut open: Vec<_> = parents(to).filter(|&parent| parent != from).collect();
        let mut seen = HashSet::new();
        while let Some(node) = open.pop() {
            if parents(node).any(|parent| parent == from) {
                return true;
            }
            open.extend(parents(node).filter(|&parent| seen.insert(parent)));
        }
        false
    };
    edges.iter().copied().filter(has_detour).collect()
}

#[cfg(test)]
mod tests {
    use super::shortcuts;

    #[test]
    fn hand_offs_become_a_chain_and_real_branches_stay() {
        let chain = [(1, 2), (2, 3), (3, 4), (1, 4), (4, 5), (3, 5), (5, 6), (4, 6)];
        assert_eq!(shortcuts(&chain), [(1, 4), (3, 5), (4, 6)]);
        assert_eq!(shortcuts(&[(1, 2), (1, 3), (2, 4), (3, 4)]), []);
    }
}
