//! Charging several local limits, all or none.

use std::time::Duration;

use smallvec::SmallVec;

use super::claim::{Check, Claim};
use super::slots::Slot;
use super::{Cause, Denial};
use crate::engine::{Amendment, Now, Receipt};
use crate::gate::Per;
use crate::gate::quotas::time_for;
use crate::gate::rules::{Limit, Meter, Place, Rate, Unit};
use crate::{Allowed, Request};

/// How often a claim is decided again when its denial is already out of date.
const RETRIES: usize = 2;

/// What a claim has been granted. Each `usize` is the index of a check.
#[derive(Default)]
pub(super) struct Booking {
    pub receipts: SmallVec<[(usize, Receipt); 4]>,
    pub slots: SmallVec<[Slot; 2]>,
    pub delay: Option<Delay>,
    /// The request rate with the least left, and how much that is.
    pub tightest: Option<(usize, u64)>,
    /// The caller's own request rate of the shortest period, which the controller goes by.
    pub paced: Option<(usize, Allowed)>,
}

#[derive(Clone, Copy)]
pub(super) struct Delay {
    pub check: usize,
    pub nanos: u64,
    pub until: u64,
    pub place: Option<Place>,
}

impl Booking {
    /// Frees the slots, and keeps the charges.
    #[inline]
    pub(super) fn clear(&mut self) {
        self.receipts.clear();
        self.slots.clear();
        (self.delay, self.tightest, self.paced) = (None, None, None);
    }
}

impl Check<'_> {
    /// A charge that is rolled back could deny another request meanwhile. That is harmless only if the other request
    /// is the same caller's and meets the same limits. Every other limit is looked at before any is charged.
    #[inline(always)]
    fn is_looked_at(&self) -> bool {
        self.limit.on_route || !self.max_wait.is_zero()
    }
}

