//! How the command-line tool talks to a plugin.
//!
//! The plugin's registry offers one function through `get_proc_address`, or with no host as [`Hostless`]. It takes a [`Request`] and
//! answers with a `Result` whose error is text, both as JSON. This is private between a tool and a
//! plugin of one release, which the function's name ensures.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_char, c_int, c_void};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ggml_rs_core::Architecture;
use ggml_rs_dispatch::{Key, Policy, Source, Weights};
use ggml_rs_ops::Plan;
use ggml_rs_ops::matmul::Choice;
use serde::{Deserialize, Serialize};

use crate::Text;
use crate::case::Case;
use crate::profile::{Identity, Profile, Runner};

/// Set by `ggml-rs run`: to [`NAMED_DEVICES`] if it has set [`DEVICES`] too.
pub const RUN: &str = "GGML_RS_RUN";

/// See [`RUN`].
pub const NAMED_DEVICES: &str = "named";

/// Stands for `--device` in every program that uses llama.cpp's common options.
pub const DEVICES: &str = "LLAMA_ARG_DEVICE";

/// The name of the function.
pub const NAME: &str = concat!("ggml_rs_ask_", env!("CARGO_PKG_VERSION"));

/// The link beside a plugin to the stock backend that it loads for itself.
pub const COMPANION: &str = "stock.so";

/// The function. It calls `reply` once, with `context` and a C string that lasts for that call.
/// `subject` is null; or for [`Request::Force`] a live backend of this plugin, and for
/// [`Request::Rounds`] a live graph.
pub type Ask = unsafe extern "C" fn(
    subject: *mut c_void,
    request: *const c_char,
    reply: Reply,
    context: *mut c_void,
);

/// What `ggml_backend_init` returns in a process with no ggml that it can serve, such as the tool's own.
#[repr(C)]
pub struct Hostless {
    /// Where a registry has its version. No ggml accepts 0.
    pub api_version: c_int,
    /// The function.
    pub ask: Ask,
}

/// Receives an answer.
pub type Reply = unsafe extern "C" fn(context: *mut c_void, answer: *const c_char);

/// A question. A `device` is a name such as `RS-CUDA0`, and `rules` are as in `GGML_RS_FORCE`.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Request {
    /// Answered with a [`Machine`]. It alone needs no host.
    Machine,
    /// Answered with a [`Description`].
    Describe { device: String },
    /// Answered with the [`Nodes`] since a backend was last freed. Counting starts when first asked.
    Nodes { device: String },
    /// Answered with a [`Report`](crate::explain::Report).
    ExplainDevice { device: String, cases: Vec<Text<Case>> },
    /// The same for a typical card, which need not be present.
    ExplainArchitecture { architecture: Text<Architecture>, cases: Vec<Text<Case>> },
    /// Answered with an [`Offer`], whose default is what runs with `rules` and no profile.
    Offer { device: String, case: Text<Case>, rules: String },
    /// From now on the backend obeys these rules in place of the user's, and takes that alternative.
    Force { rules: String, alternative: Option<usize> },
    /// Answered with the [`Round`]s that between them run every kernel which could serve a graph.
    Rounds { device: String },
    /// From now on all of a device's backends obey these rules, and no model's. Answered with the
    /// [`Choices`] of the graphs that they have planned since the last such request.
    Trial { device: String, rules: String },
}

/// The families whose ops do much work, each with the kernels that could replace its default.
pub type Choices = BTreeMap<String, BTreeSet<String>>;

/// One way to compute a graph.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Round {
    /// What [`Request::Force`] must be told.
    pub alternative: Option<usize>,
    /// The names of the kernels that then run.
    pub kernels: BTreeSet<String>,
}

/// One plugin's view of the machine.
#[derive(Serialize, Deserialize)]
pub struct Machine {
    /// The plugin's version.
    pub version: String,
    /// What the names of ggml's own devices for the same cards start with.
    pub stock_name: Option<String>,
    /// The cards, or why there are none.
    pub cards: Result<Vec<CardFacts>, String>,
}

impl Machine {
    /// The setting that keeps the plugin from offering any card. Its message starts with its name.
    pub fn bad_setting(&self) -> Option<&str> {
        self.cards.as_ref().err().map(String::as_str).filter(|it| it.starts_with("GGML_RS_"))
    }
}

/// The nodes that a device has computed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Nodes {
    /// On our kernels.
    pub ours: u64,
    /// On the stock backend's.
    pub delegated: u64,
}

