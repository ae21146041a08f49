//! Matmuls that share their input, and the norm that makes it.
//!
//! Each matmul is planned as it would be alone, so profiles and overrides hold here too. Then the
//! matmuls of a few tokens share a launch, and a batch's share the conversion of their activations.
//! Only defaults give way to a kernel that can share, or to a plan that runs them side by side.

use std::fmt;

use ggml_rs_core::{Caps, Evidence, Geometry, Kernel, Refusal};

use super::few::{self, FewLaunch};
use super::side_by_side;
use super::skinny::{self, SkinnyLaunch};
use super::stationary::{self, StationaryLaunch};
use crate::common::checks::require;
use crate::common::items::float_width;
use crate::fused::grouped_matmul::GroupedMatmul;
use crate::matmul::tensor_core::{TensorCorePlan, normed};
use crate::matmul::{Choice, MatmulPlan, Method, default_in_company, plan_choice};

/// How [`GroupedMatmul`] will be computed.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupedPlan {
    /// What each matmul would do alone.
    pub matmuls: Vec<MatmulPlan>,
    /// What they do together.
    pub sharing: Sharing,
}

/// What the matmuls of a [`GroupedPlan`] share.
#[derive(Clone, Debug, PartialEq)]
pub enum Sharing {
    /// These launches replace theirs.
    Stationary(Vec<StationaryLaunch>),
    /// So do these.
    Skinny(Vec<SkinnyLaunch>),
    /// And these.
    Few(Vec<FewLaunch>),
    /// These replace their methods, in order.
    Conversion(Vec<TensorCorePlan>),
}

/// `products` has a plan for each of those in `op`.
///
/// # Errors
/// If they have nothing to share.
pub fn plan(
    op: &GroupedMatmul,
    mut matmuls: Vec<MatmulPlan>,
    caps: &Caps,
) -> Result<GroupedPlan, Refusal> {
    let first = op.matmuls.first().ok_or(Refusal::Unsupported("no matmuls"))?;
    let input = &first.input;
    require(
        op.matmuls.iter().all(|p| p.input == *input && p.routes.is_none() && !p.overwrites_input),
        "matmuls that are routed, or do not share their input",
    )?;
    let mut rows = [input].into_iter().chain(op.norm.iter().map(|norm| &norm.weight.tensor));
    require(
        rows.all(|row| float_width(&[row]) > 1),
        "an input or a norm's weights that are not F32 vectors",
    )?;
    require(
        op.norm.is_none_or(|norm| norm.weight.tensor.shape == [input.shape[0], 1, 1, 1]),
        "a norm's weights that are not one row",
    )?;

    for (op, plan) in op.matmuls.iter().zip(&mut matmuls) {
        let shared = default_in_company(plan, caps).map(|choice| plan_choice(op, caps, choice));
        if let Some(Ok(shared)) = shared {
            *plan = shared;
        }
    }
    let sharing = match matmuls[0].method {
        Method::TensorCore(_) => Sharing::Conversion(share_conversion(op, &matmuls, caps)?),
        Method::Skinny(_) => Sharing::Skinny(skinny::plan(&op.matmuls, &matmuls, caps)?),
        Method::Few(_) => Sharing::Few(few::plan(&matmuls, op.norm.is_some(), caps)?),
        _ => Sharing::Stationary(stationary::plan(&op.matmuls, &matmuls, caps)?),
    };
    let apart: usize = matmuls.iter().map(|plan| plan.kernels().len()).sum();
    let plan = GroupedPlan { matmuls, sharing };
    let has_heads = op.hadamard.is_some() || !op.heads.is_empty();
    let takes_heads = match &plan.sharing {
        Sharing::Stationary(_) => true,
        Sharing::Skinny(all) => op.hadamard.is_none() && all.iter().all(|it| it.1.takes_heads),
        Sharing::Few(_) | Sharing::Conversion(_) => false,
    };
    require(!has_heads || takes_heads, "a kernel that cannot finish heads")?;
    require(has_heads || op.norm.is_some() || plan.launches().len() < apart, "nothing to share")?;
    Ok(plan)
}

