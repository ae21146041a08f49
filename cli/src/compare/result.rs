//! What a comparison found. These structs are the JSON of `ggml-rs bench --model`.

use ggml_rs_tuning::Text;
use serde::Serialize;

use super::logits::Agreement;
use super::plan::{Setup, Test};
use super::worker::{Devices, Runs};
use crate::statistics::{mean_and_margin, median, quantile};

/// The least difference that counts, however steady the rounds.
const MARGIN: f64 = 1.01;
/// The same after one round, which says nothing of the noise.
const LONE_MARGIN: f64 = 2.0;

#[derive(Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub setup: Setup,
    /// What llama.cpp calls it.
    pub model: String,
    pub ours: Devices,
    pub stock: Devices,
    pub tests: Vec<Row>,
    pub logits: Agreement,
    /// What was left out, and why.
    pub notes: Vec<String>,
}

/// One turn of each side at a test.
pub struct Round {
    pub ours: Runs,
    pub stock: Runs,
}

#[derive(Serialize)]
pub struct Row {
    name: Text<Test>,
    #[serde(flatten)]
    pub test: Test,
    pub ours: Speed,
    pub stock: Speed,
    /// Our speed over stock's.
    pub ratio: f64,
    /// The least and the greatest of that in one round.
    pub ratio_range: [f64; 2],
    pub verdict: Verdict,
    /// `None` if our side was a stock device.
    pub nodes: Option<Shares>,
}

/// In tokens a second.
#[derive(Serialize)]
pub struct Speed {
    /// The median of the rounds' medians.
    pub tokens_per_second: f64,
    /// Half the distance between the quartiles of all runs, as a fraction of that.
    pub spread: f64,
    /// The runs of each round.
    pub rounds: Vec<Vec<f64>>,
}

/// How we stand to stock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Faster,
    Slower,
    /// The difference is within the noise, or tiny.
    Even,
}

/// The fractions of the timed nodes that each computed.
#[derive(Debug, PartialEq, Serialize)]
pub struct Shares {
    pub ours: f64,
    pub delegated: f64,
    /// `None` if the host would not count them. The others are then of the nodes that our device got.
    pub cpu: Option<f64>,
}

impl Round {
    /// Our median and stock's.
    pub fn speeds(&self, test: Test) -> [f64; 2] {
        [&self.ours, &self.stock].map(|runs| median(&speeds(runs, test)))
    }
}

fn speeds(runs: &Runs, test: Test) -> Vec<f64> {
    runs.seconds.iter().map(|seconds| test.tokens() as f64 / seconds).collect()
}

impl Row {
    /// From at least one round. `graph` is the number of nodes in a step, on all devices.
    pub fn new(test: Test, rounds: &[Round], graph: Option<u64>) -> Self {
        let ours = Speed::new(rounds.iter().map(|round| speeds(&round.ours, test)).collect());
        let stock = Speed::new(rounds.iter().map(|round| speeds(&round.stock, test)).collect());
        let ratios =
            rounds.iter().map(|round| round.speeds(test)).map(|[ours, stock]| ours / stock);
        let ratios: Vec<_> = ratios.collect();
        let ratio_range = [0.0, 1.0].map(|end| quantile(&ratios, end));
        let ratio = ours.tokens_per_second / stock.tokens_per_second;
        let verdict = Verdict::of(&ratios);
        let nodes = Shares::new(rounds, graph.map(|nodes| nodes * test.steps as u64));
        Self { name: Text(test), test, ours, stock, ratio, ratio_range, verdict, nodes }
    }
}

impl Verdict {
    /// By the ratio of each round. Runs are no measure of the noise: a busy machine slows all that
    /// are near in time alike.
    fn of(ratios: &[f64]) -> Self {
        let logs: Vec<_> = ratios.iter().map(|ratio| ratio.ln()).collect();
        let (mean, noise) = mean_and_margin(&logs);
        let least = noise.map_or(LONE_MARGIN.ln(), |noise| noise.max(MARGIN.ln()));
        match mean {
            _ if mean > least => Self::Faster,
            _ if mean < -least => Self::Slower,
            _ => Self::Even,
        }
    }
}

