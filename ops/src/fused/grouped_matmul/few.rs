//! One launch on RDNA for the matmuls of a few tokens, and for the norm that makes their input.

use ggml_rs_core::{Caps, Refusal};

use super::plan::{fixed_choice, gather};
use crate::matmul::few::FewPlan;
use crate::matmul::{Choice, MatmulPlan, default_few};

/// A launch, and the indices of its matmuls.
pub type FewLaunch = (Vec<usize>, FewPlan);

/// As few launches as the matmuls' formats allow.
pub(super) fn plan(
    plans: &[MatmulPlan],
    has_norm: bool,
    caps: &Caps,
) -> Result<Vec<FewLaunch>, Refusal> {
    gather(plans.len(), |indices| {
        let fixed =
            fixed_choice(indices.iter().map(|&index| &plans[index]), |choice| match choice {
                Choice::Few(choice) => Some(choice),
                _ => None,
            })?;
        let shapes = Vec::from_iter(indices.iter().map(|&index| plans[index].shape));
        let choice = fixed.unwrap_or_else(|| default_few(&shapes, caps));
        Ok((indices.to_vec(), choice.plan(&shapes, has_norm, caps)?))
    })
}
