//! Leave to go ahead, and what is held meanwhile.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use super::held::Pooled;
use super::{Account, Charge, Denial, Standing};
use crate::gate::label::Label;

/// A call was admitted. Keep this until its response has ended: dropping it frees the call's `in_flight` slots.
#[must_use = "dropping a permit ends the request"]
pub struct Permit {
    /// The one limit that it met, and what is left of that. Any other standing is in `held`, so that this stays small.
    pub(super) sole: Option<(&'static Label, u64)>,
    pub(super) held: Option<Pooled>,
}

impl Permit {
    /// The enforced request rate that has the least left. `None` if there is none, as on an exempt route.
    #[inline]
    pub fn standing(&self) -> Option<Standing> {
        self.tightest().map(|(&label, remaining)| Standing::new(label, remaining))
    }

    #[inline(always)]
    pub(crate) fn tightest(&self) -> Option<(&Label, u64)> {
        self.sole.or_else(|| self.held.as_ref()?.tightest.as_ref().map(|(label, remaining)| (label, *remaining)))
    }

    /// The denial that the call would have had, were its limits not in shadow mode.
    pub fn shadowed(&self) -> Option<&Denial> {
        self.held.as_ref()?.shadowed.as_ref()
    }

    /// How long the call was queued.
    pub fn delay(&self) -> Duration {
        Duration::from_nanos(self.held.as_ref().and_then(|held| held.enforced.delay).map_or(0, |delay| delay.nanos))
    }

    /// Says that the response's head is ready, so that the overload controller does not take a long stream or a slow
    /// client for a slow backend. The `in_flight` slots stay held.
    #[inline]
    pub fn responded(&mut self) {
        if let Some(held) = &mut self.held {
            held.load = None;
        }
    }

    /// A handle for reserving units that holds no slot. `None` if the policy limits no unit.
    #[inline]
    pub fn account(&self) -> Option<Account> {
        Some(&self.held.as_ref()?.account).filter(|account| account.is_open()).cloned()
    }

    /// See [`Account::reserve`].
    pub async fn reserve(&self, unit: &str, estimate: u64) -> Result<Charge, Denial> {
        self.borrow_account().reserve(unit, estimate).await
    }

    /// See [`Account::try_reserve`].
    pub fn try_reserve(&self, unit: &str, estimate: u64) -> Result<Charge, Denial> {
        self.borrow_account().try_reserve(unit, estimate)
    }

    fn borrow_account(&self) -> &Account {
        static UNLIMITED: LazyLock<Account> = LazyLock::new(Account::default);
        self.held.as_ref().map_or_else(|| &*UNLIMITED, |held| &held.account)
    }

    /// The charge that [`Call::reserve`](crate::gate::Call::reserve) asked for. Any later one is empty.
    pub fn take_charge(&mut self) -> Charge {
        self.held.as_mut().map(|held| std::mem::take(&mut held.charge)).unwrap_or_default()
    }
}

/// What is left of a permit once only its slots matter: one word, for a response's body to carry.
#[cfg(feature = "tower")]
pub(crate) struct HeldSlots {
    _held: Pooled,
}

#[cfg(feature = "tower")]
impl Permit {
    /// Once the response's head is ready: lets go of everything but the slots.
    #[inline(always)]
    pub(crate) fn take_slots(&mut self) -> Option<HeldSlots> {
        self.responded();
        let holds_slots = |held: &Pooled| !held.enforced.slots.is_empty() || !held.shadow.slots.is_empty();
        self.held.take().filter(holds_slots).map(|held| HeldSlots { _held: held })
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("standing", &self.standing())
            .field("shadowed", &self.shadowed())
            .finish_non_exhaustive()
    }
}
