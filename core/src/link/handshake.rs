//! The handshake that admits a peer: one state machine for every transport.
//!
//! ```text
//! local:    Hello ->  <- Welcome
//! network:  Hello ->  <- Challenge  Proof ->  <- Welcome or Yield
//! ```
//!
//! Every greeting has the same length and is sealed with a keyed hash under the secret: the
//! listener's token when it is dialled by exact address, the job key otherwise. A token crosses
//! the wire only masked, and on a network only to a peer that has proved the secret afresh.

use core::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher24};

use crate::address::{ADDRESS_BYTES, Address, Life};
use crate::error::Loss;

/// The length of every greeting.
pub const GREETING_BYTES: usize = SEAL + 16;
/// The length of the transport's own parameters in a greeting.
pub const PARAMETER_BYTES: usize = 48;
/// The first bytes of every greeting.
pub const MAGIC: [u8; 4] = *b"SLVG";
/// The lowest and highest wire versions that this build speaks.
pub const VERSIONS: (u8, u8) = (2, 2);

const LOWEST: usize = 4;
const HIGHEST: usize = 5;
const STEP: usize = 6;
const TARGET: usize = 8;
const NONCE: usize = 16;
const SENDER: usize = 32;
const PARAMETERS: usize = SENDER + ADDRESS_BYTES;
const SEAL: usize = PARAMETERS + PARAMETER_BYTES;

/// One message of the handshake.
pub type Greeting = [u8; GREETING_BYTES];
/// Bytes that the handshake carries for the transport, such as a queue-pair number.
pub type Parameters = [u8; PARAMETER_BYTES];

/// The secret that admits peers to a well-known name or port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct JobKey([u8; 16]);

impl JobKey {
    /// Derives the key from a passphrase.
    pub fn new(passphrase: &[u8]) -> Self {
        Self(keyed_hash(b"selvedge job key", &[passphrase]))
    }
}

impl core::fmt::Debug for JobKey {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("JobKey(..)")
    }
}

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
    /// Nobody else can read or replay it, so one greeting each way is enough.
    pub private: bool,
    /// The other end may use a well-known address without a job key: it is the same user, or
    /// on loopback.
    pub trusted: bool,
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
    /// The transport parameters of the peer's last greeting.
    pub parameters: Parameters,
}

/// What to do after a greeting.
#[derive(Clone, Copy, Debug)]
pub enum Next {
    /// Send [`Handshake::reply`] and wait for another greeting.
    Reply,
    /// The listener has admitted the peer: send [`Handshake::reply`] to welcome it, or
    /// [`Handshake::give_way`].
    Decide(Admitted),
    /// The dialler has been welcomed.
    Open(Admitted),
    /// The dialler must drop this attempt, because the peer's own is on its way.
    Crossed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Hello = 1,
    Challenge,
    Proof,
    Welcome,
    Yield,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Awaits(Step),
    Owes(Step),
    Over,
}

/// One side of one attempt to connect.
#[derive(Clone)]
pub struct Handshake {
    identity: Identity,
    channel: Channel,
    state: State,
    secret: [u8; 16],
    /// The incarnation that was dialled, or zero for a well-known address.
    target: u64,
    nonce: [u8; 16],
    peer_nonce: [u8; 16],
    peer: Option<u64>,
}

impl Handshake {
    /// The listening side. `nonce` must be random.
    pub fn listen(identity: &Identity, channel: Channel, nonce: [u8; 16]) -> Self {
        let state = State::Awaits(Step::Hello);
        let (secret, peer_nonce, peer) = Default::default();
        Self { identity: *identity, channel, state, secret, target: 0, nonce, peer_nonce, peer }
    }

    /// The dialling side, which speaks first with [`reply`](Self::reply). `nonce` must be random.
    pub fn dial(
        identity: &Identity,
        channel: Channel,
        nonce: [u8; 16],
        address: &Address,
    ) -> Result<Self, Refusal> {
        let mut this = Self::listen(identity, channel, nonce);
        (this.target, this.secret) = match address.life() {
            Some(life) => (life.id, life.token),
            None => (0, this.well_known_secret()?),
        };
        this.state = State::Owes(Step::Hello);
        Ok(this)
    }

    /// The greeting that this side owes, if it owes one.
    pub fn reply(&mut self, parameters: &Parameters) -> Option<Greeting> {
        let State::Owes(step) = self.state else { return None };
        self.state = match step {
            Step::Hello if !self.channel.private => State::Awaits(Step::Challenge),
            Step::Hello | Step::Proof => State::Awaits(Step::Welcome),
            Step::Challenge => State::Awaits(Step::Proof),
            Step::Welcome | Step::Yield => State::Over,
        };
        Some(self.emit(step, parameters))
    }

    /// In place of a welcome: tells the dialler that this side's own attempt is the one kept.
    pub fn give_way(&mut self) -> Option<Greeting> {
        if self.state == State::Owes(Step::Welcome) {
            self.state = State::Owes(Step::Yield);
        }
        self.reply(&[0; PARAMETER_BYTES])
    }

