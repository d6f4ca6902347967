//! The handshake that admits a peer and agrees on keys: one state machine for every transport.
//!
//! ```text
//! anywhere:  Hello ->  <- Challenge   Proof ->  <- Welcome or Yield
//! vouched:                            Call ->   <- Welcome
//! ```
//!
//! The hello and the challenge are Noise's `NNpsk0`, and the next two are its first transport
//! messages. The pre-shared key is made of the listener's token, if it is dialled by exact
//! address, and of the job key, if one is set. So nothing secret goes to a side that has not
//! proved that key afresh.
//!
//! Where the kernel says that both ends are one user's, nothing needs hiding or proving afresh,
//! and a call saves the round trip. It is good from one process, and at one endpoint or name.

mod greeting;
mod key;
mod noise;
#[cfg(test)]
mod tests;

pub(crate) use greeting::sender_of;
use greeting::{Aim, CLOSING_BYTES, HEADING_BYTES, Heading, OPENING_BYTES, SEALED_AT, Step, field};
pub use greeting::{
    GREETING_BYTES, Greeting, MAGIC, PARAMETER_BYTES, Parameters, VERSIONS, is_opening,
};
pub(crate) use key::Random;
pub use key::{JobKey, Secrets, keyed_hash};
pub(crate) use noise::ratchet;
use noise::{Noise, Transport, derive};

use crate::address::{ADDRESS_BYTES, Address, Form, Life};
use crate::error::Loss;

/// Who this side is.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// The endpoint's own incarnation.
    pub life: Life,
    /// The well-known name or port that it answers to, if any.
    pub well_known: Option<Address>,
    /// The job key, if one is set.
    pub job_key: Option<JobKey>,
}

/// What the handshake runs over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel {
    /// The dialler's process id, if nobody but this side's user is at the other end or can listen.
    pub vouched: Option<u64>,
    /// Traffic will go by memory that travels beside the greetings, and is not sealed. So they must
    /// be worthless to somebody who relays them to or from a network.
    pub is_local: bool,
    /// The other end cannot be this user's, so a well-known address needs a job key.
    pub is_foreign: bool,
    /// This side would let traffic go in the clear.
    pub is_trusted: bool,
    /// For a dialler: the connection is a further one for a link that is open.
    pub is_rail: bool,
    /// For a dialler of a port: its own host, if it would rather meet a listener there by other means.
    pub host: u64,
    /// For a dialler of a port: the incarnation that holds it, if that is known.
    pub holder: u64,
}

impl Channel {
    /// One of which nothing is known.
    pub const UNKNOWN: Self = Self {
        vouched: None,
        is_local: false,
        is_foreign: false,
        is_trusted: false,
        is_rail: false,
        host: 0,
        holder: 0,
    };
    /// One that sets up shared memory.
    pub const LOCAL: Self = Self { is_local: true, ..Self::UNKNOWN };
}

/// Why a greeting was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Refusal {
    /// It is not this protocol, or not the step that was due.
    NotSelvedge,
    /// No wire version is common to both sides.
    Version,
    /// It was meant for another incarnation of this endpoint.
    OtherLife,
    /// It was not sealed with the secret.
    WrongSecret,
    /// The address is well known, no job key is set, and the other end is not trusted.
    NeedsKey,
}

impl core::fmt::Display for Refusal {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str(match self {
            Self::NotSelvedge => "it speaks another protocol",
            Self::Version => "it has no wire version in common with this side",
            Self::OtherLife => "it wants an endpoint that no longer exists",
            Self::WrongSecret => "it has the wrong token or job key",
            Self::NeedsKey => {
                "another user or host needs a job key: set SELVEDGE_KEY on both sides"
            }
        })
    }
}

impl From<Refusal> for Loss {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotSelvedge => Self::Nonsense,
            Refusal::Version => Self::Version,
            Refusal::OtherLife => Self::HungUp,
            Refusal::WrongSecret | Refusal::NeedsKey => Self::Refused,
        }
    }
}

