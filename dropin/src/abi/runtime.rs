//! The structs of ACL and the runtime.

use super::{Char, Enum, Ptr};

structs! {
    AclrtMemLocation { id: u32, r#type: Enum }
    AclrtPtrAttributes { location: AclrtMemLocation, page_size: u32, _rest: [u32; 4] }
    AclrtServerPid { sdid: u32, pid: Ptr<i32>, num: u64 }
    AclrtCntNotifyRecordInfo { mode: Enum, value: u32 }
    AclrtCntNotifyWaitInfo { mode: Enum, value: u32, timeout: u32, is_clear: u8 }
    RtProcExtParam { param_info: Ptr<Char>, param_len: u64 }
    RtNetServiceOpenArgs { ext_param_list: Ptr<RtProcExtParam>, ext_param_cnt: u64 }
    RtDevResInfo { die_id: u32, proc_type: Enum, res_type: Enum, res_id: u32, _flag: u32 }
    RtDevResAddrInfo { res_address: Ptr<u64>, len: Ptr<u32> }
    RtUbDbDetailInfoT { bits: [u8; 2], jetty_id: u16, pi_value: u16 }
    RtUbDbInfoT { db_num: u8, wr_cqe: u8, info: [RtUbDbDetailInfoT; 4] }
}
