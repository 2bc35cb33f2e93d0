//! From a call to a permit or a denial.
//!
//! A call becomes a [`Claim`] on some limits. The fleet, if any, may veto it; the local limits [book](booking) it,
//! all or none; it [waits](waiting) if it is shaped; and last the controller may shed it.

mod account;
mod booking;
mod charge;
mod claim;
mod denial;
mod held;
mod permit;
mod shared;
mod slots;
mod waiting;

use smallvec::SmallVec;

pub use account::Account;
pub use charge::Charge;
use claim::{Claim, Costs, Terms};
pub use denial::{Cause, Denial, Standing};
use held::Pooled;
#[cfg(feature = "tower")]
pub(crate) use permit::HeldSlots;
pub use permit::Permit;
pub(super) use slots::Slots;
pub use waiting::{Admission, Admitting, Waiting};

use super::address::Network;
use super::fleet::Answer;
use super::handle::{Core, Gate};
use super::name::Name;
use super::report::{Outcome, Series};
use super::rules::{Caller, Routes, Rules, Sole, Subject};
use super::{Call, Per};
use crate::engine::Now;

// Answers are built where they are returned, and large values are filled in place. Copying a struct that was just
// written field by field stalls the processor for longer than a bucket takes to decide.
pub(super) fn admit(gate: &Gate, call: &Call<'_>) -> Admission {
    let rules = &**gate.core.rules.load();
    let key = rules.key_of(call);
    let named = call.plan.filter(|_| !key.is_empty()).map(|name| rules.plan_named(name));
    if named == Some(None) {
        gate.core.counters.note(Series::UnknownPlan);
    }
    let guard = rules.guard_for(key);
    let caller = rules.identify(key, named.flatten(), &guard);
    let mut routes = SmallVec::<[_; 4]>::new();
    if rules.router.find(call.method, call.path, |route| routes.push(route)).is_none() {
        return refuse(&gate.core, rules, call, &caller, Denial::plain(Name::PATH, Cause::PathTooLong));
    }

    let mut subject = Subject { tenant: caller.tenant, network: Network::UNKNOWN };
    if !subject.is_tenant() || routes.iter().any(|route| route.per == Per::Ip) {
        subject.network = rules.network_of(call);
        if subject.network == Network::UNKNOWN && !routes.first().is_some_and(|route| route.exempt) {
            gate.core.counters.note(Series::UnknownAddress);
        }
    }
    let is_overridden = caller.entry.is_some_and(|entry| entry.replaced != 0 || entry.max_wait.is_some());
    match &caller.profile.sole {
        Some(sole) if routes.is_empty() && !is_overridden && call.unit.is_none() => {
            check_one(gate, rules, call, &caller, &subject, sole)
        }
        _ => check_all(gate, rules, call, &caller, &subject, &routes),
    }
}

/// The commonest case, with nothing to roll back, hold or wait for.
#[inline(always)]
fn check_one(
    gate: &Gate,
    rules: &Rules,
    call: &Call<'_>,
    caller: &Caller<'_>,
    subject: &Subject<'_>,
    sole: &Sole,
) -> Admission {
    let (core, plan, set) = (&*gate.core, caller.profile.name, &caller.profile.set);
    let (rate, key) = (|| set.limits[0].rate(), subject.key(Per::Tenant));
    let deny = |denial: Denial| {
        let (outcome, name, at) = (Series::Requests(Outcome::Denied), denial.name, denial.at);
        core.count_denial(outcome, plan, name, subject, at);
        Admission::Ready(Err(denial))
    };
    if let Some(fleet) = &rules.services.fleet {
        match fleet.take(&[rate().debit(key, call.cost)]) {
            Answer::Granted => {}
            Answer::Refused(refusal) => return deny(Denial::by_fleet(rate().label, &refusal)),
            Answer::Ask => return check_all(gate, rules, call, caller, subject, &[]),
        }
    }
    match sole.limiter.request(key).plan(&set.engine_plan).cost(call.cost).check() {
        Ok(allowed) => {
            core.counters.add(Series::Requests(Outcome::Allowed), plan, Name::NONE, 1);
            let mut held = rules.limits_units.then(|| hold(gate, rules, caller, subject, &[]));
            if sole.kept_label.is_none() {
                held.get_or_insert_with(Pooled::new).tightest = Some((rate().label, allowed.remaining()));
            }
            Admission::Ready(Ok(Permit { sole: sole.kept_label.map(|label| (label, allowed.remaining())), held }))
        }
        Err(denied) => {
            if let Some(fleet) = &rules.services.fleet {
                rate().debit(key, call.cost).settle(&**fleet, 0);
            }
            deny(Denial::by_rate(rate().label, denied))
        }
    }
}

#[inline(never)]
fn check_all(
    gate: &Gate,
    rules: &Rules,
    call: &Call<'_>,
    caller: &Caller<'_>,
    subject: &Subject<'_>,
    routes: &Routes<'_>,
) -> Admission {
    let unit = match call.unit.map(|(name, estimate)| rules.unit(name).zip(Some(estimate))) {
        Some(None) => return refuse(&gate.core, rules, call, caller, Denial::plain(Name::UNIT, Cause::UnknownUnit)),
        unit => unit.flatten(),
    };
    let terms = Terms::new(rules, caller, routes, Costs { requests: Some(call.cost), unit });
    let mut checks = SmallVec::new();
    terms.gather(caller, routes, &mut checks);
    let (core, handle) = (&*gate.core, gate.handles.local());
    let claim = Claim { core, handle, services: &rules.services, subject, checks: &checks, terms: &terms };
    claim.decide(hold(gate, rules, caller, subject, routes), true)
}

/// A place for what the permit will hold, with its account open if the policy has any use for one.
#[inline]
fn hold(gate: &Gate, rules: &Rules, caller: &Caller<'_>, subject: &Subject<'_>, routes: &Routes<'_>) -> Pooled {
    let mut held = Pooled::new();
    if rules.limits_units {
        held.account.open(gate.handles.local(), caller, subject, routes);
    }
    held
}

#[cold]
fn refuse(core: &Core, rules: &Rules, call: &Call<'_>, caller: &Caller<'_>, denial: Denial) -> Admission {
    let subject = Subject { tenant: caller.tenant, network: rules.network_of(call) };
    let shadow = rules.denies_nothing;
    let outcome = if shadow { Outcome::ShadowDenied } else { Outcome::Denied };
    core.count_denial(Series::Requests(outcome), caller.profile.name, denial.name, &subject, None);
    if !shadow {
        return Admission::Ready(Err(denial));
    }
    let mut held = Pooled::new();
    held.shadowed = Some(denial);
    Admission::Ready(Ok(Permit { sole: None, held: Some(held) }))
}

impl Core {
    #[inline]
    fn count_denial(&self, series: Series, plan: Name, limit: Name, subject: &Subject<'_>, at: Option<u64>) {
        self.counters.add(series, plan, limit, 1);
        self.throttling.record(subject, at.unwrap_or_else(|| self.clock.nanos()));
    }
}
