//! What the provider offers, and whether a caller's hints fit inside it.

use selvedge::{Config, Limits, MAX_BUFFERS, TransportKind};

use super::names::Format;
use crate::abi::*;
use crate::transfer::{RECEIVE_DEFAULTS, TRANSMIT_DEFAULTS};

/// The longest message or access.
pub const MAX_MESSAGE: usize = isize::MAX as usize;
/// The longest text of an error, with its terminator.
pub const ERROR_TEXT: usize = 256;
/// The top bit marks a provider's own protocol, and the rest spells "SLV".
const PROTOCOL: u32 = 1 << 31 | 0x53_4c_56;
/// Programs size their own pools by the depth of a queue, so only a hint raises it to the limit.
const USUAL_DEPTH: usize = 16384;

/// Receives that name their source.
pub const DIRECTED: u64 = FI_DIRECTED_RECV | FI_TAGGED_DIRECTED_RECV;
const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const ACCESSES: u64 = FI_RMA | FI_ATOMIC;
const MESSAGE_ROLES: u64 = FI_SEND | FI_RECV;
const ACCESS_ROLES: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
/// Secondary capabilities that cost nothing, and so are always granted.
const FREE: u64 = REACH | FI_MULTI_RECV | FI_TRIGGER | FI_FENCE | FI_SOURCE;
const ALL: u64 =
    MESSAGES | ACCESSES | MESSAGE_ROLES | ACCESS_ROLES | FREE | FI_DIRECTED_RECV | FI_RMA_EVENT;
/// These bits meant something else before 2.0.
const SINCE_2: u64 = FI_TAGGED_DIRECTED_RECV | FI_TAGGED_MULTI_RECV;
const TRANSMIT: u64 = MESSAGES | ACCESSES | FI_SEND | FI_READ | FI_WRITE | FI_TRIGGER | FI_FENCE;
const RECEIVE: u64 = (ALL | SINCE_2) & !(REACH | FI_SEND | FI_READ | FI_WRITE | FI_FENCE);

/// Everything but an access after a send, which takes a fence.
const ORDERS: u64 = (FI_ORDER_SAS | FI_ORDER_SAR | FI_ORDER_SAW)
    | (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
    | (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
    | (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);

/// An `fi_info` with its parts beside it.
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub info: fi_info,
    pub tx: fi_tx_attr,
    pub rx: fi_rx_attr,
    pub ep: fi_ep_attr,
    pub domain: fi_domain_attr,
    pub fabric: fi_fabric_attr,
}

/// The answer to `hints`, or the name of the first hint that cannot be met.
pub fn answer(
    hints: &Attributes,
    api: u32,
    format: Format,
    config: &Config,
) -> Result<Attributes, &'static str> {
    let mut offered = if api >= version(2, 0) { ALL | SINCE_2 } else { ALL };
    if format != Format::Native {
        // A sender announces its own exact address, not the port that the receiver knows it by.
        offered &= !FI_SOURCE;
        // Only dialling tells who holds a port, and a shared receive has no endpoint to dial from.
        if hints.ep.rx_ctx_cnt == FI_SHARED_CONTEXT {
            offered &= !DIRECTED;
        }
    }
    if !reaches_other_hosts(config) {
        offered &= !FI_REMOTE_COMM;
    }
    let mut answer = best(offered, &config.limits);
    answer.info.addr_format = format.number();
    check(hints, &answer)?;

    let Attributes { info, tx, rx, ep, domain, .. } = &mut answer;
    info.caps &= granted(hints.info.caps, hints.tx.caps | hints.rx.caps);
    (tx.caps, rx.caps) = (info.caps & TRANSMIT, info.caps & RECEIVE);
    (tx.op_flags, rx.op_flags) = (hints.tx.op_flags, hints.rx.op_flags);
    tx.size = tx.size.min(hints.tx.size.max(USUAL_DEPTH));
    rx.size = rx.size.min(hints.rx.size.max(USUAL_DEPTH));
    ep.rx_ctx_cnt = hints.ep.rx_ctx_cnt.max(1);
    if hints.ep.mem_tag_format != 0 {
        // The caller's fields, with the first one widened to use all 64 bits.
        let format = hints.ep.mem_tag_format;
        ep.mem_tag_format = format | !(u64::MAX >> format.leading_zeros());
    }
    let asked_or = |asked, usual| if asked == 0 { usual } else { asked };
    domain.threading = asked_or(hints.domain.threading, FI_THREAD_SAFE);
    domain.control_progress = asked_or(hints.domain.control_progress, FI_PROGRESS_AUTO);
    domain.data_progress = asked_or(hints.domain.data_progress, FI_PROGRESS_MANUAL);
    domain.av_type = asked_or(hints.domain.av_type, FI_AV_TABLE);
    if [FI_MR_BASIC, FI_MR_SCALABLE].contains(&hints.domain.mr_mode) {
        domain.mr_mode = hints.domain.mr_mode;
    }
    Ok(answer)
}

