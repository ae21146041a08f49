//! How heads are dealt to threads.

use ggml_rs_core::{Caps, Format, Geometry, Kernel, Refusal, Standing, Tensor};

use crate::common::checks::{require, require_float, require_list};
use crate::common::items::{FEW_ELEMENTS, ItemPlan, MAX_ITEMS, THREADS, float_width};
use crate::copy::{CACHE_BLOCK_FORMATS, SetRows};
use crate::fused::heads::{Heads, HeadsPart};
use crate::rope::RopeParameters;

/// The most parts in one launch.
pub const HEADS_PARTS: usize = 4;

/// A thread has two vectors of a head.
pub(super) const WIDTH: u64 = 8;

/// The words that `Team` sums through, and then two copies of each thread's values.
const TRANSFORM_BYTES: u32 = 4 * (64 + 2 * THREADS * WIDTH as u32);

/// With more, a batch of 512 tokens would not fill the card.
const MOST_ROUNDS: u64 = 4;

impl HeadsPart {
    /// The part that copies `input` to `output`.
    pub fn new(input: Tensor, output: Tensor) -> Self {
        Self {
            input,
            epsilon: None,
            weight: None,
            rotation: None,
            factor: 1.0,
            hadamard: None,
            kept: None,
            first_column: 0,
            indices: None,
            output,
        }
    }

    /// The part that does what `op` does, if there is one.
    pub fn of_rows(op: &SetRows) -> Option<Self> {
        // With nothing to share, any run of a row may count as a head.
        let Tensor { shape: [columns, tokens, ..], strides: [element, row, ..], .. } = op.rows;
        let size = WIDTH.max(op.output.format.block_elements());
        let (shape, strides) =
            ([size, columns / size, tokens, 1], [element, size * element, row, 0]);
        let heads = Tensor { shape, strides, ..op.rows };
        Self::new(heads, heads).followed_by(op)
    }

    /// The part that writes where `op` would, if the rows of `op` are the tokens of our output.
    pub fn followed_by(self, op: &SetRows) -> Option<Self> {
        let (ours, SetRows { rows, indices, output: cache }) = (self.output, op);
        let [size, heads, tokens, streams] = ours.shape;
        let [element, head, token, _] = ours.strides;
        let is_ours = (rows.address, rows.format) == (ours.address, ours.format)
            && (rows.shape, streams) == ([size * heads, tokens, 1, 1], 1)
            && rows.strides[..2] == [element, token]
            && (head == size * element || heads == 1);
        let fits = (cache.shape[0], cache.planes()) == (rows.shape[0], 1)
            && indices.shape == [tokens, 1, 1, 1]
            && size.is_multiple_of(cache.format.block_elements());
        let [block, row, ..] = cache.strides;
        let head = size / cache.format.block_elements() * block;
        let (shape, strides) = ([size, heads, cache.shape[1], 1], [block, head, row, 0]);
        let output = Tensor { shape, strides, ..*cache };
        (is_ours && fits).then_some(Self { indices: Some(*indices), output, ..self })
    }

    /// The SET_ROWS that it is, if it does no more.
    pub(super) fn as_rows(&self) -> Option<SetRows> {
        let rows = |Tensor { shape: [size, heads, count, _], strides, format, address }| {
            let strides = [strides[0], strides[2], 0, 0];
            Tensor { shape: [size * heads, count, 1, 1], strides, format, address }
        };
        let op =
            SetRows { rows: rows(self.input), indices: self.indices?, output: rows(self.output) };
        (Self::of_rows(&op)? == *self).then_some(op)
    }

    /// The columns of the output that it writes.
    pub(super) fn own_output(&self) -> Tensor {
        self.output.sliced(0, self.first_column..self.first_column + self.input.shape[0])
    }

    /// All that it reads.
    pub fn operands(&self) -> impl Iterator<Item = &Tensor> {
        let rotation = self.rotation.iter();
        [&self.input]
            .into_iter()
            .chain(self.weight.iter().map(|weight| &weight.tensor))
            .chain(rotation.flat_map(|r| [&r.positions].into_iter().chain(&r.frequency_factors)))
            .chain(&self.indices)
    }

    /// How many heads of a token a team takes in turn. Their angles cost more than their traffic.
    /// A launch that [`transforms`](Heads::transforms) has barriers, and with one in that loop the
    /// results are wrong on Intel's CPU device.
    pub fn rounds(&self, transforms: bool) -> u64 {
        let most =
            if self.input.elements() > FEW_ELEMENTS && !transforms { MOST_ROUNDS } else { 1 };
        (1..=most).rfind(|&rounds| self.input.shape[1].is_multiple_of(rounds)).unwrap_or(1)
    }

    /// The threads of a team, which takes a head.
    pub(super) fn lanes(&self) -> u32 {
        (self.input.shape[0] / WIDTH).next_power_of_two().try_into().unwrap_or(u32::MAX)
    }

