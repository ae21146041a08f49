//! A profile as TOML, laid out by hand so that each entry is one line.

use std::fmt;

use ggml_rs_dispatch::TunedModel;
use toml::Value;

use super::{Identity, Micros, Profile, Record, Runner, VERSIONS};

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Identity { device, architecture, processors, driver, kernels } = &self.identity;
        writeln!(f, "# Written by `ggml-rs tune`. You may edit it; `ggml-rs explain` checks it.")?;
        writeln!(f, "version = {}", VERSIONS[usize::from(!self.models.is_empty())])?;
        writeln!(f, "device = {}", Value::from(device.as_str()))?;
        writeln!(f, "architecture = \"{}\"", architecture.0)?;
        writeln!(f, "processors = {processors}")?;
        writeln!(f, "driver = {}", Value::from(driver.as_str()))?;
        writeln!(f, "kernels = {}", Value::from(kernels.as_str()))?;
        if !self.models.is_empty() {
            writeln!(f, "\nmodels = [")?;
            self.models.iter().try_for_each(|it| writeln!(f, "  {},", model(it)))?;
            writeln!(f, "]")?;
        }
        writeln!(f, "\nproducts = [")?;
        self.records.iter().try_for_each(|record| writeln!(f, "  {},", line(record)))?;
        writeln!(f, "]")
    }
}

fn text(name: &str, value: &dyn fmt::Display) -> String {
    format!("{name} = {}", Value::from(value.to_string()))
}

fn model(TunedModel { name, weights, is_left_to_stock, steps }: &TunedModel) -> String {
    let lines = steps.iter().map(|(tokens, rules)| {
        format!("    {},\n", inline_table([text("tokens", tokens), text("rules", rules)].map(Some)))
    });
    inline_table([
        name.as_ref().map(|name| text("name", name)),
        Some(text("weights", weights)),
        is_left_to_stock.then(|| text("run", &"stock")),
        (!steps.is_empty()).then(|| format!("steps = [\n{}  ]", String::from_iter(lines))),
    ])
}

fn line(Record { entry, micros }: &Record) -> String {
    inline_table([
        Some(text("op", &entry.key.op())),
        Some(text("format", &entry.key.format)),
        Some(text("shape", &entry.key.matrix)),
        entry.key.routing.map(|routing| text("experts", &routing)),
        Some(text("tokens", &entry.tokens)),
        entry.standing.map(|standing| text("run", &Runner(standing))),
        entry.choice.map(|choice| text("kernel", &choice)),
        micros.map(|micros| format!("micros = {}", timings(micros))),
    ])
}

fn timings(Micros { at, default, ours, stock }: Micros) -> String {
    let time = |name: &str, micros: f64| {
        format!("{name} = {}", Value::from((micros * 100.0).round() / 100.0))
    };
    inline_table([
        Some(format!("at = {at}")),
        default.map(|micros| time("default", micros)),
        Some(time("ours", ours)),
        stock.map(|micros| time("stock", micros)),
    ])
}

fn inline_table(fields: impl IntoIterator<Item = Option<String>>) -> String {
    format!("{{ {} }}", fields.into_iter().flatten().collect::<Vec<_>>().join(", "))
}
