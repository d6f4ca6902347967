//! A domain's pending work as text.

use std::fmt::{self, Write};

use crate::{Awaited, EndpointId, Kind, OpId, PeerId, Pending, Statistics, raw};

impl raw::Domain {
    /// Why is this stuck? Each endpoint's figures and pending work, as lines for a person to read.
    /// It holds no secret.
    pub fn dump(&self) -> String {
        let mut text = String::new();
        self.write_dump(&mut text).expect("a string takes any text");
        text
    }

    fn write_dump(&self, text: &mut String) -> fmt::Result {
        let mut all: Vec<_> = self.pending().collect();
        all.sort_by_key(|one| (one.endpoint, one.peer, one.kind as u8, one.tag, one.len));
        for (id, address) in self.enabled() {
            write!(text, "{address:?}: ")?;
            write_figures(text, &self.statistics(id, PeerId::ANY).unwrap_or_default())?;
            let own: Vec<_> = all.extract_if(.., |one| one.endpoint == id).collect();
            self.write_list(text, &own)?;
        }
        if !all.is_empty() {
            writeln!(text, "on no open endpoint:")?;
            self.write_list(text, &all)?;
        }
        Ok(())
    }

    fn write_list(&self, text: &mut String, list: &[Pending]) -> fmt::Result {
        if list.is_empty() {
            writeln!(text, "  nothing is pending")?;
        }
        let looks = |one: &Pending| {
            let Pending { kind, endpoint, peer, tag, ignore, len, waits_for, .. } = *one;
            (one.op == OpId::NONE, kind, endpoint, peer, tag, ignore, len, waits_for)
        };
        for alike in list.chunk_by(|one, next| looks(one) == looks(next)) {
            self.write_pending(text, &alike[0])?;
            if alike.len() > 1 {
                write!(text, " (and {} more like it)", alike.len() - 1)?;
            }
            writeln!(text)?;
        }
        Ok(())
    }

    fn write_pending(&self, text: &mut String, pending: &Pending) -> fmt::Result {
        let (name, direction) = words_for(pending);
        write!(text, "  {name}")?;
        if let Some(direction) = direction {
            write!(text, " of {} bytes {direction} ", pending.len)?;
            self.write_peer(text, pending.endpoint, pending.peer)?;
        }
        if let Some(tag) = pending.tag {
            write!(text, ", tag {tag:#x}")?;
            if pending.ignore != 0 {
                write!(text, " ignoring {:#x}", pending.ignore)?;
            }
        }
        if pending.op != OpId::NONE && pending.context != 0 {
            write!(text, ", context {:#x}", pending.context)?;
        }
        write!(text, ": waits for {}", pending.waits_for)?;
        let why = direction.and_then(|_| self.why_waiting(pending.endpoint, pending.peer));
        why.map_or(Ok(()), |why| write!(text, " ({why})"))
    }

    fn write_peer(&self, text: &mut String, endpoint: EndpointId, peer: PeerId) -> fmt::Result {
        if peer == PeerId::ANY {
            return write!(text, "any peer");
        }
        let Ok(address) = self.peer_address(peer) else { return write!(text, "a removed peer") };
        write!(text, "peer {} ({address:?}", peer.index())?;
        if let Some(route) = self.route(endpoint, peer) {
            write!(text, ", by {}", route.transport)?;
        }
        write!(text, ")")
    }
}

impl fmt::Debug for raw::Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoints: Vec<_> = self.enabled().map(|(_, address)| address).collect();
        f.debug_struct("Domain").field("endpoints", &endpoints).finish_non_exhaustive()
    }
}

fn write_figures(text: &mut String, figures: &Statistics) -> fmt::Result {
    let Statistics { connections, credit_stalls, retransmissions, depths, .. } = figures;
    let (outgoing, incoming) = (figures.outgoing.total(), figures.incoming.total());
    writeln!(
        text,
        "connections {connections}, out {} ({} bytes), in {} ({} bytes), credit stalls \
         {credit_stalls}, retransmissions {retransmissions}, unread completions {}",
        outgoing.count, outgoing.bytes, incoming.count, incoming.bytes, depths.unread
    )
}

/// What to call it, and the word before its peer if it has one.
fn words_for(pending: &Pending) -> (&'static str, Option<&'static str>) {
    match pending.kind {
        Kind::Send if pending.waits_for == Awaited::Receive => ("unexpected message", Some("from")),
        Kind::Send => ("send", Some("to")),
        Kind::Receive => ("receive", Some("from")),
        Kind::Release => ("multi-receive", Some("from")),
        Kind::Write => ("write", Some("to")),
        Kind::Read => ("read", Some("from")),
        Kind::Atomic | Kind::Fetch => ("atomic", Some("on")),
        Kind::RemoteWrite => ("incoming write", Some("from")),
        Kind::RemoteRead => ("incoming read", Some("from")),
        _ => ("counter change", None),
    }
}
