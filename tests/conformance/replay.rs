//! The plugin records a graph that it sees again. A replay must follow every change to the graph.

use anyhow::{Context, Result, anyhow, ensure};
use ggml_rs_client::reference::{Ties, check_top_k};
use ggml_rs_client::{Backend, Format, Usage, random};

use crate::harness::constant::{self, expect_all};
use crate::harness::libllama::LibLlama;
use crate::harness::matmul::{Addend, MatmulCase};
use crate::harness::{Counters, Scene, Suite, succeed, tiny};

/// Enough runs to rehearse a graph, record it and replay it twice.
const RUNS: u64 = 4;

pub fn register(suite: &mut Suite) {
    let mut add = |name, test: fn(&Backend) -> Result<()>| {
        suite.on_device(name, test).on_every_host().counting(replayed);
    };
    add("matmul_with_changing_inputs", changing_matmul);
    add("top_k_with_changing_inputs", changing_top_k);
    add("shapes_alternate", alternating_shapes);
    add("top_k_widths_alternate", alternating_widths);
    add("small_batches_leave_large_ones_unchanged", large_small_large);
    add("graph_is_rebuilt_with_another_shape", rebuilt_with_another_shape);
    add("graph_is_rebuilt_at_another_address", rebuilt_at_another_address);
    add("each_matmul_waits_for_the_last", |backend| chain(backend, 128, 6, 6));
    suite
        .on_device("each_matmul_of_a_long_chain_waits", |backend| chain(backend, 4096, 32, 1000))
        .large()
        .counting(replayed);
    suite.on_device("later_shapes_are_recorded_over_earlier_ones", many_shapes).driven_by(
        |child| {
            let replayed = succeed(child()?.env("GGML_RS_LOG", "ggml_rs_kernels_cuda=debug"))?;
            let direct = succeed(child()?.env("GGML_RS_REPLAY", "off"))?;
            ensure!(replayed.stdout == direct.stdout, "the logits differ");
            let is_cuda = replayed.stderr.contains("RS-CUDA") || direct.stderr.contains("RS-CUDA");
            ensure!(
                !is_cuda || replayed.stderr.contains("over a spare: Ok"),
                "{}",
                replayed.stderr
            );
            Ok(())
        },
    );
    suite.on_device("rows_alternate_at_a_large_batch", alternating_rows).large();
}

fn replayed(counters: &Counters) -> bool {
    counters.total("replayed") > 0
}

fn repeat(backend: &Backend, matmul: MatmulCase) -> Result<()> {
    Scene::with(backend, |scene| {
        let built = matmul.build(scene)?;
        (0..RUNS).try_for_each(|seed| built.check(scene, seed))
    })
}

fn changing_matmul(backend: &Backend) -> Result<()> {
    [1, 9].into_iter().try_for_each(|tokens| {
        let plain = MatmulCase::new(Format::Q4_K, 256, 19, tokens);
        repeat(
            backend,
            MatmulCase { gate: Some(Format::Q4_K), addend: Some(Addend::Residual), ..plain },
        )
    })
}

/// The rows are long enough to need scratch memory, which each run must find as it expects.
fn changing_top_k(backend: &Backend) -> Result<()> {
    select(backend, 70_001, 40)
}

fn select(backend: &Backend, columns: usize, k: usize) -> Result<()> {
    let rows = 2;
    Scene::with(backend, |scene| {
        let input = scene.input(&[columns, rows])?;
        let output = scene.place(input.top_k(k))?;
        let graph = scene.graph(output)?;
        (0..RUNS).try_for_each(|seed| {
            let values = random::values(columns * rows, seed, random::normal);
            input.set(&values);
            output.poison();
            scene.compute(&graph)?;
            check_top_k(&values, columns, &output.get(), k, Ties::LowestIndex)
        })
    })
}

/// Each graph is recorded before the next makes the scratch memory grow, and then they take turns.
fn alternating_shapes(backend: &Backend) -> Result<()> {
    Scene::with(backend, |scene| {
        let mut graphs = Vec::new();
        for (depth, tokens) in [(64, 1), (64, 6), (512, 40)] {
            graphs.push(MatmulCase::new(Format::Q8_0, depth, 19, tokens).build(scene)?);
            for seed in 0..RUNS {
                graphs.iter().try_for_each(|built| built.check(scene, seed))?;
            }
        }
        Ok(())
    })
}

/// Each width takes another kernel, and each graph is likely to lie where the last one did.
fn alternating_widths(backend: &Backend) -> Result<()> {
    [20, 3000, 70_001].repeat(2).into_iter().try_for_each(|columns| select(backend, columns, 9))
}

