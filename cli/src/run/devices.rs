//! How a program is told which devices to use. Left to itself, llama.cpp may never load the plugin,
//! or may drop our device as a duplicate of the stock one.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Result, ensure};

/// Stands for `--device` in every program that uses llama.cpp's common options.
pub const VARIABLE: &str = "LLAMA_ARG_DEVICE";

#[derive(Debug, PartialEq, Eq)]
pub enum Selection {
    /// The user has named the devices.
    Users,
    /// This value of [`VARIABLE`].
    Variable(String),
    /// This value of `--device`.
    Flag(String),
}

/// How to make `program` use the devices `names`. `setting` reads the environment.
pub fn select(
    program: &OsStr,
    arguments: &[OsString],
    names: &[&str],
    setting: impl Fn(&str) -> Option<OsString>,
) -> Result<Selection> {
    let has = |flags: &[&str]| arguments.iter().any(|word| flags.iter().any(|flag| word == flag));
    if has(&["--device", "-dev"]) {
        return Ok(Selection::Users);
    }
    let program = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    if program.ends_with("rpc-server") {
        return Ok(if has(&["-d"]) { Selection::Users } else { Selection::Flag(names.join(",")) });
    }
    let reads_variables = program != "llama-bench";
    let is_set = |name| reads_variables && setting(name).is_some();
    if is_set(VARIABLE) {
        return Ok(Selection::Users);
    }
    // To llama-bench a comma means one run for each.
    let separator = if reads_variables { "," } else { "/" };
    let list = names.join(separator);
    ensure!(
        !has(&["--rpc", "-rpc"]) && !is_set("LLAMA_ARG_RPC"),
        "choosing our devices would leave the RPC servers out; name all of them after --rpc, as in \
         `--device RPC0{separator}{list}`"
    );
    Ok(if reads_variables { Selection::Variable(list) } else { Selection::Flag(list) })
}

#[cfg(test)]
mod tests {
    use super::Selection::*;
    use super::*;

    fn selection(line: &str, set: &str) -> Result<Selection> {
        let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
        select(&words[0], &words[1..], &["A0", "A1"], |name| (name == set).then(|| "x".into()))
    }

    #[test]
    fn each_program_is_told_in_its_own_way() {
        assert_eq!(selection("llama-server -m x", "").unwrap(), Variable("A0,A1".into()));
        assert_eq!(selection("bin/llama-bench -d 512", VARIABLE).unwrap(), Flag("A0/A1".into()));
        assert_eq!(selection("./ggml-rpc-server", "").unwrap(), Flag("A0,A1".into()));
    }

    #[test]
    fn the_users_own_choice_stands() {
        for line in ["llama-cli --device none", "llama-bench -dev A1", "rpc-server -d A1"] {
            assert_eq!(selection(line, "").unwrap(), Users);
        }
        assert_eq!(selection("llama-server --rpc x", VARIABLE).unwrap(), Users);
    }

    #[test]
    fn remote_devices_are_not_dropped_in_silence() {
        for (line, set) in [("llama-server --rpc x", ""), ("llama-server", "LLAMA_ARG_RPC")] {
            let message = selection(line, set).unwrap_err().to_string();
            assert!(message.ends_with("`--device RPC0,A0,A1`"), "{message}");
        }
    }
}
