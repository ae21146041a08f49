//! The defaults, with what was measured on a card and what its user asks for laid over them.
//!
//! A product is decided by the first [`Rules`] that applies to it, else by the first [`Table`] with
//! an entry for it, else by [`plan`].

mod key;
mod rules;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use self::key::{Key, Matrix, ProductOp, Routing, Tokens};
pub use self::rules::Rules;
use self::rules::{Action, Rule};
pub use self::table::{Entry, Table};
use crate::mul_mat::{self, Choice, MulMatPlan, PartialChoice, projections};
use crate::{
    Caps, Evidence, Format, MulMat, Op, Plan, Precision, Projections, Refusal, Standing, plan,
};

/// The refusal of a product for which a strict rule demands a kernel that cannot compute it.
pub const CANNOT_OBEY: Refusal = Refusal::Unsupported("the forced kernel cannot compute it");

/// Everything that decides how one device computes.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The device.
    pub caps: Caps,
    /// Measurements, the most trusted first.
    pub tables: Vec<Arc<Table>>,
    /// Overrides.
    pub rules: Rules,
}

/// A plan, and how it came about.
#[derive(Clone, Debug)]
pub struct Decision<'a> {
    /// The plan.
    pub plan: Plan,
    /// What chose it.
    pub source: Source<'a>,
    /// Why it has its [`Standing`].
    pub reason: Reason,
    /// The first rule that was passed over because its kernel cannot compute the op.
    pub unmet: Option<&'a str>,
}

/// What chose a plan.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// The rules in this crate.
    BuiltIn,
    /// An entry of a table.
    Entry(&'a Table, &'a Entry),
    /// An override, as it was written.
    Rule(&'a str),
}

/// Why an op goes to our kernel or to the stock backend, when both could compute it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reason {
    Faster,
    NotFaster,
    Unmeasured,
    Forced,
    Repeatable,
    Minor,
}

impl Reason {
    /// In a few words.
    pub const fn text(self) -> &'static str {
        match self {
            Self::Faster => "measured faster than stock",
            Self::NotFaster => "measured no faster than stock",
            Self::Unmeasured => "not measured against stock",
            Self::Forced => "forced",
            Self::Repeatable => "stock's choice among ties varies",
            Self::Minor => "stock preferred",
        }
    }

    fn of(plan: &Plan) -> Self {
        match plan {
            Plan::Attention(plan) if plan.evidence == Evidence::Measured => {
                Self::timed(plan.standing)
            }
            Plan::Attention(_) => Self::Unmeasured,
            Plan::TopK(_) => Self::Repeatable,
            Plan::Projections(_) | Plan::Rows(_) | Plan::Sort(_) => Self::Minor,
            Plan::MulMat(plan) if plan.evidence == Evidence::Measured => Self::timed(plan.standing),
            Plan::MulMat(_) => Self::Unmeasured,
        }
    }

    fn timed(standing: Standing) -> Self {
        if standing == Standing::Preferred { Self::Faster } else { Self::NotFaster }
    }
}

impl Policy {
    /// The built-in defaults alone.
    pub fn new(caps: Caps) -> Self {
        Self { caps, tables: Vec::new(), rules: Rules::default() }
    }

