//! TOP_K against a sort, on every kernel and on data chosen to mislead a sample or a histogram.

use std::cmp::Reverse;
use std::collections::HashSet;

use fastrand::Rng;
use ggml_rs_core::{Caps, Format, Tensor};
use ggml_rs_ops::catalogue;
use ggml_rs_ops::top_k::{Method, Sift, TopK, TopKPlan};

use crate::gpu::Gpu;

/// The value of a column, given the row's length.
type Pattern = fn(&mut Rng, u64, u64) -> f32;

const PATTERNS: [(&str, Pattern); 12] = [
    ("uniform", |rng, _, _| rng.f32() * 2.0 - 1.0),
    ("any bits", |rng, _, _| f32::from_bits(rng.u32(..))),
    ("ascending", |_, column, _| column as f32),
    ("descending", |_, column, _| -(column as f32)),
    ("equal", |_, _, _| 1.5),
    ("five values", |rng, _, _| rng.i8(-2..=2).into()),
    ("runs of ties", |_, column, _| (column / 4) as f32),
    ("nearly equal", |rng, _, _| f32::from_bits(1f32.to_bits() + rng.u32(..4000))),
    ("periodic", |_, column, _| (column % 512) as f32),
    ("mostly -inf", |rng, _, _| if rng.u8(..64) == 0 { rng.f32() } else { f32::NEG_INFINITY }),
    ("causal", |rng, i, columns| if i < columns / 50 { rng.f32() } else { f32::NEG_INFINITY }),
    ("extremes", |rng, _, _| {
        // Zero, the least subnormal, infinity and the first and last NaN, with either sign.
        let magnitude = rng.choice([0, 1, 0x7f80_0000, 0x7f80_0001, 0x7fff_ffff]).unwrap();
        f32::from_bits(magnitude | u32::from(rng.bool()) << 31)
    }),
];

/// The best `k` columns of a row, ascending.
fn reference(row: &[f32], k: usize) -> Vec<i32> {
    let mut columns: Vec<i32> = (0..row.len() as i32).collect();
    columns.select_nth_unstable_by_key(k - 1, |&column| {
        let value = row[column as usize];
        let magnitude = value.abs().to_bits() as i32;
        (Reverse(if value.is_sign_negative() { -magnitude } else { magnitude }), column)
    });
    columns.truncate(k);
    columns.sort_unstable();
    columns
}

/// An op on a device, with the rows that it reads.
struct Case {
    gpu: Gpu,
    op: TopK,
    rows: Vec<(&'static str, Vec<f32>)>,
    plan: TopKPlan,
    /// Where the last run's scratch is.
    scratch: u64,
}

impl Case {
    /// Packed rows that take the patterns in turn.
    fn packed(caps: &Caps, columns: u64, rows: u64, k: u64, seed: u64) -> Self {
        Self::new(caps, Tensor::packed(Format::F32, [columns, rows, 1, 1], 0), k, seed)
    }

    /// `layout`'s address is an offset. The gaps between its rows hold values that would win.
    fn new(caps: &Caps, layout: Tensor, k: u64, seed: u64) -> Self {
        let (mut gpu, mut rng) = (Gpu::new(), Rng::with_seed(seed));
        let [columns, height, depth, count] = layout.shape;
        let mut memory = vec![f32::from_bits(0x7fff_ffff); layout.extent().end as usize / 4];
        let rows = (0..layout.rows())
            .map(|row| {
                let (name, pattern) = PATTERNS[(seed + row) as usize % PATTERNS.len()];
                let values: Vec<_> = (0..columns).map(|i| pattern(&mut rng, i, columns)).collect();
                let position = [0, row % height, row / height % depth, row / height / depth];
                let offset: u64 = position.iter().zip(layout.strides).map(|(i, s)| i * s).sum();
                let first = (layout.address + offset) as usize / 4;
                memory[first..first + values.len()].copy_from_slice(&values);
                (name, values)
            })
            .collect();
        let base = gpu.tensor(Format::F32, [memory.len() as u64, 1, 1, 1], &memory).address;
        let op = TopK {
            input: Tensor { address: base + layout.address, ..layout },
            output: gpu.empty(Format::I32, [k, height, depth, count]),
        };
        let Ok(plan) = ggml_rs_ops::top_k::plan(&op, caps) else { panic!("refused: {op:?}") };
        Self { gpu, op, rows, plan, scratch: 0 }
    }

    fn sift(&mut self) -> &mut Sift {
        match &mut self.plan.method {
            Method::Sift(sift) => sift,
            other => panic!("{other:?} does not sift"),
        }
    }

    fn check(&mut self) {
        self.scratch = self.gpu.allocate(self.plan.scratch_bytes());
        let plan = self.plan.clone().bind(&self.op);
        let mut commands = Vec::new();
        plan.lower(self.scratch, &mut commands);
        // SAFETY: the commands name only memory that `gpu` owns, and this waits for them.
        unsafe { self.gpu.stream.submit(&commands) }.and_then(|()| self.gpu.stream.wait()).unwrap();

        let k = self.op.output.shape[0] as usize;
        let output = self.gpu.read::<i32>(&self.op.output);
        for (row, ((name, values), chosen)) in self.rows.iter().zip(output.chunks(k)).enumerate() {
            assert!(
                chosen == reference(values, k),
                "row {row} ({name}) of {:?} by {plan}",
                self.op
            );
        }
    }

