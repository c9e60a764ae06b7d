//! The descriptions of a task. They keep the vendor's formats, so that log searches keep working.

use super::names::{op_name, op_number, type_name, type_number};
use super::{DmaOp, NONE, OpType, OperationRecord, Parameters, TaskKind, TaskRecord, Transfer};
use crate::Span;

impl TaskRecord {
    /// The stream, the task and the kind. Empty without an operation.
    pub fn base(&self) -> String {
        self.of_operation("", |_| self.indop_base())
    }

    /// As [`base`](Self::base), with or without an operation.
    pub fn indop_base(&self) -> String {
        let (stream, task, kind) = (self.stream, self.task, self.kind);
        format!("streamID(sqId):[{stream}], taskID(sqeId):[{task}], taskType:[{kind}]")
    }

    /// The operands and the remote rank.
    pub fn para(&self) -> String {
        let moved = |it: Transfer| {
            format!(
                "src:[0x{:x}], dst:[0x{:x}], size:[0x{:x}], notify id:[0x{:016x}]",
                it.from, it.to, it.bytes, it.notify
            )
        };
        let operands = match self.parameters {
            Parameters::None | Parameters::Ccu { .. } => return self.kind.to_string(),
            Parameters::Dma(it, _) => format!("{}, link type:[{}]", moved(it), it.link),
            Parameters::Reduce(it, _) if self.kind == TaskKind::WriteReduceWithNotify => {
                format!("{}, link type:[{}]", moved(it), it.link)
            }
            Parameters::Reduce(it, reduction) => format!(
                "{}, op:[{}], data type:[{}], link type:[{}]",
                moved(it),
                op_number(reduction.op),
                type_number(reduction.dtype),
                it.link
            ),
            Parameters::Notify { id, value } => {
                format!("notify id:[0x{id:016x}], value:[{value}]")
            }
            Parameters::Aiv {
                command,
                tag,
                count,
                blocks,
                ranks,
                rank,
                peer,
                dtype,
            } => format!(
                "cmdType:[{command}], tag:[{tag}], count:[{count}], numBlocks:[{blocks}], \
                 rankSize:[{ranks}], rank:[{rank}], sendRecvRemoteRank:[{}], dataType:[{}]",
                peer.unwrap_or(u32::MAX),
                type_number(dtype)
            ),
        };
        let remote = or(self.remote_rank(), "local");
        format!("{operands}, remote rank:[{remote}]")
    }

    /// A few characters, such as `NW(5,26)`: the kind, the remote rank and the notify.
    pub fn concise(&self) -> String {
        let ((name, has_id), remote) = (self.kind.concise(), or(self.remote_rank(), "/"));
        let id = match self.parameters {
            _ if !has_id => return format!("{name}({remote})"),
            Parameters::Dma(it, _) | Parameters::Reduce(it, _) => it.notify,
            Parameters::Notify { id, .. } => id,
            _ => NONE,
        };
        format!("{name}({remote},{})", or((id != NONE).then_some(id), "/"))
    }

    /// The communicator and the call. Empty without an operation.
    pub fn op(&self) -> String {
        self.of_operation("", |it| {
            format!(
                "commIndex[{}], opType[{}], commId[{}], count[{}], reduceType[{}], dataType[{}]",
                it.comm_index,
                or(it.op_type, "OpType::Invalid"),
                it.comm_id,
                it.count,
                it.op_text(None),
                it.type_text(None)
            )
        })
    }

    /// The call's number and buffers. Empty without an operation.
    pub fn indop_data(&self) -> String {
        let place = |span: Option<Span>| {
            let (addr, len) = span.map_or((0, 0), |span| (span.addr.0, span.len));
            format!("ptr[0x{addr:x}] size[{len}]")
        };
        self.of_operation("", |it| {
            format!(
                "opIndex[{}], algTag[{}], count[{}], reduceType[{}], dataType[{}], input: {}, \
                 output: {}",
                it.index,
                it.algorithm_tag,
                it.count,
                it.op_text(it.api_op),
                it.type_text(it.api_dtype),
                place(it.spans[0]),
                place(it.spans[1])
            )
        })
    }

    /// The algorithm's name. `NULL` without an operation.
    pub fn algorithm(&self) -> String {
        self.of_operation("NULL", |it| it.algorithm.clone())
    }

    /// Every field. It has the stored rank, and never asks the resolver.
    pub fn full(&self) -> String {
        let ([begin, end], operation) = (self.times, self.operation.as_deref());
        format!(
            "TaskInfo[streamId(sqId):[{}], taskId(sqeId):[{}], remoteRank:[{}], \
             taskParam:[TaskParam[taskType[{}] beginTime[{begin}] endTime[{end}] \
             aicpuTaskId[{}]{}]], dfxOpInfo:[{}], isMaster[{}]]",
            self.stream,
            self.task,
            self.stored_rank.unwrap_or(u32::MAX),
            self.kind,
            self.aicpu_task,
            self.detail(),
            or(operation.map(OperationRecord::full), "nullptr"),
            u8::from(self.is_master)
        )
    }

