//! Who computed which nodes, for `GGML_RS_LOG=info` and `ggml-rs bench`.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use ggml_rs_core::Refusal;
use ggml_rs_ffi::Node;
use ggml_rs_tuning::query::Nodes;

/// What became of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    /// One of our kernels computed it.
    Ours,
    /// It was ours, as part of a fusion.
    Fused,
    /// The stock backend computed it, for this reason.
    Delegated(Refusal),
    /// `supports_op` turned it down. The host may ask about a node several times.
    Refused(Refusal),
}

impl Fate {
    const GROUPS: [&str; 4] = ["ours", "fused", "delegated", "refused"];

    /// The groups in which the fate is counted, and its reason.
    fn classify(self) -> (&'static [&'static str], Option<Refusal>) {
        match self {
            Self::Ours => (&["ours"], None),
            Self::Fused => (&["ours", "fused"], None),
            Self::Delegated(reason) => (&["delegated"], Some(reason)),
            Self::Refused(reason) => (&["refused"], Some(reason)),
        }
    }
}

/// Counts of nodes by op and fate, and of the graphs that held them.
#[derive(Debug, Default)]
pub struct Counters {
    nodes: HashMap<(&'static str, Fate), u64>,
    graphs: u64,
    replays: u64,
}

static IS_ASKED_FOR: AtomicBool = AtomicBool::new(false);

/// Keeps the counts of the graphs that are planned from now on, whatever is logged.
pub fn start() {
    IS_ASKED_FOR.store(true, Ordering::Relaxed);
}

/// Whether anyone will see the counts. Without a reader they are not kept.
pub fn wanted() -> bool {
    IS_ASKED_FOR.load(Ordering::Relaxed) || tracing::enabled!(tracing::Level::INFO)
}

impl Counters {
    pub fn count(&mut self, node: Node<'_>, fate: Fate) {
        *self.nodes.entry((node.op_name(), fate)).or_default() += 1;
    }

    /// Adds the nodes that are counted in `other`.
    pub fn add_nodes(&mut self, other: &Self) {
        for (&key, count) in &other.nodes {
            *self.nodes.entry(key).or_default() += count;
        }
    }

    /// Adds one run of a graph whose nodes are counted in `graph`.
    pub fn add_run(&mut self, graph: &Self, replayed: bool) {
        self.add_nodes(graph);
        self.graphs += 1;
        self.replays += u64::from(replayed);
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn nodes(&self) -> Nodes {
        Nodes { ours: self.total("ours"), delegated: self.total("delegated") }
    }

    fn total(&self, group: &str) -> u64 {
        self.entries(group).iter().map(|entry| entry.2).sum()
    }

    /// Each op and reason in `group` with its count, the most frequent first.
    fn entries(&self, group: &str) -> Vec<(&'static str, Option<Refusal>, u64)> {
        let mut counts = HashMap::<_, u64>::new();
        for (&(op, fate), count) in &self.nodes {
            let (groups, reason) = fate.classify();
            if groups.contains(&group) {
                *counts.entry((op, reason)).or_default() += count;
            }
        }
        let mut entries: Vec<_> = counts.into_iter().map(|((op, why), n)| (op, why, n)).collect();
        entries.sort_by_key(|&(op, why, n)| (u64::MAX - n, op, why.map(|why| why.to_string())));
        entries
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = Fate::GROUPS.map(|group| (group, self.entries(group)));
        for group in Fate::GROUPS {
            write!(f, "{group}={} ", self.total(group))?;
        }
        write!(f, "graphs={} replayed={}", self.graphs, self.replays)?;
        for (group, entries) in &groups {
            for (position, (op, reason, count)) in entries.iter().enumerate() {
                match position {
                    0 => write!(f, "; {group}: {op} {count}")?,
                    _ => write!(f, ", {op} {count}")?,
                }
                if let Some(reason) = reason {
                    write!(f, " ({reason})")?;
                }
            }
        }
        Ok(())
    }
}
