//! The pinned host's RPC backend and server, which its own build leaves out.

use std::path::PathBuf;

use anyhow::Result;
use xshell::cmd;

use super::host;
use crate::project::{Project, show};

/// Unoptimised, since only tests use them.
const FLAGS: &[&str] = &["-std=c++17", "-DNDEBUG", "-DGGML_BACKEND_DL", "-pthread"];

/// The folder with `ggml-rpc-server` and `libggml-rpc.so`.
pub fn build(project: &Project) -> Result<PathBuf> {
    let (source, host) = (host::source(project)?, host::pinned(project)?);
    let recipe = format!("{} {}", host.display(), FLAGS.join(" "));
    project.cache.entry("llama.cpp-rpc", &recipe, |folder, _| {
        project.sh.create_dir(folder)?;
        let compile = |files: &[&str], output: &str, more: &[&str]| {
            let files = files.iter().map(|file| source.join(file));
            show(cmd!(
                project.sh,
                "g++ {FLAGS...} {more...} -I{source}/ggml/include -I{source}/ggml/src {files...}
                 -o {folder}/{output} -L{host} -Wl,-rpath,{host} -lggml -lggml-base"
            ))
        };
        let backend =
            ["ggml-rpc", "log", "transport"].map(|it| format!("ggml/src/ggml-rpc/{it}.cpp"));
        compile(&backend.each_ref().map(String::as_str), "libggml-rpc.so", &["-shared", "-fPIC"])?;
        compile(&["tools/rpc/rpc-server.cpp"], "ggml-rpc-server", &[])
    })
}
