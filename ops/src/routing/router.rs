//! Fuses the nodes with which llama.cpp picks each token's experts and weighs them.
//!
//! ```text
//! pick    = ARGSORT GET_ROWS                                      by a view of the first columns
//! groups  = pick SUM_ROWS pick FILL SET_ROWS
//! routing = [SOFT_MAX | SIGMOID | SOFTPLUS SQRT] [ADD] [groups] pick
//!           [SOFT_MAX | SUM_ROWS (CLAMP | SCALE) DIV] [SCALE]
//! ```

use ggml_rs_core::{Format, Tensor};
use ggml_rs_ffi::{Graph, Node};

use crate::elementwise::{Function, function};
use crate::fusion::{Chain, Fused, reads};
use crate::routing::{Gating, Groups, Rescaling, Route};

/// Nodes that are wired as above. Their shapes have not been looked at.
pub struct Routing<'a> {
    pub chain: Chain<'a>,
    pub logits: Node<'a>,
    gating: Gating,
    bias: Option<Node<'a>>,
    groups: Option<GroupNodes<'a>>,
    experts: Pick<'a>,
    rescaling: Rescaling,
    /// The node that reduces the weights of each token, if any does.
    reduction: Option<Node<'a>>,
    factor: f32,
}

/// A descending sort, and the rows that its first indices select.
#[derive(Clone, Copy)]
struct Pick<'a> {
    sort: Node<'a>,
    rows: Node<'a>,
}

#[derive(Clone, Copy)]
struct GroupNodes<'a> {
    best_two: Pick<'a>,
    sums: Node<'a>,
    best_groups: Pick<'a>,
    masked: Node<'a>,
}

impl<'a> Routing<'a> {
    /// The one that starts at node `first`.
    pub fn at(graph: &Graph<'a>, first: usize) -> Option<Self> {
        // Every node of every graph is asked about, and nearly all are turned away here.
        if !matches!(graph.node(first).op(), "SOFT_MAX" | "UNARY" | "ARGSORT") {
            return None;
        }
        let mut chain = Chain::before(graph, first);
        let logits = graph.node(first).source(0)?;
        let gating = chain.attempt(|chain| take_gating(chain, logits)).unwrap_or(Gating::Identity);
        let is_gated = gating != Gating::Identity;
        let scores = if is_gated { chain.tip() } else { logits };
        let bias = if is_gated { chain.take_term("ADD") } else { None };
        let merits = if is_gated { chain.tip() } else { logits };
        // In place, the bias would become part of the weights too.
        if bias.is_some() && merits.root() != merits {
            return None;
        }
        let groups = chain.attempt(|chain| GroupNodes::take(chain, merits));
        let experts =
            Pick::take(&mut chain, groups.map_or(merits, |groups| groups.masked), scores)?;
        let (rescaling, reduction) = chain.attempt(take_rescaling).unzip();
        let rescaling = rescaling.unwrap_or(Rescaling::Identity);
        let tip = chain.tip();
        let factor = chain.take(|node| match function(node)? {
            Function::Linear { factor, bias: 0.0 } if reads(node, 0, tip) => Some(factor),
            _ => None,
        });
        let factor = factor.unwrap_or(1.0);
        Some(Self { chain, logits, gating, bias, groups, experts, rescaling, reduction, factor })
    }

    /// The op, if the shapes allow it.
    pub fn fuse(&self, graph: &Graph<'a>) -> Option<Fused<'a>> {
        let logits = self.logits.describe().ok()?;
        let [experts, tokens, ..] = logits.shape;
        let used = self.experts.count([experts, tokens, 1, 1], [1, experts, tokens, 1])?;
        let groups = match self.groups {
            Some(nodes) => Some(nodes.check(experts, tokens)?),
            None => None,
        };
        let result = self.chain.tip().describe().ok()?;
        let weights = Tensor::packed(Format::F32, [used, tokens, 1, 1], result.address);
        let is_reduced_by_token = |node: Node<'_>| has_shape(node.source(0), weights.shape);
        let fits = self.reduction.is_none_or(is_reduced_by_token)
            && (result.format, result.elements()) == (Format::F32, weights.elements())
            && result.is_packed();

        let bias = self.bias.map(Node::describe).transpose().ok()?;
        let order = self.experts.sort.describe().ok()?;
        let Self { gating, rescaling, factor, .. } = *self;
        // The one use is then the view of the first columns.
        let sort = self.experts.sort;
        let is_viewed = self.experts.rows.source(1)? != sort;
        let orders_all = !(is_viewed && graph.is_private(sort) && graph.uses(sort) == 1);
        let op =
            Route { logits, gating, bias, groups, order, orders_all, rescaling, factor, weights };
        let operands: Vec<_> = self.bias.into_iter().collect();
        fits.then(|| self.chain.fuse(op, &operands, Some(self.experts.sort)))
    }
}

fn has_shape(node: Option<Node<'_>>, shape: [u64; 4]) -> bool {
    node.is_some_and(|node| node.shape() == shape.map(u64::cast_signed))
}

fn take_function<'a>(chain: &mut Chain<'a>, input: Node<'a>, wanted: Function) -> Option<()> {
    chain.take(|node| (function(node)? == wanted && node.source(0)? == input).then_some(()))
}

