//! Small real models, converted from their publishers' weights, and a tiny random one.

use std::path::PathBuf;

use anyhow::Result;
use xshell::cmd;

use super::{conda, host, pip, python};
use crate::project::{Project, show};

const NAME: &str = "SmolLM2-135M-Instruct";
const PUBLISHER: &str = "HuggingFaceTB";
const REVISION: &str = "12fd25f77366fa6b3b4b768ec3050bf629380bac";
const FILES: &[&str] = &[
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
];

/// From conda-forge, because PyPI's torch brings gigabytes of CUDA libraries with it.
const CONVERTER_NEEDS: &[&str] =
    &["python 3.12.*", "pytorch-cpu 2.13.*", "transformers 5.17.*", "sentencepiece 0.2.*"];

/// The path of SmolLM2 as a Q8_0 GGUF. The weights and the converter's packages are not kept.
pub fn smollm2(project: &Project) -> Result<PathBuf> {
    project.cache.entry(&format!("models/{NAME}-Q8_0.gguf"), REVISION, |gguf, work| {
        let converter = host::source(project)?.join("convert_hf_to_gguf.py");
        let (prefix, weights) = (work.join("python"), work.join(NAME));
        conda::create(project, &prefix, work, CONVERTER_NEEDS)?;

        // -E and -s keep the user's own Python packages out; -B leaves the source as it is.
        let python = || cmd!(project.sh, "{prefix}/bin/python -E -s -B");
        let download = ["download", &format!("{PUBLISHER}/{NAME}"), "--revision", REVISION];
        let hf = python().arg(prefix.join("bin/hf"));
        show(hf.args(download).args(FILES).arg("--local-dir").arg(&weights))?;
        show(
            python().arg(converter).arg(weights).args(["--outtype", "q8_0", "--outfile"]).arg(gguf),
        )
    })
}

/// The folder of what `whisper_model.py` imports.
pub fn whisper_packages(project: &Project) -> Result<PathBuf> {
    let specs = ["huggingface-hub==2.8.*", "safetensors==0.8.*", "numpy>=2.2,<2.5"];
    pip::packages(project, &format!("whisper-converter-{}", python::tag(project)?), &specs)
}

/// The path of openai/whisper-tiny in whisper.cpp's format.
pub fn whisper(project: &Project) -> Result<PathBuf> {
    let (script, revision) = ("xtask/whisper_model.py", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af");
    let recipe = format!("{revision} {}", project.sh.read_file(script)?);
    project.cache.entry("models/whisper-tiny.bin", &recipe, |model, work| {
        let convert = cmd!(
            project.sh,
            "python3 {script} openai/whisper-tiny --revision {revision} --downloads {work}/weights
             --output {model}"
        );
        show(convert.env("PYTHONPATH", whisper_packages(project)?))
    })
}

/// The folder with the tiny model and its adapter.
pub fn tiny(project: &Project) -> Result<PathBuf> {
    let (script, packages) = ("tests/conformance/tiny_model.py", python::packages(project)?);
    project.cache.entry("models/tiny", &project.sh.read_file(script)?, |folder, _| {
        show(cmd!(project.sh, "python3 {script} {folder}").env("PYTHONPATH", packages))
    })
}