    /// The patterns of the rows that the last run could not answer from their candidates.
    fn missed_by_the_sample(&mut self) -> Vec<&'static str> {
        let (sift, rows) = (self.sift().clone(), self.rows.len() as u64);
        let address = self.scratch + 2 * rows * sift.array_bytes();
        let counts = Tensor::packed(Format::I32, [sift.slices.into(), rows, 1, 1], address);
        let counts = self.gpu.read::<u32>(&counts);
        let missed = |counts: &[u32]| {
            counts.iter().any(|&count| count > sift.capacity)
                || counts.iter().sum::<u32>() < self.op.output.shape[0] as u32
        };
        let rows = self.rows.iter().zip(counts.chunks(sift.slices as usize));
        rows.filter(|(_, counts)| missed(counts)).map(|((name, _), _)| *name).collect()
    }
}

/// The card under test, with so many SMs that a dozen rows are few.
fn vast() -> Caps {
    Caps { sms: Caps::H100.sms, ..Gpu::new().caps }
}

/// The same, with so few that small cases reach the plans for many rows.
fn tiny() -> Caps {
    Caps { sms: 2, ..vast() }
}

/// The same, with limits below any tile's size.
fn cramped() -> Caps {
    Caps { sms: 40, max_threads: 200, shared_bytes: 8 << 10, ..vast() }
}

fn every_short_width_and_k() {
    for columns in 1..=u64::from(vast().warp_size) + 2 {
        for k in 1..=columns {
            Case::packed(&vast(), columns, 13, k, k).check();
        }
    }
}

fn every_kernel_at_the_edges_of_its_tiles() {
    let mut symbols = HashSet::new();
    for caps in [vast(), tiny()] {
        for columns in [16, 255, 256, 257, 4099, 8185, 8192, 8193, 16_385, 50_000] {
            for k in [1, 2, columns / 16, columns - 1, columns] {
                let mut case = Case::packed(&caps, columns, 12, k, columns);
                case.check();
                symbols.extend(case.plan.launches(12).iter().map(|(kernel, _)| kernel.symbol()));
            }
        }
    }
    let all = catalogue(vast().architecture).into_iter().map(|kernel| kernel.symbol());
    assert_eq!(symbols, all.filter(|symbol| symbol.contains("top_k")).collect());
}

fn random_shapes_strides_and_alignments() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let columns = (rng.f64() * 15.5).exp2() as u64;
        let k = (columns as f64).powf(rng.f64()).round() as u64;
        let shape = [columns, rng.u64(1..=3), rng.u64(1..=2), rng.u64(1..=2)];
        let mut layout = Tensor::packed(Format::F32, shape, 4 * rng.u64(..8));
        let mut order = [1, 2, 3];
        rng.shuffle(&mut order);
        let mut stride = 4 * columns;
        for dimension in order {
            layout.strides[dimension] = stride + 4 * rng.u64(..9);
            stride = layout.strides[dimension] * shape[dimension];
        }
        Case::new(&rng.choice([vast(), cramped(), tiny()]).unwrap(), layout, k, seed).check();
    }
}

fn no_pattern_defeats_the_sample() {
    for caps in [vast(), tiny()] {
        for (columns, k) in [(24_576, 2048), (65_536, 2048), (151_936, 40), (300_001, 9999)] {
            let mut case = Case::packed(&caps, columns, 12, k, 0);
            case.check();
            assert_eq!(case.missed_by_the_sample(), [""; 0], "{}", case.plan);
        }
    }
}

fn a_bar_set_too_high_falls_back_to_the_row() {
    for caps in [vast(), tiny()] {
        let mut case = Case::packed(&caps, 30_011, 12, 2000, 0);
        case.sift().sample_rank = 1;
        case.check();
        assert_eq!(case.missed_by_the_sample().len(), 12);
    }
}

fn a_full_list_falls_back_to_the_row() {
    for caps in [vast(), tiny()] {
        let mut case = Case::packed(&caps, 30_011, 12, 2000, 0);
        case.sift().capacity = 160;
        case.check();
        assert_eq!(case.missed_by_the_sample().len(), 12);
    }
}

fn batches_share_the_scratch_and_cross_planes() {
    for columns in [5, 300, 10_000] {
        let layout = Tensor::packed(Format::F32, [columns, 3, 2, 2], 0);
        let mut case = Case::new(&vast(), layout, 4, 0);
        case.plan.batch_rows = 5;
        case.check();
    }
}

fn rows_may_repeat_through_a_zero_stride() {
    let mut gpu = Gpu::new();
    let values = [f32::NEG_INFINITY, -0.0, 0.0, -f32::NAN, f32::INFINITY, f32::NAN, 0.0];
    let row = gpu.tensor(Format::F32, [7, 1, 1, 1], &values);
    let input = Tensor { shape: [7, 70_000, 1, 1], strides: [4, 0, 0, 0], ..row };
    let output = gpu.empty(Format::I32, [3, 70_000, 1, 1]);
    gpu.run(&TopK { input, output });
    assert!(gpu.read::<i32>(&output).chunks(3).all(|chosen| chosen == [1, 4, 5]));
}

crate::on_cards!(
    ggml_rs_tests::Card::has_new_warp =>
    every_short_width_and_k,
    every_kernel_at_the_edges_of_its_tiles,
    random_shapes_strides_and_alignments,
    no_pattern_defeats_the_sample,
    a_bar_set_too_high_falls_back_to_the_row,
    a_full_list_falls_back_to_the_row,
    batches_share_the_scratch_and_cross_planes,
    rows_may_repeat_through_a_zero_stride,
);
