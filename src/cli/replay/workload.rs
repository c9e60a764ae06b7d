//! SimAI's workload files.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jumar::Collective;
use jumar::topology::{MAX_RANKS, quote, read_text};

use super::groups::GroupKind;

const MAX_FILE_MIB: u64 = 16;
const MAX_LAYERS: u64 = 1 << 16;
/// Enough for two lists of all layers.
const MAX_HEADER_WORDS: usize = 1 << 18;
const MAX_NAME_BYTES: usize = 256;
const MAX_BYTES: u64 = 1 << 40;
/// An hour.
const MAX_NS: u64 = 3_600_000_000_000;

/// Who communicates, and in which order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Transformer,
    /// Also repeats forward work from checkpoints.
    RecomputingTransformer,
    Data,
    Micro,
}

#[derive(Debug)]
pub struct Workload {
    pub header: Header,
    pub layers: Vec<Layer>,
}

/// The first line.
#[derive(Debug)]
pub struct Header {
    pub policy: Policy,
    pub tp: usize,
    pub ep: usize,
    pub pp: usize,
    pub world: Option<usize>,
    /// Layer numbers, rising.
    pub checkpoints: Vec<usize>,
    /// The layers that repeat forward work, rising.
    pub initiators: Vec<usize>,
}

#[derive(Debug)]
pub struct Layer {
    pub name: String,
    pub line: usize,
    pub forward: Phase,
    pub input_gradient: Phase,
    pub weight_gradient: Phase,
    /// The delay after each of its collectives.
    pub update: Duration,
}

/// Compute, and then perhaps a collective.
#[derive(Clone, Copy, Debug)]
pub struct Phase {
    pub compute: Duration,
    pub exchange: Option<Exchange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Exchange {
    pub collective: Collective,
    pub group: GroupKind,
    /// A rank's larger buffer.
    pub bytes: u64,
}

impl Policy {
    const ALL: [Self; 4] = [
        Self::Transformer,
        Self::RecomputingTransformer,
        Self::Data,
        Self::Micro,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Transformer => "HYBRID_TRANSFORMER",
            Self::RecomputingTransformer => "HYBRID_TRANSFORMER_FWD_IN_BCKWD",
            Self::Data => "DATA",
            Self::Micro => "MICRO",
        }
    }

    pub fn is_transformer(self) -> bool {
        matches!(self, Self::Transformer | Self::RecomputingTransformer)
    }
}

impl Workload {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path, MAX_FILE_MIB)?)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let text = text.replace("\r\n", "\n");
        let lines = (1..).zip(text.split(['\n', '\r']));
        if let Some((line, _)) = lines.clone().find(|(_, text)| text.contains('\0')) {
            bail!("line {line}: not text in UTF-8, or in UTF-16 with a byte-order mark");
        }
        let mut lines = lines.skip_while(|(_, text)| text.trim().is_empty());
        let (first, header) = lines.next().context("the file is empty")?;
        let at_first = || format!("line {first}");
        let header = Header::parse(header).with_context(at_first)?;
        let words = lines.flat_map(|(line, text)| text.split_whitespace().map(move |w| (line, w)));
        let mut words = Words { words, line: first };
        let layers = (words.layers()).with_context(|| format!("line {}", words.line))?;
        header.check_layers(layers.len()).with_context(at_first)?;
        Ok(Self { header, layers })
    }
}

impl Header {
    fn parse(line: &str) -> Result<Self> {
        let words = line.split(|c: char| c.is_whitespace() || c == ':' || c == '=');
        let words = words.filter(|word| !word.is_empty());
        let words: Vec<_> = words.take(MAX_HEADER_WORDS + 1).collect();
        ensure!(
            words.len() <= MAX_HEADER_WORDS,
            "there are more than the limit of {MAX_HEADER_WORDS} words"
        );
        let name = words.first().copied().unwrap_or(line);
        let policy = Policy::ALL
            .into_iter()
            .find(|policy| policy.name().eq_ignore_ascii_case(name));
        let policy = policy.ok_or_else(|| {
            let (name, known) = (quote(name), Policy::ALL.map(Policy::name).join(", "));
            anyhow!("the policy {name} is not supported; these are: {known}")
        })?;
        // Words that are no key are ignored, as SimAI does.
        let after = |key: &str| {
            let mut places = (0..words.len()).filter(|&at| words[at].eq_ignore_ascii_case(key));
            let found = places.next().map(|at| &words[at + 1..]);
            ensure!(places.next().is_none(), "{key} is given twice");
            Ok(found)
        };
        let size = |key| {
            let read = |rest: &[&str]| number(rest.first().copied(), key, 1..=MAX_RANKS as u64);
            Result::<_>::Ok(after(key)?.map(read).transpose()?.map(|n| n as usize))
        };
        let list = |key| after(key)?.map_or(Ok(Vec::new()), |rest| layer_list(key, rest));
        let tp = size("model_parallel_NPU_group")?.filter(|_| policy.is_transformer());
        let recomputes = policy == Policy::RecomputingTransformer;
        Ok(Self {
            policy,
            tp: tp.unwrap_or(1),
            ep: size("ep")?.unwrap_or(1),
            pp: size("pp")?.unwrap_or(1),
            world: size("all_gpus")?,
            checkpoints: list("checkpoints")?,
            initiators: Some(list("checkpoint_initiates")?)
                .filter(|_| recomputes)
                .unwrap_or_default(),
        })
    }

