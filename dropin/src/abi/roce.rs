//! The structs of HCCP's RoCE calls.

use super::{Addr, Char};

structs! {
    RaGetIfattr { phy_id: u32, nic_position: u32, _is_all: u8 }
    #[repr(align(4))]
    IfaddrInfo { ip: [u8; 16], mask: [u8; 4] }
    InterfaceInfo { family: i32, _scope: i32, ifaddr: IfaddrInfo, ifname: [Char; 256] }
    RdevInitInfo { mode: i32, notify_type: u32, _lite: [u8; 3] }
    Rdev { phy_id: u32, family: i32, local_ip: [u8; 16] }
    MrInfoT { addr: Addr, size: u64, access: i32, lkey: u32, rkey: u32 }
    TypicalQp {
        qpn: u32, psn: u32, gid_idx: u32, _gap: u32, gid: [u8; 16], tc: u32, sl: u32,
        retry_cnt: u32, retry_time: u32, _rest: [u32; 34],
    }
    SgList { addr: u64, len: u32, lkey: u32 }
    WrAuxInfo { data_type: u8, reduce_type: u8, _notify: u32 }
    WrInfo {
        send_flags: i32, rkey: u32, op: u32, imm_data: u32, _id: u64, dst_addr: u64,
        mem_list: SgList, aux: WrAuxInfo,
    }
    DbInfo { db_index: u32, db_info: u64 }
    SendWrRsp { db: DbInfo }
    Timeval { tv_sec: i64, tv_usec: i64 }
    CqeErrInfo { status: u32, qpn: u32, time: Timeval }
}
