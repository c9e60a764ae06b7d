//! The descriptions of tasks. The lettered cases are the output of the vendor's library.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use jumar_hal::diagnostics::TaskKind::{self, *};
use jumar_hal::diagnostics::{
    DmaOp, LinkType, NONE, OpType, OperationRecord, Parameters, TaskRecord, Transfer,
};
use jumar_hal::{DataType, DeviceAddr, ReduceOp, Reduction};

const SUM: Reduction = Reduction {
    dtype: DataType::F32,
    op: ReduceOp::Sum,
};

/// A wait in an all-reduce, after `change`.
fn wait_in(change: impl FnOnce(&mut OperationRecord)) -> TaskRecord {
    let mut it = OperationRecord::default();
    (it.op_type, it.op, it.dtype) = (Some(OpType::AllReduce), Some(SUM.op), Some(SUM.dtype));
    (it.count, it.comm_index, it.ranks, it.index) = (1024, 2, 8, 41);
    [it.comm_id, it.tag, it.algorithm, it.algorithm_tag] =
        ["world", "AllReduce", "MESH", "AllReduce_world_mesh"].map(String::from);
    it.spans = [0x1000, 0x2000].map(|addr| Some(DeviceAddr(addr).span(4096)));
    change(&mut it);
    let mut record = task(NotifyWait, Parameters::Notify { id: 26, value: 1 }, Some(5));
    record.operation = Some(Arc::new(it));
    record
}

fn task(kind: TaskKind, parameters: Parameters, remote: Option<u32>) -> TaskRecord {
    let mut record = TaskRecord::new(3, 17, kind, parameters);
    record.stored_rank = remote;
    record
}

fn page(link: LinkType, notify: u64) -> Transfer {
    Transfer {
        from: 0x1000,
        to: 0x2000,
        bytes: 4096,
        notify,
        link,
    }
}

#[test]
fn a_wait_in_an_operation() {
    let wait = wait_in(|_| ());
    assert_eq!(
        wait.base(),
        "streamID(sqId):[3], taskID(sqeId):[17], taskType:[TaskParamType::TASK_NOTIFY_WAIT]"
    );
    assert_eq!(
        wait.para(),
        "notify id:[0x000000000000001a], value:[1], remote rank:[5]"
    );
    assert_eq!(wait.concise(), "NW(5,26)");
    assert_eq!(
        wait.op(),
        "commIndex[2], opType[OpType::ALLREDUCE], commId[world], count[1024], reduceType[ReduceOp::SUM], dataType[DataType::FP32]"
    );
    assert_eq!(
        wait.full(),
        "TaskInfo[streamId(sqId):[3], taskId(sqeId):[17], remoteRank:[5], taskParam:[TaskParam[taskType[TaskParamType::TASK_NOTIFY_WAIT] beginTime[0] endTime[0] aicpuTaskId[0] notifyID[26] value[1]]], dfxOpInfo:[DfxOpInfo: [collOperator:[BaseCollOperator[opType=OpType::ALLREDUCE, opMode=OpMode::OPBASE, dataType=DataType::FP32, sendRecvRemoteRank=0, Buffers=[inputMem=nullptr, outputMem=nullptr, scratchMem=nullptr], reduceOp=ReduceOp::SUM, dataCount=1024]], tag:[AllReduce], algType:[MESH], commIndex:[2], commId[world], beginTime:[0], endTime:[0], opIndex[41], headOpCounterAddr[0], tailOpCounterAddr[0], groupName[world], rankSize[8], myRank[0], dataType[FP32]]], isMaster[1]]"
    );
    assert_eq!(wait.algorithm(), "MESH");
}

#[test]
fn b_each_known_number_of_the_c_interface_counts() {
    let data = |op, dtype| wait_in(|it| (it.api_op, it.api_dtype) = (op, dtype)).indop_data();
    assert_eq!(
        data(Some(2), Some(11)),
        "opIndex[41], algTag[AllReduce_world_mesh], count[1024], reduceType[ReduceOp::MAX], dataType[DataType::BFP16], input: ptr[0x1000] size[4096], output: ptr[0x2000] size[4096]"
    );
    assert!(data(None, None).contains("reduceType[ReduceOp::SUM], dataType[DataType::FP32]"));
    assert!(data(Some(3), Some(255)).contains("[ReduceOp::MIN], dataType[DataType::FP32]"));
    assert!(data(Some(255), Some(0)).contains("[ReduceOp::SUM], dataType[DataType::INT8]"));
}

