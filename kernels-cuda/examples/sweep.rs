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
use ggml_rs_client::case::{self, Case, EXPERTS, EXPERTS_USED, Product, ProductOp};
use ggml_rs_client::{Host, random};
use ggml_rs_dispatch::mul_mat::{self, Choice};
use ggml_rs_dispatch::{
    Activation, Affine, Format, Gate, GateSource, MulMat, Op, Plan, SCRATCH_LIMIT, Tensor,
};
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
        let is_routed = op == ProductOp::MulMatId;
        let (experts, slots) = if is_routed { (EXPERTS, EXPERTS_USED) } else { (1, 1) };
        let weights = random::weights(host, format, depth * rows * experts, 1);
        let input = random::weights(host, Format::F32, depth * tokens, 2);
        let read = weights.len() / experts * experts.min(slots * tokens) + 4 * input.len();
        (0..200_000_000_usize.div_ceil(read).clamp(2, 64))
            .map(|seed| {
                let by_token = |columns, slots| match is_routed {
                    true => [columns, slots, tokens],
                    false => [columns, tokens, 1],
                };
                let mut copy = MulMat::new(
                    self.tensor(format, [depth, rows, experts], &weights)?,
                    self.tensor(Format::F32, by_token(depth, 1), &input)?,
                    self.tensor::<f32>(Format::F32, by_token(rows, slots), &[])?,
                );
                copy.constant_weights = true;
                if is_routed {
                    let routes = random::routes(tokens, slots, experts, seed as u64);
                    copy.routes = Some(self.tensor(Format::I32, [slots, tokens, 1], &routes)?);
                } else if op == ProductOp::Swiglu {
                    let weights = self.tensor(format, [depth, rows, 1], &weights)?;
                    let source = GateSource::Product(weights, Affine::default());
                    copy.gate = Some(Gate { source, activation: Activation::SwiGlu });
                }
                Ok(copy)
            })
            .collect()
    }

    fn tensor<T>(&mut self, format: Format, shape: [usize; 3], data: &[T]) -> Result<Tensor> {
        let shape = [shape[0], shape[1], shape[2], 1].map(|size| size as u64);
        let bytes = Tensor::packed(format, shape, 0).extent().end;
        let memory = self.device.allocate(Memory::Device, bytes)?;
        let address = memory.address();
        self.tensors.push(memory);
        let upload = Transfer::flat(data.as_ptr() as u64, address, size_of_val(data) as u64);
        self.finish(Command::Upload(upload))?;
        Ok(Tensor::packed(format, shape, address))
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