/// A peer that has proved the secret.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Admitted {
    /// The peer's incarnation.
    pub life: Life,
    /// The highest wire version that both sides speak.
    pub version: u8,
    /// A number that both sides share and that no earlier connection had.
    pub connection: u32,
    /// Whether the dialler used the listener's exact address. Only such attempts can cross.
    pub exact: bool,
    /// Whether it was this side that dialled.
    pub is_dialler: bool,
    /// Whether the connection is a further one for a link that is open.
    pub is_rail: bool,
    /// Whether both sides trust the network.
    pub is_trusted: bool,
    /// What to seal traffic with. A vouched channel has none.
    pub secrets: Secrets,
    /// The transport parameters of the peer's last greeting.
    pub parameters: Parameters,
}

/// What to do after a greeting.
#[derive(Clone, Copy, Debug)]
pub enum Next {
    /// Send [`Handshake::reply`] and wait for another greeting. These are the peer's parameters.
    Reply(Parameters),
    /// The listener has admitted the peer: send [`Handshake::reply`] to welcome it, or
    /// [`Handshake::give_way`].
    Decide(Admitted),
    /// The dialler has been welcomed.
    Open(Admitted),
    /// The dialler must drop this attempt, because the peer's own is on its way.
    Crossed,
    /// The dialler must drop this attempt: this incarnation holds the port, on [`Channel::host`].
    Referred(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Awaits(Step),
    Owes(Step),
    Over,
}

/// What seals the next greeting.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "there is no heap")]
enum Seal {
    /// Nothing has been said. This is the randomness to say it with.
    Fresh([u8; 32]),
    Noise(Noise),
    /// A call has been made: the key that its answer's is made from, and a nonce for that.
    Called([u8; 32], [u8; 8]),
    /// The peer has its last greeting, or this side has.
    Spent,
}

/// One side of one attempt to connect.
#[derive(Clone)]
pub struct Handshake {
    identity: Identity,
    channel: Channel,
    /// What this side dials, or nothing if it listens.
    dialled: Option<Address>,
    state: State,
    seal: Seal,
    aim: Aim,
    target: u64,
    peer: Option<u64>,
}

impl Handshake {
    /// The listening side. `random` must never be used again.
    pub fn listen(identity: &Identity, channel: Channel, random: [u8; 32]) -> Self {
        Self {
            identity: *identity,
            channel,
            dialled: None,
            state: State::Awaits(Step::Hello),
            seal: Seal::Fresh(random),
            aim: Aim::Exact,
            target: 0,
            peer: None,
        }
    }

    /// The dialling side, which speaks first with [`reply`](Self::reply).
    pub fn dial(
        identity: &Identity,
        channel: Channel,
        random: [u8; 32],
        address: &Address,
    ) -> Result<Self, Refusal> {
        let (aim, target) = match address.form() {
            Form::Exact(life) if channel.is_rail => (Aim::Rail, life.id),
            Form::Exact(life) => (Aim::Exact, life.id),
            Form::Name(_) => (Aim::Name, 0),
            _ => (Aim::Port, channel.holder),
        };
        let first = if channel.vouched.is_some() { Step::Call } else { Step::Hello };
        let (dialled, state) = (Some(*address), State::Owes(first));
        let this = Self { dialled, state, aim, target, ..Self::listen(identity, channel, random) };
        if this.is_keyless() && channel.is_foreign { Err(Refusal::NeedsKey) } else { Ok(this) }
    }

    /// The greeting that this side owes, if it owes one.
    pub fn reply(&mut self, parameters: &Parameters) -> Option<Greeting> {
        let State::Owes(step) = self.state else { return None };
        let Self { aim, target, identity: Identity { life, .. }, .. } = *self;
        let is_trusted = self.channel.is_trusted;
        let heading = Heading { step, aim, is_trusted, target, sender: life.id }.emit();
        let mut greeting = [0; GREETING_BYTES];
        greeting[..HEADING_BYTES].copy_from_slice(&heading);
        if let Step::Hello | Step::Challenge = step {
            let mut text = [0; OPENING_BYTES];
            join(&mut text, &[&heading, parameters, &life.host.to_le_bytes()]);
            self.noise(&heading)?.write_message(&text, &mut greeting[HEADING_BYTES..]).ok()?;
        } else {
            let mut text = [0; CLOSING_BYTES];
            join(&mut text, &[Address::from(life).as_bytes(), parameters]);
            match &self.seal {
                Seal::Fresh(random) => join(&mut greeting[HEADING_BYTES..SEALED_AT], &[random]),
                Seal::Called(_, nonce) => join(&mut greeting[HEADING_BYTES..SEALED_AT], &[nonce]),
                _ => {}
            }
            let (start, sealed) = greeting.split_at_mut(SEALED_AT);
            self.key_for(step, start)?.encrypt_ad(start, &text, sealed);
        }
        self.state = match step {
            Step::Hello => State::Awaits(Step::Challenge),
            Step::Challenge => State::Awaits(Step::Proof),
            Step::Proof | Step::Call => State::Awaits(Step::Welcome),
            Step::Welcome | Step::Yield => State::Over,
        };
        self.forget_when_over();
        Some(greeting)
    }

