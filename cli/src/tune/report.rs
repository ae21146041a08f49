//! The before-and-after table.

use ggml_rs_core::Standing;
use ggml_rs_tuning::case::matmul_name;
use ggml_rs_tuning::profile::{Micros, Record, Runner};

use crate::table::table;

/// One entry, with what it changes.
pub struct Row {
    pub record: Record,
    pub micros: Micros,
    /// Who computed the matmul without the entry, beside a stock backend.
    pub earlier: Standing,
}

impl Row {
    /// The time of stock, if it is to run the matmul.
    fn delegated(&self, standing: Standing) -> Option<f64> {
        self.micros.stock.filter(|_| standing == Standing::Fallback)
    }

    fn before(&self) -> Option<f64> {
        self.delegated(self.earlier).or(self.micros.default)
    }

    fn after(&self) -> f64 {
        self.delegated(self.standing()).unwrap_or(self.micros.ours)
    }

    fn standing(&self) -> Standing {
        self.record.entry.standing.unwrap_or(self.earlier)
    }

    fn is_ours(&self) -> bool {
        self.delegated(self.standing()).is_none()
    }

    fn gain(&self) -> Option<f64> {
        self.before().map(|before| before / self.after())
    }

    fn cells(&self) -> [String; 9] {
        let time = |micros: Option<f64>| micros.map(|us| format!("{us:.1}")).unwrap_or("-".into());
        let entry = &self.record.entry;
        [
            matmul_name(&entry.key, entry.tokens),
            self.micros.at.to_string(),
            time(self.before()),
            time(Some(self.after())),
            self.gain().map(|gain| format!("{gain:.2}x")).unwrap_or_default(),
            time(Some(self.micros.ours)),
            time(self.micros.stock),
            Runner(if self.is_ours() { Standing::Preferred } else { Standing::Fallback })
                .to_string(),
            entry.choice.map_or("default".into(), |choice| choice.to_string()),
        ]
    }
}

pub fn report(rows: &[Row]) -> String {
    let titles =
        ["matmul", "at", "before us", "after us", "gain", "ours us", "stock us", "runs", "kernel"];
    let cells: Vec<_> = rows.iter().map(Row::cells).collect();
    let logs: Vec<_> = rows.iter().filter_map(Row::gain).map(f64::ln).collect();
    let mean = (logs.iter().sum::<f64>() / logs.len().max(1) as f64).exp();
    format!(
        "{}{} of {} ranges run on our kernels; geometric mean of the gains {mean:.2}x\n",
        table(titles, &[1, 2, 3, 4, 5, 6], &cells),
        rows.iter().filter(|row| row.is_ours()).count(),
        rows.len(),
    )
}
