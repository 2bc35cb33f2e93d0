//! Who is calling, and which limits are theirs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use papaya::LocalGuard;
use sha2::{Digest, Sha256};

use super::{Limit, LimitSet, Profile, Routes, Rules, TenantRules};
use crate::gate::address::Network;
use crate::gate::policy::validate::{MAX_KEY_BYTES, MAX_NAME_BYTES};
use crate::gate::{Call, Per};

/// The keys under which a caller is counted.
#[derive(Clone, Copy)]
pub(in crate::gate) struct Subject<'a> {
    /// Empty for an anonymous caller.
    pub tenant: &'a [u8],
    /// Worked out only if a limit needs it.
    pub network: Network,
}

impl Subject<'_> {
    #[inline(always)]
    pub(in crate::gate) fn is_tenant(&self) -> bool {
        !self.tenant.is_empty()
    }

    #[inline(always)]
    pub(in crate::gate) fn key(&self, per: Per) -> &[u8] {
        match per {
            Per::Tenant if self.is_tenant() => self.tenant,
            Per::Tenant | Per::Ip => &self.network.0,
            Per::Global => &[],
        }
    }

    /// Tells callers apart. The hasher's key is secret, so clients cannot aim for a collision.
    #[inline]
    pub(in crate::gate) fn id(&self, hasher: &ahash::RandomState) -> u64 {
        hasher.hash_one(self.key(Per::Tenant)) ^ u64::from(self.is_tenant())
    }
}

/// Never shows a tenant's key, only the start of its SHA-256.
impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_tenant() {
            return self.network.fmt(f);
        }
        f.write_str("tenant sha256:")?;
        Sha256::digest(self.tenant)[..8].iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

#[derive(Clone, Copy)]
pub(in crate::gate) struct Caller<'a> {
    /// Empty for an anonymous caller.
    pub tenant: &'a [u8],
    pub profile: &'a Profile,
    pub entry: Option<&'a TenantRules>,
}

impl<'a> Caller<'a> {
    /// Visits each limit that applies, the caller's own first, with its set and its patience.
    #[inline(always)]
    pub(in crate::gate) fn limits(
        &self,
        routes: &Routes<'a>,
        mut visit: impl FnMut(&'a Arc<Limit>, &'a LimitSet, Duration),
    ) {
        if !routes.last().is_some_and(|route| route.exempt) {
            let set = &self.profile.set;
            let (overrides, replaced) = self.entry.map_or((&[][..], 0), |entry| (&entry.limits, entry.replaced));
            let max_wait = self.entry.and_then(|entry| entry.max_wait).unwrap_or(set.max_wait);
            let kept = set.limits.iter().filter(|limit| limit.unit.bit() & replaced == 0);
            overrides.iter().for_each(|limit| visit(limit, set, max_wait));
            kept.for_each(|limit| visit(limit, set, max_wait));
        }
        for route in routes {
            let set = route.for_addresses.as_ref().filter(|_| self.tenant.is_empty()).unwrap_or(&route.set);
            set.limits.iter().for_each(|limit| visit(limit, set, set.max_wait));
        }
    }
}

impl Rules {
    /// The key that the call gives, or that a trusted proxy gives for it. Empty if there is none.
    #[inline(always)]
    pub(in crate::gate) fn key_of<'a>(&self, call: &Call<'a>) -> &'a [u8] {
        let key = call.tenant.or_else(|| {
            let (name, headers) = (self.identity_header.as_ref()?, call.headers?);
            let mut values = self.proxies.contains(call.address()?).then(|| headers.get_all(name).iter())?;
            // Of two values, one is the client's own.
            values.next().filter(|_| values.next().is_none()).map(|value| value.as_bytes())
        });
        key.filter(|key| key.len() <= MAX_KEY_BYTES).unwrap_or_default()
    }

    #[inline(always)]
    pub(in crate::gate) fn network_of(&self, call: &Call<'_>) -> Network {
        match (call.address(), call.headers) {
            (Some(peer), Some(headers)) => self.proxies.client(peer, headers).into(),
            (Some(peer), None) => peer.into(),
            (None, _) => Network::UNKNOWN,
        }
    }

    #[inline(always)]
    pub(in crate::gate) fn plan_named(&self, name: &str) -> Option<usize> {
        self.plans_by_name.get(name.as_bytes()).copied().or_else(|| self.plan_in_any_case(name))
    }

    #[inline(never)]
    fn plan_in_any_case(&self, name: &str) -> Option<usize> {
        let mut buffer = [0; MAX_NAME_BYTES];
        let lower = buffer.get_mut(..name.len())?;
        lower.copy_from_slice(name.as_bytes());
        lower.make_ascii_lowercase();
        self.plans_by_name.get(lower).copied()
    }

    pub(in crate::gate) fn plan_with_id(&self, id: u64) -> Option<usize> {
        self.plans_by_id.get(&id).copied()
    }

    /// What [`identify`](Self::identify) needs in order to look the key up, if there is any point.
    #[inline(always)]
    pub(in crate::gate) fn guard_for(&self, key: &[u8]) -> Option<LocalGuard<'_>> {
        // Relaxed: the map publishes its own entries, and a call that races the first may miss it.
        (self.has_tenants.load(Ordering::Relaxed) && !key.is_empty()).then(|| self.tenants.guard())
    }

    /// The caller that has this key, and the plan that the host gave.
    #[inline(always)]
    pub(in crate::gate) fn identify<'a>(
        &'a self,
        key: &'a [u8],
        plan: Option<usize>,
        guard: &'a Option<LocalGuard<'_>>,
    ) -> Caller<'a> {
        let entry = guard.as_ref().and_then(|guard| self.tenants.get(key, guard));
        let plan = plan.or(entry.and_then(|entry| entry.plan)).or(self.default_plan);
        let profile = match (entry, plan) {
            (Some(entry), _) => Some(&self.profiles[entry.temper][plan.unwrap_or(self.plans_by_id.len())]),
            (None, Some(plan)) if !key.is_empty() => Some(&self.profiles[0][plan]),
            (None, _) => None,
        };
        let tenant = if profile.is_some() { key } else { &[] };
        Caller { tenant, profile: profile.unwrap_or(&self.anonymous), entry }
    }

    /// What reports call a caller.
    pub(in crate::gate) fn describe(&self, subject: Subject<'_>) -> String {
        let name = self.tenants.pin().get(subject.tenant).and_then(|entry| entry.name.clone());
        name.map_or_else(|| subject.to_string(), String::from)
    }
}
