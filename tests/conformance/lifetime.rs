//! What a long-running server does: many threads, and models that come and go.

use std::path::Path;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use ggml_rs_client::{Backend, Context, Format, Usage};

use crate::harness::constant::{self, expect_all};
use crate::harness::footprint::Footprint;
use crate::harness::libllama::{LibLlama, Model};
use crate::harness::{Child, Scene, Suite, given_path, succeed, tiny};

/// Rounds in which kernels are loaded, and the pools of streams and stock backends fill.
const WARM_UPS: usize = 3;

pub fn register(suite: &mut Suite) {
    suite.on_device("contexts_in_threads_get_the_same_bits", contexts_in_threads);
    let loads = |heap| {
        move |on: &Backend| a_hundred_loads(on, Footprint { card: 0, heap, resident: 16 << 20 })
    };
    suite.on_device("a_hundred_loads_leak_nothing", loads(1024)).simulating(show);
    // A real driver has pools of its own on the heap.
    suite.on_device("a_hundred_loads_leak_nothing", loads(256 << 10)).large().driven_by(show);
    suite
        .on_device("recording_goes_on_while_buffers_come_and_go", record_beside_allocations)
        .driven_by(show);
    suite.on_device("five_minutes_of_mixed_load", mixed_load).large().driven_by(show);
}

/// The logits after a prompt of this length, and after each of three more tokens.
fn converse(model: &Model, length: usize) -> Result<Vec<Vec<f32>>> {
    let (session, tokens) = (model.session(length as u32 + 3)?, tiny::tokens(length, length + 3));
    let batches = [&tokens[..length]].into_iter().chain(tokens[length..].chunks(1));
    let logits: Vec<_> = (batches.map(|batch| session.decode(batch)).collect::<Result<_, _>>())
        .map_err(|status| anyhow!("llama_decode returned {status}"))?;
    ensure!(logits.iter().flatten().all(|logit| logit.is_finite()), "a logit is not finite");
    Ok(logits)
}

/// Conversations, with what each gave when it ran alone.
struct Load(Vec<(usize, Vec<Vec<f32>>)>);

impl Load {
    fn rehearse(model: &Model, lengths: &[usize]) -> Result<Self> {
        let rehearse = |&length| Ok((length, converse(model, length)?));
        lengths.iter().map(rehearse).collect::<Result<_>>().map(Self)
    }

    /// Loads the model and holds all the conversations at once, while a second copy comes and goes.
    fn run(&self, llama: &LibLlama, file: &Path) -> Result<()> {
        let model = &llama.load(file)?;
        thread::scope(|scope| {
            let start = |(length, expected): &(usize, Vec<Vec<f32>>)| {
                ensure!(converse(model, *length)? == *expected, "{length} tokens: other logits");
                Ok(())
            };
            let threads: Vec<_> = self.0.iter().map(|it| scope.spawn(move || start(it))).collect();
            llama.load(file)?;
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    }
}

fn contexts_in_threads(backend: &Backend) -> Result<()> {
    let (llama, file) = (LibLlama::open(backend.device())?, tiny::model()?);
    let load = Load::rehearse(&llama.load(&file)?, &[1, 3, 9, 20])?;
    (0..3).try_for_each(|_| load.run(&llama, &file))
}

/// Each round has its own thread, as a server's requests may.
fn a_hundred_loads(backend: &Backend, slack: Footprint) -> Result<()> {
    let (llama, file) = (LibLlama::open(backend.device())?, tiny::model()?);
    let work = || converse(&llama.load(&file)?, 1).map(drop);
    let round = |_| thread::scope(|scope| scope.spawn(work).join().unwrap());
    (0..WARM_UPS).try_for_each(round)?;
    let before = Footprint::measure(backend.device())?;
    (0..100).try_for_each(round)?;
    before.expect_no_growth(backend.device(), &slack)
}

/// The slack is what the allocators of several threads and stock's pools may keep.
fn mixed_load(backend: &Backend) -> Result<()> {
    let (llama, file) = (LibLlama::open(backend.device())?, given_path("GGML_RS_TEST_MODEL")?);
    let load = Load::rehearse(&llama.load(&file)?, &[1, 7, 60, 700])?;
    let run_for = |seconds| {
        let end = Instant::now() + Duration::from_secs(seconds);
        let mut rounds = (1..).take_while(|_| Instant::now() < end);
        rounds.try_fold(0, |_, round| load.run(&llama, &file).map(|()| round))
    };
    run_for(30)?;
    let before = Footprint::measure(backend.device())?;
    println!("{} rounds after the first 30 seconds", run_for(270)?);
    let slack = Footprint { card: 16 << 20, heap: 4 << 20, resident: 128 << 20 };
    before.expect_no_growth(backend.device(), &slack)
}

/// Runs a test with a user's settings, and prints its figures. The plugin must not complain.
fn show(child: Child) -> Result<()> {
    let mut command = child()?;
    // glibc counts the freed blocks in a thread's cache as in use.
    command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    let printed = succeed(command.env_remove("GGML_RS_DELEGATE").env_remove("GGML_RS_LOG"))?;
    print!("{}", printed.stdout);
    ensure!(!printed.complains(), "{printed}");
    Ok(())
}

/// A freed buffer makes a backend forget its graphs, so in each round the first run is direct, and the
/// other thread starts as the second is recorded.
fn record_beside_allocations(backend: &Backend) -> Result<()> {
    let (device, start) = (backend.device(), Barrier::new(2));
    let allocate = || {
        let context = Context::new(device.host());
        start.wait();
        (0..4).try_for_each(|_| {
            context.buffer(device.buffer_type(), 4096, Usage::Any).map(|it| it.clear(1))
        })
    };
    Scene::with(backend, |scene| {
        let weights = constant::weights(scene, Format::Q4_0, &[256, 64], 1.0)?;
        let output = scene.place(weights.mul_mat(constant::input(scene, &[256, 1], 1.0)?))?;
        let graph = scene.graph(output)?;
        (0..200).try_for_each(|_| {
            backend.compute(&graph)?;
            output.poison();
            thread::scope(|scope| {
                let other = scope.spawn(allocate);
                start.wait();
                backend.compute(&graph).and(other.join().unwrap())
            })?;
            expect_all(&output.get(), 256.0)
        })
    })
}
