//! Layers of experts for one token, as llama.cpp wires them.

use ggml_rs_core::Format::{self, F32, IQ4_XS, MXFP4, Q4_0, Q4_K, Q5_0, Q5_K, Q6_K, Q8_0};

use crate::case::{BYTE, Call, Case, Scene, Value};
use crate::elementwise::cases::{add, mul, sigmoid, swiglu, unary};
use crate::fused::shared_expert::cases::exact_matmul;
use crate::matmul::cases::mul_mat;
use crate::routing::cases::{pick_by, spread_logits, sum_of};

#[derive(Clone, Copy, Debug)]
struct Layer {
    /// Of up and down.
    formats: [Format; 2],
    width: u64,
    hidden: u64,
    experts: u64,
    used: u64,
    is_gated: bool,
    is_biased: bool,
    end: End,
}

/// What is added to the routed experts' sum, before the residual.
#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Nothing,
    /// Nothing, but the experts that were picked are a result too.
    Observed,
    /// A shared expert as large as this many others.
    Shared(u64),
    /// One with a gate, in these formats.
    Gated([Format; 2]),
}

pub(crate) fn all() -> Vec<Case> {
    let wide = Layer {
        formats: [Q4_K, Q6_K],
        width: 256,
        hidden: 256,
        experts: 4,
        used: 3,
        is_gated: true,
        is_biased: false,
        end: End::Nothing,
    };
    let narrow = Layer { width: 320, hidden: 192, ..wide };
    let layers = [
        wide,
        Layer { formats: [Q5_K, Q4_K], width: 512, end: End::Shared(1), ..wide },
        Layer { formats: [IQ4_XS, Q5_K], end: End::Gated([IQ4_XS, Q5_K]), ..wide },
        Layer { formats: [Q6_K, IQ4_XS], end: End::Gated([Q8_0, Q8_0]), ..wide },
        Layer { formats: [MXFP4, MXFP4], is_biased: true, ..narrow },
        Layer { formats: [Q5_0, Q8_0], is_gated: false, end: End::Shared(2), ..narrow },
        Layer { formats: [Q8_0, Q4_0], width: 128, hidden: 64, experts: 160, used: 14, ..wide },
        Layer { formats: [Q4_0, Q5_0], width: 1088, hidden: 64, ..wide },
        Layer { formats: [Q8_0, MXFP4], width: 64, hidden: 1088, is_biased: true, ..wide },
        Layer { formats: [Q8_0, Q8_0], end: End::Observed, ..narrow },
    ];
    let case = |layer: Layer| {
        let name = format!("{} of {} in {:?}", layer.used, layer.experts, layer.formats);
        Case::new(name, move |scene| layer.build(scene))
    };
    layers.map(case).into()
}

impl Layer {
    fn build(self, scene: &mut Scene<'_>) {
        let input = scene.uniform([self.width, 1, 1, 1], -0.1..0.1);
        let residual = scene.random(input.shape());
        let logits = spread_logits(scene, self.experts, 1);
        let (order, picks, weights) = pick_by(scene, logits, self.used);
        let results = self.network(scene, input, Some(picks));
        let mut sum = sum_of(scene, results, weights);
        match self.end {
            End::Nothing => {}
            End::Observed => scene.expect(order, 0.0),
            End::Shared(size) => {
                let shared =
                    Self { hidden: size * self.hidden, ..self }.network(scene, input, None);
                sum = add(scene, sum, shared);
            }
            End::Gated(formats) => {
                let shared = Self { formats, ..self }.network(scene, input, None);
                let probe = scene.weights(F32, input.shape());
                let logit = exact_matmul(scene, probe, input);
                let opening = sigmoid(scene, logit);
                let gated = mul(scene, shared, opening);
                sum = add(scene, sum, gated);
            }
        }
        let output = add(scene, sum, residual);
        // The activations are rounded twice.
        scene.expect(output, 2.0 * BYTE);
    }

    fn network(self, scene: &mut Scene<'_>, input: Value, routes: Option<Value>) -> Value {
        let planes = if routes.is_some() { self.experts } else { 1 };
        let linear = |scene: &mut Scene<'_>, format, input: Value, rows| {
            let weights = scene.weights(format, [input.shape()[0], rows, planes, 1]);
            let product = mul_mat(scene, weights, input, routes);
            let Some(routes) = routes.filter(|_| self.is_biased) else { return product };
            let table = scene.weights(F32, [rows, planes, 1, 1]);
            let call = Call::new("ADD_ID", &[product, table, routes]);
            scene.compute(call, product.shape(), move |m, at @ [row, slot, ..]| {
                let expert = m.get(routes, [slot, 0, 0, 0]) as u64;
                m.get(product, at) + m.get(table, [row, expert, 0, 0])
            })
        };
        let first = linear(scene, self.formats[0], input, self.hidden);
        let hidden = if self.is_gated {
            let up = linear(scene, self.formats[0], input, self.hidden);
            swiglu(scene, first, up)
        } else {
            let positive =
                unary(scene, Call::new("UNARY", &[first]).variant("RELU"), |x| x.max(0.0));
            unary(scene, Call::new("SQR", &[positive]), |x| x * x)
        };
        linear(scene, self.formats[1], hidden, self.width)
    }
}
