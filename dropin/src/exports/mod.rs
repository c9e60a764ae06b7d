//! Every exported symbol: its parameters, its chips, its role and the function behind it.
//!
//! Here are those that jumar's vendor backend calls, in `upper` those of users' programs, in `torch`
//! those of PyTorch, and in `refused` those that only exist.
#![allow(unsafe_code, non_snake_case)]

use jumar::Chip;

use crate::abi::ccu::*;
use crate::abi::constants::*;
use crate::abi::roce::*;
use crate::abi::runtime::*;
use crate::abi::ub::*;
use crate::abi::{Addr, Callback, Char, Enum, Ptr};
use crate::entry::Role::{Query, SetUp, Work};
use crate::entry::{self, answer, enter};
use crate::handles::Handle;
use crate::hccp::{ccu, jetties, paths, ports, queue_pairs, rdma, segments, service, ub_posts};
use crate::refusal::ra;
use crate::runtime::{
    contexts, copies, counts, devices, events, faults, memory, network, notifies, offers, sharing,
    streams,
};

const ALL: &[Chip] = Chip::ALL;
const ONLY_950: &[Chip] = &[Chip::Ascend950];
const ONLY_910_93: &[Chip] = &[Chip::Ascend910_93];
const FAMILY_910: &[Chip] = &[Chip::Ascend910B, Chip::Ascend910_93];

const DRIVER: i32 = ACL_ERROR_RT_DRV_INTERNAL_ERROR;
const IPC: i32 = ACL_ERROR_RT_IPC_ERROR;

macro_rules! exports {
    (
        $(on $chips:ident {
            $($name:ident($($arg:ident: $type:ty),*) => $body:path, $role:expr;)*
        })*
        answers {
            $($getter:ident($($key:ident: $key_type:ty),*) -> $answer:ty => $find:path, $otherwise:expr;)*
        }
    ) => {
        $($(
            #[unsafe(no_mangle)]
            extern "C" fn $name($($arg: $type),*) -> i32 {
                enter(stringify!($name), $chips, $role, |process| $body(process, $($arg),*))
            }
        )*)*
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $getter($($key: $key_type),*) -> $answer {
                answer(stringify!($getter), $otherwise, move || $find($($key),*))
            }
        )*

        /// Name, result, parameters and chips.
        #[cfg(test)]
        #[allow(dead_code, reason = "no table has those of `torch`")]
        pub const SIGNATURES: &[(&str, &str, &[&str], &[Chip])] = &[
            $($((stringify!($name), "i32", &[$(stringify!($type)),*], $chips),)*)*
            $((stringify!($getter), stringify!($answer), &[$(stringify!($key_type)),*], ALL),)*
        ];
    };
}

mod refused;
mod torch;
mod upper;
#[cfg(test)]
pub use upper::SIGNATURES as UPPER_SIGNATURES;

