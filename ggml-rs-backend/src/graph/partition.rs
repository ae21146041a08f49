//! Gives each node to our kernels or to the stock backend.

use std::collections::HashMap;
use std::iter;
use std::ops::Range;

use ggml_rs_dispatch::policy::{CANNOT_OBEY, Decision, Policy, Reason};
use ggml_rs_dispatch::{Format, MulMat, Op, Plan, Refusal, Standing};
use ggml_rs_ffi::{Graph, Node};

use super::chain::Fused;
use super::fusion::fuse;
use super::pattern::patterns;
use super::routing::Routing;
use super::translate::{has_work, translate, writes_nothing};
use super::weighting::Weighting;
use super::{merge, projections, row_fusion};
use crate::counters::Fate;
use crate::error::Error;

pub const UNMEASURED: Refusal = left_to_stock(Reason::Unmeasured);
const WRITES_ELSEWHERE: Refusal = Refusal::Unsupported("in place on memory that is not ours");
const ROUTED_ELSEWHERE: Refusal = Refusal::Unsupported("expert ids from a refused node");
const FOLLOWS_STOCK: Refusal = Refusal::Unsupported("after a delegated node");

const fn left_to_stock(reason: Reason) -> Refusal {
    Refusal::Unsupported(reason.text())
}

/// Work for one of the two streams.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "units are lowered as soon as they are made")]
pub enum Unit {
    /// One op of ours: a node, or several fused.
    Ours(Op, Plan),
    /// A slice of the graph for stock. It includes the views among and after its nodes, which are
    /// part of some of stock's fusions.
    Stock(Range<usize>),
    /// The node at this index, which works in place on our memory although no kernel here can.
    Cpu(usize),
}

impl Unit {
    pub fn product(&self) -> Option<&MulMat> {
        match self {
            Self::Ours(Op::MulMat(op), _) => Some(op),
            _ => None,
        }
    }
}

/// The facts from which nodes are assigned.
pub struct Planner<'a> {
    pub policy: &'a Policy,
    /// Always false where there is no stock backend.
    pub stock_supports: &'a dyn Fn(Node<'_>) -> bool,
    /// Whether several nodes may become one op.
    pub fuses: bool,
}

/// Our plans for the nodes at `members`.
struct Claim {
    members: Vec<usize>,
    ops: Vec<(Op, Plan)>,
}

/// Why the nodes from the one asked about to the one at `last` are not ours.
struct Declined {
    reason: Refusal,
    last: usize,
}

