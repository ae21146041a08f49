//! The cards under test.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fmt};

use anyhow::Result;
use ggml_rs_core::Architecture;

use crate::given_path;

/// One for each family of kernels.
fn simulated() -> Vec<Architecture> {
    ["cuda", "hip"].map(Architecture::tested).concat()
}

/// What a plugin finds when it looks for a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Card {
    /// The CPU, standing in for this architecture.
    Simulated(Architecture),
    /// Whatever the machine has of this vendor's.
    Real(&'static str),
}

impl Card {
    /// Every card in this run: the real GPU of the vendor in `GGML_RS_TEST_GPU`, else the simulated
    /// ones in `GGML_RS_TEST_CARDS`, else one of each family.
    ///
    /// # Panics
    /// If either variable has another value.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Card>> = LazyLock::new(|| {
            let setting = |name| env::var(name).unwrap_or_default().trim().to_lowercase();
            let vendor = match setting("GGML_RS_TEST_GPU").as_str() {
                "" => None,
                "cuda" => Some("cuda"),
                "hip" => Some("hip"),
                "sycl" => Some("sycl"),
                other => panic!("GGML_RS_TEST_GPU is `{other}`, but must be cuda, hip or sycl"),
            };
            let chosen = Architecture::parse_list(&setting("GGML_RS_TEST_CARDS"))
                .unwrap_or_else(|error| panic!("GGML_RS_TEST_CARDS: {error}"));
            let simulated = if chosen.is_empty() { simulated() } else { chosen };
            match vendor {
                Some(vendor) => vec![Card::Real(vendor)],
                None => simulated.into_iter().map(Card::Simulated).collect(),
            }
        });
        &ALL
    }

    /// The SYCL cards in this run. By default they are not among [`all`](Self::all), as the CPU
    /// device takes seconds to compile each kernel, in every process that uses it.
    pub fn sycl() -> Vec<Self> {
        if Self::all().iter().copied().eq(simulated().into_iter().map(Self::Simulated)) {
            return Architecture::tested("sycl").into_iter().map(Self::Simulated).collect();
        }
        Self::all().iter().copied().filter(|card| card.vendor() == "sycl").collect()
    }

    /// The first of each vendor's.
    pub fn of_each_vendor() -> &'static [Self] {
        let groups = Self::all().chunk_by(|a, b| a.vendor() == b.vendor());
        groups.map(|cards| cards[0]).collect::<Vec<_>>().leak()
    }

    /// Those that have a [new warp](Self::has_new_warp), and SYCL's first.
    pub fn of_each_warp() -> &'static [Self] {
        let mut cards: Vec<_> =
            Self::all().iter().copied().filter(|it| it.has_new_warp()).collect();
        cards.extend(Self::sycl().first().filter(|card| !cards.contains(card)));
        cards.leak()
    }

    /// Whether it is the first of its vendor's with its warp size. The others add nothing to a
    /// test of kernels that multiply nothing.
    pub fn has_new_warp(self) -> bool {
        let kind = |card: Self| match card {
            Self::Simulated(architecture) => (card.vendor(), architecture.warp_size()),
            Self::Real(vendor) => (vendor, 0),
        };
        Self::all().iter().find(|&&card| kind(card) == kind(self)) == Some(&self)
    }

    /// The card for tests that need only one.
    pub fn main() -> Self {
        Self::all()[0]
    }

    /// Whose plugin serves it.
    pub fn vendor(self) -> &'static str {
        match self {
            Self::Simulated(architecture) => architecture.vendor(),
            Self::Real(vendor) => vendor,
        }
    }

    /// Its name in ggml.
    pub fn device(self) -> String {
        format!("RS-{}0", self.vendor().to_uppercase())
    }

    /// The plugin that serves it. All vendors' lie in one folder.
    ///
    /// # Errors
    /// If xtask has not named that folder.
    pub fn plugin(self) -> Result<PathBuf> {
        let name = format!("libggml-rs-{}.so", self.vendor());
        Ok(given_path("GGML_RS_TEST_PLUGIN")?.with_file_name(name))
    }

    /// Makes it the only card that a program finds.
    ///
    /// # Errors
    /// If xtask has not named the simulator's folder.
    pub fn prepare(self, command: &mut Command) -> Result<()> {
        let Self::Simulated(architecture) = self else { return Ok(()) };
        command.env("GGML_RS_TEST_CARDS", architecture.to_string());
        if let Architecture::Sycl(sub_group) = architecture {
            // The real runtime has a CPU device, so there is nothing to simulate.
            command.env("GGML_RS_SYCL_RUNTIME", given_path("GGML_RS_TEST_SYCL_RUNTIME")?);
            command.env("GGML_RS_SYCL_DEVICE", "cpu").env_remove("ONEAPI_DEVICE_SELECTOR");
            command.env("GGML_RS_SYCL_SUB_GROUP", sub_group.to_string());
            return Ok(());
        }
        let inherited = env::var_os("LD_LIBRARY_PATH");
        let folders = [given_path("GGML_RS_TEST_SIMULATOR")?]
            .into_iter()
            .chain(inherited.iter().flat_map(env::split_paths));
        command.env("LD_LIBRARY_PATH", env::join_paths(folders)?);
        command.env("GGML_RS_SIMULATOR_ARCH", architecture.to_string());
        command.env_remove("CUDA_VISIBLE_DEVICES");
        Ok(())
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simulated(architecture) => architecture.fmt(f),
            Self::Real(vendor) => f.write_str(vendor),
        }
    }
}
