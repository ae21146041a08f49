//! One launch for up to four matmuls of one token, and for the norm that makes their input.

use std::slice;

use ggml_rs_core::{
    Architecture, Caps, Evidence, Feature, Format, Geometry, Kernel, QUANTIZED, Refusal,
};

use crate::common::checks::require;
use crate::matmul::matvec::{MAX_THREADS, MatVec, MatVecPlan};
use crate::matmul::{Affine, Choice, Matmul, MatmulPlan, is_common};

/// The matmuls that one launch can take: queries, keys, values and a gate, or the projections
/// of a recurrent layer.
pub const MOST_PARTS: usize = 4;

/// The deepest default ring in a launch of several matmuls. With four stages, an 8B model decodes
/// 1 to 2% more slowly on an H100.
const SHARED_STAGES: u32 = 2;

/// The formats that llama.cpp's usual mixes give to a layer's queries and keys, and to its values.
static MIXES: [[Format; 2]; 4] = [
    [Format::Q4_K, Format::Q6_K],
    [Format::Q5_K, Format::Q6_K],
    [Format::Q4_K, Format::Q5_K],
    [Format::IQ4_XS, Format::Q5_K],
];

/// A launch of `matvec_grouped`.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupedMatVecPlan {
    /// The kernel.
    pub kernel: Kernel,
    /// The size of the launch.
    pub geometry: Geometry,
    /// Its matmuls, in the order of their blocks.
    pub parts: Vec<GroupedPart>,
    /// Where the norm's partial sums start in shared memory.
    pub sums_offset: u32,
}

/// One matmul's share of a [`GroupedMatVecPlan`].
#[derive(Clone, Debug, PartialEq)]
pub struct GroupedPart {
    /// The index of the matmul.
    pub matmul: usize,
    /// What it would launch on a card with only its share of the SMs.
    pub launch: MatVecPlan,
    /// The place of its format among the kernel's.
    pub format_index: u16,
}

/// A matmul, with the plan that it has alone.
#[derive(Clone, Copy)]
struct Member<'a> {
    index: usize,
    op: &'a Matmul,
    plan: &'a MatmulPlan,
    choice: MatVec,
}

/// As few launches as the matmuls' formats allow.
pub(crate) fn plan(
    matmuls: &[Matmul],
    plans: &[MatmulPlan],
    caps: &Caps,
) -> Result<Vec<GroupedMatVecPlan>, Refusal> {
    let members = matmuls.iter().zip(plans).enumerate();
    let members = members.map(|(index, (op, plan))| Member::new(index, op, plan));
    let members = members.collect::<Result<Vec<_>, _>>()?;
    super::plan::gather(members.len(), |indices| {
        launch(&Vec::from_iter(indices.iter().map(|&index| members[index])), caps)
    })
}

impl<'a> Member<'a> {
    fn new(index: usize, op: &'a Matmul, plan: &'a MatmulPlan) -> Result<Self, Refusal> {
        let Choice::MatVec(choice @ MatVec { tokens: 1, .. }) = plan.choice else {
            return Err(Refusal::Unsupported("a kernel that cannot be joined"));
        };
        // A bias can stand in the place of an addend.
        let is_bare = op.gate.is_none() && op.addend.is_none() && !op.squares_relu;
        let mut affines = [&op.affine].into_iter().chain(op.gate_matmul().map(|(_, a)| a));
        let suits = |affine: &Affine| affine.scale.is_none() && (affine.bias.is_none() || is_bare);
        require(
            op.output.rows() == 1 && op.gate_values().is_none() && affines.all(suits),
            "several tokens, a scale, or a gate computed apart",
        )?;
        Ok(Self { index, op, plan, choice })
    }

    fn bytes(&self) -> u64 {
        let shape = &self.plan.shape;
        u64::from(shape.pairs) * shape.format.row_bytes(shape.depth.into())
    }
}

/// Each matmul keeps its team, and so its order of summation. The largest sizes the blocks.
fn launch(members: &[Member<'_>], caps: &Caps) -> Result<GroupedMatVecPlan, Refusal> {
    let most_parts = MOST_PARTS.min(caps.sms as usize);
    require(members.len() <= most_parts, "too many matmuls for one launch")?;
    let formats = format_sets(caps.architecture)
        .find(|set| members.iter().all(|member| set.contains(&member.plan.shape.format)))
        .filter(|set| !caps.spills(&kernel(set)))
        .ok_or(Refusal::Unsupported("formats that no kernel joins"))?;
    let MatVec { warps, resident, .. } =
        members.iter().max_by_key(|member| member.bytes()).expect("a launch has a matmul").choice;

    let mut parts = Vec::new();
    let mut geometry = Geometry { blocks: 0, threads: warps * caps.warp_size, shared_bytes: 0 };
    for (member, sms) in members.iter().zip(shares(members, caps.sms)) {
        let is_default = !matches!(member.plan.evidence, Evidence::Tuned | Evidence::Forced);
        let most_stages = if is_default && members.len() > 1 { SHARED_STAGES } else { u32::MAX };
        let stages = member.choice.stages.min(most_stages);
        let choice = MatVec { warps, resident, stages, ..member.choice };
        let obeys = member.plan.evidence != Evidence::Forced || choice == member.choice;
        require(obeys, "forced parameters that differ")?;
        let shape = &member.plan.shape;
        let launch = choice.plan(member.op, shape, &Caps { sms, ..caps.clone() })?;
        geometry.blocks += launch.geometry.blocks;
        geometry.shared_bytes = geometry.shared_bytes.max(launch.geometry.shared_bytes);
        parts.push(GroupedPart {
            matmul: member.index,
            launch,
            format_index: formats.iter().take_while(|&&it| it != shape.format).count() as u16,
        });
    }

    // A word for each 16 activations of each lane of a warp.
    let sums_offset = geometry.shared_bytes.next_multiple_of(4);
    geometry.shared_bytes =
        sums_offset + 4 * members[0].plan.shape.depth.div_ceil(16 * caps.warp_size);
    require(geometry.shared_bytes <= caps.shared_bytes, "rows too long for shared memory")?;
    Ok(GroupedMatVecPlan { kernel: kernel(formats), geometry, parts, sums_offset })
}

/// The SMs of each matmul: at least one, and in proportion to its weights.
fn shares(members: &[Member<'_>], sms: u32) -> Vec<u32> {
    let mut shares = vec![1; members.len()];
    for _ in members.len() as u32..sms {
        let load = |&at: &usize| members[at].bytes() / u64::from(shares[at]);
        let busiest = (0..members.len()).max_by_key(load).expect("a launch has a matmul");
        shares[busiest] += 1;
    }
    shares
}

/// The formats of each kernel. The last has them all, and so takes the registers of the greediest,
/// which only NVIDIA's later cards can spare.
fn format_sets(architecture: Architecture) -> impl Iterator<Item = &'static [Format]> {
    let common = QUANTIZED.iter().filter(|&&format| is_common(format)).map(slice::from_ref);
    let all = architecture.has(Feature::AsyncCopy).then_some(QUANTIZED);
    common.chain(MIXES.iter().map(|mix| &mix[..])).chain(all)
}

fn kernel(formats: &[Format]) -> Kernel {
    let kernel = Kernel::new("fused/grouped_matmul/matvec.h", "matvec_grouped", MAX_THREADS);
    formats.iter().fold(kernel, |kernel, format| kernel.with(format.decoder()))
}

pub(crate) fn kernels(architecture: Architecture) -> Vec<Kernel> {
    format_sets(architecture).map(kernel).collect()
}
