//! Cards by the names on their boxes.
//!
//! The pairs are those of NVIDIA's "CUDA GPU Compute Capability", and of ROCm's "GPU specifications"
//! and LLVM's "AMDGPU Processors". Cards that are too old are here so that the refusal can say so.

use super::Architecture::{self, Cuda, Hip, Sycl};

/// What may stand before a model's number, and tells no two of them apart.
const BRANDS: &str = "nvidia geforce tesla quadro jetson agx dgx gtx rtx amd radeon instinct rx ai \
                      intel arc";

/// TU116 and TU117, which run `mma` slowly on their FP16 units.
const WITHOUT_TENSOR_CORES: &str =
    "1630 1650 1660 mx450 mx550 t400 t500 t550 t600 t1000 t1200 t2000";

/// Whatever follows a name, such as `Ti`, `XTX` or `80GB`, makes no difference unless a longer name
/// has it.
const CARDS: &[(Architecture, &str)] = &[
    (Cuda(60), "p100"),
    (Cuda(61), "1050 1060 1070 1080 p4 p40"),
    (Cuda(70), "v100 titanv"),
    (Cuda(75), WITHOUT_TENSOR_CORES),
    (Cuda(75), "2060 2070 2080 t4 titanrtx"),
    (Cuda(80), "a100 a30"),
    (Cuda(86), "2050 3050 3060 3070 3080 3090 a2 a10 a16 a40 a2000 a4000 a4500 a5000 a6000"),
    (Cuda(87), "orin"),
    (Cuda(89), "4050 4060 4070 4080 4090 l4 l40 2000ada 4000ada 4500ada 5000ada 6000ada"),
    (Cuda(90), "h100 h200 gh200"),
    (Cuda(100), "b200 gb200"),
    (Cuda(103), "b300 gb300"),
    (Cuda(110), "thor"),
    (Cuda(120), "5050 5060 5070 5080 5090 pro2000 pro4000 pro4500 pro5000 pro6000"),
    (Cuda(121), "gb10 spark"),
    (Hip(0x803), "470 480 570 580 590"),
    (Hip(0x906), "vii provii mi50 mi60"),
    (Hip(0x908), "mi100"),
    (Hip(0x90a), "mi210 mi250"),
    (Hip(0x942), "mi300 mi325"),
    (Hip(0x950), "mi350 mi355"),
    (Hip(0x1010), "5600 5700"),
    (Hip(0x1030), "6800 6900 6950 prow6800 w6800"),
    (Hip(0x1031), "6700 6750 6800m"),
    (Hip(0x1032), "6600 6650 6700s 6800s"),
    (Hip(0x1034), "6400 6500"),
    (Hip(0x1035), "660m 680m"),
    (Hip(0x1100), "7900 prow7800 prow7900 w7800 w7900"),
    (Hip(0x1101), "7700 7800 prow7700 w7700"),
    (Hip(0x1102), "7600 7700s"),
    (Hip(0x1103), "740m 760m 780m"),
    (Hip(0x1150), "880m 890m"),
    (Hip(0x1151), "8050s 8060s strixhalo"),
    (Hip(0x1152), "840m 860m"),
    (Hip(0x1200), "9060"),
    (Hip(0x1201), "9070 pror9700 r9700"),
    (Sycl(16), "a310 a380 a580 a750 a770 b570 b580 prob50 prob60"),
];

/// Whether this names one of Turing's cards that have none. The driver tells them apart by name alone.
pub fn lacks_tensor_cores(name: &str) -> bool {
    row(&name.to_lowercase()).is_some_and(|(_, names)| names == WITHOUT_TENSOR_CORES)
}

/// The architecture of the card that is called `text`, which is in lower case.
pub(super) fn find(text: &str) -> Option<Architecture> {
    row(text).map(|(architecture, _)| architecture)
}

fn row(text: &str) -> Option<(Architecture, &'static str)> {
    let joined = join(&text.replace("(r)", "").replace("(tm)", ""));
    let mut model = joined.as_str();
    while let Some(rest) = BRANDS.split(' ').find_map(|brand| model.strip_prefix(brand)) {
        model = rest;
    }
    let matches = |name: &&str| {
        model
            .strip_prefix(name)
            .is_some_and(|rest| !(ends_in_digit(name) && starts_with_digit(rest)))
    };
    let names = CARDS
        .iter()
        .flat_map(|&row| row.1.split(' ').filter(matches).map(move |name| (name.len(), row)));
    names.max().map(|(_, row)| row)
}

/// The letters and digits of `text`. Two numbers stay apart, as in `h100 80gb`.
fn join(text: &str) -> String {
    text.split(|c: char| !c.is_ascii_alphanumeric()).fold(String::new(), |joined, word| {
        let gap = if ends_in_digit(&joined) && starts_with_digit(word) { " " } else { "" };
        joined + gap + word
    })
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

fn ends_in_digit(text: &str) -> bool {
    text.ends_with(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_known_as_people_and_drivers_call_it() {
        for (name, architecture) in [
            ("rtx4090", Cuda(89)),
            ("NVIDIA GeForce RTX 4070 Ti SUPER", Cuda(89)),
            ("NVIDIA H100 80GB HBM3", Cuda(90)),
            ("A100-SXM4-80GB", Cuda(80)),
            ("a10g", Cuda(86)),
            ("RTX A6000", Cuda(86)),
            ("RTX 6000 Ada Generation", Cuda(89)),
            ("RTX PRO 6000 Blackwell", Cuda(120)),
            ("DGX Spark", Cuda(121)),
            ("7900xtx", Hip(0x1100)),
            ("AMD Radeon RX 6800 XT", Hip(0x1030)),
            ("RX 6800M", Hip(0x1031)),
            ("Radeon AI PRO R9700", Hip(0x1201)),
            ("AMD Radeon 780M Graphics", Hip(0x1103)),
            ("Intel(R) Arc(TM) B580 Graphics", Sycl(16)),
        ] {
            assert_eq!(name.parse(), Ok(architecture), "{name}");
        }
    }

    #[test]
    fn some_of_turings_cards_have_no_tensor_cores() {
        let without =
            ["NVIDIA GeForce GTX 1660 SUPER", "NVIDIA T1000 8GB", "Quadro T2000", "gtx1650"];
        let with = ["Tesla T4", "NVIDIA GeForce RTX 2060", "NVIDIA RTX A2000", "Quadro RTX 4000"];
        assert!(
            without.into_iter().all(lacks_tensor_cores)
                && !with.into_iter().any(lacks_tensor_cores)
        );
    }

    #[test]
    fn no_name_hides_another_and_none_is_guessed() {
        for &(architecture, names) in CARDS {
            assert!(names.split(' ').all(|name| find(name) == Some(architecture)), "{names}");
        }
        for name in ["rtx", "rtx4091", "3040", "a1000", "Quadro RTX 6000"] {
            assert!(name.parse::<Architecture>().is_err(), "{name}");
        }
    }
}
