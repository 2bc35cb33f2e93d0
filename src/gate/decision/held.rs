//! What a call holds while it is decided and served.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use super::booking::Booking;
use super::{Account, Charge, Denial};
use crate::adaptive;
use crate::gate::label::Label;

/// How many emptied boxes each thread keeps for its next calls.
const SPARES: usize = 256;

thread_local! {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    static SPARE: RefCell<Vec<Box<Held>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(super) struct Held {
    pub enforced: Booking,
    pub shadow: Booking,
    /// Why the shadow limits granted nothing.
    pub shadowed: Option<Denial>,
    /// The enforced request rate that has the least left, and how much that is.
    pub tightest: Option<(Label, u64)>,
    pub load: Option<adaptive::Permit>,
    pub account: Account,
    pub charge: Charge,
}

/// A [`Held`] in a reused box: one word to move, and not allocated afresh.
pub(super) struct Pooled(ManuallyDrop<Box<Held>>);

impl Pooled {
    #[inline]
    pub(super) fn new() -> Self {
        #[cold]
        fn allocate() -> Box<Held> {
            Box::default()
        }
        Self(ManuallyDrop::new(
            SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_else(allocate),
        ))
    }
}

impl Deref for Pooled {
    type Target = Held;

    #[inline(always)]
    fn deref(&self) -> &Held {
        &self.0
    }
}

impl DerefMut for Pooled {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Held {
        &mut self.0
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        // SAFETY: this is the only place that takes the box, and nothing uses `self` after its drop.
        let mut held = unsafe { ManuallyDrop::take(&mut self.0) };
        held.enforced.clear();
        held.shadow.clear();
        held.account.close();
        held.shadowed = None;
        held.tightest = None;
        held.load = None;
        held.charge = Charge::default();
        // A thread that is ending has no spares, and frees the box.
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < SPARES {
                spare.push(held);
            }
        });
    }
}