pub fn reaches_other_hosts(config: &Config) -> bool {
    config.transports.iter().any(|&kind| kind != TransportKind::Shm)
}

/// Primary capabilities come only when asked for, with all their roles unless some are named.
pub fn granted(asked: u64, in_contexts: u64) -> u64 {
    let mut caps = if asked == 0 { ALL } else { asked } | in_contexts;
    if caps & (MESSAGES | ACCESSES) == 0 {
        caps |= MESSAGES | ACCESSES;
    }
    for (kinds, roles) in [(MESSAGES, MESSAGE_ROLES), (ACCESSES, ACCESS_ROLES)] {
        if caps & kinds != 0 && caps & roles == 0 {
            caps |= roles;
        }
    }
    caps | FREE
}

fn best(caps: u64, limits: &Limits) -> Attributes {
    let objects = limits.objects as usize;
    Attributes {
        info: fi_info { caps, ..Default::default() },
        tx: fi_tx_attr {
            caps,
            op_flags: TRANSMIT_DEFAULTS,
            msg_order: ORDERS,
            inject_size: limits.inject_bytes as usize,
            size: limits.sends as usize,
            iov_limit: MAX_BUFFERS,
            rma_iov_limit: MAX_BUFFERS,
            ..Default::default()
        },
        rx: fi_rx_attr {
            caps,
            op_flags: RECEIVE_DEFAULTS,
            msg_order: ORDERS,
            size: limits.receives as usize,
            iov_limit: MAX_BUFFERS,
            ..Default::default()
        },
        ep: fi_ep_attr {
            r#type: FI_EP_RDM,
            protocol: PROTOCOL,
            protocol_version: 1,
            max_msg_size: MAX_MESSAGE,
            max_order_raw_size: usize::MAX,
            max_order_war_size: usize::MAX,
            max_order_waw_size: usize::MAX,
            // Alternating bits: 64 fields of one bit, so any mask is allowed.
            mem_tag_format: 0xaaaa_aaaa_aaaa_aaaa,
            tx_ctx_cnt: 1,
            ..Default::default()
        },
        domain: fi_domain_attr {
            resource_mgmt: FI_RM_ENABLED,
            mr_key_size: 8,
            cq_data_size: 8,
            cq_cnt: 2 * objects,
            ep_cnt: objects,
            tx_ctx_cnt: objects,
            rx_ctx_cnt: objects,
            max_ep_tx_ctx: 1,
            max_ep_rx_ctx: 1,
            max_ep_srx_ctx: objects,
            cntr_cnt: limits.counters as usize,
            mr_iov_limit: MAX_BUFFERS,
            caps: caps & REACH,
            max_err_data: ERROR_TEXT,
            mr_cnt: limits.regions as usize,
            max_cntr_value: u64::MAX,
            max_err_cntr_value: u64::MAX,
            ..Default::default()
        },
        fabric: fi_fabric_attr::default(),
    }
}

