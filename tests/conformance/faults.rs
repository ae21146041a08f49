//! The simulator fails each allocation, launch, transfer and wait in turn.
//!
//! Whichever call it is, no wrong result may pass as right, the log must name the cause, and the same
//! backends must then do the whole job.

use anyhow::{Context as _, Result, bail, ensure};
use ggml_rs_client::{Backend, Context, Format, Graph, Tensor, Usage};

use crate::harness::constant::{self, expect_all};
use crate::harness::libllama::LibLlama;
use crate::harness::{Child, Printed, Suite, run, succeed, tiny};

const DEPTH: usize = 64;
/// Enough for the tensor-core kernels, which need scratch memory.
const TOKENS: usize = 20;
/// A child prints this once no fault can matter any more.
const FINISHED: &str = "the job is finished";
const INJECTED: &str = "simulator: failing";

pub fn register(suite: &mut Suite) {
    let kinds: [(_, &[_]); 4] = [
        (
            "allocation",
            &["allocating", "creating a backend", "computing a graph", "writing a tensor"],
        ),
        ("launch", &["computing a graph"]),
        ("transfer", &["writing a tensor", "reading a tensor", "copying a tensor"]),
        ("wait", &["writing a tensor", "reading a tensor", "waiting for work"]),
    ];
    for (kind, places) in kinds {
        suite
            .on_device(&format!("each_{kind}_fails_in_turn"), survive)
            .on_each_vendor()
            .simulating(move |child| fail_each(child, kind, places));
    }
    suite.on_device("a_failure_reaches_every_backend", every_backend).simulating(|child| {
        succeed(child()?.env("GGML_RS_SIMULATOR_FAULT", "transfer:1")).map(drop)
    });
    suite
        .on_device("decoding_resumes_after_a_failed_launch", decode_again)
        .simulating(|child| succeed(child()?.env("GGML_RS_SIMULATOR_FAULT", "launch:9")).map(drop));
    suite.on_device("a_smaller_context_fits_after_a_large_one", smaller_context).simulating(
        |child| {
            let printed = succeed(child()?.env("GGML_RS_SIMULATOR_MEMORY", "32"))?;
            ensure!(printed.stderr.contains("MiB: out of memory"), "{printed}");
            Ok(())
        },
    );
}

/// Runs the job with the first call of this kind failing, then the second, until there is none left.
/// Each of `places` must be blamed at least once.
fn fail_each(child: Child, kind: &str, places: &[&str]) -> Result<()> {
    let mut blamed = String::new();
    for call in 1.. {
        let fault = format!("{kind}:{call}");
        let mut command = child()?;
        command.env("GGML_RS_SIMULATOR_FAULT", &fault).env("GGML_RS_SIMULATOR_CARDS", "2");
        let printed = run(command.env("GGML_RS_LOG", "warn"))?;
        if !printed.stderr.split(FINISHED).next().is_some_and(|log| log.contains(INJECTED)) {
            ensure!(printed.status.success(), "with no fault: {printed}");
            break;
        }
        blamed += judge(kind, &printed).with_context(|| format!("{fault}: {printed}"))?;
    }
    let missed: Vec<_> = places.iter().filter(|place| !blamed.contains(*place)).collect();
    ensure!(missed.is_empty(), "no fault struck while {missed:?}: {blamed}");
    Ok(())
}

/// Checks one run with a fault, and returns the line that the plugin logged for it.
fn judge<'p>(kind: &str, printed: &'p Printed) -> Result<&'p str> {
    let line = *printed.plugin_lines().first().context("nothing was logged")?;
    let is_allocation = kind == "allocation";
    let cause = if is_allocation { "out of memory" } else { "an injected fault" };
    ensure!(line.contains(cause), "the cause is not named");
    // The harness starts a backend of its own before the job.
    ensure!(printed.status.success() || line.contains("creating a backend"), "the job failed");

    let first_status = printed.stdout.lines().find_map(|line| line.split_once("compute returned "));
    let expected = match line {
        _ if line.starts_with("warning") || line.contains("allocating") => None,
        _ if line.contains("creating") => None,
        _ if line.contains("computing a graph") && is_allocation => Some("status -2"),
        _ => Some("status -1"),
    };
    ensure!(first_status.map(|(_, status)| status) == expected, "expected {expected:?}");
    Ok(line)
}

