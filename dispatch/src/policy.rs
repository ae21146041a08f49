//! The defaults, with what was measured on a card and what its user asks for laid over them.
//!
//! An op is decided by the first of the user's [`Rules`] that applies to it, else by the first of its
//! model's, else by the first [`Table`] with an entry for it, else by its family's default.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use ggml_rs_core::{Caps, Evidence, Format, Reason, Refusal, Standing};
use ggml_rs_ops::common::Precision;
use ggml_rs_ops::fused::grouped_matmul::GroupedMatmul;
use ggml_rs_ops::matmul::{self, Choice, Matmul, MatmulPlan, PartialChoice};
use ggml_rs_ops::{Op, Plan};

use crate::rules::{Action, Rule};
use crate::{Entry, Key, Rules, Table, TunedModel};

/// The refusal of a matmul for which a strict rule demands a kernel that cannot compute it.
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
    /// Measurements of whole models.
    pub models: Arc<[TunedModel]>,
    /// Those of one of them, [for one graph](Self::for_graph).
    pub model_rules: Rules,
    /// For `ggml-rs check`: each op takes this one of its [alternatives](Self::alternatives), if it
    /// has so many.
    pub alternative: Option<usize>,
}

/// A plan, and how it came about.
#[derive(Clone, Debug)]
pub struct Decision<'a, P = Plan> {
    /// The plan.
    pub plan: P,
    /// What chose it.
    pub source: Source<'a>,
    /// The first rule that was passed over because its kernel cannot compute the op.
    pub unmet: Option<&'a str>,
}

/// A matmul's plan as its family has it, and why it has its standing.
pub(crate) type Chosen<'a> = Decision<'a, (MatmulPlan, Reason)>;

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

impl Policy {
    /// The built-in defaults alone.
    pub fn new(caps: Caps) -> Self {
        let (tables, rules, models, model_rules) = Default::default();
        Self { caps, tables, rules, models, model_rules, alternative: None }
    }

