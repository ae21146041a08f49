//! Plans for matmuls.
//!
//! A [`Choice`] names a kernel and its parameters. [`plan_choice`] checks one against a matmul and
//! a device and derives the launches; `defaults` picks the one that [`plan`](crate::plan) uses.

use std::fmt;

use ggml_rs_core::{
    Architecture, Caps, Evidence, Format, Geometry, Kernel, Refusal, SCRATCH_LIMIT, Standing,
};

use super::few::{self, Few, FewPlan};
use super::matvec::{self, FloatMatVec, MatVec, MatVecPlan};
use super::skinny::{self, Skinny, SkinnyPlan};
use super::stationary::{self, Stationary, StationaryPlan};
use super::tensor_core::{self, TensorCore, TensorCorePlan};
use super::thin::{self, Thin, ThinPlan};
use super::tiled::{self, TiledPlan};
use super::{Shape, defaults};
use crate::common::checks::require;
use crate::matmul::Matmul;

/// Whether a format holds the bulk of many published models. Each kernel instance takes a second or
/// two to compile, so only these formats get every size of tile.
pub(crate) fn is_common(format: Format) -> bool {
    use Format::{BF16, F16, IQ4_XS, MXFP4, Q4_0, Q4_K, Q5_0, Q5_K, Q6_K, Q8_0};
    // Q5_0 takes the place of Q4_K in rows that are no multiple of 256.
    matches!(format, Q4_0 | Q5_0 | Q8_0 | Q4_K | Q5_K | Q6_K | IQ4_XS | MXFP4 | F16 | BF16)
}

/// A kernel and its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// Quantized weights and a few tokens.
    MatVec(MatVec),
    /// Quantized weights and one token.
    Stationary(Stationary),
    /// Floating-point weights and a few tokens.
    FloatMatVec(FloatMatVec),
    /// Quantized weights and a few tokens, on tensor cores.
    Skinny(Skinny),
    /// The same on RDNA.
    Few(Few),
    /// Few rows of F32 weights, and many tokens.
    Thin(Thin),
    /// Many tokens on tensor cores.
    TensorCore(TensorCore),
    /// Anything, slowly.
    Tiled,
}

/// The launches of a [`Choice`].
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, clippy::large_enum_variant)]
pub enum Method {
    MatVec(MatVecPlan),
    Stationary(StationaryPlan),
    Skinny(SkinnyPlan),
    Few(FewPlan),
    Thin(ThinPlan),
    TensorCore(TensorCorePlan),
    Tiled(TiledPlan),
}

/// How a matmul will be computed.
#[derive(Clone, Debug, PartialEq)]
pub struct MatmulPlan {
    /// The matmul's sizes.
    pub shape: Shape,
    /// What was chosen.
    pub choice: Choice,
    /// What that launches.
    pub method: Method,
    /// If not 0, the input is first copied to this much scratch, as the output will overwrite it.
    /// The method's own scratch follows.
    pub stash_bytes: u64,
    /// Where the choice comes from.
    pub evidence: Evidence,
    /// Who should run the matmul when the stock backend could too.
    pub standing: Standing,
}

impl MatmulPlan {
    /// Bytes of scratch memory that the launches need.
    pub fn scratch_bytes(&self) -> u64 {
        match &self.method {
            Method::TensorCore(plan) => self.stash_bytes + plan.scratch.total,
            Method::Skinny(plan) => self.stash_bytes + plan.layout.scratch_bytes(),
            Method::Thin(plan) => self.stash_bytes + plan.scratch_bytes,
            Method::MatVec(_) | Method::Stationary(_) | Method::Few(_) | Method::Tiled(_) => {
                self.stash_bytes
            }
        }
    }

    /// The kernels that it launches.
    pub fn kernels(&self) -> Vec<&Kernel> {
        self.launches().into_iter().map(|(kernel, _)| kernel).collect()
    }

    /// The same, each with its largest launch.
    pub(crate) fn launches(&self) -> Vec<(&Kernel, Geometry)> {
        match &self.method {
            Method::MatVec(plan) => vec![(&plan.kernel, plan.geometry)],
            Method::Stationary(plan) => vec![(&plan.kernel, plan.geometry)],
            Method::Skinny(plan) => plan.launches().collect(),
            Method::Few(plan) => vec![(&plan.kernel, plan.geometry)],
            Method::Thin(plan) => vec![(&plan.kernel, plan.geometry)],
            Method::Tiled(plan) => vec![(&plan.kernel, plan.geometry)],
            Method::TensorCore(plan) => plan.launches(),
        }
    }
}

