//! Every architecture that kernels can be built for. A new card of a known family is one row.
//!
//! NVIDIA's features are those that ptxas accepts for each target, and its sizes those of the
//! toolkit's `cuda_occupancy.h`. AMD's features are clang's for each target, and its sizes those of
//! ROCm's "GPU specifications".

use super::Architecture::{self, Cuda, Hip, Sycl};
use super::Feature::*;
use super::Support::{self, Default, OnRequest, Released, Tested};
use super::{MatrixUnit, SharedMemory, Spec};

/// In rising order, each with the card whose SMs it counts.
#[rustfmt::skip]
pub(super) const TABLE: &[Spec] = &[
    TURING.row(Cuda(75), Tested).sms(40).ptx(),                   // T4
    AMPERE_100.row(Cuda(80), Released).sms(108),                  // A100
    AMPERE.row(Cuda(86), Released).sms(82).ptx(),                 // RTX 3090
    AMPERE_100.row(Cuda(87), OnRequest).sms(16).integrated(),     // Jetson AGX Orin
    AMPERE.row(Cuda(88), OnRequest),
    AMPERE.row(Cuda(89), Tested).sms(128).ptx().code_of(Cuda(86)), // RTX 4090
    HOPPER.row(Cuda(90), Default).sms(132).measured(),            // H100 SXM
    BLACKWELL_100.row(Cuda(100), Released).sms(148),              // B200
    BLACKWELL_100.row(Cuda(103), OnRequest).sms(148),             // B300
    BLACKWELL_100.row(Cuda(110), OnRequest).sms(20).integrated(), // Jetson AGX Thor
    BLACKWELL.row(Cuda(120), Released).sms(170).ptx(),            // RTX 5090
    BLACKWELL.row(Cuda(121), OnRequest).sms(48).integrated(),     // DGX Spark
    GCN5.row(Hip(0x906), Tested).sms(60),                         // Radeon VII
    CDNA1.row(Hip(0x908), Released).sms(120),                     // MI100
    CDNA2.row(Hip(0x90a), Tested).sms(104),                       // MI210
    CDNA3.row(Hip(0x942), Released).sms(304),                     // MI300X
    CDNA4.row(Hip(0x950), Released).sms(256),                     // MI355X
    RDNA2.row(Hip(0x1030), Tested),
    RDNA2.row(Hip(0x1031), Released),
    RDNA2.row(Hip(0x1032), Released),
    RDNA2.row(Hip(0x1033), Released).integrated(),
    RDNA2.row(Hip(0x1034), Released),
    RDNA2.row(Hip(0x1035), Released).integrated(),
    RDNA2.row(Hip(0x1036), Released).integrated(),
    RDNA3_LARGE.row(Hip(0x1100), Released).sms(48),               // RX 7900 XTX
    RDNA3_LARGE.row(Hip(0x1101), Released),
    RDNA3.row(Hip(0x1102), Released),
    RDNA3.row(Hip(0x1103), Default).sms(6).integrated(),          // Radeon 780M
    RDNA3.row(Hip(0x1150), Released).sms(8).integrated(),         // Radeon 890M
    RDNA3_LARGE.row(Hip(0x1151), Released).sms(20).integrated(),  // Radeon 8060S
    RDNA3.row(Hip(0x1152), Released).integrated(),
    RDNA3.row(Hip(0x1153), OnRequest).integrated(),
    RDNA4.row(Hip(0x1200), Released),
    RDNA4.row(Hip(0x1201), Tested).sms(32),                       // RX 9070 XT
    XE_16.row(Sycl(16), Default).sms(32),                         // Arc A770
    XE_32.row(Sycl(32), Tested).sms(32),
];

/// What any GPU can be taken to have.
pub(super) const BASELINE: Spec = Spec {
    architecture: Cuda(0),
    support: Support::None,
    is_measured: false,
    is_integrated: false,
    ships_ptx: false,
    code_of: None,
    typical_sms: 32,
    warp_size: 32,
    max_threads: 1024,
    sm_registers: 64,
    shared: SharedMemory { block_kib: 64, sm_kib: 64, reserved_kib: 0 },
    matrix: MatrixUnit::None,
    features: &[],
};

