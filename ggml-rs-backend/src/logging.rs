//! Logging to standard error, filtered by `GGML_RS_LOG`.

use std::{env, fmt, io};

use ggml_rs_core::text::{printable, yes_or_no};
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
    let directives = setting.split(',').filter(|it| !it.is_empty()).map(|directive| {
        let level = directive.rsplit('=').next().unwrap_or_default();
        format!("{}{}", &directive[..directive.len() - level.len()], level_name(level))
    });
    let directives = Vec::from_iter(directives).join(",");
    let filter = directives.parse::<Targets>().map_err(|error| error.to_string())?;
    // A misspelt level would pass as the name of a target, and silence everything.
    if let Some((target, _)) = filter.iter().find(|(target, _)| !target.starts_with("ggml_rs")) {
        return Err(format!(
            "\"{target}\" is neither a level (off, error, warn, info, debug, trace) nor one of \
             the ggml_rs targets"
        ));
    }
    // Asking for more about one target is no wish to hear less about the others.
    Ok(if filter.default_level().is_some() {
        filter
    } else {
        default_filter().with_targets(filter)
    })
}

/// People count from "the usual" upwards, where tracing's 1 means errors only.
fn level_name(word: &str) -> &str {
    match (yes_or_no(word), word.parse::<u32>()) {
        (Some(true), _) => "info",
        (Some(false), _) => "off",
        (_, Ok(2)) => "debug",
        (_, Ok(3..)) => "trace",
        _ if word == "warning" => "warn",
        _ => word,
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
        // Names come from models, drivers and other people's profiles.
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        writeln!(writer, "{}", printable(&text))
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
    fn asking_for_more_never_hides_a_warning() {
        for setting in ["1", "on", "TRUE", "2", "9", "warning", "ggml_rs_backend::graph=2"] {
            assert!(parse(setting).unwrap().would_enable("ggml_rs_ffi", &Level::WARN), "{setting}");
        }
        assert_eq!(parse("1"), parse("info"));
        assert_eq!(parse("0"), parse("off"));
    }

    #[test]
    fn a_misspelt_level_is_named() {
        assert!(parse("verbose").unwrap_err().contains("\"verbose\" is neither a level"));
    }
}
