//! The fields of each instruction, under the vendor's names.

use crate::descriptor::Layout;
use crate::word::WordTable;

/// A run of fields from a bit up, 16 bits wide unless they say otherwise.
macro_rules! run {
    ($bit_offset:literal: $($field:ident $($bits:literal)?),+) => {
        WordTable {
            bit_offset: $bit_offset,
            fields: &[$((stringify!($field), [$($bits,)? 16][0])),+],
        }
    };
}

/// Declares instructions as `name (type, code) [fields from bit 16 up] later runs;`.
macro_rules! instructions {
    ($($name:ident ($type:literal, $code:literal) [$($fields:tt)+] $($rest:expr),*;)+) => {
        const ALL: &[(u16, Layout)] = &[$((
            header($type, $code),
            Layout {
                name: stringify!($name),
                size_bytes: super::INSTRUCTION_BYTES,
                words: &[HEADER, run!(16: $($fields)+), $($rest),*],
            },
        )),+];
    };
}

const HEADER: WordTable = run!(0: code 11, r#type 4);
const SYNC: WordTable = run!(176: clearType 1);
const MOVE: WordTable = run!(176: clearType 1, lengthEn 1);
const CODES: WordTable = run!(112: udfType 8, reduceDataType 4, reduceOpCode 4);
const COMBINE: WordTable = run!(176: clearType 1, lengthEn 1, reduceEn 1);
const SUM: WordTable = run!(176: clearType 1, count 3, castEn 2, __ 5, dataType 5);
const EXTREME: WordTable = run!(176: clearType 1, count 3, __ 7, dataType 5);
const FLAGS: WordTable = run!(192: setCKEId, setCKEMask, waitCKEId, waitCKEMask);

instructions! {
    LoadSqeArgsToGSA (0, 0) [gsaId, sqeArgsId];
    LoadSqeArgsToXn (0, 1) [xnId, sqeArgsId];
    LoadImdToGSA (0, 2) [gsaId, immediate 64];
    LoadImdToXn (0, 3) [xnId, immediate 64, secFlag];
    LoadGSAXn (0, 4) [gsAdId, gsAmId, xnId];
    LoadGSAGSA (0, 5) [gsAdId, gsAmId, gsAnId];
    LoadXX (0, 6) [xdId, xmId, xnId];
    Loop (1, 0) [startInstrId, endInstrId, xnId];
    LoopGroup (1, 1) [startLoopInstrId, xnId, xmId, highPerfModeEn 1];
    SetCKE (1, 2) [clearType 1, __ 15, setCKEId, setCKEMask, waitCKEId, waitCKEMask];
    ClearCKE (1, 4) [clearType 1, __ 15, clearCKEId, clearMask, waitCKEId, waitCKEMask];
    Jmp (1, 5) [dstInstrXnId, conditionXnId, expectData 64];
    TransLocMemToLocMS (2, 0) [locMSId, locGSAId, locXnId, lengthXnId, channelId] MOVE, FLAGS;
    TransRmtMemToLocMS (2, 1) [locMSId, rmtGSAId, rmtXnId, lengthXnId, channelId] MOVE, FLAGS;
    TransLocMSToLocMem (2, 2) [locGSAId, locXnId, locMSId, lengthXnId, channelId] MOVE, FLAGS;
    TransLocMSToRmtMem (2, 3) [rmtGSAId, rmtXnId, locMSId, lengthXnId, channelId] MOVE, FLAGS;
    TransRmtMSToLocMem (2, 4) [locGSAId, locXnId, rmtMSId, lengthXnId, channelId] MOVE, FLAGS;
    TransLocMSToLocMS (2, 5) [dstMSId, srcMSId, lengthXnId, channelId] MOVE, FLAGS;
    TransRmtMSToLocMS (2, 6) [locMSId, rmtMSId, lengthXnId, channelId] MOVE, FLAGS;
    TransLocMSToRmtMS (2, 7)
        [rmtMSId, locMSId, lengthXnId, channelId, setRmtCKEId, setRmtCKEMask] MOVE, FLAGS;
    TransRmtMemToLocMem (2, 8)
        [locGSAId, locXnId, rmtGSAId, rmtXnId, lengthXnId, channelId] CODES, COMBINE, FLAGS;
    TransLocMemToRmtMem (2, 9)
        [rmtGSAId, rmtXnId, locGSAId, locXnId, lengthXnId, channelId] CODES, COMBINE, FLAGS;
    TransLocMemToLocMem (2, 10)
        [dstGSAId, dstXnId, srcGSAId, srcXnId, lengthXnId, channelId] MOVE, FLAGS;
    SyncCKE (2, 11) [rmtCKEId, locCKEId, locCKEMask, channelId] SYNC, FLAGS;
    SyncGSA (2, 12) [rmtGSAId, locGSAId, __, channelId, setRmtCKEId, setRmtCKEMask] SYNC, FLAGS;
    SyncXn (2, 13) [rmtXnId, locXnId, __, channelId, setRmtCKEId, setRmtCKEMask] SYNC, FLAGS;
    Add (3, 0) [msId0, msId1, msId2, msId3, msId4, msId5, msId6, msId7, XnIdLength] SUM, FLAGS;
    Max (3, 1) [msId0, msId1, msId2, msId3, msId4, msId5, msId6, msId7, XnIdLength] EXTREME, FLAGS;
    Min (3, 2) [msId0, msId1, msId2, msId3, msId4, msId5, msId6, msId7, XnIdLength] EXTREME, FLAGS;
}

pub(super) const UNKNOWN: Layout = Layout {
    name: "unknown-ccu",
    size_bytes: super::INSTRUCTION_BYTES,
    words: &[HEADER],
};

/// An instruction's first 16 bits.
pub(super) const fn header(r#type: u16, code: u16) -> u16 {
    r#type << 11 | code
}

pub(crate) fn identify(header: u16) -> &'static Layout {
    let found = ALL.iter().find(|(own, _)| *own == header);
    found.map_or(&UNKNOWN, |(_, layout)| layout)
}
