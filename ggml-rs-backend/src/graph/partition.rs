//! Gives each node to our kernels or to the stock backend.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::iter;

use ggml_rs_core::{Format, Reason, Refusal, Standing};
use ggml_rs_dispatch::{CANNOT_OBEY, Memo, Policy};
use ggml_rs_ffi::{Graph, Node};
use ggml_rs_ops::fusion::{Deferred, Fused, Work, hazard};
use ggml_rs_ops::matmul::Matmul;
use ggml_rs_ops::{Op, Plan, families, identify};

use super::join::join;
use crate::counters::Fate;
use crate::crosscheck::{Crosscheck, DIFFERS};
use crate::error::Error;
use crate::graph::unit::{Unit, has_work, writes_nothing};
use crate::verdicts::Verdicts;

pub const UNMEASURED: Refusal = left_to_stock(Reason::Unmeasured);
const WRITES_ELSEWHERE: Refusal = Refusal::Unsupported("in place on memory that is not ours");
const ROUTED_ELSEWHERE: Refusal = Refusal::Unsupported("expert ids from a refused node");
const FOLLOWS_STOCK: Refusal = Refusal::Unsupported("after a delegated node");

const fn left_to_stock(reason: Reason) -> Refusal {
    Refusal::Unsupported(reason.text())
}

/// Whether a rule or a measurement is behind it.
fn is_decided(reason: Reason) -> bool {
    matches!(reason, Reason::Forced | Reason::NotFaster)
}

/// The facts from which nodes are assigned.
pub struct Planner<'a> {
    pub policy: &'a Policy,
    /// Always false where there is no stock backend.
    pub stock_supports: &'a dyn Fn(Node<'_>) -> bool,
    /// Whether several nodes may become one op.
    pub fuses: bool,
    /// Which ops mean something else to this host, if it is not one that we were tested on.
    pub crosscheck: Option<&'a Crosscheck>,
}

/// A stretch of a graph that is planned on its own, so that it can run while the next is planned.
pub struct Section {
    pub units: Vec<Unit>,
    /// The index of the node after it.
    pub end: usize,
}

/// Why the nodes from the one asked about to the one at `last` are not ours.
struct Declined {
    reason: Refusal,
    last: usize,
}

