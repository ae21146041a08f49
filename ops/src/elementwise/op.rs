//! Ops whose output elements each depend on the elements at the same position.

use ggml_rs_core::{Refusal, Tensor};
use ggml_rs_ffi::{Fields, Node};

use crate::common::Activation;
use crate::common::checks::require;
use crate::elementwise::Function;
use crate::{NO_KERNEL, Op};

/// A gated linear unit. All three tensors have one shape.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Glu {
    pub gate: Tensor,
    pub up: Tensor,
    pub output: Tensor,
    pub activation: Activation,
}

/// An element-wise operation whose right side repeats to fill the left side's shape.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Binary {
    pub operator: Operator,
    pub left: Tensor,
    pub right: Tensor,
    pub output: Tensor,
}

/// The arithmetic of a [`Binary`] op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
}

/// Sets every element to one value.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Fill {
    pub output: Tensor,
    pub value: f32,
}

/// `output = function(input) * factor`, element by element. All have one shape.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Unary {
    pub function: Function,
    pub input: Tensor,
    pub factor: Option<Tensor>,
    pub output: Tensor,
}

/// `output[i] = start + i * step`
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Arange {
    pub output: Tensor,
    pub start: f32,
    pub step: f32,
}

/// A row for each time: its cosines at frequencies that fall from 1 towards `1 / period`, then its
/// sines, and a zero if the length is odd. ggml's TIMESTEP_EMBEDDING.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Sinusoids {
    pub times: Tensor,
    pub period: u64,
    pub output: Tensor,
}

pub(super) fn read(fields: &Fields<'_>) -> Result<Box<dyn Op>, Refusal> {
    let binary = |operator| -> Result<Box<dyn Op>, Refusal> {
        let (left, right) = (fields.operand(0)?, fields.operand(1)?);
        Ok(Box::new(Binary { operator, left, right, output: fields.output()? }))
    };
    Ok(match fields.node().op() {
        "ADD" => binary(Operator::Add)?,
        "SUB" => binary(Operator::Sub)?,
        "MUL" => binary(Operator::Mul)?,
        "DIV" => binary(Operator::Div)?,
        "GLU" => glu(fields)?,
        "FILL" => {
            fields.destination(0);
            Box::new(Fill { output: fields.output()?, value: fields.float(0) })
        }
        "ARANGE" => {
            // The second is the end, which the output's length already gives.
            let [start, _, step] = [0, 1, 2].map(|index| fields.float(index));
            Box::new(Arange { output: fields.output()?, start, step })
        }
        "TIMESTEP_EMBEDDING" => {
            let (output, length) = (fields.output()?, fields.count(0)?);
            require(output.shape[0] == length, "rows of another length")?;
            Box::new(Sinusoids { times: fields.operand(0)?, period: fields.count(1)?, output })
        }
        _ => Box::new(unary(fields)?),
    })
}

fn unary(fields: &Fields<'_>) -> Result<Unary, Refusal> {
    let function = Function::read(fields).ok_or(NO_KERNEL)?;
    Ok(Unary { function, input: fields.operand(0)?, factor: None, output: fields.output()? })
}

/// What `node` applies to each element of its only operand, if that is all that it does.
pub(crate) fn function(node: Node<'_>) -> Option<Function> {
    Fields::read(node, unary).ok().map(|op| op.function)
}

/// How a GLU node combines gate and up, if a matmul can do that too.
pub(crate) fn activation(node: Node<'_>) -> Option<Activation> {
    Some(Fields::read(node, read).ok()?.downcast::<Glu>()?.activation)
}

fn glu(fields: &Fields<'_>) -> Result<Box<dyn Op>, Refusal> {
    let (first, output) = (fields.operand(0)?, fields.output()?);
    let is_swapped = fields.boolean(1)?;
    let (gate, up) = match fields.optional(1)? {
        Some(up) => (first, up),
        None => {
            let (low, high) = halves(first)?;
            if is_swapped { (high, low) } else { (low, high) }
        }
    };
    if gate.shape != output.shape || up.shape != output.shape {
        return Err(Refusal::Unsupported("operands of different shapes"));
    }
    let fused = |activation| -> Box<dyn Op> { Box::new(Glu { gate, up, output, activation }) };
    // Matmuls do not fuse these.
    let apart = |function| Box::new(Unary { function, input: gate, factor: Some(up), output });
    Ok(match fields.variant() {
        "SWIGLU" => fused(Activation::SwiGlu),
        "SWIGLU_CLAMP" => fused(Activation::SwiGluClamp { limit: fields.float(3) }),
        "SWIGLU_OAI" => {
            fused(Activation::SwiGluOai { alpha: fields.float(2), limit: fields.float(3) })
        }
        "GEGLU" => fused(Activation::GeGlu),
        "REGLU" => apart(Function::Relu),
        "GEGLU_ERF" => apart(Function::GeluErf),
        "GEGLU_QUICK" => apart(Function::GeluQuick),
        _ => return Err(NO_KERNEL),
    })
}

/// The first and second half of each row. ggml drops the last element of an odd row.
fn halves(whole: Tensor) -> Result<(Tensor, Tensor), Refusal> {
    if whole.format.is_quantized() {
        return Err(Refusal::Format("gate", whole.format));
    }
    let mut low = whole;
    low.shape[0] /= 2;
    Ok((low, Tensor { address: low.address + low.shape[0] * low.strides[0], ..low }))
}