/// Puts each of `count` matmuls in the first launch that can take it too.
pub(super) fn gather<Launch>(
    count: usize,
    launch: impl Fn(&[usize]) -> Result<Launch, Refusal>,
) -> Result<Vec<Launch>, Refusal> {
    let mut groups: Vec<(Vec<usize>, Launch)> = Vec::new();
    for index in 0..count {
        let grown = groups.iter().enumerate().find_map(|(at, (members, _))| {
            let members = [&members[..], &[index]].concat();
            launch(&members).ok().map(|launch| (at, (members, launch)))
        });
        match grown {
            Some((at, group)) => groups[at] = group,
            None => groups.push((vec![index], launch(&[index])?)),
        }
    }
    Ok(groups.into_iter().map(|(_, launch)| launch).collect())
}

/// The parameters that a launch of `members` must keep: a rule's, or those of its only matmul.
/// Otherwise it takes the default for all its rows, since none of them was timed with so few SMs.
/// `of_kernel` gives a choice's parameters, if it is of the launch's kernel.
pub(super) fn fixed_choice<'a, Parameters: Copy + PartialEq>(
    members: impl ExactSizeIterator<Item = &'a MatmulPlan>,
    of_kernel: impl Fn(Choice) -> Option<Parameters>,
) -> Result<Option<Parameters>, Refusal> {
    let (is_alone, mut fixed) = (members.len() == 1, None);
    for plan in members {
        let choice =
            of_kernel(plan.choice).ok_or(Refusal::Unsupported("matmuls of different kinds"))?;
        if plan.evidence == Evidence::Forced || is_alone {
            let agrees = fixed.replace(choice).is_none_or(|earlier| earlier == choice);
            require(agrees, "forced parameters that differ")?;
        }
    }
    Ok(fixed)
}

/// A matmul converts the activations unless the one before has left them as it needs them.
fn share_conversion(
    op: &GroupedMatmul,
    matmuls: &[MatmulPlan],
    caps: &Caps,
) -> Result<Vec<TensorCorePlan>, Refusal> {
    let own = |matmul: &MatmulPlan| match &matmul.method {
        Method::TensorCore(plan) => Ok(plan.clone()),
        _ => Err(Refusal::Unsupported("matmuls of different kinds")),
    };
    let methods = side_by_side::plan(&op.matmuls, matmuls, caps)
        .map_or_else(|| matmuls.iter().map(own).collect(), Ok)?;
    let mut previous: Option<&TensorCorePlan> = None;
    let mut shared = Vec::new();
    for plan in &methods {
        let is_ready = previous.replace(plan).is_some_and(|earlier| earlier.leaves_input_of(plan));
        let convert = plan.convert.clone().filter(|_| !is_ready);
        let convert = if op.norm.is_some() { convert.map(normed) } else { convert };
        require(convert.iter().all(|kernel| !caps.spills(kernel)), "a kernel that spills")?;
        let mut plan = plan.clone();
        plan.convert = convert;
        shared.push(plan);
    }
    Ok(shared)
}

impl GroupedPlan {
    /// Bytes of scratch memory that the launches need.
    pub fn scratch_bytes(&self) -> u64 {
        match &self.sharing {
            Sharing::Skinny(launches) => {
                launches.iter().map(|it| it.1.layout.scratch_bytes()).max()
            }
            Sharing::Conversion(plans) => plans.iter().map(|plan| plan.scratch.total).max(),
            _ => self.matmuls.iter().map(MatmulPlan::scratch_bytes).max(),
        }
        .unwrap_or(0)
    }

    /// Its kernels in order, each with its largest launch.
    pub fn launches(&self) -> Vec<(Kernel, Geometry)> {
        match &self.sharing {
            Sharing::Stationary(launches) => {
                launches.iter().map(|(_, plan)| (plan.kernel.clone(), plan.geometry)).collect()
            }
            Sharing::Skinny(launches) => {
                let launches = launches.iter().flat_map(|(_, plan)| plan.launches());
                launches.map(|(kernel, geometry)| (kernel.clone(), geometry)).collect()
            }
            Sharing::Few(launches) => {
                launches.iter().map(|(_, plan)| (plan.kernel.clone(), plan.geometry)).collect()
            }
            Sharing::Conversion(plans) => {
                let launches = plans.iter().flat_map(TensorCorePlan::launches);
                launches.map(|(kernel, geometry)| (kernel.clone(), geometry)).collect()
            }
        }
    }
}

impl fmt::Display for GroupedPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (kernel, _) in self.launches() {
            write!(f, "{kernel} ")?;
        }
        write!(f, "for {} matmuls", self.matmuls.len())
    }
}
