//! One ggml node as an [`Op`].

use std::array;

use ggml_rs_dispatch::{
    Activation, AddRows, Binary, Concat, Convert, Fill, Function, GetRows, Glu, MulMat, Norm,
    NormKind, Op, Operator, Pad, Refusal, Repeat, Rope, Rotation, SetRows, SoftMax, Sort, SumRows,
    Tensor, TopK, Unary,
};
use ggml_rs_ffi::{Fields, Node, raw};

use super::attention::attention;
use super::function::read_function;
use super::precision::precision;

pub const NO_KERNEL: Refusal = Refusal::Unsupported("no kernel");

/// Whether computing `node` would change any memory.
pub fn has_work(node: Node<'_>) -> bool {
    !node.is_passive() && node.is_wanted() && !writes_nothing(node)
}

/// Whether `node` writes no element. The result of SET_ROWS is the whole table that it writes to.
pub fn writes_nothing(node: Node<'_>) -> bool {
    node.is_empty() || node.op() == "SET_ROWS" && node.source(0).is_some_and(Node::is_empty)
}

pub fn translate(node: Node<'_>) -> Result<Op, Refusal> {
    Fields::read(node, read)
}

fn read(fields: &Fields<'_>) -> Result<Op, Refusal> {
    let input = || fields.operand(0);
    let output = || fields.output();
    let binary = |operator| {
        let (left, right) = (input()?, fields.operand(1)?);
        Ok(Op::Binary(Binary { operator, left, right, output: output()? }))
    };
    let norm = |kind| {
        let (epsilon, input, output) = (fields.float(0), input()?, output()?);
        Ok(Op::Norm(Norm { kind, epsilon, input, weight: None, addend: None, output }))
    };
    Ok(match fields.node().op() {
        "FLASH_ATTN_EXT" => Op::Attention(attention(fields)?),
        "TOP_K" => Op::TopK(TopK { input: input()?, output: output()? }),
        "MUL_MAT" | "MUL_MAT_ID" => Op::MulMat(read_product(fields)?),
        "GLU" => glu(fields)?,
        "ADD" => binary(Operator::Add)?,
        "SUB" => binary(Operator::Sub)?,
        "MUL" => binary(Operator::Mul)?,
        "DIV" => binary(Operator::Div)?,
        "ADD_ID" => Op::AddRows(AddRows {
            left: input()?,
            table: fields.operand(1)?,
            indices: fields.operand(2)?,
            output: output()?,
        }),
        "REPEAT" => Op::Repeat(Repeat { input: input()?, output: output()? }),
        "FILL" => {
            fields.destination(0);
            Op::Fill(Fill { output: output()?, value: fields.float(0) })
        }
        op @ ("CPY" | "CONT" | "DUP") => {
            // A CPY node is a view of its second operand, with that operand's strides.
            if op == "CPY" {
                fields.destination(1);
            }
            Op::Convert(Convert { input: input()?, output: output()? })
        }
        "GET_ROWS" => {
            Op::GetRows(GetRows { table: input()?, indices: fields.operand(1)?, output: output()? })
        }
        "SET_ROWS" => {
            fields.destination(2);
            Op::SetRows(SetRows { rows: input()?, indices: fields.operand(1)?, output: output()? })
        }
        "ROPE" | "ROPE_BACK" => {
            Op::Rope(Rope { input: input()?, rotation: read_rotation(fields)?, output: output()? })
        }
        "NORM" => norm(NormKind::Layer)?,
        "RMS_NORM" => norm(NormKind::Rms)?,
        "L2_NORM" => norm(NormKind::L2)?,
        "SOFT_MAX" => Op::SoftMax(SoftMax {
            input: input()?,
            mask: fields.optional(1)?,
            sinks: fields.optional(2)?,
            output: output()?,
            scale: fields.float(0),
            max_bias: fields.float(1),
        }),
        op @ ("SUM_ROWS" | "MEAN") => {
            Op::SumRows(SumRows { input: input()?, output: output()?, averages: op == "MEAN" })
        }
        "ARGSORT" => {
            Op::Sort(Sort { input: input()?, output: output()?, ascends: !fields.boolean(0)? })
        }
        "CONCAT" => Op::Concat(Concat {
            first: input()?,
            second: fields.operand(1)?,
            output: output()?,
            dimension: fields.choice(0, &[(0, 0), (1, 1), (2, 2), (3, 3)])?,
        }),
        "PAD" => {
            let counts: [_; 8] = array::from_fn(|index| fields.integer(index).cast_unsigned());
            // What comes after follows from the output's shape.
            let before = [0, 2, 4, 6].map(|index| counts[index]);
            Op::Pad(Pad { input: input()?, output: output()?, before, wraps: fields.boolean(8)? })
        }
        _ => {
            let function = read_function(fields).ok_or(NO_KERNEL)?;
            Op::Unary(Unary { function, input: input()?, factor: None, output: output()? })
        }
    })
}

