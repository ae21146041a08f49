//! How an op will be computed, in one shape for all families.

use std::fmt::{self, Debug};
use std::rc::Rc;

use bytemuck::NoUninit;
use ggml_rs_core::{Evidence, Geometry, Kernel, Reason, Standing};
use ggml_rs_kernels_common::Command;

use crate::matmul::Choice;

type Lower = dyn Fn(u64, &mut Vec<Command>);

/// The kernels for one op on one card.
#[derive(Clone)]
pub struct Plan {
    /// The kernels in order, each with its largest launch.
    pub launches: Vec<(Kernel, Geometry)>,
    /// Bytes of device memory that they need while they run, at most `SCRATCH_LIMIT`.
    pub scratch_bytes: u64,
    /// Who should run the op when the stock backend could too.
    pub standing: Standing,
    /// Why they should.
    pub reason: Reason,
    /// Where the choice of kernels comes from, if there is a choice.
    pub evidence: Option<Evidence>,
    /// That choice, if profiles and rules can make it.
    pub choice: Option<Choice>,
    /// Whether graphs that hold this op keep the card so busy that the host's launches are hidden.
    /// Recording one costs a third of a run and then saves 3% (8B model, H100), and a prompt's
    /// graphs seldom come twice.
    pub hides_launches: bool,
    pub(crate) lower: Rc<Lower>,
}

impl Plan {
    /// The plan of a small op, which needs no scratch memory and is ours.
    pub(crate) fn new(
        launches: Vec<(Kernel, Geometry)>,
        lower: impl Fn(u64, &mut Vec<Command>) + 'static,
    ) -> Self {
        Self {
            launches,
            scratch_bytes: 0,
            standing: Standing::Preferred,
            reason: Reason::Minor,
            evidence: None,
            choice: None,
            hides_launches: false,
            lower: Rc::new(lower),
        }
    }

    /// The plan of one such launch.
    pub(crate) fn single(kernel: Kernel, geometry: Geometry, arguments: &impl NoUninit) -> Self {
        let arguments = *arguments;
        Self::new(vec![(kernel.clone(), geometry)], move |_, commands| {
            commands.push(Command::launch(&kernel, geometry, &arguments));
        })
    }

    /// The same plan for an op that does much work, and that nobody has timed against stock's.
    pub(crate) fn unmeasured(self) -> Self {
        let evidence = Some(Evidence::Guessed);
        Self { standing: Standing::Fallback, reason: Reason::Unmeasured, evidence, ..self }
    }

    /// Its kernels in order.
    pub fn kernels(&self) -> Vec<Kernel> {
        self.launches.iter().map(|(kernel, _)| kernel.clone()).collect()
    }

    /// The kernel by which rules know it: that with the largest block, which others only serve.
    pub fn main_function(&self) -> Option<&'static str> {
        let main = self.launches.iter().max_by_key(|(_, it)| (it.shared_bytes, it.threads));
        main.map(|(kernel, _)| kernel.function)
    }

    /// Appends the commands that compute the op. `scratch` is the 256-byte-aligned address of
    /// [`scratch_bytes`](Self::scratch_bytes) bytes, with any content, that no other stream uses.
    /// Unless that is none, `COUNTER_BYTES` of zeros lie before it, which the op leaves as they are.
    pub fn lower(&self, scratch: u64, commands: &mut Vec<Command>) {
        (self.lower)(scratch, commands);
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let launches = self.launches.iter().map(|(kernel, size)| format!("{kernel}: {size}"));
        f.write_str(&Vec::from_iter(launches).join("; "))?;
        self.choice.map_or(Ok(()), |choice| write!(f, " with {choice}"))?;
        self.evidence.map_or(Ok(()), |evidence| write!(f, " ({evidence})"))
    }
}

impl Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
