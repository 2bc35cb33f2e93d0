//! Compiles a whole policy's plans, tenants and routes into rules. It puts nothing in force.

use std::sync::atomic::Ordering;

use super::compiler::{ByKey, Compiler};
use super::draft::{ANONYMOUS, Draft, Layout, OVERRIDES, Seating, TENANTS};
use super::{Meter, Profile, Rules, Sole, TenantRules, Unit};
use crate::gate::name::Name;
use crate::gate::policy::{Limits, REQUESTS, Temper, Tenant};
use crate::gate::routing::Router;

impl Compiler {
    /// Compiles the plans, routes and tenants into `rules`, and returns the tenants' overrides.
    pub(super) fn fill(&mut self, rules: &mut Rules, earlier: &Layout) -> ByKey<Seating> {
        let (policy, clock, hasher, units) = (&self.policy, &self.clock, &self.hasher, &rules.units.clone());
        let is_gone = |name: Name| name.as_str() != "anonymous" && rules.plan_named(name.as_str()).is_none();
        let departed = earlier.owners.values().find(|owner| owner.plan_name.is_some_and(is_gone));
        let mut draft = Draft { policy, clock, hasher, units, earlier, departed, layout: &mut self.layout };
        let is_steered = rules.services.controller.is_some();
        let profile = |draft: &mut Draft<'_>, scope, id: String, name: &str, limits: &Limits| {
            let set = draft.set(id, scope, Name::new(name), limits);
            let mut on_admission = set.limits.iter().filter(|l| [Unit::REQUESTS, Unit::IN_FLIGHT].contains(&l.unit));
            let has_one_rate = on_admission.next().is_some_and(|limit| matches!(limit.meter, Meter::Rate(_)))
                && on_admission.next().is_none();
            let is_simple = has_one_rate && !is_steered && !policy.shadow && set.max_wait.is_zero();
            let rate = is_simple.then(|| set.limits[0].rate());
            let sole = rate.map(|rate| Sole { limiter: rate.lane.limiter().clone(), kept_label: rate.label.kept() });
            let priority = limits.priority.as_ref().map(|priority| priority.value).unwrap_or_default();
            Profile { name: Name::new(name), id: hasher.hash_one(name), priority, set, sole }
        };

        let anonymous = policy.anonymous_limits();
        rules.anonymous = profile(&mut draft, ANONYMOUS, "anonymous".into(), "anonymous", &anonymous);
        let plans = policy.plans.iter().map(|(name, plan)| (&**name, &plan.value));
        let plans: Vec<(&str, &Limits)> = plans.chain([("anonymous", &anonymous)]).collect();
        let row = |draft: &mut Draft<'_>, temper: Temper| {
            // Plans with the most quotas found the lanes, so that the others can join the nearest.
            let mut order: Vec<usize> = (0..plans.len()).collect();
            order.sort_by_key(|&index| std::cmp::Reverse(plans[index].1.quotas(REQUESTS).count()));
            let mut row: Vec<Profile> = plans.iter().map(|_| Profile::default()).collect();
            for index in order {
                let (name, limits) = plans[index];
                row[index] = profile(draft, TENANTS, format!("{temper:?} {name}"), name, &temper.applied_to(limits));
            }
            row
        };
        rules.profiles.push(row(&mut draft, Temper::default()));
        rules.plans_by_id = (rules.profiles[0].iter().map(|plan| plan.id)).zip(0..policy.plans.len()).collect();

        self.tempers = vec![Temper::default()];
        let mut overrides = ByKey::new();
        let listed = self.listed.iter().filter(|&(key, _)| !self.hosted.contains_key(key));
        rules.tenants.pin().reserve(self.listed.len() + self.hosted.len());
        for (key, tenant) in listed.chain(&self.hosted) {
            let (entry, seating) =
                compile_tenant(&mut draft, rules, tenant, self.overrides.get(key), &mut self.tempers);
            rules.add_tenant(key, entry);
            if !seating.is_empty() {
                overrides.insert(key.clone(), seating);
            }
        }
        rules.profiles.extend(self.tempers[1..].iter().map(|&temper| row(&mut draft, temper)));

        let routes = draft.routes();
        rules.routes_by_id = routes.iter().map(|(_, route)| (route.id, route.clone())).collect();
        rules.router = Router::new(routes.into_iter().map(|(pattern, route)| (pattern, route.exempt, route)));
        let mut seatings = self.layout.owners.values().map(|owner| &owner.seats).chain(overrides.values());
        rules.limits_units = seatings.any(|seating| seating.iter().any(|(unit, _)| unit.as_str() != REQUESTS));
        overrides
    }
}

pub(super) fn compile_tenant(
    draft: &mut Draft<'_>,
    rules: &Rules,
    tenant: &Tenant,
    earlier: Option<&Seating>,
    tempers: &mut Vec<Temper>,
) -> (TenantRules, Seating) {
    let own = &tenant.limits;
    let (limits, seating) = draft.limits(OVERRIDES, own, earlier);
    let stated = (0..).map(Unit).zip(draft.units).filter(|(_, name)| own.states(name.as_str()));
    let replaced = stated.map(|(unit, _)| unit).chain(own.in_flight.as_ref().map(|_| Unit::IN_FLIGHT));
    let temper = Temper::of(own);
    if !tempers.contains(&temper) {
        tempers.push(temper);
    }
    let entry = TenantRules {
        plan: tenant.plan.as_ref().and_then(|name| rules.plan_named(&name.value)),
        temper: tempers.iter().take_while(|&&known| known != temper).count(),
        name: tenant.name.as_deref().map(Into::into),
        limits,
        replaced: replaced.map(Unit::bit).sum(),
        max_wait: own.max_wait.as_ref().map(|wait| wait.value),
    };
    (entry, seating)
}

impl Rules {
    pub(super) fn add_tenant(&self, key: &[u8], entry: TenantRules) {
        self.tenants.pin().insert(key.into(), entry);
        // Relaxed: see `guard_for`.
        self.has_tenants.store(true, Ordering::Relaxed);
    }
}
