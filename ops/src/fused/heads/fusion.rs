//! ```text
//! heads = [RMS_NORM [MUL]] [ROPE [SCALE]] [HADAMARD] [SET_ROWS]
//!       | [RMS_NORM [MUL]] ROPE CONCAT [SET_ROWS]      latent attention: only the end is turned
//! ```
//!
//! A norm with nothing after it is left to its own family, unless its result goes to a cache.

use ggml_rs_core::{Format, Tensor};
use ggml_rs_ffi::{Fields, Graph, Node, raw};

use crate::common::Weight;
use crate::copy::set_rows;
use crate::elementwise::{Function, function};
use crate::fused::heads::{Heads, HeadsPart};
use crate::fusion::{Chain, Fused, reads, single};
use crate::matmul::Matmul;

/// The keys' matmul and heads, and their views, are fewer nodes than this.
const MOST_NODES_TO_CACHE: usize = 24;

pub(super) fn fuse<'a>(graph: &Graph<'a>, first: usize) -> Vec<Fused<'a>> {
    let chain = Chain::before(graph, first);
    let mut walk = Walk { chain, parts: Vec::new(), operands: Vec::new(), found: Vec::new() };
    walk.run(graph);
    walk.found
}

pub(crate) fn is_hadamard(node: Node<'_>) -> bool {
    node.op() == "MUL_MAT" && node.parameters()[1] == raw::HINT_SRC0_IS_HADAMARD
}

/// Whether a SET_ROWS soon takes the result of node `index`.
pub(super) fn is_cached_later(graph: &Graph<'_>, index: usize) -> bool {
    let mut later = (index + 1..graph.len()).take(MOST_NODES_TO_CACHE).map(|at| graph.node(at));
    later.any(|node| {
        node.op() == "SET_ROWS" && node.source(0).is_some_and(|it| it.root() == graph.node(index))
    })
}

/// The nodes taken so far, and what they come to.
struct Walk<'a> {
    chain: Chain<'a>,
    parts: Vec<HeadsPart>,
    operands: Vec<Node<'a>>,
    found: Vec<Fused<'a>>,
}

impl<'a> Walk<'a> {
    fn run(&mut self, graph: &Graph<'a>) -> Option<()> {
        if let Some(part) = self.chain.take(|node| HeadsPart::of_rows(&set_rows(node)?)) {
            self.parts.push(part);
            return self.offer();
        }
        if let Some(norm) = self.take(|node| node.op() == "RMS_NORM") {
            self.norm(norm)?;
            if is_cached_later(graph, self.chain.end() - 1) {
                self.offer();
            }
        }
        let normed = self.tip();
        if let Some(rope) = self.take(|node| node.op() == "ROPE") {
            self.rope(rope, normed)?;
            if self.parts.len() == 1 {
                self.offer();
            }
            if let Some(concat) = self.take(|node| node.op() == "CONCAT") {
                self.concat(concat, normed, rope)?;
                return self.cache();
            }
            let [part] = &mut self.parts[..] else { return None };
            if let Some(factor) = self.chain.take(|node| plain_scale(node, rope)) {
                (part.factor, part.output) = (factor, single(self.chain.tip())?);
                self.offer();
            }
        }
        if let (tip, Some(node)) = (self.tip(), self.take(is_hadamard)) {
            self.hadamard(node, tip)?;
        }
        self.cache()
    }

