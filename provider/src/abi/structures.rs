//! The structures that cross the interface, at their size in libfabric 2.6.
//!
//! A union is declared as the one member that is used. `usize` stands for a pointer that is only
//! carried, never followed.

use std::ffi::{c_char, c_int};

use super::pointers::{Buffer, Ptr, Slot};
use super::tables::*;

structures! {
    fid {
        fclass: usize,
        context: usize,
        ops: Ptr<fi_ops>,
    }
    fid_fabric {
        fid: fid,
        ops: Ptr<fi_ops_fabric>,
        api_version: u32,
    }
    fid_domain {
        fid: fid,
        ops: Ptr<fi_ops_domain>,
        mr: Ptr<fi_ops_mr>,
    }
    fid_av {
        fid: fid,
        ops: Ptr<fi_ops_av>,
    }
    fid_cq {
        fid: fid,
        ops: Ptr<fi_ops_cq>,
    }
    fid_cntr {
        fid: fid,
        ops: Ptr<fi_ops_cntr>,
    }
    fid_eq {
        fid: fid,
        ops: Ptr<fi_ops_eq>,
    }
    fid_wait {
        fid: fid,
        ops: Ptr<fi_ops_wait>,
    }
    fid_mr {
        fid: fid,
        mem_desc: usize,
        key: u64,
    }
    fid_ep {
        fid: fid,
        ops: Ptr<fi_ops_ep>,
        cm: Ptr<fi_ops_cm>,
        msg: Ptr<fi_ops_msg>,
        rma: Ptr<fi_ops_rma>,
        tagged: Ptr<fi_ops_tagged>,
        atomic: Ptr<fi_ops_atomic>,
        collective: Ptr<fi_ops_collective>,
    }
    fi_provider {
        version: u32,
        fi_version: u32,
        context: [usize; 4],
        name: Ptr<c_char>,
        getinfo: Slot,
        fabric: Slot,
        cleanup: Slot,
    }
    fi_info {
        next: Ptr<fi_info>,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        dest_addrlen: usize,
        src_addr: Ptr<u8>,
        dest_addr: Ptr<u8>,
        handle: usize,
        tx_attr: Ptr<fi_tx_attr>,
        rx_attr: Ptr<fi_rx_attr>,
        ep_attr: Ptr<fi_ep_attr>,
        domain_attr: Ptr<fi_domain_attr>,
        fabric_attr: Ptr<fi_fabric_attr>,
        nic: usize,
    }
    fi_tx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        inject_size: usize,
        size: usize,
        iov_limit: usize,
        rma_iov_limit: usize,
        tclass: u32,
    }
    fi_rx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        total_buffered_recv: usize,
        size: usize,
        iov_limit: usize,
    }
    fi_ep_attr {
        r#type: c_int,
        protocol: u32,
        protocol_version: u32,
        max_msg_size: usize,
        msg_prefix_size: usize,
        max_order_raw_size: usize,
        max_order_war_size: usize,
        max_order_waw_size: usize,
        mem_tag_format: u64,
        tx_ctx_cnt: usize,
        rx_ctx_cnt: usize,
        auth_key_size: usize,
        auth_key: usize,
    }
    fi_domain_attr {
        domain: Ptr<fid>,
        name: Ptr<c_char>,
        threading: c_int,
        control_progress: c_int,
        data_progress: c_int,
        resource_mgmt: c_int,
        av_type: c_int,
        mr_mode: c_int,
        mr_key_size: usize,
        cq_data_size: usize,
        cq_cnt: usize,
        ep_cnt: usize,
        tx_ctx_cnt: usize,
        rx_ctx_cnt: usize,
        max_ep_tx_ctx: usize,
        max_ep_rx_ctx: usize,
        max_ep_stx_ctx: usize,
        max_ep_srx_ctx: usize,
        cntr_cnt: usize,
        mr_iov_limit: usize,
        caps: u64,
        mode: u64,
        auth_key: usize,
        auth_key_size: usize,
        max_err_data: usize,
        mr_cnt: usize,
        tclass: u32,
        @1 20 max_ep_auth_key: usize,
        @2 0 max_group_id: u32,
        @2 6 max_cntr_value: u64,
        @2 6 max_err_cntr_value: u64,
    }
    fi_fabric_attr {
        fabric: Ptr<fid>,
        name: Ptr<c_char>,
        prov_name: Ptr<c_char>,
        prov_version: u32,
        api_version: u32,
    }
    fi_av_attr {
        r#type: c_int,
        rx_ctx_bits: c_int,
        count: usize,
        ep_per_node: usize,
        name: Ptr<c_char>,
        map_addr: usize,
        flags: u64,
    }
    fi_mr_attr {
        mr_iov: Ptr<iovec>,
        iov_count: usize,
        access: u64,
        offset: u64,
        requested_key: u64,
        context: usize,
        auth_key_size: usize,
        auth_key: usize,
        iface: c_int,
        device: u64,
        @1 19 hmem_data: usize,
        @2 0 page_size: usize,
        @2 0 base_mr: usize,
        @2 0 sub_mr_cnt: usize,
    }
    fi_wait_attr {
        wait_obj: c_int,
        flags: u64,
    }
    fi_mutex_cond {
        mutex: usize,
        cond: usize,
    }
    fi_eq_attr {
        size: usize,
        flags: u64,
        wait_obj: c_int,
        signaling_vector: c_int,
        wait_set: Ptr<fid>,
    }
    fi_eq_entry {
        fid: usize,
        context: usize,
        data: u64,
    }
    fi_cq_attr {
        size: usize,
        flags: u64,
        format: c_int,
        wait_obj: c_int,
        signaling_vector: c_int,
        wait_cond: c_int,
        wait_set: Ptr<fid>,
    }
    fi_cq_entry {
        op_context: usize,
    }
    fi_cq_msg_entry {
        op_context: usize,
        flags: u64,
        len: usize,
    }
    fi_cq_data_entry {
        op_context: usize,
        flags: u64,
        len: usize,
        buf: usize,
        data: u64,
    }
    fi_cq_tagged_entry {
        op_context: usize,
        flags: u64,
        len: usize,
        buf: usize,
        data: u64,
        tag: u64,
    }
    fi_cq_err_entry {
        op_context: usize,
        flags: u64,
        len: usize,
        buf: usize,
        data: u64,
        tag: u64,
        olen: usize,
        err: c_int,
        prov_errno: c_int,
        err_data: Ptr<u8>,
        err_data_size: usize,
        @1 20 src_addr: u64,
    }
    fi_cntr_attr {
        events: c_int,
        wait_obj: c_int,
        wait_set: Ptr<fid>,
        flags: u64,
    }
    fi_alias {
        fid: Ptr<Ptr<fid>>,
        flags: u64,
    }
    iovec {
        iov_base: Buffer,
        iov_len: usize,
    }
    fi_ioc {
        addr: Buffer,
        count: usize,
    }
    fi_rma_iov {
        addr: u64,
        len: usize,
        key: u64,
    }
    fi_rma_ioc {
        addr: u64,
        count: usize,
        key: u64,
    }
    fi_msg {
        msg_iov: Ptr<iovec>,
        desc: usize,
        iov_count: usize,
        addr: u64,
        context: usize,
        data: u64,
    }
    fi_msg_tagged {
        msg_iov: Ptr<iovec>,
        desc: usize,
        iov_count: usize,
        addr: u64,
        tag: u64,
        ignore: u64,
        context: usize,
        data: u64,
    }
    fi_msg_rma {
        msg_iov: Ptr<iovec>,
        desc: usize,
        iov_count: usize,
        addr: u64,
        rma_iov: Ptr<fi_rma_iov>,
        rma_iov_count: usize,
        context: usize,
        data: u64,
    }
    fi_msg_atomic {
        msg_iov: Ptr<fi_ioc>,
        desc: usize,
        iov_count: usize,
        addr: u64,
        rma_iov: Ptr<fi_rma_ioc>,
        rma_iov_count: usize,
        datatype: c_int,
        op: c_int,
        context: usize,
        data: u64,
    }
    fi_msg_fetch {
        msg_iov: Ptr<fi_ioc>,
        desc: usize,
        iov_count: usize,
    }
    fi_msg_compare {
        msg_iov: Ptr<fi_ioc>,
        desc: usize,
        iov_count: usize,
    }
    fi_atomic_attr {
        count: usize,
        size: usize,
    }
    fi_trigger_threshold {
        cntr: Ptr<fid>,
        threshold: usize,
    }
    fi_deferred_work {
        context: [usize; 8],
        threshold: u64,
        triggering_cntr: Ptr<fid>,
        completion_cntr: Ptr<fid>,
        op_type: c_int,
        op: Ptr<u8>,
    }
    fi_op_msg {
        ep: Ptr<fid>,
        msg: fi_msg,
        flags: u64,
    }
    fi_op_tagged {
        ep: Ptr<fid>,
        msg: fi_msg_tagged,
        flags: u64,
    }
    fi_op_rma {
        ep: Ptr<fid>,
        msg: fi_msg_rma,
        flags: u64,
    }
    fi_op_atomic {
        ep: Ptr<fid>,
        msg: fi_msg_atomic,
        flags: u64,
    }
    fi_op_fetch_atomic {
        ep: Ptr<fid>,
        msg: fi_msg_atomic,
        fetch: fi_msg_fetch,
        flags: u64,
    }
    fi_op_compare_atomic {
        ep: Ptr<fid>,
        msg: fi_msg_atomic,
        fetch: fi_msg_fetch,
        compare: fi_msg_compare,
        flags: u64,
    }
    fi_op_cntr {
        cntr: Ptr<fid>,
        value: u64,
    }
    fi_triggered_context {
        event_type: c_int,
        trigger: TriggerUnion,
    }
}

/// The union in a triggered context, whose widest member is three words.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct TriggerUnion {
    pub threshold: fi_trigger_threshold,
    rest: usize,
}
