//! The small ops: all but products, attention and TOP_K.
//!
//! A thread handles *items*: runs of neighbouring elements of a row. In most kernels it has one;
//! in those that need all of a row, a *team* of threads shares the row's items.

mod assemble;
mod elementwise;
mod heads;
pub(crate) mod ops;
mod rope;
mod sort;
mod teams;
#[cfg(test)]
mod tests;
mod transfer;
mod weighted_sum;

use std::fmt;

pub use heads::HEADS_PARTS;
pub use rope::{RopeParameters, Sections};
pub use sort::SortPlan;
pub(crate) use sort::plan_sort;
pub use teams::Teams;
pub use transfer::{CACHE_BLOCK_FORMATS, Operand, Transfer};

use crate::{Caps, Format, Geometry, Kernel, Op, Refusal, Standing, Tensor};

const THREADS: u32 = 256;
/// The widest load or store.
const VECTOR_BYTES: u64 = 16;
/// Kernels find an item's position by a multiplication that is exact below this.
const MAX_ITEMS: u64 = i32::MAX as u64;
/// Up to here any kernel takes less time than a change of streams.
const FEW_ELEMENTS: u64 = 1 << 18;

/// How a small op will be computed.
#[derive(Clone, Debug, PartialEq)]
pub struct RowsPlan {
    /// Who should run the op when the stock backend could too.
    pub standing: Standing,
    /// The kernel.
    pub kernel: Kernel,
    /// The size of the launch.
    pub geometry: Geometry,
    /// Elements in an item. It divides the row length of every operand.
    pub width: u64,
    /// Threads in a team; 1 if there are none.
    pub lanes: u32,
}

impl RowsPlan {
    fn new(kernel: Kernel, elements: u64, width: u64) -> Result<Self, Refusal> {
        let items = elements / width;
        require(items <= MAX_ITEMS, "more than 2^31 items")?;
        let blocks = (items as u32).div_ceil(THREADS);
        let geometry = Geometry { blocks, threads: THREADS, shared_bytes: 0 };
        Ok(Self { standing: standing(elements, width), kernel, geometry, width, lanes: 1 })
    }
}

impl fmt::Display for RowsPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}, {} per item", self.kernel, self.geometry, self.width)
    }
}

pub(crate) fn plan(op: &Op, caps: &Caps) -> Result<RowsPlan, Refusal> {
    let plan = match op {
        Op::Glu(op) => return elementwise::plan_glu(op),
        Op::AddRows(op) => return transfer::plan_add_rows(op),
        Op::Binary(op) => elementwise::plan_binary(op),
        Op::Unary(op) => elementwise::plan_unary(op),
        Op::Fill(op) => elementwise::plan_fill(op),
        Op::WeightedSum(op) => weighted_sum::plan(op, caps),
        Op::Repeat(op) => transfer::plan_repeat(op),
        Op::Convert(op) => Transfer::from(op).plan(),
        Op::GetRows(op) => Transfer::from(op).plan(),
        Op::SetRows(op) => Transfer::from(op).plan(),
        Op::Concat(op) => assemble::plan_concat(op),
        Op::Pad(op) => assemble::plan_pad(op),
        Op::Norm(op) => teams::plan_norm(op, caps),
        Op::SoftMax(op) => teams::plan_soft_max(op, caps),
        Op::SumRows(op) => teams::plan_sum_rows(op, caps),
        Op::Rope(op) => rope::plan(op),
        Op::Heads(op) => heads::plan(op, caps),
        Op::Route(op) => sort::plan_route(op, caps),
        _ => Err(Refusal::Unsupported("not a small op")),
    }?;
    Ok(RowsPlan { standing: on_card(plan.standing, caps), ..plan })
}

pub(crate) fn kernels() -> Vec<Kernel> {
    elementwise::kernels()
        .chain(transfer::kernels())
        .chain(assemble::kernels())
        .chain(teams::kernels())
        .chain(sort::kernels())
        .chain(weighted_sum::kernels())
        .chain([rope::kernel(), heads::kernel()])
        .collect()
}

/// Who should run an op between two products of ours. Delegating it costs two changes of stream,
/// and keeps the next product from loading its weights early. Stock can make up for that only where
/// we move much data in pieces other than vectors.
fn standing(elements: u64, width: u64) -> Standing {
    let is_quick = elements <= FEW_ELEMENTS || (4..=VECTOR_BYTES).contains(&width);
    if is_quick { Standing::Preferred } else { Standing::Fallback }
}

/// On a card where none of this was timed, the products may well be stock's, and so are the rest.
fn on_card(standing: Standing, caps: &Caps) -> Standing {
    if caps.is_measured() { standing } else { Standing::Fallback }
}

fn require(condition: bool, otherwise: &'static str) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(Refusal::Unsupported(otherwise)) }
}

fn require_aligned(tensor: &Tensor) -> Result<(), Refusal> {
    require(tensor.is_aligned(), "a misaligned view")
}

fn require_float(role: &'static str, tensor: &Tensor) -> Result<(), Refusal> {
    if !tensor.format.is_float() {
        return Err(Refusal::Format(role, tensor.format));
    }
    require_aligned(tensor)
}

fn require_format(role: &'static str, tensor: &Tensor, format: Format) -> Result<(), Refusal> {
    if tensor.format != format {
        return Err(Refusal::Format(role, tensor.format));
    }
    require_aligned(tensor)
}

fn require_list(
    role: &'static str,
    list: &Tensor,
    format: Format,
    length: u64,
) -> Result<(), Refusal> {
    require_format(role, list, format)?;
    require(list.has_packed_rows() && list.shape[0] >= length, "a list that is short or has gaps")
}

/// Whether copies of `part` fill `whole`.
fn repeats_in(part: &[u64], whole: &[u64]) -> bool {
    part.iter().zip(whole).all(|(&part, whole)| part != 0 && whole.is_multiple_of(part))
}

/// The elements in an item: a vector's worth where every row of these tensors, which have one
/// format, is made of whole aligned vectors, and otherwise a block's.
fn widest_item(tensors: &[&Tensor]) -> u64 {
    let format = tensors[0].format;
    if format.is_quantized() {
        return format.block_elements();
    }
    let width = VECTOR_BYTES / format.block_bytes();
    let fits = |tensor: &&Tensor| {
        tensor.has_packed_rows()
            && tensor.shape[0].is_multiple_of(width)
            && tensor.rows_aligned_to(VECTOR_BYTES)
    };
    if tensors.iter().all(fits) { width } else { 1 }
}

/// The same for the kernels that take either vectors of F32 or single elements of any format.
pub(crate) fn float_width(tensors: &[&Tensor]) -> u64 {
    if tensors.iter().all(|tensor| tensor.format == Format::F32) { widest_item(tensors) } else { 1 }
}

/// Both instances of such a kernel.
fn float_instances(kernel: Kernel) -> [Kernel; 2] {
    [1, VECTOR_BYTES / Format::F32.block_bytes()].map(|width| kernel.clone().with(width))
}
