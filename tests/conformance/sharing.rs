//! `ggml-rs profile`: one owner's measurements reach another's card.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggml_rs_core::Architecture;
use tempfile::TempDir;

use crate::harness::{Card, Printed, Suite, Tool, run, succeed};
use crate::tool::expect;

const CARD: Card = Card::Simulated(Architecture::Cuda(75));
const CASE: &str = "--case mul_mat:f32:8x2:1";

pub fn register(suite: &mut Suite) {
    suite.on_cuda_simulator("a_copy_in_the_folder_is_pointed_out_and_imported", imports_a_copy);
    suite.on_cuda_simulator("own_entries_stand_and_a_bad_file_changes_nothing", keeps_own);
}

/// A folder with the profile that a friend has exported, and its text.
fn friends_profile() -> Result<(TempDir, PathBuf, String)> {
    let (friend, folder) = (Tool::new(CARD)?, tempfile::tempdir()?);
    expect(&run(&mut friend.hostless("profile export")?)?, &["has no profile; `ggml-rs tune"])?;
    succeed(&mut friend.tune(&format!("{CASE},2 --defaults tiled"))?)?;
    let (file, text) = (folder.path().join("shared.toml"), fs::read_to_string(friend.profile()?)?);
    fs::write(friend.profile()?, format!("{text}# private\n"))?;
    succeed(friend.hostless("profile export")?.arg(&file))?;
    ensure!(fs::read_to_string(&file)? == text, "the export differs");
    Ok((folder, file, text))
}

fn import(tool: &Tool, flags: &str, file: &Path) -> Result<Printed> {
    run(tool.hostless(&format!("profile import{flags}"))?.arg(file))
}

fn imports_a_copy() -> Result<()> {
    let (tool, (_folder, _, text)) = (Tool::new(CARD)?, friends_profile()?);
    let copy = tool.profiles().join("from Ann's PC.toml");
    fs::create_dir_all(tool.profiles())?;
    fs::write(&copy, text.replace("device = \"", "device = \"Ann's \\u001b[31m"))?;

    let explain = || succeed(&mut tool.command(&format!("explain {CASE}"))?);
    let listed = succeed(&mut tool.hostless("profile")?)?;
    for printed in [&explain()?, &succeed(&mut tool.command("doctor")?)?, &listed] {
        expect(printed, &["`ggml-rs profile import ", "Ann's \\u{1b}[31m"])?;
        ensure!(!printed.to_string().contains('\u{1b}'), "{printed}");
    }
    // The command works as it is printed.
    let line = listed.stdout.split('`').find(|part| part.starts_with("ggml-rs profile import"));
    let printed = succeed(&mut tool.shell(line.unwrap_or("false"))?)?;
    expect(&printed, &["imported: 2", "They were measured on Ann's", ".toml.imported"])?;

    let printed = explain()?;
    expect(&printed, &[&format!("{}:10", tool.profile()?.display())])?;
    ensure!(!printed.complains(), "{printed}");
    ensure!(!fs::read_to_string(tool.profile()?)?.contains("micros"), "Ann's times pass for ours");
    Ok(())
}

fn keeps_own() -> Result<()> {
    let (tool, (_folder, file, text)) = (Tool::new(CARD)?, friends_profile()?);
    expect(&import(&tool, "", &file)?, &["imported: 2"])?;
    ensure!(fs::read_to_string(tool.profile()?)? == text, "the same card gets the same file");

    let mut lines: Vec<_> = text.lines().collect();
    lines.splice(
        9..11,
        [r#"  { op = "mul_mat", format = "f32", shape = "8x2", tokens = "1", run = "stock" },"#],
    );
    let own = lines.join("\n") + "\n";
    fs::write(tool.profile()?, &own)?;
    for (bad, fault) in [
        (text.replace("sm_75", "gfx906"), "says nothing of the kernels for sm_75"),
        (text[..text.len() / 2].into(), "ask for a file that `ggml-rs profile export`"),
    ] {
        let other = file.with_extension("bad");
        fs::write(&other, bad)?;
        let printed = import(&tool, "", &other)?;
        ensure!(
            !printed.status.success() && fs::read_to_string(tool.profile()?)? == own,
            "{printed}"
        );
        expect(&printed, &[fault])?;
    }
    expect(&import(&tool, "", &file)?, &["entries: 2", "imported: 1"])?;
    ensure!(fs::read_to_string(tool.profile()?)?.contains(lines[9]), "our entry is gone");
    expect(&import(&tool, " --replace", &file)?, &["imported: 2"])?;
    ensure!(!fs::read_to_string(tool.profile()?)?.contains(lines[9]), "our entry is still there");
    Ok(())
}
