//! Every way that a call or an operation can fail. Errors are two bytes and never allocate.

use core::fmt;

/// Why a call was refused or an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// A pool is full for now. Nothing was started.
    TryAgain(Limit),
    /// The request passes a limit, and waiting will not help.
    Exceeds(Limit),
    /// The handle names an object that is gone.
    StaleHandle(Object),
    /// The peer is not in this endpoint's address table.
    UnknownPeer,
    /// The bytes or text are not an address.
    BadAddress,
    /// The object is still in use.
    Busy(Object),
    /// The endpoint cannot be enabled without this.
    Missing(Object),
    /// The endpoint has one of these already.
    AlreadyBound(Object),
    /// The arguments do not make sense together.
    Invalid(Misuse),
    /// The message was longer than the buffer, which holds its start.
    Truncated,
    /// A peek found no message.
    NoMessage,
    /// The operation was cancelled.
    Cancelled,
    /// The deadline passed.
    TimedOut,
    /// The endpoint was closed under the operation.
    Closed,
    /// The peer is gone.
    PeerLost(Loss),
    /// No connection to the peer could be made.
    Unreachable(Loss),
    /// The target has no region with this key.
    UnknownKey,
    /// The region or the target's endpoint lacks the right, or the range is outside the region.
    AccessDenied,
    /// Another region has this key.
    KeyTaken,
    /// An atomic's target is not aligned to its type.
    Misaligned,
    /// The atomic operation or the reduction is not defined for this type.
    Unsupported,
    /// A counter's error count changed during a wait.
    CounterErrors,
    /// A live endpoint holds the well-known name or port.
    NameTaken,
    /// A setting has a bad name or value.
    BadSetting,
    /// The operating system refused something.
    System,
    /// The receiver gave the message up while it was arriving.
    Abandoned,
    /// A server dropped a question without replying to it.
    Unanswered,
    /// The card that hosted the endpoint has let go of it.
    CardLost(CardFault),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TryAgain(limit) => write!(
                f,
                "the limit `{limit}` is reached: read completions and try again, or raise it"
            ),
            Self::Exceeds(limit) => write!(f, "the limit `{limit}` is exceeded"),
            Self::StaleHandle(object) => {
                write!(f, "the {object} no longer exists: its handle is stale")
            }
            Self::UnknownPeer => {
                f.write_str("the peer is not in this endpoint's address table: add it first")
            }
            Self::BadAddress => f.write_str(
                "malformed address: expected `sv1:` or `sv2:` and 110 hex digits, `name:NAME` or \
                 `HOST:PORT`",
            ),
            Self::Busy(object) => {
                write!(f, "the {object} is still in use: close what refers to it first")
            }
            Self::Missing(object) => {
                write!(f, "the endpoint has no {object}: bind one before enabling it")
            }
            Self::AlreadyBound(object) => write!(f, "the endpoint already has its {object}"),
            Self::Invalid(misuse) => write!(f, "{misuse}"),
            Self::Truncated => f.write_str("the message was longer than the receive buffer"),
            Self::NoMessage => f.write_str("no message that matches has arrived"),
            Self::Cancelled => f.write_str("the operation was cancelled"),
            Self::TimedOut => f.write_str("the deadline passed"),
            Self::Closed => f.write_str("the endpoint was closed"),
            Self::PeerLost(loss) => write!(f, "peer lost: {loss}"),
            Self::Unreachable(loss) => write!(f, "cannot reach the peer: {loss}"),
            Self::UnknownKey => f.write_str("no region has this key"),
            Self::AccessDenied => f.write_str(
                "access denied: check the region's bounds, and its and the endpoint's rights",
            ),
            Self::CounterErrors => f.write_str("the counter's error count changed during the wait"),
            Self::NameTaken => f.write_str("a live endpoint holds this name or port"),
            Self::BadSetting => f.write_str("a setting has a bad value"),
            Self::System => f.write_str("the operating system refused a request"),
            Self::Abandoned => f.write_str(
                "the receiver gave the message up while it was arriving: send it again, and make \
                 progress until it has completed",
            ),
            Self::Unanswered => f.write_str("the server dropped the question without a reply"),
            Self::CardLost(fault) => write!(f, "the card is lost: {fault}"),
            Self::KeyTaken => f.write_str("another region has this key"),
            Self::Misaligned => f.write_str("the atomic's target is not aligned to its type"),
            Self::Unsupported => f.write_str("this operation is not supported on this type"),
        }
    }
}

impl core::error::Error for Error {}

