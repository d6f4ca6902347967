//! Waiting on a domain that one thread has to itself, and the raw domain's calls that do.

use std::ops::Deref;
use std::time::{Duration, Instant};

use self::sealed::Key;
use super::domain::Domain;
use crate::wait::Turn;
use crate::{Binding, CounterId, EndpointId, ErrorKind, Object, Progress, RegionId};

/// How long a peer that is running may take to leave a copy, on however busy a host.
const LEASE_PATIENCE: Duration = Duration::from_secs(30);

/// Something that makes progress: a [`Domain`](crate::Domain), an [`Endpoint`](crate::Endpoint)
/// or a [`raw::Domain`](crate::raw::Domain).
pub trait Drive: sealed::Engine + Send {}

pub(crate) mod sealed {
    use std::ops::Deref;

    use crate::wait::{Sleep, Turn};

    /// Only this crate can make one, so only it can call the methods below.
    #[derive(Clone, Copy)]
    pub struct Key;

    pub trait Engine {
        fn raw(&self, key: Key) -> impl Deref<Target = super::Domain>;
        fn step(&mut self, key: Key) -> crate::Progress;
        fn arm(&mut self, key: Key) -> bool;

        /// Makes progress once, or prepares to sleep.
        #[inline(always)]
        fn turn<T>(&mut self, key: Key, may_sleep: bool) -> Turn<T> {
            if !may_sleep {
                Turn::Polled(self.step(key).worked)
            } else if self.arm(key) {
                Turn::Sleep(Sleep { on: Some(self.raw(key).poller().clone()), ..Sleep::default() })
            } else {
                Turn::Polled(true)
            }
        }
    }
}

/// Makes progress until `condition` gives a value, or `timeout` has passed. A timeout of zero
/// makes progress once. The condition always has the last word.
#[inline]
pub(crate) fn until<D: Drive, T>(
    driver: &mut D,
    timeout: Option<Duration>,
    mut condition: impl FnMut(&mut D) -> Option<T>,
) -> Option<T> {
    condition(driver).or_else(|| {
        let pacer = driver.raw(Key).pacer(timeout);
        pacer.run(|may_sleep| match driver.turn(Key, may_sleep) {
            // Nothing has changed since the condition was asked.
            Turn::Sleep(sleep) => {
                driver.raw(Key).owner_waits.set(true);
                Turn::Sleep(sleep)
            }
            polled => condition(driver).map_or(polled, Turn::Done),
        })
    })
}

impl Domain {
    /// Closes an endpoint. It first waits, for at most [`Timeouts::linger`](crate::Timeouts), for
    /// accepted sends and accesses to end. What is left ends with [`ErrorKind::Closed`] if
    /// `report` is set, and silently otherwise.
    ///
    /// It then takes its buffers back, even from a peer that is stopped in the middle of a copy,
    /// and gives completed sends the rest of that time to leave. Only a peer or a transport that
    /// breaks its protocol can leave [`is_released`](Self::is_released) false.
    pub fn close_endpoint(&mut self, endpoint: EndpointId, report: bool) -> Result<(), ErrorKind> {
        self.name(endpoint)?;
        if !self.is_inherited() {
            self.with_groups(|groups, carrier| groups.close_endpoint(carrier, endpoint));
        }
        let (linger, began) = (self.config().timeouts.linger, Instant::now());
        until(self, Some(linger), |this| this.is_flushed(endpoint).then_some(()));
        // A healthy peer still needs a moment, however long another has taken.
        self.set_linger(linger.saturating_sub(began.elapsed()).max(linger / 10));
        let aborted = self.abort_endpoint(endpoint, report);
        if aborted.is_ok() {
            let is_gone = |this: &mut Self| this.is_inherited() || this.is_gone(endpoint);
            until(self, Some(self.close_patience()), |this| is_gone(this).then_some(()));
        }
        self.set_linger(linger);
        aborted
    }

    /// Removes a region. Once this returns, no peer touches its memory again.
    pub fn remove_region(&mut self, region: RegionId) -> Result<(), ErrorKind> {
        match (**self).remove_region(region) {
            Err(ErrorKind::Busy(_)) => self.end_leases()?,
            outcome => return outcome,
        }
        // Only this side's own copy can be under way, and that ends whatever the peer does.
        let removed = until(self, None, |this| match (**this).remove_region(region) {
            Err(ErrorKind::Busy(_)) => None,
            outcome => Some(outcome),
        });
        removed.unwrap_or(Err(ErrorKind::Busy(Object::Region)))
    }

    /// Has a counter count every later write and atomic that changes a region.
    pub fn count_region(&mut self, region: RegionId, counter: CounterId) -> Result<(), ErrorKind> {
        (**self).count_region(region, counter)?;
        self.end_leases()
    }

    /// Binds something to an endpoint. Only a counter can be bound once it is enabled.
    pub fn bind(&mut self, endpoint: EndpointId, binding: Binding) -> Result<(), ErrorKind> {
        (**self).bind(endpoint, binding)?;
        self.end_leases()
    }

    /// Only a peer that breaks its protocol can make this fail.
    fn end_leases(&mut self) -> Result<(), ErrorKind> {
        let has_ended =
            |this: &mut Self| (this.is_inherited() || !this.is_ending_leases()).then_some(());
        until(self, Some(LEASE_PATIENCE), has_ended).ok_or(ErrorKind::Busy(Object::Region))
    }
}

impl Drive for Domain {}

impl sealed::Engine for Domain {
    #[inline(always)]
    fn raw(&self, _: Key) -> impl Deref<Target = Domain> {
        self
    }

    #[inline(always)]
    fn step(&mut self, _: Key) -> Progress {
        self.progress()
    }

    fn arm(&mut self, _: Key) -> bool {
        self.try_wait()
    }
}
