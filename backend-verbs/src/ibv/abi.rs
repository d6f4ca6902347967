//! The few types and constants of `<infiniband/verbs.h>` that are needed, under their C names.
//!
//! Each declaration also states itself as C assertions, which a test compiles against the header.
//! The `rdma-core-sys` bindings are no option: they need nightly Rust, and bundle rdma-core 18.
#![allow(non_camel_case_types)]

use std::ffi::{c_int, c_void};

pub use crate::srq::{Piece as ibv_sge, Request as ibv_recv_wr};

/// `==` declares a whole struct, `<=` only its start. `as` gives a field's C path where it is
/// nested. Fields that start with `_` stand for members that are not used.
macro_rules! structs {
    ($($name:ident $size:tt { $($field:ident $(as $path:literal)?: $type:ty,)* })*) => {
        $(#[repr(C)] #[derive(Clone, Copy)] pub struct $name { $(pub $field: $type,)* }
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is a number, a raw pointer or an optional function.
                unsafe { std::mem::zeroed() }
            }
        })*
        #[cfg(all(test, feature = "rig"))]
        pub fn struct_claims() -> Vec<String> {
            [$(claims!($name $size { $($field $(as $path)?: $type,)* }),)*].concat()
        }
    };
}

#[cfg(all(test, feature = "rig"))]
macro_rules! claims {
    ($name:ident $size:tt { $($field:ident $(as $path:literal)?: $type:ty,)* }) => {
        claims(stringify!($name), stringify!($size), size_of::<$name>(), &[$((
            [$($path,)? stringify!($field)][0],
            std::mem::offset_of!($name, $field),
            size_of::<$type>(),
        ),)*])
    };
}

/// What a Rust declaration says about the C struct `name`, as C expressions.
#[cfg(all(test, feature = "rig"))]
pub fn claims(
    name: &str,
    relation: &str,
    size: usize,
    fields: &[(&str, usize, usize)],
) -> Vec<String> {
    let mut claims = vec![format!("{size} {relation} sizeof(struct {name})")];
    for (field, offset, size) in fields.iter().filter(|(field, ..)| !field.starts_with('_')) {
        claims.push(format!("offsetof(struct {name}, {field}) == {offset}"));
        claims.push(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
    }
    claims
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*
        #[cfg(all(test, feature = "rig"))]
        pub fn constant_claims() -> Vec<String> {
            vec![$(format!("{} == {}", stringify!($name), $name),)*]
        }
    };
}

#[cfg(all(test, feature = "rig"))]
pub fn receive_claims() -> Vec<String> {
    let piece = claims!(ibv_sge == { addr: u64, length: u32, lkey: u32, });
    [piece, claims!(ibv_recv_wr == { wr_id: u64, next: usize, sg_list: usize, num_sge: i32, })]
        .concat()
}

type Post<Queue, Work> =
    Option<unsafe extern "C" fn(*mut Queue, *mut Work, *mut *mut Work) -> c_int>;

structs! {
    ibv_device <= { _ops: [usize; 2], _node_type: c_int, transport_type: c_int, }
    ibv_context <= {
        _device: usize,
        _setup: [usize; 11],
        poll_cq as "ops.poll_cq": Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq as "ops.req_notify_cq": Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        _cq_and_srq: [usize; 7],
        post_srq_recv as "ops.post_srq_recv": Post<ibv_srq, ibv_recv_wr>,
        _qp: [usize; 4],
        post_send as "ops.post_send": Post<ibv_qp, ibv_send_wr>,
        _rest: [usize; 6],
        _cmd_fd: c_int,
        async_fd: c_int,
    }
    ibv_pd <= { context: *mut ibv_context, }
    ibv_mr <= { _owners: [usize; 2], _range: [usize; 2], _handle: u32, lkey: u32, rkey: u32, }
    ibv_comp_channel <= { _context: usize, fd: c_int, }
    ibv_cq <= { _owners: [usize; 3], _handle: u32, cqe: c_int, }
    ibv_srq <= { _context: usize, srq_context: *const c_void, }
    ibv_qp <= {
        _context: usize, qp_context: *const c_void, _queues: [usize; 4], _handle: u32, qp_num: u32,
    }
    ibv_device_attr == {
        _identity: [u64; 12], vendor_id: u32, _part: [u32; 3], max_qp_wr: c_int, _cq: [u32; 4],
        max_cqe: c_int, _mr: [u32; 2], max_qp_rd_atom: c_int, _rd: [u32; 2],
        max_qp_init_rd_atom: c_int, _other: [u32; 13], max_srq: c_int, max_srq_wr: c_int,
        max_srq_sge: c_int, _pkeys: [u8; 3], phys_port_cnt: u8,
    }
    ibv_port_attr == {
        state: u32, _max_mtu: u32, active_mtu: u32, gid_tbl_len: c_int, _flags: u32,
        max_msg_sz: u32, _counters: [u32; 2], pkey_tbl_len: u16, lid: u16, _subnet: [u8; 10],
        link_layer: u8, flags: u8, _rest: [u8; 4],
    }
    ibv_gid_entry == {
        gid: [u64; 2], gid_index: u32, _port: u32, gid_type: u32, _interface: u32,
    }
    ibv_async_event == { element: *mut c_void, event_type: u32, }
    ibv_wc == {
        wr_id: u64, status: u32, _opcode: [u32; 2], byte_len: u32, imm_data: u32, qp_num: u32,
        _src_qp: u32, wc_flags: u32, _path: [u8; 6],
    }
    ibv_srq_attr == { max_wr: u32, max_sge: u32, srq_limit: u32, }
    ibv_srq_init_attr == { srq_context: *const c_void, attr: ibv_srq_attr, }
    ibv_qp_cap == {
        max_send_wr: u32, _recv_wr: u32, max_send_sge: u32, _recv_sge: u32, max_inline_data: u32,
    }
    ibv_qp_init_attr == {
        qp_context: *const c_void, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut ibv_srq,
        cap: ibv_qp_cap, qp_type: u32, _signal_all: c_int,
    }
    ibv_global_route == {
        dgid: [u64; 2], _flow: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
    }
    ibv_ah_attr == {
        grh: ibv_global_route, dlid: u16, sl: u8, _path: [u8; 2], is_global: u8, port_num: u8,
    }
    ibv_qp_attr == {
        qp_state: u32, _current: u32, path_mtu: u32, _migration: [u32; 2], rq_psn: u32,
        sq_psn: u32, dest_qp_num: u32, qp_access_flags: c_int, _cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr, _alternate: ibv_ah_attr, pkey_index: u16, _draining: [u8; 4],
        max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8,
        retry_cnt: u8, rnr_retry: u8, _rest: [u32; 2],
    }
    ibv_send_wr == {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *const ibv_sge, num_sge: c_int, opcode: u32,
        send_flags: u32, imm_data: u32, remote_addr as "wr.rdma.remote_addr": u64,
        rkey as "wr.rdma.rkey": u32, _rest: [u64; 9],
    }
}