/// Upstream's shapes for a recording that is updated in place and keeps its old launch.
fn alternating_rows(backend: &Backend) -> Result<()> {
    [1200, 1040].repeat(3).into_iter().try_for_each(|rows| {
        Scene::with(backend, |scene| {
            let weights = constant::weights(scene, Format::F16, &[768, rows], 1.0)?;
            let input = constant::input(scene, &[768, 1024], 1.0)?;
            (0..RUNS).try_for_each(|_| expect_all(&scene.evaluate(weights.mul_mat(input))?, 768.0))
        })
    })
}

/// Weights that were repacked for decoding would change what the next prompt gets.
fn large_small_large(backend: &Backend) -> Result<()> {
    Scene::with(backend, |scene| {
        let weights = scene.weights(Format::Q8_0, &[256, 64])?;
        weights.set(&random::weights(scene.host(), Format::Q8_0, 256 * 64, 0));
        let results = [40, 4, 40].map(|tokens| {
            let input = scene.input(&[256, tokens])?;
            input.set(&random::values(256 * tokens, 1, random::normal));
            let output = scene.place(weights.mul_mat(input))?;
            let graph = scene.graph(output)?;
            (0..RUNS).try_for_each(|_| scene.compute(&graph)).map(|()| output.get::<f32>())
        });
        let [before, small, after] = results;
        ensure!(before? == small.and(after)?, "the results changed");
        Ok(())
    })
}

/// Each context is likely to reuse the last one's memory, so pointers alone cannot tell them apart.
fn rebuilt_with_another_shape(backend: &Backend) -> Result<()> {
    [(19, 2), (18, 2), (19, 3), (19, 7), (19, 2)].into_iter().try_for_each(|(rows, tokens)| {
        repeat(backend, MatmulCase::new(Format::Q8_0, 64, rows, tokens))
    })
}

/// Nothing is freed here: only the address of one operand tells the graphs apart.
fn rebuilt_at_another_address(backend: &Backend) -> Result<()> {
    Scene::with(backend, |scene| {
        let weights = constant::weights(scene, Format::Q8_0, &[64, 8], 1.0)?;
        let outputs = scene.buffer(256, Usage::Compute)?;
        for value in [1.0, 2.0, 3.0] {
            let output = weights.mul_mat(constant::input(scene, &[64, 1], value)?);
            outputs.place(output, 0)?;
            let graph = scene.graph(output)?;
            for _ in 0..RUNS {
                output.poison();
                scene.compute(&graph)?;
                expect_all(&output.get(), 64.0 * value)?;
            }
        }
        Ok(())
    })
}

/// Prints the logits of more batch sizes than are remembered, each of which comes until it is replayed.
fn many_shapes(backend: &Backend) -> Result<()> {
    let model = LibLlama::open(backend.device())?.load(&tiny::model()?)?;
    let session = model.session(256)?;
    // The first to be forgotten have as many launches as the last, whichever kernels the card has.
    let counts = [17, 18].into_iter().chain(1..=16).chain([19, 20]);
    for (count, seed) in counts.flat_map(|count| (0..3).map(move |seed| (count, seed))) {
        session.shift(0..i32::MAX, 0)?;
        let logits = session.decode(&tiny::tokens(seed, count));
        println!("{:?}", logits.map_err(|status| anyhow!("llama_decode returned {status}"))?);
    }
    Ok(())
}

/// Kernels may start before the previous one ends. One that reads too early sees the last run's
/// values, which differ because the input alternates.
fn chain(backend: &Backend, width: usize, length: usize, runs: usize) -> Result<()> {
    Scene::with(backend, |scene| {
        let weights = constant::weights(scene, Format::Q8_0, &[width, width], 1.0 / width as f32)?;
        [1, 8].into_iter().try_for_each(|tokens| {
            let input = scene.input(&[width, tokens])?;
            let output =
                (0..length).try_fold(input, |last, _| scene.place(weights.mul_mat(last)))?;
            let graph = scene.graph(output)?;
            let mut first_results = [None, None];
            for run in 0..runs {
                let value = (1 + run % 2) as f32;
                constant::fill(input, value);
                backend.compute(&graph)?;
                let actual = output.get::<f32>();
                expect_all(&actual, value)
                    .with_context(|| format!("{tokens} tokens, run {run}"))?;
                ensure!(
                    *first_results[run % 2].get_or_insert(actual.clone()) == actual,
                    "run {run} differs from the first"
                );
            }
            scene.compute(&graph)
        })
    })
}