/// Why a link ended or could not be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Loss {
    /// The peer closed its endpoint or died.
    HungUp,
    /// This side removed the peer or closed the link.
    Removed,
    /// Nothing was heard within the peer timeout.
    Silent,
    /// The peer broke the protocol.
    Nonsense,
    /// Nothing listened at the address before the connect timeout.
    Absent,
    /// Admission failed.
    Refused,
    /// The two sides share no wire version.
    Version,
    /// The network has no route to the address, or no enabled transport leads there.
    NoRoute,
    /// This process is out of file descriptors.
    NoDescriptors,
    /// This process could not map or lock memory.
    NoMemory,
    /// One side is at its limit of connected peers.
    TooManyPeers,
    /// The device or the system reported another error, which this process has logged.
    Failed,
    /// The peer is out of file descriptors.
    PeerNoDescriptors,
    /// The peer could not map or lock memory.
    PeerNoMemory,
    /// The peer's device or system reported another error, which the peer has logged.
    PeerFailed,
    /// The host name in the address was not found before the connect timeout.
    NoHost,
}

impl Loss {
    /// What the peer is told when this side refuses it for this reason.
    pub fn for_peer(self) -> Self {
        match self {
            Self::NoDescriptors => Self::PeerNoDescriptors,
            Self::NoMemory => Self::PeerNoMemory,
            Self::Failed => Self::PeerFailed,
            loss => loss,
        }
    }
}

/// The cause, and then the remedy.
impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HungUp => {
                "it hung up, closed its endpoint or died: see its exit status and its output"
            }
            Self::Removed => "it was removed on this side: add it again to reach it",
            Self::Silent => {
                "it was silent for longer than the peer timeout: check its host and the network, \
                 or raise `peer_timeout`"
            }
            Self::Nonsense => {
                "it sent bytes that break the protocol: check that the address is a Selvedge \
                 endpoint's, and that its memory is not corrupt"
            }
            Self::Absent => {
                "nothing listened at its address before the connect timeout: start it, check the \
                 address, or raise `connect_timeout`"
            }
            Self::Refused => "admission was refused: check the address, the job key and the user",
            Self::Version => {
                "it has no wire version in common with this side: upgrade the older Selvedge"
            }
            Self::NoRoute => {
                "there is no route to it: check that the network link is up, and that both sides \
                 enable a transport that joins them"
            }
            Self::NoDescriptors => {
                "this process is out of file descriptors: close some or raise `ulimit -n`"
            }
            Self::NoMemory => {
                "this process could not map memory: check `ulimit -v` and `ulimit -l`"
            }
            Self::TooManyPeers => {
                "one side has reached its limit `connections` or `peers`: raise it on that side"
            }
            Self::Failed => "the transport failed: this process's log has the system's error",
            Self::PeerNoDescriptors => {
                "it is out of file descriptors: raise `ulimit -n` for its process"
            }
            Self::PeerNoMemory => {
                "it could not map memory: check `ulimit -v` and `ulimit -l` for its process"
            }
            Self::NoHost => "its host's name was not found: check the name, and the name server",
            Self::PeerFailed => {
                "its transport failed: the cause is in that process's own log or standard error"
            }
        })
    }
}

/// Why a card no longer hosts an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum CardFault {
    /// It was reset or removed.
    Reset,
    /// It did not answer within the peer timeout.
    Silent,
    /// One of the queues held nonsense.
    Nonsense,
    /// Its DMA engine could not reach the host's memory.
    Dma,
}

/// The cause, and then the remedy.
impl fmt::Display for CardFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reset => "it was reset or removed: open a new endpoint once it is back",
            Self::Silent => "it did not answer within `peer_timeout`: see its log, and reset it",
            Self::Nonsense => {
                "its queues held nonsense: check that nothing else writes the card's mappings"
            }
            Self::Dma => "its DMA engine could not reach this host's memory: see the IOMMU's log",
        })
    }
}

