//! Which ops of an untested host mean what we compute.
//!
//! ggml can change what an op means and keep its name, sources and parameters. The host's own CPU
//! backend is the definition, so the first nodes of each [`Kind`] are computed there too, on the
//! model's own data. A kind that differs is refused from then on. The outcomes are kept on disk.

mod compare;
mod record;

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use ggml_rs_core::Refusal;
use ggml_rs_ffi::{Host, Node, raw};
use ggml_rs_kernels_common::DeviceInfo;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::compare::{Finding, Results};
use self::record::{Entry, Record};
use crate::lock;

pub const DIFFERS: Refusal = Refusal::Unsupported("another result than the host's CPU backend");

/// In how many graphs a kind must agree. llama.cpp starts with up to two on dummy tokens, whose
/// attention and positions show little.
const AGREEMENTS: u32 = 3;

/// The nodes that share a meaning: an op with its formats and modes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind(u64);

impl Kind {
    pub fn of(node: Node<'_>) -> Self {
        let mut traits = [u8::MAX; 1 + raw::MAX_SOURCES + 16];
        let (formats, modes) = traits.split_at_mut(1 + raw::MAX_SOURCES);
        let tensors = (0..raw::MAX_SOURCES).map(|index| node.source(index)).chain([Some(node)]);
        for (format, tensor) in formats.iter_mut().zip(tensors) {
            *format = tensor.map_or(u8::MAX, |tensor| tensor.type_id() as u8);
        }
        // Modes are small integers. Of sizes, offsets and floats it only counts that they are set.
        for (mode, &parameter) in modes.iter_mut().zip(node.parameters()) {
            *mode = parameter.cast_unsigned().min(64) as u8;
        }
        Self(xxh3_64_with_seed(node.op_name().as_bytes(), xxh3_64_with_seed(&traits, 0)))
    }
}

#[derive(Clone, Copy, Default)]
struct Standing {
    agreements: u32,
    differs: bool,
}

pub struct Crosscheck {
    kinds: Mutex<HashMap<Kind, Standing>>,
    /// Spares `supports_op` the lookup.
    any_differs: AtomicBool,
    record: Record,
}

impl Crosscheck {
    /// `None` if the host needs no checks, or has no CPU backend to check against.
    pub fn open(host: &'static Host, card: &DeviceInfo) -> Option<Self> {
        let cpu = (!host.is_tested()).then(|| host.cpu())??;
        let record = Record::find([host.path(), cpu.library_path()], card);
        tracing::info!(
            "this build of ggml is untested, so each op's first results are compared with its CPU \
             backend's; the outcomes are in {record}"
        );
        let this = Self { kinds: Mutex::default(), any_differs: false.into(), record };
        for entry in this.record.read() {
            if this.count(&entry) {
                tracing::warn!("{} {}", entry.op, this.consequence());
            }
        }
        Some(this)
    }

    fn standing(&self, node: Node<'_>) -> Standing {
        lock(&self.kinds).get(&Kind::of(node)).copied().unwrap_or_default()
    }

    /// Whether nodes like this one must be refused.
    pub fn differs(&self, node: Node<'_>) -> bool {
        self.any_differs.load(Ordering::Relaxed) && self.standing(node).differs
    }

    /// Whether nodes like this one are still to be compared.
    pub fn is_due(&self, node: Node<'_>) -> bool {
        let standing = self.standing(node);
        !standing.differs && standing.agreements < AGREEMENTS
    }

    pub fn note(&self, node: Node<'_>, finding: Finding) {
        let (kind, op) = (Kind::of(node), node.op_name());
        tracing::debug!("{op} \"{}\" against the CPU backend: {finding:?}", node.name());
        let entry = Entry { kind, op: op.into(), agrees: finding == Finding::Agrees };
        match finding {
            Finding::Unclear => return,
            // Not recorded, as the next model may allow it.
            Finding::Impossible => {
                tracing::info!("{op} cannot be compared with the CPU backend, and runs unchecked");
                lock(&self.kinds).entry(kind).or_default().agreements = AGREEMENTS;
                return;
            }
            Finding::Differs(error) => {
                tracing::warn!("{op} {} (relative error {error:.1e})", self.consequence());
            }
            Finding::Agrees => {}
        }
        self.count(&entry);
        self.record.add(&entry);
    }

    /// Returns whether this is the first that is heard of a difference.
    fn count(&self, entry: &Entry) -> bool {
        let mut kinds = lock(&self.kinds);
        let standing = kinds.entry(entry.kind).or_default();
        let is_news = !entry.agrees && !standing.differs;
        standing.agreements += u32::from(entry.agrees);
        standing.differs |= is_news;
        self.any_differs.fetch_or(is_news, Ordering::Relaxed);
        is_news
    }

    fn consequence(&self) -> String {
        format!(
            "gave another result than this ggml's CPU backend, so it is left to the stock backend \
             or the CPU; update ggml-rs, or delete {} to check again",
            self.record
        )
    }
}