    fn detail(&self) -> String {
        let pointer = |addr| or((addr != 0).then(|| format!("{addr:#x}")), "(nil)");
        let moved = |it: Transfer, how: String| {
            let (from, to) = (pointer(it.from), pointer(it.to));
            format!(
                " src[{from}] dst[{to}] size[{}] notifyID[{}] {how} linkType[{}]",
                it.bytes, it.notify, it.link
            )
        };
        match self.parameters {
            Parameters::None => String::new(),
            Parameters::Dma(it, way) => moved(it, format!("dmaOp[{way}]")),
            Parameters::Reduce(it, _) if self.kind == TaskKind::WriteReduceWithNotify => {
                moved(it, format!("dmaOp[{}]", DmaOp::Write))
            }
            Parameters::Reduce(it, reduction) => {
                let (op, dtype) = (op_number(reduction.op), type_number(reduction.dtype));
                moved(it, format!("reduceOp[{op}] dataType[{dtype}]"))
            }
            Parameters::Notify { id, value } => format!(" notifyID[{id}] value[{value}]"),
            Parameters::Ccu {
                die,
                missions: [mission, executing],
                instruction,
                execution,
            } => format!(
                " dieId[{die}] missionId[{mission}] execMissionId[{executing}] \
                 instrId[{instruction}] executeId[{execution}]"
            ),
            Parameters::Aiv {
                command,
                tag,
                count,
                blocks,
                ranks,
                rank,
                peer,
                dtype,
            } => format!(
                " cmdType[{command}] tag[{tag}] count[{count}] numBlocks[{blocks}] \
                 rankSize[{ranks}] rank[{rank}] remoteRank[{}] dataType[{}]",
                peer.unwrap_or(u32::MAX),
                type_number(dtype)
            ),
        }
    }

    fn of_operation(&self, none: &str, text: impl FnOnce(&OperationRecord) -> String) -> String {
        self.operation.as_deref().map(text).unwrap_or_else(|| {
            tracing::error!("{} belongs to no operation", self.indop_base());
            none.into()
        })
    }
}

fn or(value: Option<impl ToString>, none: &str) -> String {
    value.map_or_else(|| none.into(), |value| value.to_string())
}

impl OperationRecord {
    fn op_text(&self, preferred: Option<u32>) -> String {
        let own = || op_name(op_number(self.op?));
        let name = preferred.and_then(op_name).or_else(own);
        format!("ReduceOp::{}", name.unwrap_or("Invalid"))
    }

    fn own_type(&self) -> Option<&'static str> {
        type_name(type_number(self.dtype?))
    }

    fn type_text(&self, preferred: Option<u32>) -> String {
        let name = preferred.and_then(type_name).or_else(|| self.own_type());
        format!("DataType::{}", name.unwrap_or("Invalid"))
    }

    fn full(&self) -> String {
        let ([begin, end], [head, tail]) = (self.times, self.counters);
        format!(
            "DfxOpInfo: [collOperator:[{}], tag:[{}], algType:[{}], commIndex:[{}], commId[{id}], \
             beginTime:[{begin}], endTime:[{end}], opIndex[{}], headOpCounterAddr[{head:x}], \
             tailOpCounterAddr[{tail:x}], groupName[{id}], rankSize[{}], myRank[{}], dataType[{}]]",
            or(self.call(), "unknown"),
            self.tag,
            self.algorithm,
            self.comm_index,
            self.index,
            self.ranks,
            self.rank,
            self.own_type().unwrap_or("UNDEFINED"),
            id = self.comm_id,
        )
    }

    fn call(&self) -> Option<String> {
        use OpType::*;
        let (op_type, count, root) = (self.op_type?, self.count, self.root);
        let (op, dtype) = (self.op_text(None), self.type_text(None));
        let tail = match op_type {
            AllReduce | ReduceScatter => format!(", reduceOp={op}, dataCount={count}"),
            Reduce => format!(", reduceOp={op}, dataCount={count}, root={root}"),
            AllGather => format!(", dataCount={count}"),
            Broadcast | Scatter | BatchSendRecv => format!(", dataCount={count}, root={root}"),
            Send | Recv | AllGatherV | ReduceScatterV | HalfAllToAllV => String::new(),
            AllToAll | AllToAllV | AllToAllVc => String::new(),
            _ => return None,
        };
        let both = format!("sendType={dtype}, recvType={dtype}");
        let types = match op_type {
            AllToAll => format!("sendCount={count}, recvCount={count}, {both}"),
            AllToAllV | AllToAllVc => both,
            _ => format!("dataType={dtype}"),
        };
        let [input, output, scratch] = self.buffers.map(|buffer| {
            let text = |Span { addr, len }| {
                format!("DevBuffer[addr={addr:?}, size={len:#x}, selfOwned=0]")
            };
            or(buffer.map(text), "nullptr")
        });
        Some(format!(
            "BaseCollOperator[opType={op_type}, opMode=OpMode::OPBASE, {types}, \
             sendRecvRemoteRank={}, Buffers=[inputMem={input}, outputMem={output}, \
             scratchMem={scratch}]{tail}]",
            self.peer
        ))
    }
}