impl<'a> Planner<'a> {
    pub fn new(policy: &'a Policy, stock_supports: &'a dyn Fn(Node<'_>) -> bool) -> Self {
        Self { policy, stock_supports, fuses: true, crosscheck: None }
    }

    fn check_meaning(&self, node: Node<'_>) -> Result<(), Refusal> {
        if self.crosscheck.is_some_and(|it| it.differs(node)) { Err(DIFFERS) } else { Ok(()) }
    }

    /// The op, after its family's name.
    fn read(&self, node: Node<'_>) -> Result<(&'static str, Box<dyn Op>), Refusal> {
        self.check_meaning(node)?;
        identify(node)
    }

    /// Whether we have a kernel for `node` on its own.
    pub fn can_compute(&self, node: Node<'_>) -> bool {
        self.read(node).is_ok_and(|(_, op)| self.policy.decide(&*op).is_ok())
    }

    /// Whether [`partition`](Self::partition) will find a place for `node`. The `verdicts` are kept
    /// for this policy.
    pub fn admit(&self, node: Node<'_>, verdicts: &Verdicts) -> Result<(), Refusal> {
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
                return self.admit(first, verdicts).map_err(|_| WRITES_ELSEWHERE);
            }
        }
        // llama.cpp's cache of experts aborts if another backend picked them. Refusing turns it off.
        if let Some(router) = router_of_lookup(node) {
            self.admit(router, verdicts).map_err(|_| ROUTED_ELSEWHERE)?;
        }
        if self.may_delegate(node) {
            return Ok(());
        }
        self.check_meaning(node)?;
        verdicts.of(node, || {
            let (_, op) = identify(node)?;
            if writes_nothing(node) { Ok(()) } else { self.policy.decide(&*op).map(drop) }
        })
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
        let (memo, mut units, mut start) = (Memo::new(self.policy), Vec::new(), 0);
        while start < graph.len() {
            let section = self.section(&memo, graph, start, note)?;
            units.extend(section.units);
            start = section.end;
        }
        Ok(units)
    }

    /// The same for the section that starts at node `start`. The `memo` is of this policy.
    pub fn section(
        &self,
        memo: &Memo<'_>,
        graph: &Graph<'_>,
        start: usize,
        note: &mut dyn FnMut(Node<'_>, Fate),
    ) -> Result<Section, Error> {
        let mut units = Vec::new();
        let mut slice_start = None;
        let (mut next, mut end) = (start, graph.len());
        let mut reserved = BTreeSet::new();
        while let Some(index) = (next..end).find(|&index| has_work(graph.node(index))) {
            let node = graph.node(index);
            let mut may_delegate = !reserved.contains(&index) && self.may_delegate(node);
            if may_delegate && let Some(members) = self.deferred_members(memo, graph, index) {
                may_delegate = !members.contains(&index);
                reserved.extend(members);
            }
            match self.claim(memo, graph, index, may_delegate, slice_start.is_some()) {
                Ok(works) => {
                    let members = &works[0].members;
                    let fate = if members.len() > 1 { Fate::Fused } else { Fate::Ours };
                    members.iter().for_each(|&member| note(graph.node(member), fate));
                    next = members[members.len() - 1] + 1;
                    if ends_section(node) && reserved.range(next..).next().is_none() {
                        end = next;
                    }
                    for Work { plan, members, .. } in &works {
                        let (op, name, more) = (node.op_name(), node.name(), members.len() - 1);
                        tracing::debug!("{op} \"{name}\" and {more} more: {plan}");
                    }
                    units.extend(slice_start.take().map(|start| Unit::Stock(start..index)));
                    match units.last_mut() {
                        Some(Unit::Ours(run)) => run.extend(works),
                        _ => units.push(Unit::Ours(works)),
                    }
                }
                // The host may have given us the node before its op was found to differ.
                Err(Declined { reason, .. })
                    if (node.root() != node || reason == DIFFERS) && !self.may_delegate(node) =>
                {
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
        for unit in units.iter_mut().filter(|_| self.fuses) {
            if let Unit::Ours(run) = unit {
                join(graph, run, memo);
            }
        }
        Ok(Section { units, end })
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
        memo: &Memo<'_>,
        graph: &Graph<'_>,
        index: usize,
        may_delegate: bool,
        follows_stock: bool,
    ) -> Result<Vec<Work>, Declined> {
        let declined = |reason| Declined { reason, last: index };
        let (family, op) = self.read(graph.node(index)).map_err(declined)?;
        let alone = || memo.decide_in(family, &*op).map(|decision| decision.plan);
        // A matmul's fusions have verdicts of their own.
        let heeds_family = op.downcast::<Matmul>().is_none();
        let planned = (may_delegate && (follows_stock || heeds_family)).then(alone);
        if let Some(Ok(Plan { standing, reason, .. })) = planned {
            // There it adds no change of streams, and cuts through none of stock's fusions.
            if follows_stock && reason == Reason::Minor {
                return Err(declined(FOLLOWS_STOCK));
            }
            // A rule for the node's family holds for the fusions that span families too.
            if heeds_family && standing == Standing::Fallback && is_decided(reason) {
                return Err(declined(left_to_stock(reason)));
            }
        }
        for (family, Fused { members, ops, is_decided_whole, .. }) in self.fusions(graph, index) {
            let work = |op: Box<dyn Op>| {
                let plan = keep(memo.decide_in(family, &*op)?.plan, may_delegate)?;
                Ok(Work { op, plan, members: members.clone() })
            };
            match ops.into_iter().map(work).collect() {
                Ok(works) => return Ok(works),
                Err(reason) if is_decided_whole && self.binds(reason, graph, &members) => {
                    return Err(Declined { reason, last: members[members.len() - 1] });
                }
                Err(_) => {}
            }
        }
        let plan = planned.unwrap_or_else(alone);
        let plan = plan.and_then(|plan| keep(plan, may_delegate)).map_err(declined)?;
        Ok(vec![Work { op, plan, members: vec![index] }])
    }

    /// The members of a fusion that starts at node `first` and will be put off, if it should be ours.
    /// Some would be stock's on their own; and it comes about only if nothing among them is.
    fn deferred_members(
        &self,
        memo: &Memo<'_>,
        graph: &Graph<'_>,
        first: usize,
    ) -> Option<Vec<usize>> {
        let mut families = families().filter(|_| self.fuses);
        let (family, Deferred { members, op, .. }) =
            families.find_map(|family| Some((family.name, (family.defer)(graph, first)?)))?;
        let plan_of = |family, op: &dyn Op| Some(memo.decide_in(family, op).ok()?.plan);
        let may_be_ours = |index: usize| {
            let plan = self.read(graph.node(index)).ok().and_then(|(it, op)| plan_of(it, &*op));
            plan.is_some_and(|Plan { standing, reason, .. }| {
                standing == Standing::Preferred || members.contains(&index) && !is_decided(reason)
            })
        };
        let mut span = (first..=members[members.len() - 1]).filter(|&at| has_work(graph.node(at)));
        let is_ours =
            plan_of(family, &*op)?.standing == Standing::Preferred && span.all(may_be_ours);
        is_ours.then_some(members)
    }

    /// The safe fusions that start at node `first`, the longest first, each after its family's name.
    pub fn fusions<'g>(
        &self,
        graph: &Graph<'g>,
        first: usize,
    ) -> impl Iterator<Item = (&'static str, Fused<'g>)> {
        let families = families().filter(|_| self.fuses);
        let mut offers: Vec<_> = families
            .flat_map(|family| (family.fuse)(graph, first).into_iter().map(|it| (family.name, it)))
            .collect();
        offers.sort_by_key(|(_, fused)| Reverse(fused.members.len()));
        // Fusions follow the wiring, and would pass over whatever else a newer host has added.
        let is_understood = |&member: &usize| self.read(graph.node(member)).is_ok();
        offers.into_iter().filter(move |(_, it)| {
            hazard::is_safe(graph, it) && it.members.iter().all(is_understood)
        })
    }

    /// Whether `reason`, given for a fusion, holds for its `members` too. Run one by one they
    /// would escape a measurement or a rule.
    fn binds(&self, reason: Refusal, graph: &Graph<'_>, members: &[usize]) -> bool {
        reason == CANNOT_OBEY
            || [Reason::NotFaster, Reason::LikelyNotFaster, Reason::Forced]
                .map(left_to_stock)
                .contains(&reason)
                && members.iter().all(|&member| self.may_delegate(graph.node(member)))
    }
}

/// Attention comes once in a layer or a few, and no op is joined with one on its other side.
fn ends_section(node: Node<'_>) -> bool {
    node.op() == "FLASH_ATTN_EXT" || node.op() == "SOFT_MAX" && node.source(1).is_some()
}

/// The plan, unless stock should and can do better.
fn keep(plan: Plan, may_delegate: bool) -> Result<Plan, Refusal> {
    if may_delegate && plan.standing == Standing::Fallback {
        return Err(left_to_stock(plan.reason));
    }
    Ok(plan)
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