/// A SET_ROWS node. Any other is refused.
pub fn set_rows(node: Node<'_>) -> Result<SetRows, Refusal> {
    if let Op::SetRows(op) = translate(node)? { Ok(op) } else { Err(NO_KERNEL) }
}

/// The angles of a ROPE or ROPE_BACK node.
pub fn rotation(node: Node<'_>) -> Result<Rotation, Refusal> {
    if let Op::Rope(op) = translate(node)? { Ok(op.rotation) } else { Err(NO_KERNEL) }
}

/// A node that normalizes rows. Any other is refused.
pub fn norm(node: Node<'_>) -> Result<Norm, Refusal> {
    if let Op::Norm(op) = translate(node)? { Ok(op) } else { Err(NO_KERNEL) }
}

/// A MUL_MAT or MUL_MAT_ID node.
pub fn product(node: Node<'_>) -> Result<MulMat, Refusal> {
    if let Op::MulMat(op) = translate(node)? { Ok(op) } else { Err(NO_KERNEL) }
}

/// How a GLU node combines gate and up.
pub fn activation(node: Node<'_>) -> Result<Activation, Refusal> {
    if let Op::Glu(op) = translate(node)? { Ok(op.activation) } else { Err(NO_KERNEL) }
}

/// What `node` applies to each element of its only operand, if that is all that it does.
pub fn function(node: Node<'_>) -> Option<Function> {
    match translate(node) {
        Ok(Op::Unary(Unary { function, factor: None, .. })) => Some(function),
        _ => None,
    }
}

fn read_rotation(fields: &Fields<'_>) -> Result<Rotation, Refusal> {
    fields.boolean(3)?;
    Ok(Rotation {
        positions: fields.operand(1)?,
        frequency_factors: fields.optional(2)?,
        // ggml has retired the first.
        parameters: array::from_fn(|index| if index == 0 { 0 } else { fields.integer(index) }),
        is_inverse: fields.node().op() == "ROPE_BACK",
    })
}

fn read_product(fields: &Fields<'_>) -> Result<MulMat, Refusal> {
    // The least accumulator is always met: sums are F32.
    precision(fields, 0)?;
    let is_routed = fields.node().op() == "MUL_MAT_ID";
    Ok(MulMat {
        precision: precision(fields, 3)?,
        routes: is_routed.then(|| fields.operand(2)).transpose()?,
        constant_weights: fields.source(0).is_some_and(Node::is_constant),
        hadamard: fields.choice(1, &[(0, false), (raw::HINT_SRC0_IS_HADAMARD, true)])?,
        ..MulMat::new(fields.operand(0)?, fields.operand(1)?, fields.output()?)
    })
}

/// The tokens of a product. Hosts also ask about stand-in nodes, which have no operands.
pub fn product_tokens(node: Node<'_>) -> Option<u64> {
    match node.op() {
        "MUL_MAT" => node.shape()[1].try_into().ok(),
        "MUL_MAT_ID" => node.shape()[2].try_into().ok(),
        _ => None,
    }
}

fn glu(fields: &Fields<'_>) -> Result<Op, Refusal> {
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
    let fused = |activation| Op::Glu(Glu { gate, up, output, activation });
    // Products do not fuse these.
    let apart = |function| Op::Unary(Unary { function, input: gate, factor: Some(up), output });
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
