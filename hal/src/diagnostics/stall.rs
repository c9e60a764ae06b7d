//! From the waits of a machine that stands still to the cycle or the absent rank.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Write;

use super::{Place, Wait};
use crate::{Error, ErrorKind};

/// With two lines each, the report fits on a screen.
const MAX_PARTIES: usize = 8;
const MAX_RUNS: usize = 6;

/// The ranks that wait in one call, or one stream outside any call.
struct Stuck<'a> {
    waits: Vec<&'a Wait>,
    /// The wait that says most about why.
    sample: &'a Wait,
    /// The ranks of their communicator that they wait for, and the devices of those.
    ranks: BTreeSet<u32>,
    devices: BTreeSet<u32>,
}

struct Graph<'a> {
    stuck: Vec<Stuck<'a>>,
    /// By device, where it is stuck.
    at: HashMap<u32, Vec<usize>>,
    places: &'a [(u32, Place)],
}

/// The error for a machine where nothing can run and nobody will call. `places` has the ranks of
/// each device. `None` if there is no wait, or if some wait's end is already on its way.
pub fn explain_stall(waits: &[Wait], places: &[(u32, Place)]) -> Option<Error> {
    if waits.is_empty() || is_in_passing(waits) {
        return None;
    }
    let graph = Graph::new(waits, places);
    let (headline, path, [rank, peer]) = (graph.lost_record())
        .or_else(|| graph.absentee())
        .unwrap_or_else(|| graph.cycle());
    let mut text = format!("deadlock: {headline}");
    let on_path: HashSet<_> = path.iter().copied().collect();
    let others = (0..graph.stuck.len()).filter(|index| !on_path.contains(index));
    for index in path.into_iter().chain(others).take(MAX_PARTIES) {
        let _ = write!(text, "\n  {}", graph.stuck[index].describe());
    }
    if let Some(more @ 1..) = graph.stuck.len().checked_sub(MAX_PARTIES) {
        let _ = write!(text, "\n  and {more} more waits");
    }
    let error = ErrorKind::Deadlock.because(text);
    let error = (rank.into_iter()).fold(error, |error, rank| error.with_rank(rank as usize));
    Some((peer.into_iter()).fold(error, |error, peer| error.with_peer(peer as usize)))
}

/// Whether a host waits for a rank that is in the same call, whose word must then be under way.
fn is_in_passing(waits: &[Wait]) -> bool {
    let calls = waits.iter().filter_map(|wait| wait.awaited.as_ref());
    let calls: HashSet<_> = calls.map(|it| (it.place, &it.call)).collect();
    let on_host = waits.iter().filter(|wait| wait.queue.is_none());
    on_host.filter_map(|wait| wait.awaited.as_ref()).any(|it| {
        let has_called = |&rank| calls.contains(&(Place { rank, ..it.place }, &it.call));
        it.ranks.iter().any(has_called)
    })
}

/// A headline, the waits to show first, and the rank at fault with the one that it holds up.
type Finding = (String, Vec<usize>, [Option<u32>; 2]);

impl<'a> Graph<'a> {
    fn new(waits: &'a [Wait], places: &'a [(u32, Place)]) -> Self {
        let device_of: HashMap<_, _> = places.iter().map(|&(id, place)| (place, id)).collect();
        let mut calls = BTreeMap::<_, Vec<&Wait>>::new();
        for (index, wait) in waits.iter().enumerate() {
            let call = wait.awaited.as_ref().map(|it| (it.place.group, &it.call));
            calls.entry(call.ok_or(index)).or_default().push(wait);
        }
        let stuck = calls
            .into_values()
            .map(|waits| Stuck::new(waits, &device_of));
        let mut stuck: Vec<_> = stuck.collect();
        stuck.sort_by_key(|it| it.waits.iter().map(|wait| (wait.device, wait.queue)).min());
        let mut at = HashMap::<_, Vec<_>>::new();
        for (index, stuck) in stuck.iter().enumerate() {
            for wait in &stuck.waits {
                at.entry(wait.device).or_default().push(index);
            }
        }
        Self { stuck, at, places }
    }

    /// The rank that `device` has in the communicator of `stuck`.
    fn rank_of(&self, device: u32, stuck: &Stuck<'_>) -> Option<u32> {
        let group = stuck.sample.awaited.as_ref()?.place.group;
        let mut places = self.places.iter();
        let found = places.find(|(id, place)| (*id, place.group) == (device, group));
        found.map(|(_, place)| place.rank)
    }

