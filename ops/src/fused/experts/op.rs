//! What a layer of experts computes for one token.

use ggml_rs_core::{Caps, Refusal, Tensor};

use crate::common::Activation;
use crate::fusion::hazard::{Footprint, Reading};
use crate::matmul::{Choice, Matmul};
use crate::routing::Route;
use crate::{Op, Plan};

/// `output = sum of weight * routed(input) + shared * sigmoid(shared_gate . input) + addend`
///
/// All but the networks' matrices are single rows of F32.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Experts {
    /// Its results are not written.
    pub route: Route,
    pub input: Tensor,
    /// With a plane for each expert.
    pub routed: Network,
    pub shared: Option<Shared>,
    pub shared_gate: Option<Tensor>,
    pub addend: Option<Tensor>,
    pub output: Tensor,
    /// Those of the matmuls that a user's rule speaks of, and how it would have each computed.
    pub ruled: Vec<(Matmul, Choice)>,
}

/// `down(activation(gate(x), up(x)))`, or with no gate `down(relu(up(x))^2)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    /// It has the format, shape and strides of `up`.
    pub gate: Option<(Tensor, Activation)>,
    /// `[width, hidden, ..]`
    pub up: Tensor,
    /// `[hidden, width, ..]`
    pub down: Tensor,
    /// Of gate, up and down, as in an `Affine`.
    pub biases: [Option<Tensor>; 3],
}

/// The expert that every token uses.
#[derive(Clone, Debug, PartialEq)]
pub enum Shared {
    /// It is computed beside the others.
    Network(Box<Network>),
    /// Other ops have computed this.
    Result(Tensor),
}

impl Network {
    fn tensors(&self) -> impl Iterator<Item = Tensor> {
        let optional = [self.gate.map(|gate| gate.0)].into_iter().chain(self.biases);
        optional.flatten().chain([self.up, self.down])
    }

    /// How many of the `routed` experts it is as large as, if their kernels can compute it too.
    pub(super) fn slots_beside(&self, routed: &Self) -> Option<u64> {
        let kind =
            |it: &Self| (it.gate.map(|gate| gate.1), it.up.format, it.down.format, it.up.shape[0]);
        let (hidden, unit) = (self.up.shape[1], routed.up.shape[1]);
        let suits = kind(self) == kind(routed) && self.biases == [None; 3];
        (suits && hidden.is_multiple_of(unit)).then(|| hidden / unit)
    }
}

impl Experts {
    pub(super) fn shared_network(&self) -> Option<&Network> {
        if let Shared::Network(network) = self.shared.as_ref()? { Some(network) } else { None }
    }

    pub(super) fn shared_result(&self) -> Option<Tensor> {
        if let Shared::Result(result) = self.shared.as_ref()? { Some(*result) } else { None }
    }
}

impl Op for Experts {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        super::plan::plan(self, caps)
    }

    fn footprint(&self) -> Option<Footprint> {
        let networks = [&self.routed].into_iter().chain(self.shared_network());
        let others = [Some(self.route.logits), self.route.bias, self.shared_gate];
        // Only the gate has the second launch read the input.
        let input = if self.shared_gate.is_some() { Reading::Throughout } else { Reading::Upfront };
        let footprint = Footprint::default()
            .writing(self.output)
            .reading(input, [self.input])
            .reading(Reading::InPlace, self.addend.into_iter().chain(self.shared_result()))
            .reading(Reading::Throughout, others.into_iter().flatten());
        Some(footprint.reading(Reading::Throughout, networks.flat_map(Network::tensors)))
    }
}
