//! Computes nodes with our kernels and with the host's CPU backend, and compares the results.

use std::collections::HashSet;

use ggml_rs_ffi::Node;
use ggml_rs_kernels_common::{Command, Stream, available_host_memory};

use super::cpu::{self, Copies};
use crate::card::Card;
use crate::crosscheck::{Finding, Kind, Results};
use crate::error::Error;

/// One run of a graph, in which the first node of each kind stands for the others.
pub struct Run {
    card: &'static Card,
    compared: HashSet<Kind>,
}

impl Run {
    pub fn new(card: &'static Card) -> Self {
        Self { card, compared: HashSet::new() }
    }

    /// Computes `node`. Where `commands` give another result than the CPU, the CPU's stands.
    ///
    /// # Safety
    /// The commands were lowered for `node`, whose tensors are allocated on the card. All work on
    /// them is queued on `stream`.
    pub unsafe fn compute(
        &mut self,
        stream: &mut dyn Stream,
        node: Node<'_>,
        commands: &[Command],
    ) -> Result<(), Error> {
        let card = self.card;
        let crosscheck = card.crosscheck().expect("only its nodes are checked");
        // SAFETY: the caller's promise. The stream is idle whenever the host touches the tensors.
        unsafe {
            if crosscheck.differs(node) {
                stream.wait()?;
                return cpu::compute(card, node);
            }
            if !self.compared.insert(Kind::of(node)) {
                return Ok(stream.submit(commands)?);
            }
            if !self.can_compare(node) {
                crosscheck.note(node, Finding::Impossible);
                return Ok(stream.submit(commands)?);
            }
            stream.wait()?;
            let before = (node.root() != node).then(|| cpu::download(card, node)).transpose()?;
            let copies = Copies::computed(card, node)?;
            stream.submit(commands).and(stream.wait())?;
            let results = Results {
                ours: &cpu::download(card, node)?,
                theirs: copies.of(node),
                before: before.as_deref(),
                first_source: node.source(0).map(|source| copies.of(source)),
            };
            let finding = results.compare(card.host, node);
            crosscheck.note(node, finding);
            match finding {
                Finding::Differs(_) | Finding::Unclear => copies.write_back(card, node),
                Finding::Agrees | Finding::Impossible => Ok(()),
            }
        }
    }

    fn can_compare(&self, node: Node<'_>) -> bool {
        // The copies, two more of the result, and what is decoded from those.
        let bytes = cpu::bytes_needed(node) + 8 * node.bytes() as u64;
        available_host_memory().is_ok_and(|available| bytes < available / 2)
            && self.card.host.cpu().is_some_and(|cpu| cpu.supports(node))
    }
}