impl Speed {
    fn new(rounds: Vec<Vec<f64>>) -> Self {
        let tokens_per_second = median(&Vec::from_iter(rounds.iter().map(|runs| median(runs))));
        let [low, high] = [0.25, 0.75].map(|part| quantile(&rounds.concat(), part));
        Self { tokens_per_second, spread: (high - low) / 2.0 / tokens_per_second, rounds }
    }
}

impl Shares {
    fn new(rounds: &[Round], in_a_run: Option<u64>) -> Option<Self> {
        let (mut ours, mut delegated, mut runs) = (0, 0, 0);
        for Round { ours: Runs { seconds, nodes }, .. } in rounds {
            ours += (*nodes)?.ours;
            delegated += (*nodes)?.delegated;
            runs += seconds.len() as u64;
        }
        let cpu = in_a_run.map(|nodes| (nodes * runs).saturating_sub(ours + delegated));
        let share = |nodes: u64| nodes as f64 / (ours + delegated + cpu.unwrap_or(0)).max(1) as f64;
        Some(Self { ours: share(ours), delegated: share(delegated), cpu: cpu.map(share) })
    }
}

#[cfg(test)]
pub mod tests {
    use ggml_rs_tuning::query::Nodes;

    use super::*;

    /// Four steps of 10 nodes in each run, of which 6 are ours and 3 delegated.
    fn row(rounds: &[(&[f64], &[f64])], graph: Option<u64>) -> Row {
        let runs = |speeds: &[f64]| Runs {
            seconds: speeds.iter().map(|speed| 4.0 / speed).collect(),
            nodes: Some(Nodes {
                ours: 24 * speeds.len() as u64,
                delegated: 12 * speeds.len() as u64,
            }),
        };
        let round = |&(ours, stock): &(_, _)| Round { ours: runs(ours), stock: runs(stock) };
        Row::new(Test::decode(4), &Vec::from_iter(rounds.iter().map(round)), graph)
    }

    /// One in which we are twice as fast as the CPU.
    pub fn comparison(name: &str) -> Comparison {
        let devices = |device: &str| Devices {
            device: device.into(),
            description: name.into(),
            ggml: "1.0.0".into(),
            is_gpu: device != "CPU",
            delegates_to: None,
            rivals: "CPU".into(),
        };
        Comparison {
            setup: Setup { file: name.into(), placement: Default::default(), threads: 8 },
            model: name.into(),
            ours: devices("RS-CUDA0"),
            stock: devices("CPU"),
            tests: vec![row(&[(&[240.0], &[128.0]), (&[272.0], &[128.0])], Some(10))],
            logits: Agreement::of(&[1.0, 2.0], &[1.0, 2.0], 2),
            notes: Vec::new(),
        }
    }

    #[test]
    fn a_stall_does_not_move_the_speed() {
        let it = row(&[(&[8.0, 8.0, 1.0], &[4.0]), (&[8.0, 8.0], &[2.0]), (&[8.0], &[4.0])], None);
        assert_eq!((it.ours.tokens_per_second, it.ours.spread), (8.0, 0.0));
        assert_eq!((it.stock.tokens_per_second, it.stock.spread), (4.0, 0.125));
        assert_eq!((it.ratio, it.ratio_range), (2.0, [2.0, 4.0]));
    }

    #[test]
    fn a_verdict_needs_a_difference_beyond_the_noise() {
        for even in [&[0.66, 0.88][..], &[1.5, 0.99, 1.4], &[1.005, 1.006, 1.005], &[1.5]] {
            assert_eq!(Verdict::of(even), Verdict::Even, "{even:?}");
        }
        for faster in [&[1.03, 1.04, 1.035][..], &[20.0, 25.0], &[3.0]] {
            assert_eq!(Verdict::of(faster), Verdict::Faster, "{faster:?}");
        }
        assert_eq!(Verdict::of(&[0.97, 0.96, 0.965]), Verdict::Slower);
    }

    #[test]
    fn the_nodes_that_never_reach_our_device_count_against_us() {
        let shares = |graph| row(&[(&[1.0, 1.0], &[1.0])], graph).nodes.unwrap();
        assert_eq!(shares(Some(10)), Shares { ours: 0.6, delegated: 0.3, cpu: Some(0.1) });
        assert_eq!(shares(None), Shares { ours: 2.0 / 3.0, delegated: 1.0 / 3.0, cpu: None });
    }
}
