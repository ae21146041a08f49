//! Launches of matmuls that share their input.

use ggml_rs_kernels_common::Command;

use crate::fused::grouped_matmul::args::InputNormArgs;
use crate::fused::grouped_matmul::{GroupedMatmul, GroupedPlan, InputNorm, Sharing};
use crate::matmul::{Matmul, few, lower_tensor_core, matmul_args, skinny, stationary};

impl From<InputNorm> for InputNormArgs {
    fn from(InputNorm { weight, epsilon }: InputNorm) -> Self {
        let share = 1.0 / weight.tensor.shape[0] as f32;
        Self { weights: weight.tensor.address, epsilon, share }
    }
}

pub(super) fn lower(
    op: &GroupedMatmul,
    plan: &GroupedPlan,
    scratch: u64,
    commands: &mut Vec<Command>,
) {
    let matmul = |index: usize| {
        let matmul: &Matmul = &op.matmuls[index];
        matmul_args(matmul, &matmul.input, &plan.matmuls[index].shape)
    };
    let members = |indices: &[usize]| Vec::from_iter(indices.iter().map(|&at| &op.matmuls[at]));
    let norm = op.norm.map(InputNormArgs::from);
    match &plan.sharing {
        Sharing::Stationary(launches) => {
            commands.extend(
                launches.iter().map(|(indices, launch)| {
                    stationary::command(&members(indices), launch, Some(op))
                }),
            );
        }
        Sharing::Skinny(launches) => {
            for (indices, launch) in launches {
                skinny::lower(&members(indices), launch, Some(op), (scratch, 0), commands);
            }
        }
        Sharing::Few(launches) => {
            commands.extend(launches.iter().map(|(indices, launch)| {
                few::command(&Vec::from_iter(indices.iter().copied().map(matmul)), launch, norm)
            }));
        }
        Sharing::Conversion(methods) => {
            for (index, method) in methods.iter().enumerate() {
                let (op, shape) = (&op.matmuls[index], &plan.matmuls[index].shape);
                lower_tensor_core(op, matmul(index), shape, method, norm, scratch, commands);
            }
        }
    }
}