    /// In place of a welcome: tells the dialler that this side's own attempt is the one kept.
    pub fn give_way(&mut self) -> Option<Greeting> {
        if self.state == State::Owes(Step::Welcome) {
            self.state = State::Owes(Step::Yield);
        }
        self.reply(&[0; PARAMETER_BYTES])
    }

    /// Changes [`Channel::is_trusted`]. It counts from the proof on.
    pub fn trust(&mut self, is_trusted: bool) {
        self.channel.is_trusted = is_trusted;
    }

    /// The incarnation id in the peer's last sealed greeting. Before admission it may be a replay.
    pub fn peer(&self) -> Option<u64> {
        self.peer
    }

    /// Takes the peer's greeting. A refused greeting changes nothing. Where no secret admits the
    /// peer, it must be this side's user, which `is_same_user` then tells.
    pub fn receive(
        &mut self,
        greeting: &Greeting,
        is_same_user: impl FnOnce() -> bool,
    ) -> Result<Next, Refusal> {
        let (mut this, (heading, version)) = (self.clone(), Heading::parse(greeting)?);
        let State::Awaits(due) = this.state else { return Err(Refusal::NotSelvedge) };
        match (due, heading.step) {
            (Step::Hello, Step::Call) if this.channel.vouched.is_none() => {
                return Err(Refusal::WrongSecret);
            }
            (Step::Hello, Step::Hello | Step::Call) => this.take_aim(&heading)?,
            (Step::Welcome, Step::Yield) => {}
            _ if due == heading.step => {}
            _ => return Err(Refusal::NotSelvedge),
        }
        let next = match heading.step {
            Step::Hello | Step::Challenge => this.open_opening(&heading, greeting)?,
            _ => this.open_closing(&heading, version, greeting)?,
        };
        (this.peer, this.state) = (
            Some(heading.sender),
            match next {
                Next::Reply(_) if due == Step::Hello => State::Owes(Step::Challenge),
                Next::Reply(_) => State::Owes(Step::Proof),
                Next::Decide(_) => State::Owes(Step::Welcome),
                _ => State::Over,
            },
        );
        // Each side asks before it would give its address away.
        let gives = matches!(this.state, State::Owes(Step::Proof | Step::Welcome));
        if gives && this.is_keyless() && this.channel.vouched.is_none() && !is_same_user() {
            return Err(Refusal::NeedsKey);
        }
        this.forget_when_over();
        *self = this;
        Ok(next)
    }

    fn take_aim(&mut self, heading: &Heading) -> Result<(), Refusal> {
        (self.aim, self.target) = (heading.aim, heading.target);
        let is_exact = matches!(self.aim, Aim::Exact | Aim::Rail);
        let held = self.identity.well_known.map(|it| match it.form() {
            Form::Name(_) => Aim::Name,
            _ => Aim::Port,
        });
        if self.target != self.identity.life.id && (is_exact || self.target != 0) {
            Err(Refusal::OtherLife)
        } else if !is_exact && held != Some(self.aim) {
            Err(Refusal::WrongSecret)
        } else if self.is_keyless() && self.channel.is_foreign {
            Err(Refusal::NeedsKey)
        } else {
            Ok(())
        }
    }

    fn open_opening(&mut self, heading: &Heading, greeting: &Greeting) -> Result<Next, Refusal> {
        let ((start, sealed), mut text) = (greeting.split_at(HEADING_BYTES), [0; OPENING_BYTES]);
        let opened = self.noise(start).and_then(|it| it.read_message(sealed, &mut text).ok());
        opened.filter(|()| text.starts_with(start)).ok_or(Refusal::WrongSecret)?;
        let host = u64::from_le_bytes(field(&text, OPENING_BYTES - 8));
        let is_near = self.aim == Aim::Port && host != 0 && host == self.channel.host;
        Ok(match is_near && heading.step == Step::Challenge {
            true => Next::Referred(heading.sender),
            false => Next::Reply(field(&text, HEADING_BYTES)),
        })
    }

