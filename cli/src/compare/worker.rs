//! The child process of one side, and the method, which is llama-bench's.
//!
//! It greets with its [`Devices`], answers a [`Setup`] with [`ModelFacts`], and then each [`Request`].

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use fastrand::Rng;
use ggml_rs_client::Device;
use ggml_rs_client::llama::{Model, Session, SessionOptions};
use ggml_rs_tuning::query::{self, Nodes};
use serde::{Deserialize, Serialize};

use super::heat::{Course, Heat};
use super::plan::{FEW_TOKENS, Setup, Test};
use crate::target::Target;
use crate::worker::{answer, request};

/// Two paragraphs. Prompts are made of the first, and small steps go through the second, since a
/// model that is reading repeated or random tokens predicts unlike one that is in use.
const TEXT: &str = include_str!("text.txt");
/// Both sides get the same tokens, and so the same experts.
const SEED: u64 = 0;
/// Backends run a graph directly, then record it, and from then on replay it.
const WARM_STEPS: usize = 3;
/// A step that takes longer gains nothing from a replay.
const WARMING: Duration = Duration::from_millis(250);
const TIMING: Duration = Duration::from_millis(400);
const MAX_RUNS: usize = 64;
/// A recurrent state cannot be rewound, so in a long context each run adds to the depth.
const MAX_DEEP_RUNS: usize = 8;

/// What a side computes on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Devices {
    /// Their names, with commas between them.
    pub device: String,
    pub description: String,
    pub ggml: String,
    pub is_gpu: bool,
    /// The stock device that the first hands nodes to.
    pub delegates_to: Option<String>,
    /// The devices that llama.cpp would use in their place without the plugin.
    pub rivals: String,
}

#[derive(Serialize, Deserialize)]
pub struct ModelFacts {
    pub description: String,
    pub trained_context: usize,
    pub vocabulary_size: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Reads the text in steps as those of `tests`, and writes each step's logits to `file`. Answered
    /// with the nodes of a step, by its tokens.
    Read { tests: Vec<Test>, file: PathBuf },
    /// Answered with [`Runs`], or with why there is no room.
    Time(Test),
    /// Fills a context with `depth` tokens, for heats with steps of up to `step`.
    Fill { depth: usize, step: usize },
    /// Answered with an [`Outcome`](super::heat::Outcome).
    Heat(Heat),
}

#[derive(Serialize, Deserialize)]
pub struct Runs {
    pub seconds: Vec<f64>,
    /// What our devices computed in all of them.
    pub nodes: Option<Nodes>,
}

struct Server {
    devices: Vec<Device>,
    model: Model,
    threads: u16,
}

pub fn run(target: &Target) -> Result<()> {
    match Server::open(target) {
        Ok(server) => server.serve(),
        Err(error) => answer::<()>(Err(error)),
    }
}

fn describe(devices: &[Device]) -> Result<Devices> {
    let (host, mut descriptions) =
        (devices[0].host(), Vec::from_iter(devices.iter().map(Device::description)));
    descriptions.dedup();
    let twin = |device: &Device| device.is_ours().then(|| device.describe()).transpose();
    let twins = devices.iter().map(|it| Ok(twin(it)?.and_then(|it| it.stock)));
    let twins = twins.collect::<Result<Vec<_>>>()?;

    let mut others = host.devices();
    others.retain(|other| other.is_gpu() && !other.is_ours());
    let mut rivals = Vec::new();
    for (device, twin) in devices.iter().zip(&twins) {
        // Vulkan adds its driver's name to the card's.
        let distance = |other: &Device| {
            let is_alike = other.description().contains(&device.description());
            (Some(other.name()) != *twin, !is_alike, other.is_integrated())
        };
        let nearest = (0..others.len()).min_by_key(|&index| distance(&others[index]));
        rivals.extend(nearest.map(|index| others.remove(index).name()));
    }
    Ok(Devices {
        device: Vec::from_iter(devices.iter().map(Device::name)).join(","),
        description: descriptions.join(", ").trim().into(),
        ggml: host.version(),
        is_gpu: devices[0].is_gpu(),
        delegates_to: twins[0].clone(),
        rivals: if rivals.is_empty() { "CPU".into() } else { rivals.join(",") },
    })
}

impl Server {
    fn open(target: &Target) -> Result<Self> {
        let devices = target.open_all()?;
        answer(Ok(describe(&devices)?))?;
        let Setup { file, placement, threads } = request()?.context("no model was named")?;
        let model = Model::load(devices[0].host(), &file, &devices, placement)?;
        Ok(Self { devices, model, threads })
    }

    fn serve(self) -> Result<()> {
        // The first question starts the count.
        answer(self.nodes().map(|_| ModelFacts {
            description: self.model.description(),
            trained_context: self.model.trained_context(),
            vocabulary_size: self.model.vocabulary_size(),
        }))?;
        let mut course = None;
        while let Some(request) = request()? {
            match request {
                Request::Read { tests, file } => answer(self.read(tests, &file))?,
                Request::Time(test) => answer(self.time(test))?,
                Request::Fill { depth, step } => {
                    let [first, second] = self.paragraphs(depth + step);
                    let text = [first.take(depth).collect(), second.take(step).collect()];
                    let filled = Course::new(&self.devices, &self.model, self.threads, text);
                    answer(filled.map(|filled| course = Some(filled)))?;
                }
                Request::Heat(heat) => {
                    answer(course.as_mut().context("no context was filled")?.run(&heat))?;
                }
            }
        }
        Ok(())
    }