/// A softmax with no mask, sinks or scale.
fn take_soft_max<'a>(chain: &mut Chain<'a>, input: Node<'a>) -> Option<Node<'a>> {
    let is_plain = |node: &Node<'_>| node.sources().count() == 1 && node.float_parameter(0) == 1.0;
    chain.attempt(|chain| chain.take_on("SOFT_MAX", input).filter(is_plain))
}

fn take_gating<'a>(chain: &mut Chain<'a>, logits: Node<'a>) -> Option<Gating> {
    if take_soft_max(chain, logits).is_some() {
        return Some(Gating::SoftMax);
    }
    if take_function(chain, logits, Function::Sigmoid).is_some() {
        return Some(Gating::Sigmoid);
    }
    take_function(chain, logits, Function::Softplus)?;
    take_function(chain, chain.tip(), Function::Sqrt).map(|()| Gating::RootSoftplus)
}

/// Also gives the node that reduces.
fn take_rescaling<'a>(chain: &mut Chain<'a>) -> Option<(Rescaling, Node<'a>)> {
    let weights = chain.tip();
    if let Some(soft_max) = take_soft_max(chain, weights) {
        return Some((Rescaling::SoftMax, soft_max));
    }
    let sum = chain.take_on("SUM_ROWS", weights)?;
    let rescaling = chain.take(|node| match function(node).filter(|_| reads(node, 0, sum))? {
        Function::Clamp { least, greatest: f32::INFINITY } => {
            Some(Rescaling::Sum { offset: 0.0, least })
        }
        Function::Linear { factor: 1.0, bias } => {
            Some(Rescaling::Sum { offset: bias, least: f32::NEG_INFINITY })
        }
        _ => None,
    })?;
    let divisor = chain.tip();
    let quotient = chain.take_on("DIV", weights)?;
    let is_wired = quotient.source(0)? == sum.source(0)?
        && quotient.source(1)? == divisor
        && divisor.source(0)? == sum;
    is_wired.then_some((rescaling, sum))
}

impl<'a> Pick<'a> {
    /// Sorts `keys` and picks from `table`.
    fn take(chain: &mut Chain<'a>, keys: Node<'a>, table: Node<'a>) -> Option<Self> {
        const DESCENDING: i32 = 1;
        let sort = chain.take_on("ARGSORT", keys)?;
        let rows = chain.take_on("GET_ROWS", table)?;
        (sort.parameters()[0] == DESCENDING && rows.source(1)?.root() == sort)
            .then_some(Self { sort, rows })
    }

    /// How many rows are picked by each row of keys, if the keys and the table have these shapes.
    fn count(self, keys: [u64; 4], table: [u64; 4]) -> Option<u64> {
        let (mut first, indices) =
            (self.sort.describe().ok()?, self.rows.source(1)?.describe().ok()?);
        let fits = first.shape == keys && has_shape(self.rows.source(0), table);
        first.shape[0] = indices.shape[0].min(keys[0]);
        (fits && indices == first).then_some(indices.shape[0])
    }
}

impl<'a> GroupNodes<'a> {
    fn take(chain: &mut Chain<'a>, merits: Node<'a>) -> Option<Self> {
        let best_two = Pick::take(chain, merits, merits)?;
        let sums = chain.take_on("SUM_ROWS", best_two.rows)?;
        let best_groups = Pick::take(chain, sums, merits)?;
        let filled = chain.take_on("FILL", merits)?;
        let masked = chain.take_on("SET_ROWS", best_groups.rows)?;
        let is_wired = filled.float_parameter(0) == f32::NEG_INFINITY
            && filled.root() == filled
            && masked.source(1)? == best_groups.rows.source(1)?
            && masked.source(2)? == filled;
        is_wired.then_some(Self { best_two, sums, best_groups, masked })
    }

    fn check(self, experts: u64, tokens: u64) -> Option<Groups> {
        let count = self.masked.shape()[1].cast_unsigned();
        let size = experts.checked_div(count)?;
        let grouped = [size, count, tokens, 1];
        let used = self.best_groups.count([count, tokens, 1, 1], grouped)?;
        let fits = self.best_two.count(grouped, [1, size, count, tokens])? == 2
            && has_shape(self.sums.source(0), [2, count, tokens, 1])
            && has_shape(Some(self.masked), grouped);
        fits.then_some(Groups { count, used })
    }
}
