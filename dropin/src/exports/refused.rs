//! Symbols that programs link to, and can do without. They read no argument, so they declare none.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use crate::refusal::{Cause, Result};

macro_rules! refused {
    (with a code { $($name:ident)* } with zero { $($maker:ident)* }) => {
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name() -> i32 {
                static IS_TOLD: AtomicBool = AtomicBool::new(false);
                enter(stringify!($name), ALL, Query, |_| not_supported(&IS_TOLD))
            }
        )*
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $maker() -> u64 {
                static IS_TOLD: AtomicBool = AtomicBool::new(false);
                answer(stringify!($maker), 0, || not_supported(&IS_TOLD))
            }
        )*
    };
}

refused! {
    with a code {
        HcclCommSuspend HcclCommResume HcclCommRegCommStateCallback HcclCommGetStatus
        HcclConfigGetInfo HcclCommWorkingDevNicSet
        HcclCommSetMemoryRange HcclCommUnsetMemoryRange
        HcclCommActivateCommMemory HcclCommDeactivateCommMemory
        HcclCommSymWinRegister HcclCommSymWinDeregister HcclCommSymWinGet
        HcclCommRegister HcclCommDeregister HcclCommExchangeMem

        aclrtMemGetAllocationGranularity aclrtReserveMemAddress aclrtReleaseMemAddress
        aclrtMallocPhysical aclrtFreePhysical aclrtMapMem aclrtUnmapMem
        aclrtMemExportToShareableHandle aclrtMemImportFromShareableHandle
        aclrtMemSetPidToShareableHandle
        aclrtDeviceCanAccessPeer aclrtProcessReport

        aclprofInit aclprofStart aclprofStop aclprofFinalize
        aclmdlInitDump aclmdlSetDump aclmdlFinalizeDump
        MsprofRegisterCallback MsprofReportAdditionalInfo MsprofReportApi MsprofReportCompactInfo

        aclrtBinaryLoadFromData aclrtBinaryGetFunction aclrtGetFunctionAddr
        rtDevBinaryRegister rtFunctionRegister rtGetC2cCtrlAddr rtKernelLaunch

        aclDestroyDataBuffer aclDestroyTensorDesc aclGetTensorDescDimV2
        aclSetTensorDescName aclSetTensorFormat aclSetTensorPlaceMent aclSetTensorShape
        aclopDestroyAttr aclopSetAttrBool aclopSetAttrDataType aclopSetAttrFloat aclopSetAttrInt
        aclopSetAttrListBool aclopSetAttrListFloat aclopSetAttrListInt aclopSetAttrListListInt
        aclopSetAttrString aclGetTensorDescFormat aclGetTensorDescType
    }
    with zero {
        aclprofCreateConfig MsprofGetHashId MsprofSysCycleTime
        aclCreateDataBuffer aclCreateTensorDesc aclGetTensorDescNumDims aclopCreateAttr
    }
}

/// Warns once a symbol, so that repeats do not crowd out the warning that matters.
fn not_supported<T>(is_told: &AtomicBool) -> Result<T> {
    let mut refusal = Cause::Unsupported.because("not supported by jumar's drop-in");
    refusal.is_routine = is_told.swap(true, Relaxed);
    Err(refusal)
}