    fn read(&self, mut tests: Vec<Test>, file: &Path) -> Result<BTreeMap<usize, u64>> {
        tests.sort_by_key(|test| Reverse(test.step));
        tests.dedup_by_key(|test| test.step);
        for test in tests.iter_mut() {
            let most = (FEW_TOKENS / test.step).max(1);
            test.steps = if test.step == 1 { test.steps.min(most) } else { most };
        }
        let tokens = tests.iter().map(|test| test.tokens()).sum();
        let options = SessionOptions {
            tokens,
            threads: self.threads,
            counts_nodes: self.devices[0].is_ours(),
        };
        let mut session = self.model.session(options)?.map_err(|cause| {
            anyhow!("{cause}; ask for fewer tokens with -p, or for fewer layers with -ngl")
        })?;

        let mut paragraphs = self.paragraphs(tokens);
        let (mut file, mut nodes) = (File::create(file)?, BTreeMap::new());
        for Test { step, steps, .. } in tests {
            let paragraph = &mut paragraphs[usize::from(step <= FEW_TOKENS)];
            for _ in 0..steps {
                session.decode(&Vec::from_iter(paragraph.take(step)))?;
                let logits = bytemuck::cast_slice(session.logits()?);
                file.write_all(logits).context("cannot keep the logits; set TMPDIR")?;
                nodes.extend(session.take_nodes().map(|count| (step, count)));
            }
        }
        Ok(nodes)
    }

    /// Each without end. A model that has no tokenizer gets so many random tokens.
    fn paragraphs(&self, tokens: usize) -> [impl Iterator<Item = i32>; 2] {
        let (mut rng, (first, second)) =
            (Rng::with_seed(SEED), TEXT.split_once('\n').unwrap_or_default());
        [first, second].map(|text| {
            let random = || self.random_tokens(&mut rng, tokens);
            self.model.tokenize(text).unwrap_or_else(random).into_iter().cycle()
        })
    }

    fn time(&self, test: Test) -> Result<Result<Runs, String>> {
        let (max_runs, tokens) = match test.depth {
            0 => (MAX_RUNS, test.tokens()),
            depth => {
                (MAX_DEEP_RUNS, depth + WARM_STEPS * test.step + MAX_DEEP_RUNS * test.tokens())
            }
        };
        let options = SessionOptions { tokens, threads: self.threads, counts_nodes: false };
        let mut session = match self.model.session(options)? {
            Ok(session) => session,
            Err(cause) => return Ok(Err(cause)),
        };
        let rng = &mut Rng::with_seed(SEED);
        session.decode(&self.random_tokens(rng, test.depth))?;
        self.warm_up(&mut session, test, rng)?;

        let (before, mut seconds) = (self.nodes()?, Vec::new());
        while seconds.len() < max_runs && seconds.iter().sum::<f64>() < TIMING.as_secs_f64() {
            let tokens = self.random_tokens(rng, test.tokens());
            session.rewind(test.depth);
            let start = Instant::now();
            tokens.chunks(test.step).try_for_each(|step| session.decode(step))?;
            seconds.push(start.elapsed().as_secs_f64());
        }
        let nodes = before.zip(self.nodes()?).map(|(before, after)| Nodes {
            ours: after.ours - before.ours,
            delegated: after.delegated - before.delegated,
        });
        Ok(Ok(Runs { seconds, nodes }))
    }

    fn warm_up(&self, session: &mut Session, test: Test, rng: &mut Rng) -> Result<()> {
        // The CPU compiles and records nothing, and may take many seconds over a prompt.
        let step = if self.devices[0].is_gpu() { test.step } else { 1 };
        let began = Instant::now();
        for _ in (0..WARM_STEPS).take_while(|_| began.elapsed() < WARMING) {
            session.rewind(test.depth);
            session.decode(&self.random_tokens(rng, step))?;
        }
        Ok(())
    }

    fn random_tokens(&self, rng: &mut Rng, count: usize) -> Vec<i32> {
        let size = self.model.vocabulary_size().max(1) as i32;
        (0..count).map(|_| rng.i32(0..size)).collect()
    }

    /// What our devices have computed so far. `None` on stock's side.
    fn nodes(&self) -> Result<Option<Nodes>> {
        let mut sum = None;
        for device in self.devices.iter().filter(|device| device.is_ours()) {
            let own: Nodes =
                device.plugin().ask(&query::Request::Nodes { device: device.name() })?;
            let sum = sum.get_or_insert(Nodes::default());
            sum.ours += own.ours;
            sum.delegated += own.delegated;
        }
        Ok(sum)
    }
}
