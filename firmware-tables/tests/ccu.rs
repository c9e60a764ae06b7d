//! The CCU's instructions, words and launch entry against the measured tables.

mod common;

use std::collections::BTreeMap;

use common::*;
use jumar_tables::ccu::*;
use jumar_tables::descriptor::{Descriptor, Kind};
use jumar_tables::stars::{Op, Sqe};
use jumar_tables::{DataType, ReduceOp, Reduction};

fn instruction_vectors() -> impl Iterator<Item = Vector> {
    let field = |pair: &'static str| {
        pair.split_once('=')
            .map(|(name, value)| (name, value.parse().unwrap()))
    };
    rows(include_str!("data/ccu-vectors.csv")).map(move |row| Vector {
        name: row[0],
        chip: A5,
        fields: row[1].split(';').filter_map(field).collect(),
        bytes: hex(row[2]),
    })
}

/// The value that a vector's named fields stand for.
#[rustfmt::skip]
fn typed(v: &Vector) -> Instruction {
    use Instruction::*;
    let (xn, gsa) = (|name: &str| Xn(v.get(name)), |name: &str| Gsa(v.get(name)));
    let flags = |name: &str| Flags { cke: v.get(&format!("{name}Id")), mask: v.get(&format!("{name}Mask")) };
    let wait = Wait { flags: flags("waitCKE"), clears: v.flag("clearType") };
    let (set, set_at_peer, channel) = (flags("setCKE"), flags("setRmtCKE"), v.get("channelId"));
    if let Some((from, to)) = v.name.strip_prefix("Trans").and_then(|ends| ends.split_once("To")) {
        let place = |end: &str, role: &str| {
            let prefix = if from == to { role.to_owned() } else { end[..3].to_lowercase() };
            let memory = Memory { addr: gsa(&format!("{prefix}GSAId")), token: xn(&format!("{prefix}XnId")) };
            let slice = Slice(v.get(&format!("{prefix}MSId")));
            match end {
                "LocMem" => Place::Memory(memory),
                "RmtMem" => Place::PeerMemory(memory),
                "LocMS" => Place::Slice(slice),
                _ => Place::PeerSlice(slice),
            }
        };
        let combine = Combine {
            enabled: v.flag("reduceEn"), type_code: v.get("reduceDataType"),
            op_code: v.get("reduceOpCode"), udf_type: v.get("udfType"),
        };
        return Transfer(jumar_tables::ccu::Transfer {
            from: place(from, "src"), to: place(to, "dst"), length: xn("lengthXnId"),
            has_length: v.flag("lengthEn"), channel, combine, set_at_peer, wait, set,
        });
    }
    let reduce = |op| Reduce(jumar_tables::ccu::Reduce {
        op, slices: std::array::from_fn(|nth| Slice(v.get(&format!("msId{nth}")))),
        sources: v.get::<u8>("count") + 2, length: xn("XnIdLength"),
        type_code: v.get("dataType"), cast_code: v.get("castEn"), wait, set,
    });
    match v.name {
        "LoadSqeArgsToGSA" => ArgumentToGsa { to: gsa("gsaId"), argument: v.get("sqeArgsId") },
        "LoadSqeArgsToXn" => ArgumentToXn { to: xn("xnId"), argument: v.get("sqeArgsId") },
        "LoadImdToGSA" => ValueToGsa { to: gsa("gsaId"), value: v.get("immediate") },
        "LoadImdToXn" => ValueToXn { to: xn("xnId"), value: v.get("immediate"), secret: v.get("secFlag") },
        "LoadGSAXn" => AddGsaXn { to: gsa("gsAdId"), a: gsa("gsAmId"), b: xn("xnId") },
        "LoadGSAGSA" => AddGsa { to: gsa("gsAdId"), a: gsa("gsAmId"), b: gsa("gsAnId") },
        "LoadXX" => AddXn { to: xn("xdId"), a: xn("xmId"), b: xn("xnId") },
        "Loop" => Loop { first: v.get("startInstrId"), last: v.get("endInstrId"), word: xn("xnId") },
        "LoopGroup" => LoopGroup {
            loops: v.get("startLoopInstrId"), parallel: xn("xnId"), offsets: xn("xmId"),
            high_performance: v.flag("highPerfModeEn"),
        },
        "SetCKE" => SetFlags { wait, set },
        "ClearCKE" => ClearFlags { wait, clear: Flags { cke: v.get("clearCKEId"), mask: v.get("clearMask") } },
        "Jmp" => Jump { target: xn("dstInstrXnId"), condition: xn("conditionXnId"), unless: v.get("expectData") },
        "SyncCKE" => SyncFlags { to: v.get("rmtCKEId"), from: flags("locCKE"), channel, wait, set },
        "SyncGSA" => SyncGsa { to: gsa("rmtGSAId"), from: gsa("locGSAId"), channel, set_at_peer, wait, set },
        "SyncXn" => SyncXn { to: xn("rmtXnId"), from: xn("locXnId"), channel, set_at_peer, wait, set },
        "Add" => reduce(ReduceOp::Sum),
        "Max" => reduce(ReduceOp::Max),
        "Min" => reduce(ReduceOp::Min),
        other => panic!("{other}"),
    }
}

