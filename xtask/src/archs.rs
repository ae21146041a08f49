//! Which CUDA architectures a build is for.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::cache::setting;

pub const VARIABLE: &str = "GGML_RS_CUDA_ARCHS";
/// Turing, the oldest that CUDA 13 compiles for.
const OLDEST: u32 = 75;
const RELEASED: [u32; 7] = [75, 80, 86, 89, 90, 100, 120];
/// What is built on a machine that has no GPU to ask.
const WITHOUT_GPU: u32 = 90;

/// The cards that the simulator models: one for each family of kernels.
#[derive(Clone, Copy, ValueEnum)]
pub enum SimulatedArch {
    #[value(name = "sm_75", alias = "75")]
    Sm75 = 75,
    #[value(name = "sm_90", alias = "90", alias = "sm_90a")]
    Sm90 = 90,
}

impl SimulatedArch {
    pub fn capability(self) -> u32 {
        self as u32
    }
}

/// Compute capabilities, such as 86 for 8.6. Never empty.
pub struct Archs(BTreeSet<u32>);

impl Archs {
    /// Those that the user chose, else all that a release supports.
    pub fn for_release() -> Result<Self> {
        let chosen = chosen()?;
        Ok(Self(if chosen.is_empty() { RELEASED.into() } else { chosen }))
    }

    /// The simulator's, and any that the user chose.
    pub fn for_tests() -> Result<Self> {
        let simulated = SimulatedArch::value_variants().iter().map(|arch| arch.capability());
        Ok(Self(simulated.chain(chosen()?).collect()))
    }

    /// Those that the user chose, else those of this machine's GPUs.
    pub fn for_this_machine(sh: &Shell) -> Result<Self> {
        let mut archs = chosen()?;
        if archs.is_empty() {
            archs = installed(sh);
        }
        if archs.is_empty() {
            eprintln!(
                "==> nvidia-smi shows no GPU of sm_{OLDEST} or later: building for sm_{WITHOUT_GPU}"
            );
            archs.insert(WITHOUT_GPU);
        }
        Ok(Self(archs))
    }

    pub fn join(&self, suffix: &str, separator: &str) -> String {
        self.0.iter().map(|arch| format!("{arch}{suffix}")).collect::<Vec<_>>().join(separator)
    }
}

impl fmt::Display for Archs {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.join("", ","))
    }
}

fn chosen() -> Result<BTreeSet<u32>> {
    parse_list(&setting(VARIABLE).unwrap_or_default().to_string_lossy())
}

/// The usable GPUs. nvidia-smi comes with the driver, so where it fails there are none.
fn installed(sh: &Shell) -> BTreeSet<u32> {
    let query = cmd!(sh, "nvidia-smi --query-gpu=compute_cap --format=csv,noheader");
    let answer = query.ignore_stderr().read().unwrap_or_default();
    answer.lines().filter_map(|line| parse(line.trim()).ok()).collect()
}

fn parse_list(list: &str) -> Result<BTreeSet<u32>> {
    let names = list.split([',', ';', ' ']).filter(|name| !name.is_empty());
    let archs: Result<_> = names.map(parse).collect();
    archs.with_context(|| format!("{VARIABLE} takes a list such as 86,90"))
}

fn parse(name: &str) -> Result<u32> {
    let digits = name.to_lowercase().replace('.', "");
    let number = digits.trim_start_matches("sm_").trim_end_matches('a').parse().ok();
    let arch = number.with_context(|| format!("`{name}` is not a compute capability"))?;
    ensure!(arch >= OLDEST, "`{name}` is older than sm_{OLDEST}, the oldest that CUDA 13 supports");
    Ok(arch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_write_them() {
        let archs = Archs(parse_list(" SM_90a, 8.6;12.0 86,").unwrap());
        assert_eq!(archs.to_string(), "86,90,120");
        assert_eq!(archs.join("-real", ";"), "86-real;90-real;120-real");
        assert!(parse_list(" , ").unwrap().is_empty());
    }

    #[test]
    fn a_bad_list_names_the_cause() {
        let error = |list| format!("{:#}", parse_list(list).unwrap_err());
        assert!(error("90,hopper").contains("`hopper` is not a compute capability"));
        assert!(error("61").contains("`61` is older than sm_75"));
    }
}
