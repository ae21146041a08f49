//! What a recurrent layer computes.

use ggml_rs_core::{Caps, Refusal, Tensor};

use crate::fusion::hazard::{Footprint, Reading};
use crate::{Op, Plan};

/// What a token does to a row `m` of the state, whose element of the value is `v`. The result is then
/// `m . q`. Products of vectors are element by element.
///
/// | Rule | Vectors | New row |
/// |---|---|---|
/// | `Delta` | k, q | `n + rate (v - n . k) k`, where `n = exp(gate) m` |
/// | `ChannelDelta` | k, q, g | The same, where `n = exp(g) m` |
/// | `Mamba2` | k, q | `exp(dt rate) m + dt v k`, where `dt = softplus(gate)` |
/// | `Mamba` | k, q | The same, with a rate for each column |
/// | `Linear` | k, q, w | `w m + v k` |
/// | `Rwkv6` | k, q, w, u | The same, but the query reads the old row plus `u v k` |
/// | `Rwkv7` | k, q, w, a, b | `w m + v k + (m . a) b` |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Rule {
    Delta,
    ChannelDelta,
    Mamba2,
    Mamba,
    Linear,
    Rwkv6,
    Rwkv7,
}

impl Rule {
    /// Whether ggml stores a head's state with its rows, not its columns, as the fastest index.
    pub(super) fn is_transposed(self) -> bool {
        matches!(self, Self::Linear | Self::Rwkv6)
    }
}

/// Runs the tokens of each sequence through its state, in order. All but `slots` are F32.
///
/// A *head* is the rows that share their vectors. For Mamba that is one of ggml's groups, and one of
/// ggml's heads is a *run* of its rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Scan {
    /// What a token does.
    pub rule: Rule,
    /// Each `[keys, heads, tokens, sequences]`. Fewer heads repeat; fewer sequences each serve
    /// neighbours.
    pub vectors: Vec<Tensor>,
    /// `[rows, heads, tokens, sequences]`
    pub values: Tensor,
    /// `[runs, heads, tokens, sequences]`
    pub gates: Option<Tensor>,
    /// The same; but for [`Rule::Mamba`], `[keys, runs, heads]`.
    pub rates: Option<Tensor>,
    /// The states before the first token, each as one row.
    pub initial: Tensor,
    /// I32: which of those each sequence starts from. One that is not there is zero.
    pub slots: Option<Tensor>,
    /// What the results are multiplied by.
    pub scale: f32,
    /// Shaped as the values.
    pub output: Tensor,
    /// `[a state, sequences, snapshots]`. Snapshot s is the state s tokens before the end.
    pub snapshots: Tensor,
}

impl Scan {
    /// Whether every state that is written lies exactly on one that may be read, or on none. With one
    /// sequence, an element is then written only by the thread that read it.
    fn is_safe_in_place(&self) -> bool {
        let Self { initial, snapshots, .. } = self;
        let offsets = [snapshots.address.abs_diff(initial.address), snapshots.strides[2]];
        snapshots.shape[1] == 1
            && offsets.iter().all(|offset| offset.is_multiple_of(initial.strides[1]))
            && !self.output.overlaps(initial)
    }
}

impl Op for Scan {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        super::plan::scan(self, caps)
    }

    fn footprint(&self) -> Option<Footprint> {
        let how = if self.is_safe_in_place() { Reading::Upfront } else { Reading::Throughout };
        let terms = [Some(self.values), self.gates, self.rates, self.slots];
        let footprint = Footprint::default()
            .writing(self.output)
            .writing(self.snapshots)
            .reading(how, [self.initial])
            .reading(Reading::Throughout, self.vectors.iter().copied());
        Some(footprint.reading(Reading::Throughout, terms.into_iter().flatten()))
    }
}