    fn check_layers(&self, layers: usize) -> Result<()> {
        for (key, list) in [
            ("checkpoints", &self.checkpoints),
            ("checkpoint_initiates", &self.initiators),
        ] {
            if let Some(layer) = list.last().filter(|&&layer| layer >= layers) {
                bail!("{key} names layer {layer}, but the last is {}", layers - 1);
            }
        }
        match self.initiators.first() {
            Some(layer) if self.checkpoints.first().is_none_or(|first| first > layer) => {
                bail!("checkpoint_initiates names layer {layer}, which has no checkpoint before it")
            }
            _ => Ok(()),
        }
    }
}

/// A count, and then that many layer numbers.
fn layer_list(key: &str, words: &[&str]) -> Result<Vec<usize>> {
    let word = |at: usize| words.get(at).copied();
    let count = number(word(0), &format!("the count of {key}"), 0..=MAX_LAYERS)? as usize;
    let layer = |at| {
        let what = format!("layer number {at} of {count} in {key}");
        number(word(at), &what, 0..=MAX_LAYERS).map(|layer| layer as usize)
    };
    let mut layers = (1..=count).map(layer).collect::<Result<Vec<_>>>()?;
    ensure!(
        word(count + 1).is_none_or(|next| whole(next).is_none()),
        "{key} lists more layers than its count of {count}"
    );
    layers.sort_unstable();
    Ok(layers)
}

/// Scripts and spreadsheets also write `7.0` and `7e3`. Every limit here is exact as a float.
fn whole(word: &str) -> Option<i64> {
    let number: f64 = word.parse().ok()?;
    (number.fract() == 0.0).then_some(number as i64)
}

fn number(word: Option<&str>, what: &str, range: RangeInclusive<u64>) -> Result<u64> {
    let word = word.with_context(|| format!("{what} is missing"))?;
    let value = whole(word).and_then(|value| u64::try_from(value).ok());
    let value = value.filter(|value| range.contains(value));
    value.with_context(|| {
        let (least, most, word) = (range.start(), range.end(), quote(word));
        format!("{what} is {word}; expected a whole number from {least} to {most}")
    })
}

/// All that follows the first line.
struct Words<I> {
    words: I,
    /// That of the last word taken.
    line: usize,
}

impl<'a, I: Iterator<Item = (usize, &'a str)>> Words<I> {
    fn next(&mut self) -> Option<&'a str> {
        let (line, word) = self.words.next()?;
        self.line = line;
        Some(word)
    }

    fn layers(&mut self) -> Result<Vec<Layer>> {
        let count = number(self.next(), "the number of layers", 1..=MAX_LAYERS)?;
        let layer = |index| {
            let ended = || format!("the file ends after {index} of its {count} layers");
            let name = self.next().with_context(ended)?;
            (self.layer(name)).with_context(|| format!("layer {}", quote(name)))
        };
        let layers = (0..count).map(layer).collect::<Result<_>>()?;
        match self.next().map(quote) {
            Some(word) => bail!("{word} follows the last of the {count} declared layers"),
            None => Ok(layers),
        }
    }

    fn layer(&mut self, name: &str) -> Result<Layer> {
        let line = self.line;
        ensure!(
            name.len() <= MAX_NAME_BYTES,
            "the name is longer than the limit of {MAX_NAME_BYTES} bytes"
        );
        let reserved = self
            .next()
            .context("the 11 fields after the name are missing")?;
        ensure!(
            whole(reserved).is_some(),
            "the field after the name is {}; expected -1",
            quote(reserved)
        );
        Ok(Layer {
            name: name.into(),
            line,
            forward: self.phase("forward", GroupKind::Tp)?,
            input_gradient: self.phase("input gradient", GroupKind::Tp)?,
            weight_gradient: self.phase("weight gradient", GroupKind::Dp)?,
            update: self.time("update")?,
        })
    }

    fn time(&mut self, of: &str) -> Result<Duration> {
        number(self.next(), &format!("the {of} time"), 0..=MAX_NS).map(Duration::from_nanos)
    }

    fn phase(&mut self, name: &str, usual: GroupKind) -> Result<Phase> {
        let compute = self.time(name)?;
        let missing = || format!("the {name} operation is missing");
        let word = self.next().with_context(missing)?;
        let upper = word.to_ascii_uppercase();
        let (stem, group) = match (upper.strip_suffix("_DP_EP"), upper.strip_suffix("_EP")) {
            (Some(stem), _) => (stem, GroupKind::DpEp),
            (_, Some(stem)) => (stem, GroupKind::Ep),
            _ => (&*upper, usual),
        };
        let collective = match (stem, &*upper) {
            (_, "NONE") => None,
            (_, "BROADCAST") => Some(Collective::Broadcast),
            ("ALLREDUCE", _) => Some(Collective::AllReduce),
            ("ALLGATHER", _) => Some(Collective::AllGather),
            ("REDUCESCATTER", _) => Some(Collective::ReduceScatter),
            ("ALLTOALL", _) => Some(Collective::AllToAll),
            _ => bail!(
                "the {name} operation is {}; expected NONE, BROADCAST, or ALLREDUCE, ALLGATHER, \
                 REDUCESCATTER or ALLTOALL, which may end in _EP or _DP_EP",
                quote(word)
            ),
        };
        let bytes = number(self.next(), &format!("the {name} size"), 0..=MAX_BYTES)?;
        let exchange = collective.map(|collective| Exchange {
            collective,
            group,
            bytes,
        });
        Ok(Phase { compute, exchange })
    }
}
