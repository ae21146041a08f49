//! Finds runs of nodes that are wired as a matmul kernel could compute them.
//!
//! ```text
//! linear    = MUL_MAT [MUL] [ADD]  |  MUL_MAT_ID [REPEAT GET_ROWS MUL] [ADD_ID]
//! pattern   = linear [linear GLU] [ADD]  |  linear RELU SQR
//! ```
//!
//! Only views may lie between the nodes. Shapes, formats and flags are not looked at, so a graph
//! has the same patterns at every batch size. Whether one may be fused is for `fusion` to say.

use ggml_rs_ffi::{Graph, Node};

use crate::elementwise::{Function, function};
use crate::fusion::other_side;

/// A factor or a summand that a run of nodes applies to the result before it.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    /// What is applied. In a linear with routes, it has a row for each expert.
    pub operand: Node<'a>,
    /// The index of the node that applies it.
    index: usize,
}

/// A matmul with its scale and bias.
#[derive(Clone, Copy)]
pub struct Linear<'a> {
    pub matmul: Node<'a>,
    pub scale: Option<Term<'a>>,
    pub bias: Option<Term<'a>>,
    /// The index of the matmul.
    index: usize,
}

/// The linear that a GLU takes as its gate.
#[derive(Clone, Copy)]
pub struct GateLinear<'a> {
    pub linear: Linear<'a>,
    pub glu: Node<'a>,
    /// Whether the linear is an op of its own, whose result the up linear reads.
    pub apart: bool,
    /// The index of the GLU.
    index: usize,
}

#[derive(Clone, Copy)]
pub struct Pattern<'a> {
    /// The only linear, or the up linear.
    pub linear: Linear<'a>,
    pub gate: Option<GateLinear<'a>>,
    pub addend: Option<Term<'a>>,
    /// The index of the SQR that follows a RELU.
    pub square: Option<usize>,
}

/// The patterns of two or more nodes that start at node `first`: the longest, then the next best.
pub fn patterns<'a>(graph: &Graph<'a>, first: usize) -> Vec<Pattern<'a>> {
    let Some(linear) = Linear::at(graph, first) else { return Vec::new() };
    let routed = linear.routes().is_some();
    let with_addend = |pattern: Pattern<'a>| {
        let addend = term_after(graph, pattern.last(), "ADD").filter(|_| !routed)?;
        Some(Pattern { addend: Some(addend), ..pattern })
    };

    let mut found = Vec::new();
    if let Some((up, gate)) = pair_with(graph, linear) {
        let pair = Pattern { linear: up, gate: Some(gate), addend: None, square: None };
        found.extend(with_addend(pair));
        found.extend([pair, Pattern { gate: Some(GateLinear { apart: true, ..gate }), ..pair }]);
    }
    let whole = Pattern { linear, gate: None, addend: None, square: None };
    let square = function_after(graph, linear.last(), Function::Relu)
        .and_then(|relu| function_after(graph, relu, Function::Square));
    found.extend(square.map(|_| Pattern { square, ..whole }));
    let unbiased = Pattern { linear: Linear { bias: None, ..linear }, ..whole };
    if linear.bias.is_some() {
        found.extend(with_addend(whole));
        // An addend can do all that a bias can, and may also be a residual.
        found.push(if routed { whole } else { Pattern { addend: linear.bias, ..unbiased } });
    }
    found.extend(linear.scale.map(|_| unbiased));
    found
}

impl<'a> Linear<'a> {
    fn at(graph: &Graph<'a>, index: usize) -> Option<Self> {
        let matmul = graph.node(index);
        if !matches!(matmul.op(), "MUL_MAT" | "MUL_MAT_ID") {
            return None;
        }
        let mut linear = Self { matmul, scale: None, bias: None, index };
        if let Some(routes) = linear.routes() {
            linear.scale = expert_scale_after(graph, index, routes);
            linear.bias = expert_bias_after(graph, linear.last(), routes);
        } else {
            linear.scale = term_after(graph, index, "MUL");
            linear.bias = term_after(graph, linear.last(), "ADD");
        }
        Some(linear)
    }

    fn routes(&self) -> Option<Node<'a>> {
        self.matmul.source(2)
    }

    /// The index of the node that holds the linear's result.
    pub fn last(&self) -> usize {
        self.bias.or(self.scale).map_or(self.index, |term| term.index)
    }

    /// The tensors that the linear reads.
    fn operands(self) -> impl Iterator<Item = Node<'a>> {
        let terms = [self.scale, self.bias].into_iter().flatten();
        self.matmul.sources().chain(terms.map(|term| term.operand))
    }
}

impl<'a> Pattern<'a> {
    /// The index of the node that holds the result.
    pub fn last(&self) -> usize {
        let before_addend = self.gate.map_or(self.linear.last(), |gate| gate.index);
        self.addend.map(|addend| addend.index).or(self.square).unwrap_or(before_addend)
    }

    /// The indices of the nodes, in order.
    pub fn members(&self, graph: &Graph<'_>) -> Vec<usize> {
        let first =
            self.gate.map_or(self.linear.index, |gate| gate.linear.index.min(self.linear.index));
        (first..=self.last()).filter(|&index| !graph.node(index).is_passive()).collect()
    }

    /// The tensors that the linears read: all operands but the addend.
    pub fn linear_operands(&self) -> impl Iterator<Item = Node<'a>> + use<'a> {
        self.gate
            .map(|gate| gate.linear)
            .into_iter()
            .chain([self.linear])
            .flat_map(Linear::operands)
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

fn function_after(graph: &Graph<'_>, result: usize, wanted: Function) -> Option<usize> {
    let index = after(graph, result)?;
    let node = graph.node(index);
    (node.source(0)? == graph.node(result) && function(node)? == wanted).then_some(index)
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

/// The up linear and the gate, if `first` and the linear after it meet in a GLU.
fn pair_with<'a>(graph: &Graph<'a>, first: Linear<'a>) -> Option<(Linear<'a>, GateLinear<'a>)> {
    let second = Linear::at(graph, after(graph, first.last())?)?;
    let (index, glu) = next(graph, second.last(), "GLU")?;
    if first.matmul.source(1) != second.matmul.source(1) || first.routes() != second.routes() {
        return None;
    }
    let result = |linear: Linear<'_>| Some(graph.node(linear.last()));
    [(first, second), (second, first)]
        .into_iter()
        .find(|&(gate, up)| glu.source(0) == result(gate) && glu.source(1) == result(up))
        .map(|(linear, up)| (up, GateLinear { linear, glu, apart: false, index }))
}
