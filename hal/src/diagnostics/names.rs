//! The names that the vendor's logs give to kinds of tasks, links and operations.

use std::fmt;

use crate::{DataType, ReduceOp};

macro_rules! named {
    ($($(#[$doc:meta])* $type:ident as $prefix:literal { $($variant:ident $name:literal)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $type {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl $type {
            /// Every value, in the order of the vendor's numbers.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => concat!($prefix, $name),)*
                })
            }
        }
    )*};
}

named! {
    /// What a task does.
    TaskKind as "TaskParamType::TASK_" {
        Sdma "SDMA" Rdma "RDMA" ReduceInline "REDUCE_INLINE" ReduceTbe "REDUCE_TBE"
        NotifyRecord "NOTIFY_RECORD" NotifyWait "NOTIFY_WAIT" SendNotify "SEND_NOTIFY"
        SendPayload "SEND_PAYLOAD" WriteWithNotify "WRITE_WITH_NOTIFY"
        WriteReduceWithNotify "WRITE_REDUCE_WITH_NOTIFY" Ccu "CCU" AicpuKernel "AICPU_KERNEL"
        AicpuReduce "AICPU_REDUCE" Aiv "AIV" UbInlineWrite "UB_INLINE_WRITE"
        UbReduceInline "UB_REDUCE_INLINE" Ub "UB" DpuKernel "DPU_KERNEL"
        DpuThreadFence "DPU_THREAD_FENCE" DpuChannelFence "DPU_CHANNEL_FENCE"
        DpuInlineWrite "DPU_INLINE_WRITE" DpuNotifyWait "DPU_NOTIFY_WAIT"
        DpuWriteWithNotify "DPU_WRITE_WITH_NOTIFY"
        Host "HOST" Timestamp "TIMESTAMP"
    }
    /// The way that a transfer goes.
    LinkType as "DfxLinkType::" {
        OnChip "ONCHIP" Hccs "HCCS" Pcie "PCIE" Roce "ROCE" Sio "SIO" HccsSwitch "HCCS_SW"
        StandardRoce "STANDARD_ROCE" Ub "UB" UbOverEthernet "UBoE" Reserved "RESERVED"
    }
    /// The direction of a transfer.
    DmaOp as "DmaOp::HCCL_DMA_" { Read "READ" Write "WRITE" NotifyWait "NOTIFY_WAIT" }
    /// The call that a task belongs to.
    OpType as "OpType::" {
        AllReduce "ALLREDUCE" Broadcast "BROADCAST" AllGather "ALLGATHER"
        ReduceScatter "REDUCESCATTER" Send "SEND" Recv "RECV" Barrier "BARRIER" AllToAll "ALLTOALL"
        Reduce "REDUCE" Gather "GATHER" Scatter "SCATTER" AllToAllV "ALLTOALLV"
        AllToAllVc "ALLTOALLVC" HalfAllToAllV "HALFALLTOALLV" BatchSendRecv "BATCHSENDRECV"
        BatchGet "BATCHGET" BatchPut "BATCHPUT" AllGatherV "ALLGATHERV"
        ReduceScatterV "REDUCESCATTERV" DebugCase "DEBUGCASE" Group "HCCLGROUPOP"
        Invalid "OPTYPEINVALID"
    }
}

impl TaskKind {
    /// The concise name, and whether a notify id follows it.
    pub(super) fn concise(self) -> (&'static str, bool) {
        match self {
            Self::Sdma => ("M", false),
            Self::Rdma => ("RS", true),
            Self::ReduceInline | Self::UbReduceInline => ("IR", false),
            Self::ReduceTbe => ("R", false),
            Self::NotifyRecord => ("NR", true),
            Self::NotifyWait => ("NW", true),
            Self::SendNotify => ("SN", true),
            Self::SendPayload => ("SP", false),
            Self::WriteWithNotify => ("WN", true),
            Self::WriteReduceWithNotify => ("WRN", true),
            Self::Ccu => ("CCU", false),
            Self::AicpuKernel => ("AIK", false),
            Self::UbInlineWrite => ("IW", true),
            Self::Ub => ("WorR", false),
            _ => ("UNKNOWN", false),
        }
    }
}

const REDUCE_OPS: [&str; 4] = ["SUM", "PROD", "MAX", "MIN"];

/// By the numbers of the vendor's public interface, which has no 13.
const DATA_TYPES: [(&str, Option<DataType>); 18] = [
    ("INT8", Some(DataType::I8)),
    ("INT16", Some(DataType::I16)),
    ("INT32", Some(DataType::I32)),
    ("FP16", Some(DataType::F16)),
    ("FP32", Some(DataType::F32)),
    ("INT64", Some(DataType::I64)),
    ("UINT64", Some(DataType::U64)),
    ("UINT8", Some(DataType::U8)),
    ("UINT16", Some(DataType::U16)),
    ("UINT32", Some(DataType::U32)),
    ("FP64", Some(DataType::F64)),
    ("BFP16", Some(DataType::Bf16)),
    ("INT128", None),
    ("", None),
    ("HIF8", Some(DataType::Hif8)),
    ("FP8E4M3", Some(DataType::F8E4M3)),
    ("FP8E5M2", Some(DataType::F8E5M2)),
    ("FP8E8M0", Some(DataType::F8E8M0)),
];

pub(super) fn op_number(op: ReduceOp) -> u32 {
    let numbered = [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min];
    let index = numbered.iter().position(|&known| known == op);
    index.map_or(u32::MAX, |index| index as u32)
}

pub(super) fn type_number(dtype: DataType) -> u32 {
    let index = DATA_TYPES.iter().position(|known| known.1 == Some(dtype));
    index.map_or(u32::MAX, |index| index as u32)
}

pub(super) fn op_name(number: u32) -> Option<&'static str> {
    REDUCE_OPS.get(number as usize).copied()
}

pub(super) fn type_name(number: u32) -> Option<&'static str> {
    let name = DATA_TYPES.get(number as usize).map(|known| known.0);
    name.filter(|name| !name.is_empty())
}
