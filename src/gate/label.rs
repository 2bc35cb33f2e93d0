//! What clients are told of a rate.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::name::Name;
use super::quotas::time_for;
use crate::Quota;

/// The most labels that a process keeps, over all its reloads.
pub(crate) const KEPT_LABELS: usize = 256;

/// A rate's name and quota.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    pub(super) name: Name,
    pub quota: Quota,
    /// Which of the kept labels it is, so that what is written about it can be kept too.
    #[cfg_attr(not(feature = "tower"), expect(dead_code))]
    pub number: Option<usize>,
}

impl Label {
    pub(super) fn new(name: Name, quota: Quota) -> Self {
        Self { name, quota, number: None }
    }

    #[inline]
    pub(crate) fn name(&self) -> &'static str {
        self.name.as_str()
    }

    /// How long until the whole burst is back.
    #[inline]
    pub(crate) fn time_to_fill(&self, remaining: u64) -> Duration {
        time_for(self.quota, self.quota.burst_size().saturating_sub(remaining))
    }

    /// The same label with a number, unless all are taken.
    pub(super) fn kept(self) -> Option<&'static Self> {
        static KEPT: Mutex<Vec<&Label>> = Mutex::new(Vec::new());
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        let known = kept.iter().copied().find(|known| (known.name, known.quota) == (self.name, self.quota));
        let number = kept.len();
        known.or_else(|| {
            (number < KEPT_LABELS).then(|| *kept.push_mut(Box::leak(Box::new(Self { number: Some(number), ..self }))))
        })
    }
}
