//! The structs of HCCL.

use super::{Addr, Char, Enum};

structs! {
    HcclRootInfo { internal: [Char; 4108] }
    HcclSendRecvItem { send_recv_type: Enum, buf: Addr, count: u64, data_type: Enum, remote_rank: u32 }
    HcclCommConfig {
        reserved: [Char; 24], hccl_buffer_size: u32, hccl_deterministic: u32,
        hccl_comm_name: [Char; 128], _udi: [Char; 128], hccl_op_expansion_mode: u32,
        _network: [u32; 3], _job: u64, acl_graph_zero_copy_enable: u8, hccl_exec_time_out: i32,
        hccl_algo: [Char; 1600], _rest: [u8; 328],
    }
}
