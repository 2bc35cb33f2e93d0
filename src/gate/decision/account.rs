//! Units that the host charges itself, such as an LLM's tokens.

use std::fmt;

use smallvec::SmallVec;

use super::claim::{Claim, Costs, Terms};
use super::held::Pooled;
use super::{Admission, Cause, Charge, Denial, Permit};
use crate::gate::address::Network;
use crate::gate::handle::Handle;
use crate::gate::name::Name;
use crate::gate::report::{Outcome, Series};
use crate::gate::rules::{Caller, Routes, Subject};

/// Reserves units for the caller and routes of one request, under whichever policy is then in force.
///
/// It holds no slot, so it can go wherever a handler needs it. The default allows everything.
#[derive(Clone, Default)]
pub struct Account {
    core: Option<Handle>,
    tenant: SmallVec<[u8; 64]>,
    network: Network,
    plan: u64,
    routes: SmallVec<[u64; 2]>,
}

impl Account {
    #[inline]
    pub(super) fn open(&mut self, core: &Handle, caller: &Caller<'_>, subject: &Subject<'_>, routes: &Routes<'_>) {
        (self.core, self.network, self.plan) = (Some(core.clone()), subject.network, caller.profile.id);
        self.tenant.extend_from_slice(subject.tenant);
        routes.iter().for_each(|route| self.routes.push(route.id));
    }

    #[inline]
    pub(super) fn close(&mut self) {
        if self.core.take().is_some() {
            self.tenant.clear();
            self.routes.clear();
        }
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.core.is_some()
    }

    /// Charges `estimate` to every limit on `unit`, or to none. It waits only to ask a cluster's store.
    ///
    /// An estimate of 0 is denied while the caller is in debt.
    pub async fn reserve(&self, unit: &str, estimate: u64) -> Result<Charge, Denial> {
        Ok(self.claim(unit, estimate, true).await?.take_charge())
    }

    /// [`reserve`](Self::reserve) for code that cannot await. Where that would ask a cluster's store, this decides
    /// on credit, and tells the store afterwards.
    pub fn try_reserve(&self, unit: &str, estimate: u64) -> Result<Charge, Denial> {
        let decision = match self.claim(unit, estimate, false) {
            Admission::Ready(decision) => decision,
            Admission::Waiting(waiting) => waiting.skip(),
        };
        Ok(decision?.take_charge())
    }

    fn claim(&self, unit: &str, estimate: u64, may_ask: bool) -> Admission {
        let free = || Admission::Ready(Ok(Permit { sole: None, held: None }));
        let Some(core) = &self.core else { return free() };
        let rules = &**core.rules.load();
        let guard = rules.guard_for(&self.tenant);
        let caller = rules.identify(&self.tenant, rules.plan_with_id(self.plan), &guard);
        let Some(unit) = rules.unit(unit) else {
            let outcome = if rules.denies_nothing { Outcome::ShadowDenied } else { Outcome::Denied };
            core.counters.add(Series::Reservations(outcome), caller.profile.name, Name::UNIT, 1);
            let denial = Denial::plain(Name::UNIT, Cause::UnknownUnit);
            return if rules.denies_nothing { free() } else { Admission::Ready(Err(denial)) };
        };
        let mut routes = SmallVec::<[_; 4]>::new();
        routes.extend(self.routes.iter().filter_map(|id| rules.routes_by_id.get(id)));
        let subject = &Subject { tenant: caller.tenant, network: self.network };
        let terms = &Terms::new(rules, &caller, &routes, Costs { requests: None, unit: Some((unit, estimate)) });
        let mut checks = SmallVec::new();
        terms.gather(&caller, &routes, &mut checks);
        Claim { core, handle: core, services: &rules.services, subject, checks: &checks, terms }
            .decide(Pooled::new(), may_ask)
    }
}

/// Leaves out the key, which may be a secret.
impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account").finish_non_exhaustive()
    }
}
