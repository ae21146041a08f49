//! Which of the runtime's devices are offered, and with what limits.

use std::ffi::c_char;

use ggml_rs_core::Caps;
use ggml_rs_kernels_common::{DeviceInfo, Target};

use crate::contract::SHARED_ALIGNMENT;
use crate::settings::Settings;
use crate::sys::{RsFacts, RsKind};

/// Local memory that plans may not count on: the alignment, and the compiler's pointer to the rest.
const RESERVED_LOCAL_BYTES: u32 = 2 * SHARED_ALIGNMENT;

/// The same on every machine, so that plans are, and so few that small cases fill the device.
const CPU_SMS: u32 = 4;

/// The indices of the devices to offer.
///
/// Each backend of the runtime shows every card, so OpenCL's serve only those that Level Zero lacks.
pub(crate) fn choose(all: &[RsFacts], settings: &Settings) -> Vec<usize> {
    let of_kind = |kind| (0..all.len()).filter(move |&index| all[index].kind == kind);
    let mut chosen: Vec<usize> = Vec::new();
    if settings.wants_cpu {
        chosen.extend(of_kind(RsKind::RS_CPU).take(1));
    } else {
        for index in of_kind(RsKind::RS_LEVEL_ZERO_GPU).chain(of_kind(RsKind::RS_OPENCL_GPU)) {
            if !chosen.iter().any(|&other| may_be_one_card(&all[other], &all[index])) {
                chosen.push(index);
            }
        }
    }
    chosen
}

fn may_be_one_card(a: &RsFacts, b: &RsFacts) -> bool {
    let addresses = pci_address(a).zip(pci_address(b));
    a.kind != b.kind && addresses.is_none_or(|(a, b)| a == b)
}

/// What to tell the user if [`choose`] finds nothing.
pub(crate) fn why_none(all: &[RsFacts], settings: &Settings) -> String {
    let has_cpu = all.iter().any(|facts| facts.kind == RsKind::RS_CPU);
    let (wanted, remedy) = if settings.wants_cpu {
        ("CPU device", "install Intel's OpenCL CPU runtime (conda-forge's intel-opencl-rt)")
    } else {
        (
            "Intel GPU",
            "install Intel's GPU driver (on Ubuntu, libze-intel-gpu1 and libze1) and check that \
             you may open /dev/dri/renderD*",
        )
    };
    let other_way = if has_cpu { ", or set GGML_RS_SYCL_DEVICE=cpu to run on the CPU" } else { "" };
    format!("the SYCL runtime sees no {wanted} (check ONEAPI_DEVICE_SELECTOR); {remedy}{other_way}")
}

/// The code that a device is to run, or why it cannot be used.
pub(crate) fn target<'a>(
    facts: &RsFacts,
    settings: &Settings,
    built: &'a [Target],
) -> Result<&'a Target, String> {
    let name = text(&facts.name);
    if facts.has_device_memory == 0 || facts.has_half == 0 {
        return Err(format!("{name} lacks unified shared memory or FP16; update its driver"));
    }
    // The narrowest comes first, which leaves each lane the most registers.
    let suits = |size| {
        facts.sub_group_sizes & size != 0 && settings.sub_group.is_none_or(|asked| asked == size)
    };
    built.iter().find(|target| suits(target.architecture.warp_size())).ok_or_else(|| {
        let asked = settings.sub_group.map_or(String::new(), |size| format!(" of {size}"));
        format!(
            "{name} runs no sub-groups{asked} that this build has code for: {} (see \
             GGML_RS_SYCL_ARCHS)",
            Target::names(built)
        )
    })
}

pub(crate) fn describe(facts: &RsFacts, target: &Target) -> DeviceInfo {
    let arc = Caps::typical(target.architecture);
    let mut caps = Caps {
        sms: facts.sms,
        max_threads: facts.max_work_group.min(arc.max_threads),
        shared_bytes: facts.local_bytes,
        has_matrix_unit: has_xmx(facts),
        ..arc
    };
    let mut description = text(&facts.name);
    if facts.kind == RsKind::RS_CPU {
        // Its own limits are far above any GPU's, and would let a test pass that should not.
        caps.sms = CPU_SMS;
        caps.shared_bytes = caps.shared_bytes.min(arc.shared_bytes);
        description += " (the CPU)";
    }
    caps.shared_bytes = caps.shared_bytes.saturating_sub(RESERVED_LOCAL_BYTES);
    let backend = if facts.kind == RsKind::RS_LEVEL_ZERO_GPU { "Level Zero" } else { "OpenCL" };
    DeviceInfo {
        description,
        driver: format!("{backend} {}", text(&facts.driver)),
        pci_address: pci_address(facts),
        integrated: facts.shares_host_memory != 0,
        caps,
    }
}

