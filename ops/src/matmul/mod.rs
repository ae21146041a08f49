//! MUL_MAT and MUL_MAT_ID, with what their kernels can do after the sum.
//!
//! | Kernel | Takes | Activations become | Method |
//! |---|---|---|---|
//! | `matvec_stationary` | Quantized weights and one token. By default on Ampere and later, and wherever a norm or other matmuls share the launch | 8 bits, with a scale per 32 | Integer dot products. Each lane keeps its activations in registers while the rows stream past, and it is one launch |
//! | `matvec` | Quantized weights and up to 4 tokens, or a few routed tokens | 8 bits, with a scale per 32 | Integer dot products. Each block quantizes the activations itself, so it is one launch. `matvec_routed` is its form for experts |
//! | `matmul_skinny` | Quantized weights and 2 to 32 tokens, on Ampere and later; up to 16 in the rare formats, or off Hopper | FP16, with a scale per 1024 | `mma.sync`. Blocks split k, convert their slice themselves, and the last of them adds up the sums, or `sum_slices` if they are many |
//! | `matmul_few` | Quantized weights and 2 to 16 tokens, or a few for each expert, on RDNA | 8 bits, with a scale per 32 | Integer dot products, or integer WMMA on RDNA 4. A block's warps split k and it quantizes the activations itself, so it is one launch |
//! | `matvec_float` | Floating-point weights and one token | F32 | |
//! | `matmul_thin` | Up to 512 rows of F32 weights, as routers have, and a batch, on Ampere and later | TF32 | Both operands go straight from memory to `mma.sync`, and the last block of a tile adds up its splits, so it is one launch |
//! | `matmul_wgmma` | More than 8 tokens, on Hopper | FP16, with a scale per token; with BF16 or F32 weights, BF16 or TF32 | TMA fetches weights, which are dequantized in registers and feed `wgmma` |
//! | `matmul_stream` | Quantized experts with up to about 100 tokens each, on Hopper | FP16, with a scale per token | The same, but a warpgroup of producers loads on from one tile into the next, and a tile's padding is not multiplied |
//! | `matmul_mma` | Other matmuls of up to 8 tokens on Hopper, and on other NVIDIA cards the batches that `matmul_imma` leaves | The same | The same, with `cp.async` and `mma.sync` |
//! | `matmul_imma` | Quantized weights and batches, on sm_75 to sm_89 and sm_120 | 8 bits, with a scale per 256 if the weights' blocks are that long, else per 32 | Integer tensor cores, with weights that are expanded to bytes in shared memory |
//! | `matmul_matrix` | Batches on AMD cards with WMMA or MFMA | As for `matmul_wgmma` | Weights go from global memory straight to registers |
//! | `matmul_iwmma` | On RDNA 3 and 4, common formats with blocks of 256, if a profile says so | As for `matmul_imma` | Integer WMMA |
//! | `matmul_dot4` | Quantized weights and batches, on GPUs with no matrix instructions | 8 bits, with a scale per 32 | Integer dot products, on tiles as in `matmul_matrix`. Intel's form, `matmul_dot4_lean`, needs fewer registers |
//! | `matmul_tiled` | The rest: unaligned floating-point rows, precision hints, and F32 weights where there is no TF32 | F32 | Plain arithmetic, 19 TFLOP/s on an H100 |
//!
//! A matmul of any kernel from `matmul_wgmma` to `matmul_dot4` is two to four launches: `sort_routes` gathers
//! each expert's tokens on the device, `convert_activations` or a `quantize_` kernel converts
//! them, the matmul runs, and `sum_splits` adds up rows that were cut to fill the card. Scratch
//! memory is at most 256 MiB; more tokens than it holds run in passes.
//!
//! Every kernel ends in one epilogue: scale and bias, then a squared RELU or the gate, then an addend. A
//! fused SWIGLU is the same kernel with a gate row and an up row in place of two neighbouring rows.
//!
//! On Hopper a kernel starts while its predecessor ends, and fetches a model's weights during that
//! time. TMA needs an even number of rows that start at multiples of 16 bytes, as most
//! models' do. `matmul_stream` can describe nearly any others, and refuses the rest; in the other kernels they
//! come by `cp.async`, up to 15% more slowly.

