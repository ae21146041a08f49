//! A graph made ready to run.

use std::collections::BTreeSet;
use std::ops::Range;

use ggml_rs_core::Caps;
use ggml_rs_ffi::{Graph, Node};
use ggml_rs_kernels_common::{Command, Recording, link_prefetches};
use ggml_rs_ops::fusion::Work;

use super::unit::{Unit, has_work};
use crate::counters::Counters;

/// What one stream does before the other takes over.
pub enum Step {
    Ours(Vec<Command>),
    /// Some nodes, or with no range the whole graph.
    Stock(Option<Range<usize>>),
    Cpu(usize),
    /// The commands for the node at an index, whose result is to be compared with the CPU's.
    Checked(usize, Vec<Command>),
}

/// How a program runs next time. Its first run was direct, which lets both backends load kernels and
/// grow pools outside a recording, and spares graphs that never come again the cost of one.
pub enum Mode {
    /// Directly, and then into a recording while the device is busy.
    Record,
    Replay(Box<dyn Recording>),
    /// Directly, always.
    Direct,
}

pub struct Program {
    pub steps: Vec<Step>,
    pub mode: Mode,
    /// How often stock's pool had changed when it was recorded.
    pub pool_moves: u64,
    /// The nodes of one run.
    pub counters: Counters,
}

impl Program {
    pub fn uses_stock(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Stock(_)))
    }

    /// How many commands it has, if it is wholly ours.
    pub fn own_commands(&self) -> Option<usize> {
        if let [Step::Ours(commands)] = &self.steps[..] { Some(commands.len()) } else { None }
    }

    pub fn has_checks(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Checked(..)))
    }
}

/// The scratch memory that `units` need. They run one after another, so they share it.
pub fn scratch_bytes(units: &[Unit]) -> u64 {
    units.iter().flat_map(Unit::works).map(|work| work.plan.scratch_bytes).max().unwrap_or(0)
}

/// Whether the host's launches could hold the device up.
pub fn gains_from_replay(units: &[Unit]) -> bool {
    !units.iter().flat_map(Unit::works).any(|work| work.plan.hides_launches)
}

/// Lowers `units` for the scratch memory at `scratch`. The nodes at `checked` are not fused.
pub fn steps(units: &[Unit], scratch: u64, checked: &BTreeSet<usize>) -> Vec<Step> {
    let is_checked = |work: &Work| checked.contains(&work.members[0]);
    let lower = |works: &[Work]| {
        let mut commands = Vec::new();
        works.iter().for_each(|work| work.plan.lower(scratch, &mut commands));
        match works {
            [work] if is_checked(work) => Step::Checked(work.members[0], commands),
            _ => Step::Ours(commands),
        }
    };
    let steps = |unit: &Unit| match unit {
        Unit::Stock(range) => vec![Step::Stock(Some(range.clone()))],
        &Unit::Cpu(index) => vec![Step::Cpu(index)],
        Unit::Ours(works) => {
            works.chunk_by(|a, b| !is_checked(a) && !is_checked(b)).map(lower).collect()
        }
    };
    units.iter().flat_map(steps).collect()
}

/// Adds the steps of a graph's next section to those of the earlier ones.
pub fn append(steps: &mut Vec<Step>, section: Vec<Step>) {
    for step in section {
        match (steps.last_mut(), step) {
            (Some(Step::Ours(earlier)), Step::Ours(commands)) => earlier.extend(commands),
            (_, step) => steps.push(step),
        }
    }
}

/// Lets each launch of a whole graph's `steps` prefetch for the next.
pub fn link(steps: &mut [Step], caps: &Caps) {
    for step in steps {
        if let Step::Ours(commands) = step {
            link_prefetches(commands, caps.sms);
        }
    }
}

/// Whether there is work in `steps`, and all of it can be recorded.
pub fn can_record(
    steps: &[Step],
    graph: &Graph<'_>,
    may_synchronise: impl Fn(Node<'_>) -> bool,
) -> bool {
    let can_record = |step: &Step| match step {
        Step::Ours(_) => true,
        Step::Stock(Some(range)) => !range
            .clone()
            .map(|i| graph.node(i))
            .any(|node| has_work(node) && may_synchronise(node)),
        Step::Stock(None) | Step::Cpu(_) | Step::Checked(..) => false,
    };
    !steps.is_empty() && steps.iter().all(can_record)
}