constants! {
    IBV_TRANSPORT_IB: c_int = 0;
    IBV_PORT_ACTIVE: u32 = 4;
    IBV_LINK_LAYER_ETHERNET: u8 = 2;
    IBV_QPF_GRH_REQUIRED: u8 = 1;
    IBV_FORK_DISABLED: c_int = 0;
    IBV_FORK_UNNEEDED: c_int = 2;
    IBV_GID_TYPE_ROCE_V2: u32 = 2;
    IBV_MTU_256: u32 = 1;
    IBV_MTU_4096: u32 = 5;
    IBV_ACCESS_LOCAL_WRITE: c_int = 1;
    IBV_ACCESS_REMOTE_WRITE: c_int = 2;
    IBV_ACCESS_REMOTE_READ: c_int = 4;
    IBV_SRQ_LIMIT: c_int = 2;
    IBV_QPT_RC: u32 = 2;
    IBV_QPS_INIT: u32 = 1;
    IBV_QPS_RTR: u32 = 2;
    IBV_QPS_RTS: u32 = 3;
    IBV_QPS_ERR: u32 = 6;
    IBV_QP_STATE: c_int = 1;
    IBV_QP_ACCESS_FLAGS: c_int = 1 << 3;
    IBV_QP_PKEY_INDEX: c_int = 1 << 4;
    IBV_QP_PORT: c_int = 1 << 5;
    IBV_QP_AV: c_int = 1 << 7;
    IBV_QP_PATH_MTU: c_int = 1 << 8;
    IBV_QP_TIMEOUT: c_int = 1 << 9;
    IBV_QP_RETRY_CNT: c_int = 1 << 10;
    IBV_QP_RNR_RETRY: c_int = 1 << 11;
    IBV_QP_RQ_PSN: c_int = 1 << 12;
    IBV_QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
    IBV_QP_MIN_RNR_TIMER: c_int = 1 << 15;
    IBV_QP_SQ_PSN: c_int = 1 << 16;
    IBV_QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
    IBV_QP_DEST_QPN: c_int = 1 << 20;
    IBV_WR_RDMA_WRITE: u32 = 0;
    IBV_WR_SEND: u32 = 2;
    IBV_WR_SEND_WITH_IMM: u32 = 3;
    IBV_WR_RDMA_READ: u32 = 4;
    IBV_SEND_SIGNALED: u32 = 2;
    IBV_SEND_INLINE: u32 = 8;
    IBV_WC_SUCCESS: u32 = 0;
    IBV_WC_LOC_LEN_ERR: u32 = 1;
    IBV_WC_REM_INV_REQ_ERR: u32 = 9;
    IBV_WC_REM_ACCESS_ERR: u32 = 10;
    IBV_WC_RETRY_EXC_ERR: u32 = 12;
    IBV_WC_WITH_IMM: u32 = 2;
    IBV_EVENT_CQ_ERR: u32 = 0;
    IBV_EVENT_QP_FATAL: u32 = 1;
    IBV_EVENT_QP_REQ_ERR: u32 = 2;
    IBV_EVENT_QP_ACCESS_ERR: u32 = 3;
    IBV_EVENT_DEVICE_FATAL: u32 = 8;
    IBV_EVENT_PORT_ACTIVE: u32 = 9;
    IBV_EVENT_PORT_ERR: u32 = 10;
    IBV_EVENT_LID_CHANGE: u32 = 11;
    IBV_EVENT_PKEY_CHANGE: u32 = 12;
    IBV_EVENT_SM_CHANGE: u32 = 13;
    IBV_EVENT_SRQ_ERR: u32 = 14;
    IBV_EVENT_SRQ_LIMIT_REACHED: u32 = 15;
    IBV_EVENT_QP_LAST_WQE_REACHED: u32 = 16;
    IBV_EVENT_CLIENT_REREGISTER: u32 = 17;
    IBV_EVENT_GID_CHANGE: u32 = 18;
}
