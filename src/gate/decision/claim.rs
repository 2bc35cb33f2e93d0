//! A call's claim on its limits, on its way past the fleet, the local limits and the controller.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::booking::Delay;
use super::held::{Held, Pooled};
use super::{Admission, Cause, Charge, Denial, Permit, Waiting};
use crate::Priority;
use crate::gate::address::Network;
use crate::gate::fleet::Answer;
use crate::gate::handle::{Core, Handle};
use crate::gate::name::Name;
use crate::gate::report::{Outcome, Series};
use crate::gate::rules::{Caller, Limit, Routes, Rules, Services, Subject, Unit};

#[derive(Clone, Copy)]
pub(super) struct Costs {
    /// `None` for a handler's reservation.
    pub requests: Option<u64>,
    pub unit: Option<(Unit, u64)>,
}

/// The parts of a claim that borrow nothing.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub plan: Name,
    pub costs: Costs,
    pub unit_name: Name,
    /// How many times its own request rates the caller may use at present.
    pub boost: f64,
    priority: Priority,
    exempt: bool,
}

/// One limit's part in a claim.
#[derive(Clone, Copy)]
pub(super) struct Check<'a> {
    pub limit: &'a Arc<Limit>,
    pub engine_plan: &'a Arc<str>,
    pub cost: u64,
    pub max_wait: Duration,
}

type Checks<'a> = SmallVec<[Check<'a>; 8]>;

pub(super) struct Claim<'a> {
    pub core: &'a Core,
    /// The same, for what outlives the call.
    pub handle: &'a Handle,
    pub services: &'a Arc<Services>,
    pub subject: &'a Subject<'a>,
    /// The caller's own limits come first.
    pub checks: &'a [Check<'a>],
    pub terms: &'a Terms,
}

/// A claim that outlives its call, in order to wait.
pub(super) struct OwnedClaim {
    core: Handle,
    services: Arc<Services>,
    tenant: SmallVec<[u8; 64]>,
    network: Network,
    checks: SmallVec<[OwnedCheck; 2]>,
    terms: Terms,
}

type OwnedCheck = (Arc<Limit>, Arc<str>, u64, Duration);

impl Terms {
    #[inline(always)]
    pub(super) fn new(rules: &Rules, caller: &Caller<'_>, routes: &Routes<'_>, costs: Costs) -> Self {
        let boost = match (&rules.services.controller, &rules.services.fleet) {
            (Some(controller), Some(_)) => controller.boost().min(caller.profile.set.lend),
            // Only a fleet needs telling: local limiters are steered directly.
            _ => 1.0,
        };
        Self {
            plan: caller.profile.name,
            costs,
            unit_name: costs.unit.map_or(Name::NONE, |(unit, _)| rules.units[usize::from(unit.0)]),
            boost,
            priority: caller.profile.priority,
            exempt: routes.last().is_some_and(|route| route.exempt),
        }
    }

    /// Finds the limits on what it costs.
    #[inline(always)]
    pub(super) fn gather<'a>(&self, caller: &Caller<'a>, routes: &Routes<'a>, checks: &mut Checks<'a>) {
        caller.limits(
            routes,
            #[inline(always)]
            |limit, set, max_wait| {
                let (cost, max_wait) = match (limit.unit, self.costs.requests, self.costs.unit) {
                    (Unit::REQUESTS, Some(cost), _) => (cost, max_wait),
                    (Unit::IN_FLIGHT, Some(_), _) => (1, Duration::ZERO),
                    (unit, _, Some((charged, cost))) if unit == charged => (cost, Duration::ZERO),
                    _ => return,
                };
                checks.push(Check { limit, engine_plan: &set.engine_plan, cost, max_wait });
            },
        );
    }
}

impl OwnedClaim {
    pub(super) fn with<T>(&self, act: impl FnOnce(&Claim<'_>) -> T) -> T {
        let mut checks = Checks::new();
        for &(ref limit, ref engine_plan, cost, max_wait) in &self.checks {
            checks.push(Check { limit, engine_plan, cost, max_wait });
        }
        let subject = &Subject { tenant: &self.tenant, network: self.network };
        let (core, services) = (&self.core, &self.services);
        act(&Claim { core, handle: core, services, subject, checks: &checks, terms: &self.terms })
    }
}

impl Claim<'_> {
    #[inline]
    pub(super) fn to_owned(&self) -> OwnedClaim {
        let checks = self.checks.iter().map(|c| (c.limit.clone(), c.engine_plan.clone(), c.cost, c.max_wait));
        OwnedClaim {
            core: self.handle.clone(),
            services: self.services.clone(),
            tenant: SmallVec::from_slice(self.subject.tenant),
            network: self.subject.network,
            checks: checks.collect(),
            terms: *self.terms,
        }
    }

    /// The checks in shadow mode, or the others. Each group is one decision.
    #[inline(always)]
    pub(super) fn group(&self, shadow: bool) -> impl Iterator<Item = (usize, &Check<'_>)> {
        self.checks.iter().enumerate().filter(move |(_, check)| check.limit.shadow == shadow)
    }

