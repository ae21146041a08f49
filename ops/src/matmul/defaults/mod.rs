//! The choices that are made when nothing else is asked for.
//!
//! Each vendor has a file of rules. Only the H100's were timed, so on other cards the stock backend
//! keeps whatever it can compute.

mod amd;
mod direct;
pub(super) mod few;
mod imma;
mod intel;
mod matvec;
pub(super) mod nvidia;
pub(super) mod skinny;
pub(super) mod stationary;
mod tensor_core;
pub(super) mod thin;
pub(crate) mod wgmma;

use ggml_rs_core::{Architecture, Caps, Evidence, Standing};

use super::{Choice, MatmulPlan, Shape};
use crate::matmul::Matmul;

/// Choices from best to worst. The first that can compute the matmul is taken.
pub(super) fn choices<'a>(
    shape: &'a Shape,
    caps: &'a Caps,
) -> Box<dyn Iterator<Item = Choice> + 'a> {
    match caps.architecture {
        Architecture::Cuda(_) => Box::new(nvidia::choices(shape, caps)),
        Architecture::Hip(_) => Box::new(amd::choices(shape, caps).into_iter()),
        Architecture::Sycl(_) => Box::new(intel::choices(shape, caps).into_iter()),
    }
}

pub(super) fn rate(op: &Matmul, plan: &MatmulPlan, caps: &Caps) -> (Evidence, Standing) {
    match caps.architecture {
        Architecture::Cuda(_) => nvidia::rate(op, plan, caps),
        Architecture::Hip(_) => (amd::evidence(plan.choice, &plan.shape, caps), Standing::Fallback),
        Architecture::Sycl(_) => (Evidence::Guessed, Standing::Fallback),
    }
}
