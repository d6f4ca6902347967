//! Ending requests. Their `on_end` runs only after the domain has been left, so it can call in again.

use selvedge::raw::{self, now};
use selvedge::{CompletionQueueId, ErrorKind, Misuse, Report};

use crate::codes::{Code, DONE, PENDING};
use crate::endpoint::Endpoint;
use crate::request::Request;

/// The requests that one call has ended, with a list of those that have an `on_end`.
pub struct Ending {
    count: i32,
    first: Option<Request>,
    last: Option<Request>,
}

impl Ending {
    #[inline(always)]
    pub fn new() -> Self {
        Self { count: 0, first: None, last: None }
    }

    #[inline(always)]
    fn add(&mut self, context: u64, end: impl FnOnce(Request) -> i32) {
        let Some(request) = Request::of(context) else { return };
        self.count += 1;
        if request.on_end().is_some() {
            request.set_next(None);
            match self.last.replace(request) {
                Some(last) => last.set_next(Some(request)),
                None => self.first = Some(request),
            }
        }
        end(request);
    }

    #[inline(always)]
    fn take(&mut self, report: &Report) {
        self.add(report.context, |request| request.end(report));
    }

    #[inline(never)]
    fn take_collectives(&mut self, domain: &mut raw::Domain) {
        while let Some(ended) = domain.next_collective() {
            self.add(ended.context, |request| request.end_collective(&ended));
        }
    }

    pub fn take_all(&mut self, domain: &mut raw::Domain, queue: CompletionQueueId) {
        if domain.has_completions(queue) {
            // A send that is reported must be on its way.
            domain.flush();
            domain.drain_completions(queue, |report| self.take(report));
        }
        self.take_collectives(domain);
    }

    /// Calls each `on_end`, and returns how many requests have ended.
    #[inline(always)]
    pub fn finish(mut self) -> i32 {
        while let Some(request) = self.first {
            self.first = request.next();
            request.on_end().inspect(|on_end| on_end(request));
        }
        self.count
    }
}

pub fn inherited() -> i32 {
    Code::from(ErrorKind::Invalid(Misuse::Inherited)).0
}

#[unsafe(no_mangle)]
pub extern "C" fn selvedge_progress(endpoint: &Endpoint) -> i32 {
    let Some(home) = endpoint.alone() else { return progress_with_lock(endpoint) };
    let (mut ending, mut domain) = (Ending::new(), home.enter());
    let Ok(mut inside) = domain.inside() else { return inherited() };
    inside.drain(
        endpoint.queue,
        #[inline(always)]
        |report| ending.take(report),
    );
    if inside.has_collectives() {
        ending.take_collectives(&mut inside);
    }
    drop(domain);
    endpoint.courtesy.after_poll(ending.count > 0);
    ending.finish()
}

#[inline(never)]
fn progress_with_lock(endpoint: &Endpoint) -> i32 {
    let mut ending = Ending::new();
    let is_own = endpoint.poll(|domain| {
        (!domain.is_inherited()).then(|| ending.take_all(domain, endpoint.queue)).is_some()
    });
    endpoint.courtesy.after_poll(ending.count > 0);
    if is_own { ending.finish() } else { inherited() }
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_wait(endpoint: &Endpoint, request: Option<Request>, timeout: u64) -> i32 {
    let has_ended = || request.is_some_and(|it| it.status() != PENDING);
    let is_timed = !matches!(timeout, 0 | u64::MAX) && !has_ended();
    let began = if is_timed { now() } else { 0 };
    while !has_ended() {
        let left = if is_timed { timeout.saturating_sub(now() - began) } else { timeout };
        let mut ending = Ending::new();
        let is_own = endpoint.wait_until(left, |domain| {
            if domain.is_inherited() {
                return Some(false);
            }
            ending.take_all(domain, endpoint.queue);
            (ending.count > 0 || has_ended()).then_some(true)
        });
        let count = ending.finish();
        match is_own {
            Some(false) => return inherited(),
            _ if request.is_none() && count > 0 => return DONE,
            _ if (is_own.is_none() || left == 0) && !has_ended() => return PENDING,
            _ => {}
        }
    }
    request.map_or(DONE, |request| {
        if request.status() < DONE {
            endpoint.with(|domain| request.explain(domain));
        }
        request.status()
    })
}
