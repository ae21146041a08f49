//! TOP_K_MASK.

use ggml_rs_core::{Caps, Format, Geometry, Kernel, Refusal, Tensor};
use ggml_rs_kernels_common::args::View;

use crate::common::args::{ItemShape, Repeated};
use crate::common::checks::{counted, repeats_in, require, require_float, require_format};
use crate::common::items::THREADS;
use crate::sparse::args::KeepPicksArgs;
use crate::{Op, Plan};

/// Each block reads all of its row's picks, which are a few thousand: so about as many cells.
const SEGMENT_CELLS: u64 = 4096;

/// The mask in the cells that a row has picked, and minus infinity in all others. Picks and cells that
/// are out of range count for nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct KeepPicks {
    /// It repeats to fill the output.
    pub mask: Tensor,
    /// I32, with a row for each of the output's.
    pub picks: Tensor,
    /// F32, likewise. A pick whose score is not above minus infinity is dropped.
    pub scores: Option<Tensor>,
    /// I32, with a row of cells for each possible pick. Without it a pick is a cell.
    pub members: Option<Tensor>,
    /// I32: more cells for each row.
    pub extra: Option<Tensor>,
    /// The result.
    pub output: Tensor,
}

pub(super) fn kernel() -> Kernel {
    Kernel::new("sparse/mask.h", "keep_picks", THREADS)
}

impl Op for KeepPicks {
    fn plan(&self, _: &Caps) -> Result<Plan, Refusal> {
        let Self { mask, picks, scores, members, extra, output } = self;
        let [cells, i1, i2, i3] = output.shape;
        require_float("mask", mask)?;
        require_float("output", output)?;
        require(
            mask.shape[0] == cells && repeats_in(&mask.shape, &output.shape),
            "a mask that does not fit",
        )?;
        for (list, format) in
            [(&Some(*picks), Format::I32), (scores, Format::F32), (extra, Format::I32)]
        {
            let Some(list) = list else { continue };
            require_format("picks or scores", list, format)?;
            require(list.shape[1..] == output.shape[1..], "operands whose shapes disagree")?;
        }
        members.iter().try_for_each(|members| require_format("members", members, Format::I32))?;
        let length = |list: &Option<Tensor>| list.map(|list| list.shape[0]);
        let choices =
            [members.map(|members| members.shape[1]), length(scores)].into_iter().flatten().min();

        let grid = [cells.div_ceil(SEGMENT_CELLS), i1, i2, i3];
        let blocks = counted(grid.iter().product())?;
        let view = |list: &Option<Tensor>| list.as_ref().map(View::from).unwrap_or_default();
        let arguments = KeepPicksArgs {
            mask: Repeated::of(Some(mask), 1),
            picks: picks.into(),
            scores: view(scores),
            members: view(members),
            extra: view(extra),
            output: output.into(),
            blocks: ItemShape::new(Format::F32, grid, 1),
            cells: counted(cells)?,
            segment_cells: SEGMENT_CELLS as u32,
            pick_count: counted(picks.shape[0])?,
            choices: counted(choices.unwrap_or(cells))?,
            member_count: counted(length(members).unwrap_or(0))?,
            extra_count: counted(length(extra).unwrap_or(0))?,
        };
        let geometry = Geometry { blocks, threads: THREADS, shared_bytes: SEGMENT_CELLS as u32 };
        Ok(Plan::single(kernel(), geometry, &arguments).unmeasured())
    }
}
