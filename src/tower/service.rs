//! The decision, made once per request.

use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_service::Service;

use super::future::open_account;
use super::{GateLayer, ResponseBody, ResponseFuture};
use crate::gate::Admission;

/// A service behind a gate. [`GateLayer`] makes it.
#[derive(Clone, Debug)]
pub struct GateService<S> {
    inner: S,
    // axum clones the service for each request, so all the settings share one count.
    layer: Arc<GateLayer>,
    peer: Option<IpAddr>,
}

impl<S> GateService<S> {
    pub(super) fn new(inner: S, layer: GateLayer) -> Self {
        Self { inner, layer: Arc::new(layer), peer: None }
    }

    /// Sets the socket's peer, for a host that makes one service per connection, as with hyper.
    #[must_use]
    pub fn peer(mut self, address: IpAddr) -> Self {
        self.peer = Some(address);
        self
    }
}

impl<S, B, R> Service<Request<B>> for GateService<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, B>;

    // Readiness cannot depend on a tenant that is not known yet, so the gate is asked in `call`.
    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline(always)]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        match self.layer.admit((&request).into(), self.peer) {
            Admission::Ready(Ok(permit)) => {
                open_account(&permit, &mut request);
                ResponseFuture::called(self.inner.call(request), permit, &self.layer)
            }
            Admission::Ready(Err(denial)) => ResponseFuture::refused(&denial, &mut request, &self.layer),
            Admission::Waiting(waiting) => {
                // The request takes along the service that was polled ready, and leaves a clone.
                let clone = self.inner.clone();
                let ready = mem::replace(&mut self.inner, clone);
                ResponseFuture::queued(waiting, ready, request, Arc::clone(&self.layer))
            }
        }
    }
}
