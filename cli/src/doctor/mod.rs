//! `ggml-rs doctor`: says what it finds, from the C library to a checked result on each card.

mod report;

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ggml_rs_core::text::quoted;
use ggml_rs_tuning::force;
use ggml_rs_tuning::query::{CardFacts, Tuning};

use crate::arguments;
use crate::locate::{self, PluginChoice};
use crate::probe::{self, HostFacts, Reply};
use report::Report;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// What archives built on Debian 12 need.
const MINIMUM_GLIBC: [u32; 2] = [2, 35];
const BUILD_HERE: &str = "build on this machine with `cargo xtask install --prefix DIR`";

#[derive(clap::Args)]
pub struct Options {
    /// The folder with the host's libggml [default: that of the llama.cpp on PATH]
    #[arg(long, value_name = "DIR", value_parser = arguments::host())]
    host: Option<PathBuf>,
    #[command(flatten)]
    choice: PluginChoice,
}

/// A plugin that loads.
struct Plugin {
    path: PathBuf,
    stock_name: Option<String>,
    cards: Result<Vec<CardFacts>, String>,
    /// The setting that is why there are none.
    bad_setting: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let report = &mut Report::default();
    check_glibc(report);
    let paths = options.choice.plugins().unwrap_or_else(|error| {
        report.problem(format!("{error:#}"), "unpack the archive again, or name the plugin");
        Vec::new()
    });
    let plugins: Vec<_> = paths.into_iter().filter_map(|path| check_plugin(report, path)).collect();
    check_cards(report, &plugins, options.host.as_deref());
    match options.host.clone().or_else(locate::host_on_path) {
        Some(host) => check_host(report, &host, &plugins),
        None => report.problem(
            "no llama.cpp is on PATH, so nothing was computed",
            "install llama.cpp, or pass --host with the folder that holds its libggml",
        ),
    }
    std::mem::take(report).verdict()
}

fn check_glibc(report: &mut Report) {
    // SAFETY: the function returns a static C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let [major, minor] = MINIMUM_GLIBC;
    let finding = format!("glibc {version}; the archives need {major}.{minor} or later");
    if is_recent(&version) {
        report.fine(finding);
    } else {
        report.warning(finding, format!("if the plugin does not load, {BUILD_HERE}"));
    }
}

fn is_recent(glibc: &str) -> bool {
    glibc.split('.').map(|part| part.parse().unwrap_or(0)).ge(MINIMUM_GLIBC)
}

fn check_plugin(report: &mut Report, path: PathBuf) -> Option<Plugin> {
    let file = path.display();
    let Reply { answer, complaints } = probe::cards(&path);
    let machine = answer
        .inspect_err(|error| {
            let mend = format!("use the plugin that came with this program, or {BUILD_HERE}");
            report.problem(format!("plugin {file} does not load: {error:#}"), mend);
        })
        .ok()?;
    let finding = format!("plugin {file}, version {}", machine.version);
    if machine.version == VERSION {
        report.fine(finding);
    } else {
        report.warning(finding, format!("install the plugin of this program's version, {VERSION}"));
    }
    for complaint in complaints {
        report.warning(complaint, "correct that, or ignore it if the cards below are all you need");
    }
    let bad_setting = machine.bad_setting().map(Into::into);
    Some(Plugin { path, stock_name: machine.stock_name, cards: machine.cards, bad_setting })
}

fn check_cards(report: &mut Report, plugins: &[Plugin], host: Option<&Path>) {
    let has_card = plugins.iter().any(|plugin| plugin.cards.is_ok());
    // Every plugin reads the same settings.
    for fault in BTreeSet::from_iter(plugins.iter().filter_map(|it| it.bad_setting.as_ref())) {
        report.problem(
            fault,
            "correct that variable, or unset it; docs/running.md lists the settings",
        );
    }
    for plugin in plugins.iter().filter(|plugin| plugin.bad_setting.is_none()) {
        let file = plugin.path.file_name().unwrap_or_default().display();
        match &plugin.cards {
            Ok(cards) => cards.iter().for_each(|card| check_card(report, card, host)),
            // Few machines have the cards of several vendors.
            Err(cause) if has_card => report.fine(format!("{file} is not needed: {cause}")),
            Err(cause) => report.problem(
                format!("{file} has no device: {cause}"),
                "supply what that names; docs/install.md lists the driver that each vendor needs",
            ),
        }
    }
}