fn survive(first: &Backend) -> Result<()> {
    let other = first.device().host().device(&first.device().name().replace('0', "1"))?;
    let second = other.backend().or_else(|_| other.backend())?;
    let backends = [first, &second];
    // Each backend reports a failure once, in its next compute.
    let hear_failures = || {
        let context = Context::new(other.host());
        let errors = backends.iter().filter_map(|it| it.compute(&context.graph(&[])).err());
        errors.for_each(|error| println!("{error}"));
    };
    if let Err(error) = job(backends) {
        println!("{error}");
        hear_failures();
        job(backends).context("trying again")?;
    }
    eprintln!("{FINISHED}");
    hear_failures();
    Ok(())
}

/// Feeds a matmul on the first card from pinned memory, and a matmul on the second from that.
///
/// # Panics
/// If a wrong result is passed off as right.
fn job(backends: [&Backend; 2]) -> Result<()> {
    let device = backends[0].device();
    let context = Context::new(device.host());
    let staged = context.tensor(Format::F32, &[DEPTH, TOKENS]);
    context.allocate(device.pinned_buffer_type().context("no pinned memory")?, Usage::Any)?;
    let (first, second) = (Stage::new(&context, backends[0])?, Stage::new(&context, backends[1])?);
    // Direct, recorded, replayed.
    for value in [1.0, 2.0, 3.0] {
        constant::fill(staged, value);
        let run = || {
            staged.copy_to(first.input);
            first.compute(value)?;
            // SAFETY: the second stage's compute waits for the copy.
            unsafe { first.backend.copy_async(first.output, second.backend, second.input) };
            second.compute(value)
        };
        run().inspect_err(|_| {
            // A host may ignore a status and go on. That must fail or be right too.
            (0..2).for_each(|_| drop(run()));
        })?;
    }
    Ok(())
}

/// A matmul on one card that gives back a constant input.
struct Stage<'c> {
    backend: &'c Backend,
    context: &'c Context,
    input: Tensor<'c>,
    output: Tensor<'c>,
    graph: Graph<'c>,
}

impl<'c> Stage<'c> {
    fn new(context: &'c Context, backend: &'c Backend) -> Result<Self> {
        let device = backend.device();
        let weights = context.tensor(Format::Q8_0, &[DEPTH, DEPTH]);
        context.allocate(device.buffer_type(), Usage::Weights)?;
        let input = context.tensor(Format::F32, &[DEPTH, TOKENS]);
        let output = weights.mul_mat(input);
        context.allocate(device.buffer_type(), Usage::Compute)?;
        weights.set(&constant::encode(device.host(), Format::Q8_0, 1.0 / 64.0, DEPTH * DEPTH)?);
        Ok(Self { backend, context, input, output, graph: context.graph(&[output]) })
    }

    fn compute(&self, expected: f32) -> Result<()> {
        self.backend.compute(&self.graph)?;
        let result = self.output.get::<f32>();
        if expect_all(&result, expected).is_ok() {
            return Ok(());
        }
        assert!(result.iter().all(|value| value.is_nan()), "a failed read left plausible data");
        self.backend.compute(&self.context.graph(&[]))?;
        panic!("a wrong result went unreported");
    }
}

/// The lost write is an input of the second backend, but the first computes sooner.
fn every_backend(first: &Backend) -> Result<()> {
    let (second, context) = (first.device().backend()?, Context::new(first.device().host()));
    // Too long to be held back for a later launch.
    let mut values = vec![1.0f32; 1 << 16];
    values[2] = 9.0;
    let input = context.tensor(Format::F32, &[values.len()]);
    let largest = input.top_k(1);
    context.allocate(first.device().buffer_type(), Usage::Compute)?;
    let graph = context.graph(&[largest]);
    input.set(&values);
    ensure!(first.compute(&context.graph(&[])).is_err() && second.compute(&graph).is_err());
    input.set(&values);
    second.compute(&graph)?;
    ensure!(largest.get::<i32>() == [2]);
    Ok(())
}

fn decode_again(backend: &Backend) -> Result<()> {
    let model = LibLlama::open(backend.device())?.load(&tiny::model()?)?;
    let (session, prompt) = (model.session(256)?, tiny::tokens(0, 3));
    ensure!(session.decode(&prompt) == Err(-3), "llama_decode did not report the failure");
    let (again, fresh) = (session.decode(&prompt), model.session(256)?.decode(&prompt));
    ensure!(again.is_ok() && again == fresh, "the second try differs from a fresh context's");
    Ok(())
}

fn smaller_context(backend: &Backend) -> Result<()> {
    let model = LibLlama::open(backend.device())?.load(&tiny::model()?)?;
    let decode = || anyhow::Ok(model.session(256)?.decode(&tiny::tokens(0, 3)));
    let before = decode()?;
    if model.session(1 << 15).is_ok() {
        bail!("a cache of 64 MiB fits a card of 32");
    }
    ensure!(before.is_ok() && decode()? == before, "the results changed");
    Ok(())
}
