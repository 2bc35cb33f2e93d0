//! The middleware's settings.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use tower_layer::Layer;

use super::{GateService, Head, Identity, RateLimitHeaders};
use crate::gate::{Admission, Denial, Gate};

/// The host's closure and the call that it leads to, compiled as one so that no [`Identity`] passes through memory.
type AdmitIdentified = dyn Fn(&Gate, Head<'_>, Option<IpAddr>) -> Admission + Send + Sync;
type OnDenial = dyn Fn(&Denial, &mut Response<Bytes>) + Send + Sync;

/// Admits, delays or refuses each request as a [`Gate`] decides.
///
/// The client's address comes from axum's `ConnectInfo<SocketAddr>` (feature `axum`), tonic's
/// `TcpConnectInfo` (feature `tonic`), a `SocketAddr` in the request's extensions, or
/// [`GateService::peer`]. With none of them, all anonymous callers share one limit.
#[derive(Clone)]
pub struct GateLayer {
    gate: Gate,
    identified: Option<Arc<AdmitIdentified>>,
    pub(super) on_denial: Option<Arc<OnDenial>>,
    pub(super) headers: RateLimitHeaders,
}

impl GateLayer {
    /// Limits requests by `gate`. Keep a clone of the gate to reload it or read its metrics.
    pub fn new(gate: Gate) -> Self {
        Self { gate, identified: None, on_denial: None, headers: RateLimitHeaders::default() }
    }

    /// Takes the tenant and its plan from the host's own authentication.
    ///
    /// Return `None` for a key that the host does not know: a plan for any made-up key would give
    /// each a fresh quota. The policy's `[identity]` header, if any, is then tried, and otherwise
    /// the caller is anonymous.
    #[must_use]
    pub fn identify(mut self, identify: impl Fn(Head<'_>) -> Option<Identity<'_>> + Send + Sync + 'static) -> Self {
        self.identified = Some(Arc::new(move |gate, head, peer| match identify(head) {
            Some(Identity { key, plan: Some(plan) }) => gate.admit(&head.call(peer).tenant(&*key).plan(&plan)),
            Some(Identity { key, plan: None }) => gate.admit(&head.call(peer).tenant(&*key)),
            None => gate.admit(&head.call(peer)),
        }));
        self
    }

    /// Chooses the headers that tell clients how much of their limit is left.
    #[must_use]
    pub fn headers(mut self, headers: RateLimitHeaders) -> Self {
        self.headers = headers;
        self
    }

    /// Edits each refusal before it is sent, to replace its body for instance.
    ///
    /// Refusals of gRPC calls have a fixed form, and do not pass through here.
    #[must_use]
    pub fn on_denial(mut self, edit: impl Fn(&Denial, &mut Response<Bytes>) + Send + Sync + 'static) -> Self {
        self.on_denial = Some(Arc::new(edit));
        self
    }

    #[inline(always)]
    pub(super) fn admit(&self, head: Head<'_>, peer: Option<IpAddr>) -> Admission {
        match &self.identified {
            Some(admit) => admit(&self.gate, head, peer),
            None => self.gate.admit(&head.call(peer)),
        }
    }
}

impl<S> Layer<S> for GateLayer {
    type Service = GateService<S>;

    fn layer(&self, inner: S) -> GateService<S> {
        GateService::new(inner, self.clone())
    }
}

impl fmt::Debug for GateLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GateLayer").field("headers", &self.headers).finish_non_exhaustive()
    }
}