    /// The policy for a graph that has these matmuls, which are read only if a model was tuned.
    pub fn for_graph(&self, matmuls: impl Iterator<Item = Matmul>) -> Cow<'_, Self> {
        if self.models.is_empty() {
            return Cow::Borrowed(self);
        }
        let layers = matmuls.filter(|op| op.constant_weights && is_as_timed(op));
        let (keys, tokens): (Vec<_>, Vec<_>) = layers.map(|op| Key::of(&op)).unzip();
        let model = TunedModel::recognise(&self.models, &keys.into_iter().collect());
        // Only the tokens that get logits pass through the last layer.
        match model.zip(tokens.into_iter().max()).and_then(|(model, tokens)| model.rules(tokens)) {
            Some(rules) => Cow::Owned(Self { model_rules: rules.clone(), ..self.clone() }),
            None => Cow::Borrowed(self),
        }
    }

    /// Every rule in order, and whether it is the user's.
    fn all_rules(&self) -> impl Iterator<Item = (&Rule, bool)> {
        let users = self.rules.list.iter().map(|rule| (rule, true));
        users.chain(self.model_rules.list.iter().map(|rule| (rule, false)))
    }

    /// As [`decide`](Self::decide), for an op or a fusion of `family`.
    ///
    /// # Errors
    /// As for [`decide`](Self::decide).
    pub fn decide_in(&self, family: &str, op: &dyn Op) -> Result<Decision<'_>, Refusal> {
        Ok(self.overrule(family, op, self.decide(op)?))
    }

    /// What the rules that name `family` make of the `usual` decision.
    pub(crate) fn overrule<'a>(
        &'a self,
        family: &str,
        op: &dyn Op,
        mut usual: Decision<'a>,
    ) -> Decision<'a> {
        if op.downcast::<Matmul>().is_some() || op.downcast::<GroupedMatmul>().is_some() {
            return usual;
        }
        for (rule, is_users) in self.all_rules().filter(|(rule, _)| rule.scope.names(family)) {
            let (mut plan, standing) = match &rule.action {
                Action::Ours | Action::Default => (usual.plan, Standing::Preferred),
                Action::Stock => (usual.plan, Standing::Fallback),
                Action::Launch(function) => {
                    let mut plans = op.candidates(&self.caps).into_iter();
                    let Some(plan) = plans.find(|it| it.main_function() == Some(function)) else {
                        usual.unmet = usual.unmet.or(Some(&*rule.text).filter(|_| is_users));
                        continue;
                    };
                    (plan, Standing::Preferred)
                }
                Action::Choose(_) => continue,
            };
            (plan.standing, plan.reason) = (standing, reason_of_rule(is_users, standing));
            return Decision { plan, source: Source::Rule(&rule.text), unmet: usual.unmet };
        }
        usual
    }

    /// The kernels that a rule could name for `op`, unless it is a matmul.
    pub fn main_functions(&self, op: &dyn Op) -> BTreeSet<&'static str> {
        let has_none = op.downcast::<Matmul>().is_some();
        let plans = if has_none { Vec::new() } else { op.candidates(&self.caps) };
        plans.iter().filter_map(Plan::main_function).collect()
    }

    /// As [`Op::plan`], but obeying the tables and the rules. Fused or not, every op comes here.
    ///
    /// # Errors
    /// Also if a [strict](Rules::strict) rule demands a kernel that cannot compute the op.
    pub fn decide(&self, op: &dyn Op) -> Result<Decision<'_>, Refusal> {
        self.decide_by(op, |op| self.choose(op))
    }

    /// The same, where `choose` stands for [`choose`](Self::choose).
    pub(crate) fn decide_by<'a>(
        &self,
        op: &dyn Op,
        choose: impl Fn(&Matmul) -> Result<Chosen<'a>, Refusal>,
    ) -> Result<Decision<'a>, Refusal> {
        if let Some(plan) = self.alternative.and_then(|rank| self.alternatives(op).nth(rank)) {
            return Ok(Decision { plan, source: Source::BuiltIn, unmet: None });
        }
        if let Some(op) = op.downcast::<Matmul>() {
            let Decision { plan: (plan, reason), source, unmet } = choose(op)?;
            let mut plan = plan.bind(op);
            plan.reason = reason;
            return Ok(Decision { plan, source, unmet });
        }
        let plan = match op.downcast::<GroupedMatmul>() {
            Some(group) => group.plan_each(&self.caps, |op| Ok(choose(op)?.plan.0))?,
            None => op.plan(&self.caps)?,
        };
        Ok(Decision { plan, source: Source::BuiltIn, unmet: None })
    }

    /// Enough of the candidates for `op` to launch every kernel that any of them does.
    pub fn alternatives(&self, op: &dyn Op) -> impl Iterator<Item = Plan> {
        let mut seen = HashSet::new();
        op.candidates(&self.caps).into_iter().filter(move |plan| {
            let known = seen.len();
            seen.extend(plan.kernels());
            seen.len() > known
        })
    }

    /// As [`decide`](Self::decide) for a matmul, as its family plans it.
    ///
    /// # Errors
    /// As for [`decide`](Self::decide).
    pub fn plan_matmul(&self, op: &Matmul) -> Result<MatmulPlan, Refusal> {
        Ok(self.choose(op)?.plan.0)
    }

    pub(crate) fn choose(&self, op: &Matmul) -> Result<Chosen<'_>, Refusal> {
        let plan = matmul::plan(op, &self.caps)?;
        let reason = Reason::of(plan.evidence, plan.standing);
        let default = Chosen { plan: (plan, reason), source: Source::BuiltIn, unmet: None };
        let tuned = self.tuned(op, &default);
        let usual = tuned.as_ref().unwrap_or(&default);
        let (key, tokens) = Key::of(op);
        let mut unmet = None;
        for (rule, is_users) in self.all_rules().filter(|it| it.0.scope.contains(&key, tokens)) {
            match self.forced(op, rule, is_users, &default.plan.0, &usual.plan.0) {
                Some(Ok(decision)) => return Ok(Decision { unmet, ..decision }),
                Some(Err(refusal)) if self.rules.are_strict => return Err(refusal),
                Some(Err(_)) if is_users => unmet = unmet.or(Some(&*rule.text)),
                _ => {}
            }
        }
        Ok(Decision { unmet, ..tuned.unwrap_or(default) })
    }

    /// The kernels that can compute `op` and their parameters' values, as in
    /// `matvec warps=2|4 stages=2; tiled`. Not every combination need work.
    pub fn valid_choices(&self, op: &Matmul) -> String {
        let mut choices: Vec<_> =
            matmul::candidates(op, &self.caps).iter().map(|p| p.choice).collect();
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

    /// Whether `op` is of a kind that can be tuned, yet no table has timed its weights against stock,
    /// with or without a gate and for any number of tokens.
    pub fn awaits_tuning(&self, op: &Matmul) -> bool {
        let keys = [false, true].map(|gated| Key { gated, ..Key::of(op).0 });
        let mut entries =
            self.tables.iter().flat_map(|table| keys.iter().flat_map(|k| table.of(k)));
        is_as_timed(op) && entries.all(|entry| entry.standing.is_none())
    }

    fn tuned(&self, op: &Matmul, default: &Chosen<'_>) -> Option<Chosen<'_>> {
        let (key, tokens) = Key::of(op);
        let (default_plan, default_reason) = Some(&default.plan).filter(|_| is_as_timed(op))?;
        let entries = |of: for<'t> fn(&'t Table, &Key) -> &'t [Entry]| {
            self.tables.iter().filter_map(move |table| {
                Some((table, of(table, &key).iter().find(|entry| entry.tokens.contains(tokens))?))
            })
        };
        // Defaults that were fitted to the card know more of a shape than its neighbour does.
        let is_exact = self.caps.is_measured() || entries(Table::of).next().is_some();
        let mut entries = entries(if is_exact { Table::of } else { Table::near });
        // An entry's kernel is no slower than what it replaced, so it beats stock if that did.
        let standing = entries.clone().find_map(|(_, entry)| entry.standing);
        entries.find_map(|(table, entry)| {
            let choice = entry.choice.unwrap_or(default_plan.choice);
            let plan = MatmulPlan {
                evidence: Evidence::Tuned,
                standing: standing.unwrap_or(default_plan.standing),
                ..matmul::plan_choice(op, &self.caps, choice).ok()?
            };
            let reason = standing.map_or(*default_reason, |standing| match is_exact {
                true => Reason::timed(standing),
                false => Reason::of(Evidence::Measured, standing),
            });
            let source = Source::Entry(table, entry);
            Some(Decision { plan: (plan, reason), source, unmet: None })
        })
    }

    /// `None` if the rule sets only parameters that the usual kernel does not have.
    fn forced<'a>(
        &self,
        op: &Matmul,
        rule: &'a Rule,
        is_users: bool,
        default: &MatmulPlan,
        usual: &MatmulPlan,
    ) -> Option<Result<Chosen<'a>, Refusal>> {
        let (plan, standing) = match &rule.action {
            Action::Ours => (Some(usual.clone()), Standing::Preferred),
            Action::Default => (Some(default.clone()), Standing::Preferred),
            Action::Stock => (Some(usual.clone()), Standing::Fallback),
            Action::Choose(wish) if wish.names_kernel() || wish.apply(usual.choice).is_some() => {
                // Only then is a shared launch bound to its parameters.
                let evidence = if is_users { Evidence::Forced } else { Evidence::Tuned };
                let plan = self.fulfil(op, wish, usual);
                (plan.map(|plan| MatmulPlan { evidence, ..plan }), Standing::Preferred)
            }
            Action::Choose(_) | Action::Launch(_) => return None,
        };
        Some(plan.ok_or(CANNOT_OBEY).map(|plan| Decision {
            plan: (MatmulPlan { standing, ..plan }, reason_of_rule(is_users, standing)),
            source: Source::Rule(&rule.text),
            unmet: None,
        }))
    }

    /// What `wish` leaves open comes from the usual choice, or else from the first that works.
    fn fulfil(&self, op: &Matmul, wish: &PartialChoice, usual: &MatmulPlan) -> Option<MatmulPlan> {
        let plan = |choice| matmul::plan_choice(op, &self.caps, choice).ok();
        if let Ok(choice) = wish.complete() {
            return plan(choice);
        }
        let candidates = |op: &Matmul| matmul::candidates(op, &self.caps);
        // Kernels for few tokens can compute many, but are no candidates there.
        let one_token = Key::of(op).0.at(1);
        let others = [op, &one_token].into_iter().flat_map(candidates).map(|plan| plan.choice);
        [usual.choice]
            .into_iter()
            .chain(matmul::defaults_near(usual.shape, &self.caps))
            .chain(others)
            .filter(|base| wish.names_kernel() || base.name() == usual.choice.name())
            .find_map(|base| plan(wish.apply(base)?))
    }
}

fn reason_of_rule(is_users: bool, standing: Standing) -> Reason {
    if is_users { Reason::Forced } else { Reason::timed(standing) }
}

/// Whether `op` is laid out as [`Key::at`] has it, so that timings of that speak for it. Scales,
/// biases and addends are taken not to change which kernel is best.
pub(crate) fn is_as_timed(op: &Matmul) -> bool {
    (op.routes.is_some() || op.output.planes() == 1)
        && op.precision == Precision::Any
        && !op.hadamard
        && op.input.format == Format::F32
        && op.input.has_packed_rows()
        && op.weights.is_packed()
}
