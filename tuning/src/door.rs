//! How the command-line tool talks to a plugin that a ggml host has loaded.
//!
//! The plugin's registry offers one function through `get_proc_address`. It takes a [`Request`] and
//! answers with a `Result` whose error is text, both as JSON. This is private between a tool and a
//! plugin of one release, which the function's name ensures.

use std::ffi::{c_char, c_void};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ggml_rs_dispatch::mul_mat::{Choice, candidates};
use ggml_rs_dispatch::policy::{Policy, Source};
use ggml_rs_dispatch::{Architecture, Op};
use serde::{Deserialize, Serialize};

use crate::Text;
use crate::case::Case;
use crate::profile::{Identity, Profile, Runner};

/// The name of the function.
pub const NAME: &str = concat!("ggml_rs_ask_", env!("CARGO_PKG_VERSION"));

/// The function. It calls `reply` once, with `context` and a C string that lasts for that call.
/// `backend` is null, or for [`Request::Force`] a live backend of this plugin.
pub type Ask = unsafe extern "C" fn(
    backend: *mut c_void,
    request: *const c_char,
    reply: Reply,
    context: *mut c_void,
);

/// Receives an answer.
pub type Reply = unsafe extern "C" fn(context: *mut c_void, answer: *const c_char);

/// A question. A `device` is a name such as `RS-CUDA0`, and `rules` are as in `GGML_RS_FORCE`.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Request {
    /// Answered with a [`Description`].
    Describe { device: String },
    /// Answered with a [`Report`](crate::explain::Report).
    ExplainDevice { device: String, cases: Vec<Text<Case>> },
    /// The same for a typical card, which need not be present.
    ExplainArchitecture { architecture: Text<Architecture>, cases: Vec<Text<Case>> },
    /// Answered with an [`Offer`], whose default is what runs with `rules` and no profile.
    Offer { device: String, case: Text<Case>, rules: String },
    /// From now on the backend obeys these rules in place of the user's.
    Force { rules: String },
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

/// What could compute a product.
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
}

impl Offer {
    /// The offer for `case` on a card whose defaults are `policy`.
    ///
    /// # Errors
    /// If the case is no product, or is refused.
    pub fn new(case: Case, policy: &Policy) -> Result<Self> {
        let op = case.op();
        let decision = policy.decide(&op).context("refused")?;
        let (Op::MulMat(product), Some(plan)) = (&op, decision.product()) else {
            anyhow::bail!("only products have candidates");
        };
        Ok(Self {
            default: Text(plan.choice),
            is_built_in: match decision.source {
                Source::BuiltIn => true,
                Source::Entry(_, entry) => entry.choice.is_none(),
                Source::Rule(_) => false,
            },
            runner: Text(Runner(plan.standing)),
            candidates: candidates(product, &policy.caps).iter().map(|p| Text(p.choice)).collect(),
        })
    }
}