impl fmt::Display for MatmulPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for kernel in self.kernels() {
            write!(f, "{kernel} ")?;
        }
        write!(f, "with {} ({})", self.choice, self.evidence)
    }
}

/// The default plan.
///
/// # Errors
/// If no kernel computes the op rightly on such a card.
pub fn plan(op: &Matmul, caps: &Caps) -> Result<MatmulPlan, Refusal> {
    let shape = Shape::of(op)?;
    let tuned =
        defaults::choices(&shape, caps).find_map(|choice| plan_shape(op, shape, caps, choice).ok());
    let mut plan = tuned.map_or_else(|| plan_shape(op, shape, caps, Choice::Tiled), Ok)?;
    (plan.evidence, plan.standing) = defaults::rate(op, &plan, caps);
    Ok(plan)
}

/// The default choices for `shape`, and then those for other numbers of tokens.
pub fn defaults_near(shape: Shape, caps: &Caps) -> impl Iterator<Item = Choice> {
    let with = move |tokens: u32| match shape.experts {
        Some(experts) => Shape { planes: tokens.saturating_mul(experts), ..shape },
        None => Shape { tokens, ..shape },
    };
    let shapes = [shape].into_iter().chain([512, 32, 8, 4, 1].map(with));
    shapes.flat_map(|shape| defaults::choices(&shape, caps).collect::<Vec<_>>())
}

/// Plans a matmul with a given choice, to test or time it.
///
/// # Errors
/// A [`Refusal`] if that choice cannot compute the matmul on such a device.
pub fn plan_choice(op: &Matmul, caps: &Caps, choice: Choice) -> Result<MatmulPlan, Refusal> {
    plan_shape(op, Shape::of(op)?, caps, choice)
}

pub(crate) fn plan_shape(
    op: &Matmul,
    shape: Shape,
    caps: &Caps,
    choice: Choice,
) -> Result<MatmulPlan, Refusal> {
    let method_within = |scratch| match choice {
        Choice::MatVec(choice) => choice.plan(op, &shape, caps).map(Method::MatVec),
        Choice::FloatMatVec(choice) => choice.plan(&shape, caps).map(Method::MatVec),
        Choice::Stationary(choice) => choice.plan(&[(op, &shape)], caps).map(Method::Stationary),
        Choice::Skinny(choice) => {
            let plan = choice.plan(&[(op, &shape)], caps)?;
            require(plan.layout.scratch_bytes() <= scratch, "sums that do not fit in scratch")?;
            Ok(Method::Skinny(plan))
        }
        Choice::Few(choice) => choice.plan(&[shape], false, caps).map(Method::Few),
        Choice::Thin(choice) => {
            let plan = choice.plan(op, &shape, caps)?;
            require(plan.scratch_bytes <= scratch, "sums that do not fit in scratch")?;
            Ok(Method::Thin(plan))
        }
        Choice::TensorCore(choice) => {
            choice.plan(op, &shape, caps, scratch).map(Method::TensorCore)
        }
        Choice::Tiled => tiled::plan(&shape).map(Method::Tiled),
    };
    let mut method = method_within(SCRATCH_LIMIT)?;
    let mut stash_bytes = 0;
    let reads_before_writing = matches!(&method, Method::TensorCore(plan) if plan.is_one_pass());
    if op.overwrites_input && !reads_before_writing {
        let extent = op.input.extent();
        stash_bytes = (extent.end - extent.start).next_multiple_of(256);
        require(stash_bytes < SCRATCH_LIMIT, "an output on top of an input too large to copy")?;
        method = method_within(SCRATCH_LIMIT - stash_bytes)?;
    }
    let (evidence, standing) = (Evidence::Guessed, Standing::Preferred);
    let plan = MatmulPlan { shape, choice, method, stash_bytes, evidence, standing };
    require(!plan.kernels().into_iter().any(|kernel| caps.spills(kernel)), "a kernel that spills")?;
    Ok(plan)
}

/// Every kernel that a plan for `architecture` can name.
pub fn kernels(architecture: Architecture) -> Vec<Kernel> {
    let tiles = tensor_core::kernels(architecture);
    let few = [skinny::kernels, few::kernels, thin::kernels]
        .map(|kernels| kernels(architecture))
        .concat();
    [matvec::kernels(architecture), stationary::kernels(architecture), few, tiles, tiled::kernels()]
        .concat()
}

/// A grid's size, or any other count that kernels hold in 31 bits.
pub(crate) fn count(value: u64) -> Result<u32, Refusal> {
    i32::try_from(value)
        .map(i32::cast_unsigned)
        .map_err(|_| Refusal::Unsupported("a size of 2^31 or more"))
}
