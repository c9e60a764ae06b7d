//! What users' programs call beyond jumar's vendor backend: HCCL, and the rest of ACL.

use super::*;
use crate::abi::hccl::*;
use crate::hccl::{self, collectives, communicators, groups, settings, transfers};
use crate::runtime::options;

const NO_EVENT: i32 = ACL_ERROR_RT_NO_EVENT_RESOURCE;

exports! {
    on ALL {
        aclrtGetDevice(out: Ptr<i32>) => contexts::get_device, Query;
        aclrtSetDeviceSatMode(mode: Enum) => devices::set_overflow_mode, SetUp(DRIVER);
        aclGetDeviceCapability(id: u32, what: Enum, out: Ptr<i64>) => devices::capability, Query;
        aclrtSynchronizeDevice() => streams::synchronize_device, Work;
        aclrtMallocAlign32(out: Ptr<Addr>, len: u64, policy: Enum)
            => memory::allocate, SetUp(ACL_ERROR_RT_MEMORY_ALLOCATION);
        aclrtMemset(to: Addr, room: u64, value: i32, len: u64) => copies::fill, Work;
        aclrtGetMemInfo(kind: Enum, free: Ptr<u64>, total: Ptr<u64>) => memory::usage, Query;

        aclrtCtxSetSysParamOpt(option: Enum, value: i64) => options::set, Query;
        aclrtGetSysParamOpt(option: Enum, out: Ptr<i64>) => options::get, Query;
        aclrtSetOpExecuteTimeOut(seconds: u32) => options::set_timeout, Query;
        aclrtSetOpWaitTimeout(seconds: u32) => options::set_timeout, Query;

        aclrtCreateStream(out: Ptr<Handle>)
            => streams::create_plain, SetUp(ACL_ERROR_RT_NO_STREAM_RESOURCE);
        aclrtDestroyStream(stream: Handle) => streams::destroy_when_idle, Work;
        aclrtSynchronizeStream(stream: Handle) => streams::synchronize_untimed, Work;

        aclrtCreateEvent(out: Ptr<Handle>) => events::create, SetUp(NO_EVENT);
        aclrtCreateEventWithFlag(out: Ptr<Handle>, flags: u32)
            => events::create_with_flags, SetUp(NO_EVENT);
        aclrtStreamWaitEvent(stream: Handle, event: Handle) => events::wait, Work;
        aclrtResetEvent(event: Handle, stream: Handle) => events::reset, Work;
        aclrtSynchronizeEvent(event: Handle) => events::synchronize, Work;
        aclrtQueryEventStatus(event: Handle, out: Ptr<Enum>) => events::query, Work;

        HcclGetRootInfo(out: Ptr<HcclRootInfo>) => communicators::root_info, SetUp(HCCL_E_UNAVAIL);
        HcclCommInitRootInfo(ranks: u32, info: Ptr<HcclRootInfo>, rank: u32, out: Ptr<Handle>)
            => communicators::from_root_info, SetUp(HCCL_E_UNAVAIL);
        HcclCommInitRootInfoConfig(
            ranks: u32, info: Ptr<HcclRootInfo>, rank: u32, config: Ptr<HcclCommConfig>,
            out: Ptr<Handle>
        ) => communicators::from_root_info_with, SetUp(HCCL_E_UNAVAIL);
        HcclCommInitClusterInfo(path: Ptr<Char>, rank: u32, out: Ptr<Handle>)
            => communicators::from_table, SetUp(HCCL_E_UNAVAIL);
        HcclCommInitClusterInfoConfig(
            path: Ptr<Char>, rank: u32, config: Ptr<HcclCommConfig>, out: Ptr<Handle>
        ) => communicators::from_table_with, SetUp(HCCL_E_UNAVAIL);
        HcclCommInitAll(count: u32, ids: Ptr<i32>, out: Ptr<Handle>)
            => communicators::on_devices, SetUp(HCCL_E_UNAVAIL);
        HcclCreateSubCommConfig(
            parent: Ptr<Handle>, count: u32, ranks: Ptr<u32>, id: u64, rank: u32,
            config: Ptr<HcclCommConfig>, out: Ptr<Handle>
        ) => communicators::part_of, SetUp(HCCL_E_UNAVAIL);
        HcclCommDestroy(comm: Handle) => communicators::destroy, Work;

        HcclGetRankSize(comm: Handle, out: Ptr<u32>) => communicators::size, Query;
        HcclGetRankId(comm: Handle, out: Ptr<u32>) => communicators::rank, Query;
        HcclGetCommName(comm: Handle, out: Ptr<Char>) => communicators::name, Query;
        HcclCommGetHandleWithName(name: Ptr<Char>, out: Ptr<Handle>)
            => communicators::by_name, Query;
        HcclGetCommAsyncError(comm: Handle, out: Ptr<Enum>) => communicators::async_error, Query;
        // The value is a union of one integer, which is passed as that.
        HcclSetConfig(key: Enum, value: i32) => settings::set, Query;
        HcclGetConfig(key: Enum, out: Ptr<i32>) => settings::get, Query;

        HcclGroupStart() => groups::start, Work;
        HcclGroupEnd() => groups::end, Work;
        HcclGroupStatusGet(out: Ptr<u8>) => groups::status, Query;

        HcclAllReduce(
            send: Addr, recv: Addr, count: u64, dtype: Enum, op: Enum, comm: Handle, stream: Handle
        ) => collectives::all_reduce, Work;
        HcclReduce(
            send: Addr, recv: Addr, count: u64, dtype: Enum, op: Enum, root: u32, comm: Handle,
            stream: Handle
        ) => collectives::reduce, Work;
        HcclReduceScatter(
            send: Addr, recv: Addr, count: u64, dtype: Enum, op: Enum, comm: Handle, stream: Handle
        ) => collectives::reduce_scatter, Work;
        HcclBroadcast(data: Addr, count: u64, dtype: Enum, root: u32, comm: Handle, stream: Handle)
            => collectives::broadcast, Work;
        HcclScatter(
            send: Addr, recv: Addr, count: u64, dtype: Enum, root: u32, comm: Handle, stream: Handle
        ) => collectives::scatter, Work;
        HcclAllGather(send: Addr, recv: Addr, count: u64, dtype: Enum, comm: Handle, stream: Handle)
            => collectives::all_gather, Work;
        HcclAlltoAll(
            send: Addr, send_count: u64, send_type: Enum, recv: Addr, recv_count: u64,
            recv_type: Enum, comm: Handle, stream: Handle
        ) => collectives::all_to_all, Work;
        HcclBarrier(comm: Handle, stream: Handle) => collectives::barrier, Work;

        HcclAllGatherV(
            send: Addr, count: u64, recv: Addr, counts: Ptr<u64>, starts: Ptr<u64>, dtype: Enum,
            comm: Handle, stream: Handle
        ) => collectives::all_gather_v, Work;
        HcclReduceScatterV(
            send: Addr, counts: Ptr<u64>, starts: Ptr<u64>, recv: Addr, count: u64, dtype: Enum,
            op: Enum, comm: Handle, stream: Handle
        ) => collectives::reduce_scatter_v, Work;
        HcclAlltoAllV(
            send: Addr, send_counts: Ptr<u64>, send_starts: Ptr<u64>, send_type: Enum, recv: Addr,
            recv_counts: Ptr<u64>, recv_starts: Ptr<u64>, recv_type: Enum, comm: Handle,
            stream: Handle
        ) => collectives::all_to_all_v, Work;
        HcclAlltoAllVC(
            send: Addr, matrix: Ptr<u64>, send_type: Enum, recv: Addr, recv_type: Enum,
            comm: Handle, stream: Handle
        ) => collectives::all_to_all_vc, Work;

        HcclSend(data: Addr, count: u64, dtype: Enum, to: u32, comm: Handle, stream: Handle)
            => transfers::send, Work;
        HcclRecv(data: Addr, count: u64, dtype: Enum, from: u32, comm: Handle, stream: Handle)
            => transfers::recv, Work;
        HcclBatchSendRecv(items: Ptr<HcclSendRecvItem>, count: u32, comm: Handle, stream: Handle)
            => transfers::batch, Work;
    }

    answers {
        HcclGetErrorString(code: Enum) -> Ptr<Char> => hccl::error_string, Ptr::to(c"unknown error");
        HcclGetCommConfigCapability() -> u32 => settings::capability, 0;
    }
}
