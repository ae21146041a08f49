//! Runs a family's case on a backend, and compares the results with its f64 reference.

mod graph;
mod layout;

use anyhow::{Context as _, Result, ensure};
use ggml_rs_ops::case::{Case, Expectation, Memory, Scene, positions};
use ggml_rs_tuning::query::Round;
use serde::{Deserialize, Serialize};

use self::layout::Layout;
use crate::{Backend, Context, Format, Graph, Host, random};

/// Why a case cannot run, which is no fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    /// The host's ggml has no op of this name.
    Lacking(String),
    /// The device does not accept this op.
    Refused(String),
}

/// Runs `case` once, in the backend's usual way or as an alternative of [`rounds`] says.
///
/// # Errors
/// If a result is wrong, memory outside the results has changed, or the device fails.
pub fn run(
    backend: &Backend,
    case: &Case,
    alternative: Option<usize>,
) -> Result<Result<(), Obstacle>> {
    with_graph(backend, case, |scene, layout, graph| {
        if backend.device().is_ours() {
            backend.steer("", alternative)?;
        }
        backend.compute(graph)?;
        let (contents, exact) = (layout.read_back(scene)?, scene.evaluate());
        scene.expectations.iter().try_for_each(|expectation| {
            let value = expectation.value;
            let found = decode(backend.device().host, value.tensor.format, &contents[value.owner]);
            compare(expectation, &found, &exact).context(scene.nodes[value.owner].call.op)
        })
    })
}

/// The ways in which one of our backends could compute `case`. No kernel runs.
pub fn rounds(backend: &Backend, case: &Case) -> Result<Result<Vec<Round>, Obstacle>> {
    with_graph(backend, case, |_, _, graph| backend.rounds(graph))
}

fn with_graph<T>(
    backend: &Backend,
    case: &Case,
    work: impl FnOnce(&Scene, &Layout, &Graph) -> Result<T>,
) -> Result<Result<T, Obstacle>> {
    let device = backend.device();
    let weights = |format, count, seed| {
        let bytes = random::weights_of_size(device.host, format, count, seed, 1.0);
        let values = device.host.to_float(format, &bytes);
        (bytes, values)
    };
    let (scene, context) = (case.scene(&weights), Context::new(device.host));
    let tensors = match graph::tensors(&context, &scene) {
        Ok(tensors) => tensors,
        Err(op) => return Ok(Err(Obstacle::Lacking(op.into()))),
    };
    let layout = Layout::place(&context, device.buffer_type(), &scene, &tensors)?;
    let ops = scene.nodes.iter().zip(&tensors).filter(|(node, _)| node.call.op != "NONE");
    if let Some((node, _)) = ops.clone().find(|&(_, &tensor)| !device.supports(tensor)) {
        return Ok(Err(Obstacle::Refused(node.call.op.into())));
    }
    let order: Vec<_> = ops.map(|(_, &tensor)| tensor).collect();
    let outputs: Vec<_> = scene.expectations.iter().map(|it| tensors[it.value.node]).collect();
    ensure!(!outputs.is_empty(), "the case compares nothing");
    work(&scene, &layout, &context.ordered_graph(&order, &outputs)).map(Ok)
}

fn decode(host: &Host, format: Format, bytes: &[u8]) -> Vec<f64> {
    match format {
        Format::I32 => {
            bytes.as_chunks().0.iter().map(|&it| i32::from_le_bytes(it).into()).collect()
        }
        _ => host.to_float(format, bytes).into_iter().map(f64::from).collect(),
    }
}

fn compare(expectation: &Expectation, found: &[f64], exact: &Memory) -> Result<()> {
    let &Expectation { value, tolerance } = expectation;
    let mut compared = 0;
    for start @ [_, i1, i2, i3] in positions(value.rows()) {
        let row = exact.row(value, start);
        let largest = row.iter().filter(|it| it.is_finite()).fold(0.0, |a, b| b.abs().max(a));
        for (i0, expected) in (0..).zip(row).filter(|(_, expected)| !expected.is_nan()) {
            let at = [i0, i1, i2, i3];
            let found = found[value.index(at)];
            let is_right = found == expected || (found - expected).abs() <= tolerance * largest;
            ensure!(is_right, "element {at:?} is {}, not {}", found as f32, expected as f32);
            compared += 1;
        }
    }
    ensure!(compared > 0, "the reference defines no element");
    Ok(())
}
