//! Lends a node's tensors to the host's CPU backend.

use std::ops::Range;

use ggml_rs_core::Refusal;
use ggml_rs_ffi::{Node, raw};
use ggml_rs_kernels_common::{Command, Transfer};

use crate::card::Card;
use crate::error::Error;

/// Copies keep their addresses modulo this, which is all the alignment that the CPU backend needs.
const ALIGNMENT: u64 = 64;

/// Some of the card's memory, and a copy of it from `bytes[start]` on.
struct Staged {
    span: Range<u64>,
    bytes: Vec<u8>,
    start: usize,
}

fn span(node: Node<'_>) -> Range<u64> {
    node.address()..node.address() + node.bytes() as u64
}

/// The memory of `node` and its sources. Tensors that overlap on the card must do so in the copy.
fn spans(node: Node<'_>) -> Vec<Range<u64>> {
    let mut spans: Vec<_> = node.sources().chain([node]).map(span).collect();
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        kept.end = kept.end.max(if touches { next.end } else { 0 });
        touches
    });
    spans
}

/// Computes `node`, and returns when its result is on the card.
///
/// # Safety
/// Its tensors are allocated on `card`, and no work on them is queued.
pub unsafe fn compute(card: &Card, node: Node<'_>) -> Result<(), Error> {
    let cpu = card.host.foreign_registry("CPU").and_then(|registry| registry.devices().pop());
    let mut cpu =
        cpu.filter(|cpu| cpu.supports(node)).and_then(|cpu| cpu.open()).ok_or_else(|| {
            Error::Refused {
                op: node.op_name(),
                name: node.name().to_owned(),
                refusal: Refusal::Unsupported("no kernel, and none in a CPU backend"),
            }
        })?;
    let mut copies: Vec<_> = spans(node).into_iter().map(Staged::new).collect();
    let places: Vec<_> = copies.iter_mut().map(|it| (it.span.clone(), it.address())).collect();
    let copy_of = |tensor: Node<'_>| {
        let found = places.iter().rfind(|(span, _)| span.start <= tensor.address());
        let (span, copy) = found.expect("every tensor lies in a span");
        copy.wrapping_add((tensor.address() - span.start) as usize)
    };
    // SAFETY: the caller vouches for the spans, and each copy is as long as its span.
    unsafe {
        for (span, copy) in places.iter().filter(|(span, _)| !span.is_empty()) {
            let transfer = Transfer::flat(span.start, *copy as u64, span.end - span.start);
            card.run_now(Command::Download(transfer))?;
        }
        match cpu.compute_on_copies(node, copy_of) {
            raw::STATUS_SUCCESS => {}
            status => return Err(Error::Foreign("CPU", status)),
        }
        let result = Transfer::flat(copy_of(node) as u64, node.address(), node.bytes() as u64);
        card.run_now(Command::Upload(result))
    }
}

impl Staged {
    fn new(span: Range<u64>) -> Self {
        let bytes = vec![0u8; (span.end - span.start + ALIGNMENT) as usize];
        let start = (span.start.wrapping_sub(bytes.as_ptr() as u64) % ALIGNMENT) as usize;
        Self { span, bytes, start }
    }

    fn address(&mut self) -> *mut u8 {
        self.bytes[self.start..].as_mut_ptr()
    }
}