#[test]
fn c_an_unset_operator_is_invalid() {
    let wait = wait_in(|it| (it.op_type, it.op) = (Some(OpType::AllGather), None));
    assert_eq!(
        wait.op(),
        "commIndex[2], opType[OpType::ALLGATHER], commId[world], count[1024], reduceType[ReduceOp::Invalid], dataType[DataType::FP32]"
    );
}

#[test]
fn d_a_local_wait_without_an_operation() {
    let mut wait = wait_in(|_| ());
    (wait.stored_rank, wait.operation, wait.is_master) = (None, None, false);
    assert_eq!(
        wait.para(),
        "notify id:[0x000000000000001a], value:[1], remote rank:[local]"
    );
    assert_eq!(wait.concise(), "NW(/,26)");
    assert_eq!(
        wait.full(),
        "TaskInfo[streamId(sqId):[3], taskId(sqeId):[17], remoteRank:[4294967295], taskParam:[TaskParam[taskType[TaskParamType::TASK_NOTIFY_WAIT] beginTime[0] endTime[0] aicpuTaskId[0] notifyID[26] value[1]]], dfxOpInfo:[nullptr], isMaster[0]]"
    );
    assert_eq!(
        [wait.base(), wait.op(), wait.indop_data(), wait.algorithm()],
        ["", "", "", "NULL"]
    );
    assert_eq!(
        wait.indop_base(),
        "streamID(sqId):[3], taskID(sqeId):[17], taskType:[TaskParamType::TASK_NOTIFY_WAIT]"
    );
}

#[test]
fn e_a_resolver_is_asked_at_each_print_but_the_full_one() {
    let (mut wait, asked) = (wait_in(|_| ()), Arc::new(AtomicU32::new(0)));
    let count = Arc::clone(&asked);
    wait.channel = 99;
    wait.resolver = Some(Arc::new(move |channel| {
        (count.fetch_add(1, Relaxed) == 0 && channel == 99).then_some(7)
    }));
    assert_eq!([wait.concise(), wait.concise()], ["NW(7,26)", "NW(/,26)"]);
    assert!(wait.full().contains("remoteRank:[5]"));
    assert_eq!(asked.load(Relaxed), 2);
}

#[test]
fn f_a_local_copy() {
    let copy = task(
        Sdma,
        Parameters::Dma(page(LinkType::OnChip, NONE), DmaOp::Write),
        None,
    );
    assert_eq!(
        copy.para(),
        "src:[0x1000], dst:[0x2000], size:[0x1000], notify id:[0xffffffffffffffff], link type:[DfxLinkType::ONCHIP], remote rank:[local]"
    );
    assert_eq!(copy.concise(), "M(/)");
}

#[test]
fn g_an_inline_write() {
    let write = |id| {
        task(
            UbInlineWrite,
            Parameters::Dma(page(LinkType::Ub, id), DmaOp::Write),
            Some(1),
        )
    };
    assert_eq!(
        write(26).para(),
        "src:[0x1000], dst:[0x2000], size:[0x1000], notify id:[0x000000000000001a], link type:[DfxLinkType::UB], remote rank:[1]"
    );
    assert_eq!(
        [write(26).concise(), write(NONE).concise()],
        ["IW(1,26)", "IW(1,/)"]
    );
}

#[test]
fn h_an_inline_reduce() {
    let reduce = task(
        UbReduceInline,
        Parameters::Reduce(page(LinkType::Ub, NONE), SUM),
        Some(2),
    );
    assert_eq!(
        reduce.para(),
        "src:[0x1000], dst:[0x2000], size:[0x1000], notify id:[0xffffffffffffffff], op:[0], data type:[4], link type:[DfxLinkType::UB], remote rank:[2]"
    );
    assert_eq!(reduce.concise(), "IR(2)");
    let detail = " src[0x1000] dst[0x2000] size[4096] notifyID[18446744073709551615] reduceOp[0] dataType[4] linkType[DfxLinkType::UB]]]";
    assert!(reduce.full().contains(detail), "{reduce:?}");
}

#[test]
fn i_a_vector_kernel() {
    let parameters = Parameters::Aiv {
        command: 2,
        tag: 9,
        count: 1024,
        blocks: 16,
        ranks: 8,
        rank: 0,
        peer: None,
        dtype: DataType::F32,
    };
    let kernel = task(Aiv, parameters, None);
    assert_eq!(
        kernel.para(),
        "cmdType:[2], tag:[9], count:[1024], numBlocks:[16], rankSize:[8], rank:[0], sendRecvRemoteRank:[4294967295], dataType:[4], remote rank:[local]"
    );
    assert_eq!(kernel.concise(), "UNKNOWN(/)");
    let detail = " cmdType[2] tag[9] count[1024] numBlocks[16] rankSize[8] rank[0] remoteRank[4294967295] dataType[4]]]";
    assert!(kernel.full().contains(detail), "{kernel:?}");
}

