//! One launch for the matmuls of one token, and for the norm that makes their input.

use ggml_rs_core::{Caps, Evidence, Refusal};

use super::plan::gather;
use crate::common::checks::require;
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
        let (mut fixed, mut warps) = (None, 1);
        for plan in indices.iter().map(|&index| &plans[index]) {
            let is_forced = plan.evidence == Evidence::Forced;
            match plan.choice {
                Choice::Stationary(choice) if is_forced || indices.len() == 1 => {
                    let agrees = fixed.replace(choice).is_none_or(|earlier| earlier == choice);
                    require(agrees, "forced parameters that differ")?;
                }
                Choice::Stationary(choice) => warps = warps.max(choice.warps),
                Choice::MatVec(choice) if !is_forced => warps = warps.max(choice.warps),
                _ => return Err(Refusal::Unsupported("a kernel that cannot be joined")),
            }
        }
        let members: Vec<Member<'_>> =
            indices.iter().map(|&index| (&matmuls[index], &plans[index].shape)).collect();
        let shapes = Vec::from_iter(members.iter().map(|member| *member.1));
        let choice = fixed
            .or_else(|| default_stationary(&shapes, warps, caps))
            .ok_or(Refusal::Unsupported("matmuls that no kernel joins"))?;
        Ok((indices.to_vec(), choice.plan(&members, caps)?))
    })
}