    fn lost_record(&self) -> Option<Finding> {
        let index = (self.stuck.iter()).position(|it| it.sample.lost_from.is_some())?;
        let stuck = &self.stuck[index];
        let (from, to) = (stuck.sample.lost_from?, stuck.sample.device);
        let ranks = [from, to].map(|device| self.rank_of(device, stuck));
        let headline = match ranks {
            [Some(from), Some(to)] => format!("a notify from rank {from} to rank {to} was lost"),
            _ => format!("a notify from device {from} to device {to} was lost"),
        };
        Some((headline, vec![index], ranks))
    }

    /// Somebody is waited for, and waits for nothing.
    fn absentee(&self) -> Option<Finding> {
        self.stuck.iter().enumerate().find_map(|(index, stuck)| {
            let idle = stuck.devices.iter().copied();
            let idle: BTreeSet<_> = idle.filter(|id| !self.at.contains_key(id)).collect();
            let Some(awaited) = &stuck.sample.awaited else {
                let (device, who) = (stuck.sample.device, named("device", &idle));
                let headline = format!("device {device} waits for {who}, where nothing is queued");
                let is_all = !idle.is_empty() && idle.len() == stuck.devices.len();
                return is_all.then(|| (headline, vec![index], [None; 2]));
            };
            let ranks = idle.iter().filter_map(|&id| self.rank_of(id, stuck));
            let ranks: BTreeSet<_> = ranks.collect();
            let blamed = [Some(*ranks.first()?), Some(awaited.place.rank)];
            let (who, call) = (named("rank", &ranks), stuck.call());
            let have = if ranks.len() == 1 { "has" } else { "have" };
            let headline = format!("{who} {have} nothing queued for {call}");
            Some((headline, vec![index], blamed))
        })
    }

    /// Follows the waits until they come round, or end at one that nobody else can end.
    fn cycle(&self) -> Finding {
        let first = self.stuck.iter().position(|it| it.sample.awaited.is_some());
        let (mut path, mut seen) = (Vec::new(), HashMap::new());
        let mut next = first.or(Some(0));
        while let Some(index) = next.filter(|index| !seen.contains_key(index)) {
            seen.insert(index, path.len());
            path.push(index);
            let holders = self.stuck[index].devices.iter();
            let mut holders = holders.filter_map(|id| self.at.get(id)).flatten().copied();
            next = holders.find(|&holder| holder != index);
        }
        let Some(start) = next.map(|index| seen[&index]) else {
            path.reverse();
            let [last, before] = [0, 1].map(|age| path.get(age).map(|&index| &self.stuck[index]));
            let last = last.unwrap_or(&self.stuck[0]);
            let own = last.sample.awaited.as_ref().map(|it| it.place.rank);
            let rank = own.or_else(|| self.rank_of(last.sample.device, before?));
            let headline = match own {
                Some(_) => format!("the ranks in {} wait for each other", last.call()),
                None => format!("nothing that is queued ends the wait of {}", last.who()),
            };
            return (headline, path, [rank, None]);
        };
        let mut path = path.split_off(start);
        let stuck_at = |at: usize| &self.stuck[path[at % path.len()]];
        // The fewest are taken to be at fault: of those in one call who are missed in another.
        let suspects = |at: usize| {
            let (own, before) = (stuck_at(at).own_devices(), stuck_at(at + path.len() - 1));
            let is_missed = |device: &&u32| self.rank_of(**device, before).is_some();
            let missed = own.iter().filter(is_missed).count().max(1);
            (
                missed,
                own.len(),
                own.intersection(&before.devices).next().copied(),
            )
        };
        let fewest = (0..path.len()).min_by_key(|&at| (suspects(at).0, suspects(at).1));
        let fewest = fewest.unwrap_or(0);
        let culprit = suspects(fewest).2;
        path.rotate_left(fewest);
        // Ranks of several communicators can be told apart only by their devices.
        let group = |&index: &usize| Some(self.stuck[index].sample.awaited.as_ref()?.place.group);
        let is_plain = path.iter().all(|index| group(index) == group(&path[0]))
            || path.iter().all(|&index| self.stuck[index].is_plain());
        let who = |&index: &usize| match is_plain {
            true => self.stuck[index].who(),
            false => named("device", &self.stuck[index].own_devices()),
        };
        let mut round: Vec<_> = path.iter().chain(path.first()).map(who).collect();
        if round.len() > MAX_RUNS {
            let skipped = format!("{} more", round.len() - 5);
            round.splice(3..round.len() - 2, [skipped]);
        }
        let head = &self.stuck[path[0]];
        let rank = culprit.and_then(|device| self.rank_of(device, head));
        let headline = format!("each waits for the next: {}", round.join(" -> "));
        (headline, path, [rank, head.ranks.first().copied()])
    }
}

