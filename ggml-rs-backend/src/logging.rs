//! Logging to standard error, filtered by `GGML_RS_LOG`.

use std::{env, fmt, io};

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

/// The target of the line that announces a device, which is shown by default.
pub const DEVICES: &str = "ggml_rs_devices";

/// Installs the subscriber. The plugin has its own copy of tracing, so a Rust host is unaffected.
pub fn start() {
    let setting = env::var_os("GGML_RS_LOG").unwrap_or_default();
    let filter = parse(&setting.to_string_lossy());
    let lines = tracing_subscriber::fmt::layer().event_format(Line).with_writer(io::stderr);
    let targets = filter.clone().unwrap_or_else(|_| default_filter());
    let subscriber = tracing_subscriber::registry().with(targets).with(lines);
    // This fails only if it has been done before.
    let _ = tracing::subscriber::set_global_default(subscriber);
    if let Err(cause) = filter {
        tracing::warn!("ignoring GGML_RS_LOG={setting:?}: {cause}");
    }
}

/// Runs `log` where it works even as the process exits: the subscriber needs thread-local storage,
/// which the exiting thread has lost.
pub fn at_exit(log: impl FnOnce() + Send + 'static) {
    if let Ok(thread) = std::thread::Builder::new().spawn(log) {
        let _ = thread.join();
    }
}

fn default_filter() -> Targets {
    Targets::new().with_default(LevelFilter::WARN).with_target(DEVICES, LevelFilter::INFO)
}

fn parse(setting: &str) -> Result<Targets, String> {
    let setting: String = setting.to_lowercase().split_whitespace().collect();
    if setting.is_empty() {
        return Ok(default_filter());
    }
    let filter = setting.trim_matches(',').parse::<Targets>().map_err(|error| error.to_string())?;
    // A misspelt level would pass as the name of a target, and silence everything.
    match filter.iter().find(|(target, _)| !target.starts_with("ggml_rs")) {
        Some((target, _)) => Err(format!(
            "\"{target}\" is neither a level (off, error, warn, info, debug, trace) nor one of \
             the ggml_rs targets"
        )),
        None => Ok(filter.clone()),
    }
}

/// One line per event, marked as ours among the host's output.
struct Line;

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        writer.write_str(match *event.metadata().level() {
            Level::ERROR => "ggml-rs: error: ",
            Level::WARN => "ggml-rs: warning: ",
            _ => "ggml-rs: ",
        })?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_setting_shows_devices_and_warnings_only() {
        let filter = parse("  ").unwrap();
        assert!(filter.would_enable(DEVICES, &Level::INFO));
        assert!(filter.would_enable("ggml_rs_backend", &Level::WARN));
        assert!(!filter.would_enable("ggml_rs_backend", &Level::INFO));
    }

    #[test]
    fn case_and_spaces_do_not_matter() {
        let filter = parse(" Info , GGML_RS_backend::graph = DEBUG, ").unwrap();
        assert!(filter.would_enable("ggml_rs_backend::graph::partition", &Level::DEBUG));
        assert!(filter.would_enable("ggml_rs_backend", &Level::INFO));
        assert!(!filter.would_enable("ggml_rs_backend", &Level::DEBUG));
    }

    #[test]
    fn a_misspelt_level_is_named() {
        assert!(parse("verbose").unwrap_err().contains("\"verbose\" is neither a level"));
    }
}
