//! ```text
//! conv = SSM_CONV [ADD] [SILU]
//! scan = [GET_ROWS ...] (GATED_DELTA_NET | SSM_SCAN | RWKV_WKV6 | ...) [CPY]
//! ```
//!
//! llama.cpp gathers each sequence's state from its cache, and copies the new one back. A scan writes
//! straight to the cache; and with one sequence it reads there too, so its state crosses the bus
//! twice and not six times.

use ggml_rs_core::Tensor;
use ggml_rs_ffi::{Fields, Graph, Node};

use crate::Op;
use crate::copy::GetRows;
use crate::elementwise::{Function, function};
use crate::fusion::{Chain, Fused, Joined, Work, single};
use crate::recurrent::{CausalConv, Scan};

/// The ops that llama.cpp puts between the gather and its scan are fewer than this.
const MOST_OPS_BETWEEN: usize = 32;

pub(super) fn fuse<'a>(graph: &Graph<'a>, first: usize) -> Vec<Fused<'a>> {
    let mut found = Vec::new();
    conv(graph, first, &mut found);
    found.extend(scan_into_cache(graph, first));
    found
}

fn own<T: Op + Clone>(node: Node<'_>) -> Option<T> {
    Fields::read(node, super::read::read).ok()?.downcast().cloned()
}

fn conv<'a>(graph: &Graph<'a>, first: usize, found: &mut Vec<Fused<'a>>) -> Option<()> {
    let mut chain = Chain::before(graph, first);
    let mut op: CausalConv = chain.take(own)?;
    let (shape, mut operands) = (op.output.shape, Vec::from_iter(chain.tip().sources()));
    let output = |chain: &Chain<'_>| single(chain.tip()).filter(|output| output.shape == shape);
    if let Some(bias) = chain.take_term("ADD") {
        op.bias = Some(single(bias).filter(|bias| bias.shape == [shape[0], 1, 1, 1])?);
        op.output = output(&chain)?;
        operands.push(bias);
        found.push(chain.fuse(op.clone(), &operands, None));
    }
    let sum = chain.tip();
    chain.take(|node| {
        function(node).filter(|&it| it == Function::Silu && node.source(0) == Some(sum))
    })?;
    found.push(chain.fuse(
        CausalConv { has_silu: true, output: output(&chain)?, ..op },
        &operands,
        None,
    ));
    Some(())
}

fn scan_into_cache<'a>(graph: &Graph<'a>, first: usize) -> Option<Fused<'a>> {
    let mut chain = Chain::before(graph, first);
    let op: Scan = chain.take(own)?;
    let node = chain.tip();
    chain.skip_empty();
    let source =
        chain.take(|copy| copy.source(0).filter(|it| copy.op() == "CPY" && it.root() == node))?;
    let (copied, cache) = (single(source)?, single(chain.tip())?);
    if !copied.is_packed() || copied.extent() != op.snapshots.extent() {
        return None;
    }
    let snapshots = as_rows(cache, op.snapshots.shape)?;
    let operands: Vec<_> = node.sources().collect();
    let fused = chain.fuse(Scan { snapshots, ..op }, &operands, Some(node));
    Some(Fused { skipped_part: Some(copied), ..fused })
}

/// `tensor` in a shape with the same elements in the same order, if that needs no copy.
fn as_rows(tensor: Tensor, shape: [u64; 4]) -> Option<Tensor> {
    if tensor.shape == shape {
        return Some(tensor);
    }
    tensor.is_packed().then(|| tensor.reshaped(shape))
}

pub(super) fn join(_: &Graph<'_>, run: &[Work]) -> Option<Joined> {
    let GetRows { table, indices, output } = run[0].op.downcast()?;
    if output.rows() != 1 || table.format != output.format || table.planes() != 1 {
        return None;
    }
    let scans = run.iter().take(MOST_OPS_BETWEEN).map(|work| work.op.downcast::<Scan>());
    let (at, scan) = scans.enumerate().find_map(|(at, scan)| Some((at, scan?)))?;
    // The gathered row is never written, so it must serve as nothing but the state.
    let mut others =
        scan.vectors.iter().chain([&scan.values]).chain(&scan.gates).chain(&scan.rates);
    let fits =
        scan.slots.is_none() && scan.initial == *output && !others.any(|it| it.overlaps(output));
    fits.then(|| Joined {
        taken: vec![0, at],
        leading: 1,
        readers: Some(vec![run[at].members[0]]),
        op: Box::new(Scan { initial: *table, slots: Some(*indices), ..scan.clone() }),
    })
}