    fn take(&mut self, suits: impl FnOnce(Node<'a>) -> bool) -> Option<Node<'a>> {
        self.chain.take(|node| suits(node).then_some(node))
    }

    fn tip(&self) -> Option<Node<'a>> {
        (!self.parts.is_empty()).then(|| self.chain.tip())
    }

    fn offer(&mut self) -> Option<()> {
        self.found.push(self.chain.fuse(Heads { parts: self.parts.clone() }, &self.operands, None));
        Some(())
    }

    /// Adds a part that copies `input` to `output`.
    fn start(&mut self, input: Node<'a>, output: Node<'a>) -> Option<&mut HeadsPart> {
        self.operands.push(input);
        self.parts.push(HeadsPart::new(single(input)?, single(output)?));
        self.parts.last_mut()
    }

    fn norm(&mut self, norm: Node<'a>) -> Option<()> {
        self.start(norm.source(0)?, norm)?.epsilon = Some(norm.float_parameter(0));
        if let Some(term) = self.chain.take_term("MUL") {
            self.parts[0].weight = Some(Weight::of(term)?);
            self.parts[0].output = single(self.chain.tip())?;
            self.operands.push(term);
        }
        Some(())
    }

    /// It makes a part of its own unless it turns what is `normed`.
    fn rope(&mut self, rope: Node<'a>, normed: Option<Node<'a>>) -> Option<()> {
        if rope.source(0) != normed {
            self.start(rope.source(0)?, rope)?;
        }
        self.operands.extend(rope.sources().skip(1));
        let part = self.parts.last_mut()?;
        part.rotation = Some(Fields::read(rope, crate::rope::read).ok()?.rotation);
        part.output = single(rope)?;
        Some(())
    }

    fn concat(&mut self, concat: Node<'a>, normed: Option<Node<'a>>, rope: Node<'a>) -> Option<()> {
        (concat.parameters()[0] == 0 && concat.source(1)? == rope).then_some(())?;
        let front = single(concat.source(0)?)?;
        self.parts.last_mut()?.first_column = front.shape[0];
        if let [part, _] = &mut self.parts[..] {
            reads(concat, 0, normed?).then_some(())?;
            part.input = with_shape(part.input, front.shape)?;
        } else {
            self.start(concat.source(0)?, concat)?;
        }
        let output = single(concat)?;
        self.parts.iter_mut().for_each(|part| part.output = output);
        self.offer()
    }

    fn hadamard(&mut self, node: Node<'a>, tip: Option<Node<'a>>) -> Option<()> {
        let Matmul { weights, input, output, .. } = Matmul::of(node)?;
        let size = input.shape[0];
        let is_plain = weights.shape == [size, size, 1, 1] && weights.format == Format::F32;
        match tip {
            Some(tip) => (reads(node, 1, tip) && self.parts[0].output.is_packed()).then_some(())?,
            None => self.start(node.source(1)?, node).map(drop)?,
        }
        let part = &mut self.parts[0];
        (is_plain && output.is_packed()).then_some(())?;
        (part.hadamard, part.output) = (Some(size), output.reshaped(part.output.shape));
        self.offer()
    }

    fn cache(&mut self) -> Option<()> {
        let (tip, parts) = (self.tip()?, &self.parts);
        self.parts = self.chain.take(|node| {
            let op =
                set_rows(node).filter(|_| node.source(0).map(Node::root) == Some(tip.root()))?;
            let is_whole = |part: &HeadsPart| part.input.shape[1..] == part.output.shape[1..];
            parts
                .iter()
                .map(|part| part.clone().followed_by(&op).filter(|_| is_whole(part)))
                .collect()
        })?;
        self.operands.extend(self.chain.tip().sources().skip(1));
        self.offer()
    }
}

/// The same rows in `shape`, if that is theirs or makes each a token of one head.
fn with_shape(rows: Tensor, shape: [u64; 4]) -> Option<Tensor> {
    let tokens = (rows.planes() == 1).then(|| rows.permuted([0, 2, 1, 3]));
    [Some(rows), tokens].into_iter().flatten().find(|it| it.shape == shape)
}

/// The factor, if `node` only multiplies `input` by one.
fn plain_scale(node: Node<'_>, input: Node<'_>) -> Option<f32> {
    match function(node)? {
        Function::Linear { factor, bias: 0.0 } if node.source(0)? == input => Some(factor),
        _ => None,
    }
}
