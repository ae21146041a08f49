//! ```text
//! conv = SSM_CONV [ADD] [SILU]
//! scan = [GET_ROWS ...] (GATED_DELTA_NET | SSM_SCAN | RWKV_WKV6 | ...) [CPY]
//! ```
//!
//! llama.cpp gathers each sequence's state from its cache, and copies the new one back. A scan writes
//! straight to the cache; and with one sequence it reads there too, so its state crosses the bus
//! twice and not six times.

use ggml_rs_core::{Format, Tensor};
use ggml_rs_ffi::{Fields, Graph};

use crate::copy::GetRows;
use crate::elementwise::{Function, function};
use crate::fusion::{Chain, Fused, Joined, Work, op_of, single};
use crate::recurrent::{CausalConv, Scan};

/// The ops that llama.cpp puts between the gather and its scan are fewer than this.
const MOST_OPS_BETWEEN: usize = 32;

pub(super) fn fuse<'a>(graph: &Graph<'a>, first: usize) -> Vec<Fused<'a>> {
    let mut found = Vec::new();
    // Every node comes here, and `op_of` would ask every family about it.
    if Fields::read(graph.node(first), super::read::read).is_err() {
        return found;
    }
    conv(graph, first, &mut found);
    found.extend(scan_into_cache(graph, first));
    found
}

fn conv<'a>(graph: &Graph<'a>, first: usize, found: &mut Vec<Fused<'a>>) -> Option<()> {
    let mut chain = Chain::before(graph, first);
    let mut op: CausalConv = chain.take(op_of)?;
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
    let op: Scan = chain.take(op_of)?;
    let node = chain.tip();
    chain.skip_empty();
    let source =
        chain.take(|copy| copy.source(0).filter(|it| copy.op() == "CPY" && it.root() == node))?;
    let (copied, cache) = (single(source)?, single(chain.tip())?);
    let operands: Vec<_> = node.sources().collect();
    let fused = chain.fuse(op.storing(&copied, cache)?, &operands, Some(node));
    Some(Fused { skipped_part: Some(copied), ..fused })
}

impl Scan {
    /// The same with its snapshots in `cache`, if `copied` is all of them, and is copied there.
    pub(crate) fn storing(self, copied: &Tensor, cache: Tensor) -> Option<Self> {
        let shape = self.snapshots.shape;
        let is_whole = copied.is_packed() && copied.extent() == self.snapshots.extent();
        let snapshots = if cache.shape == shape { cache } else { cache.reshaped(shape) };
        let fits = cache.format == Format::F32 && (cache.shape == shape || cache.is_packed());
        (is_whole && fits).then_some(Self { snapshots, ..self })
    }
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
