//! What clang made of the kernels, for every architecture of this build.

use std::fs;
use std::process::Command;

use ggml_rs_core::{Architecture, Feature, MatrixUnit};
use ggml_rs_kernels_common::Target;
use ggml_rs_kernels_hip::VENDOR;
use ggml_rs_ops::catalogue;
use ggml_rs_ops::matmul::matvec;
use ggml_rs_tests::{given_path, succeed};

/// What one of LLVM's tools prints about the module that holds a kernel.
fn inspect(target: &Target, symbol: &str, tool: &str, arguments: &[&str]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &target.images[target.find(symbol).unwrap().0].code.0).unwrap();
    let mut command = Command::new(given_path("GGML_RS_TEST_LLVM").unwrap().join(tool));
    succeed(command.args(arguments).arg(file.path())).unwrap().stdout
}

/// The instruction that a kernel must be built around.
fn instruction(architecture: Architecture, function: &str, format: &str) -> Option<&'static str> {
    use MatrixUnit::*;
    Some(match (function, architecture.spec().matrix, format == "BF16") {
        ("matvec" | "matmul_dot4" | "matmul_few_dot4", _, _)
            if architecture.has(Feature::MixedSignDot) =>
        {
            "v_dot4_i32_iu8"
        }
        // v_dot4_i32_i8, or its shorter encoding v_dot4c_i32_i8.
        ("matvec" | "matmul_dot4" | "matmul_few_dot4", _, _) => "v_dot4",
        ("matmul_matrix" | "attention_matrix", WmmaRdna3 | WmmaRdna4, false) => {
            "v_wmma_f32_16x16x16_f16"
        }
        ("matmul_iwmma" | "matmul_few_wmma", _, _) => "v_wmma_i32_16x16x16_iu8",
        ("matmul_matrix", WmmaRdna3 | WmmaRdna4, true) => "v_wmma_f32_16x16x16_bf16",
        ("matmul_matrix" | "attention_matrix", MfmaCdna1 | MfmaCdna2, false) => {
            "v_mfma_f32_16x16x16f16"
        }
        ("matmul_matrix", MfmaCdna1, true) => "v_mfma_f32_16x16x8bf16",
        ("matmul_matrix", MfmaCdna2, true) => "v_mfma_f32_16x16x16bf16_1k",
        ("matmul_matrix" | "attention_matrix", MfmaCdna3, false) => "v_mfma_f32_16x16x16_f16",
        ("matmul_matrix", MfmaCdna3, true) => "v_mfma_f32_16x16x16_bf16",
        _ => return Option::None,
    })
}

#[test]
fn each_family_multiplies_with_its_own_instructions() {
    for target @ &Target { architecture, .. } in VENDOR.targets {
        let mut functions = Vec::new();
        for kernel in catalogue(architecture) {
            if target.spilling.contains(&kernel.symbol().as_str()) {
                continue;
            }
            let format = kernel.template.first().map_or("", String::as_str);
            let Some(wanted) = instruction(architecture, kernel.function, format) else { continue };
            // One format of each kind of decoder, since a listing takes a while.
            let formats = ["Q4_K", "IQ4_XS", "Q8_0", "IQ2_XS", "F16", "BF16", "F8_E4M3"];
            if formats.contains(&format) || kernel.function == "attention_matrix" {
                let only = format!("--disassemble-symbols={}", kernel.symbol());
                let listing = inspect(target, &kernel.symbol(), "llvm-objdump", &[&only]);
                assert!(listing.contains(wanted), "{kernel} on {architecture} has no {wanted}");
                functions.push(kernel.function);
            }
        }
        let has_matrices = architecture.spec().matrix != MatrixUnit::None;
        let tiled = if has_matrices { "matmul_matrix" } else { "matmul_dot4" };
        assert!(functions.contains(&"matvec") && functions.contains(&tiled), "{architecture}");
    }
}

/// A narrower tile would take its place unnoticed, and dequantize each weight twice as often.
#[test]
fn no_tile_of_the_matrix_matmul_spills() {
    for &Target { architecture, spilling, .. } in VENDOR.targets {
        let lost: Vec<_> = spilling.iter().filter(|name| name.contains("matmul_matrix")).collect();
        assert!(lost.is_empty(), "{lost:?} on {architecture}");
    }
}

/// By the metadata that the runtime reads, as well as the remarks that the build reads.
#[test]
fn every_shipped_kernel_has_the_right_wave_and_parameters_and_no_scratch() {
    for target @ &Target { architecture, .. } in VENDOR.targets {
        let mut checked = 0;
        for image in target.images {
            let notes = inspect(target, image.kernels[0].0, "llvm-readelf", &["--notes"]);
            let words: Vec<&str> = notes.split_whitespace().collect();
            let shipped = image.kernels.iter().filter(|kernel| !kernel.1.spills()).count();
            assert_eq!(notes.matches(".symbol:").count(), shipped, "{architecture}: {notes}");
            let all = |key: &str, value: &str| {
                let count = words.windows(2).filter(|pair| *pair == [key, value]).count();
                assert_eq!(count, shipped, "{key} {value} on {architecture}: {notes}");
            };
            all(".private_segment_fixed_size:", "0");
            all(".uses_dynamic_stack:", "false");
            all(".wavefront_size:", &architecture.warp_size().to_string());
            // All shared memory is the launch's, and the launch struct is where entry.h reads it.
            all(".group_segment_fixed_size:", "0");
            all(".offset:", "8");
            checked += image.kernels.len();
        }
        assert_eq!(checked, catalogue(architecture).len());
    }
}

/// The defaults put several of its blocks on an SM, which its launch bounds alone do not promise.
#[test]
fn matvec_keeps_to_the_registers_that_plans_count_on() {
    for target in VENDOR.targets {
        let kernels = target.images.iter().flat_map(|image| image.kernels);
        let is_quantized = |name: &str| name.contains("matvec") && !name.contains("float");
        let most = kernels.filter(|it| is_quantized(it.0)).map(|it| it.1.registers).max();
        assert!(most.unwrap() <= matvec::REGISTERS, "{most:?} on {}", target.architecture);
    }
}
