//! What the kernels cannot compute is refused in `supports_op`, never computed wrongly.

use anyhow::{Result, ensure};
use ggml_rs_client::{Backend, Context, Format};

use crate::formats_of_every_host;
use crate::harness::constant::{self, expect_all};
use crate::harness::{Scene, Suite};

pub fn register(suite: &mut Suite) {
    suite.on_device("unallocated_ops_are_judged", judge_ops).on_every_host().counting(|counters| {
        ["TOP_K", "MUL_MAT", "MUL_MAT_ID"].iter().all(|op| counters.of("refused", op) > 0)
    });
    suite.on_device("computing_a_refused_op_fails_cleanly", compute_refused).on_every_host();
}

/// llama.cpp asks before any tensor has memory.
fn judge_ops(backend: &Backend) -> Result<()> {
    let device = backend.device();
    let context = Context::new(device.host());
    let matrix = |format| context.tensor(format, &[256, 512]);
    let (floats, integers) = (matrix(Format::F32), matrix(Format::I32));
    for format in formats_of_every_host() {
        ensure!(device.supports(matrix(format).mul_mat(floats)), "{format} weights were refused");
    }
    ensure!(device.supports(floats.top_k(256)) && device.supports(floats.swiglu(floats)));

    let routed = context.tensor(Format::I32, &[256, 8, 4]).mul_mat_id(
        context.tensor(Format::F32, &[256, 1, 3]),
        context.tensor(Format::I32, &[2, 3]),
    );
    for (what, node) in [
        ("TOP_K of a transposed tensor", floats.transpose().top_k(3)),
        ("TOP_K of integers", integers.top_k(3)),
        ("integer weights", integers.mul_mat(floats)),
        ("integer activations", floats.mul_mat(integers)),
        ("integer experts", routed),
        ("SWIGLU of integers", integers.swiglu(integers)),
    ] {
        ensure!(!device.supports(node), "{what}: accepted");
    }
    Ok(())
}

fn compute_refused(backend: &Backend) -> Result<()> {
    Scene::with(backend, |scene| {
        let input = constant::input(scene, &[32, 2], 1.0)?;
        let refused = scene.place(scene.weights(Format::I32, &[32, 4])?.mul_mat(input))?;
        ensure!(
            backend.compute(&scene.context.graph(&[refused])).is_err(),
            "the host was told of success"
        );
        let weights = constant::weights(scene, Format::Q8_0, &[32, 4], 1.0)?;
        expect_all(&scene.evaluate(weights.mul_mat(input))?, 32.0)
    })
}
