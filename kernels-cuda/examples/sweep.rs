//! Times every candidate plan of some products on the first GPU. The policy's measured entries come
//! from this.
//!
//!     cargo run --release -p ggml-rs-kernels-cuda --example sweep -- HOST CASE...
//!
//! `HOST` is a llama.cpp `bin` folder and each `CASE` a spec of `ggml-rs bench`, whose method this
//! follows. Standard output gets one tab-separated line for each plan; standard error a summary.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use ggml_rs_client::case::{self, Case, Product, ProductOp};
use ggml_rs_client::{Host, random};
use ggml_rs_dispatch::mul_mat::{self, Choice};
use ggml_rs_dispatch::{Activation, Format, Gate, MulMat, Op, Plan, SCRATCH_LIMIT, Tensor};
use ggml_rs_kernels_common::{Allocation, Command, Device, Memory, Stream, Transfer, lower};

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let host = Host::open(Path::new(&arguments.next().context("usage: sweep HOST CASE...")?))?;
    let device = (ggml_rs_kernels_cuda::VENDOR.enumerate)()?.remove(0);
    for spec in arguments {
        for case in case::parse(&spec)? {
            let Case::Product(product) = &case else { bail!("{case} is not a product") };
            Sweep::new(&*device)?.run(host, &case.to_string(), product)?;
        }
    }
    Ok(())
}

struct Sweep<'a> {
    device: &'a dyn Device,
    stream: Box<dyn Stream>,
    scratch: Box<dyn Allocation>,
    tensors: Vec<Box<dyn Allocation>>,
}

impl<'a> Sweep<'a> {
    fn new(device: &'a dyn Device) -> Result<Self> {
        let scratch = device.allocate(Memory::Device, SCRATCH_LIMIT)?;
        Ok(Self { device, stream: device.stream()?, scratch, tensors: Vec::new() })
    }

    fn run(&mut self, host: &Host, name: &str, product: &Product) -> Result<()> {
        let copies = self.copies(host, product)?;
        let caps = &self.device.info().caps;
        let default = ggml_rs_dispatch::plan(&Op::MulMat(copies[0].clone()), caps)?;
        let default_time = self.time(&copies, &default)?;
        let expected = self.sample(&copies[0].output)?;

        let mut times = Vec::new();
        for plan in mul_mat::candidates(&copies[0], caps) {
            let choice = plan.choice;
            if choice != Choice::Tiled {
                let time = self.time(&copies, &Plan::MulMat(plan))?;
                let error = relative_error(&self.sample(&copies[0].output)?, &expected);
                ensure!(error < 0.02, "{name}: {choice:?} differs from the default by {error}");
                println!("{name}\t{time:.2}\t{choice:?}");
                times.push((time, choice));
            }
        }
        let (time, choice) = times.iter().min_by(|a, b| a.0.total_cmp(&b.0)).context("no plan")?;
        eprintln!("{name}: default {default_time:.1} us, best {time:.1} us with {choice:?}");
        Ok(())
    }

    /// The product over enough separate operands to miss the cache.
    fn copies(&mut self, host: &Host, product: &Product) -> Result<Vec<MulMat>> {
        let &Product { op, format, depth, rows, tokens } = product;
        ensure!(op != ProductOp::MulMatId, "MUL_MAT_ID has no kernel of ours");
        let weights = random::weights(host, format, depth * rows, 1);
        let input = random::weights(host, Format::F32, depth * tokens, 2);
        let [depth, rows, tokens] = [depth, rows, tokens].map(|size| size as u64);
        let count = 400_000_000_usize.div_ceil(weights.len() + 4 * input.len()).clamp(2, 64);
        (0..count)
            .map(|_| {
                let mut copy = MulMat::new(
                    self.tensor(format, depth, rows, &weights)?,
                    self.tensor(Format::F32, depth, tokens, &input)?,
                    self.tensor(Format::F32, rows, tokens, &[])?,
                );
                copy.constant_weights = true;
                if op != ProductOp::MulMat {
                    let weights = self.tensor(format, depth, rows, &weights)?;
                    copy.gate = Some(Gate { weights, activation: Activation::SwiGlu });
                }
                Ok(copy)
            })
            .collect()
    }

    fn tensor(&mut self, format: Format, columns: u64, rows: u64, data: &[u8]) -> Result<Tensor> {
        let memory = self.device.allocate(Memory::Device, format.row_bytes(columns) * rows)?;
        let address = memory.address();
        self.tensors.push(memory);
        self.finish(Command::Upload(Transfer::flat(data.as_ptr() as u64, address, data.len() as u64)))?;
        Ok(Tensor::packed(format, [columns, rows, 1, 1], address))
    }

    /// The last token's results, which are then poisoned.
    fn sample(&mut self, output: &Tensor) -> Result<Vec<f32>> {
        let mut values = vec![0f32; output.shape[0] as usize];
        let bytes = output.strides[1];
        let address = output.extent().end - bytes;
        self.finish(Command::Download(Transfer::flat(address, values.as_mut_ptr() as u64, bytes)))?;
        self.finish(Command::Fill { address, bytes, value: 0xff })?;
        Ok(values)
    }

    fn finish(&mut self, command: Command) -> Result<()> {
        // SAFETY: the callers' memory outlives the wait.
        unsafe { self.stream.submit(&[command]) }?;
        Ok(self.stream.wait()?)
    }

    /// Microseconds for one copy.
    fn time(&mut self, copies: &[MulMat], plan: &Plan) -> Result<f64> {
        let mut commands = Vec::new();
        for copy in copies {
            lower(&Op::MulMat(copy.clone()), plan, self.scratch.address(), &mut commands);
        }
        self.stream.begin_recording()?;
        // SAFETY: the operands and the scratch live as long as `self`.
        unsafe { self.stream.submit(&commands) }?;
        let recording = self.stream.end_recording()?;
        let mut times = [0.0; 7];
        for time in &mut times {
            let start = Instant::now();
            // SAFETY: as above.
            unsafe { self.stream.replay(&*recording) }?;
            self.stream.wait()?;
            *time = start.elapsed().as_secs_f64() * 1e6 / copies.len() as f64;
        }
        times.sort_by(f64::total_cmp);
        Ok(times[times.len() / 2])
    }
}

fn relative_error(values: &[f32], expected: &[f32]) -> f32 {
    let squares = values.iter().zip(expected).map(|(value, expected)| (value - expected).powi(2));
    (squares.sum::<f32>() / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}