fn check_card(report: &mut Report, card: &CardFacts, host: Option<&Path>) {
    let CardFacts { name, description, architecture, driver, .. } = card;
    report.fine(format!("{name}: {description}, {architecture}, driver {driver}"));
    let host = host.map(|host| format!(" --host {}", quoted(host))).unwrap_or_default();
    let tune = format!("run `ggml-rs tune{host} --device {name} --model FILE`");
    match &card.tuning {
        Tuning::Measured => {
            report.fine(format!("{name} needs no profile: such a card was measured"))
        }
        Tuning::Profile(file) => report.fine(format!(
            "{name} has the profile {}, which speaks only for the models that were tuned",
            file.display()
        )),
        Tuning::Unmeasured => {
            report.warning(format!("{name} is unmeasured and has no profile"), tune)
        }
        Tuning::BadProfile(cause) => {
            report.warning(format!("{name} ignores a profile: {cause}"), tune)
        }
    }
    for advice in &card.advice {
        let (finding, mend) = advice.rsplit_once("; ").unwrap_or((advice, "see `ggml-rs profile`"));
        report.warning(format!("{name}: {finding}"), mend);
    }
}

fn check_host(report: &mut Report, host: &Path, plugins: &[Plugin]) {
    // With no card, one plugin can still tell whether the host would be served.
    let working: Vec<_> = plugins.iter().filter(|plugin| plugin.cards.is_ok()).collect();
    for plugin in if working.is_empty() { plugins.iter().take(1).collect() } else { working } {
        let folder = host.display();
        let Reply { answer, complaints } = probe::host(host, &plugin.path);
        match answer {
            Err(error) => {
                let error = format!("{error:#}");
                let otherwise =
                    (&*error, "install what that names, or pass --host with another llama.cpp");
                let (finding, mend) = error.rsplit_once("; ").unwrap_or(otherwise);
                report.problem(format!("host {folder}: {finding}"), mend);
            }
            Ok(HostFacts { too_old: Some(cause), .. }) => {
                report.problem(format!("host {folder}: {cause}"), locate::upgrade(host));
            }
            Ok(facts) if !facts.accepts_plugin => report.problem(
                format!("host {folder}, ggml {}: {}", facts.version, complaints.join("; ")),
                locate::upgrade(host),
            ),
            Ok(facts) => {
                report.fine(format!("host {folder}, ggml {}", facts.version));
                if let Ok(cards) = &plugin.cards {
                    check_stock(report, plugin.stock_name.as_deref(), &facts.devices);
                    cards.iter().for_each(|card| check_results(report, host, plugin, &card.name));
                }
            }
        }
    }
}

fn check_stock(report: &mut Report, name: Option<&str>, devices: &[String]) {
    let is_there = |name: &&str| devices.iter().any(|device| device.starts_with(name));
    report.fine(match name.filter(is_there) {
        Some(name) => format!("the host has a {name} backend, for the ops that we leave to it"),
        None => {
            "there is no stock backend to delegate to, so ops that we lack run on the CPU".into()
        }
    });
}

fn check_results(report: &mut Report, host: &Path, plugin: &Plugin, device: &str) {
    let Reply { answer, complaints } = probe::compute(host, &plugin.path, device);
    match answer {
        Ok(cases) => {
            report.fine(format!("{device} computed {cases} cases correctly"));
            for rule in complaints.iter().filter(|it| it.contains(force::VARIABLE)) {
                report
                    .warning(rule, "correct that rule, or narrow it to the matmuls that it suits");
            }
        }
        Err(error) => report.problem(
            format!(
                "{device} failed: {}",
                [vec![format!("{error:#}")], complaints].concat().join("; ")
            ),
            "free the card's memory or update its driver; if neither helps, report this output",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::is_recent;

    #[test]
    fn versions_of_glibc_are_compared_as_numbers() {
        assert!(["2.35", "2.100", "2.39.9000", "3.0"].into_iter().all(is_recent));
        assert!(!["2.34", "2.4", ""].into_iter().any(is_recent));
    }
}