#[test]
fn j_a_mission() {
    let parameters = Parameters::Ccu {
        die: 1,
        missions: [2, 3],
        instruction: 4,
        execution: 5,
    };
    let mission = task(Ccu, parameters, None);
    assert_eq!(mission.para(), "TaskParamType::TASK_CCU");
    assert_eq!(mission.concise(), "CCU(/)");
    let detail = " dieId[1] missionId[2] execMissionId[3] instrId[4] executeId[5]]]";
    assert!(mission.full().contains(detail), "{mission:?}");
}

#[test]
fn every_kind_has_the_vendors_number_and_names() {
    let table = "SDMA=M(1) RDMA=RS(1,26) REDUCE_INLINE=IR(1) \
        REDUCE_TBE=R(1) NOTIFY_RECORD=NR(1,26) NOTIFY_WAIT=NW(1,26) \
        SEND_NOTIFY=SN(1,26) SEND_PAYLOAD=SP(1) WRITE_WITH_NOTIFY=WN(1,26) \
        WRITE_REDUCE_WITH_NOTIFY=WRN(1,26) CCU=CCU(1) AICPU_KERNEL=AIK(1) \
        AICPU_REDUCE=UNKNOWN(1) AIV=UNKNOWN(1) UB_INLINE_WRITE=IW(1,26) \
        UB_REDUCE_INLINE=IR(1) UB=WorR(1) DPU_KERNEL=UNKNOWN(1) \
        DPU_THREAD_FENCE=UNKNOWN(1) DPU_CHANNEL_FENCE=UNKNOWN(1) DPU_INLINE_WRITE=UNKNOWN(1) \
        DPU_NOTIFY_WAIT=UNKNOWN(1) DPU_WRITE_WITH_NOTIFY=UNKNOWN(1)";
    let rows: Vec<_> = table
        .split(' ')
        .filter_map(|row| row.split_once('='))
        .collect();
    assert_eq!(rows.len(), 23);
    for (&kind, (name, concise)) in TaskKind::ALL.iter().zip(rows) {
        assert_eq!(kind.to_string(), format!("TaskParamType::TASK_{name}"));
        let parameters = Parameters::Dma(page(LinkType::Ub, 26), DmaOp::Write);
        assert_eq!(task(kind, parameters, Some(1)).concise(), concise);
    }
}

#[test]
fn a_reducing_write_with_a_notify_prints_as_a_copy() {
    let transfer = Transfer {
        from: 0,
        ..page(LinkType::Ub, 26)
    };
    let write = task(
        WriteReduceWithNotify,
        Parameters::Reduce(transfer, SUM),
        Some(1),
    );
    assert_eq!(write.concise(), "WRN(1,26)");
    assert!(!write.para().contains("op:["));
    let detail = " src[(nil)] dst[0x2000] size[4096] notifyID[26] dmaOp[DmaOp::HCCL_DMA_WRITE] ";
    assert!(write.full().contains(detail), "{write:?}");
}

#[test]
fn each_call_has_its_own_tail() {
    for (op_type, words) in [
        (
            OpType::Reduce,
            "scratchMem=nullptr], reduceOp=ReduceOp::SUM, dataCount=1024, root=0]]",
        ),
        (OpType::AllGather, "scratchMem=nullptr], dataCount=1024]]"),
        (
            OpType::Scatter,
            "scratchMem=nullptr], dataCount=1024, root=0]]",
        ),
        (OpType::Send, "scratchMem=nullptr]]]"),
        (
            OpType::AllToAll,
            "OPBASE, sendCount=1024, recvCount=1024, sendType=DataType::FP32, recvType=DataType::FP32, send",
        ),
        (
            OpType::AllToAllV,
            "OPBASE, sendType=DataType::FP32, recvType=DataType::FP32, send",
        ),
        (OpType::Barrier, "[collOperator:[unknown], "),
    ] {
        let wait = wait_in(|it| it.op_type = Some(op_type));
        assert!(wait.full().contains(words), "{wait:?}");
    }
    let wait = wait_in(|it| (it.buffers[0], it.dtype) = (it.spans[0], None));
    assert!(
        wait.full()
            .contains("inputMem=DevBuffer[addr=0x1000, size=0x1000, selfOwned=0], ")
    );
    assert!(wait.full().contains("myRank[0], dataType[UNDEFINED]]"));
}
