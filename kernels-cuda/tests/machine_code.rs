//! Checks on nvcc's output, which the simulator never runs.
//!
//! A wgmma reads its A operand from registers in the background. ptxas usually keeps those free
//! until the matching wait, but says nothing when it does not, and the results are then wrong.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use ggml_rs_core::Architecture;
use ggml_rs_ops::catalogue;
use regex_lite::Regex;

static LINE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"/\*([0-9a-f]{4,5})\*/\s+(@\S+ )?(\S+) ?(.*?) *;").unwrap());

struct Instruction<'a> {
    address: u32,
    is_predicated: bool,
    opcode: &'a str,
    operands: Vec<&'a str>,
}

fn hex(text: &str) -> u32 {
    u32::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

fn register(operand: &str) -> Option<u32> {
    operand.strip_prefix('R')?.trim_end_matches(".reuse").parse().ok()
}

fn parse(listing: &str) -> Vec<Instruction<'_>> {
    let lines = LINE.captures_iter(listing).map(|parts| Instruction {
        address: hex(&parts[1]),
        is_predicated: parts.get(2).is_some(),
        opcode: parts.get(3).unwrap().as_str(),
        operands: parts.get(4).unwrap().as_str().split(", ").collect(),
    });
    lines.collect()
}

impl Instruction<'_> {
    /// A result is the first operand, or follows a predicate in a shuffle or a logic operation.
    fn written(&self) -> std::ops::Range<u32> {
        let skips = self.opcode.starts_with("SHFL") || self.opcode.starts_with("LOP3");
        let first = self.operands.iter().take(1 + usize::from(skips)).find_map(|o| register(o));
        let has = |suffix| self.opcode.contains(suffix);
        let width =
            if has(".128") { 4 } else { 1 + u32::from(has(".64") || has("WIDE") || has("CS2R")) };
        first.filter(|_| !has("WARPSYNC")).map_or(0..0, |first| first..first + width)
    }
}

/// The addresses of instructions that, on some path, write an operand of an unfinished wgmma.
fn hazards(code: &[Instruction]) -> BTreeSet<u32> {
    let mut found = BTreeSet::new();
    // A state is a place in the code, and the A registers of each group; the last is still open.
    let mut pending = vec![(0, vec![BTreeSet::new()])];
    let mut seen = HashSet::new();
    while let Some((index, mut groups)) = pending.pop() {
        let Some(instruction) = code.get(index).filter(|_| seen.insert((index, groups.clone())))
        else {
            continue;
        };
        let Instruction { opcode, operands, .. } = instruction;
        let last = operands[operands.len() - 1];
        if opcode.starts_with("HGMMA") {
            // A descriptor in that place says that A is in shared memory.
            if !operands[1].starts_with("gdesc") {
                let a = register(operands[1]).unwrap();
                groups.last_mut().unwrap().extend(a..a + 4);
            }
            groups.extend((last == "gsb0").then(BTreeSet::new));
        } else if opcode.starts_with("WARPGROUP.DEPBAR") {
            groups.drain(..groups.len().saturating_sub(hex(last) as usize + 1));
        } else if opcode.starts_with("BRA") {
            let target = code.iter().position(|other| other.address == hex(last)).unwrap();
            pending.push((target, groups.clone()));
        } else if instruction.written().any(|r| groups.iter().any(|group| group.contains(&r))) {
            found.insert(instruction.address);
        }
        let always_leaves = matches!(*opcode, "BRA" | "EXIT") && operands.len() == 1;
        if instruction.is_predicated || !always_leaves {
            pending.push((index + 1, groups));
        }
    }
    found
}

#[test]
fn a_write_across_a_loops_end_is_found() {
    let listing = |waited: &str| {
        format!(
            "/*0000*/ LDS.128 R8, [R1] ;
             /*0010*/ HGMMA.64x8x16.F32 R24, R8, gdesc[UR4], R24, gsb0 ;
             /*0020*/ WARPGROUP.DEPBAR.LE gsb0, {waited} ;
             /*0030*/ @P0 BRA 0x0 ;
             /*0040*/ EXIT ;"
        )
    };
    assert_eq!(hazards(&parse(&listing("0x1"))), BTreeSet::from([0]));
    assert_eq!(hazards(&parse(&listing("0x0"))), BTreeSet::new());
}

#[test]
fn no_kernel_overwrites_the_operands_of_a_running_wgmma() {
    let tools = env::var_os("GGML_RS_TEST_DISASSEMBLER").expect("run `cargo xtask test`");
    let table = fs::read_to_string(concat!(env!("OUT_DIR"), "/targets.rs")).unwrap();
    let has_wgmma = |name: &str| name.contains("_wgmma") || name.contains("matmul_stream");
    let images = table.split('"').filter(|text| text.ends_with(".fatbin"));
    let images = images.filter(|path| path.rsplit('/').next().is_some_and(has_wgmma));
    let mut checked = 0;
    for image in images {
        let mut command = Command::new(PathBuf::from(&tools).join("cuobjdump"));
        let output = command.args(["-sass", image]).env("PATH", &tools).output().unwrap();
        for listing in String::from_utf8_lossy(&output.stdout).split("Function : ").skip(1) {
            let (name, code) = (listing.lines().next().unwrap(), parse(listing));
            assert!(code.iter().any(|line| line.opcode.starts_with("HGMMA")), "{name}");
            assert_eq!(hazards(&code), BTreeSet::new(), "{name}");
            checked += 1;
        }
    }
    let kernels = catalogue(Architecture::Cuda(90));
    assert_eq!(checked, kernels.iter().filter(|k| has_wgmma(k.function)).count());
}
