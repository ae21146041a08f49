//! Plans for the ops in which each element of one tensor becomes an element of another.

use ggml_rs_core::{Format, Kernel, QUANTIZED, Refusal, Standing, Tensor};

use crate::common::checks::{repeats_in, require, require_aligned, require_float};
use crate::common::items::{ItemPlan, THREADS, widest_item};
use crate::copy::{AddRows, Convert, GetRows, MoveRows, Repeat, SetRows};

/// The block formats that llama.cpp offers for a KV cache, which are those with encoders.
pub const CACHE_BLOCK_FORMATS: [Format; 6] =
    [Format::Q8_0, Format::Q4_0, Format::Q4_1, Format::Q5_0, Format::Q5_1, Format::IQ4_NL];

/// `SPAN_WEIGHTS` in `span.h`: the most that a decoder yields at once.
const SPAN: u64 = 64;

/// One end of a [`Transfer`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Operand {
    /// Where the elements are.
    pub tensor: Tensor,
    /// If present, picks the tensor's row for each row of the other end.
    pub indices: Option<Tensor>,
    /// The shape in whose order this end is visited.
    pub shape: [u64; 4],
}

impl Operand {
    fn direct(tensor: Tensor) -> Self {
        Self { tensor, indices: None, shape: tensor.shape }
    }

    /// A packed tensor becomes one row, so that an item may straddle its rows.
    fn flattened(tensor: Tensor) -> Self {
        let flat = Tensor::packed(tensor.format, [tensor.elements(), 1, 1, 1], tensor.address);
        Self::direct(if tensor.is_packed() { flat } else { tensor })
    }

    fn check(&self) -> Result<(), Refusal> {
        let Self { tensor, shape, .. } = self;
        require_aligned(tensor)?;
        let Some(indices) = &self.indices else { return Ok(()) };
        if !matches!(indices.format, Format::I32 | Format::I64) {
            return Err(Refusal::Format("indices", indices.format));
        }
        require_aligned(indices)?;
        require(
            [0, 2, 3].iter().all(|&d| tensor.shape[d] == shape[d])
                && indices.shape[0] == shape[1]
                && repeats_in(&indices.shape[1..], &[shape[2], shape[3], 1]),
            "indices or rows that do not match the table",
        )
    }
}

/// What [`Convert`], [`GetRows`] and [`SetRows`] have in common: element i of one end, counting
/// in order, becomes element i of the other.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub(super) struct Transfer {
    pub source: Operand,
    pub destination: Operand,
}

impl From<&Convert> for Transfer {
    fn from(op: &Convert) -> Self {
        Self { source: Operand::flattened(op.input), destination: Operand::flattened(op.output) }
    }
}

impl From<&GetRows> for Transfer {
    fn from(op: &GetRows) -> Self {
        let source =
            Operand { tensor: op.table, indices: Some(op.indices), shape: op.output.shape };
        Self { source, destination: Operand::direct(op.output) }
    }
}

impl From<&SetRows> for Transfer {
    fn from(op: &SetRows) -> Self {
        let destination =
            Operand { tensor: op.output, indices: Some(op.indices), shape: op.rows.shape };
        Self { source: Operand::direct(op.rows), destination }
    }
}

impl From<&MoveRows> for Transfer {
    fn from(MoveRows { get, set }: &MoveRows) -> Self {
        Self { source: Self::from(get).source, destination: Self::from(set).destination }
    }
}

/// The rows that are added, on their way to the output.
impl From<&AddRows> for Transfer {
    fn from(op: &AddRows) -> Self {
        // One table serves every plane.
        let mut table = op.table;
        table.shape[2..].copy_from_slice(&op.output.shape[2..]);
        table.strides[2..].fill(0);
        Self::from(&GetRows { table, indices: op.indices, output: op.output })
    }
}

/// The one transfer whose source is smaller than its destination.
impl From<&Repeat> for Transfer {
    fn from(op: &Repeat) -> Self {
        Self { source: Operand::direct(op.input), destination: Operand::direct(op.output) }
    }
}

pub(super) fn add_rows(op: &AddRows) -> Result<ItemPlan, Refusal> {
    let AddRows { left, table, output, .. } = op;
    require_float("left side", left)?;
    require_float("table", table)?;
    require_float("output", output)?;
    require(left.shape == output.shape, "operands of different shapes")?;
    Transfer::from(op).source.check()?;
    let plan = ItemPlan::new(kernel("add_rows"), output.elements(), 1)?;
    // For an index of -1, stock reads the memory before the table.
    Ok(ItemPlan { standing: Standing::Preferred, ..plan })
}

pub(super) fn repeat(Repeat { input, output }: &Repeat) -> Result<ItemPlan, Refusal> {
    require(input.format == output.format, "operands in different formats")?;
    require(repeats_in(&input.shape, &output.shape), "an input that does not repeat evenly")?;
    require_aligned(input)?;
    require_aligned(output)?;
    ItemPlan::new(kernel("repeat_items"), output.elements(), widest_item(&[input, output]))
}

impl Transfer {
    pub(super) fn plan(&self) -> Result<ItemPlan, Refusal> {
        let (kernel, width) = self.choose()?;
        let elements = self.source.shape.iter().product();
        for end in [&self.source, &self.destination] {
            end.check()?;
            require(end.shape.iter().product::<u64>() == elements, "operands of different sizes")?;
            require(end.shape[0].is_multiple_of(width), "rows that end inside a block")?;
        }
        ItemPlan::new(kernel, elements, width)
    }

    /// The kernel and the elements in its item.
    fn choose(&self) -> Result<(Kernel, u64), Refusal> {
        let (source, destination) = (&self.source.tensor, &self.destination.tensor);
        let (from, to) = (source.format, destination.format);
        if from == to {
            Ok((kernel("copy_items"), widest_item(&[source, destination])))
        } else if is_scalar(from) && is_scalar(to) {
            Ok((kernel("convert_items"), 1))
        } else if [(from, to), (to, from)].iter().any(|(a, b)| *a == Format::I32 && b.is_float()) {
            Ok((kernel("cast_items"), 1))
        } else if is_scalar(from) && CACHE_BLOCK_FORMATS.contains(&to) {
            Ok((encoder(to), to.block_elements()))
        } else if QUANTIZED.contains(&from) && to == Format::F32 {
            require(source.has_packed_rows(), "gaps between the blocks of a row")?;
            Ok((decoder(from), from.block_elements().min(SPAN)))
        } else if is_scalar(from) || QUANTIZED.contains(&from) {
            Err(Refusal::Format("output", to))
        } else {
            Err(Refusal::Format("input", from))
        }
    }
}

fn is_scalar(format: Format) -> bool {
    format.is_float() || format == Format::F8_E4M3
}

fn kernel(function: &'static str) -> Kernel {
    Kernel::new("copy/transfer.h", function, THREADS)
}

fn encoder(format: Format) -> Kernel {
    Kernel::new("copy/transfer_blocks.h", "encode_items", THREADS).with(format.decoder())
}

fn decoder(format: Format) -> Kernel {
    Kernel::new("copy/transfer_blocks.h", "decode_items", THREADS).with(format.decoder())
}

pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    ["copy_items", "repeat_items", "convert_items", "cast_items", "add_rows"]
        .map(kernel)
        .into_iter()
        .chain(CACHE_BLOCK_FORMATS.map(encoder))
        .chain(QUANTIZED.iter().copied().map(decoder))
}
