//! One launch for the matmuls of one token, and for the norm that makes their input.

use ggml_rs_core::{Caps, Evidence, Refusal};

use super::plan::{fixed_choice, gather};
use crate::matmul::part::Member;
use crate::matmul::stationary::StationaryPlan;
use crate::matmul::{Choice, Matmul, MatmulPlan, default_stationary};

/// A launch, and the indices of its matmuls.
pub type StationaryLaunch = (Vec<usize>, StationaryPlan);

/// As few launches as the matmuls' formats allow. A matmul that would be left to `matvec` joins
/// too, unless a rule asks for that kernel.
pub(super) fn plan(
    matmuls: &[Matmul],
    plans: &[MatmulPlan],
    caps: &Caps,
) -> Result<Vec<StationaryLaunch>, Refusal> {
    gather(matmuls.len(), |indices| {
        let own_plans = indices.iter().map(|&index| &plans[index]);
        let mut warps = 1;
        for plan in own_plans.clone() {
            warps = warps.max(match plan.choice {
                Choice::Stationary(choice) => choice.warps,
                Choice::MatVec(choice) if plan.evidence != Evidence::Forced => choice.warps,
                _ => return Err(Refusal::Unsupported("a kernel that cannot be joined")),
            });
        }
        // One that was left to `matvec` has no parameters to keep.
        let of_kernel = |choice| match choice {
            Choice::Stationary(choice) => Some(Some(choice)),
            _ => Some(None),
        };
        let fixed = fixed_choice(own_plans, of_kernel)?.flatten();
        let members: Vec<Member<'_>> =
            indices.iter().map(|&index| (&matmuls[index], &plans[index].shape)).collect();
        let shapes = Vec::from_iter(members.iter().map(|member| *member.1));
        let choice = fixed
            .or_else(|| default_stationary(&shapes, warps, caps))
            .ok_or(Refusal::Unsupported("matmuls that no kernel joins"))?;
        Ok((indices.to_vec(), choice.plan(&members, caps)?))
    })
}
