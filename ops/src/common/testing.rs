//! What the families' tests share.

use ggml_rs_core::{Architecture, Caps, Format, Geometry, Refusal, Tensor};

use crate::{Op, Plan};

pub fn matrix(format: Format, columns: u64, rows: u64) -> Tensor {
    Tensor::packed(format, [columns, rows, 1, 1], 0)
}

/// The plan on an H100, whose kernels must be ones that a build compiles.
pub fn planned(op: impl Op) -> Result<Plan, Refusal> {
    let all = crate::catalogue(Caps::H100.architecture);
    op.plan(&Caps::H100).inspect(|plan| assert!(plan.kernels().iter().all(|it| all.contains(it))))
}

/// Checks that every launch of `op` fits every card.
pub fn assert_fits(op: &dyn Op) {
    for caps in Architecture::RELEASED.map(Caps::typical) {
        for (kernel, Geometry { blocks, threads, .. }) in op.plan(&caps).unwrap().launches {
            let fits = threads <= kernel.max_threads.min(caps.max_threads);
            assert!(
                blocks > 0 && fits && threads.is_multiple_of(caps.warp_size),
                "{kernel}, {threads}"
            );
        }
    }
}

/// Columns and rows, from few to very many.
pub fn sizes() -> impl Iterator<Item = (u64, u64)> {
    [1, 3, 64, 513, 4096, 1 << 20]
        .into_iter()
        .flat_map(|columns| [1, 3, 60].map(|rows| (columns, rows)))
}
