//! A policy in the form that requests read.

mod caller;
mod compiler;
mod draft;
mod fill;
mod lane;
mod queue;
mod services;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ahash::{AHashMap, RandomState};
use http::HeaderName;

pub(super) use caller::{Caller, Subject};
pub(super) use compiler::Compiler;
use lane::Lane;
pub(super) use queue::{Place, Queue};
pub(super) use services::Services;

use super::Per;
use super::address::TrustedProxies;
use super::fleet::Debit;
use super::label::Label;
use super::name::Name;
use super::routing::Router;
use super::words::Words;
use crate::{Limiter, Priority};

/// What a limit counts: requests, one of the policy's units in order, or slots.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Unit(pub u8);

impl Unit {
    pub(super) const REQUESTS: Self = Self(0);
    pub(super) const IN_FLIGHT: Self = Self(63);

    fn bit(self) -> u64 {
        1 << self.0
    }
}

/// The routes that a call falls under, narrowest first.
pub(super) type Routes<'a> = [&'a Arc<RouteRules>];

/// Aligned so that its reference count, which charges and waiters write, is off the line that requests read.
#[repr(align(64))]
pub(super) struct Limit {
    pub name: Name,
    pub unit: Unit,
    pub per: Per,
    pub on_route: bool,
    pub shadow: bool,
    pub meter: Meter,
}

impl Limit {
    /// For a limit whose unit is not [`Unit::IN_FLIGHT`].
    #[inline(always)]
    pub(super) fn rate(&self) -> &Rate {
        match &self.meter {
            Meter::Rate(rate) => rate,
            Meter::Slots { .. } => unreachable!("slots have no rate"),
        }
    }
}

pub(super) enum Meter {
    Rate(Rate),
    /// `id` is the same under every plan and reload, so that slots in use stay counted.
    Slots {
        id: u64,
        capacity: u32,
    },
}

pub(super) struct Rate {
    pub lane: Arc<Lane>,
    pub label: Label,
    /// What a fleet knows it by.
    pub shared_name: Arc<str>,
    pub fail_closed: bool,
}

impl Rate {
    /// What a fleet is asked for, at the contract's price and with no wait.
    #[inline(always)]
    pub(super) fn debit<'a>(&'a self, key: &'a [u8], cost: u64) -> Debit<'a> {
        let (quota, fail_closed) = (self.label.quota, self.fail_closed);
        Debit { limit: &self.shared_name, key, quota, cost, price: 1.0, max_wait: Duration::ZERO, fail_closed }
    }
}

/// The limits of one plan or route.
#[derive(Default)]
pub(super) struct LimitSet {
    /// Request rates from the shortest period, then other units, then slots.
    pub limits: Vec<Arc<Limit>>,
    /// Its name in the lanes' limiters.
    pub engine_plan: Arc<str>,
    pub max_wait: Duration,
    pub lend: f64,
}

/// A plan, or the anonymous limits.
#[derive(Default)]
pub(super) struct Profile {
    pub name: Name,
    pub id: u64,
    pub priority: Priority,
    pub set: LimitSet,
    pub sole: Option<Sole>,
}

/// A profile's first limit, if that is all that a request meets and can only say yes or no.
pub(super) struct Sole {
    pub limiter: Limiter<[u8]>,
    pub kept_label: Option<&'static Label>,
}

pub(super) struct RouteRules {
    pub name: Name,
    pub id: u64,
    pub per: Per,
    pub exempt: bool,
    pub set: LimitSet,
    /// With [`Per::Tenant`], anonymous callers get tables of their own.
    pub for_addresses: Option<LimitSet>,
}

pub(super) struct TenantRules {
    pub plan: Option<usize>,
    /// Which row of [`Rules::profiles`] has its priority and lending.
    pub temper: usize,
    pub name: Option<Box<str>>,
    pub limits: Vec<Arc<Limit>>,
    /// The bits of the units for which `limits` replace the plan's.
    pub replaced: u64,
    pub max_wait: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Rules {
    pub proxies: TrustedProxies,
    pub identity_header: Option<HeaderName>,
    pub router: Router<Arc<RouteRules>>,
    pub routes_by_id: AHashMap<u64, Arc<RouteRules>>,
    pub anonymous: Profile,
    /// A row for each way in which tenants override priority and lending, the first for none. In a row, each plan
    /// in order, then the anonymous limits for tenants that have no plan.
    profiles: Vec<Vec<Profile>>,
    plans_by_name: Words<usize>,
    plans_by_id: AHashMap<u64, usize>,
    default_plan: Option<usize>,
    /// The one part that changes in place, when the host sets a tenant.
    tenants: papaya::HashMap<Box<[u8]>, TenantRules, RandomState>,
    has_tenants: AtomicBool,
    /// Indexed by [`Unit`].
    pub units: Vec<Name>,
    pub limits_units: bool,
    /// Whether the policy is in shadow mode, and every route with it.
    pub denies_nothing: bool,
    pub services: Arc<Services>,
}

impl Rules {
    pub(super) fn unit(&self, name: &str) -> Option<Unit> {
        let index = self.units.iter().position(|unit| unit.as_str().eq_ignore_ascii_case(name))?;
        Some(Unit(index as u8)).filter(|&unit| unit != Unit::REQUESTS)
    }
}
