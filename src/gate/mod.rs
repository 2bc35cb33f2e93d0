//! Several limits as one decision, from a policy file.
//!
//! ```
//! use http::Method;
//! use weirgate::gate::{Call, Gate};
//!
//! # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
//! let gate = Gate::new(
//!     r#"
//!     [plan.free]
//!     requests = ["10/s", "1000/h"]
//!     tokens = "10k/min"
//!     in_flight = 2
//!     "#
//!     .parse()?,
//! )?;
//!
//! let permit = gate.admit(&Call::new(&Method::POST, "/chat").tenant("acme").plan("free")).await?;
//! let charge = permit.reserve("tokens", 1_000).await?;
//! // ... the reply streams ...
//! charge.settle(1_234);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! # }).unwrap();
//! ```

// A `policy` is compiled into `rules`. A `call` meets them, through `routing`, in a `decision`, and `report` tells
// the operator what happened.
mod address;
mod call;
mod decision;
pub(crate) mod fleet;
mod handle;
mod label;
mod name;
mod policy;
mod quotas;
mod report;
mod routing;
mod rules;
mod watch;
mod words;

pub use call::Call;
#[cfg(feature = "tower")]
pub(crate) use decision::HeldSlots;
pub use decision::{Account, Admission, Admitting, Cause, Charge, Denial, Permit, Standing, Waiting};
pub use handle::Gate;
#[cfg(feature = "tower")]
pub(crate) use label::{KEPT_LABELS, Label};
pub use policy::{ClusterSettings, Limits, Overload, Per, Policy, PolicyError, Route, Tenant, Warning};
#[cfg(feature = "tower")]
pub(crate) use quotas::whole_seconds;
pub use report::{LimitUsage, Throttled};
pub use watch::{PolicyFile, Watch};