/// What is known of a card before it is used.
#[derive(Serialize, Deserialize)]
pub struct CardFacts {
    /// Its name in ggml.
    pub name: String,
    /// The product name.
    pub description: String,
    /// The code that runs on it.
    pub architecture: String,
    /// The driver or runtime and its version.
    pub driver: String,
    /// Whether it shares the host's memory.
    pub integrated: bool,
    /// Where its choices of kernel come from.
    pub tuning: Tuning,
    /// A case of each matmul that its profile or a shipped one has entries for.
    pub tuned: Vec<Text<Case>>,
    /// The models that its profile has, and whether each is left to stock.
    pub models: Vec<(Text<Weights>, bool)>,
    /// What the user should know about its profile, or about files beside that.
    pub advice: Vec<String>,
    /// Where its profile is, or would be. `None` if profiles are off.
    pub profile_path: Option<PathBuf>,
    /// What that must match.
    pub identity: Identity,
}

impl CardFacts {
    /// Whether the model with just these weights is left to stock. `None` if it was not tuned.
    pub fn leaves_to_stock(&self, weights: &Weights) -> Option<bool> {
        self.models.iter().find(|model| model.0.0 == *weights).map(|model| model.1)
    }

    /// Whether a profile has any entry for this matmul.
    pub fn is_tuned_for(&self, key: Key) -> bool {
        self.tuned.iter().any(|case| matches!(case.0, Case::Matmul(it) if it.key == key))
    }
}

/// Where a card's choices of kernel come from.
#[derive(Serialize, Deserialize)]
pub enum Tuning {
    /// The defaults, which were measured on such a card.
    Measured,
    /// The profile in this file.
    Profile(PathBuf),
    /// The defaults, which are guesses for this card.
    Unmeasured,
    /// The defaults, because its profile cannot be used for this reason.
    BadProfile(String),
}

/// A card, as the plugin sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// What its profile must match.
    pub identity: Identity,
    /// Where that is, or would be. `None` if profiles are off.
    pub path: Option<PathBuf>,
    /// The profile, if it is in use.
    pub profile: Option<Text<Profile>>,
    /// The device that nodes are delegated to.
    pub stock: Option<String>,
}

/// What could compute a matmul.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    /// The kernel to beat.
    pub default: Text<Choice>,
    /// Whether that is what an entry with no kernel of its own means.
    pub is_built_in: bool,
    /// Who computes it by default, beside a stock backend.
    pub runner: Text<Runner>,
    /// The kernels worth timing. None of them spills.
    pub candidates: Vec<Text<Choice>>,
    /// What the default and each of those launch.
    launches: Vec<(Text<Choice>, Vec<String>)>,
}

impl Offer {
    /// The offer for `case` on a card whose defaults are `policy`.
    ///
    /// # Errors
    /// If the case is no matmul, or is refused.
    pub fn new(case: Case, policy: &Policy) -> Result<Self> {
        let op = case.op();
        let decision = policy.decide(&*op).context("refused")?;
        let default = decision.plan.choice.context("only matmuls have a choice of kernel")?;
        let candidates = op.candidates(&policy.caps);
        Ok(Self {
            default: Text(default),
            is_built_in: match decision.source {
                Source::BuiltIn => true,
                Source::Entry(_, entry) => entry.choice.is_none(),
                Source::Rule(_) => false,
            },
            runner: Text(Runner(decision.plan.standing)),
            candidates: candidates.iter().filter_map(|it| it.choice.map(Text)).collect(),
            launches: candidates.iter().chain([&decision.plan]).filter_map(launches).collect(),
        })
    }

    /// The same less the choices that launch one of these kernels.
    ///
    /// # Errors
    /// If that leaves none.
    pub fn without(mut self, kernels: &BTreeSet<String>) -> Result<Self> {
        let is_barred = |choice: &Text<Choice>| {
            let mut own = self.launches.iter().filter(|it| it.0.0 == choice.0).flat_map(|it| &it.1);
            own.any(|kernel| kernels.contains(kernel))
        };
        self.candidates.retain(|choice| !is_barred(choice));
        if is_barred(&self.default) {
            let other = self
                .candidates
                .first()
                .context("all of its kernels have failed `ggml-rs check`")?;
            (self.default, self.is_built_in) = (Text(other.0), false);
        }
        Ok(self)
    }
}

fn launches(plan: &Plan) -> Option<(Text<Choice>, Vec<String>)> {
    Some((Text(plan.choice?), plan.kernels().iter().map(ToString::to_string).collect()))
}
