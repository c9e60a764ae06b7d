//! The structs of the CCU's driver, and of its launch.

use zerocopy::{Immutable, IntoBytes};

use super::{Addr, Enum};

structs! {
    RtCcuTaskInfoT {
        die_id: u8, mission_id: u8, timeout: u16, inst_start_id: u16, inst_cnt: u16, key: u32,
        arg_size: u32, args: [u64; 13],
    }
    RtMemUbTokenInfo { va: u64, size: u64, token_id: u32, token_value: u32 }

    TlvInitInfo { version: i32, phy_id: u32, nic_position: u32, _rest: [u32; 16] }
    TlvMsg { r#type: u32, length: u32, data: Addr }

    #[derive(IntoBytes, Immutable)]
    CcuBaseinfo {
        ms_id: u32, token_id: u32, token_value: u32, _valid: u32, mission_key: u32, _gap: u32,
        resource_addr: u64, caps: [u32; 5], _map: u32,
    }
    CcuData {
        udie_idx: u32, data_array_len: u32, data_array_size: u32, data_array: [[u64; 8]; 8],
    }
    CcuDataUnion { data_info: CcuData, _rest: [u8; 1520] }
    ChannelInfoIn { data: CcuDataUnion, offset_start: u32, op: Enum }
    ChannelInfoOut { data: CcuDataUnion, offset_next: u32, op_ret: i32 }
}