#[test]
fn every_vector_encodes_and_decodes_exactly() {
    assert_eq!(instruction_vectors().count(), 3 * 29);
    for vector in instruction_vectors() {
        let (instruction, bytes) = (typed(&vector), vector.bytes[..].try_into().unwrap());
        assert_eq!(instruction.encode(), Ok(bytes), "{vector:?}");
        assert_eq!(Instruction::decode(&bytes), Ok(instruction), "{vector:?}");
        assert_eq!(instruction.name(), vector.name);
    }
}

#[test]
fn every_layout_equals_its_measured_table() {
    let mut ours = BTreeMap::new();
    for vector in instruction_vectors() {
        let read = Descriptor::identify(Kind::Ccu, A5, &vector.bytes).unwrap();
        assert_eq!(read.stray_bits().count(), 0);
        let [r#type, code] = ["type", "code"].map(|name| read.get(name).unwrap());
        for (field, value) in read.fields().skip(2) {
            assert_eq!(value, vector.get::<u64>(field.name));
            let row = format!(
                "{},{type},{code},{},{},{}",
                read.layout().name(),
                field.name,
                field.bit_offset,
                field.bit_width
            );
            ours.insert((r#type, code, field.bit_offset), row);
        }
    }
    let measured: Vec<_> = include_str!("data/ccu-fields.csv")
        .lines()
        .skip(1)
        .collect();
    assert_eq!(ours.into_values().collect::<Vec<_>>(), measured);
}

#[test]
fn only_29_headers_decode_and_any_bytes_disassemble() {
    let mut bytes = [0xff; 32];
    let mut known = 0;
    for header in 0..=u16::MAX {
        bytes[..2].copy_from_slice(&header.to_le_bytes());
        known += usize::from(Instruction::decode(&bytes).is_ok());
        assert!(!disassemble(&bytes).to_string().is_empty());
    }
    assert_eq!(known, 29);
}

fn sum(dtype: DataType, output: DataType) -> Result<Reduce, jumar_tables::EncodeError> {
    let slices = std::array::from_fn(|index| Slice::new(1, index as u16));
    let reduction = Reduction {
        dtype,
        op: ReduceOp::Sum,
    };
    Reduce::new(
        reduction,
        output,
        slices,
        2,
        Xn(4),
        Flags { cke: 3, mask: 1 },
    )
}

#[test]
#[rustfmt::skip]
fn reduces_get_the_codes_of_their_types() {
    use DataType::*;
    let codes = |dtype, output| sum(dtype, output).map(|reduce| (reduce.type_code, reduce.cast_code)).ok();
    let cases = [
        (F32, F32, Some((0, 0))), (F16, F16, Some((1, 1))), (Bf16, Bf16, Some((2, 2))), (F16, F32, Some((1, 0))),
        (F8E5M2, F16, Some((5, 1))), (I8, Bf16, Some((6, 2))), (U8, U8, Some((7, 0))), (I32, I32, Some((9, 0))),
        (I8, I8, None), (F32, F16, None), (I16, F32, None), (I64, I64, None), (U16, U16, None),
    ];
    for (dtype, output, expected) in cases {
        assert_eq!(codes(dtype, output), expected, "{dtype} to {output}");
    }
    let combine = Combine::new(Reduction { dtype: F32, op: ReduceOp::Min }).unwrap();
    assert_eq!((combine.enabled, combine.type_code, combine.op_code), (true, 7, 9));
}

#[test]
#[rustfmt::skip]
fn what_has_no_bytes_is_refused_by_name() {
    let refused = |instruction: Instruction, reason: &str| {
        let error = instruction.encode().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    };
    let (slice, memory) = (Slice(0), Memory { addr: Gsa(0), token: Xn(0) });
    let copy = |from, to| Transfer::new(from, to, Xn(0), 0, Flags::default());
    refused(Instruction::Transfer(copy(Place::PeerSlice(slice), Place::PeerMemory(memory))), "both ends at the peer");
    refused(Instruction::Transfer(copy(Place::Memory(memory), Place::PeerSlice(slice))), "from memory to a peer's slices");
    let combine = Combine { type_code: 16, ..Combine::default() };
    refused(Instruction::Transfer(Transfer { combine, ..copy(Place::Slice(slice), Place::Slice(slice)) }), "no transfer that reduces");
    refused(Instruction::Transfer(Transfer { combine, ..copy(Place::Memory(memory), Place::PeerMemory(memory)) }), "16 does not fit in 4 bits");
    let reduce = sum(DataType::F32, DataType::F32).unwrap();
    refused(Instruction::Reduce(Reduce { sources: 1, ..reduce }), "number of sources is 1");
    refused(Instruction::Reduce(Reduce { op: ReduceOp::Prod, ..reduce }), "no product");
}

#[test]
#[rustfmt::skip]
fn instructions_read_as_text_without_their_tokens() {
    let from = Place::PeerMemory(Memory { addr: Gsa(3), token: Xn(4) });
    let mut read = Transfer::new(from, Place::Slice(Slice(0x8008)), Xn(5), 1, Flags { cke: 2, mask: 16 });
    read.wait = Wait { flags: Flags { cke: 7, mask: 3 }, clears: true };
    let lines = [
        (Instruction::Transfer(read), "TransRmtMemToLocMS ms1.8 <- peer [gsa3 token xn4], len xn5, channel 1, take cke7:0x3, set cke2:0x10"),
        (Instruction::Reduce(sum(DataType::I8, DataType::F16).unwrap()), "Add ms1.0, ms1.1, len xn4, int8 to fp16, set cke3:0x1"),
        (Instruction::ValueToXn { to: Xn(1), value: 0xabc, secret: 1 }, "LoadImdToXn xn1 = <token>"),
        (Instruction::Jump { target: Xn(1), condition: Xn(2), unless: 1 }, "Jmp to xn1 if xn2 != 0x1"),
    ];
    for (instruction, line) in lines {
        assert_eq!(disassemble(&instruction.encode().unwrap()).to_string(), line);
    }
}

#[test]
fn launches_are_the_vendors() {
    let launches: Vec<_> = vectors()
        .into_iter()
        .filter(|v| v.name == "ccu-launch")
        .collect();
    assert_eq!(launches.len(), 3);
    for v in launches {
        let mut launch = Launch::new(
            v.get("die_id"),
            v.get("mission_id"),
            v.get("inst_start_id"),
            v.get("inst_cnt"),
        );
        launch.timeout_s = v.get("timeout");
        launch.arguments = std::array::from_fn(|nth| v.get(&format!("arg{nth}")));
        let slots = slots(&v.bytes);
        assert_eq!(
            launch.encode(v.get("key"), v.get("task_id"), v.flag("wr_cqe")),
            Ok(slots)
        );
        assert_eq!(Launch::decode(&slots), Ok((launch, v.get("key"))));
        assert_eq!(Sqe::decode(A5, &slots[0]).unwrap().op, Op::CcuLaunch);
    }
    let error = Launch::new(0, 0, 32768, 1).encode(0, 0, false).unwrap_err();
    assert_eq!(
        error.to_string(),
        "inst_start_id is 32768, but must be from 0 to 32767"
    );
}

#[test]
fn many_arguments_take_a_launch_for_each_13() {
    let parts = |arguments: u64| -> Vec<_> {
        let arguments: Vec<_> = (1..=arguments).collect();
        let launches = Launch::new(0, 0, 100, 50).with_arguments(&arguments);
        launches
            .map(|l| (l.start, l.count, l.arguments[0], l.arguments[12]))
            .collect()
    };
    assert_eq!(parts(0), [(100, 50, 0, 0)]);
    assert_eq!(parts(13), [(100, 50, 1, 13)]);
    assert_eq!(
        parts(27),
        [(100, 13, 1, 13), (113, 13, 14, 26), (126, 24, 27, 0)]
    );
}

#[test]
fn sizes_split_as_the_vendor_splits_them() {
    let words = |size| Split::new(size, 64, 4096).unwrap().words().unwrap();
    assert_eq!(words(262144), [262144, 2147483649, 0, 0]);
    assert_eq!(words(266240), [262144, 2147483649, 2199023255552, 4096]);
    assert_eq!(words(262148), [262144, 2147483649, 2199023255552, 4]);
    assert_eq!(words(266244), [262144, 2147483649, 285873023221760, 4]);
    assert_eq!(words(0), [0, 2147483648, 0, 0]);
    let largest = [
        8191 << 18,
        1 << 31 | 8191,
        62 << 55 | 1 << 48 | 2 << 41,
        4096,
    ];
    assert_eq!(words(1 << 31), largest);
    assert!(Split::new((1 << 31) + 1, 64, 4096).is_err() && Split::new(1, 0, 4096).is_err());

    let successor = |size, instances, piece| {
        let split = Split::new(size, instances, piece).unwrap();
        let [main_bytes, _, tail, residual] = split.words().unwrap();
        [main_bytes, split.main.iterations.into(), tail, residual]
    };
    assert_eq!(
        successor(1060868, 128, 4096),
        [1048576, 2, 72343467061149696, 4]
    );
    assert_eq!(
        successor(300000, 8, 32768),
        [262144, 1, 285873023221760, 5088]
    );
}

#[test]
#[rustfmt::skip]
fn words_have_their_fields_at_the_documented_bits() {
    macro_rules! same {
        ($type:ident $fields:tt, $word:expr) => {
            assert_eq!($type $fields.encode(), Ok($word));
            assert_eq!($type::decode($word), $type $fields);
        };
    }
    same!(LoopWord { iterations: 8191, step: 3, engine: 199 }, 8191 | 3 << 13 | 199 << 45);
    same!(ParallelWord { loops: 4, first_copied: 1, copies: 127 }, 4 << 41 | 1 << 48 | 127 << 55);
    same!(OffsetWord { cke: 1, slice: 8, addr: u32::MAX }, 1 | 8 << 10 | 0xffff_ffff << 21);
    same!(Token { id: 5, value: 7, valid: true, scale: 2 }, 7 | 5 << 32 | 1 << 52 | 2 << 53);
    assert_eq!(ParallelWord { loops: 4, first_copied: 1, copies: 3 }.instances().count(), 13);
    assert!(LoopWord { iterations: 8192, step: 0, engine: 0 }.encode().is_err());

    let entry = ChannelEntry {
        eid: std::array::from_fn(|at| at as u8), tpn: 9, pfe: 2, first_jetty: 1024, extra_jetties: 3,
        die: 1, window: 5 << 23, token: Token::new(0x1001, 0x0100_0001),
    };
    let path = 9 | 2 << 24 | 1024 << 28 | 3 << 44 | 1 << 51 | 1 << 52;
    let slot = [0x0809_0a0b_0c0d_0e0f, 0x0001_0203_0405_0607, path, 1 | 0x0100_0001 << 8 | 5 << 40, 1 << 17, 0, 0, 0];
    assert_eq!((entry.encode(), ChannelEntry::decode(&slot)), (Ok(slot), entry));
}

#[test]
fn the_drivers_tables_have_their_fields_in_place() {
    use jumar_tables::ccu::{Capacities, JettyContext, MissionContext, PortEntry, Resource, Token};

    let whole = Capacities([0xc70f_7fff, 0x0bff_0bff, 0x05ff_03ff, 0x007f_007f, 0xf]);
    assert_eq!(Capacities::whole(), whole);
    assert_eq!((whole.count(Resource::Slice), whole.jetties()), (1536, 128));

    let port = PortEntry {
        first_jetty: 1024,
        extra_jetties: 3,
        first_context: 5,
    };
    let words = [0x0283_0400, 0, 0, 0, 0, 0, 0, 0];
    assert_eq!(
        (port.encode(), PortEntry::decode(&words)),
        (Ok(words), port)
    );
    let contexts = [1023, 1024, 1027, 1028].map(|jetty| port.context_of(jetty));
    assert_eq!(contexts, [None, Some(5), Some(8), None]);

    let jetty = JettyContext {
        doorbell: 0x1122_3344_5566_7788,
        token: Token::new(0xabcde, 0x1234_5678),
        pfe: 9,
        die: 1,
        first_block: 0xfe1,
        blocks_log2: 5,
    };
    let words = [
        jetty.doorbell,
        0x5123_4567_8abc_de79,
        1 << 60,
        0xfe,
        0,
        0,
        0,
        0,
    ];
    assert_eq!(
        (jetty.encode(), JettyContext::decode(&words)),
        (Ok(words), jetty)
    );

    let mission = MissionContext {
        die: 1,
        status: 0x302,
        at: 7,
        start: 2,
        end: 9,
        valid: true,
    };
    let place = 7 << (69 - 64) | 9 << (85 - 64) | 2 << (101 - 64) | 1 << (118 - 64);
    let words = [1 << 33 | 0x302 << 35, place, 0, 0, 0, 0, 0, 0];
    assert_eq!(
        (mission.encode(), MissionContext::decode(&words)),
        (Ok(words), mission)
    );
}
