//! Looking at a caller's limits without charging them.

use std::fmt::Write;
use std::time::Duration;

use super::Throttled;
use crate::Quota;
use crate::engine::Now;
use crate::gate::policy::PRIORITIES;
use crate::gate::rules::{Caller, Limit, Meter, Routes, Rules, Subject, Unit};
use crate::gate::{Call, Gate, Per};

/// What is left of one limit. With a cluster, it counts this replica's requests only.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LimitUsage {
    /// As [`Denial::limit`](crate::gate::Denial::limit) gives it.
    pub name: String,
    /// `None` for an `in_flight` limit.
    pub quota: Option<Quota>,
    /// The burst, or the slots.
    pub capacity: u64,
    /// How much of that could be taken now.
    pub remaining: u64,
}

impl Gate {
    /// What is left of each limit that applies to the call. For a tenant's own, pass `Call::default().tenant(key)`.
    pub fn usage(&self, call: &Call<'_>) -> Vec<LimitUsage> {
        let mut all = Vec::new();
        self.inspect(call, |_, caller, subject, routes| {
            caller.limits(routes.unwrap_or_default(), |limit, set, _| {
                let key = subject.key(limit.per);
                let (quota, capacity, remaining) = match limit.meter {
                    Meter::Rate(ref rate) => {
                        let usage = rate.lane.limiter().request(key).plan(&set.engine_plan).peek();
                        (Some(rate.label.quota), rate.label.quota.burst_size(), usage.remaining())
                    }
                    Meter::Slots { id, capacity } => {
                        (None, capacity.into(), capacity.saturating_sub(self.core.slots.in_use(id, key)).into())
                    }
                };
                all.push(LimitUsage { name: limit.name.as_str().into(), quota, capacity, remaining });
            });
        });
        all
    }

    /// Whether this key is a tenant even if a call names no plan: it has an entry, or there is a default plan.
    pub fn knows(&self, key: impl AsRef<[u8]>) -> bool {
        self.inspect(&Call::default().tenant(&key), |_, _, subject, _| subject.is_tenant())
    }

    /// Says who the caller is, and which limits apply to the call, in lines of text that hold no tenant's key.
    pub fn explain(&self, call: &Call<'_>) -> String {
        self.inspect(call, |rules, caller, subject, routes| {
            let mut text = introduce(rules, call, caller, subject);
            let Some(routes) = routes else { return text + "\n  refused: the path is too long" };
            let introduction = text.len();
            caller.limits(routes, |limit, _, max_wait| text += &describe(limit, subject, max_wait));
            if let Some(route) = routes.last().filter(|route| route.exempt) {
                let _ = write!(text, "\n  exempt by {} from its own limits and wider routes", route.name.as_str());
            }
            if text.len() == introduction { text + "\n  no limit applies" } else { text }
        })
    }

    /// Up to `n` of the callers that have been denied most of late, the most denied first.
    pub fn most_throttled(&self, n: usize) -> Vec<Throttled> {
        let rules = self.core.rules.load();
        self.core.throttling.top(n, self.core.clock.nanos(), |subject| rules.describe(subject))
    }

    /// `look` gets no routes if the path is too long.
    fn inspect<T>(
        &self,
        call: &Call<'_>,
        look: impl for<'a> FnOnce(&Rules, Caller<'a>, Subject<'a>, Option<&Routes<'a>>) -> T,
    ) -> T {
        let rules = self.core.rules.load();
        let key = rules.key_of(call);
        let guard = rules.guard_for(key);
        let caller = rules.identify(key, call.plan.and_then(|name| rules.plan_named(name)), &guard);
        let mut routes = Vec::new();
        let found = rules.router.find(call.method, call.path, |route| routes.push(route));
        let subject = Subject { tenant: caller.tenant, network: rules.network_of(call) };
        look(&rules, caller, subject, found.map(|()| &routes[..]))
    }
}

fn introduce(rules: &Rules, call: &Call<'_>, caller: Caller<'_>, subject: Subject<'_>) -> String {
    let mut text = match caller.profile.name.as_str() {
        _ if !subject.is_tenant() && call.address().is_none() => "caller: anonymous".into(),
        _ if !subject.is_tenant() => format!("caller: anonymous, at {subject}"),
        "anonymous" => format!("caller: {}, with no plan", rules.describe(subject)),
        plan => format!("caller: {}, on plan {plan}", rules.describe(subject)),
    };
    if rules.services.controller.is_some() {
        let priority = PRIORITIES.iter().filter(|(_, priority)| *priority == caller.profile.priority);
        text.extend(priority.map(|(name, _)| format!(", with {name} priority")));
    }
    if call.plan.is_some_and(|name| rules.plan_named(name).is_none()) {
        text += " (the policy has no plan of the given name)";
    } else if call.tenant.is_some() && !subject.is_tenant() {
        text += " (the policy does not know this key)";
    }
    text
}

fn describe(limit: &Limit, subject: Subject<'_>, max_wait: Duration) -> String {
    let size = match &limit.meter {
        Meter::Rate(rate) => rate.label.quota.to_string(),
        Meter::Slots { capacity, .. } => capacity.to_string(),
    };
    let sharers = match limit.per {
        Per::Tenant if subject.is_tenant() => "per tenant",
        Per::Tenant | Per::Ip => "per address",
        Per::Global => "for all callers together",
    };
    let mut line = format!("\n  {}: {size} {sharers}", limit.name.as_str());
    if limit.unit == Unit::REQUESTS && !max_wait.is_zero() {
        let _ = write!(line, ", queues for up to {}", humantime::format_duration(max_wait));
    }
    line + if limit.shadow { " (shadow)" } else { "" }
}