/// NVIDIA's driver keeps 1 KiB of an SM's shared memory for each block.
const fn less_reserve(sm_kib: u32) -> SharedMemory {
    SharedMemory { block_kib: sm_kib - 1, sm_kib, reserved_kib: 1 }
}

const TURING: Spec = Spec {
    // Its driver keeps nothing, so here the reserve is only a margin.
    shared: SharedMemory { block_kib: 64, sm_kib: 64, reserved_kib: 1 },
    matrix: MatrixUnit::MmaTuring,
    features: &[MixedSignDot],
    ..BASELINE
};
/// Ada too.
const AMPERE: Spec = Spec {
    shared: less_reserve(100),
    matrix: MatrixUnit::MmaAmpere,
    features: &[MixedSignDot, AsyncCopy],
    ..BASELINE
};
const AMPERE_100: Spec = Spec { shared: less_reserve(164), ..AMPERE };
const HOPPER: Spec = Spec {
    shared: less_reserve(228),
    features: &[MixedSignDot, AsyncCopy, Tma, Clusters, Pdl, Wgmma],
    ..AMPERE
};
const BLACKWELL: Spec = Spec { features: &[MixedSignDot, AsyncCopy, Tma, Clusters, Pdl], ..AMPERE };
const BLACKWELL_100: Spec = Spec {
    shared: less_reserve(228),
    features: &[MixedSignDot, AsyncCopy, Tma, Clusters, Pdl, TensorMemory],
    ..AMPERE
};

/// A block of 1024 would leave each thread only 64 registers.
const GCN5: Spec = Spec { warp_size: 64, max_threads: 512, ..BASELINE };
const CDNA1: Spec = Spec { warp_size: 64, matrix: MatrixUnit::MfmaCdna1, ..BASELINE };
const CDNA2: Spec = Spec { matrix: MatrixUnit::MfmaCdna2, sm_registers: 128, ..CDNA1 };
const CDNA3: Spec = Spec { matrix: MatrixUnit::MfmaCdna3, ..CDNA2 };
const CDNA4: Spec =
    Spec { shared: SharedMemory { block_kib: 160, sm_kib: 160, reserved_kib: 0 }, ..CDNA3 };
const RDNA2: Spec = Spec {
    shared: SharedMemory { block_kib: 64, sm_kib: 128, reserved_kib: 0 },
    sm_registers: 128,
    ..BASELINE
};
/// RDNA 3.5 too.
const RDNA3: Spec = Spec { matrix: MatrixUnit::WmmaRdna3, features: &[MixedSignDot], ..RDNA2 };
const RDNA3_LARGE: Spec =
    Spec { features: &[MixedSignDot, LargeRegisterFile], sm_registers: 192, ..RDNA3 };
const RDNA4: Spec = Spec { matrix: MatrixUnit::WmmaRdna4, sm_registers: 192, ..RDNA3 };

/// All of Intel's GPUs run the same code, so these count on no more shared memory than a block's.
/// A device's largest work-group is only for kernels with 128 registers. The driver may give a
/// kernel 256, as it does on Xe3, and an Xe core then holds only 32 threads of 16 lanes.
const XE_32: Spec = Spec { max_threads: 512, features: &[MixedSignDot], ..BASELINE };
const XE_16: Spec = Spec { warp_size: 16, matrix: MatrixUnit::Xmx, ..XE_32 };

impl Spec {
    const fn row(self, architecture: Architecture, support: Support) -> Self {
        Self { architecture, support, ..self }
    }

    const fn sms(self, typical_sms: u32) -> Self {
        Self { typical_sms, ..self }
    }

    const fn integrated(self) -> Self {
        Self { is_integrated: true, ..self }
    }

    const fn ptx(self) -> Self {
        Self { ships_ptx: true, ..self }
    }

    const fn code_of(self, earlier: Architecture) -> Self {
        Self { code_of: Some(earlier), ..self }
    }

    const fn measured(self) -> Self {
        Self { is_measured: true, ..self }
    }
}
