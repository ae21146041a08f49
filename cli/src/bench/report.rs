//! The results, as a table and as JSON.

use std::fmt;

use anyhow::{Result, ensure};
use ggml_rs_client::case::Case;
use serde::Serialize;

use super::limits::{Limits, Rate};
use super::measure::Outcome;
use super::worker::Identity;

const COLUMNS: [&str; 8] =
    ["case", "ours us", "stock us", "ratio", "ours rate", "limit", "error", "stock err"];

fn table_line([case, ours, stock, ratio, rate, share, error, stock_error]: [&str; 8]) -> String {
    let line = format!(
        "{case:<32} {ours:>8} {stock:>8} {ratio:>6} {rate:>12} {share:>5} {error:>7} {stock_error:>9}"
    );
    line.trim_end().to_owned()
}

#[derive(Serialize)]
pub struct Row {
    case: String,
    ours: Outcome,
    stock: Option<Outcome>,
    /// Stock's time over ours: above 1, ours is faster.
    ratio: Option<f64>,
    rate: Option<Rate>,
}

impl Row {
    pub fn new(case: Case, ours: Outcome, stock: Option<Outcome>, limits: Limits) -> Self {
        let stock_micros = stock.as_ref().and_then(Outcome::micros);
        let ratio = stock_micros.zip(ours.micros()).map(|(stock, ours)| stock / ours);
        let rate = ours.micros().map(|micros| limits.rate(case, micros));
        Self { case: case.to_string(), ours, stock, ratio, rate }
    }

    fn faults(&self) -> impl Iterator<Item = (&str, &str)> {
        [("ours", Some(&self.ours)), ("stock", self.stock.as_ref())]
            .into_iter()
            .filter_map(|(side, outcome)| Some((side, outcome?.fault()?)))
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (time, error) = time_and_error(&self.ours);
        let (stock_time, stock_error) = self.stock.as_ref().map(time_and_error).unwrap_or_default();
        let ratio = self.ratio.map(|ratio| format!("{ratio:.2}x")).unwrap_or_default();
        let rate = self.rate.map(|Rate { value, unit, .. }| {
            format!("{value:.*} {unit}", if value < 10.0 { 2 } else { 0 })
        });
        let share = self
            .rate
            .and_then(|rate| rate.share_of_limit)
            .map(|share| format!("{:.0}%", share * 100.0));
        let (rate, share) = (rate.unwrap_or_default(), share.unwrap_or_default());
        f.write_str(&table_line([
            &self.case,
            &time,
            &stock_time,
            &ratio,
            &rate,
            &share,
            &error,
            &stock_error,
        ]))?;
        self.faults().try_for_each(|(side, reason)| write!(f, "\n  {side}: {reason}"))
    }
}

fn time_and_error(outcome: &Outcome) -> (String, String) {
    match *outcome {
        Outcome::Ok { micros, error: 0.0, .. } => (format!("{micros:.1}"), "exact".into()),
        Outcome::Ok { micros, error, .. } => (format!("{micros:.1}"), format!("{error:.1e}")),
        Outcome::Refused => ("refused".into(), String::new()),
        Outcome::Wrong { .. } => ("WRONG".into(), String::new()),
        Outcome::Failed { .. } => ("FAILED".into(), String::new()),
    }
}

#[derive(Serialize)]
pub struct Report {
    ours: Identity,
    stock: Option<Identity>,
    limits: Limits,
    cases: Vec<Row>,
}

impl Report {
    pub fn new(ours: &Identity, stock: Option<&Identity>, limits: Limits) -> Self {
        Self { ours: ours.clone(), stock: stock.cloned(), limits, cases: Vec::new() }
    }

    pub fn push(&mut self, row: Row) {
        self.cases.push(row);
    }

    pub fn heading(&self) -> String {
        let line = |side, Identity { device, description, ggml }: &Identity| {
            format!("{side} {device} ({description}), ggml {ggml}\n")
        };
        let stock = self.stock.as_ref().map(|stock| line("stock:", stock)).unwrap_or_default();
        format!("{}{stock}{}\n", line("ours: ", &self.ours), table_line(COLUMNS))
    }

    pub fn summary(&self) -> String {
        let timed = self.count(|row| row.ours.micros().is_some());
        let refused = self.count(|row| matches!(row.ours, Outcome::Refused));
        let faulty = self.cases.len() - timed - refused;
        let mut summary = format!("{timed} right, {refused} refused, {faulty} wrong or failed");
        let logs: Vec<_> = self.cases.iter().filter_map(|row| row.ratio).map(f64::ln).collect();
        if !logs.is_empty() {
            let mean = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
            summary += &format!("; geometric mean of {} ratios {mean:.2}x", logs.len());
        }
        summary
    }

    /// An error if anything went wrong on either side, or nothing was measured.
    pub fn verdict(&self) -> Result<()> {
        let faulty = self.count(|row| row.faults().next().is_some());
        ensure!(
            faulty == 0,
            "{faulty} of {} cases were wrong or failed; if `ggml-rs doctor` finds no cause, please report this output",
            self.cases.len()
        );
        ensure!(
            self.count(|row| row.ours.micros().is_some()) > 0,
            "{} refused every case; `ggml-rs explain --case SPEC` says why",
            self.ours.device
        );
        Ok(())
    }

    fn count(&self, wanted: impl Fn(&Row) -> bool) -> usize {
        self.cases.iter().filter(|row| wanted(row)).count()
    }
}
