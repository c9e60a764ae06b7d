//! What all ranks must agree on, as a few words that the board can compare.

use jumar_hal::{Costs, DataType, ReduceOp};

use super::{Engine, Transport};
use crate::plan::Buffers;
use crate::{Call, Collective, algorithms};

pub(super) const WORDS: usize = 5;

/// A call, or the settings with which a rank joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Signature(pub(super) [u64; WORDS]);

/// The first byte of the signature of joining. A collective's is its number.
const JOIN: u8 = u8::MAX;

/// A place in a registered buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct WindowPlace {
    /// Windows count from 1.
    pub(super) window: u32,
    pub(super) offset_bytes: u64,
}

/// The part of a call that decides its plan.
#[derive(Clone, Copy, Debug)]
pub(super) struct CallFacts {
    pub(super) call: Call,
    pub(super) dtype: DataType,
    /// Elements in a block, or in the largest of a V form.
    pub(super) count: u64,
    /// A digest of a V form's counts.
    pub(super) counts: Option<u64>,
    pub(super) buffers: Buffers,
    /// Where registered buffers start. In place, both give the start of the larger.
    pub(super) places: [WindowPlace; 2],
}

/// The settings that decide plans and links.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) ranks: u32,
    pub(super) topology: u64,
    pub(super) algorithm: Option<&'static str>,
    /// A digest of all that limits the choice of plans.
    pub(super) selection: u64,
    pub(super) transport: Transport,
    pub(super) can_map: bool,
    pub(super) engine: Engine,
    /// Whether kernels are on offer.
    pub(super) has_ccu: bool,
    pub(super) staging_bytes: u64,
    pub(super) costs: Costs,
}

fn pack(bytes: [u8; 4], high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(u32::from_le_bytes(bytes))
}

impl CallFacts {
    /// A call on buffers that are not registered.
    pub(super) fn plain(call: Call, dtype: DataType, count: u64) -> Self {
        Self {
            call,
            dtype,
            count,
            counts: None,
            buffers: Buffers::Plain,
            places: Default::default(),
        }
    }

    pub(super) fn signature(&self) -> Signature {
        let Call {
            collective,
            op,
            root,
        } = self.call;
        let buffers = match self.buffers {
            Buffers::Plain => 0,
            Buffers::Registered { in_place } => 1 + u8::from(in_place),
        };
        let [send, recv] = self.places;
        Signature([
            pack(
                [collective as u8, self.dtype as u8, op as u8, buffers],
                root as u32,
            ),
            self.count,
            pack(send.window.to_le_bytes(), recv.window),
            // The buffers of a V form count as plain.
            self.counts.unwrap_or(send.offset_bytes),
            recv.offset_bytes,
        ])
    }
}

impl Terms {
    pub(super) fn signature(&self) -> Signature {
        let algorithm = algorithms::spellings().position(|name| Some(name) == self.algorithm);
        let algorithm = algorithm.map_or(0, |index| index as u8 + 1);
        let Costs {
            task_ns,
            bytes_per_ns,
            shared_cores,
            ..
        } = self.costs;
        let choices = self.transport as u8 | (self.engine as u8) << 4;
        let abilities = u8::from(self.can_map) | u8::from(self.has_ccu) << 4;
        Signature([
            pack([JOIN, algorithm, choices, abilities], self.ranks),
            self.topology,
            self.staging_bytes,
            pack(
                (task_ns as f32).to_le_bytes(),
                (bytes_per_ns as f32).to_bits(),
            ),
            self.selection << 16 | u64::from(shared_cores.unwrap_or(0) as u16),
        ])
    }
}

impl Signature {
    /// For a collective whose counts are compared pair by pair.
    pub(super) fn without_counts(collective: Collective, dtype: DataType) -> Self {
        let mut words = [0; WORDS];
        words[0] = pack([collective as u8, dtype as u8, 0, 0], 0);
        Self(words)
    }

    /// How messages name call `number`.
    pub(super) fn title(&self, number: u64) -> String {
        match Collective::ALL.get(usize::from(self.0[0] as u8)) {
            Some(collective) => format!("{collective} #{number}"),
            None => "joining".into(),
        }
    }

    /// Each field in words. Two signatures differ exactly if some field does.
    pub(super) fn fields(&self) -> Vec<(&'static str, String)> {
        fn named<T>(all: impl IntoIterator<Item = T>, index: u8) -> String
        where
            T: ToString,
        {
            let name = all.into_iter().nth(index.into());
            name.map_or_else(|| format!("number {index}"), |name| name.to_string())
        }
        let [head, second, third, fourth, fifth] = self.0;
        let ([kind, a, b, c, ..], high) = (head.to_le_bytes(), head >> 32);
        if kind == JOIN {
            return vec![
                ("the call", "none yet".into()),
                ("the number of ranks", high.to_string()),
                ("the topology's digest", format!("{second:#018x}")),
                (
                    "the algorithm",
                    named(["auto"].into_iter().chain(algorithms::spellings()), a),
                ),
                ("the transport", named(Transport::ALL, b & 0xf)),
                ("the engine", named(Engine::ALL, b >> 4)),
                (
                    "the mapped path",
                    named(["unavailable", "available"], c & 0xf),
                ),
                ("the staging area", format!("{third} bytes")),
                (
                    "the backend's cost model",
                    format!("{fourth:#018x} on {} cores", fifth as u16),
                ),
                (
                    "the digest of the algorithm, shape, segments and plans",
                    format!("{:#014x}", fifth >> 16),
                ),
                ("the CCU", named(["unavailable", "available"], c >> 4)),
            ];
        }
        let place = |window: u32, offset| format!("window {window} at byte {offset}");
        let collective = Collective::ALL.get(usize::from(kind));
        let (count, send) = match collective.is_some_and(|&one| one != one.uniform()) {
            true => (
                "the largest count",
                ("the counts' digest", format!("{fourth:#018x}")),
            ),
            false => (
                "the count",
                ("the send buffer", place(third as u32, fourth)),
            ),
        };
        vec![
            ("the call", named(Collective::ALL, kind)),
            ("the type", named(DataType::ALL, a)),
            (count, second.to_string()),
            ("the operator", named(ReduceOp::ALL, b)),
            ("the root", high.to_string()),
            (
                "the kind of buffers",
                named(["plain", "registered, apart", "registered, in place"], c),
            ),
            send,
            ("the receive buffer", place((third >> 32) as u32, fifth)),
        ]
    }
}
