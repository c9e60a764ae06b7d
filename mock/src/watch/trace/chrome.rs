//! Marks as a trace in Chrome's JSON format. No text in it comes from a user.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;

use super::Mark;
use crate::map::{MAX_MARKS, Map};
use crate::watch::{Entry, Place};

const FORMAT_VERSION: u32 = 1;
/// Streams have the tracks below it.
const FIRST_DIE_TRACK: u32 = 100_000;

/// What a trace holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceSummary {
    /// Entries of submission queues.
    pub tasks: usize,
    /// Arrows from a record to its wait.
    pub arrows: usize,
    /// Whether the run went on beyond the limit, which is about 700,000 tasks.
    pub is_cut_off: bool,
}

struct Slice {
    queue: Place,
    entry: Entry,
    task: u64,
    start_ns: u64,
    /// With whether it failed.
    end: Option<(u64, bool)>,
    sent_bytes: u64,
    /// A die, and its mission.
    mission: Option<(u8, u8)>,
}

/// A slice, and a time.
type Point = (usize, u64);

#[derive(Default)]
struct Trace {
    slices: Vec<Slice>,
    arrows: Vec<[Point; 2]>,
    /// A queue's latest slice, or the one that last rang a send queue.
    latest: HashMap<Place, usize>,
    records: HashMap<(u64, u32), Vec<Point>>,
    last_ns: u64,
}

/// Nanoseconds, shown as microseconds.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl Slice {
    fn die_track(&self) -> Option<u32> {
        let (die, mission) = self.mission?;
        Some(FIRST_DIE_TRACK + 100 * u32::from(die) + u32::from(mission))
    }
}

impl Trace {
    fn add(&mut self, time_ns: u64, place: Place, mark: Mark) {
        self.last_ns = self.last_ns.max(time_ns);
        let latest = self.latest.get(&place).copied();
        match (mark, latest) {
            (Mark::Begin(entry), _) => self.begin(time_ns, place, entry, latest),
            (_, None) => {}
            (Mark::End(has_failed), Some(own)) => {
                self.slices[own].end.get_or_insert((time_ns, has_failed));
            }
            (Mark::Sent(bytes), Some(own)) => self.slices[own].sent_bytes += bytes,
            (Mark::Launched(die, nth), Some(own)) => self.slices[own].mission = Some((die, nth)),
            (Mark::Rang(sender), Some(own)) => _ = self.latest.insert(sender, own),
            (Mark::Set(flag), Some(own)) => {
                for (key, _) in flag.each() {
                    self.records.entry(key).or_default().push((own, time_ns));
                }
            }
            (Mark::Passed(flag), Some(own)) => {
                let records = flag.each().filter_map(|(key, _)| self.records.remove(&key));
                let arrows = records.flatten().map(|record| [record, (own, time_ns)]);
                self.arrows.extend(arrows);
            }
        }
    }

    fn begin(&mut self, start_ns: u64, queue: Place, entry: Entry, before: Option<usize>) {
        let mut last_task = 0;
        if let Some(before) = before.map(|index| &mut self.slices[index]) {
            if before.end.is_none() && before.entry == entry {
                return;
            }
            before.end.get_or_insert((start_ns, true));
            // A new stream may have taken the queue's id.
            if (entry.index, entry.task_id) != (0, 0) {
                last_task = before.task;
            }
        }
        self.latest.insert(queue, self.slices.len());
        self.slices.push(Slice {
            queue,
            entry,
            task: entry.task_after(last_task),
            start_ns,
            end: None,
            sent_bytes: 0,
            mission: None,
        });
    }

    fn end_ns(&self, slice: &Slice) -> u64 {
        let end_ns = slice.end.map_or(self.last_ns, |(end_ns, _)| end_ns);
        end_ns.max(slice.start_ns)
    }

