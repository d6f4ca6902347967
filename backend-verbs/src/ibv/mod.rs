//! Safe owners of libibverbs objects. Each keeps alive whatever it was made from.
//!
//! ```no_run
//! use selvedge_verbs::ibv::{Choice, CompletionQueue, Device, QueuePair, Work};
//! use selvedge_verbs::srq::{Capacity, Flags, Receive};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let device = Device::open(&Choice::default())?;
//! let mut queue = device.receive_queue(Capacity { depth: 64, list_limit: 1 })?;
//! for (buffers, context) in device.buffers(64, 4096)?.into_iter().zip(0..) {
//!     queue.post(Receive { buffers, context }, Flags::empty()).map_err(|no| no.error)?;
//! }
//!
//! let mut completions = CompletionQueue::new(&device, 128)?;
//! let mut pair = QueuePair::new(&queue, &completions, 16)?;
//! pair.connect(&pair.contact())?;
//! pair.send(b"hello", 0)?;
//! loop {
//!     let Some(done) = completions.poll() else { continue };
//!     if let (Work::Receive(proof), Ok(len)) = (done.work, done.outcome) {
//!         assert_eq!(&queue.complete(proof).unwrap().buffers[..len], b"hello");
//!         return Ok(());
//!     }
//! }
//! # }
//! ```

pub(crate) mod abi;
mod completion;
mod contact;
mod context;
mod device;
mod error;
pub(crate) mod fork;
#[cfg(all(test, feature = "rig"))]
mod layout;
mod library;
mod memory;
mod partition;
mod port;
mod queue_pair;
mod receive_queue;

pub use completion::{Completion, CompletionQueue, Status, Work};
pub use contact::Contact;
pub(crate) use contact::Path;
pub use device::Device;
pub use error::Error;
pub use memory::Buffer;
pub(crate) use memory::{Access, Pad, Registration};
pub use port::Choice;
pub(crate) use port::Port;
pub(crate) use queue_pair::MAX_INLINE;
pub use queue_pair::QueuePair;
pub use receive_queue::{DeviceQueue, ReceiveQueue};
