//! A comparison as text.

use std::fmt;

use super::result::{Comparison, Row, Speed};
use crate::table::table;

const TITLES: [&str; 8] =
    ["work", "test", "ours t/s", "stock t/s", "ratio", "by round", "our nodes", "on CPU"];

impl Comparison {
    pub(super) fn file_name(&self) -> String {
        self.setup.file.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(super) fn our_side(&self) -> String {
        let beside = match &self.ours.delegates_to {
            Some(stock) => format!(", handing some nodes to {stock}"),
            None => String::new(),
        };
        format!("{} ({}){beside}", self.ours.device, self.ours.description)
    }

    pub(super) fn stock_side(&self) -> String {
        let threads = match self.setup.threads {
            _ if self.stock.is_gpu => String::new(),
            1 => ", 1 thread".into(),
            count => format!(", {count} threads"),
        };
        format!("{} ({}){threads}", self.stock.device, self.stock.description)
    }

    /// What a reader must know so as not to take the ratios for a gain over another GPU backend.
    pub(super) fn caveat(&self) -> Option<&'static str> {
        (!self.stock.is_gpu).then_some(match self.ours.rivals.as_str() {
            "CPU" => {
                "This llama.cpp has no GPU backend of its own, so the ratios are over the CPU."
            }
            _ => "The ratios are over the CPU, not over this llama.cpp's GPU backend.",
        })
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = self.setup.placement.to_string();
        let comma = if options.is_empty() { "" } else { "," };
        writeln!(f, "model: {} ({}){comma}{options}", self.file_name(), self.model)?;
        writeln!(f, "ours:  {}", self.our_side())?;
        writeln!(f, "stock: {}, ggml {}\n", self.stock_side(), self.stock.ggml)?;
        let rows: Vec<_> = self.tests.iter().map(cells).collect();
        writeln!(f, "{}", table(TITLES, &[2, 3, 4, 5, 6, 7], &rows))?;
        let logits = &self.logits;
        writeln!(
            f,
            "Logits: the same top token in {} of {} steps, KL divergence {:.4}, RMS error {:.2}%.",
            logits.same_top,
            logits.steps,
            logits.kl_divergence.abs(),
            logits.rms_error * 100.0
        )?;
        let is_uncounted = |row: &Row| row.nodes.as_ref().is_some_and(|it| it.cpu.is_none());
        if self.tests.iter().any(is_uncounted) {
            writeln!(
                f,
                "This llama.cpp did not count the CPU's nodes, so the share leaves them out."
            )?;
        }
        self.notes
            .iter()
            .map(String::as_str)
            .chain(self.caveat())
            .try_for_each(|it| writeln!(f, "{it}"))
    }
}

fn cells(row: &Row) -> [String; 8] {
    let speed = |speed: &Speed| {
        format!("{} ±{:>4.1}%", figure(speed.tokens_per_second), speed.spread * 100.0)
    };
    let share = |share: Option<f64>| share.map_or("-".into(), |it| format!("{:.1}%", it * 100.0));
    let [least, greatest] = row.ratio_range.map(figure);
    [
        row.test.work(),
        row.test.to_string(),
        speed(&row.ours),
        speed(&row.stock),
        format!("{}x", figure(row.ratio)),
        if row.ours.rounds.len() > 1 { format!("{least}-{greatest}") } else { "-".into() },
        share(row.nodes.as_ref().map(|nodes| nodes.ours)),
        share(row.nodes.as_ref().and_then(|nodes| nodes.cpu)),
    ]
}

/// With three digits at least.
pub(super) fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 5.0) as usize)
}

#[cfg(test)]
mod tests {
    use super::super::result::tests::comparison;

    #[test]
    fn the_table_says_what_stock_is() {
        let expected = "\
model: m (m)
ours:  RS-CUDA0 (m)
stock: CPU (m), 8 threads, ggml 1.0.0

work    test    ours t/s   stock t/s  ratio   by round  our nodes  on CPU
decode  tg4   256 ± 3.1%  128 ± 0.0%  2.00x  1.88-2.12      60.0%   10.0%

Logits: the same top token in 1 of 1 steps, KL divergence 0.0000, RMS error 0.00%.
This llama.cpp has no GPU backend of its own, so the ratios are over the CPU.
";
        assert_eq!(comparison("m").to_string(), expected);
    }
}
