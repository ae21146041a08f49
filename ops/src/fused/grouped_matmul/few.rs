//! One launch on RDNA for the matmuls of a few tokens, and for the norm that makes their input.

use ggml_rs_core::{Caps, Evidence, Refusal};

use crate::matmul::few::FewPlan;
use crate::matmul::{Choice, MatmulPlan, default_few};

/// A launch, and the indices of its matmuls.
pub type FewLaunch = (Vec<usize>, FewPlan);

/// A rule's parameters stand. Otherwise a launch of several takes the default for all its rows.
pub(super) fn plan(
    plans: &[MatmulPlan],
    has_norm: bool,
    caps: &Caps,
) -> Result<Vec<FewLaunch>, Refusal> {
    super::plan::gather(plans.len(), |indices| {
        let mut fixed = None;
        for plan in indices.iter().map(|&index| &plans[index]) {
            let Choice::Few(choice) = plan.choice else {
                return Err(Refusal::Unsupported("matmuls of different kinds"));
            };
            if (plan.evidence == Evidence::Forced || indices.len() == 1)
                && fixed.replace(choice).is_some_and(|earlier| earlier != choice)
            {
                return Err(Refusal::Unsupported("forced parameters that differ"));
            }
        }
        let shapes = Vec::from_iter(indices.iter().map(|&index| plans[index].shape));
        let choice = fixed.unwrap_or_else(|| default_few(&shapes, caps));
        Ok((indices.to_vec(), choice.plan(&shapes, has_norm, caps)?))
    })
}
