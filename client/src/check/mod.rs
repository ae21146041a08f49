//! Runs a family's case on a backend, and compares the results with its f64 reference.

mod graph;
mod layout;

use anyhow::{Result, ensure};
use ggml_rs_ops::case::{Case, Expectation, Memory, positions};

use self::layout::Layout;
use crate::{Backend, Context, Format, Host, random};

/// How a case ended, if nothing was wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every result is right, and nothing else was written.
    Passed,
    /// The host's ggml has no op of this name.
    Lacking(&'static str),
    /// The device does not accept this op.
    Refused(&'static str),
}

/// Runs `case` once.
///
/// # Errors
/// If a result is wrong, memory outside the results has changed, or the device fails.
pub fn run(backend: &Backend, case: &Case) -> Result<Outcome> {
    let device = backend.device();
    let host = device.host;
    let weights = |format, count, seed| {
        let bytes = random::weights_of_size(host, format, count, seed, 1.0);
        let values = host.to_float(format, &bytes);
        (bytes, values)
    };
    let scene = case.scene(&weights);
    let context = Context::new(host);
    let tensors = match graph::tensors(&context, &scene) {
        Ok(tensors) => tensors,
        Err(op) => return Ok(Outcome::Lacking(op)),
    };
    let layout = Layout::place(&context, device.buffer_type(), &scene, &tensors)?;
    let mut ops = scene.nodes.iter().zip(&tensors).filter(|(node, _)| node.call.op != "NONE");
    if let Some((node, _)) = ops.clone().find(|&(_, &tensor)| !device.supports(tensor)) {
        return Ok(Outcome::Refused(node.call.op));
    }
    let order: Vec<_> = ops.by_ref().map(|(_, &tensor)| tensor).collect();
    let outputs: Vec<_> = scene.expectations.iter().map(|it| tensors[it.value.node]).collect();
    ensure!(!outputs.is_empty(), "the case compares nothing");
    backend.compute(&context.ordered_graph(&order, &outputs))?;

    let (contents, exact) = (layout.read_back(&scene)?, scene.evaluate());
    for expectation in &scene.expectations {
        let value = expectation.value;
        let found = decode(host, value.tensor.format, &contents[value.owner]);
        let op = scene.nodes[value.owner].call.op;
        compare(expectation, &found, &exact).map_err(|error| error.context(op))?;
    }
    Ok(Outcome::Passed)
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
