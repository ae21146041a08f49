//! Finds a layer of experts among planned ops.
//!
//! ```text
//! network = (gated matmul | matmul, RELU and SQR) matmul
//! experts = Route network WeightedSum [network]       the shared down adds the sum and the residual
//!         | Route network network SharedSum
//! ```

use ggml_rs_core::{Evidence, Tensor};
use ggml_rs_ffi::{AllocationDeps, Graph, Node};

use crate::Op;
use crate::common::Precision;
use crate::fused::experts::{Experts, Network, Shared};
use crate::fused::shared_expert::SharedSum;
use crate::fusion::{Deferred, Work};
use crate::matmul::Matmul;
use crate::routing::{Route, Routing, WeightedSum};

/// More than the nodes from a routing to the end of its layer, views included.
const REACH: usize = 96;

/// The logits are read until the layer ends, which is before the next norm.
pub(super) fn keep(graph: &Graph<'_>, first: usize, deps: &AllocationDeps) -> Option<usize> {
    let Routing { chain, logits, .. } = Routing::at(graph, first)?;
    let rest = (chain.end()..graph.len()).take(REACH).map(|at| graph.node(at));
    let layer = rest.take_while(|node| !matches!(node.op(), "RMS_NORM" | "NORM"));
    deps.keep(logits.root(), layer.filter(|node| !node.is_passive()).last()?);
    Some(chain.end())
}

pub(super) fn absorb<'a>(graph: &Graph<'a>, run: &[Work]) -> Option<Deferred<'a>> {
    let mut walk = Walk { graph: *graph, run, taken: Vec::new(), operands: Vec::new(), next: 0 };
    let route = walk.take::<Route>().filter(|route| route.logits.rows() == 1)?.clone();
    let (routed, up, down) = walk.network()?;
    let (input, results) = (up.input, walk.result());
    let is_routed = |(matmul, at): (&Matmul, usize)| {
        matmul.routes.is_some_and(|routes| {
            routes.address == route.order.address
                && routes.shape == route.weights.shape
                && routes.has_packed_rows()
                && walk.is_made_by(0, at, &routes)
        })
    };
    [(up, 1), (down, walk.next - 1)].into_iter().all(is_routed).then_some(())?;

    let mut op = Experts {
        route,
        input,
        routed,
        shared: None,
        shared_gate: None,
        addend: None,
        output: down.output,
        ruled: Vec::new(),
    };
    let is_gated = run.get(walk.next)?.op.downcast::<WeightedSum>().is_none();
    let sum = if is_gated { walk.gated_end(&mut op)? } else { walk.take::<WeightedSum>()? };
    let is_wired = sum.rows == down.output
        && walk.source(&sum.rows)?.root() == results
        && sum.weights.address == op.route.weights.address
        && sum.weights.is_packed()
        && walk.is_made_by(0, walk.next - 1, &sum.weights);
    is_wired.then_some(())?;
    (op.addend, op.output) = (sum.addend, sum.output);
    sum.addend.iter().try_for_each(|addend| walk.read(addend))?;
    if !is_gated && sum.addend.is_none() {
        let mut longer = walk.clone();
        if let Some(whole) = longer.shared_end(&op) {
            return Some(longer.defer(whole));
        }
    }
    Some(walk.defer(op))
}

/// The works taken so far.
#[derive(Clone)]
struct Walk<'r, 'a> {
    graph: Graph<'a>,
    run: &'r [Work],
    taken: Vec<usize>,
    operands: Vec<Node<'a>>,
    next: usize,
}