    /// The incarnation id in the peer's last sealed greeting. Before admission it may be a replay.
    pub fn peer(&self) -> Option<u64> {
        self.peer
    }

    /// Takes the peer's greeting. A refused greeting changes nothing.
    pub fn receive(&mut self, greeting: &Greeting) -> Result<Next, Refusal> {
        let State::Awaits(due) = self.state else { return Err(Refusal::NotSelvedge) };
        if greeting[..LOWEST] != MAGIC {
            return Err(Refusal::NotSelvedge);
        }
        let version = greeting[HIGHEST].min(VERSIONS.1);
        if version < greeting[LOWEST].max(VERSIONS.0) {
            return Err(Refusal::Version);
        }
        let step = match greeting[STEP] {
            step if step == due as u8 => due,
            step if step == Step::Yield as u8 && due == Step::Welcome => Step::Yield,
            _ => return Err(Refusal::NotSelvedge),
        };
        let target = u64::from_le_bytes(field(greeting, TARGET));
        let (secret, answered) = match step {
            Step::Hello => (self.secret_for(target)?, [0; 16]),
            _ => (self.secret, self.nonce),
        };
        let seal = keyed_hash(&secret, &[&greeting[..SEAL], &answered]);
        // One wide comparison, so that timing does not tell how much of a guess was right.
        if u128::from_le_bytes(seal) != u128::from_le_bytes(field(greeting, SEAL)) {
            return Err(Refusal::WrongSecret);
        }
        let sender = Address::from_bytes(&greeting[SENDER..PARAMETERS]).ok();
        let mut life = sender.and_then(|sender| sender.life()).ok_or(Refusal::NotSelvedge)?;
        (self.secret, self.target, self.peer_nonce) = (secret, target, field(greeting, NONCE));
        life.token = self.mask(life.token, &self.peer_nonce, &answered);
        self.peer = Some(life.id);
        let mixed = xor(self.nonce, self.peer_nonce);
        let admitted = Admitted {
            life,
            version,
            connection: u32::from_le_bytes([mixed[0], mixed[1], mixed[2], mixed[3]]),
            exact: target != 0,
            parameters: parameters_of(greeting),
        };
        let next;
        (self.state, next) = match step {
            Step::Hello if !self.channel.private => (State::Owes(Step::Challenge), Next::Reply),
            Step::Challenge => (State::Owes(Step::Proof), Next::Reply),
            Step::Hello | Step::Proof => (State::Owes(Step::Welcome), Next::Decide(admitted)),
            Step::Welcome => (State::Over, Next::Open(admitted)),
            Step::Yield => (State::Over, Next::Crossed),
        };
        Ok(next)
    }

    fn secret_for(&self, target: u64) -> Result<[u8; 16], Refusal> {
        match target {
            0 if self.identity.well_known.is_some() => self.well_known_secret(),
            0 => Err(Refusal::WrongSecret),
            id if id == self.identity.life.id => Ok(self.identity.life.token),
            _ => Err(Refusal::OtherLife),
        }
    }

    fn well_known_secret(&self) -> Result<[u8; 16], Refusal> {
        match self.identity.job_key {
            Some(key) => Ok(key.0),
            None if self.channel.trusted => Ok([0; 16]),
            None => Err(Refusal::NeedsKey),
        }
    }

    fn emit(&self, step: Step, parameters: &Parameters) -> Greeting {
        let mut life = self.identity.life;
        life.token = match step {
            Step::Hello if !self.channel.private => [0; 16],
            Step::Challenge | Step::Yield => [0; 16],
            _ => self.mask(life.token, &self.nonce, &self.peer_nonce),
        };
        let mut greeting = [0; GREETING_BYTES];
        greeting[..LOWEST].copy_from_slice(&MAGIC);
        greeting[LOWEST..=STEP].copy_from_slice(&[VERSIONS.0, VERSIONS.1, step as u8]);
        greeting[TARGET..NONCE].copy_from_slice(&self.target.to_le_bytes());
        greeting[NONCE..SENDER].copy_from_slice(&self.nonce);
        greeting[SENDER..PARAMETERS].copy_from_slice(Address::from(life).as_bytes());
        greeting[PARAMETERS..SEAL].copy_from_slice(parameters);
        let seal = keyed_hash(&self.secret, &[&greeting[..SEAL], &self.peer_nonce]);
        greeting[SEAL..].copy_from_slice(&seal);
        greeting
    }

    fn mask(&self, token: [u8; 16], sender: &[u8; 16], receiver: &[u8; 16]) -> [u8; 16] {
        xor(token, keyed_hash(&self.secret, &[b"mask", sender, receiver]))
    }
}

/// The transport's parameters in a greeting that [`Handshake::receive`] has accepted.
pub(crate) fn parameters_of(greeting: &Greeting) -> Parameters {
    field(greeting, PARAMETERS)
}

/// The incarnation id that a greeting claims to come from, before its seal is checked.
pub(crate) fn sender_of(greeting: &Greeting) -> Option<u64> {
    Some(Address::from_bytes(&greeting[SENDER..PARAMETERS]).ok()?.life()?.id)
}

