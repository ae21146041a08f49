//! Whether every op still has a kernel when those that spill are left out. Builds ask this.

use ggml_rs_core::{Caps, FLOATS, QUANTIZED};
use ggml_rs_ops::common::Precision;
use ggml_rs_ops::matmul::{self, Choice, Matmul};
use ggml_rs_ops::{attention, catalogue};

use crate::{Key, Matrix, Routing};

/// What could be computed with `caps` if no kernel spilled, and now cannot; one line for each.
///
/// A layer's matmul that falls to the kernel of last resort counts too, as that is far slower than
/// any spill.
pub fn uncovered(caps: &Caps) -> Vec<String> {
    if caps.spilling.is_empty() {
        return Vec::new();
    }
    let matmuls = matmul::kernels(caps.architecture);
    // Only matmuls and attention have a second kernel to turn to.
    let sole = catalogue(caps.architecture)
        .into_iter()
        .filter(|k| caps.spills(k) && !matmuls.contains(k) && !attention::has_substitute(k));
    let mut gaps: Vec<_> =
        sole.map(|kernel| format!("{kernel} spills and has no substitute")).collect();

    let ideal = Caps { spilling: &[], ..caps.clone() };
    for op in samples() {
        let Ok(wanted) = matmul::plan(&op, &ideal) else { continue };
        let is_served = matmul::plan(&op, caps)
            .is_ok_and(|plan| plan.choice != Choice::Tiled || wanted.choice == Choice::Tiled);
        let spilling = wanted.kernels().into_iter().filter(|k| !is_served && caps.spills(k));
        gaps.extend(spilling.map(|kernel| format!("{kernel} spills and has no substitute")));
    }
    gaps.sort();
    gaps.dedup();
    gaps
}

/// A matmul for each format, precision and kind of batch, with and without experts.
fn samples() -> Vec<Matmul> {
    let mut ops = Vec::new();
    for &format in QUANTIZED.iter().chain(FLOATS) {
        for routing in [None, Some(Routing { used: 2, experts: 2 })] {
            let matrix = Matrix { depth: 4096, rows: 4096 };
            let key = Key { gated: false, routing, matrix, format };
            for precision in [Precision::Any, Precision::F16, Precision::BF16, Precision::F32] {
                ops.extend((0..=10).map(|shift| Matmul { precision, ..key.at(1 << shift) }));
            }
        }
    }
    ops
}
