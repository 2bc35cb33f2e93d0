//! What a caller is told about a limit.

use std::fmt;
use std::time::Duration;

use http::StatusCode;

use crate::gate::fleet::Refusal;
use crate::gate::label::Label;
use crate::gate::name::Name;
use crate::gate::quotas::whole_seconds;
use crate::{Denied, Quota, Reason};

/// The retry time of denials that end when other requests do.
const SOON: Duration = Duration::from_secs(1);

/// Why a call was denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Over a rate for now.
    Rate,
    /// It costs more than the limit can ever admit.
    Never,
    /// Too many requests are in progress.
    InFlight,
    /// The queue, or the caller's share of it, is full.
    QueueFull,
    /// Shed because the system is overloaded.
    Overloaded,
    /// The limit fails closed, and the cluster's store is down.
    Unavailable,
    /// The path is too long to match against the routes.
    PathTooLong,
    /// The host reserved from a unit that the policy does not declare.
    UnknownUnit,
}

/// A call was refused. It holds nothing of the caller's.
#[derive(Clone, Debug)]
pub struct Denial {
    pub(super) name: Name,
    pub(super) cause: Cause,
    pub(super) retry_after: Option<Duration>,
    pub(crate) label: Option<Label>,
    /// When it was decided, if that is known without reading the clock.
    pub(super) at: Option<u64>,
}

impl Denial {
    pub(super) fn plain(name: Name, cause: Cause) -> Self {
        let passes = matches!(cause, Cause::InFlight | Cause::Overloaded | Cause::Unavailable);
        Self { name, cause, retry_after: passes.then_some(SOON), label: None, at: None }
    }

    #[inline(always)]
    pub(super) fn by_rate(label: Label, denied: Denied) -> Self {
        match denied.reason() {
            Reason::Overloaded => Self::plain(Name::OVERLOAD, Cause::Overloaded),
            _ => Self { at: Some(denied.now), ..Self::until(label, denied.retry_after()) },
        }
    }

    pub(super) fn by_fleet(label: Label, refusal: &Refusal) -> Self {
        if refusal.unavailable {
            Self::plain(label.name, Cause::Unavailable)
        } else {
            Self::until(label, refusal.retry_after)
        }
    }

    #[inline]
    fn until(label: Label, retry_after: Option<Duration>) -> Self {
        let cause = if retry_after.is_some() { Cause::Rate } else { Cause::Never };
        Self { name: label.name, cause, retry_after, label: Some(label), at: None }
    }

    /// Of two denials, the one that lasts longer, so that a client that retries when told is not denied again.
    pub(super) fn or_longer(self, other: Self) -> Self {
        let span = |denial: &Self| denial.retry_after.unwrap_or(Duration::MAX);
        if span(&other) > span(&self) { other } else { self }
    }

    /// The limit's name: `requests`, `requests/1h`, `in_flight`, `POST /login requests`, `overload`.
    ///
    /// It is printable ASCII, with no quote or backslash.
    #[inline]
    pub fn limit(&self) -> &'static str {
        self.name.as_str()
    }

    /// Why it was denied.
    #[inline]
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// 429 if the caller is over a limit, and 503 if the trouble is ours.
    #[inline]
    pub fn status(&self) -> StatusCode {
        match self.cause {
            Cause::Rate | Cause::Never | Cause::InFlight | Cause::QueueFull => StatusCode::TOO_MANY_REQUESTS,
            Cause::Overloaded | Cause::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Cause::PathTooLong => StatusCode::URI_TOO_LONG,
            Cause::UnknownUnit => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    /// When the same call fits; a second if that depends on other requests. `None` if waiting will not help.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// The value for `Retry-After`: whole seconds, rounded up, and at least 1.
    #[inline]
    pub fn retry_after_secs(&self) -> Option<u64> {
        self.retry_after.map(|wait| whole_seconds(wait).max(1))
    }

    /// The state of the limit, if it is a rate.
    #[inline]
    pub fn standing(&self) -> Option<Standing> {
        Some(Standing { retry_after: self.retry_after, ..Standing::new(self.label?, 0) })
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = self.limit();
        match self.cause {
            Cause::Rate => write!(f, "over the limit `{limit}`"),
            Cause::Never => write!(f, "more than the limit `{limit}` can ever admit"),
            Cause::InFlight => write!(f, "too many requests in progress for the limit `{limit}`"),
            Cause::QueueFull => write!(f, "no room in the queue of the limit `{limit}`"),
            Cause::Overloaded => f.write_str("the service is overloaded"),
            Cause::Unavailable => write!(f, "the limit `{limit}` cannot be checked at present"),
            Cause::PathTooLong => f.write_str("the path is too long"),
            Cause::UnknownUnit => f.write_str("the policy declares no such unit"),
        }?;
        self.retry_after_secs().map_or(Ok(()), |seconds| write!(f, "; retry in {seconds} s"))
    }
}

impl std::error::Error for Denial {}

/// Where a caller stands with one rate, as the `RateLimit` headers report it.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    label: Label,
    remaining: u64,
    retry_after: Option<Duration>,
}

impl Standing {
    #[inline(always)]
    pub(super) fn new(label: Label, remaining: u64) -> Self {
        Self { label, remaining, retry_after: None }
    }

    /// The limit's name, as [`Denial::limit`] gives it.
    #[inline]
    pub fn name(&self) -> &'static str {
        self.label.name()
    }

    /// The caller's quota.
    #[inline]
    pub fn quota(&self) -> Quota {
        self.label.quota
    }

    /// How many more it could spend at once.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// How long until the whole burst is back or, after a denial, until the call fits.
    #[inline]
    pub fn reset(&self) -> Duration {
        self.retry_after.unwrap_or_else(|| self.label.time_to_fill(self.remaining))
    }
}