/// A limit, displayed by the name of its setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Limit {
    /// Sends and accesses under way.
    Sends,
    /// Posted receives.
    Receives,
    /// Entries of address tables.
    Peers,
    /// Connected peers.
    Connections,
    /// Endpoints, tables and queues, each.
    Objects,
    /// Counters.
    Counters,
    /// Memory regions.
    Regions,
    /// Queued triggers.
    Triggers,
    /// Operations with a deadline.
    Deadlines,
    /// Lists of buffers in use.
    Lists,
    /// Injects that wait, copied aside.
    Injects,
    /// Bytes in one inject.
    InjectBytes,
    /// Buffers or ranges in one operation.
    Buffers,
    /// Bytes in one atomic operation.
    AtomicBytes,
    /// Bytes in a well-known name.
    NameBytes,
    /// The storage handed to the domain.
    Storage,
    /// What each connection has reserved, which an early link's first credit must fit.
    Shares,
    /// The length of one operation or region, which must fit a `usize`.
    TotalBytes,
    /// Buffers in one atomic operation.
    AtomicBuffers,
    /// Datagrams under way on one link.
    Window,
    /// Unexpected messages.
    Unexpected,
    /// Bytes of unexpected messages.
    UnexpectedBytes,
    /// Bytes in one question to a server.
    QuestionBytes,
    /// Bytes in one reply of a server.
    ReplyBytes,
    /// Different host names of over 52 bytes in one process.
    LongHostNames,
    /// The limit `pieces`.
    Pieces,
    /// Buffers, or remote ranges, in one message, read or write.
    ListPieces,
    /// The memory of a host that its card can reach.
    CardMemory,
    /// Groups on a card.
    Groups,
    /// Members of a group on a card.
    Members,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sends => "sends",
            Self::Receives => "receives",
            Self::Peers => "peers",
            Self::Connections => "connections",
            Self::Objects => "objects",
            Self::Counters => "counters",
            Self::Regions => "regions",
            Self::Triggers => "triggers",
            Self::Deadlines => "deadlines",
            Self::Lists => "lists",
            Self::Pieces => "pieces",
            Self::ListPieces => "pieces per list (1,000,000)",
            Self::CardMemory => "memory that the card can reach",
            Self::Groups => "groups on the card",
            Self::Members => "members of a group on the card",
            Self::Injects => "injects",
            Self::InjectBytes => "inject_bytes",
            Self::Buffers => "buffers per operation (8)",
            Self::AtomicBytes => "bytes per atomic (512)",
            Self::NameBytes => "bytes per name (54)",
            Self::Storage => "storage",
            Self::Unexpected => "unexpected",
            Self::UnexpectedBytes => "unexpected_bytes",
            Self::Shares => "shares of a connection",
            Self::TotalBytes => "total bytes",
            Self::AtomicBuffers => "buffers per atomic (24)",
            Self::Window => "datagrams per window (1024)",
            Self::QuestionBytes => "bytes per question (16 MiB)",
            Self::ReplyBytes => "bytes per reply (16 MiB)",
            Self::LongHostNames => "host names of over 52 bytes (4096)",
        })
    }
}

/// A kind of object in a domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Object {
    /// An endpoint.
    Endpoint,
    /// An address table.
    AddressTable,
    /// A completion queue.
    CompletionQueue,
    /// A receive queue.
    ReceiveQueue,
    /// A counter.
    Counter,
    /// A memory region.
    Region,
    /// A posted operation.
    Operation,
    /// A claimed message.
    Claim,
    /// A group.
    Group,
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Endpoint => "endpoint",
            Self::AddressTable => "address table",
            Self::CompletionQueue => "completion queue",
            Self::ReceiveQueue => "receive queue",
            Self::Counter => "counter",
            Self::Region => "region",
            Self::Operation => "operation",
            Self::Claim => "claimed message",
            Self::Group => "group",
        })
    }
}

/// What is wrong with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Misuse {
    /// The endpoint is not enabled.
    NotEnabled,
    /// The endpoint is enabled already.
    Enabled,
    /// A flag does not apply to the action.
    Flags,
    /// The local and remote sides differ in length.
    Lengths,
    /// A multi-receive was given a list.
    MultiList,
    /// A region was given no rights.
    NoRights,
    /// A read-only buffer was given to be written.
    ReadOnly,
    /// A receive that could not hand its message on was posted as a future.
    NotAFuture,
    /// A forked child used a domain of its parent.
    Inherited,
    /// A stride does not fit its operation.
    Stride,
    /// A rank is not in its group.
    Rank,
    /// A collective's arrays do not fit it.
    Arrays,
    /// The members of a group have made different calls.
    Mismatch,
    /// A hosted endpoint was given memory that its card cannot reach.
    OutOfReach,
}

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotEnabled => "the endpoint is not enabled: enable it first",
            Self::Enabled => "the endpoint is already enabled: name and bind it first",
            Self::Flags => "a flag does not apply to this kind of operation",
            Self::Lengths => {
                "the buffers' lengths must add up to the remote ranges', counting only the blocks that \
                 a stride picks; an atomic needs whole elements"
            }
            Self::MultiList => "a multi-receive takes exactly one buffer",
            Self::Stride => {
                "a stride's block must be from 1 byte to its step, and fit its one buffer or range; \
                 a message has no remote stride, and atomics, injects, multi-receives and \
                 hosted endpoints have none"
            }
            Self::Rank => "each rank and root must stand for one member of the group",
            Self::Arrays => {
                "a collective needs an output, and an input that is apart from it or, to work in \
                 place, none. They must hold whole elements: equally many, or one block against \
                 one for each member"
            }
            Self::Mismatch => {
                "the members of a group disagree: they must call the same collectives in the same \
                 order, with the same length and root, and reduce the same type in the same way"
            }
            Self::OutOfReach => {
                "the card cannot reach this `Memory`: get it from the hosted endpoint's `memory`"
            }
            Self::NoRights => "a region needs at least one right",
            Self::ReadOnly => {
                "this buffer is read-only: use a Vec, a piece of Memory or `Buffer::from_mut_owner`"
            }
            Self::Inherited => "a forked child cannot use its parent's domain: open a new one",
            Self::NotAFuture => {
                "only a plain receive can be a future: post this one through `with`"
            }
        })
    }
}