    /// The first step. Unless it `may_ask`, the fleet must answer without a round trip.
    #[inline(always)]
    pub(super) fn decide(&self, held: Pooled, may_ask: bool) -> Admission {
        if let Some(fleet) = &self.services.fleet {
            let answer = match self.take_from_fleet(false) {
                Answer::Granted => Ok(()),
                Answer::Refused(refusal) => Err(self.refused(false, &refusal)),
                // A local denial spares the store a round trip.
                Answer::Ask => match self.peek() {
                    Ok(()) if may_ask => {
                        let asking = self.with_debits(false, |debits| fleet.ask(debits));
                        return Admission::Waiting(Waiting::asking(self, held, asking));
                    }
                    local => local.and_then(|()| self.take_on_credit(false)),
                },
            };
            if let Err(denial) = answer {
                return self.deny(denial);
            }
        }
        self.book(held, Duration::ZERO)
    }

    /// Charges the local limits, once the fleet has agreed to it after `fleet_delay`.
    #[inline]
    pub(super) fn book(&self, mut held: Pooled, fleet_delay: Duration) -> Admission {
        if let Err(denial) = self.charge(false, &mut held.enforced) {
            self.refund_fleet(false, None);
            return self.deny(denial);
        }
        if self.group(true).next().is_some() {
            self.book_shadow(&mut held);
        }
        if fleet_delay > Duration::from_nanos(held.enforced.delay.map_or(0, |delay| delay.nanos)) {
            self.wait_for_fleet(&mut held.enforced, fleet_delay);
        }
        match held.enforced.delay {
            Some(Delay { until, .. }) => Admission::Waiting(Waiting::queued(self, held, until)),
            None => self.finish(held),
        }
    }

    /// Shadow limits never wait for the store.
    #[inline(never)]
    fn book_shadow(&self, held: &mut Held) {
        let shared = match self.take_from_fleet(true) {
            Answer::Granted => Ok(()),
            Answer::Refused(refusal) => Err(self.refused(true, &refusal)),
            Answer::Ask => self.take_on_credit(true),
        };
        let local = |()| self.charge(true, &mut held.shadow).inspect_err(|_| self.refund_fleet(true, None));
        held.shadowed = shared.and_then(local).err();
    }

    /// The last step, after any wait: the controller has its say, and the call gets its permit.
    #[inline]
    pub(super) fn finish(&self, mut held: Pooled) -> Admission {
        if let Some(controller) = &self.services.controller
            && self.terms.costs.requests.is_some()
            && !self.terms.exempt
        {
            // If the OS refuses a thread, the shedder works on, and the next request tries again.
            let _ = controller.start();
            let paced = held.enforced.paced.as_ref().or(held.shadow.paced.as_ref());
            let load = match paced.filter(|_| held.enforced.delay.is_none()) {
                Some((_, allowed)) => controller.admit(allowed),
                None => controller.admit_priority(self.terms.priority),
            };
            let shed = || Denial::plain(Name::OVERLOAD, Cause::Overloaded);
            match load {
                Ok(load) => held.load = Some(load),
                Err(_) if self.services.shadow => _ = held.shadowed.get_or_insert_with(shed),
                Err(_) => {
                    // The paced limit keeps its charge, so that retrying at once is not free.
                    let kept = paced.map(|&(index, _)| index);
                    self.undo(&mut held, kept);
                    return self.deny(shed());
                }
            }
        }
        self.count(&held);
        if let Some((_, estimate)) = self.terms.costs.unit {
            held.charge = Charge::new(self, &held, estimate);
        }
        let label = |index: usize| self.checks[index].limit.rate().label;
        held.tightest = held.enforced.tightest.map(|(index, remaining)| (label(index), remaining));
        Admission::Ready(Ok(Permit { sole: None, held: Some(held) }))
    }

    /// Gives back all that was granted, but for the charge of the check `kept`.
    #[cold]
    pub(super) fn undo(&self, held: &mut Held, kept: Option<usize>) {
        let at_once = held.enforced.delay.is_none();
        self.roll_back(&mut held.enforced, kept, at_once);
        self.refund_fleet(false, kept);
        if held.shadowed.is_none() {
            self.roll_back(&mut held.shadow, kept, at_once);
            self.refund_fleet(true, kept);
        }
    }

    #[inline(always)]
    fn count(&self, held: &Held) {
        let (counters, plan) = (&self.core.counters, self.terms.plan);
        let delay = held.enforced.delay.as_ref().map(|delay| (Outcome::Delayed, delay));
        if let Some(denial) = &held.shadowed {
            self.core.count_denial(self.series(Outcome::ShadowDenied), plan, denial.name, self.subject, denial.at);
        } else if let Some((outcome, delay)) = delay.or(held.shadow.delay.as_ref().map(|d| (Outcome::ShadowDelayed, d)))
        {
            let limit = self.checks[delay.check].limit.name;
            counters.add(self.series(outcome), plan, limit, 1);
            counters.add(Series::DelayMicros, plan, limit, delay.nanos / 1_000);
        } else {
            let outcome = if self.terms.exempt && self.checks.is_empty() { Outcome::Exempt } else { Outcome::Allowed };
            counters.add(self.series(outcome), plan, Name::NONE, 1);
        }
    }

    #[inline]
    pub(super) fn deny(&self, denial: Denial) -> Admission {
        let outcome = if denial.cause == Cause::Overloaded { Outcome::Shed } else { Outcome::Denied };
        self.core.count_denial(self.series(outcome), self.terms.plan, denial.name, self.subject, denial.at);
        Admission::Ready(Err(denial))
    }

    #[inline(always)]
    fn series(&self, outcome: Outcome) -> Series {
        if self.terms.costs.requests.is_some() { Series::Requests(outcome) } else { Series::Reservations(outcome) }
    }
}
