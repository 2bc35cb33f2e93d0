//! Turns the parts of a policy into limits, seated where their predecessors were.

use std::sync::Arc;

use ahash::{AHashMap, RandomState};

use super::lane::{Family, Lane, Seats};
use super::{Limit, LimitSet, Meter, Rate, RouteRules, Unit};
use crate::gate::label::{KEPT_LABELS, Label};
use crate::gate::name::Name;
use crate::gate::policy::{Limits, Per, Policy, REQUESTS, Route, validate};
use crate::gate::quotas::period_name;
use crate::gate::routing::Pattern;
use crate::{Clock, Plan, Priority, Quota};

/// The family of lanes that all plans share.
pub(super) const TENANTS: Scope<'static> =
    Scope { id: "", prefix: "", per: Per::Tenant, route: None, keeps_labels: true };
pub(super) const OVERRIDES: Scope<'static> = Scope { keeps_labels: false, ..TENANTS };
pub(super) const ANONYMOUS: Scope<'static> = Scope { id: "anonymous:", prefix: "anonymous ", ..TENANTS };

/// Whose limits these are.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    /// The same across reloads and replicas.
    id: &'a str,
    /// Starts the names of its limits.
    prefix: &'a str,
    per: Per,
    route: Option<&'a Route>,
    /// Off where there may be so many labels that none would be left for the plans.
    keeps_labels: bool,
}

/// Where everything of one policy sits. The next policy starts from it.
#[derive(Default)]
pub(super) struct Layout {
    /// By scope and unit.
    pub families: AHashMap<String, Family>,
    /// By plan or route.
    pub owners: AHashMap<String, Owner>,
}

/// What a plan or route has in the limiters.
///
/// It has two names there. A reload that changes it prepares the idle name, and then switches to that name together
/// with everything else, so no request sees some of its new quotas and some of its old.
pub(super) struct Owner {
    pub names: [Arc<str>; 2],
    pub active: usize,
    pub seats: Seating,
    pub priority: Priority,
    pub lend: f64,
    /// `None` for a route, and for anonymous callers.
    pub plan_name: Option<Name>,
}

/// By unit.
pub(super) type Seating = Vec<(Name, Seats)>;

impl Owner {
    pub(super) fn plan(&self, quota: Quota) -> Plan {
        Plan::new(quota).priority(self.priority).lend(self.lend)
    }
}

pub(super) fn seats(seating: &Seating) -> impl Iterator<Item = &(Quota, Arc<Lane>)> + Clone {
    seating.iter().flat_map(|(_, seats)| seats)
}

pub(super) struct Draft<'a> {
    pub policy: &'a Policy,
    pub clock: &'a Clock,
    pub hasher: &'a RandomState,
    pub units: &'a [Name],
    pub earlier: &'a Layout,
    /// A plan of the earlier policy that this one lacks.
    pub departed: Option<&'a Owner>,
    pub layout: &'a mut Layout,
}