pub mod args;
mod candidates;
pub(crate) mod cases;
mod defaults;
pub mod few;
mod fusion;
mod head_target;
pub mod head_target_args;
mod launch;
pub mod matvec;
mod op;
mod outer;
pub mod part;
pub mod part_args;
mod pattern;
mod plan;
mod row_maps;
mod shape;
pub mod skinny;
pub mod stationary;
pub mod tensor_core;
#[cfg(test)]
pub(crate) mod tests;
mod text;
pub mod thin;
pub mod tiled;

use ggml_rs_core::{Caps, Reason, Refusal};

use crate::fusion::hazard::{Footprint, Reading};
use crate::{Family, Op, Plan};

pub use self::candidates::candidates;
pub(crate) use self::defaults::few::choose as default_few;
pub(crate) use self::defaults::nvidia::in_company as default_in_company;
pub(crate) use self::defaults::skinny::choose as default_skinny;
pub(crate) use self::defaults::stationary::choose as default_stationary;
pub(crate) use self::defaults::wgmma as default_wgmma;
pub(crate) use self::fusion::last_fused;
pub(crate) use self::launch::{matmul_args, tensor_core as lower_tensor_core};
pub use self::op::*;
pub use self::outer::OuterProduct;
pub use self::plan::*;
pub use self::shape::Shape;
pub use self::text::PartialChoice;

pub(crate) const FAMILY: Family = Family {
    read: |fields| match fields.node().op() {
        "OUT_PROD" => Ok(Box::new(OuterProduct::read(fields)?)),
        _ => Ok(Box::new(op::read(fields)?)),
    },
    kernels,
    fuse: fusion::fuse,
    keep: fusion::keep,
    ..Family::named("matmul")
};

impl Op for Matmul {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(plan(self, caps)?.bind(self))
    }

    fn footprint(&self) -> Option<Footprint> {
        // Every field is named, so that a new operand cannot be forgotten here.
        let Self {
            weights,
            input,
            output,
            routes,
            affine,
            addend,
            overwrites_input,
            squares_relu: _,
            gate: _,
            precision: _,
            sums_in_f32: _,
            constant_weights: _,
            hadamard: _,
        } = self;
        let linears = [(weights, affine)].into_iter().chain(self.gate_matmul());
        let tables =
            linears.flat_map(|(weights, affine)| [Some(*weights), affine.scale, affine.bias]);
        // The plan then copies the input first, if its kernels need that.
        let how = if *overwrites_input { Reading::Upfront } else { Reading::Throughout };
        let footprint = Footprint::default()
            .writing(*output)
            .reading(how, [*input])
            .reading(Reading::Throughout, tables.flatten().chain(*routes));
        Some(footprint.reading(Reading::InPlace, addend.iter().chain(self.gate_values()).copied()))
    }

    fn candidates(&self, caps: &Caps) -> Vec<Plan> {
        candidates(self, caps).into_iter().map(|plan| plan.bind(self)).collect()
    }
}

impl MatmulPlan {
    /// The plan in the shape that all families share. It was made for `op`.
    pub fn bind(self, op: &Matmul) -> Plan {
        let launches = self.launches().into_iter().map(|(kernel, size)| (kernel.clone(), size));
        let (launches, op) = (launches.collect(), op.clone());
        Plan {
            scratch_bytes: self.scratch_bytes(),
            standing: self.standing,
            reason: Reason::of(self.evidence, self.standing),
            evidence: Some(self.evidence),
            choice: Some(self.choice),
            hides_launches: self.shape.tokens >= 256,
            ..Plan::new(launches, move |scratch, commands| {
                launch::lower(&op, &self, scratch, commands);
            })
        }
    }
}
