//! Finds the rules under which one step of a model is fastest: who runs each family, and with what.
//!
//! First the profile as it stands meets all of ours, the same on built-in kernels, and all of stock's.
//! Then each family that does much work changes sides or kernels, and last the changes that gained are
//! tried together.

use anyhow::{Context, Result};
use ggml_rs_tuning::query::Choices;

use super::verdict::beats;
use crate::compare::heat::Outcome;
use crate::statistics::median;

pub const ALL_STOCK: &str = "all: stock";
const ALL_OURS: &str = "all: ours";
/// A kernel that is fastest alone can be slower in a model, where it shares launches and overlaps its
/// neighbours. The built-in ones were fitted to models.
const ALL_DEFAULT: &str = "all: default";

/// What the rules may do.
#[derive(Clone, Copy)]
pub struct Freedom {
    /// Whether there is a stock backend to delegate to.
    pub delegates: bool,
    /// Whether more of our kernels may run than do already. Not if any has failed `ggml-rs check`.
    pub trusts_kernels: bool,
}

/// The best rules, and those that gave wrong logits. `heat` times contenders in turns.
pub fn search(
    freedom: Freedom,
    mut heat: impl FnMut(Vec<String>) -> Result<Outcome>,
) -> Result<(String, Vec<String>)> {
    let mut wrong = Vec::new();
    // The challengers that beat `holder`, the fastest first.
    let mut challenge = |holder: &str,
                         challengers: Vec<String>|
     -> Result<(Vec<String>, Choices)> {
        let Outcome { times, choices } = heat([vec![holder.into()], challengers.clone()].concat())?;
        let held = times[0].as_ref().context("the model's logits are not numbers")?;
        let mut winners = Vec::new();
        for (rules, times) in challengers.into_iter().zip(&times[1..]) {
            match times {
                Some(times) if beats(times, held) => winners.push((median(times), rules)),
                Some(_) => {}
                None => wrong.push(rules),
            }
        }
        winners.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok((winners.into_iter().map(|winner| winner.1).collect(), choices))
    };

    let Freedom { delegates, trusts_kernels } = freedom;
    let sides = [
        (ALL_OURS, delegates && trusts_kernels),
        (ALL_DEFAULT, trusts_kernels),
        (ALL_STOCK, delegates),
    ];
    let sides = sides.iter().filter(|side| side.1);
    let (winners, choices) = challenge("", sides.map(|side| side.0.into()).collect())?;
    let base = winners.into_iter().next().unwrap_or_default();

    let changes = changes(&choices, &base, freedom);
    let mut best = base.clone();
    if !changes.is_empty() {
        let (winners, _) = challenge(&base, changes.iter().map(|it| join([it, &base])).collect())?;
        let mut gains: Vec<_> = winners.iter().filter_map(|it| it.split("; ").next()).collect();
        // Only a family's first rule counts.
        gains.sort_by_key(|rule| family_of(rule));
        gains.dedup_by_key(|rule| family_of(rule));
        best = winners.first().cloned().unwrap_or(best);
        if gains.len() > 1 {
            let together = join(gains.into_iter().chain([&*base]));
            best = challenge(&best, vec![together])?.0.pop().unwrap_or(best);
        }
    }
    Ok((best, wrong))
}

/// The rules for one family each that could differ from `base`.
fn changes(choices: &Choices, base: &str, freedom: Freedom) -> Vec<String> {
    let mut rules = Vec::new();
    for (family, kernels) in choices {
        let ours =
            (freedom.delegates && ![ALL_OURS, ALL_DEFAULT].contains(&base)).then_some("ours");
        let ours = ours.into_iter().chain(kernels.iter().map(String::as_str));
        let stock = (freedom.delegates && base != ALL_STOCK).then_some("stock");
        let actions = ours.filter(|_| freedom.trusts_kernels).chain(stock);
        rules.extend(actions.map(|action| format!("{family}: {action}")));
    }
    rules
}

fn family_of(rule: &str) -> &str {
    rule.split(':').next().unwrap_or(rule)
}