fn check(hints: &Attributes, best: &Attributes) -> Result<(), &'static str> {
    macro_rules! each {
        ($fits:expr; $($part:ident: $($field:ident)*;)*) => {$($(
            if !$fits(hints.$part.$field as u64, best.$part.$field as u64) {
                return Err(concat!(stringify!($part), ".", stringify!($field)));
            }
        )*)*};
    }
    each!(|asked: u64, offered: u64| asked & !offered == 0;
        info: caps;
        tx: caps op_flags msg_order comp_order;
        rx: caps op_flags msg_order comp_order;
        domain: caps;
    );
    each!(|asked, offered| asked <= offered;
        tx: inject_size size iov_limit rma_iov_limit;
        rx: size iov_limit;
        ep: protocol_version max_msg_size tx_ctx_cnt auth_key_size;
        domain: resource_mgmt mr_key_size cq_data_size cq_cnt ep_cnt tx_ctx_cnt rx_ctx_cnt
            max_ep_tx_ctx max_ep_rx_ctx max_ep_stx_ctx max_ep_srx_ctx cntr_cnt mr_iov_limit
            auth_key_size mr_cnt max_ep_auth_key max_group_id;
    );
    each!(|asked, offered| asked == 0 || asked == offered; ep: r#type protocol;);
    each!(|asked, _| asked <= 1 || asked == FI_SHARED_CONTEXT as u64; ep: rx_ctx_cnt;);
    each!(|asked, _| asked <= FI_THREAD_ENDPOINT as u64; domain: threading;);
    each!(|asked, _| asked <= FI_PROGRESS_CONTROL_UNIFIED as u64; domain: control_progress data_progress;);
    each!(|asked, _| asked <= FI_AV_TABLE as u64; domain: av_type;);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(change: impl FnOnce(&mut Attributes)) -> Result<Attributes, &'static str> {
        let mut hints = Attributes::default();
        change(&mut hints);
        answer(&hints, version(2, 6), Format::Native, &Config::default())
    }

    #[test]
    fn the_answer_to_no_hints_is_complete_and_valid_as_hints() {
        let first = ask(|_| {}).unwrap();
        assert_eq!((first.info.caps, first.info.mode, first.domain.mr_mode), (ALL, 0, 0));
        assert_eq!(first.domain.threading, FI_THREAD_SAFE);
        assert_eq!(first.domain.data_progress, FI_PROGRESS_MANUAL);
        assert_eq!(ask(|hints| *hints = first).unwrap().info.caps, ALL);
    }

    #[test]
    fn primary_capabilities_come_only_when_asked_for() {
        let caps = |asked| ask(|hints| hints.info.caps = asked).unwrap().info.caps & !FREE;
        assert_eq!(caps(FI_TAGGED), FI_TAGGED | MESSAGE_ROLES);
        assert_eq!(caps(FI_MSG | FI_SEND), FI_MSG | FI_SEND);
        assert_eq!(caps(FI_MSG | FI_RMA | FI_WRITE), FI_MSG | MESSAGE_ROLES | FI_RMA | FI_WRITE);
    }

    #[test]
    fn a_hint_that_cannot_be_met_is_named() {
        assert_eq!(ask(|hints| hints.info.caps = 1 << 47).err(), Some("info.caps"));
        assert_eq!(ask(|hints| hints.tx.iov_limit = 9).err(), Some("tx.iov_limit"));
        assert_eq!(ask(|hints| hints.domain.threading = -1).err(), Some("domain.threading"));
        assert_eq!(ask(|hints| hints.ep.rx_ctx_cnt = 2).err(), Some("ep.rx_ctx_cnt"));
    }

    #[test]
    fn a_tag_format_keeps_its_fields_and_gains_the_top_bits() {
        let format =
            |asked| ask(|hints| hints.ep.mem_tag_format = asked).unwrap().ep.mem_tag_format;
        assert_eq!(format(0x30ff), 0xffff_ffff_ffff_f0ff);
        assert_eq!(format(1 << 63), 1 << 63);
    }
}
