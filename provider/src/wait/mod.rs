//! Wait objects, and `fi_trywait`.
//!
//! The provider's own blocking calls sleep in the host library and need none of this. A [`Bell`]
//! is for a program that sleeps by itself: `fi_trywait` arms it.

mod bell;
mod condition;
pub mod set;
mod source;

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

pub use self::bell::Member;
use self::bell::{Bell, Outlook};
use self::set::WaitSet;
pub use self::source::{Seen, Source};
use crate::abi::*;
use crate::errno::{Errno, Required, Result, ensure, status};
use crate::objects::Object;
use crate::objects::completion_queue::CompletionQueue;
use crate::objects::counter::Counter;
use crate::objects::event_queue::EventQueue;
use crate::objects::fabric::Fabric;
use crate::origin::Check;

/// Milliseconds, or for ever if negative.
pub fn timeout(milliseconds: c_int) -> Option<Duration> {
    milliseconds.try_into().ok().map(Duration::from_millis)
}

/// How a queue or a counter is waited for.
pub enum WaitObject {
    None,
    /// Only through the provider's own calls.
    Internal,
    Own(Bell),
    Set(Arc<WaitSet>),
}

impl WaitObject {
    pub fn new(kind: c_int, set: Ptr<fid>, member: Member<'_>) -> Result<Self> {
        let object = match kind {
            FI_WAIT_NONE => Self::None,
            FI_WAIT_UNSPEC | FI_WAIT_YIELD => Self::Internal,
            FI_WAIT_FD | FI_WAIT_MUTEX_COND => Self::Own(Bell::new(kind == FI_WAIT_MUTEX_COND)?),
            FI_WAIT_SET => Self::Set(WaitSet::of(set).required()?.share()),
            _ => return Err(Errno(FI_ENOSYS)),
        };
        object.bell().map(|bell| bell.add(member)).transpose()?;
        Ok(object)
    }

    fn bell(&self) -> Option<&Bell> {
        match self {
            Self::None | Self::Internal => None,
            Self::Own(bell) => Some(bell),
            Self::Set(set) => Some(&set.bell),
        }
    }

    pub fn leave(&self, member: Member<'_>) {
        self.bell().inspect(|bell| bell.remove(member));
    }

    /// Blocking reads are for objects that have a wait object of their own.
    pub fn can_block(&self) -> Result {
        ensure(matches!(self, Self::Internal | Self::Own(_)), FI_EINVAL)
    }

    pub fn ring(&self) {
        self.bell().inspect(|bell| bell.ring());
    }

    pub fn control(&self, command: c_int, argument: Ptr<u8>) -> Result {
        control(self.bell(), command, argument)
    }
}

fn control(bell: Option<&Bell>, command: c_int, argument: Ptr<u8>) -> Result {
    ensure(command == FI_GETWAIT || command == FI_GETWAITOBJ, FI_ENOSYS)?;
    ensure(!argument.is_null(), FI_EINVAL)?;
    let bell = bell.ok_or(Errno(FI_ENODATA))?;
    bell.origin.check()?;
    match (command, &bell.condition) {
        (FI_GETWAIT, Some(condition)) => argument.cast().set(condition.pointers()),
        (FI_GETWAIT, None) => argument.cast().set(bell.descriptor()),
        (_, Some(_)) => argument.cast().set(FI_WAIT_MUTEX_COND),
        (_, None) => argument.cast().set(FI_WAIT_FD),
    }
    Ok(())
}

/// An object in a set stands for the whole set, since they share one descriptor.
pub extern "C" fn try_wait(_fabric: &Fabric, objects: Ptr<Ptr<fid>>, count: c_int) -> c_int {
    status(|| {
        let objects = count.try_into().ok().and_then(|count| objects.slice(count)).required()?;
        objects.iter().try_for_each(|&object| {
            let wait = (CompletionQueue::of(object).map(|it| &it.wait))
                .or_else(|| Counter::of(object).map(|it| &it.wait))
                .or_else(|| EventQueue::of(object).map(|it| &it.wait));
            let bell = wait.map_or(WaitSet::of(object).map(|set| &set.bell), WaitObject::bell);
            ensure(bell.required()?.arm()? == Outlook::Quiet, FI_EAGAIN)
        })
    })
}
