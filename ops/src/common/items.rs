//! Plans of one small launch.
//!
//! A thread handles *items*: runs of neighbouring elements of a row. In most kernels it has one;
//! in those that need all of a row, a *team* of threads shares the row's items.

use bytemuck::NoUninit;
use ggml_rs_core::{Caps, Format, Geometry, Kernel, Refusal, Standing, Tensor};
use ggml_rs_kernels_common::Command;

use crate::Plan;
use crate::common::checks::require;

pub(crate) const THREADS: u32 = 256;

/// The widest load or store.
pub(crate) const VECTOR_BYTES: u64 = 16;

/// Kernels find an item's position by a multiplication that is exact below this.
pub(crate) const MAX_ITEMS: u64 = i32::MAX as u64;

/// Up to here any kernel takes less time than a change of streams.
pub(crate) const FEW_ELEMENTS: u64 = 1 << 18;

/// How a small op will be computed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ItemPlan {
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

impl ItemPlan {
    /// A thread for each item.
    pub fn new(kernel: Kernel, elements: u64, width: u64) -> Result<Self, Refusal> {
        let items = elements / width;
        require(items <= MAX_ITEMS, "more than 2^31 items")?;
        let blocks = (items as u32).div_ceil(THREADS);
        let geometry = Geometry { blocks, threads: THREADS, shared_bytes: 0 };
        Ok(Self { standing: standing(elements, width), kernel, geometry, width, lanes: 1 })
    }

    /// The plan of this one launch.
    pub fn launch<A: NoUninit>(self, caps: &Caps, arguments: impl FnOnce(&Self) -> A) -> Plan {
        let standing = on_card(self.standing, caps);
        Plan { standing, ..self.launch_on_any_card(arguments) }
    }

    /// The same for an op that is ours even where nothing was timed.
    pub fn launch_on_any_card<A: NoUninit>(self, arguments: impl FnOnce(&Self) -> A) -> Plan {
        Plan::single(self.kernel.clone(), self.geometry, &arguments(&self))
    }

    pub fn command(&self, arguments: &impl NoUninit) -> Command {
        Command::launch(&self.kernel, self.geometry, arguments)
    }
}

/// Who should run an op between two matmuls of ours. Delegating it costs two changes of stream,
/// and keeps the next matmul from loading its weights early. Stock can make up for that only where
/// we move much data in pieces other than vectors.
pub(crate) fn standing(elements: u64, width: u64) -> Standing {
    let is_quick = elements <= FEW_ELEMENTS || (4..=VECTOR_BYTES).contains(&width);
    if is_quick { Standing::Preferred } else { Standing::Fallback }
}

/// On a card where none of this was timed, the matmuls may well be stock's, and so are the rest.
pub(crate) fn on_card(standing: Standing, caps: &Caps) -> Standing {
    if caps.is_measured() { standing } else { Standing::Fallback }
}

/// The elements in an item: a vector's worth where every row of these tensors, which have one
/// format, is made of whole aligned vectors, and otherwise a block's.
pub(crate) fn widest_item(tensors: &[&Tensor]) -> u64 {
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
pub(crate) fn float_instances(kernel: Kernel) -> [Kernel; 2] {
    [1, VECTOR_BYTES / Format::F32.block_bytes()].map(|width| kernel.clone().with(width))
}

/// Kernels know an absent operand by the address 0.
pub(crate) fn address(tensor: Option<Tensor>) -> u64 {
    tensor.map_or(0, |tensor| tensor.address)
}
