//! The headers that tell a client where it stands.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::ietf;
use crate::gate::{Label, whole_seconds};

const X_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const X_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const X_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

/// Which headers describe a request's tightest limit. `Retry-After` is sent whatever the choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum RateLimitHeaders {
    /// RateLimit and RateLimit-Policy, as in draft-ietf-httpapi-ratelimit-headers-11
    #[default]
    Ietf,
    /// X-RateLimit-Limit, X-RateLimit-Remaining and X-RateLimit-Reset
    Legacy,
    /// Both sets
    Both,
    /// Neither
    None,
}

impl RateLimitHeaders {
    /// Adds the headers for a rate that has so much `remaining`. `retry_after` is a refusal's wait, in seconds.
    #[inline(always)]
    pub(super) fn write(self, label: &Label, remaining: u64, retry_after: Option<u64>, to: &mut HeaderMap) {
        if matches!(self, Self::Ietf | Self::Both) {
            ietf::write(label, remaining, retry_after, to);
        }
        if matches!(self, Self::Legacy | Self::Both) {
            write_legacy(label, remaining, retry_after, to);
        }
    }
}

fn write_legacy(label: &Label, remaining: u64, retry_after: Option<u64>, to: &mut HeaderMap) {
    // These hold one value each, so where the service sent its own, they stay.
    if !to.contains_key(X_REMAINING) {
        to.insert(X_LIMIT, number(label.quota.burst_size()));
        to.insert(X_REMAINING, number(remaining));
        to.insert(X_RESET, number(retry_after.unwrap_or_else(|| whole_seconds(label.time_to_fill(remaining)))));
    }
}

pub(super) fn text(ascii: Vec<u8>) -> HeaderValue {
    HeaderValue::from_maybe_shared(Bytes::from(ascii)).expect("a limit's name is printable ASCII")
}

/// Most waits are a single digit, which needs no allocation.
pub(super) fn number(value: u64) -> HeaderValue {
    match usize::try_from(value) {
        Ok(digit @ 0..10) => HeaderValue::from_static(&"0123456789"[digit..=digit]),
        _ => text(itoa::Buffer::new().format(value).into()),
    }
}