    /// As [`plan`], but obeying the tables and the rules. Fused or not, every op comes through here.
    ///
    /// # Errors
    /// Also if a [strict](Rules::strict) rule demands a kernel that cannot compute the op.
    pub fn decide(&self, op: &Op) -> Result<Decision<'_>, Refusal> {
        let plan = match op {
            Op::Projections(op) => self.plan_projections(op)?,
            _ => plan(op, &self.caps)?,
        };
        let default =
            Decision { reason: Reason::of(&plan), plan, source: Source::BuiltIn, unmet: None };
        let Op::MulMat(op) = op else { return Ok(default) };
        let usual = self.tuned(op, &default).unwrap_or(default);
        let (key, tokens) = Key::of(op);
        let mut unmet = None;
        for rule in self.rules.list.iter().filter(|rule| rule.scope.contains(&key, tokens)) {
            match usual.product().and_then(|plan| self.forced(op, rule, plan)) {
                Some(Ok(decision)) => return Ok(Decision { unmet, ..decision }),
                Some(Err(refusal)) if self.rules.are_strict => return Err(refusal),
                Some(Err(_)) => unmet = unmet.or(Some(&*rule.text)),
                None => {}
            }
        }
        Ok(Decision { unmet, ..usual })
    }

    /// The kernels that can compute `op` and their parameters' values, as in
    /// `matvec warps=2|4 stages=2; tiled`. Not every combination need work.
    pub fn valid_choices(&self, op: &MulMat) -> String {
        let mut choices: Vec<_> =
            mul_mat::candidates(op, &self.caps).iter().map(|p| p.choice).collect();
        choices.sort_by_key(Choice::name);
        let describe = |alike: &[Choice]| {
            let parameters =
                alike[0].parameters().into_iter().enumerate().map(|(index, (name, _))| {
                    let values: BTreeSet<_> =
                        alike.iter().map(|it| it.parameters()[index].1).collect();
                    format!(
                        " {name}={}",
                        Vec::from_iter(values.iter().map(u32::to_string)).join("|")
                    )
                });
            alike[0].name() + &parameters.collect::<String>()
        };
        Vec::from_iter(choices.chunk_by(|a, b| a.name() == b.name()).map(describe)).join("; ")
    }

    /// Whether anything that it decides rests on timings of such a card.
    pub fn is_measured(&self) -> bool {
        !self.tables.is_empty() || self.caps.is_measured()
    }

    /// Whether `op` is of a kind that can be tuned, yet no table has timed its weights against stock,
    /// with or without a gate and for any number of tokens.
    pub fn awaits_tuning(&self, op: &MulMat) -> bool {
        let keys = [false, true].map(|gated| Key { gated, ..Key::of(op).0 });
        let mut entries =
            self.tables.iter().flat_map(|table| keys.iter().flat_map(|k| table.of(k)));
        is_as_timed(op) && entries.all(|entry| entry.standing.is_none())
    }

    fn plan_projections(&self, op: &Projections) -> Result<Plan, Refusal> {
        let products = op.products.iter().map(|product| {
            let decision = self.decide(&Op::MulMat(product.clone()))?;
            Ok(decision.product().expect("the plan of a product").clone())
        });
        let products = products.collect::<Result<_, Refusal>>()?;
        projections::plan(op, products, &self.caps).map(Plan::Projections)
    }

    fn tuned(&self, op: &MulMat, default: &Decision<'_>) -> Option<Decision<'_>> {
        let (key, tokens) = Key::of(op);
        let default_plan = default.product().filter(|_| is_as_timed(op))?;
        let mut entries = self.tables.iter().filter_map(|table| {
            Some((table, table.of(&key).iter().find(|entry| entry.tokens.contains(tokens))?))
        });
        // An entry's kernel is no slower than what it replaced, so it beats stock if that did.
        let standing = entries.clone().find_map(|(_, entry)| entry.standing);
        entries.find_map(|(table, entry)| {
            let choice = entry.choice.unwrap_or(default_plan.choice);
            let plan = MulMatPlan {
                evidence: Evidence::Tuned,
                standing: standing.unwrap_or(default_plan.standing),
                ..mul_mat::plan_choice(op, &self.caps, choice).ok()?
            };
            let reason = standing.map_or(default.reason, Reason::timed);
            let source = Source::Entry(table, entry);
            Some(Decision { plan: Plan::MulMat(plan), source, reason, unmet: None })
        })
    }

    /// `None` if the rule sets only parameters that the usual kernel does not have.
    fn forced<'a>(
        &self,
        op: &MulMat,
        rule: &'a Rule,
        usual: &MulMatPlan,
    ) -> Option<Result<Decision<'a>, Refusal>> {
        let (plan, standing) = match &rule.action {
            Action::Ours => (Some(usual.clone()), Standing::Preferred),
            Action::Stock => (Some(usual.clone()), Standing::Fallback),
            Action::Choose(wish) if wish.names_kernel() || wish.apply(usual.choice).is_some() => {
                (self.fulfil(op, wish, usual), Standing::Preferred)
            }
            Action::Choose(_) => return None,
        };
        Some(plan.ok_or(CANNOT_OBEY).map(|plan| Decision {
            plan: Plan::MulMat(MulMatPlan { evidence: Evidence::Forced, standing, ..plan }),
            source: Source::Rule(&rule.text),
            reason: Reason::Forced,
            unmet: None,
        }))
    }

    /// What `wish` leaves open comes from the usual choice, or else from the first that works.
    fn fulfil(&self, op: &MulMat, wish: &PartialChoice, usual: &MulMatPlan) -> Option<MulMatPlan> {
        let plan = |choice| mul_mat::plan_choice(op, &self.caps, choice).ok();
        if let Ok(choice) = wish.complete() {
            return plan(choice);
        }
        let candidates = |op: &MulMat| mul_mat::candidates(op, &self.caps);
        // Kernels for few tokens can compute many, but are no candidates there.
        let one_token = Key::of(op).0.at(1);
        let others = [op, &one_token].into_iter().flat_map(candidates).map(|plan| plan.choice);
        [usual.choice]
            .into_iter()
            .chain(mul_mat::defaults_near(usual.shape, &self.caps))
            .chain(others)
            .filter(|base| wish.names_kernel() || base.name() == usual.choice.name())
            .find_map(|base| plan(wish.apply(base)?))
    }
}

impl Decision<'_> {
    /// The plan, if it is of a product.
    pub fn product(&self) -> Option<&MulMatPlan> {
        match &self.plan {
            Plan::MulMat(plan) => Some(plan),
            _ => None,
        }
    }
}

/// Whether `op` is laid out as [`Key::at`] has it, so that timings of that speak for it. Scales,
/// biases and addends are taken not to change which kernel is best.
fn is_as_timed(op: &MulMat) -> bool {
    (op.routes.is_some() || op.output.planes() == 1)
        && op.precision == Precision::Any
        && !op.hadamard
        && op.input.format == Format::F32
        && op.input.has_packed_rows()
        && op.weights.is_packed()
}
