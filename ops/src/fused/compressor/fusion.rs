//! ```text
//! table   = CONCAT(state, tokens)
//! windows = GET_ROWS(table)
//!         | CONCAT(CONT earlier, CONT later)      two views of GET_ROWS(CONCAT(table, FILL))
//! keys    = CONT SUM_ROWS MUL(CONT windows, SOFT_MAX CONT windows)    these CONTs transpose
//! ```

use ggml_rs_core::{Format, Tensor};
use ggml_rs_ffi::{AllocationDeps, Graph, Node};

use crate::copy::Concat;
use crate::elementwise::Fill;
use crate::fused::compressor::{Compressor, Table};
use crate::fusion::{Deferred, Web, op_of, single};
use crate::norm::SoftMax;

/// More than the nodes from the first CONCAT to the SUM_ROWS, views included.
const REACH: usize = 64;

/// Nodes that are wired as above. Their shapes have not been looked at.
struct Wiring<'a> {
    web: Web<'a>,
    /// Of the values, and of the scores.
    sides: [Side<'a>; 2],
    soft_max: Node<'a>,
    product: Node<'a>,
    sum: Node<'a>,
    last: Node<'a>,
}

#[derive(Clone, Copy)]
struct Side<'a> {
    table: Node<'a>,
    rows: Node<'a>,
    overlap: Option<Overlap<'a>>,
    transposed: Node<'a>,
}

#[derive(Clone, Copy)]
struct Overlap<'a> {
    fill: Node<'a>,
    padded: Node<'a>,
    halves: [Node<'a>; 2],
    joined: Node<'a>,
}

impl<'a> Wiring<'a> {
    /// The one whose values' table is at `index`.
    fn at(graph: &Graph<'a>, index: usize) -> Option<Self> {
        let first = Some(graph.node(index)).filter(|it| it.op() == "CONCAT")?;
        let mut later = (index..graph.len()).take(REACH).map(|at| graph.node(at));
        let mut web = Web::around(graph, index);
        let sum = web.take("SUM_ROWS", later.find(|node| node.op() == "SUM_ROWS")?)?;
        let product = web.take_source("MUL", sum, 0)?;
        let soft_max = web.take_source("SOFT_MAX", product, 1)?;
        let sides = [Side::take(&mut web, product)?, Side::take(&mut web, soft_max)?];
        let last = web.take_reader("CONT", sum, 0)?;
        (sides[0].table == first).then_some(Self { web, sides, soft_max, product, sum, last })
    }

    fn operands(&self) -> impl Iterator<Item = Node<'a>> {
        self.sides.into_iter().flat_map(|side| side.table.sources().chain(side.rows.source(1)))
    }
}

impl<'a> Side<'a> {
    /// The one that makes the first operand of `reader`.
    fn take(web: &mut Web<'a>, reader: Node<'a>) -> Option<Self> {
        let transposed = web.take_source("CONT", reader, 0)?;
        let Some(joined) = web.take_source("CONCAT", transposed, 0) else {
            let rows = web.take_source("GET_ROWS", transposed, 0)?;
            let table = web.take("CONCAT", rows.source(0)?)?;
            return Some(Self { table, rows, overlap: None, transposed });
        };
        let halves = [web.take_source("CONT", joined, 0)?, web.take_source("CONT", joined, 1)?];
        let rows = web.take_source("GET_ROWS", halves[0], 0)?;
        let padded = web.take("CONCAT", rows.source(0)?)?;
        let table = web.take("CONCAT", padded.source(0)?)?;
        let overlap = Overlap { fill: web.take_source("FILL", padded, 1)?, padded, halves, joined };
        let is_wired = halves[1].source(0)?.root() == rows;
        is_wired.then_some(Self { table, rows, overlap: Some(overlap), transposed })
    }

    /// The table and the indices, if they make windows of this shape.
    fn read(&self, shape @ [window, size, keys, _]: [u64; 4]) -> Option<(Table, Tensor)> {
        let of_rows = |node| op_of::<Concat>(node).filter(|it| it.dimension == 1);
        let (Concat { first, second, .. }, rows) = (of_rows(self.table)?, single(self.rows)?);
        let source = |node: Node<'_>| single(node.source(0)?);
        let (windows, filler, halves) = match self.overlap {
            None => (rows, 0.0, 1),
            Some(Overlap { fill, padded, halves, joined }) => {
                let (fill, joined) = (op_of::<Fill>(fill)?, of_rows(joined)?);
                let count = window / 2 * keys;
                let is_half = |half: u64, read: Tensor| {
                    let (columns, lines) = (half * size, half * count);
                    let view =
                        rows.sliced(0, columns..columns + size).sliced(1, lines..lines + count);
                    let copy = halves[half as usize];
                    source(copy).is_some_and(|it| is_alike(&it, &view))
                        && single(copy)
                            .is_some_and(|it| it.reshaped([size, window / 2, keys, 1]) == read)
                };
                let is_wired = rows.shape == [2 * size, 2 * count, 1, 1]
                    && of_rows(padded)?.second == fill.output.reshaped([2 * size, 1, 1, 1])
                    && is_half(0, joined.first)
                    && is_half(1, joined.second);
                (is_wired.then_some(joined.output)?, fill.value, 2)
            }
        };
        let indices = self.rows.source(1)?.describe().ok()?;
        let is_wired = indices.shape == [window * keys, 1, 1, 1]
            && indices.format == Format::I32
            && indices.is_packed()
            && windows.is_packed()
            && source(self.transposed)?
                == windows.reshaped([size, window, keys, 1]).permuted([1, 0, 2, 3])
            && single(self.transposed)?.shape == shape;
        let indices = indices.reshaped([window / halves, keys, halves, 1]);
        is_wired.then_some((Table { parts: [first, second], filler }, indices))
    }
}

/// Whether two matrices are the same elements, whatever their unused strides.
fn is_alike(a: &Tensor, b: &Tensor) -> bool {
    (a.address, a.shape) == (b.address, b.shape) && a.strides[..2] == b.strides[..2]
}

pub(super) fn keep(graph: &Graph<'_>, index: usize, deps: &AllocationDeps) -> Option<usize> {
    let wiring = Wiring::at(graph, index)?;
    wiring.operands().for_each(|operand| deps.keep(operand.root(), wiring.last));
    Some(index + 1)
}

pub(super) fn defer<'a>(graph: &Graph<'a>, index: usize) -> Option<Deferred<'a>> {
    let wiring = Wiring::at(graph, index)?;
    let Wiring { ref web, sides, soft_max, product, sum, last } = wiring;
    let shape @ [_, size, keys, _] = single(product)?.shape;
    let ((values, indices), (scores, same)) = (sides[0].read(shape)?, sides[1].read(shape)?);
    let SoftMax { mask: None, sinks: None, scale: 1.0, .. } = op_of(soft_max)? else { return None };
    let reads = |node: Node<'a>, index, made| node.source(index) == Some(made);
    let (summed, output) = (single(last.source(0)?)?, single(last)?);
    let is_wired = indices == same
        && reads(product, 0, sides[0].transposed)
        && reads(product, 1, soft_max)
        && reads(soft_max, 0, sides[1].transposed)
        && reads(sum, 0, product)
        && summed == single(sum)?.permuted([1, 0, 2, 3])
        && output.is_packed();
    let op = Compressor { values, scores, indices, output: output.reshaped([size, keys, 1, 1]) };
    is_wired.then(|| web.defer(op, wiring.operands().collect(), &[last]))
}
