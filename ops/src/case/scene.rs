//! A case's graph, as it is being built.

use std::ops::Range;

use fastrand::Rng;
use ggml_rs_core::{Format, Tensor};
use half::{bf16, f16};

use crate::case::{Call, Memory, positions};

/// Makes that many random weights of about size 1 from a seed: their bytes, and what ggml's own
/// decoder reads in them.
pub type Weights<'a> = dyn Fn(Format, usize, u64) -> (Vec<u8>, Vec<f32>) + 'a;

type Reference = Box<dyn Fn(&mut Memory)>;

/// A tensor of a [`Scene`].
#[derive(Clone, Copy, Debug)]
pub struct Value {
    /// The index of its node.
    pub node: usize,
    /// The index of the node that owns its memory.
    pub owner: usize,
    /// Its address counts from the start of that memory.
    pub tensor: Tensor,
}

impl Value {
    /// Elements along each dimension.
    pub fn shape(self) -> [u64; 4] {
        self.tensor.shape
    }

    /// The same, for a tensor with one element for each row.
    pub fn rows(self) -> [u64; 4] {
        let [_, i1, i2, i3] = self.shape();
        [1, i1, i2, i3]
    }

    /// Where an element is among those of its owner.
    pub fn index(self, [i0, i1, i2, i3]: [u64; 4]) -> usize {
        let Tensor { format, strides, address, .. } = self.tensor;
        let (block, within) = (i0 / format.block_elements(), i0 % format.block_elements());
        let byte =
            address + block * strides[0] + i1 * strides[1] + i2 * strides[2] + i3 * strides[3];
        (byte / format.block_bytes() * format.block_elements() + within) as usize
    }

    /// A packed part of it, from an element on. It is no node, but references may read and write it.
    pub(crate) fn part(self, start: u64, shape: [u64; 4]) -> Self {
        let Tensor { format, address, .. } = self.tensor;
        Self { tensor: Tensor::packed(format, shape, address + format.row_bytes(start)), ..self }
    }
}

/// An input, a view or an op.
pub struct Node {
    /// Its result.
    pub value: Value,
    /// An input's op is `NONE`.
    pub call: Call,
    /// What an input holds.
    pub bytes: Vec<u8>,
    /// Whether it belongs in a buffer of weights.
    pub is_weight: bool,
    reference: Reference,
}

/// A result to compare.
#[derive(Clone, Copy, Debug)]
pub struct Expectation {
    /// Elements that no op defines are left out.
    pub value: Value,
    /// The largest error, as a share of the largest finite value in its row.
    pub tolerance: f64,
}

/// Nodes in the order of their computation.
pub struct Scene<'a> {
    /// Each follows its sources.
    pub nodes: Vec<Node>,
    /// The graph's outputs. A fusion may skip any other result.
    pub expectations: Vec<Expectation>,
    rng: Rng,
    weights: &'a Weights<'a>,
}

impl<'a> Scene<'a> {
    pub(super) fn new(weights: &'a Weights<'a>) -> Self {
        Self { nodes: Vec::new(), expectations: Vec::new(), rng: Rng::with_seed(1), weights }
    }

    /// What memory holds once the graph has run.
    pub fn evaluate(&self) -> Memory {
        let owned = |(index, node): (usize, &Node)| {
            let count = if node.value.owner == index { node.value.tensor.elements() } else { 0 };
            vec![f64::NAN; count as usize]
        };
        let mut memory = Memory(self.nodes.iter().enumerate().map(owned).collect());
        self.nodes.iter().for_each(|node| (node.reference)(&mut memory));
        memory
    }

    pub(crate) fn expect(&mut self, value: Value, tolerance: f64) {
        self.expectations.push(Expectation { value, tolerance });
    }

    fn push(
        &mut self,
        call: Call,
        owner: Option<usize>,
        tensor: Tensor,
        reference: impl Fn(&mut Memory, Value) + 'static,
    ) -> Value {
        let node = self.nodes.len();
        let value = Value { node, owner: owner.unwrap_or(node), tensor };
        let reference = Box::new(move |memory: &mut _| reference(memory, value));
        self.nodes.push(Node { value, call, bytes: Vec::new(), is_weight: false, reference });
        value
    }
}

/// Inputs.
impl Scene<'_> {
    fn input(&mut self, format: Format, shape: [u64; 4], bytes: Vec<u8>, exact: Vec<f64>) -> Value {
        let fill = move |memory: &mut Memory, value| memory.fill(value, exact.clone());
        let value = self.compute_whole(Call::new("NONE", &[]), format, shape, fill);
        self.nodes[value.node].bytes = bytes;
        value
    }

    /// One that holds what `number` gives for each position, as nearly as its format can.
    pub(crate) fn given(
        &mut self,
        format: Format,
        shape: [u64; 4],
        mut number: impl FnMut([u64; 4], &mut Rng) -> f64,
    ) -> Value {
        let (bytes, exact): (Vec<_>, _) =
            positions(shape).map(|at| stored(format, number(at, &mut self.rng))).unzip();
        self.input(format, shape, bytes.concat(), exact)
    }

    /// F32 values that are spread evenly over a range.
    pub(crate) fn uniform(&mut self, shape: [u64; 4], range: Range<f64>) -> Value {
        self.given(Format::F32, shape, |_, rng| range.start + rng.f64() * (range.end - range.start))
    }

    /// The same from -1 to 1.
    pub(crate) fn random(&mut self, shape: [u64; 4]) -> Value {
        self.uniform(shape, -1.0..1.0)
    }

    /// Random values of about size 1 in any format of weights.
    pub(crate) fn encoded(&mut self, format: Format, shape: [u64; 4]) -> Value {
        let count = shape.iter().product::<u64>() as usize;
        let (bytes, exact) = (self.weights)(format, count, self.rng.u64(..));
        self.input(format, shape, bytes, exact.into_iter().map(f64::from).collect())
    }

    /// The same as a model's weights, which kernels may read early.
    pub(crate) fn weights(&mut self, format: Format, shape: [u64; 4]) -> Value {
        let value = self.encoded(format, shape);
        self.nodes[value.node].is_weight = true;
        value
    }
}