/// Alchemist's matrix engines work in sub-groups of 8 only, which no kernel is built for. The CPU
/// emulates them.
fn has_xmx(facts: &RsFacts) -> bool {
    let narrowest = 1 << facts.sub_group_sizes.trailing_zeros();
    facts.kind == RsKind::RS_CPU || facts.has_matrix_engines != 0 && narrowest == 16
}

fn pci_address(facts: &RsFacts) -> Option<String> {
    Some(text(&facts.pci_address).to_lowercase()).filter(|address| !address.is_empty())
}

fn text(field: &[c_char]) -> String {
    let bytes: Vec<u8> = field.iter().map(|&c| c.cast_unsigned()).take_while(|&b| b != 0).collect();
    String::from_utf8_lossy(&bytes).trim().into()
}

#[cfg(test)]
mod tests {
    use ggml_rs_core::Architecture::Sycl;

    use super::*;

    const CPU: Settings = Settings { wants_cpu: true, sub_group: None, runtime: None };
    const BUILT: [Target; 2] = [
        Target { architecture: Sycl(16), spilling: &[], images: &[] },
        Target { architecture: Sycl(32), spilling: &[], images: &[] },
    ];

    fn device(kind: RsKind, address: &str) -> RsFacts {
        let mut facts = RsFacts {
            kind,
            sub_group_sizes: 16 | 32,
            max_work_group: 8192,
            local_bytes: 256 << 10,
            has_device_memory: 1,
            has_half: 1,
            ..RsFacts::default()
        };
        facts.pci_address.iter_mut().zip(address.bytes()).for_each(|(c, b)| *c = b.cast_signed());
        facts
    }

    #[test]
    fn each_card_is_offered_once_and_by_level_zero_if_possible() {
        let all = [
            device(RsKind::RS_CPU, ""),
            device(RsKind::RS_OPENCL_GPU, "0000:0A:00.0"),
            device(RsKind::RS_OPENCL_GPU, "0000:00:02.0"),
            device(RsKind::RS_OPENCL_GPU, ""),
            device(RsKind::RS_OTHER, "0000:01:00.0"),
            device(RsKind::RS_LEVEL_ZERO_GPU, "0000:0a:00.0"),
            device(RsKind::RS_LEVEL_ZERO_GPU, "0000:0b:00.0"),
        ];
        assert_eq!(choose(&all, &Settings::default()), [5, 6, 2]);
        assert_eq!(choose(&all[..5], &Settings::default()), [1, 2, 3]);
        assert_eq!(choose(&all, &CPU), [0]);
    }

    #[test]
    fn the_cpu_is_suggested_but_not_offered_unasked() {
        let all = [device(RsKind::RS_CPU, "")];
        assert_eq!(choose(&all, &Settings::default()), []);
        let refusal = why_none(&all, &Settings::default());
        assert!(refusal.contains("no Intel GPU") && refusal.contains("DEVICE=cpu"), "{refusal}");
        let refusal = why_none(&[], &CPU);
        assert!(refusal.contains("intel-opencl-rt") && !refusal.contains("=cpu"), "{refusal}");
    }

    #[test]
    fn sub_groups_are_the_narrowest_unless_asked_for() {
        let size = |sub_group_sizes, sub_group, built| {
            let facts = RsFacts { sub_group_sizes, ..device(RsKind::RS_OPENCL_GPU, "") };
            target(&facts, &Settings { sub_group, ..CPU }, built).map(|it| it.architecture)
        };
        assert_eq!(size(8 | 16 | 32, None, &BUILT), Ok(Sycl(16)));
        assert_eq!(size(32, None, &BUILT), Ok(Sycl(32)));
        assert_eq!(size(16 | 32, Some(32), &BUILT), Ok(Sycl(32)));
        assert!(size(16 | 32, Some(32), &BUILT[..1]).unwrap_err().contains("code for: sycl16"));
    }

    #[test]
    fn xmx_needs_matrix_engines_that_are_16_wide() {
        let gpu = device(RsKind::RS_LEVEL_ZERO_GPU, "");
        let has = |has_matrix_engines, sub_group_sizes| {
            has_xmx(&RsFacts { has_matrix_engines, sub_group_sizes, ..gpu })
        };
        assert_eq!([has(1, 16 | 32), has(1, 8 | 16 | 32), has(0, 16 | 32)], [true, false, false]);
    }

    #[test]
    fn work_groups_fit_any_kernel_and_the_cpu_has_the_limits_of_an_arc() {
        let limits = |kind| {
            let caps = describe(&device(kind, ""), &BUILT[0]).caps;
            (caps.max_threads, caps.shared_bytes + RESERVED_LOCAL_BYTES)
        };
        assert_eq!(limits(RsKind::RS_LEVEL_ZERO_GPU), (512, 256 << 10));
        assert_eq!(limits(RsKind::RS_CPU), (512, 64 << 10));
    }
}