impl Draft<'_> {
    /// The limits of a plan or route, which is known by `id` across reloads.
    pub(super) fn set(&mut self, id: String, scope: Scope<'_>, name: Name, limits: &Limits) -> LimitSet {
        let earlier = self.earlier.owners.get(&id);
        let plan_name = Some(name).filter(|_| scope.id == TENANTS.id);
        // A new plan may be an old one renamed.
        let predecessor = earlier.or(plan_name.and(self.departed));
        let (compiled, seating) = self.limits(scope, limits, predecessor.map(|owner| &owner.seats));
        let priority = limits.priority.as_ref().map_or(Priority::Normal, |priority| priority.value);
        let lend = limits.lend.as_ref().map_or(1.0, |lend| lend.value);
        let (names, active) = match earlier {
            Some(earlier) => {
                let places = |seating| seats(seating).map(|(quota, lane)| (*quota, Arc::as_ptr(lane)));
                let same =
                    (earlier.priority, earlier.lend) == (priority, lend) && places(&earlier.seats).eq(places(&seating));
                (earlier.names.clone(), earlier.active ^ usize::from(!same))
            }
            // Every request compares the name, so it is short.
            None => ([0, 1].map(|side| format!("{:014x}.{side}", self.hasher.hash_one(&id) >> 8).into()), 0),
        };
        let engine_plan = names[active].clone();
        self.layout.owners.insert(id, Owner { names, active, seats: seating, priority, lend, plan_name });
        let max_wait = limits.max_wait.as_ref().map(|wait| wait.value).unwrap_or_default();
        LimitSet { limits: compiled, engine_plan, max_wait, lend }
    }

    pub(super) fn limits(
        &mut self,
        scope: Scope<'_>,
        limits: &Limits,
        earlier: Option<&Seating>,
    ) -> (Vec<Arc<Limit>>, Seating) {
        let shadow = scope.route.and_then(|route| route.shadow).unwrap_or(self.policy.shadow);
        let limit = |name, unit, meter| {
            Arc::new(Limit { name, unit, per: scope.per, on_route: scope.route.is_some(), shadow, meter })
        };
        let (mut compiled, mut seating) = (Vec::new(), Seating::new());
        for (unit, &unit_name) in (0..).map(Unit).zip(self.units) {
            let mut quotas: Vec<Quota> = limits.quotas(unit_name.as_str()).filter(|q| !q.is_unlimited()).collect();
            if quotas.is_empty() {
                continue;
            }
            quotas.sort_unstable_by_key(Quota::period);
            let family = format!("{}{}", scope.id, unit_name.as_str());
            let held = earlier.into_iter().flatten().find(|(unit, _)| unit.as_str() == unit_name.as_str());
            let seats = self.seat(scope, &family, &quotas, held.map_or(&Seats::new(), |(_, seats)| seats));
            let closed_units = self.policy.cluster.iter().flat_map(|cluster| &cluster.value.fail_closed);
            let fail_closed = scope.route.is_some_and(|route| route.fail_closed)
                || closed_units.into_iter().any(|unit| unit == unit_name.as_str());
            for (rank, (quota, lane)) in seats.iter().cloned().enumerate() {
                let period = period_name(quota);
                let suffix = if rank == 0 { String::new() } else { format!("/{period}") };
                let name = Name::new(&format!("{}{}{suffix}", scope.prefix, unit_name.as_str()));
                let shared_name = format!("{family}/{period}").into();
                let label = Label::new(name, quota);
                let kept = if scope.keeps_labels && unit == Unit::REQUESTS { label.kept() } else { None };
                let label = kept.map_or(label, |&kept| kept);
                compiled.push(limit(name, unit, Meter::Rate(Rate { lane, label, shared_name, fail_closed })));
            }
            seating.push((unit_name, seats));
        }
        if let Some(capacity) = limits.in_flight.as_ref().map(|slots| slots.value).filter(|&slots| slots < u32::MAX) {
            let slots = Meter::Slots { id: self.hasher.hash_one(scope.id), capacity };
            compiled.push(limit(Name::new(&format!("{}in_flight", scope.prefix)), Unit::IN_FLIGHT, slots));
        }
        (compiled, seating)
    }

    fn seat(&mut self, scope: Scope<'_>, family: &str, quotas: &[Quota], earlier: &Seats) -> Seats {
        let inherited = || {
            let lanes = self.earlier.families.get(family).cloned().unwrap_or_default();
            if scope.id != TENANTS.id {
                return lanes.used_by([earlier].into_iter());
            }
            lanes.used_by(self.earlier.owners.values().flat_map(|owner| &owner.seats).map(|(_, seats)| seats))
        };
        let lanes = self.layout.families.entry(family.into()).or_insert_with(inherited);
        let max_tenants = self.policy.max_tenants.as_ref().map(|most| most.value);
        lanes.seat(quotas, earlier, |quota| Lane::new(quota, self.clock, max_tenants))
    }

    pub(super) fn routes(&mut self) -> Vec<(Pattern, Arc<RouteRules>)> {
        let policy = self.policy;
        // Routes with the same `match` are told apart by number. One on trial comes last wherever it is written, so
        // that adding it takes neither the name nor the usage of the one in force.
        let mut routes: Vec<&Route> = policy.routes.iter().collect();
        routes.sort_by_key(|route| route.shadow == Some(true));
        let mut seen = AHashMap::<String, usize>::new();
        let mut numbered = |text: String| match *seen.entry(text.clone()).and_modify(|n| *n += 1).or_insert(1) {
            1 => text,
            number => format!("{text} #{number}"),
        };
        let keeps_labels = routes.len() <= KEPT_LABELS / 4;
        let compile = |route: &Route| {
            let pattern = validate::pattern(route).expect("the policy has been validated");
            let name = numbered(pattern.to_string());
            let id = numbered(format!("{} per {}", pattern.identity(), route.per.as_str()));
            let prefix = format!("{name} ");
            let mut set = |callers: &str| {
                let id = format!("{id}:{callers}");
                self.set(
                    id.clone(),
                    Scope { id: &id, prefix: &prefix, per: route.per, route: Some(route), keeps_labels },
                    Name::NONE,
                    &route.limits,
                )
            };
            let (set, for_addresses) = (set(""), (route.per == Per::Tenant).then(|| set(ANONYMOUS.id)));
            let (name, id) = (Name::new(&name), self.hasher.hash_one(&id));
            (pattern, Arc::new(RouteRules { name, id, per: route.per, exempt: route.exempt, set, for_addresses }))
        };
        routes.into_iter().map(compile).collect()
    }
}

impl Layout {
    /// The lanes that the plans share for these units.
    pub(super) fn tenant_lanes(&self, units: &[Name]) -> impl Iterator<Item = &Arc<Lane>> {
        units.iter().filter_map(|unit| self.families.get(unit.as_str())).flat_map(Family::lanes)
    }

    /// The lanes that the controller paces: callers' own request rates.
    pub(super) fn paced_lanes(&self) -> impl Iterator<Item = &Arc<Lane>> {
        let families = [TENANTS, ANONYMOUS].map(|scope| self.families.get(&format!("{}{REQUESTS}", scope.id)));
        families.into_iter().flatten().flat_map(Family::lanes)
    }
}
