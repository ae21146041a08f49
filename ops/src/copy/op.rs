//! Ops that move elements, and may change their format on the way.

use ggml_rs_core::{Refusal, Tensor};
use ggml_rs_ffi::{Fields, Node};

use crate::copy::{Border, Insert};
use crate::{NO_KERNEL, Op};

/// Copies elements in order between tensors of any shape, strides and format: ggml's CPY, CONT
/// and DUP.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Convert {
    pub input: Tensor,
    pub output: Tensor,
}

/// `output[.., i, p, q] = table[.., indices[i, p, q], p, q]`
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct GetRows {
    pub table: Tensor,
    pub indices: Tensor,
    pub output: Tensor,
}

/// `output[.., indices[i, p, q], p, q] = rows[.., i, p, q]`, with the indices repeating over `p`
/// and `q`.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct SetRows {
    pub rows: Tensor,
    pub indices: Tensor,
    pub output: Tensor,
}

/// A [`GetRows`] whose output, which is not written, is the rows of a [`SetRows`].
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct MoveRows {
    pub get: GetRows,
    pub set: SetRows,
}

/// `output[.., i, p] = left[.., i, p] + table[.., indices[i, p]]`, where an index of -1 adds nothing:
/// ggml's ADD_ID.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct AddRows {
    pub left: Tensor,
    pub table: Tensor,
    pub indices: Tensor,
    pub output: Tensor,
}

/// Tiles the output with copies of the input.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Repeat {
    pub input: Tensor,
    pub output: Tensor,
}

/// One tensor after another, along a dimension.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Concat {
    pub first: Tensor,
    pub second: Tensor,
    pub output: Tensor,
    pub dimension: usize,
}

/// The input within a border.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Pad {
    pub input: Tensor,
    pub output: Tensor,
    /// Where the input starts in the output.
    pub before: [u32; 4],
    /// What lies around it.
    pub border: Border,
}

pub(super) fn read(fields: &Fields<'_>) -> Result<Box<dyn Op>, Refusal> {
    let (input, output) = (|| fields.operand(0), || fields.output());
    Ok(match fields.node().op() {
        op @ ("CPY" | "CONT" | "DUP") => {
            // A CPY node is a view of its second operand, with that operand's strides.
            if op == "CPY" {
                fields.destination(1);
            }
            Box::new(Convert { input: input()?, output: output()? })
        }
        "GET_ROWS" => {
            Box::new(GetRows { table: input()?, indices: fields.operand(1)?, output: output()? })
        }
        "SET_ROWS" => {
            fields.destination(2);
            Box::new(SetRows { rows: input()?, indices: fields.operand(1)?, output: output()? })
        }
        "ADD_ID" => {
            let (table, indices) = (fields.operand(1)?, fields.operand(2)?);
            Box::new(AddRows { left: input()?, table, indices, output: output()? })
        }
        "REPEAT" => Box::new(Repeat { input: input()?, output: output()? }),
        "CONCAT" => {
            let dimension = fields.choice(0, &[(0, 0), (1, 1), (2, 2), (3, 3)])?;
            Box::new(Concat {
                first: input()?,
                second: fields.operand(1)?,
                output: output()?,
                dimension,
            })
        }
        "PAD" => {
            let counts: [_; 8] = std::array::from_fn(|index| fields.integer(index).cast_unsigned());
            // What comes after follows from the output's shape.
            let before = [0, 2, 4, 6].map(|index| counts[index]);
            let border = fields.choice(8, &[(0, Border::Zeros), (1, Border::Wrapped)])?;
            Box::new(Pad { input: input()?, output: output()?, before, border })
        }
        "PAD_REFLECT_1D" => {
            let [before, _] = [0, 1].map(|index| fields.integer(index).cast_unsigned());
            let (before, border) = ([before, 0, 0, 0], Border::Mirrored);
            Box::new(Pad { input: input()?, output: output()?, before, border })
        }
        "ROLL" => {
            let (input, output) = (input()?, output()?);
            let shift =
                |d| i64::from(fields.integer(d)).rem_euclid(input.shape[d].max(1) as i64) as u32;
            Box::new(Pad {
                input,
                output,
                before: [0, 1, 2, 3].map(shift),
                border: Border::Wrapped,
            })
        }
        op @ ("SET" | "ACC") => Box::new(Insert::read(fields, op == "ACC")?),
        _ => return Err(NO_KERNEL),
    })
}

/// `node`, if it is a SET_ROWS.
pub(crate) fn set_rows(node: Node<'_>) -> Option<SetRows> {
    Fields::read(node, read).ok()?.downcast().cloned()
}