    /// How many of the launch's blocks, which have `threads` each, work on this part.
    pub(super) fn blocks(&self, threads: u32, transforms: bool) -> u64 {
        (self.input.rows() / self.rounds(transforms)).div_ceil((threads / self.lanes()).into())
    }

    fn transforms(&self, caps: &Caps) -> bool {
        self.hadamard.is_some()
            || self.kept.is_some()
            || self.output.format.is_quantized()
            || self.epsilon.is_some() && self.lanes() > caps.warp_size
    }

    fn check(&self) -> Result<(), Refusal> {
        let (input, output) = (&self.input, &self.own_output());
        let [size, _, tokens, _] = input.shape;
        let has_blocks = CACHE_BLOCK_FORMATS.contains(&output.format);
        if !has_blocks {
            require_float("output", output)?;
        }
        let step = WIDTH.max(output.format.block_elements());
        let has_vectors = [input].into_iter().chain(&self.kept).all(|it| float_width(&[it]) > 1)
            && (size | self.first_column).is_multiple_of(step)
            && output.has_packed_rows()
            && output.rows_aligned_to(if has_blocks {
                2
            } else {
                output.format.row_bytes(WIDTH / 2)
            });
        require(has_vectors, "heads that are not whole, aligned vectors")?;
        require(self.lanes() <= THREADS, "heads that are too long")?;
        let divides = |run: u64| run.is_power_of_two() && run >= WIDTH && size.is_multiple_of(run);
        require(self.hadamard.is_none_or(divides), "a transform that does not divide the heads")?;
        let is_countable = (1..=MAX_ITEMS).contains(&input.rows()) && output.shape[2] <= MAX_ITEMS;
        require(is_countable, "more than 2^31 rows")?;
        let matches =
            |d: usize| input.shape[d] == output.shape[d] || d == 2 && self.indices.is_some();
        let fits = self.first_column + size <= self.output.shape[0]
            && self.kept.is_none_or(|kept| kept.shape == input.shape);
        require(fits && (1..4).all(matches), "operands of different shapes")?;
        if let Some(weight) = &self.weight {
            let is_row =
                weight.tensor.shape == [size, 1, 1, 1] && float_width(&[&weight.tensor]) > 1;
            require(is_row && self.epsilon.is_some(), "a weight that is not one row of a norm")?;
        }
        if let Some(rotation) = &self.rotation {
            let RopeParameters { offset, dimensions, .. } = RopeParameters::of(rotation, input)?;
            let is_whole = u64::from(offset | dimensions).is_multiple_of(WIDTH);
            require(is_whole, "a rotation that ends inside a vector")?;
        }
        let Some(indices) = &self.indices else { return Ok(()) };
        let format = if indices.format == Format::I32 { Format::I32 } else { Format::I64 };
        require_list("indices", indices, format, tokens)
    }
}

impl Heads {
    /// Whether it needs `transform_heads`, whose threads exchange values through shared memory.
    pub fn transforms(&self, caps: &Caps) -> bool {
        self.parts.iter().any(|part| part.transforms(caps))
    }

    /// The parts that need that and the others, if those are worth a launch of the quicker kernel.
    pub(super) fn better_apart(&self, caps: &Caps) -> Option<[Self; 2]> {
        let (slow, quick): (Vec<_>, Vec<_>) =
            self.parts.iter().cloned().partition(|part| part.transforms(caps));
        let elements: u64 = quick.iter().map(|part| part.input.elements()).sum();
        (!slow.is_empty() && elements > 4 * FEW_ELEMENTS)
            .then(|| [slow, quick].map(|parts| Self { parts }))
    }
}

pub(super) fn kernel(transforms: bool) -> Kernel {
    match transforms {
        false => Kernel::new("fused/heads/heads.h", "prepare_heads", THREADS),
        true => Kernel::new("fused/heads/transform.h", "transform_heads", THREADS),
    }
}

pub(super) fn heads(op @ Heads { parts }: &Heads, caps: &Caps) -> Result<ItemPlan, Refusal> {
    require((1..=HEADS_PARTS).contains(&parts.len()), "too many parts")?;
    parts.iter().try_for_each(HeadsPart::check)?;
    let transforms = op.transforms(caps);
    let blocks: u64 = parts.iter().map(|part| part.blocks(THREADS, transforms)).sum();
    require(blocks <= MAX_ITEMS, "more than 2^31 blocks")?;
    let shared_bytes = if transforms { TRANSFORM_BYTES } else { 0 };
    let geometry = Geometry { blocks: blocks as u32, threads: THREADS, shared_bytes };
    let (kernel, lanes) = (kernel(transforms), parts[0].lanes());
    Ok(ItemPlan { standing: Standing::Preferred, kernel, geometry, width: WIDTH, lanes })
}