/// SipHash-2-4 with a 128-bit result, over `parts` laid end to end.
pub fn keyed_hash(key: &[u8; 16], parts: &[&[u8]]) -> [u8; 16] {
    let mut hasher = SipHasher24::new_with_key(key);
    parts.iter().for_each(|part| hasher.write(part));
    hasher.finish128().as_bytes()
}

fn field<const N: usize>(greeting: &Greeting, at: usize) -> [u8; N] {
    core::array::from_fn(|i| greeting[at + i])
}

fn xor(a: [u8; 16], b: [u8; 16]) -> [u8; 16] {
    core::array::from_fn(|i| a[i] ^ b[i])
}

#[cfg(test)]
mod tests {
    use super::*;

    const NETWORK: Channel = Channel { private: false, trusted: false };
    const LOCAL: Channel = Channel { private: true, trusted: true };

    fn identity(id: u8, key: Option<&str>) -> Identity {
        Identity {
            life: Life::new(id.into(), [id; 16]),
            well_known: Address::named("server").ok(),
            job_key: key.map(|key| JobKey::new(key.as_bytes())),
        }
    }

    /// Returns what the dialler and the listener learned, and everything that was said.
    fn run(
        [a, b]: [Identity; 2],
        address: Address,
        channel: Channel,
    ) -> Result<(Admitted, Admitted, Vec<Greeting>), Refusal> {
        let mut sides = [
            Handshake::dial(&a, channel, [0x11; 16], &address)?,
            Handshake::listen(&b, channel, [0x22; 16]),
        ];
        let (mut said, mut decided) = (Vec::new(), None);
        for turn in 0..4 {
            said.push(sides[turn % 2].reply(&[turn as u8; PARAMETER_BYTES]).unwrap());
            match sides[1 - turn % 2].receive(&said[turn])? {
                Next::Decide(admitted) => decided = Some(admitted),
                Next::Open(admitted) => return Ok((admitted, decided.unwrap(), said)),
                _ => {}
            }
        }
        panic!("the handshake did not end");
    }

    #[test]
    fn each_side_learns_the_other_and_no_token_is_sent_in_clear() {
        let pair = [identity(0xa1, None), identity(0xb2, None)];
        for (channel, greetings) in [(LOCAL, 2), (NETWORK, 4)] {
            let (a, b, said) = run(pair, pair[1].life.into(), channel).unwrap();
            assert_eq!((a.life, b.life, said.len()), (pair[1].life, pair[0].life, greetings));
            assert_eq!(a.connection, b.connection);
            assert_eq!(a.parameters[0] as usize, greetings - 1);
            let clear = |bytes: &[u8]| bytes == [0xa1; 16] || bytes == [0xb2; 16];
            assert!(!said.concat().windows(16).any(clear));
        }
    }

    #[test]
    fn a_wrong_secret_or_an_earlier_life_is_refused() {
        let pair = [identity(1, Some("one")), identity(2, Some("two"))];
        let name = Address::named("server").unwrap();
        let refusal = |pair, address| run(pair, address, NETWORK).err();
        assert_eq!(refusal(pair, Life::new(2, [9; 16]).into()), Some(Refusal::WrongSecret));
        assert_eq!(refusal(pair, Life::new(3, [2; 16]).into()), Some(Refusal::OtherLife));
        assert_eq!(refusal(pair, name), Some(Refusal::WrongSecret));
        assert_eq!(refusal([pair[0], identity(2, None)], name), Some(Refusal::NeedsKey));
        assert_eq!(refusal([pair[0], identity(2, Some("one"))], name), None);
    }

    #[test]
    fn a_replayed_proof_is_refused() {
        let pair = [identity(1, None), identity(2, None)];
        let (.., said) = run(pair, pair[1].life.into(), NETWORK).unwrap();
        let mut listener = Handshake::listen(&pair[1], NETWORK, [0x33; 16]);
        assert!(matches!(listener.receive(&said[0]), Ok(Next::Reply)));
        listener.reply(&[0; PARAMETER_BYTES]);
        assert_eq!(listener.receive(&said[2]).err(), Some(Refusal::WrongSecret));
    }

    #[test]
    fn a_peer_of_the_first_version_is_refused_as_such() {
        let pair = [identity(1, None), identity(2, None)];
        let mut hello = run(pair, pair[1].life.into(), LOCAL).unwrap().2[0];
        (hello[LOWEST], hello[HIGHEST]) = (1, 1);
        let refusal = Handshake::listen(&pair[1], LOCAL, [0; 16]).receive(&hello).err();
        assert_eq!(refusal, Some(Refusal::Version));
    }

    #[test]
    fn any_changed_byte_is_refused() {
        let pair = [identity(1, None), identity(2, None)];
        let (.., said) = run(pair, pair[1].life.into(), LOCAL).unwrap();
        for at in 0..GREETING_BYTES {
            let mut hello = said[0];
            hello[at] ^= 0x40;
            let refusal = Handshake::listen(&pair[1], LOCAL, [0; 16]).receive(&hello).unwrap_err();
            assert_eq!(refusal == Refusal::Version, at == LOWEST, "byte {at}");
        }
    }
}