impl<'r, 'a> Walk<'r, 'a> {
    fn take<T: Op>(&mut self) -> Option<&'r T> {
        let op = self.run.get(self.next)?.op.downcast()?;
        self.taken.push(self.next);
        self.next += 1;
        Some(op)
    }

    fn nodes(&self, work: usize) -> impl Iterator<Item = Node<'a>> {
        self.run[work].members.iter().map(|&index| self.graph.node(index))
    }

    /// The node that the last work writes.
    fn result(&self) -> Node<'a> {
        self.nodes(self.next - 1).last().expect("a work has members")
    }

    /// The node through which a work reads `tensor`.
    fn source_of(&self, work: usize, tensor: &Tensor) -> Option<Node<'a>> {
        let is_outside = |source: &Node<'a>| !self.nodes(work).any(|node| node == source.root());
        let mut sources = self.nodes(work).flat_map(Node::sources).filter(is_outside);
        sources.find(|source| source.address() == tensor.address)
    }

    /// The same for the last work.
    fn source(&self, tensor: &Tensor) -> Option<Node<'a>> {
        self.source_of(self.next - 1, tensor)
    }

    fn is_made_by(&self, maker: usize, reader: usize, tensor: &Tensor) -> bool {
        let source = self.source_of(reader, tensor);
        source.is_some_and(|source| self.nodes(maker).any(|node| node == source.root()))
    }

    /// Notes an operand of the last work that must come from outside.
    fn read(&mut self, tensor: &Tensor) -> Option<()> {
        self.operands.push(self.source(tensor)?);
        Some(())
    }

    /// With its first matmul and its last, whose addend is for the caller to account for.
    fn network(&mut self) -> Option<(Network, &'r Matmul, &'r Matmul)> {
        let is_plain = |it: &&Matmul| it.precision == Precision::Any && it.affine.scale.is_none();
        let up = self.take::<Matmul>().filter(is_plain).filter(|up| up.addend.is_none())?;
        self.read(&up.input)?;
        let (gate, gate_bias) = match &up.gate {
            Some(gate) => {
                let (weights, affine) = up.gate_matmul().filter(|it| it.1.scale.is_none())?;
                (Some((*weights, gate.activation)), affine.bias)
            }
            None => up.squares_relu.then_some((None, None))?,
        };
        let hidden = self.result().describe().ok()?;
        let down = self.take::<Matmul>().filter(is_plain)?;
        (down.gate.is_none() && !down.squares_relu).then_some(())?;
        (down.input == hidden && hidden.shape == up.output.shape && self.follows(&hidden))
            .then_some(())?;
        let biases = [gate_bias, up.affine.bias, down.affine.bias];
        Some((Network { gate, up: up.weights, down: down.weights, biases }, up, down))
    }

    /// Whether the last work has `tensor` from the one before.
    fn follows(&self, tensor: &Tensor) -> bool {
        self.is_made_by(self.next - 2, self.next - 1, tensor)
    }

    /// A network of the same input, and its last matmul.
    fn shared(&mut self, op: &Experts) -> Option<(Network, &'r Matmul)> {
        let input = self.operands[0].root();
        let (network, up, down) = self.network()?;
        let is_same = self.operands.last()?.root() == input
            && (up.input.address, up.input.shape) == (op.input.address, op.input.shape);
        (is_same && up.routes.is_none() && down.routes.is_none()).then_some((network, down))
    }

    /// `op` with a shared expert whose last matmul adds the sum so far, and perhaps a residual.
    fn shared_end(&mut self, op: &Experts) -> Option<Experts> {
        let sum = self.next - 1;
        let (mut network, down) = self.shared(op)?;
        let terms = Vec::from_iter(network.biases[2].take().into_iter().chain(down.addend));
        let is_sum =
            |term: &Tensor| *term == op.output && self.is_made_by(sum, self.next - 1, term);
        let (sums, addends): (Vec<_>, Vec<_>) = terms.into_iter().partition(is_sum);
        network.slots_beside(&op.routed).filter(|_| sums.len() == 1)?;
        addends.iter().try_for_each(|addend| self.read(addend))?;
        let shared = Some(Shared::Network(Box::new(network)));
        Some(Experts {
            shared,
            addend: addends.first().copied(),
            output: down.output,
            ..op.clone()
        })
    }

    /// Adds a shared expert with a gate to `op`. One in other formats stays where it is.
    fn gated_end(&mut self, op: &mut Experts) -> Option<&'r WeightedSum> {
        let routed_works = self.taken.len();
        let (network, down) = self.shared(op)?;
        let SharedSum { sum, shared, gate_weights, gate_input } = self.take()?;
        let has_same_input = self.source(gate_input)?.root() == self.operands[0].root()
            && gate_input.address == op.input.address;
        (has_same_input && *shared == down.output && self.follows(shared)).then_some(())?;
        self.read(gate_weights)?;
        op.shared_gate = Some(*gate_weights);
        op.shared = Some(if network.slots_beside(&op.routed).is_some() && down.addend.is_none() {
            Shared::Network(Box::new(network))
        } else {
            self.taken.drain(routed_works..self.taken.len() - 1);
            Shared::Result(*shared)
        });
        Some(sum)
    }

    fn defer(self, op: Experts) -> Deferred<'a> {
        let works = self.taken.iter().map(|&at| &self.run[at]);
        let ruled = works.clone().filter(|work| work.plan.evidence == Some(Evidence::Forced));
        let ruled = ruled.filter_map(|work| work.op.downcast().cloned().zip(work.plan.choice));
        let op = Experts { ruled: ruled.collect(), ..op };
        let mut members = Vec::from_iter(works.flat_map(|work| &work.members).copied());
        members.sort_unstable();
        let written = Vec::from_iter(members.last().copied());
        Deferred { members, written, operands: self.operands, op: Box::new(op) }
    }
}
