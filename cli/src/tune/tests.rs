//! The tuner on made-up cards, which have the real candidates but a formula for a clock.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use ggml_rs_core::{Caps, Standing};
use ggml_rs_dispatch::{Entry, Key, Policy, Tokens};
use ggml_rs_ops::matmul::Choice;
use ggml_rs_tuning::case::Case;
use ggml_rs_tuning::query::Offer;

use super::rig::{Check, Contender};
use super::*;

/// Microseconds with so many tokens, or `None` for wrong results.
type Cost<'a> = &'a dyn Fn(usize, Contender) -> Option<f64>;

struct Model<'a> {
    key: Key,
    policy: Policy,
    cost: Cost<'a>,
    rng: Rng,
    /// Each trial's tokens and contender.
    trials: Vec<(usize, Contender)>,
}

impl<'a> Model<'a> {
    fn new(seed: u64, defaults: &str, cost: Cost<'a>) -> Self {
        let Ok(Case::Matmul(MatmulCase { key, .. })) = "mul_mat:q4_K:4096x4096:1".parse() else {
            unreachable!()
        };
        let policy = Policy { rules: defaults.parse().unwrap(), ..Policy::new(Caps::H100) };
        Self { key, policy, cost, rng: Rng::with_seed(seed), trials: Vec::new() }
    }

    fn tune(&mut self, tokens: &str, has_stock: bool) -> Result<Vec<Entry>> {
        let task = Task { key: self.key, tokens: tokens.parse()?, has_stock, hint: None };
        Ok(range::tune(self, &task)?.iter().map(|record| record.entry).collect())
    }
}

impl Rig for Model<'_> {
    fn offer(&mut self, tokens: usize) -> Result<Offer> {
        Offer::new(Case::Matmul(MatmulCase { key: self.key, tokens }), &self.policy)
    }

    /// With jitter of up to 2%, a stall in one trial of fifty, and a card that slows as it warms.
    fn time(&mut self, tokens: usize, contender: Contender, check: Check) -> Result<Option<f64>> {
        let is_checked = check != Check::Done || self.trials.contains(&(tokens, contender));
        assert!(is_checked, "{contender} is timed unchecked");
        self.trials.push((tokens, contender));
        let jitter = 1.0 + 0.02 * (self.rng.f64() - self.rng.f64());
        let stall = if self.rng.u8(..50) == 0 { 2.0 } else { 1.0 };
        let heat = 1.0 + 0.0003 * self.trials.len() as f64;
        Ok((self.cost)(tokens, contender).map(|micros| micros * jitter * stall * heat))
    }
}

/// A number below 1 that depends on nothing but `value`.
fn scatter(value: impl Hash) -> f64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    Rng::with_seed(hasher.finish()).f64()
}

/// A card on which each kernel has its own speed, each parameter its own best value and weight, and
/// each combination a quirk of up to 3%.
fn landscape(seed: u64, choice: Choice) -> f64 {
    let name = choice.name();
    let penalty = |(parameter, value): (&str, u32)| {
        let octaves = if parameter == "tokens" { 8.0 } else { 4.0 };
        let best = octaves * scatter((seed, &name, parameter));
        1.0 + 0.2 * scatter((parameter, seed)) * (f64::from(value).log2() - best).abs()
    };
    let base = if choice == Choice::Tiled { 200.0 } else { 10.0 + 5.0 * scatter((seed, &name)) };
    let penalties: f64 = choice.parameters().into_iter().map(penalty).product();
    base * penalties * (1.0 + 0.03 * scatter((seed, choice.to_string())))
}

fn ours(contender: Contender) -> Option<Choice> {
    match contender {
        Contender::Ours(choice) => Some(choice),
        Contender::Stock => None,
    }
}

#[test]
fn from_a_bad_default_it_comes_near_the_best_without_timing_everything() {
    let mut losses = Vec::new();
    for (seed, tokens) in (0..).zip([1, 4, 8, 32, 128, 512].repeat(10)) {
        let cost = |_, contender| ours(contender).map(|choice| landscape(seed, choice));
        let mut model = Model::new(seed, "tiled", &cost);
        let candidates = model.offer(tokens).unwrap().candidates;
        let best = candidates.iter().map(|c| landscape(seed, c.0)).fold(f64::INFINITY, f64::min);
        let [entry] = model.tune(&tokens.to_string(), false).unwrap()[..] else { panic!() };
        losses.push(landscape(seed, entry.choice.unwrap()) / best);
        assert!(model.trials.len() <= 170, "{} trials", model.trials.len());
        assert!(tokens > 4 || candidates.len() > 200, "{} candidates", candidates.len());
    }
    let missed: Vec<_> = losses.iter().filter(|&&loss| loss > 1.03).collect();
    assert!(missed.len() <= losses.len() / 20, "{missed:?}");
}

