//! A FLASH_ATTN_EXT node as an op.

use ggml_rs_core::Refusal;
use ggml_rs_ffi::{Fields, Node, raw};

use crate::attention::Attention;
use crate::common::Precision;
use crate::{NO_KERNEL, Op};

pub(super) fn read(fields: &Fields<'_>) -> Result<Box<dyn Op>, Refusal> {
    if fields.node().op() != "FLASH_ATTN_EXT" {
        return Err(NO_KERNEL);
    }
    // The least accumulator is always met: sums are F32.
    Precision::read(fields, 3)?;
    Ok(Box::new(Attention {
        queries: fields.operand(0)?,
        keys: fields.operand(1)?,
        values: fields.operand(2)?,
        mask: fields.optional(3)?,
        sinks: fields.optional(4)?,
        key_rows: fields.optional(5)?,
        output: fields.output()?,
        scale: fields.float(0),
        max_bias: fields.float(1),
        soft_cap: fields.float(2),
        constant_mask: fields.source(3).is_none_or(is_uploaded),
        most_visible: Some(fields.count(4)?).filter(|&count| count > 0),
    }))
}

/// Whether `node` is an input of the graph, which arrives by a copy and not from a kernel. A leaf in
/// any other buffer, such as a KV cache, may be written by a node on which no other depends.
fn is_uploaded(node: Node<'_>) -> bool {
    node.op() == "NONE" && node.usage() == Some(raw::USAGE_COMPUTE)
}