impl<'a> Stuck<'a> {
    fn new(waits: Vec<&'a Wait>, device_of: &HashMap<Place, u32>) -> Self {
        let calls = || waits.iter().filter_map(|wait| wait.awaited.as_ref());
        let own: HashSet<_> = calls().map(|it| it.place.rank).collect();
        let is_outside = |rank: &u32| !own.contains(rank);
        let ranks = calls().flat_map(|it| &it.ranks).copied();
        let ranks: BTreeSet<_> = ranks.filter(is_outside).collect();
        let worth = |wait: &&Wait| {
            let mut ranks = wait.awaited.iter().flat_map(|it| &it.ranks);
            let is_telling = (wait.lost_from.is_some(), ranks.any(is_outside));
            (is_telling, std::cmp::Reverse(wait.device))
        };
        let sample = waits.iter().copied().max_by_key(worth).unwrap_or(waits[0]);
        let devices = match &sample.awaited {
            None => sample.wakers.iter().copied().collect(),
            Some(it) => (ranks.iter())
                .filter_map(|&rank| device_of.get(&Place { rank, ..it.place }).copied())
                .collect(),
        };
        Self {
            waits,
            sample,
            ranks,
            devices,
        }
    }

    /// Their ranks, or else the device.
    fn own(&self) -> BTreeSet<u32> {
        let id = |wait: &&Wait| (wait.awaited.as_ref()).map_or(wait.device, |it| it.place.rank);
        self.waits.iter().map(id).collect()
    }

    fn own_devices(&self) -> BTreeSet<u32> {
        self.waits.iter().map(|wait| wait.device).collect()
    }

    /// Whether its ranks have the numbers of their devices.
    fn is_plain(&self) -> bool {
        self.own() == self.own_devices() && (self.ranks.is_empty() || self.ranks == self.devices)
    }

    fn who(&self) -> String {
        let noun = self.sample.awaited.as_ref().map_or("device", |_| "rank");
        named(noun, &self.own())
    }

    fn call(&self) -> String {
        let call = self.sample.awaited.as_ref();
        call.map_or(String::new(), |it| {
            format!("{} on {}", it.call, it.communicator)
        })
    }

    fn describe(&self) -> String {
        let Wait {
            device,
            awaited,
            detail,
            wakers,
            ..
        } = self.sample;
        let Some(awaited) = awaited else {
            let wakers = named("device", &wakers.iter().copied().collect());
            let from = if self.devices.is_empty() {
                String::new()
            } else {
                format!(" from {wakers}")
            };
            return format!("device {device}, {detail}{from}");
        };
        let wait = if self.own().len() == 1 {
            "waits"
        } else {
            "wait"
        };
        let (ranks, devices) = (named("rank", &self.ranks), named("device", &self.devices));
        let whom = match self.ranks.is_empty() {
            true => String::new(),
            false if self.is_plain() || self.devices.is_empty() => format!(" for {ranks}"),
            false => format!(" for {ranks} ({devices})"),
        };
        let place = match self.sample.queue {
            Some(_) => detail,
            None => "in the host's backlog",
        };
        let (who, call, rank) = (self.who(), self.call(), awaited.place.rank);
        format!("{who} {wait}{whom} in {call}\n    rank {rank}: device {device}, {place}")
    }
}

/// Such as `rank 3` or `ranks 0-2, 5`. A long list is cut short.
fn named(noun: &str, ids: &BTreeSet<u32>) -> String {
    let ids: Vec<_> = ids.iter().copied().collect();
    let runs: Vec<_> = ids.chunk_by(|a, b| a + 1 == *b).collect();
    let (shown, rest) = runs.split_at(runs.len().min(MAX_RUNS));
    let shown = shown.iter().map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let rest = (!rest.is_empty()).then(|| format!("and {} more", rest.concat().len()));
    let plural = if ids.len() == 1 { "" } else { "s" };
    let list: Vec<_> = shown.chain(rest).collect();
    format!("{noun}{plural} {}", list.join(", "))
}