impl<'a> Planner<'a> {
    pub fn new(policy: &'a Policy, stock_supports: &'a dyn Fn(Node<'_>) -> bool) -> Self {
        Self { policy, stock_supports, fuses: true }
    }

    /// Whether [`partition`](Self::partition) will find a place for `node`.
    pub fn admit(&self, node: Node<'_>) -> Result<(), Refusal> {
        if node.is_passive() {
            return Ok(());
        }
        // The scheduler does not keep an in-place node with the memory that it overwrites. So that
        // node is ours, whatever its op, exactly if the memory is.
        if node.root() != node {
            let first = first_writer(node);
            if node.root().is_on_a_card() {
                return Ok(());
            } else if node.root().is_input() {
                return Err(WRITES_ELSEWHERE);
            } else if first != node {
                return self.admit(first).map_err(|_| WRITES_ELSEWHERE);
            }
        }
        // llama.cpp's cache of experts aborts if another backend picked them. Refusing turns it off.
        if let Some(router) = router_of_lookup(node) {
            self.admit(router).map_err(|_| ROUTED_ELSEWHERE)?;
        }
        if self.may_delegate(node) {
            return Ok(());
        }
        let op = translate(node)?;
        if writes_nothing(node) { Ok(()) } else { self.policy.decide(&op).map(drop) }
    }

    /// Stock's TOP_K breaks ties differently from run to run, which ours promises not to.
    fn may_delegate(&self, node: Node<'_>) -> bool {
        node.op() != "TOP_K" && (self.stock_supports)(node)
    }

    /// Splits `graph` into units, telling `note` the fate of each node that has work.
    pub fn partition(
        &self,
        graph: &Graph<'_>,
        note: &mut dyn FnMut(Node<'_>, Fate),
    ) -> Result<Vec<Unit>, Error> {
        let mut units = Vec::new();
        let mut norm_readers = HashMap::new();
        let mut slice_start = None;
        let mut next = 0;
        while let Some(index) = (next..graph.len()).find(|&index| has_work(graph.node(index))) {
            let node = graph.node(index);
            match self.claim(graph, index, slice_start.is_some()) {
                Ok(Claim { members, ops }) => {
                    let fate = if members.len() > 1 { Fate::Fused } else { Fate::Ours };
                    members.iter().for_each(|&member| note(graph.node(member), fate));
                    units.extend(slice_start.take().map(|start| Unit::Stock(start..index)));
                    for (op, plan) in ops {
                        tracing::debug!(
                            "{} \"{}\" and {} more: {plan}",
                            node.op_name(),
                            node.name(),
                            members.len() - 1
                        );
                        if self.fuses {
                            merge::push(&mut units, Unit::Ours(op, plan), self.policy);
                        } else {
                            units.push(Unit::Ours(op, plan));
                        }
                    }
                    if let Some(Unit::Ours(Op::Norm(_), _)) = units.last() {
                        let readers = projections::sole_readers(graph, &members);
                        norm_readers.extend(readers.map(|count| (units.len() - 1, count)));
                    }
                    next = members[members.len() - 1] + 1;
                }
                Err(Declined { reason, .. }) if node.root() != node && !self.may_delegate(node) => {
                    note(node, Fate::Refused(reason));
                    units.extend(slice_start.take().map(|start| Unit::Stock(start..index)));
                    units.push(Unit::Cpu(index));
                    next = index + 1;
                }
                Err(Declined { reason, last }) => {
                    for node in (index..=last).map(|at| graph.node(at)).filter(|&n| has_work(n)) {
                        self.delegate(node, reason)?;
                        note(node, Fate::Delegated(reason));
                    }
                    slice_start.get_or_insert(index);
                    next = last + 1;
                }
            }
        }
        units.extend(slice_start.map(|start| Unit::Stock(start..graph.len())));
        Ok(if self.fuses { projections::join(units, &norm_readers, self.policy) } else { units })
    }

    /// Fails if stock cannot take `node` either.
    fn delegate(&self, node: Node<'_>, refusal: Refusal) -> Result<(), Error> {
        let (op, name) = (node.op_name(), node.name());
        if !self.may_delegate(node) {
            return Err(Error::Refused { op, name: name.to_owned(), refusal });
        }
        tracing::debug!("{op} \"{name}\": delegated: {refusal}");
        Ok(())
    }

    /// The longest run from node `index` that we should compute, or why there is none.
    fn claim(
        &self,
        graph: &Graph<'_>,
        index: usize,
        follows_stock: bool,
    ) -> Result<Claim, Declined> {
        let may_delegate = self.may_delegate(graph.node(index));
        // Fusions follow the wiring, and would pass over whatever else a newer host has added.
        let may_fuse = |members: &[usize]| {
            self.fuses && members.iter().all(|&at| translate(graph.node(at)).is_ok())
        };
        for pattern in patterns(graph, index) {
            let members = pattern.members(graph);
            let Some(ops) = fuse(graph, &pattern).filter(|_| may_fuse(&members)) else {
                continue;
            };
            let is_pair = ops[0].gate_product().is_some();
            match ops.into_iter().map(|op| self.consider(Op::MulMat(op), may_delegate)).collect() {
                Ok(ops) => return Ok(Claim { members, ops }),
                Err(reason) if is_pair && self.binds(reason, graph, &members) => {
                    return Err(Declined { reason, last: pattern.last() });
                }
                Err(_) => {}
            }
        }
        let declined = |reason| Declined { reason, last: index };
        let op = translate(graph.node(index)).map_err(declined)?;
        let decision = self.policy.decide(&op).map_err(declined)?;
        let is_small = matches!(decision.plan, Plan::Rows(_) | Plan::Sort(_));
        // There it adds no change of streams, and cuts through none of stock's fusions.
        if may_delegate && is_small && follows_stock {
            return Err(declined(FOLLOWS_STOCK));
        }
        for Fused { members, op } in small_fusions(graph, index) {
            if may_fuse(&members)
                && let Ok(planned) = self.consider(op, may_delegate)
            {
                return Ok(Claim { members, ops: vec![planned] });
            }
        }
        let plan = keep(decision, may_delegate).map_err(declined)?;
        Ok(Claim { ops: vec![(op, plan)], members: vec![index] })
    }

    /// Whether `reason`, given for a gated pair, holds for its `members` too. Run one by one they
    /// would escape a measurement or a rule.
    fn binds(&self, reason: Refusal, graph: &Graph<'_>, members: &[usize]) -> bool {
        reason == CANNOT_OBEY
            || [Reason::NotFaster, Reason::Forced].map(left_to_stock).contains(&reason)
                && members.iter().all(|&member| self.may_delegate(graph.node(member)))
    }

    fn consider(&self, op: Op, may_delegate: bool) -> Result<(Op, Plan), Refusal> {
        let plan = keep(self.policy.decide(&op)?, may_delegate)?;
        Ok((op, plan))
    }
}

/// The plan, unless stock should and can do better.
fn keep(decision: Decision<'_>, may_delegate: bool) -> Result<Plan, Refusal> {
    if may_delegate && decision.plan.standing() == Standing::Fallback {
        return Err(left_to_stock(decision.reason));
    }
    Ok(decision.plan)
}

/// The first node to write the memory that `node` overwrites. It may be `node` itself.
fn first_writer(node: Node<'_>) -> Node<'_> {
    let root = node.root();
    let chain = iter::successors(Some(node), |link| {
        link.sources().find(|source| source.root() == root && source != link)
    });
    chain.filter(|link| !link.is_passive()).last().unwrap_or(node)
}

/// The node that computes the indices, if `node` looks them up in a table of integers.
fn router_of_lookup(node: Node<'_>) -> Option<Node<'_>> {
    if node.op() != "GET_ROWS" || node.describe().ok()?.format != Format::I32 {
        return None;
    }
    let indices = node.source(1)?.root();
    Some(if indices.op() == "CONT" { indices.source(0)?.root() } else { indices })
}

/// The fusions of small ops that start at node `first`, the longest first.
fn small_fusions(graph: &Graph<'_>, first: usize) -> Vec<Fused> {
    let routing = Routing::at(graph, first).and_then(|routing| routing.fuse());
    let weightings = Weighting::at(graph, first).into_iter().filter_map(|found| found.fuse());
    routing.into_iter().chain(weightings).chain(row_fusion::fusions(graph, first)).collect()
}
