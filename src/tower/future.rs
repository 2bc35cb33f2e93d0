//! A request on its way: queued, with the inner service, or refused.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{GateLayer, RateLimitHeaders, ResponseBody, refusal};
use crate::gate::{Denial, Permit, Waiting};

const POLLED_AGAIN: &str = "a finished ResponseFuture was polled";

pin_project! {
    /// The response of a [`GateService`](super::GateService).
    ///
    /// Dropping it gives up the request's place in a queue and frees its in-flight slots.
    pub struct ResponseFuture<S, B> where S: Service<Request<B>> {
        #[pin]
        state: State<S::Future, Queued<S, B>>,
    }
}

// The rarer states are boxed, since the future is moved several times on every request.
pin_project! {
    #[project = StateProjection]
    enum State<F, Q> {
        Queued { waiting: Waiting, queued: Option<Box<Q>> },
        Called { #[pin] response: F, permit: Permit, headers: RateLimitHeaders },
        Refused { response: Option<Box<Response<Bytes>>> },
    }
}

/// What a request needs once its wait is over.
struct Queued<S, B> {
    service: S,
    request: Request<B>,
    layer: Arc<GateLayer>,
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, B> {
    #[inline(always)]
    pub(super) fn called(response: S::Future, permit: Permit, layer: &GateLayer) -> Self {
        Self { state: State::Called { response, permit, headers: layer.headers } }
    }

    pub(super) fn refused(denial: &Denial, request: &mut Request<B>, layer: &GateLayer) -> Self {
        let response = refusal::respond(denial, mem::take(request.headers_mut()), layer);
        Self { state: State::Refused { response: Some(Box::new(response)) } }
    }

    #[cold]
    pub(super) fn queued(waiting: Waiting, service: S, request: Request<B>, layer: Arc<GateLayer>) -> Self {
        let queued = Some(Box::new(Queued { service, request, layer }));
        Self { state: State::Queued { waiting, queued } }
    }

    /// Leaves the queued state, once the gate has decided.
    #[cold]
    fn poll_queue(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let StateProjection::Queued { waiting, queued } = self.as_mut().project().state.project() {
            let verdict = ready!(Pin::new(waiting).poll(cx));
            let Queued { mut service, mut request, layer } = *queued.take().expect(POLLED_AGAIN);
            self.set(match verdict {
                Ok(permit) => {
                    open_account(&permit, &mut request);
                    Self::called(service.call(request), permit, &layer)
                }
                Err(denial) => Self::refused(&denial, &mut request, &layer),
            });
        }
        Poll::Ready(())
    }
}

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>>,
{
    type Output = Result<Response<ResponseBody<R>>, S::Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project().state.project() {
                StateProjection::Called { response, permit, headers } => {
                    let mut response = ready!(response.poll(cx)).inspect_err(|_| drop(permit.take_slots()))?;
                    if *headers != RateLimitHeaders::None
                        && let Some((label, remaining)) = permit.tightest()
                    {
                        headers.write(label, remaining, None, response.headers_mut());
                    }
                    let slots = permit.take_slots();
                    return Poll::Ready(Ok(response.map(|body| ResponseBody::passed(body, slots))));
                }
                StateProjection::Refused { response } => {
                    let response = response.take().expect(POLLED_AGAIN);
                    return Poll::Ready(Ok(response.map(ResponseBody::refused)));
                }
                StateProjection::Queued { .. } => ready!(self.as_mut().poll_queue(cx)),
            }
        }
    }
}

/// Lets the handler reach the caller's limits.
#[inline(always)]
pub(super) fn open_account<B>(permit: &Permit, request: &mut Request<B>) {
    if let Some(account) = permit.account() {
        request.extensions_mut().insert(account);
    }
}
