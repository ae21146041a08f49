//! One launch for the matmuls of a few tokens, and for the norm that makes their input.

use ggml_rs_core::{Caps, Refusal};

use super::plan::{fixed_choice, gather};
use crate::matmul::part::Member;
use crate::matmul::skinny::SkinnyPlan;
use crate::matmul::{Choice, Matmul, MatmulPlan, default_skinny};

/// A launch, and the indices of its matmuls.
pub type SkinnyLaunch = (Vec<usize>, SkinnyPlan);

/// As few launches as the matmuls' formats allow.
pub(super) fn plan(
    matmuls: &[Matmul],
    plans: &[MatmulPlan],
    caps: &Caps,
) -> Result<Vec<SkinnyLaunch>, Refusal> {
    gather(matmuls.len(), |indices| {
        let members: Vec<Member<'_>> =
            indices.iter().map(|&index| (&matmuls[index], &plans[index].shape)).collect();
        let fixed =
            fixed_choice(indices.iter().map(|&index| &plans[index]), |choice| match choice {
                Choice::Skinny(choice) => Some(choice),
                _ => None,
            })?;
        let shapes = Vec::from_iter(members.iter().map(|member| *member.1));
        let choice = fixed
            .or_else(|| default_skinny(&shapes, caps))
            .ok_or(Refusal::Unsupported("matmuls that no kernel joins"))?;
        Ok((indices.to_vec(), choice.plan(&members, caps)?))
    })
}