exports! {
    on ALL {
        aclInit(config: Ptr<Char>) => contexts::init, SetUp(ACL_ERROR_RT_INTERNAL_ERROR);
        aclFinalize() => contexts::finalize, Work;
        aclrtSetDevice(id: i32) => contexts::set_device, SetUp(ACL_ERROR_RT_DEV_SETUP_ERROR);
        aclrtResetDevice(id: i32) => contexts::reset_device, Work;
        aclrtGetCurrentContext(out: Ptr<Handle>) => contexts::get_current, Query;
        aclrtSetCurrentContext(context: Handle) => contexts::set_current, Query;

        aclrtGetDeviceCount(out: Ptr<u32>) => devices::count, SetUp(DRIVER);
        aclrtGetPhyDevIdByLogicDevId(id: i32, out: Ptr<i32>) => devices::physical_id, SetUp(DRIVER);
        aclrtGetDeviceInfo(id: u32, attribute: Enum, out: Ptr<i64>)
            => devices::attribute, SetUp(DRIVER);
        aclrtGetDevicesTopo(a: u32, b: u32, out: Ptr<u64>) => devices::link_kind, SetUp(DRIVER);
        aclrtDeviceGetBareTgid(out: Ptr<i32>) => devices::bare_pid, SetUp(DRIVER);
        aclrtGetDeviceSatMode(out: Ptr<Enum>) => devices::overflow_mode, SetUp(DRIVER);
        aclrtDeviceEnablePeerAccess(peer: i32, flags: u32)
            => offers::enable_peer_access, SetUp(DRIVER);

        aclrtMalloc(out: Ptr<Addr>, len: u64, policy: Enum)
            => memory::allocate, SetUp(ACL_ERROR_RT_MEMORY_ALLOCATION);
        aclrtMallocHost(out: Ptr<Addr>, len: u64)
            => memory::allocate_pinned, SetUp(ACL_ERROR_RT_MEMORY_ALLOCATION);
        aclrtFree(pointer: Addr) => memory::free, Work;
        aclrtFreeHost(pointer: Addr) => memory::free_pinned, Work;
        aclrtPointerGetAttributes(pointer: Addr, out: Ptr<AclrtPtrAttributes>)
            => memory::attributes, SetUp(DRIVER);
        aclrtMemcpy(to: Addr, room: u64, from: Addr, len: u64, kind: Enum)
            => copies::copy, SetUp(ACL_ERROR_RT_COPY_DATA);
        aclrtMemcpyAsync(to: Addr, room: u64, from: Addr, len: u64, kind: Enum, stream: Handle)
            => copies::copy_async, Work;
        aclrtReduceAsync(
            to: Addr, from: Addr, len: u64, kind: Enum, dtype: Enum, stream: Handle, reserved: Addr
        ) => copies::reduce_async, Work;

        aclrtIpcMemGetExportKey(pointer: Addr, len: u64, key: Ptr<Char>, key_len: u64, flags: u64)
            => sharing::export, SetUp(IPC);
        aclrtIpcMemSetImportPid(key: Ptr<Char>, pids: Ptr<i32>, count: u64)
            => sharing::grant, SetUp(IPC);
        aclrtIpcMemImportByKey(out: Ptr<Addr>, key: Ptr<Char>, flags: u64)
            => sharing::import, SetUp(IPC);
        aclrtIpcMemClose(key: Ptr<Char>) => sharing::close, Work;

        aclrtCreateStreamWithConfig(out: Ptr<Handle>, priority: u32, flags: u32)
            => streams::create, SetUp(ACL_ERROR_RT_NO_STREAM_RESOURCE);
        aclrtSetStreamFailureMode(stream: Handle, mode: u64)
            => streams::set_failure_mode, SetUp(ACL_ERROR_RT_TS_ERROR);
        aclrtStreamGetId(stream: Handle, out: Ptr<i32>)
            => streams::get_id, SetUp(ACL_ERROR_RT_INTERNAL_ERROR);
        aclrtDestroyStreamForce(stream: Handle) => streams::destroy, Work;
        aclrtSynchronizeStreamWithTimeout(stream: Handle, ms: i32) => streams::synchronize, Work;
        aclrtStreamQuery(stream: Handle, out: Ptr<Enum>) => streams::query, Work;
        aclrtStreamAbort(stream: Handle) => streams::abort, Work;
        aclrtGetThreadLastTaskId(out: Ptr<u32>) => streams::last_task_id, Query;
        aclrtLaunchHostFunc(stream: Handle, code: Callback, argument: Addr)
            => streams::launch_host_function, Work;
        rtRegTaskFailCallbackByModule(module: Ptr<Char>, callback: Callback)
            => faults::register_callback, SetUp(ACL_ERROR_RT_INTERNAL_ERROR);

        aclrtCreateNotify(out: Ptr<Handle>, flags: u64)
            => notifies::create, SetUp(ACL_ERROR_RT_NO_NOTIFY_RESOURCE);
        aclrtDestroyNotify(notify: Handle) => notifies::destroy, Work;
        aclrtGetNotifyId(notify: Handle, out: Ptr<u32>)
            => notifies::get_id, SetUp(ACL_ERROR_RT_INTERNAL_ERROR);
        aclrtRecordNotify(notify: Handle, stream: Handle) => notifies::record, Work;
        aclrtWaitAndResetNotify(notify: Handle, stream: Handle, seconds: u32)
            => notifies::wait, Work;
        aclrtNotifyBatchReset(list: Ptr<Handle>, count: u64) => notifies::reset_all, Work;
        aclrtNotifyGetExportKey(notify: Handle, key: Ptr<Char>, key_len: u64, flags: u64)
            => notifies::export, SetUp(IPC);
        aclrtNotifySetImportPid(notify: Handle, pids: Ptr<i32>, count: u64)
            => notifies::grant, SetUp(IPC);
        aclrtNotifyImportByKey(out: Ptr<Handle>, key: Ptr<Char>, flags: u64)
            => notifies::import, SetUp(IPC);

        aclrtCreateEventExWithFlag(out: Ptr<Handle>, flags: u32)
            => events::create_reusable, SetUp(ACL_ERROR_RT_NO_EVENT_RESOURCE);
        aclrtRecordEvent(event: Handle, stream: Handle) => events::record, Work;
        aclrtEventElapsedTime(out: Ptr<f32>, start: Handle, end: Handle) => events::elapsed, Work;
        aclrtDestroyEvent(event: Handle) => events::destroy, Work;

        rtEnableP2P(id: u32, physical_id: u32, flags: u32)
            => offers::enable_access_by_physical_id, SetUp(DRIVER);
        rtOpenNetService(args: Ptr<RtNetServiceOpenArgs>) => network::open_service, SetUp(DRIVER);
        RaInit(config: Ptr<RaInitConfig>) => service::attach, SetUp(ra::INIT_FAILED);
        RaDeinit(config: Ptr<RaInitConfig>) => service::detach, Work;
        RaGetInterfaceVersion(physical_id: u32, interface: u32, out: Ptr<u32>)
            => service::interface_version, SetUp(ra::OTHER_FAILED);
    }

    on ONLY_910_93 {
        aclrtIpcMemImportPidInterServer(key: Ptr<Char>, list: Ptr<AclrtServerPid>, count: u64)
            => sharing::grant_across, SetUp(IPC);
        aclrtNotifySetImportPidInterServer(notify: Handle, list: Ptr<AclrtServerPid>, count: u64)
            => notifies::grant_across, SetUp(IPC);
    }

    on ONLY_950 {
        aclrtCntNotifyCreate(out: Ptr<Handle>, flags: u64)
            => counts::create, SetUp(ACL_ERROR_RT_NO_NOTIFY_RESOURCE);
        aclrtCntNotifyDestroy(notify: Handle) => counts::destroy, Work;
        aclrtCntNotifyGetId(notify: Handle, out: Ptr<u32>)
            => counts::get_id, SetUp(ACL_ERROR_RT_INTERNAL_ERROR);
        aclrtCntNotifyRecord(notify: Handle, stream: Handle, info: Ptr<AclrtCntNotifyRecordInfo>)
            => counts::record, Work;
        aclrtCntNotifyWaitWithTimeout(
            notify: Handle, stream: Handle, info: Ptr<AclrtCntNotifyWaitInfo>
        ) => counts::wait, Work;

        rtGetDevResAddress(info: Ptr<RtDevResInfo>, out: Ptr<RtDevResAddrInfo>)
            => network::take_address, SetUp(DRIVER);
        rtReleaseDevResAddress(info: Ptr<RtDevResInfo>) => network::release_address, Work;
        rtUbDbSend(info: Ptr<RtUbDbInfoT>, stream: Handle) => network::ring_jetties, Work;

        RaSocketGetVnicIpInfos(
            physical_id: u32, kind: Enum, ids: Ptr<u32>, count: u32, out: Ptr<IpInfo>
        ) => service::vnic_addresses, SetUp(ra::OTHER_FAILED);
        RaGetDevEidInfoNum(info: RaInfo, out: Ptr<u32>) => ports::count, SetUp(ROCE_EOPENSRC);
        RaGetDevEidInfoList(info: RaInfo, out: Ptr<HccpDevEidInfo>, count: Ptr<u32>)
            => ports::list, SetUp(ROCE_EOPENSRC);
        RaCtxInit(config: Ptr<CtxInitCfg>, attr: Ptr<CtxInitAttr>, out: Ptr<Handle>)
            => ports::open, SetUp(ra::INIT_FAILED);
        RaCtxDeinit(port: Handle) => ports::close, Work;
        RaGetDevBaseAttr(port: Handle, out: Ptr<DevBaseAttr>)
            => ports::limits, SetUp(ROCE_EOPENSRC);
        RaGetEidByIp(port: Handle, ips: Ptr<IpInfo>, out: Ptr<HccpEid>, count: Ptr<u32>)
            => ports::eids_by_ip, SetUp(ROCE_EOPENSRC);
        RaGetHccnCfg(info: Ptr<RaInfo>, key: Enum, out: Ptr<Char>, len: Ptr<u32>)
            => ports::setting, SetUp(ra::OTHER_FAILED);

        RaGetTpInfoListAsync(
            port: Handle, config: Ptr<GetTpCfg>, list: Ptr<HccpTpInfo>, count: Ptr<u32>,
            out: Ptr<Handle>
        ) => paths::list, SetUp(ROCE_EOPENSRC);
        RaGetTpAttrAsync(
            port: Handle, tp: u64, fields: Ptr<u32>, attributes: Ptr<TpAttr>, out: Ptr<Handle>
        ) => paths::read, SetUp(ROCE_EOPENSRC);
        RaSetTpAttrAsync(
            port: Handle, tp: u64, fields: u32, attributes: Ptr<TpAttr>, out: Ptr<Handle>
        ) => paths::write, SetUp(ROCE_EOPENSRC);
        RaGetAsyncReqResult(request: Handle, out: Ptr<i32>) => paths::poll, Work;

        RaCtxTokenIdAlloc(port: Handle, info: Ptr<HccpTokenId>, out: Ptr<Handle>)
            => segments::allocate_token, SetUp(ROCE_ENOMEM);
        RaCtxTokenIdFree(port: Handle, token: Handle) => segments::free_token, Work;
        RaCtxLmemRegister(port: Handle, info: Ptr<MrRegInfoT>, out: Ptr<Handle>)
            => segments::register, SetUp(ROCE_ENOMEM);
        RaCtxLmemUnregister(port: Handle, segment: Handle) => segments::unregister, Work;
        RaCtxRmemImport(port: Handle, info: Ptr<MrImportInfoT>, out: Ptr<Handle>)
            => segments::import, SetUp(ROCE_EOPENSRC);
        RaCtxRmemUnimport(port: Handle, segment: Handle) => segments::unimport, Work;

        RaCtxCqCreate(port: Handle, info: Ptr<CqInfoT>, out: Ptr<Handle>)
            => jetties::create_completion_queue, SetUp(ROCE_ENOMEM);
        RaCtxCqDestroy(port: Handle, queue: Handle) => jetties::destroy_completion_queue, Work;
        RaCtxQpCreate(
            port: Handle, attr: Ptr<QpCreateAttr>, info: Ptr<QpCreateInfo>, out: Ptr<Handle>
        ) => jetties::create, SetUp(ROCE_ENOMEM);
        RaCtxQpDestroy(jetty: Handle) => jetties::destroy, Work;
        RaCtxQpImport(port: Handle, info: Ptr<QpImportInfoT>, out: Ptr<Handle>)
            => jetties::import, SetUp(ROCE_EOPENSRC);
        RaCtxQpUnimport(port: Handle, jetty: Handle) => jetties::unimport, Work;
        RaBatchSendWr(
            jetty: Handle, list: Ptr<SendWrData>, out: Ptr<SendWrResp>, count: u32, done: Ptr<u32>
        ) => ub_posts::post, Work;
        RaCtxUpdateCi(jetty: Handle, last: u16) => ub_posts::reclaim, Work;

        RaTlvInit(info: Ptr<TlvInitInfo>, buffer_bytes: Ptr<u32>, out: Ptr<Handle>)
            => ccu::open_line, SetUp(ra::OTHER_FAILED);
        RaTlvDeinit(line: Handle) => ccu::close_line, Work;
        RaTlvRequest(line: Handle, module: u32, sent: Ptr<TlvMsg>, answer: Ptr<TlvMsg>)
            => ccu::request, Work;
        RaCustomChannel(info: RaInfo, asked: Ptr<ChannelInfoIn>, answer: Ptr<ChannelInfoOut>)
            => ccu::custom_channel, Work;
        rtUbDevQueryInfo(query: Enum, info: Addr) => ccu::query_token, SetUp(DRIVER);
        rtCCULaunch(info: Ptr<RtCcuTaskInfoT>, stream: Handle) => ccu::launch, Work;
    }

    on FAMILY_910 {
        rtRDMADBSend(index: u32, value: u64, stream: Handle) => network::ring_queue_pair, Work;
        rtNotifyGetAddrOffset(notify: Handle, out: Ptr<u64>) => notifies::get_offset, SetUp(DRIVER);

        RaGetIfnum(config: Ptr<RaGetIfattr>, out: Ptr<u32>)
            => rdma::count_interfaces, SetUp(ra::OTHER_FAILED);
        RaGetIfaddrs(config: Ptr<RaGetIfattr>, out: Ptr<InterfaceInfo>, count: Ptr<u32>)
            => rdma::list_interfaces, SetUp(ra::OTHER_FAILED);
        RaRdevInitV2(init: RdevInitInfo, rdev: Rdev, out: Ptr<Handle>)
            => rdma::open, SetUp(HCCP_ELINKDOWN);
        RaRdevGetHandle(physical_id: u32, out: Ptr<Handle>) => rdma::find, Work;
        RaRdevGetSupportLite(nic: Handle, out: Ptr<i32>)
            => rdma::posting_mode, SetUp(ROCE_EOPENSRC);
        RaRdevGetPortStatus(nic: Handle, out: Ptr<Enum>) => rdma::status, Work;
        RaRdevDeinit(nic: Handle, notify_type: u32) => rdma::close, Work;
        RaGetNotifyBaseAddr(nic: Handle, addr: Ptr<u64>, len: Ptr<u64>)
            => rdma::notify_range, SetUp(ROCE_EOPENSRC);
        RaRegisterMr(nic: Handle, info: Ptr<MrInfoT>, out: Ptr<Handle>)
            => rdma::register, SetUp(ra::BAD_REGION);
        RaDeregisterMr(nic: Handle, region: Handle) => rdma::deregister, Work;

        RaTypicalQpCreate(nic: Handle, flag: i32, mode: i32, info: Ptr<TypicalQp>, out: Ptr<Handle>)
            => queue_pairs::create, SetUp(ROCE_ENOMEM);
        RaTypicalQpModify(pair: Handle, own: Ptr<TypicalQp>, peer: Ptr<TypicalQp>)
            => queue_pairs::connect, SetUp(ROCE_EOPENSRC);
        RaQpDestroy(pair: Handle) => queue_pairs::destroy, Work;
        RaSendNormalWrlist(
            pair: Handle, list: Ptr<WrInfo>, out: Ptr<SendWrRsp>, count: u32, done: Ptr<u32>
        ) => queue_pairs::post, Work;
        RaRdevGetCqeErrInfoList(nic: Handle, out: Ptr<CqeErrInfo>, count: Ptr<u32>)
            => queue_pairs::take_errors, Work;
    }

    answers {
        aclGetRecentErrMsg() -> Ptr<Char> => entry::recent_message, Ptr::NULL;
        aclrtGetSocName() -> Ptr<Char> => devices::soc_name, Ptr::NULL;
        aclrtGetDeviceIdFromExceptionInfo(info: Handle) -> u32 => faults::device_of, u32::MAX;
        aclrtGetStreamIdFromExceptionInfo(info: Handle) -> u32 => faults::stream_of, u32::MAX;
        aclrtGetTaskIdFromExceptionInfo(info: Handle) -> u32 => faults::task_of, u32::MAX;
        aclrtGetErrorCodeFromExceptionInfo(info: Handle) -> u32 => faults::error_code_of, u32::MAX;
    }
}