impl Claim<'_> {
    /// Charges one group of checks, and fills in `booking`. A denial leaves it empty.
    #[inline(always)]
    pub(super) fn charge(&self, shadow: bool, booking: &mut Booking) -> Result<(), Denial> {
        if self.checks.is_empty() {
            return Ok(());
        }
        let now = self.core.clock.nanos();
        self.attempt(shadow, now, booking).or_else(|denial| self.retry(shadow, now, denial, booking))
    }

    /// All limits share one reading of the clock. One that has changed plan since then may deny for that alone.
    #[inline(never)]
    fn retry(&self, shadow: bool, mut then: u64, mut denial: Denial, booking: &mut Booking) -> Result<(), Denial> {
        for _ in 0..RETRIES {
            let now = self.core.clock.nanos();
            if denial.retry_after.is_none_or(|wait| wait > Duration::from_nanos(now.saturating_sub(then))) {
                break;
            }
            let Err(again) = self.attempt(shadow, now, booking) else { return Ok(()) };
            (then, denial) = (now, again);
        }
        Err(denial)
    }

    #[inline(never)]
    fn attempt(&self, shadow: bool, now: u64, booking: &mut Booking) -> Result<(), Denial> {
        if self.checks.len() > 1 {
            let mut may_delay = true;
            for (index, check) in self.group(shadow).filter(|(_, check)| check.is_looked_at()) {
                if let Err(denial) = self.look(check, now, &mut may_delay) {
                    return Err(
                        self.longest(shadow, now, denial, |other, check| other > index || !check.is_looked_at())
                    );
                }
            }
        }
        for (index, check) in self.group(shadow) {
            if let Err(denial) = self.take(index, check, now, booking) {
                self.roll_back(booking, None, true);
                return Err(self.longest(shadow, now, denial, |other, check| other > index && !check.is_looked_at()));
            }
        }
        Ok(())
    }

    /// What the enforced limits would say, without charging them.
    pub(super) fn peek(&self) -> Result<(), Denial> {
        let look = |(_, check)| self.look(check, self.core.clock.nanos(), &mut true).err();
        self.group(false).filter_map(look).reduce(Denial::or_longer).map_or(Ok(()), Err)
    }

    /// A check that is still `unasked` may deny for longer.
    #[inline(always)]
    fn longest(&self, shadow: bool, now: u64, denial: Denial, unasked: impl Fn(usize, &Check<'_>) -> bool) -> Denial {
        let others = self.group(shadow).filter(|&(index, check)| unasked(index, check));
        others.filter_map(|(_, check)| self.look(check, now, &mut true).err()).fold(denial, Denial::or_longer)
    }

    /// Only one limit may delay: after the longer of two waits, the other limit's requests would act in a bunch.
    fn look(&self, check: &Check<'_>, now: u64, may_delay: &mut bool) -> Result<(), Denial> {
        let limit = &**check.limit;
        match limit.meter {
            Meter::Slots { id, capacity } if self.core.slots.in_use(id, self.subject.key(limit.per)) >= capacity => {
                Err(no_slot(limit, capacity))
            }
            Meter::Slots { .. } => Ok(()),
            Meter::Rate(ref rate) if check.max_wait.is_zero() || !*may_delay => {
                match self.request(check, rate, now).verdict(Duration::ZERO) {
                    Ok(_) => Ok(()),
                    Err(denied) => Err(Denial::by_rate(rate.label, denied)),
                }
            }
            Meter::Rate(ref rate) => {
                self.queue(check, rate, now, false).map(|(_, receipt, _)| *may_delay = receipt.grant.delay == 0)
            }
        }
    }

    #[inline(always)]
    fn take(&self, index: usize, check: &Check<'_>, now: u64, booking: &mut Booking) -> Result<(), Denial> {
        let limit = &**check.limit;
        match limit.meter {
            Meter::Slots { id, capacity } => {
                let slot = self.core.slots.take(id, self.subject.key(limit.per), capacity);
                booking.slots.push(slot.ok_or_else(|| no_slot(limit, capacity))?);
            }
            Meter::Rate(ref rate) if check.max_wait.is_zero() || booking.delay.is_some() => {
                match self.request(check, rate, now).charge(Duration::ZERO) {
                    Ok((allowed, receipt)) => record(booking, index, limit, allowed, receipt),
                    Err(denied) => return Err(Denial::by_rate(rate.label, denied)),
                }
            }
            Meter::Rate(ref rate) => {
                let (allowed, receipt, place) = self.queue(check, rate, now, true)?;
                record(booking, index, limit, allowed, receipt);
                let nanos = receipt.grant.delay;
                booking.delay = (nanos > 0).then_some(Delay { check: index, nanos, until: now + nanos, place });
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn request<'a>(&'a self, check: &Check<'a>, rate: &'a Rate, now: u64) -> Request<'a, [u8]> {
        let key = self.subject.key(check.limit.per);
        rate.lane.limiter().request(key).plan(check.engine_plan).cost(check.cost).at_nanos(now)
    }

    /// Asks a limit that may delay, with the patience that this caller has left in its queue.
    #[inline(never)]
    fn queue(&self, check: &Check<'_>, rate: &Rate, now: u64, charge: bool) -> Result<Queued, Denial> {
        let request = self.request(check, rate, now);
        let ask = |patience| {
            let answer = if charge { request.charge(patience) } else { request.verdict(patience) };
            answer.map(|(allowed, receipt)| (allowed, receipt, None)).map_err(|denied| {
                let denial = Denial::by_rate(rate.label, denied);
                if denial.cause == Cause::Rate { Denial { cause: Cause::QueueFull, ..denial } } else { denial }
            })
        };
        if !self.shares_queue(check) {
            return ask(check.max_wait);
        }
        ask(Duration::ZERO).or_else(|_| {
            let mut places = rate.lane.queue.at(now);
            let caller = places.caller(self.subject);
            let (allowed, receipt, _) = ask(check.max_wait.saturating_sub(places.booked_by(caller)))?;
            let (length, delay) = (time_for(rate.label.quota, check.cost), receipt.grant.delay);
            Ok((allowed, receipt, (charge && delay > 0).then(|| places.book(caller, length, now + delay))))
        })
    }

    /// Whether the check may wait, in a queue that other callers use too.
    #[inline]
    pub(super) fn shares_queue(&self, check: &Check<'_>) -> bool {
        !check.max_wait.is_zero() && self.subject.key(check.limit.per) != self.subject.key(Per::Tenant)
    }

    /// Frees the slots, and cancels every charge but that of `kept`: in full, if it is done `at_once`.
    pub(super) fn roll_back(&self, booking: &mut Booking, kept: Option<usize>, at_once: bool) {
        for (index, receipt) in booking.receipts.iter().filter(|&&(index, _)| Some(index) != kept) {
            let (limit, now) = (self.checks[*index].limit, receipt.grant.now);
            let lane = &limit.rate().lane;
            lane.limiter().amend(self.subject.key(limit.per), receipt, Amendment::Cancel(at_once.then_some(now)));
            if let Some(Delay { place: Some(place), .. }) = booking.delay.filter(|delay| delay.check == *index) {
                lane.queue.at(now).cancel(place);
            }
        }
        booking.clear();
    }
}

type Queued = (Allowed, Receipt, Option<Place>);

#[inline(always)]
fn record(booking: &mut Booking, index: usize, limit: &Limit, allowed: Allowed, receipt: Receipt) {
    booking.receipts.push((index, receipt));
    if limit.unit == Unit::REQUESTS {
        let remaining = allowed.remaining();
        if booking.tightest.is_none_or(|(_, least)| remaining < least) {
            booking.tightest = Some((index, remaining));
        }
        if !limit.on_route && booking.paced.is_none() {
            booking.paced = Some((index, allowed));
        }
    }
}

fn no_slot(limit: &Limit, capacity: u32) -> Denial {
    Denial::plain(limit.name, if capacity == 0 { Cause::Never } else { Cause::InFlight })
}
