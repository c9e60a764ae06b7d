//! The structs of HCCP's UB calls, and of those that all chips have.

use super::{Char, Enum, Ptr};
use crate::handles::Handle;

structs! {
    RaInitConfig { phy_id: u32, nic_position: u32, hdc_type: i32, enable_hdc_async: u8 }
    RaInfo { mode: i32, phy_id: u32 }
    IpInfo { family: i32, ip: [u8; 16], _rest: [u32; 2] }
    #[repr(align(8))]
    HccpEid { raw: [u8; 16] }
    HccpDevEidInfo {
        name: [Char; 64], _type: u32, eid_index: u32, eid: HccpEid, die_id: u32, chip_id: u32,
        func_id: u32, dev_feature: u32,
    }
    CtxInitCfg { mode: i32 }
    CtxInitAttr {
        phy_id: u32, _gap: u32, ub_eid_index: u32, ub_eid: HccpEid, _rest: [u32; 16],
    }
    CtxSlInfo { sl: u32, tp_type: u32 }
    DevBaseAttr {
        sq_max_depth: u32, rq_max_depth: u32, sq_max_sge: u32, rq_max_sge: u32,
        ub_max_jfs_inline_len: u32, ub_max_jfs_rsge: u32, ub_die_id: u32, ub_chip_id: u32,
        ub_func_id: u32, ub_rm_tp_cap: u32, _other_modes: [u32; 3],
        ub_priority_info: [CtxSlInfo; 16], _gap: u32, max_read_size: u32, max_write_size: u32,
        max_msg_size: u64, _rest: [u32; 12],
    }

    HccpTokenId { token_id: u32 }
    HccpMemInfo { addr: u64, size: u64 }
    MemKey { value: [u8; 128], size: u8 }
    MemRegAttr {
        mem: HccpMemInfo, ub_flags: u32, ub_token_value: u32, ub_token_id_handle: Handle,
        _rest: [u32; 8],
    }
    MemRegInfo {
        key: MemKey, _gap: [u8; 7], ub_token_id: u32, ub_target_seg_handle: u64, _rest: [u32; 8],
    }
    MrRegInfoT { r#in: MemRegAttr, out: MemRegInfo }
    MemImportAttr {
        key: MemKey, _gap: [u8; 7], ub_flags: u32, _mapping: u64, ub_token_value: u32,
        _rest: [u32; 5],
    }
    MemImportInfo { ub_target_seg_handle: u64, _rest: [u32; 4] }
    MrImportInfoT { r#in: MemImportAttr, out: MemImportInfo }

    CqCreateAttr {
        _channel: u64, depth: u32, _cookie: u64, ub_mode: Enum, _unread: [u32; 2],
        ub_ccu_ex_cfg_valid: u8, ub_ccu_ex_cfg_cqe_flag: u32,
    }
    CqCreateInfo { _va: u64, id: u32, cqe_size: u32, _rest: [u64; 2] }
    CqInfoT { r#in: CqCreateAttr, out: CqCreateInfo }

    JettyQueCfgEx { buff_size: u32, buff_va: u64 }
    QpCreateAttr {
        scq_handle: Handle, rcq_handle: Handle, _srq: u64, sq_depth: u32, _rq_depth: u32,
        transport_mode: Enum, _gap: u32, ub_mode: Enum, ub_jetty_id: u32, _flag: u32,
        ub_jfs_flag: u32, _token_id: u64, ub_token_value: u32, ub_priority: u8, _rnr_retry: u8,
        ub_err_timeout: u8, ub_ext_mode_sq: JettyQueCfgEx, ub_ext_mode_pi_type: u8,
        ub_ext_mode_cstm_flag: u32, _rest: [u32; 18],
    }
    QpKey { value: [u8; 64], size: u8 }
    QpCreateInfo {
        key: QpKey, _gap: [u32; 2], ub_id: u32, ub_sq_buff_va: u64, ub_wqebb_size: u64,
        ub_db_addr: u64, ub_db_token_id: u32, _rest: [u64; 10],
    }
    JettyImportExpCfg { tp_handle: u64, peer_tp_handle: u64, _rest: [u64; 10] }
    QpImportAttr {
        key: QpKey, _gap: u32, ub_mode: Enum, ub_token_value: u32, _policy: Enum, ub_type: Enum,
        _flag: u32, ub_exp_import_cfg: JettyImportExpCfg, ub_tp_type: u32, _rest: [u32; 9],
    }
    QpImportInfo { ub_tjetty_handle: u64, ub_tpn: u32, _rest: [u32; 9] }
    QpImportInfoT { r#in: QpImportAttr, out: QpImportInfo }

    GetTpCfg { flag: u32, trans_mode: Enum, local_eid: HccpEid, peer_eid: HccpEid }
    HccpTpInfo { tp_handle: u64, _rest: u32 }
    TpAttr { bits: [u8; 128] }

    WrSgeList { addr: u64, len: u32, lmem_handle: Handle }
    WrNotifyInfo { notify_data: u64, notify_addr: u64, notify_handle: Handle }
    WrReduceInfo { reduce_en: u8, reduce_opcode: u8, reduce_data_type: u8 }
    SendWrData {
        sges: Ptr<WrSgeList>, num_sge: u32, inline_data: Ptr<u8>, inline_size: u32,
        remote_addr: u64, rmem_handle: Handle, _cookie: u64, ub_opcode: Enum, ub_flags: u32,
        ub_rem_qp_handle: Handle, ub_notify_info: WrNotifyInfo, ub_reduce_info: WrReduceInfo,
        _rest: [u32; 19],
    }
    UbPostInfo { bits: [u8; 2], jetty_id: u16, pi_val: u16, dwqe: [u8; 128], dwqe_size: u16 }
    SendWrResp { doorbell_info: UbPostInfo, _rest: [u64; 31] }
}
