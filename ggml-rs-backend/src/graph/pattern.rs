//! Finds runs of nodes that are wired as a product kernel could compute them.
//!
//! ```text
//! lane    = MUL_MAT [MUL] [ADD]  |  MUL_MAT_ID [REPEAT GET_ROWS MUL] [ADD_ID]
//! pattern = lane [lane GLU] [ADD]
//! ```
//!
//! Only views may lie between the nodes. Shapes, formats and flags are not looked at, so a graph
//! has the same patterns at every batch size. Whether one may be fused is for `fusion` to say.

use ggml_rs_ffi::{Graph, Node};

use super::chain::other_side;

/// A factor or a summand that a run of nodes applies to the result before it.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    /// What is applied. In a lane with routes, it has a row for each expert.
    pub operand: Node<'a>,
    /// The index of the node that applies it.
    index: usize,
}

/// A product with its scale and bias.
#[derive(Clone, Copy)]
pub struct Lane<'a> {
    pub product: Node<'a>,
    pub scale: Option<Term<'a>>,
    pub bias: Option<Term<'a>>,
    /// The index of the product.
    index: usize,
}

/// The lane that a GLU takes as its gate.
#[derive(Clone, Copy)]
pub struct GateLane<'a> {
    pub lane: Lane<'a>,
    pub glu: Node<'a>,
    /// Whether the lane is an op of its own, whose result the up lane reads.
    pub apart: bool,
    /// The index of the GLU.
    index: usize,
}

#[derive(Clone, Copy)]
pub struct Pattern<'a> {
    /// The only lane, or the up lane.
    pub lane: Lane<'a>,
    pub gate: Option<GateLane<'a>>,
    pub addend: Option<Term<'a>>,
}

/// The patterns of two or more nodes that start at node `first`: the longest, then the next best.
pub fn patterns<'a>(graph: &Graph<'a>, first: usize) -> Vec<Pattern<'a>> {
    let Some(lane) = Lane::at(graph, first) else { return Vec::new() };
    let routed = lane.routes().is_some();
    let with_addend = |pattern: Pattern<'a>| {
        let addend = term_after(graph, pattern.last(), "ADD").filter(|_| !routed)?;
        Some(Pattern { addend: Some(addend), ..pattern })
    };

    let mut found = Vec::new();
    if let Some((up, gate)) = pair_with(graph, lane) {
        let pair = Pattern { lane: up, gate: Some(gate), addend: None };
        found.extend(with_addend(pair));
        found.extend([pair, Pattern { gate: Some(GateLane { apart: true, ..gate }), ..pair }]);
    }
    let whole = Pattern { lane, gate: None, addend: None };
    let unbiased = Pattern { lane: Lane { bias: None, ..lane }, ..whole };
    if lane.bias.is_some() {
        found.extend(with_addend(whole));
        // An addend can do all that a bias can, and may also be a residual.
        found.push(if routed { whole } else { Pattern { addend: lane.bias, ..unbiased } });
    }
    found.extend(lane.scale.map(|_| unbiased));
    found
}

impl<'a> Lane<'a> {
    fn at(graph: &Graph<'a>, index: usize) -> Option<Self> {
        let product = graph.node(index);
        if !matches!(product.op(), "MUL_MAT" | "MUL_MAT_ID") {
            return None;
        }
        let mut lane = Self { product, scale: None, bias: None, index };
        if let Some(routes) = lane.routes() {
            lane.scale = expert_scale_after(graph, index, routes);
            lane.bias = expert_bias_after(graph, lane.last(), routes);
        } else {
            lane.scale = term_after(graph, index, "MUL");
            lane.bias = term_after(graph, lane.last(), "ADD");
        }
        Some(lane)
    }

    fn routes(&self) -> Option<Node<'a>> {
        self.product.source(2)
    }

    /// The index of the node that holds the lane's result.
    pub fn last(&self) -> usize {
        self.bias.or(self.scale).map_or(self.index, |term| term.index)
    }

    /// The tensors that the lane reads.
    fn operands(self) -> impl Iterator<Item = Node<'a>> {
        let terms = [self.scale, self.bias].into_iter().flatten();
        self.product.sources().chain(terms.map(|term| term.operand))
    }
}

impl<'a> Pattern<'a> {
    /// The index of the node that holds the result.
    pub fn last(&self) -> usize {
        let before_addend = self.gate.map_or(self.lane.last(), |gate| gate.index);
        self.addend.map_or(before_addend, |addend| addend.index)
    }

    /// The indices of the nodes, in order.
    pub fn members(&self, graph: &Graph<'_>) -> Vec<usize> {
        let first = self.gate.map_or(self.lane.index, |gate| gate.lane.index.min(self.lane.index));
        (first..=self.last()).filter(|&index| !graph.node(index).is_passive()).collect()
    }

    /// The tensors that the lanes read: all operands but the addend.
    pub fn lane_operands(&self) -> impl Iterator<Item = Node<'a>> + use<'a> {
        self.gate.map(|gate| gate.lane).into_iter().chain([self.lane]).flat_map(Lane::operands)
    }
}

/// The index of the next node after `index` that is not a view.
fn after(graph: &Graph<'_>, index: usize) -> Option<usize> {
    (index + 1..graph.len()).find(|&next| !graph.node(next).is_passive())
}

/// That node and its index, if it is an `op`.
fn next<'a>(graph: &Graph<'a>, index: usize, op: &str) -> Option<(usize, Node<'a>)> {
    let next = after(graph, index)?;
    Some((next, graph.node(next))).filter(|(_, node)| node.op() == op)
}

fn term_after<'a>(graph: &Graph<'a>, result: usize, op: &str) -> Option<Term<'a>> {
    let (index, binary) = next(graph, result, op)?;
    Some(Term { operand: other_side(binary, graph.node(result))?, index })
}

/// ggml has no MUL_ID: hosts repeat the table for every token and pick its rows. A plain MUL after
/// a MUL_MAT_ID applies the router's weights, and starts another fusion.
fn expert_scale_after<'a>(graph: &Graph<'a>, result: usize, routes: Node<'a>) -> Option<Term<'a>> {
    let (index, repeat) = next(graph, result, "REPEAT")?;
    let (index, rows) = next(graph, index, "GET_ROWS")?;
    let (index, mul) = next(graph, index, "MUL")?;
    let wired = rows.source(0)? == repeat
        && rows.source(1)? == routes
        && other_side(mul, graph.node(result))? == rows;
    wired.then_some(Term { operand: repeat.source(0)?, index })
}

fn expert_bias_after<'a>(graph: &Graph<'a>, result: usize, routes: Node<'a>) -> Option<Term<'a>> {
    let (index, add) = next(graph, result, "ADD_ID")?;
    let wired = add.source(0)? == graph.node(result) && add.source(2)? == routes;
    wired.then_some(Term { operand: add.source(1)?, index })
}

/// The up lane and the gate, if `first` and the lane after it meet in a GLU.
fn pair_with<'a>(graph: &Graph<'a>, first: Lane<'a>) -> Option<(Lane<'a>, GateLane<'a>)> {
    let second = Lane::at(graph, after(graph, first.last())?)?;
    let (index, glu) = next(graph, second.last(), "GLU")?;
    if first.product.source(1) != second.product.source(1) || first.routes() != second.routes() {
        return None;
    }
    let result = |lane: Lane<'_>| Some(graph.node(lane.last()));
    [(first, second), (second, first)]
        .into_iter()
        .find(|&(gate, up)| glu.source(0) == result(gate) && glu.source(1) == result(up))
        .map(|(lane, up)| (up, GateLane { lane, glu, apart: false, index }))
}