fn join(rules: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let rules = rules.into_iter().map(|rule| rule.as_ref().to_owned());
    Vec::from_iter(rules.filter(|rule| !rule.is_empty())).join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const FREE: Freedom = Freedom { delegates: true, trusts_kernels: true };

    /// A model whose families take these times: as ours, as stock's, and with the kernel `other`.
    /// Stock has them by default, and a time of 0 stands for wrong results.
    fn found(freedom: Freedom, costs: [(&str, [f64; 3]); 3]) -> (String, Vec<String>) {
        let cost = |rules: &str, (family, [ours, stock, other]): (&str, [f64; 3])| {
            let applies = |rule: &&str| ["all", family].contains(&family_of(rule));
            let usual = if freedom.delegates { "stock" } else { "ours" };
            let time = match rules.split("; ").find(applies).unwrap_or(usual).rsplit(' ').next() {
                Some("ours" | "default") => ours,
                Some("stock") => stock,
                _ => other,
            };
            Some(time).filter(|&time| time > 0.0)
        };
        let heat = |contenders: Vec<String>| {
            let time =
                |rules: &String| costs.iter().map(|&it| cost(rules, it)).sum::<Option<f64>>();
            Ok(Outcome {
                times: contenders.iter().map(|rules| Some(vec![time(rules)?; 5])).collect(),
                choices: costs.map(|it| (it.0.into(), ["other".into()].into())).into(),
            })
        };
        search(freedom, heat).unwrap()
    }

    fn model(attention: [f64; 3], recurrent: [f64; 3]) -> [(&'static str, [f64; 3]); 3] {
        [("attention", attention), ("matmul", [60.0, 100.0, 70.0]), ("recurrent", recurrent)]
    }

    #[test]
    fn each_family_goes_to_its_fastest() {
        let rules = |attention, recurrent| found(FREE, model(attention, recurrent)).0;
        assert_eq!(rules([10.0, 20.0, 30.0], [10.0, 20.0, 30.0]), ALL_OURS);
        assert_eq!(rules([30.0, 20.0, 30.0], [10.0, 20.0, 30.0]), "attention: stock; all: ours");
        assert_eq!(
            rules([30.0, 20.0, 10.0], [30.0, 20.0, 30.0]),
            "attention: other; recurrent: stock; all: ours"
        );
        assert_eq!(rules([90.0, 20.0, 90.0], [30.0, 20.0, 30.0]), "matmul: ours");
    }

    #[test]
    fn built_in_kernels_replace_tuned_ones_that_are_slower_in_the_model() {
        let heat = |contenders: Vec<String>| {
            let time =
                |rules: &String| Some(vec![if rules == ALL_DEFAULT { 9.0 } else { 10.0 }; 5]);
            Ok(Outcome { times: contenders.iter().map(time).collect(), choices: Choices::new() })
        };
        for delegates in [true, false] {
            assert_eq!(search(Freedom { delegates, ..FREE }, heat).unwrap().0, ALL_DEFAULT);
        }
    }

    #[test]
    fn a_gain_within_the_noise_changes_nothing() {
        let even = ["attention", "matmul", "recurrent"].map(|it| (it, [99.5, 100.0, 99.9]));
        assert_eq!(found(FREE, even).0, "");
    }

    #[test]
    fn a_family_with_wrong_results_is_named_and_stays_with_stock() {
        let (rules, wrong) = found(FREE, model([0.0, 20.0, 30.0], [10.0, 20.0, 30.0]));
        assert_eq!(rules, "matmul: ours; recurrent: ours");
        assert_eq!(wrong, [ALL_OURS, ALL_DEFAULT, "attention: ours"]);
    }

    #[test]
    fn only_what_is_allowed_is_tried() {
        let costs = model([30.0, 20.0, 10.0], [10.0, 20.0, 30.0]);
        assert_eq!(found(Freedom { trusts_kernels: false, ..FREE }, costs).0, "");
        assert_eq!(found(Freedom { delegates: false, ..FREE }, costs).0, "attention: other");
    }
}
