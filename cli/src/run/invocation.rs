//! What a llama.cpp program is told to do, by its arguments and its `LLAMA_ARG_` variables.

use std::ffi::OsString;

use ggml_rs_client::llama::Placement;
use ggml_rs_core::text::yes_or_no;
use ggml_rs_tuning::query::DEVICES;

use crate::model::Source;

pub struct Invocation {
    pub source: Source,
    /// The devices that are named, if any are.
    pub devices: Option<String>,
    /// What is given of it as numbers.
    pub placement: Placement,
}

impl Invocation {
    /// As in llama.cpp, the last argument for an option stands, and a variable stands in for none.
    pub fn read(arguments: &[OsString], variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let is_among = |flags: &[&str], word: &OsString| {
            flags.contains(&&*word.to_string_lossy().replace('_', "-"))
        };
        let value = |flags: &[&str], name| {
            let pair = arguments.array_windows().rfind(|[flag, _]| is_among(flags, flag));
            pair.map(|[_, value]| value.clone()).or_else(|| variable(name))
        };
        let text = |flags, name| value(flags, name).map(|it| it.to_string_lossy().into_owned());
        let source = Source {
            model: value(&["-m", "--model"], "LLAMA_ARG_MODEL").map(Into::into),
            hf_repo: text(&["-hf", "-hfr", "--hf-repo"], "LLAMA_ARG_HF_REPO"),
            hf_file: text(&["-hff", "--hf-file"], "LLAMA_ARG_HF_FILE"),
        };
        let layers = text(&["-ngl", "--gpu-layers", "--n-gpu-layers"], "LLAMA_ARG_N_GPU_LAYERS");
        let gpu_layers = layers.and_then(|layers| layers.trim().parse().ok());
        let has_all_on_cpu = arguments.iter().any(|word| is_among(&["-cmoe", "--cpu-moe"], word))
            || text(&[], "LLAMA_ARG_CPU_MOE").and_then(|word| yes_or_no(&word)) == Some(true);
        let cpu_moe_layers = match text(&["-ncmoe", "--n-cpu-moe"], "LLAMA_ARG_N_CPU_MOE") {
            _ if has_all_on_cpu => u32::MAX,
            layers => layers.and_then(|layers| layers.trim().parse().ok()).unwrap_or(0),
        };
        let placement = Placement { gpu_layers, cpu_moe_layers };
        Self { source, devices: text(&["-dev", "--device"], DEVICES), placement }
    }

    pub fn may_use(&self, device: &str) -> bool {
        // llama-bench joins devices with a slash.
        let names =
            |list: &String| list.split([',', '/']).any(|it| it.trim().eq_ignore_ascii_case(device));
        self.devices.as_ref().is_none_or(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str, (name, value): (&str, &str)) -> Invocation {
        let arguments: Vec<_> = line.split(' ').map(Into::into).collect();
        Invocation::read(&arguments, |asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn arguments_come_before_variables() {
        let model = |line, variable| read(line, variable).source.options().unwrap();
        assert_eq!(model("-m a --model b -md c", ("LLAMA_ARG_MODEL", "d")), "-m b");
        assert_eq!(model("-c 9", ("LLAMA_ARG_MODEL", "my model")), "-m 'my model'");
        assert_eq!(model("--hf_repo u/m", ("LLAMA_ARG_HF_FILE", "f")), "-hf u/m -hff f");
        assert_eq!(model("-c 9", ("LLAMA_ARG_HF_REPO", "u/m:Q8_0")), "-hf u/m:Q8_0");
    }

    #[test]
    fn what_stays_off_the_card_is_read() {
        let placement = |line, variable| read(line, variable).placement.to_string();
        assert_eq!(placement("-ngl 99 --n_cpu_moe 24", ("", "")), " -ngl 99 -ncmoe 24");
        assert_eq!(placement("-ngl auto", ("LLAMA_ARG_CPU_MOE", "0")), "");
        let all = format!(" -ncmoe {}", u32::MAX);
        assert_eq!(placement("-cmoe", ("LLAMA_ARG_N_CPU_MOE", "3")), all);
        assert_eq!(placement("-c 9", ("LLAMA_ARG_CPU_MOE", "1")), all);
    }

    #[test]
    fn only_the_named_devices_are_used() {
        let uses = |line, list| ["RS-CUDA0", "RS-CUDA1"].map(|it| read(line, list).may_use(it));
        assert_eq!(uses("-c 9", ("", "")), [true, true]);
        assert_eq!(uses("-c 9", (DEVICES, "CUDA0,RS-CUDA1")), [false, true]);
        assert_eq!(uses("-dev none", (DEVICES, "RS-CUDA1")), [false, false]);
    }
}
