//! All of upstream's cases of the ops that the plugin is for. They take minutes for each card, so
//! they run only with `--ignored`, and print their counts.

use std::collections::HashMap;

use anyhow::Result;
use regex_lite::Regex;

use crate::harness::{Card, Llama, Suite, run};
use crate::upstream::run_cases;

const OPS: [&str; 6] = [
    "TOP_K",
    "SWIGLU",
    "MUL_MAT",
    "MUL_MAT_ID",
    "MUL_MAT.*_FUSION",
    "MUL_MAT_HADAMARD,MUL_MAT_PREC_.*,MUL_MAT.*_W4A.*",
];

/// The most [`work`] that a simulated card is given.
const MOST_WORK: u64 = 1 << 28;

pub fn register(suite: &mut Suite) {
    for &card in Card::all() {
        for op in OPS {
            suite.on_request(&format!("{op}::{card}"), move || run_whole(op, card));
        }
    }
}

fn run_whole(op: &str, card: Card) -> Result<()> {
    let large = if matches!(card, Card::Simulated(_)) { large_cases(op)? } else { Vec::new() };
    let escaped: Vec<_> = large.iter().map(|case| regex_lite::escape(case)).collect();
    let outcome = run_cases(card, op, &format!("^(?!({})$)", escaped.join("|")))?;
    // Neither has a kernel here or in stock. The CPU's refusals are not the plugin's.
    let unexpected = outcome.refused.iter().filter(|line| !line.contains("type_a=tq"));
    let unexpected: Vec<_> = unexpected.filter(|line| line.contains(&card.device())).collect();
    anyhow::ensure!(unexpected.is_empty(), "refused: {unexpected:#?}");
    let ours = outcome.refused.iter().filter(|line| line.contains(&card.device())).count();
    println!(
        "{op} on {card}: {} passed, {ours} refused by us, {} by the CPU alone, {} left out for size",
        outcome.passed,
        outcome.refused.len() - ours,
        large.len(),
    );
    Ok(())
}

/// The parameters of the cases that are too much for a simulated card.
fn large_cases(op: &str) -> Result<Vec<String>> {
    let mut command = Llama::Pinned.command("test-backend-ops", Card::main())?;
    command.env_remove("GGML_BACKEND_PATH");
    // Cases of several nodes are not listed, and a listing of nothing fails.
    let listing = run(command.args(["support", "-b", "CPU", "--output", "csv", "-o", op]))?;
    let cases = listing.stdout.lines().filter_map(|row| row.split("\",\"").nth(2));
    Ok(cases.filter(|case| work(case) > MOST_WORK).map(String::from).collect())
}

/// A matmul's multiplications in whole tiles, and 50 more for each weight that must be quantized.
fn work(parameters: &str) -> u64 {
    let sizes = Regex::new(r"(\w+)=\[?(\d+(?:,\d+)*)").expect("a valid pattern");
    let matmul = |list: &str| list.split(',').filter_map(|size| size.parse::<u64>().ok()).product();
    let sizes: HashMap<_, u64> = sizes
        .captures_iter(parameters)
        .map(|parts| (parts[1].to_owned(), matmul(&parts[2])))
        .collect();
    let of = |name: &str| sizes.get(name).copied().unwrap_or(1);
    let lines = of("n").max(16) * of("nr") * of("n_used");
    of("m") * of("k") * of("bs") * (lines + 50 * of("n_mats"))
}
