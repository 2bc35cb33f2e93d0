//! The values of `RateLimit` and `RateLimit-Policy`, as in draft-ietf-httpapi-ratelimit-headers-11.
//!
//! A plan's values keep recurring, so each is written once and then borrowed by every response.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use itoa::Buffer;

use crate::Quota;
use crate::gate::{KEPT_LABELS, Label, whole_seconds};

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATELIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

/// The largest integer of a structured field (RFC 9651, section 3.3.1).
const MAX_INTEGER: u64 = 999_999_999_999_999;
/// The most `RateLimit` values that are kept for one label: some 300 KB.
const MAX_STATES: u64 = 4096;

type Text = Box<[u8]>;

struct Kept {
    policy: Text,
    token_seconds: Option<u64>,
    /// By the number of tokens used.
    states: Box<[OnceLock<Text>]>,
}

/// Adds both fields. `retry_after` is a refusal's wait, in seconds.
pub(super) fn write(label: &Label, remaining: u64, retry_after: Option<u64>, to: &mut HeaderMap) {
    static KEPT: [OnceLock<Kept>; KEPT_LABELS] = [const { OnceLock::new() }; _];

    let (name, quota) = (label.name(), label.quota);
    let Some(kept) = label.number.map(|number| KEPT[number].get_or_init(|| Kept::new(name, quota))) else {
        let state = state(name, remaining, retry_after.or(token_seconds(quota)));
        return append(state.into(), policy(name, quota).into(), to);
    };
    let seconds = retry_after.or(kept.token_seconds);
    let used = quota.burst_size().checked_sub(remaining).filter(|_| seconds == kept.token_seconds);
    let policy = Bytes::from_static(&kept.policy);
    match used.and_then(|used| kept.states.get(usize::try_from(used).ok()?)) {
        Some(slot) => append(Bytes::from_static(slot.get_or_init(|| state(name, remaining, seconds))), policy, to),
        None => append(state(name, remaining, seconds).into(), policy, to),
    }
}

/// Both fields are lists, so ours join any that the service sent.
#[inline(always)]
fn append(state: Bytes, policy: Bytes, to: &mut HeaderMap) {
    // SAFETY: a field holds digits, punctuation and a limit's name, which is printable ASCII.
    let value = |field| unsafe { HeaderValue::from_maybe_shared_unchecked(field) };
    to.append(RATELIMIT, value(state));
    to.append(RATELIMIT_POLICY, value(policy));
}

impl Kept {
    fn new(name: &str, quota: Quota) -> Self {
        let states = (0..MAX_STATES.min(quota.burst_size() + 1)).map(|_| OnceLock::new()).collect();
        Self { policy: policy(name, quota), token_seconds: token_seconds(quota), states }
    }
}

/// The longest that the next token can take, if one ever comes.
fn token_seconds(quota: Quota) -> Option<u64> {
    (quota.count() > 0).then(|| whole_seconds(quota.period()).div_ceil(quota.count()))
}

fn policy(name: &str, quota: Quota) -> Text {
    // The draft's windows are whole seconds, so "5/100ms" is told as 50 in 1.
    let window = whole_seconds(quota.period());
    let count = u128::from(quota.count()) * Duration::from_secs(window).as_nanos() / quota.period().as_nanos();
    item(name, ("q", count.min(MAX_INTEGER.into()) as u64), Some(("w", window)))
}

fn state(name: &str, remaining: u64, seconds: Option<u64>) -> Text {
    item(name, ("r", remaining), seconds.map(|seconds| ("t", seconds)))
}

/// `"name";a=1;b=2` in one allocation, without the cost of `format!`.
#[inline(always)]
fn item(name: &str, first: (&str, u64), second: Option<(&str, u64)>) -> Text {
    let (mut a, mut b) = (Buffer::new(), Buffer::new());
    let a = a.format(first.1);
    let text = match second {
        Some((key, value)) => ["\"", name, "\";", first.0, "=", a, ";", key, "=", b.format(value)].concat(),
        None => ["\"", name, "\";", first.0, "=", a].concat(),
    };
    text.into_bytes().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ManualClock;
    use crate::gate::{Admission, Call, Gate};

    /// The fields for a tenant's next request.
    fn fields(gate: &Gate, plan: &str, cost: u64) -> [String; 2] {
        let Admission::Ready(Ok(permit)) = gate.admit(&Call::default().tenant(plan).plan(plan).cost(cost)) else {
            panic!("{plan} was refused")
        };
        let ((label, remaining), mut headers) = (permit.tightest().unwrap(), HeaderMap::new());
        write(label, remaining, None, &mut headers);
        [RATELIMIT, RATELIMIT_POLICY].map(|name| headers[name].to_str().unwrap().into())
    }

    #[test]
    fn values_are_the_same_past_what_is_kept() {
        let counts = 5000..5010 + KEPT_LABELS as u64;
        let policy: String = counts.clone().map(|count| format!("plan.p{count}.requests = '{count}/d'\n")).collect();
        let gate = Gate::with_clock(policy.parse().unwrap(), ManualClock::new()).unwrap();
        for count in counts {
            let mut remaining = count;
            for cost in [1, 0, MAX_STATES - 2, 1, 1] {
                remaining -= cost;
                let state = format!("\"requests\";r={remaining};t={}", 86_400_u64.div_ceil(count));
                let policy = format!("\"requests\";q={count};w=86400");
                assert_eq!(fields(&gate, &format!("p{count}"), cost), [state, policy]);
            }
        }
    }
}