    fn open_closing(
        &mut self,
        heading: &Heading,
        version: u8,
        greeting: &Greeting,
    ) -> Result<Next, Refusal> {
        let ((start, sealed), mut text) = (greeting.split_at(SEALED_AT), [0; CLOSING_BYTES]);
        let key = self.key_for(heading.step, start);
        key.and_then(|mut key| key.decrypt_ad(start, sealed, &mut text).ok())
            .ok_or(Refusal::WrongSecret)?;
        let life = Address::from_bytes(&text[..ADDRESS_BYTES]).ok().and_then(|it| it.life());
        let (secrets, connection) = self.secrets();
        let admitted = Admitted {
            life: life.filter(|life| life.id == heading.sender).ok_or(Refusal::NotSelvedge)?,
            version,
            connection,
            exact: matches!(self.aim, Aim::Exact | Aim::Rail),
            is_dialler: self.dialled.is_some(),
            is_rail: self.aim == Aim::Rail,
            is_trusted: heading.is_trusted && self.channel.is_trusted,
            secrets,
            parameters: field(&text, ADDRESS_BYTES),
        };
        Ok(match heading.step {
            Step::Welcome => Next::Open(admitted),
            Step::Yield => Next::Crossed,
            _ => Next::Decide(admitted),
        })
    }

    fn is_keyless(&self) -> bool {
        matches!(self.aim, Aim::Name | Aim::Port) && self.identity.job_key.is_none()
    }

    /// It differs from one token or name to another.
    fn psk(&self) -> [u8; 32] {
        let life = self.dialled.and_then(|it| it.life()).unwrap_or(self.identity.life);
        let name = self.dialled.or(self.identity.well_known);
        let bound: &[u8] = match (self.aim, &name) {
            (Aim::Exact | Aim::Rail, _) => &life.token,
            (Aim::Name, Some(name)) => name.as_bytes(),
            _ => &[],
        };
        let label = if self.channel.is_local { b"selvedge shm" } else { b"selvedge psk" };
        derive(&self.identity.job_key.map_or([0; 32], |key| key.0), &[label, bound])
    }

    /// The first heading is the prologue.
    fn noise(&mut self, heading: &[u8]) -> Option<&mut Noise> {
        if let Seal::Fresh(random) = &self.seal {
            let noise = noise::begin(self.dialled.is_some(), heading, &self.psk(), random);
            self.seal = Seal::Noise(noise);
        }
        if let Seal::Noise(noise) = &mut self.seal { Some(noise) } else { None }
    }

    /// The key of the greeting that begins with `start`. It seals no other.
    fn key_for(&mut self, step: Step, start: &[u8]) -> Option<Transport> {
        let key = match &self.seal {
            Seal::Noise(noise) if step == Step::Proof => return Some(noise.get_ciphers().0),
            Seal::Noise(noise) => return Some(noise.get_ciphers().1),
            Seal::Fresh(random) => {
                let key = derive(&self.psk(), &[&self.channel.vouched?.to_le_bytes(), start]);
                self.seal = Seal::Called(derive(&key, &[b"answer"]), field(random, 8));
                derive(&key, &[b"call"])
            }
            Seal::Called(key, _) => derive(key, &[start]),
            Seal::Spent => return None,
        };
        Some(Transport::new(&key, 0))
    }

    /// Also gives the connection's number.
    fn secrets(&self) -> (Secrets, u32) {
        let Seal::Noise(noise) = &self.seal else { return Default::default() };
        let (out, back) = noise.get_ciphers();
        let [out, back] = [out, back].map(|key| derive(&*key.extract().0, &[b"records"]));
        let name = field(&derive(&out, &[b"name"]), 0);
        let (send, receive) = if self.dialled.is_some() { (out, back) } else { (back, out) };
        (Secrets { send, receive, name }, u32::from_le_bytes(field(noise.get_hash(), 0)))
    }

    /// A connection may keep its handshake for long, and must not keep its first keys.
    fn forget_when_over(&mut self) {
        if self.state == State::Over {
            self.seal = Seal::Spent;
        }
    }
}

fn join(to: &mut [u8], parts: &[&[u8]]) {
    to.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(to, byte)| *to = *byte);
}