    /// Each event starts with a comma.
    fn write_names(&self, out: &mut impl Write) -> io::Result<()> {
        let mut tracks = BTreeSet::new();
        for slice @ Slice { queue, mission, .. } in &self.slices {
            tracks.insert((queue.device(), queue.id(), None));
            tracks.extend(slice.die_track().map(|tid| (queue.device(), tid, *mission)));
        }
        let mut named = None;
        for (pid, tid, mission) in tracks {
            let mut tell = |what: &str, args: fmt::Arguments<'_>| {
                let event = format_args!(r#""ph":"M","pid":{pid},"tid":{tid},"name":"{what}""#);
                write!(out, ",\n{{{event},\"args\":{{{args}}}}}")
            };
            if named.replace(pid) != Some(pid) {
                tell("process_name", format_args!(r#""name":"rank {pid}""#))?;
                tell("process_sort_index", format_args!(r#""sort_index":{pid}"#))?;
            }
            let name = match mission {
                Some((die, mission)) => format!("die {die}, mission {mission}"),
                None => format!("stream {tid}"),
            };
            tell("thread_name", format_args!(r#""name":"{name}""#))?;
        }
        Ok(())
    }

    fn write_slices(&self, out: &mut impl Write, zero_ns: u64) -> io::Result<()> {
        for slice in &self.slices {
            let ((name, detail), pid) = (slice.entry.names(), slice.queue.device());
            let ts = Micros(slice.start_ns - zero_ns);
            let dur = Micros(self.end_ns(slice) - slice.start_ns);
            for tid in [slice.queue.id()].into_iter().chain(slice.die_track()) {
                let event = format_args!(r#""ph":"X","pid":{pid},"tid":{tid},"name":"{name}""#);
                let rest = format_args!(r#""ts":{ts},"dur":{dur},"args":{{"task":{}"#, slice.task);
                write!(out, ",\n{{{event},{rest}")?;
                if let Some(detail) = detail {
                    write!(out, r#","{detail}":{}"#, slice.entry.detail)?;
                }
                if slice.sent_bytes > 0 {
                    write!(out, r#","bytes":{}"#, slice.sent_bytes)?;
                }
                out.write_all(match slice.end {
                    None => br#","outcome":"unfinished"}}"#,
                    Some((_, true)) => br#","outcome":"failed"}}"#,
                    Some((_, false)) => b"}}",
                })?;
            }
        }
        Ok(())
    }

    fn write_arrows(&self, out: &mut impl Write, zero_ns: u64) -> io::Result<()> {
        for (id, ends) in (1..).zip(&self.arrows) {
            for (phase, &(index, time_ns)) in ["s", "f"].into_iter().zip(ends) {
                let slice = &self.slices[index];
                let (pid, tid) = (slice.queue.device(), slice.queue.id());
                let tid = slice.die_track().unwrap_or(tid);
                // A viewer ties an end to the slice that holds its time, which must not be the next.
                let last_ns = self.end_ns(slice).saturating_sub(1);
                let ts = Micros(time_ns.min(last_ns).max(slice.start_ns) - zero_ns);
                let event = format_args!(r#""ph":"{phase}","pid":{pid},"tid":{tid},"ts":{ts}"#);
                let rest = format_args!(r#""name":"notify","cat":"notify","id":{id},"bp":"e""#);
                write!(out, ",\n{{{event},{rest}}}")?;
            }
        }
        Ok(())
    }
}

impl Map {
    pub(crate) fn write_trace(&self, out: &mut dyn Write) -> io::Result<TraceSummary> {
        let mut trace = Trace::default();
        (self.marks()).for_each(|(time_ns, place, mark)| trace.add(time_ns, place, mark));
        let is_cut_off = self.watch().marked.load(Relaxed) > MAX_MARKS as u64;
        let first_ns = trace.slices.iter().map(|slice| slice.start_ns).min();
        let (clock, zero_ns) = match self.mode.is_sim() {
            true => ("modelled", 0),
            false => ("wall", first_ns.unwrap_or(0)),
        };
        let (mut out, chip) = (BufWriter::new(out), self.chip);
        write!(
            out,
            r#"{{"otherData":{{"format_version":{FORMAT_VERSION},"chip":"{chip}","clock":"{clock}","cut_off":{is_cut_off}}},"displayTimeUnit":"ns","traceEvents":[
{{"ph":"M","pid":0,"tid":0,"name":"process_labels","args":{{"labels":"{clock} time"}}}}"#
        )?;
        trace.write_names(&mut out)?;
        trace.write_slices(&mut out, zero_ns)?;
        trace.write_arrows(&mut out, zero_ns)?;
        out.write_all(b"\n]}\n")?;
        out.flush()?;
        Ok(TraceSummary {
            tasks: trace.slices.len(),
            arrows: trace.arrows.len(),
            is_cut_off,
        })
    }
}
