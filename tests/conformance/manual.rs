//! Every `ggml-rs` command in the manual works as it is written.
//!
//! A shell runs each in a folder with the files that the manual speaks of. One that would keep the
//! simulator busy for hours is stopped once it has begun to measure.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, pipe};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;
use tempfile::TempDir;

use crate::harness::{Card, Llama, Suite, Tool, succeed, tiny};

/// The subcommands that touch nothing outside the test's folders. Others are only asked for help.
const SAFE: [&str; 7] = ["run", "doctor", "bench", "tune", "explain", "profile", "completions"];
/// What the manual leaves to the reader.
const BLANKS: [(&str, &str); 6] = [
    (r"(-m|--model) (FILE|MODEL)\b", "$1 model.gguf"),
    (r"(import|export) FILE\b", "$1 friend.toml"),
    (r"\bDIR\b|\bSITE_PACKAGES/llama_cpp", "llama.cpp/build/bin"),
    (r#""\$\(cargo xtask host[^)]*\)""#, "llama.cpp/build/bin"),
    (r" \[[^\]]*\]", ""),
    (r"\.\.\.$", ""),
];
/// Programs that `run` starts. Stand-ins take their place, as the real ones would serve for ever.
const PROGRAMS: [&str; 6] =
    ["llama-server", "llama-cli", "ggml-rpc-server", "python", "whisper-cli", "ollama"];

pub fn register(suite: &mut Suite) {
    suite.on_cuda_simulator("its_commands_run", || {
        let (commands, tool) = (commands()?, Tool::new(Card::main())?);
        ensure!(commands.len() > 20, "too few were found: {commands:#?}");
        let folder = furnish(&tool)?;
        commands
            .iter()
            .try_for_each(|line| try_out(&tool, folder.path(), line).context(line.clone()))
    });
}

/// The lines of code blocks, and the spans of code in prose, that start `ggml-rs`.
fn commands() -> Result<BTreeSet<String>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages = fs::read_dir(root.join("docs"))?.map(|entry| Ok(entry?.path()));
    let mut pages = pages.collect::<Result<Vec<_>>>()?;
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    let command = r"(?:[A-Z_]+=\S+ )*ggml-rs [a-z][^`#\n]*";
    let in_block = Regex::new(&format!(r"(?m)^(?:\$ )?({command})"))?;
    let in_prose = Regex::new(&format!(r"(?m)(?:`|^    )({command})"))?;
    let mut found = BTreeSet::new();
    for page in pages.into_iter().chain([root.join("README.md")]) {
        for (index, part) in fs::read_to_string(page)?.split("```").enumerate() {
            let pattern = if index % 2 == 1 { &in_block } else { &in_prose };
            found.extend(pattern.captures_iter(part).map(|it| it[1].trim().to_owned()));
        }
    }
    Ok(found)
}

fn furnish(tool: &Tool) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let at = |name: &str| folder.path().join(name);
    let snapshot = ".cache/huggingface/hub/models--ggml-org--gemma-3-1b-it-GGUF/snapshots/0a";
    for name in ["bin", "llama.cpp/build", snapshot, &format!("{snapshot}/../../refs")] {
        fs::create_dir_all(at(name))?;
    }
    fs::write(at(snapshot).join("../../refs/main"), "0a")?;
    symlink(tiny::model()?, at(snapshot).join("gemma-3-1b-it-Q4_K_M.gguf"))?;
    symlink(tiny::model()?, at("model.gguf"))?;
    symlink(Llama::Pinned.folder()?, at("llama.cpp/build/bin"))?;
    for program in PROGRAMS.map(|name| at("bin").join(name)) {
        fs::write(&program, "#!/bin/sh\ntest -f \"$GGML_BACKEND_PATH\"\n")?;
        fs::set_permissions(program, fs::Permissions::from_mode(0o755))?;
    }
    succeed(&mut tool.tune("--case mul_mat:f32:8x2:1")?)?;
    fs::copy(tool.profile()?, at("friend.toml"))?;
    Ok(folder)
}

fn try_out(tool: &Tool, folder: &Path, written: &str) -> Result<()> {
    let fill = |line: String, (blank, value): (&str, &str)| {
        anyhow::Ok(Regex::new(blank)?.replace_all(&line, value).trim().to_owned())
    };
    let mut line = BLANKS.into_iter().try_fold(written.to_owned(), fill)?;
    let words: Vec<_> = line.split(' ').skip_while(|&word| word != "ggml-rs").skip(1).collect();
    // Prose names a command without its operands.
    let is_name = matches!(words[..], ["run" | "completions"] | ["profile", "import"]);
    let is_run = words[0] == "run";
    if is_name || !SAFE.contains(&words[0]) {
        line += " --help";
    }
    // The stand-ins lie in no host, so they are on the path only for `run`.
    let programs = folder.join(if is_run { "bin" } else { "llama.cpp/build/bin" });
    let mut shell = tool.shell(&format!("PATH=\"$0:$PATH\"; {line}"))?;
    shell.arg(programs).current_dir(folder).env("HOME", folder).env("GGML_RS_LOG", "warn");
    for name in
        ["LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"]
    {
        shell.env_remove(name);
    }
    let (reader, writer) = pipe()?;
    let mut child = shell.stdout(writer.try_clone()?).stderr(writer).process_group(0).spawn()?;
    drop(shell);

    let is_measuring = Regex::new(r"^\[1/\d+\] |^case +ours us")?;
    let mut printed = Vec::new();
    for line in BufReader::new(reader).lines().map_while(Result::ok) {
        if is_measuring.is_match(&line) {
            // SAFETY: the group is that of our child, which has not been waited for.
            unsafe { libc::killpg(child.id() as i32, libc::SIGKILL) };
            return Ok(child.wait().map(drop)?);
        }
        printed.push(line);
    }
    ensure!(child.wait()?.success(), "{}", printed.join("\n"));
    Ok(())
}
