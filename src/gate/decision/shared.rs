//! A claim as the fleet sees it: its rates. Slots are each replica's own.

use std::time::Duration;

use smallvec::SmallVec;

use super::Denial;
use super::booking::{Booking, Delay};
use super::claim::{Check, Claim};
use crate::Plan;
use crate::engine::Now;
use crate::gate::fleet::{Answer, Debit, Refusal};
use crate::gate::quotas::time_for;
use crate::gate::rules::Unit;

impl Claim<'_> {
    pub(super) fn take_from_fleet(&self, shadow: bool) -> Answer {
        match &self.services.fleet {
            Some(fleet) if self.rates(shadow).next().is_some() => self.with_debits(shadow, |debits| fleet.take(debits)),
            _ => Answer::Granted,
        }
    }

    /// For a claim that the fleet would ask the store about, but that cannot wait.
    pub(super) fn take_on_credit(&self, shadow: bool) -> Result<(), Denial> {
        let Some(fleet) = &self.services.fleet else { return Ok(()) };
        self.with_debits(shadow, |debits| fleet.take_now(debits)).map_err(|refusal| self.refused(shadow, &refusal))
    }

    #[inline(always)]
    pub(super) fn with_debits<T>(&self, shadow: bool, act: impl FnOnce(&[Debit<'_>]) -> T) -> T {
        let mut debits = SmallVec::<[_; 6]>::new();
        self.rates(shadow)
            .for_each(|(_, check)| debits.push(Debit { max_wait: self.patience(check), ..self.debit(check) }));
        act(&debits)
    }

    /// Each replica keeps a caller to its share of the fleet's queue, as it does of its own.
    #[inline(always)]
    fn patience(&self, check: &Check<'_>) -> Duration {
        if !self.shares_queue(check) {
            return check.max_wait;
        }
        let places = check.limit.rate().lane.queue.at(self.core.clock.nanos());
        check.max_wait.saturating_sub(places.booked_by(places.caller(self.subject)))
    }

    /// Lengthens the wait to the fleet's, and the caller's place in the queue with it.
    #[cold]
    pub(super) fn wait_for_fleet(&self, booking: &mut Booking, wait: Duration) {
        let patient = self.rates(false).filter(|(_, check)| !check.max_wait.is_zero()).map(|(index, _)| index);
        let Some(index) = booking.delay.map(|delay| delay.check).or(patient.last()) else { return };
        let (check, now, nanos) = (&self.checks[index], self.core.clock.nanos(), crate::clock::nanos(wait));
        let mut place = booking.delay.and_then(|delay| delay.place);
        if self.shares_queue(check) {
            let rate = check.limit.rate();
            let mut places = rate.lane.queue.at(now);
            if place.is_none_or(|local| places.cancel(local)) {
                let caller = places.caller(self.subject);
                place = Some(places.book(caller, time_for(rate.label.quota, check.cost), now + nanos));
            }
        }
        booking.delay = Some(Delay { check: index, nanos, until: now + nanos, place });
    }

    pub(super) fn refused(&self, shadow: bool, refusal: &Refusal) -> Denial {
        let (_, check) = self.rates(shadow).nth(refusal.index).expect("a fleet refuses one of the debits it was given");
        Denial::by_fleet(check.limit.rate().label, refusal)
    }

    #[inline]
    pub(super) fn refund_fleet(&self, shadow: bool, kept: Option<usize>) {
        if let Some(fleet) = &self.services.fleet {
            let undone = self.rates(shadow).filter(|&(index, _)| Some(index) != kept);
            undone.for_each(|(_, check)| self.debit(check).settle(&**fleet, 0));
        }
    }

    #[inline(always)]
    fn rates(&self, shadow: bool) -> impl Iterator<Item = (usize, &Check<'_>)> {
        self.group(shadow).filter(|(_, check)| check.limit.unit != Unit::IN_FLIGHT)
    }

    #[inline(always)]
    fn debit<'a>(&'a self, check: &Check<'a>) -> Debit<'a> {
        let (limit, rate) = (check.limit, check.limit.rate());
        let is_own_request_rate = limit.unit == Unit::REQUESTS && !limit.on_route;
        let is_lent = self.terms.boost > 1.0 && is_own_request_rate && Plan::new(rate.label.quota).is_paced();
        let price = if is_lent { self.terms.boost.recip() as f32 } else { 1.0 };
        Debit { price, max_wait: check.max_wait, ..rate.debit(self.subject.key(limit.per), check.cost) }
    }
}