/// Views.
impl Scene<'_> {
    fn alias(&mut self, op: &'static str, of: Value, tensor: Tensor) -> Value {
        self.push(Call::new(op, &[of]), Some(of.owner), tensor, |_, _| {})
    }

    /// The part that starts at a position, with the same strides.
    pub(crate) fn slice(&mut self, of: Value, start: [u64; 4], shape: [u64; 4]) -> Value {
        let address = of.tensor.format.row_bytes(of.index(start) as u64);
        self.alias("VIEW", of, Tensor { shape, address, ..of.tensor })
    }

    /// From an element on, with these many elements between rows and between planes.
    pub(crate) fn view(
        &mut self,
        of: Value,
        start: u64,
        shape: [u64; 4],
        steps: [u64; 3],
    ) -> Value {
        let mut tensor = of.part(start, shape).tensor;
        tensor.strides[1..].copy_from_slice(&steps.map(|step| tensor.format.row_bytes(step)));
        self.alias("VIEW", of, tensor)
    }

    pub(crate) fn reshape(&mut self, of: Value, shape: [u64; 4]) -> Value {
        self.alias("RESHAPE", of, of.part(0, shape).tensor)
    }

    /// Its dimension `d` is dimension `order[d]` of the original.
    pub(crate) fn permute(&mut self, of: Value, order: [usize; 4]) -> Value {
        self.alias("PERMUTE", of, of.tensor.permuted(order))
    }

    pub(crate) fn transpose(&mut self, of: Value) -> Value {
        self.alias("TRANSPOSE", of, of.tensor.permuted([1, 0, 2, 3]))
    }
}

/// Ops.
impl Scene<'_> {
    /// One with an F32 result, each element of which `element` gives.
    pub(crate) fn compute(
        &mut self,
        call: Call,
        shape: [u64; 4],
        element: impl Fn(&Memory, [u64; 4]) -> f64 + 'static,
    ) -> Value {
        self.compute_as(call, Format::F32, shape, element)
    }

    /// The same in any format.
    pub(crate) fn compute_as(
        &mut self,
        call: Call,
        format: Format,
        shape: [u64; 4],
        element: impl Fn(&Memory, [u64; 4]) -> f64 + 'static,
    ) -> Value {
        self.compute_whole(call, format, shape, move |memory, output| {
            memory.fill(output, positions(shape).map(|at| element(memory, at)).collect());
        })
    }

    /// One for which `row` gives each row, from the position of its start.
    pub(crate) fn compute_rows(
        &mut self,
        call: Call,
        format: Format,
        shape: [u64; 4],
        row: impl Fn(&Memory, [u64; 4]) -> Vec<f64> + 'static,
    ) -> Value {
        self.compute_whole(call, format, shape, move |memory, output| {
            memory.fill(output, positions(output.rows()).flat_map(|at| row(memory, at)).collect());
        })
    }

    /// One whose `reference` writes its result as it likes.
    pub(crate) fn compute_whole(
        &mut self,
        call: Call,
        format: Format,
        shape: [u64; 4],
        reference: impl Fn(&mut Memory, Value) + 'static,
    ) -> Value {
        self.compute_in(call, Tensor::packed(format, shape, 0), reference)
    }

    /// The same with its dimensions in any order.
    pub(crate) fn compute_in(
        &mut self,
        call: Call,
        layout: Tensor,
        reference: impl Fn(&mut Memory, Value) + 'static,
    ) -> Value {
        self.push(call, None, layout, reference)
    }

    /// One that works in place on `target`.
    pub(crate) fn overwrite(
        &mut self,
        call: Call,
        target: Value,
        reference: impl Fn(&mut Memory, Value) + 'static,
    ) -> Value {
        self.push(call, Some(target.owner), target.tensor, reference)
    }
}

/// The bytes of a number, and what they hold.
fn stored(format: Format, number: f64) -> (Vec<u8>, f64) {
    let (half, brain) = (f16::from_f64(number), bf16::from_f64(number));
    match format {
        Format::F32 => ((number as f32).to_le_bytes().into(), (number as f32).into()),
        Format::F16 => (half.to_le_bytes().into(), half.into()),
        Format::BF16 => (brain.to_le_bytes().into(), brain.into()),
        Format::I32 => ((number as i32).to_le_bytes().into(), number.trunc()),
        Format::I64 => ((number as i64).to_le_bytes().into(), number.trunc()),
        _ => unreachable!("{format} has no encoder here: use `encoded`"),
    }
}
