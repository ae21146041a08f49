//! `ggml-rs install` and `uninstall` under a prefix.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use anyhow::{Result, ensure};

use crate::harness::release::{Release, at_home};
use crate::harness::{Counters, Llama, Suite, run, succeed, tiny};
use crate::tool::expect;

pub fn register(suite: &mut Suite) {
    suite.on_cuda_simulator("an_archive_installs_runs_and_uninstalls", round_trip);
}

fn round_trip() -> Result<()> {
    let release = Release::unpack()?;
    let prefix = release.home().join(".local");
    let neighbour = prefix.join("lib/libother.so");
    fs::create_dir_all(prefix.join("lib"))?;
    fs::write(&neighbour, "")?;
    expect(
        &run(&mut release.tool(&["install", "--prefix=~/.local/lib/libother.so"])?)?,
        &["cannot write", ".local/lib/libother.so/lib/libggml-rs-cuda.so"],
    )?;

    let mut install = release.tool(&["install"])?;
    // SAFETY: `umask` is safe to call between `fork` and `exec`.
    unsafe { install.pre_exec(|| Ok(_ = libc::umask(0o077))) };
    expect(&succeed(install.env("GGML_BACKEND_PATH", &neighbour))?, &[".local/bin to PATH"])?;
    fs::remove_dir_all(release.root())?;
    for part in
        ["bin", "bin/ggml-rs", "lib/libggml-rs-cuda.so", "share/doc/ggml-rs/docs/install.md"]
    {
        ensure!(fs::metadata(prefix.join(part))?.permissions().mode() & 0o4 != 0, "{part}");
    }

    let tool = || at_home(release.home(), &prefix.join("bin/ggml-rs"));
    succeed(tool()?.arg("install"))?;
    let mut command = tool()?;
    command.args(["run", "--"]).arg(Llama::Conda.folder()?.join("llama-completion"));
    let printed = succeed(tiny::complete(&mut command)?)?;
    tiny::expect_text(&printed)?;
    ensure!(Counters::read(&printed)?.of("ours", "MUL_MAT") > 0, "{printed}");

    expect(&run(tool()?.args(["uninstall", "--prefix", "none"]))?, &["nothing is installed in"])?;
    succeed(tool()?.arg("uninstall"))?;
    let left = |folder| anyhow::Ok(fs::read_dir(prefix.join(folder))?.count());
    ensure!([left("bin")?, left("lib")?, left("share/doc")?] == [0, 1, 0] && neighbour.exists());
    Ok(())
}
