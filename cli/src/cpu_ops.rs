//! Which of a model's ops a device turns down, so that the CPU gets them.
//!
//! Only llama.cpp knows a model's graph. Its `llama-fit-params` builds that with no weights loaded,
//! and the plugin's counters then name what it refused.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use ggml_rs_client::Device;

use crate::target::Target;

const PROGRAM: &str = "llama-fit-params";

pub fn find(target: &Target, device: &Device, model: &Path) -> Result<Vec<String>> {
    let places =
        [".", "bin", "../bin", "build/bin"].map(|folder| target.host.join(folder).join(PROGRAM));
    let program = places.iter().find(|file| file.is_file());
    let program = program.with_context(|| format!("{} has no {PROGRAM}", target.host.display()))?;
    let name = device.name();
    let vendor = name.trim_start_matches("RS-").trim_end_matches(char::is_numeric).to_lowercase();
    let is_vendors = |file: &&_| Path::ends_with(file, format!("libggml-rs-{vendor}.so"));
    let mut plugins = target.plugins.iter().map(AsRef::as_ref);
    let plugin =
        plugins.clone().find(is_vendors).or(plugins.next()).context("there is no plugin")?;

    let mut command = Command::new(program);
    command.arg("-m").arg(model).args(["--device", &name]).stdin(Stdio::null());
    let output = command.env("GGML_BACKEND_PATH", plugin).env("GGML_RS_LOG", "info").output()?;
    ensure!(output.status.success(), "{PROGRAM} failed ({})", output.status);
    Ok(refused(&String::from_utf8_lossy(&output.stderr)))
}

/// The ops in lines that end like `; refused: SET 8 (no kernel), TRI 4 (no kernel)`.
fn refused(log: &str) -> Vec<String> {
    let lists = log.lines().filter_map(|line| Some(line.split_once("; refused: ")?.1));
    let ops = lists.flat_map(|list| list.split("), ")).filter_map(|entry| entry.split(' ').next());
    ops.collect::<BTreeSet<_>>().into_iter().map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_refused_op_is_listed_once() {
        let line = "ggml-rs: RS-CUDA0 nodes: refused=3; refused: TRI 2 (a, b), SET 1 (no kernel)\n";
        assert_eq!(super::refused(&line.repeat(2)), ["SET", "TRI"]);
    }
}
