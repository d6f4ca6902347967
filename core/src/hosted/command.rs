//! What a host writes to its card, and what comes back.

use super::call::{Call, Reply};
use super::post::{Area, Post};
use crate::collective::{Collective, Element, Failure};
use crate::link::handshake::JobKey;
use crate::{
    Address, Completion, CompletionQueueId, CounterId, Counts, EndpointId, Error, Range,
    Registration,
};

enums! {
    /// One entry of the command queue. The first four get no reply, and all others get one.
    Command {
        /// Adds to the buffers of the next post or registration.
        Buffer(area: Area),
        /// Adds to the remote ranges of the next post.
        Range(range: Range),
        /// Posts an operation. It ends in a refusal or a completion, even if it is silent.
        Post(post: Post),
        /// Asks for one [`Answer::News`] once either of a counter's values is at least this.
        Watch(counter: CounterId, least: Counts),
        /// A call that involves no memory.
        Call(call: Call),
        /// Enables the host's endpoint, perhaps under a well-known port: its exact `Address`.
        Enable(endpoint: EndpointId, name: Option<Address>, key: Option<JobKey>),
        /// Registers the listed buffers, given the host's own address of the first: `(RegionId, Key)`.
        Register(how: Registration, base: u64),
        /// Opens a group of the peers whose handles are in `peers`: its number on the card, as `u8`.
        OpenGroup(id: u32, rank: u32, peers: Area),
        /// Starts a collective, which ends in [`Answer::Collected`].
        Collect(collect: Collect),
        /// Fails a group's collective on every member.
        CancelGroup(group: u8),
        /// Leaves a group.
        CloseGroup(group: u8),
        /// [`Figures`].
        Figures,
        /// A request that the firmware itself answers: `u64`.
        Special(request: u8, argument: u64),
    }

    /// One entry of the host's queue.
    Answer {
        /// The reply to the oldest command that has had none. Completions that it caused come first.
        Reply(reply: Reply),
        /// A completion, and its queue.
        Done(queue: CompletionQueueId, completion: Completion),
        /// The post with this context was refused.
        Refused(context: u64, error: Error),
        /// A group's collective has ended.
        Collected(group: u8, outcome: Result<(), Failure>),
        /// A peer is lost, or a watched counter has got there.
        News,
    }
}

structs! {
    /// A collective. The fields are those of `collective::Call`.
    Collect {
        /// The group's number.
        group: u8,
        /// Which one it is.
        what: Collective,
        /// The type of its elements.
        element: Element,
        /// Its input, unless it works in place.
        input: Option<Area>,
        /// Its output.
        output: Area,
    }

    /// What a card has done for one host.
    #[derive(Default)]
    Figures {
        /// Bytes of payload that DMA has moved into the host's memory.
        dma_to_host: u64,
        /// Bytes of payload that DMA has moved out of it.
        dma_from_host: u64,
        /// Bytes of any host's payloads that the processor has copied in the network's driver.
        copied_by_driver: u64,
        /// Commands that it has taken.
        commands: u64,
        /// Interrupts that it has sent.
        interrupts: u64,
        /// How often the card has been polled since it started, for any reason.
        polls: u64,
    }
}

#[cfg(test)]
mod tests {
    use super::super::post::Verb;
    use super::super::record::{decode, encode};
    use super::*;
    use crate::{Key, PeerId, Trigger};

    #[test]
    fn the_longest_commands_fit_a_record() {
        let counter = CounterId::from_bits(3);
        let post = Post {
            buffer: Some(Area { at: 1, len: 2 }),
            range: Some(Range { key: Key(4), address: u64::MAX, len: 5 }),
            patience: Some(6),
            completions: Some(CompletionQueueId::from_bits(7)),
            counter: Some(counter),
            trigger: Some(Trigger::deferred(counter, 8)),
            ..Post::new(Verb::CounterAdd(counter), EndpointId::NONE, PeerId::ANY)
        };
        let (name, key) = (Address::named("card").ok(), Some(JobKey::from_random([9; 32])));
        for command in [Command::Post(post), Command::Enable(EndpointId::NONE, name, key)] {
            assert_eq!(decode(&encode(&command)), Some(command));
        }
    }
}