#[test]
fn noise_alone_seldom_unseats_the_default_or_stock() {
    let entries =
        (0..50).flat_map(|seed| Model::new(seed, "", &|_, _| Some(20.0)).tune("64", true));
    let entries: Vec<_> = entries.flatten().collect();
    let is_moved = |e: &&Entry| e.choice.is_some() || e.standing != Some(Standing::Fallback);
    assert_eq!(entries.len(), 50);
    assert!(entries.iter().filter(is_moved).count() <= 1);
}

#[test]
fn a_small_real_gain_over_stock_is_taken() {
    let cost = |_, contender| Some(if contender == Contender::Stock { 21.0 } else { 20.0 });
    let tune = |seed| Model::new(seed, "", &cost).tune("64", true).unwrap()[0].standing;
    assert!((0..20).all(|seed| tune(seed) == Some(Standing::Preferred)));
}

#[test]
fn a_crossover_with_stock_is_found_and_the_doubt_goes_to_stock() {
    // Our tile costs the same however full it is. They cross at 300 tokens.
    let cost = |tokens, c| Some(if c == Contender::Stock { tokens as f64 / 3.0 } else { 100.0 });
    let entries = Model::new(1, "", &cost).tune("257-512", true).unwrap();
    let found: Vec<_> =
        entries.iter().map(|e| (e.tokens.to_string(), e.standing.unwrap())).collect();
    let expected = [("257-319", Standing::Fallback), ("320-512", Standing::Preferred)];
    assert_eq!(found, expected.map(|(range, standing)| (range.to_string(), standing)));
}

#[test]
fn a_winner_is_not_used_where_it_loses() {
    let cost = |tokens, contender: Contender| match contender.to_string().starts_with("mma ") {
        true => Some(if tokens > 400 { 90.0 } else { 300.0 }),
        false => Some(100.0),
    };
    let entries = Model::new(1, "", &cost).tune("257-512", false).unwrap();
    let found: Vec<_> =
        entries.iter().map(|e| (e.tokens.last, e.choice.map(|c| c.name()))).collect();
    assert_eq!(found, [(415, None), (512, Some("mma".into()))]);
    assert!(entries.iter().all(|entry| entry.standing.is_none()), "stock was not timed");
}

#[test]
fn only_right_results_can_win() {
    let only_mma = |_, c: Contender| c.to_string().starts_with("mma ").then_some(500.0);
    let [entry] = Model::new(1, "", &only_mma).tune("65-128", true).unwrap()[..] else { panic!() };
    assert_eq!((entry.choice.unwrap().name().as_str(), entry.standing), ("mma", None));

    let mut broken = Model::new(1, "", &|_, _| None);
    let error = broken.tune("65-128", false).unwrap_err();
    assert_eq!(error.to_string(), "no kernel gave right results");
    let instances = BTreeSet::from_iter(broken.trials.iter().map(|trial| match trial.1 {
        Contender::Ours(choice) => search::instance(choice),
        other => panic!("{other} was timed"),
    }));
    // Two strikes for each, and the default's duels at both ends and three bisections.
    let most = 2 * instances.len() + 5;
    assert!(broken.trials.len() <= most, "each crash costs a restart: {}", broken.trials.len());
}

#[test]
fn a_default_that_is_not_built_in_is_written_out() {
    let cost = |_, c| Some(if c == Contender::Ours(Choice::Tiled) { 1.0 } else { 2.0 });
    let [entry] = Model::new(1, "tiled", &cost).tune("3-4", false).unwrap()[..] else { panic!() };
    assert_eq!((entry.tokens, entry.choice), (Tokens { first: 3, last: 4 }, Some(Choice::Tiled)));
}

#[test]
fn the_table_has_our_time_where_stock_wins() {
    let cost = |_, contender| Some(if contender == Contender::Stock { 100.0 } else { 700.0 });
    let mut model = Model::new(1, "", &cost);
    let task = Task { key: model.key, tokens: "64".parse().unwrap(), has_stock: true, hint: None };
    let [record] = range::tune(&mut model, &task).unwrap()[..] else { panic!() };
    let micros = record.micros.unwrap();
    let table = report::report(&[Row { record, micros, earlier: Standing::Fallback }]);
    let cells: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    let times = [micros.ours, micros.stock.unwrap()].map(|micros| format!("{micros:.1}"));
    assert_eq!(cells[5..8], [&times[0], &times[1], "stock"], "{table}");
}
