//! What the gate is told about a request.

use std::fmt;
use std::net::IpAddr;

use http::request::Parts;
use http::{Extensions, HeaderMap, Method, Request};

use super::address::Address;

/// One request, as the [`Gate`](super::Gate) sees it. It borrows everything.
///
/// The default is an anonymous caller with no address, and matches no route.
#[derive(Clone, Copy)]
#[must_use]
pub struct Call<'a> {
    pub(super) method: &'a Method,
    pub(super) path: &'a str,
    pub(super) tenant: Option<&'a [u8]>,
    pub(super) plan: Option<&'a str>,
    peer: Peer<'a>,
    pub(super) headers: Option<&'a HeaderMap>,
    pub(super) cost: u64,
    pub(super) unit: Option<(&'a str, u64)>,
}

#[derive(Clone, Copy)]
enum Peer<'a> {
    Given(Option<Address>),
    /// Looked up only if a limit needs it, as few of a tenant's do.
    #[cfg_attr(not(feature = "tower"), expect(dead_code))]
    Within(&'a Extensions, fn(&Extensions) -> Option<IpAddr>),
}

impl<'a> Call<'a> {
    /// An anonymous request for `path`. A query string is ignored.
    #[inline(always)]
    pub fn new(method: &'a Method, path: &'a str) -> Self {
        Self { method, path, tenant: None, plan: None, peer: Peer::Given(None), headers: None, cost: 1, unit: None }
    }

    /// The caller's key. Unless it has a plan, from [`plan`](Self::plan) or from the policy, the
    /// caller stays anonymous: a made-up key earns no quota of its own.
    #[inline(always)]
    pub fn tenant(mut self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.tenant = Some(key.as_ref());
        self
    }

    /// The plan that the host has on record for the tenant. It wins over the policy's.
    #[inline(always)]
    pub fn plan(mut self, name: &'a str) -> Self {
        self.plan = Some(name);
        self
    }

    /// The address at the other end of the socket. Callers without one share a single bucket.
    #[inline(always)]
    pub fn peer(mut self, address: IpAddr) -> Self {
        self.peer = Peer::Given(Some(address.into()));
        self
    }

    /// [`peer`](Self::peer), for an address that `find` can find.
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub(crate) fn peer_within(mut self, extensions: &'a Extensions, find: fn(&Extensions) -> Option<IpAddr>) -> Self {
        self.peer = Peer::Within(extensions, find);
        self
    }

    #[inline(always)]
    pub(super) fn address(&self) -> Option<Address> {
        match self.peer {
            Peer::Given(address) => address,
            Peer::Within(extensions, find) => find(extensions).map(Address::from),
        }
    }

    /// Where to find `X-Forwarded-For` and the identity header, if the peer is a trusted proxy.
    #[inline(always)]
    pub fn headers(mut self, headers: &'a HeaderMap) -> Self {
        self.headers = Some(headers);
        self
    }

    /// How many requests this one counts as. The default is 1.
    #[inline(always)]
    pub fn cost(mut self, requests: u64) -> Self {
        self.cost = requests;
        self
    }

    /// Also charges `estimate` of a unit such as `tokens`, in the same decision.
    /// [`Permit::take_charge`](super::Permit::take_charge) gives the charge to settle.
    #[inline(always)]
    pub fn reserve(mut self, unit: &'a str, estimate: u64) -> Self {
        self.unit = Some((unit, estimate));
        self
    }
}

impl Default for Call<'_> {
    #[inline(always)]
    fn default() -> Self {
        Self::new(&Method::GET, "")
    }
}

impl<'a, B> From<&'a Request<B>> for Call<'a> {
    #[inline(always)]
    fn from(request: &'a Request<B>) -> Self {
        Self::new(request.method(), request.uri().path()).headers(request.headers())
    }
}

impl<'a> From<&'a Parts> for Call<'a> {
    #[inline(always)]
    fn from(parts: &'a Parts) -> Self {
        Self::new(&parts.method, parts.uri.path()).headers(&parts.headers)
    }
}

/// Leaves out the tenant, the headers and the path, which may all hold a key.
impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("method", self.method)
            .field("plan", &self.plan)
            .field("peer", &self.address().map(IpAddr::from))
            .finish_non_exhaustive()
    }
}
