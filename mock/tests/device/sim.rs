//! Modelled time, on links whose figures make the sums easy.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jumar_hal::{Chip, Costs, DataType, ErrorKind, Result, Span};
use jumar_mock::{Fabric, Machine, MachineConfig, Mode, Seat, Wire};
use jumar_tables::stars::Op;

use crate::{LONG, eventually};

const TASK_NS: u64 = 2000;
const LATENCY_NS: u64 = 300;

/// Each device has one port into a switch, of a byte a nanosecond each way.
#[derive(Debug)]
struct Star;

impl Fabric for Star {
    fn wire(&self, from: u32, to: u32, _reduces: bool) -> Wire {
        match from == to {
            true => Wire::new([u64::from(from) + 200; 2], 1.0, 0.0),
            false => Wire::new([from.into(), u64::from(to) + 100], 1.0, LATENCY_NS as f64),
        }
    }
}

fn star(mode: Mode, memory_bytes: Option<u64>) -> Result<Machine> {
    let seats = (0..5).map(|id| Seat::new(0, 0, id)).collect();
    let mut config = MachineConfig::new(Chip::Ascend950, seats);
    (config.mode, config.memory_bytes) = (mode, memory_bytes);
    // Some of these tests race on purpose.
    config.finds_races = false;
    config.fabric = Some(Arc::new(Star));
    Machine::with_config(config)
}

/// Starts each (issuer, from, to, bytes) on a stream of its own, and gives when they ended.
/// They are listed in that order.
fn ends_ns(machine: &Machine, copies: &[(usize, usize, usize, u32)]) -> Result<Vec<u64>> {
    let mut streams = Vec::new();
    for &(issuer, from, to, len) in copies {
        let (npu, raw) = (machine.npu(issuer)?, machine.raw(issuer)?);
        let reach = |owner| -> Result<u64> {
            let span: Span = machine.raw(owner)?.allocate(len.into())?;
            match owner == issuer {
                true => Ok(span.addr.0),
                false => raw.map_memory(owner, span).map(|addr| addr.0),
            }
        };
        let (src, dst, reduce) = (reach(from)?, reach(to)?, None);
        let stream = npu.device().create_stream()?;
        // SAFETY: nothing else has these allocations, and they are never freed.
        unsafe {
            raw.submit_entry(
                stream,
                Op::Sdma {
                    src,
                    dst,
                    len,
                    reduce,
                },
            )
        }?;
        streams.push((npu, stream));
    }
    let end = |(npu, stream): &(jumar_hal::Npu, _)| {
        assert!(npu.device().wait_any(&[(*stream, 1)], LONG)?.is_some());
        Ok(machine.now().unwrap().as_nanos() as u64)
    };
    streams.iter().map(end).collect()
}

#[test]
fn flows_share_a_port_equally_and_only_in_their_own_direction() -> Result<()> {
    let write = |from, to, len| (from, from, to, len);
    let cases: [(&[_], &[u64]); 6] = [
        (&[write(0, 1, 5000)], &[5000]),
        (&[write(0, 1, 5000), write(1, 0, 5000)], &[5000, 5000]),
        (&[1, 2, 3].map(|to| write(0, to, 5000)), &[15000; 3]),
        (&[1, 2, 3, 4].map(|from| write(from, 0, 5000)), &[20000; 4]),
        // The longer has the port to itself once the shorter has gone.
        (&[write(0, 1, 1000), write(0, 2, 5000)], &[2000, 6000]),
        // A read pays the latency twice.
        (&[(0, 1, 0, 5000)], &[5000 + LATENCY_NS]),
    ];
    for (copies, on_wire_ns) in cases {
        let expected: Vec<_> = on_wire_ns
            .iter()
            .map(|ns| TASK_NS + ns + LATENCY_NS)
            .collect();
        let machine = star(Mode::sim(0), None)?;
        assert_eq!(ends_ns(&machine, copies)?, expected, "{copies:?}");
    }
    Ok(())
}

#[test]
fn a_seed_always_gives_the_same_schedule() -> Result<()> {
    let copies = [(0, 0, 1, 4000), (2, 2, 1, 900), (1, 0, 1, 70)];
    let run = |seed| -> Result<_> {
        let machine = star(Mode::sim(seed), None)?;
        Ok((ends_ns(&machine, &copies)?, machine.schedule().unwrap()))
    };
    // Users note seeds down, so a change here must be meant.
    assert_eq!(run(7)?, (vec![11637; 3], 9132423824727812608));
    assert_ne!(run(8)?.1, run(7)?.1);
    Ok(())
}

#[test]
fn seeds_reorder_streams_unless_a_notify_orders_them() -> Result<()> {
    for (is_ordered, expected) in [(false, vec![1, 2]), (true, vec![2])] {
        let mut lasts = BTreeSet::new();
        for seed in 0..24 {
            let machine = star(Mode::sim(seed), None)?;
            let (npu, raw) = (machine.npu(0)?, machine.raw(0)?);
            let (target, notify) = (npu.upload(&[0u8])?, npu.notify()?);
            let id = raw.notify_number(notify.id())?;
            let sources = [npu.upload(&[1u8])?, npu.upload(&[2u8])?];
            let [first, second] = sources.each_ref().map(|source| Op::Sdma {
                src: source.all().span().addr.0,
                dst: target.all().span().addr.0,
                len: 1,
                reduce: None,
            });
            let (clear, timeout_s) = (true, 60);
            let wait = Op::NotifyWait {
                id,
                clear,
                timeout_s,
            };
            let programs = match is_ordered {
                true => [vec![first, Op::NotifyRecord { id }], vec![wait, second]],
                false => [vec![first], vec![second]],
            };
            for program in programs {
                let stream = npu.device().create_stream()?;
                for op in program {
                    // SAFETY: a simulation runs one engine at a time, so their writes cannot tear.
                    unsafe { raw.submit_entry(stream, op) }?;
                }
            }
            assert!(machine.settle(LONG));
            lasts.extend(target.to_vec::<u8>()?);
        }
        assert_eq!(Vec::from_iter(lasts), expected);
    }
    Ok(())
}

#[test]
fn work_goes_on_while_time_is_advanced_and_events_tell_modelled_time() -> Result<()> {
    let machine = star(Mode::sim(0), None)?;
    let npu = machine.npu(0)?;
    assert_eq!(npu.info().costs, Costs::of_chip(Chip::Ascend950));
    let (stream, start, end) = (npu.stream()?, npu.event()?, npu.event()?);
    let (from, to) = (npu.upload(&[7u8; 8000])?, npu.upload(&[0u8; 8000])?);
    stream.timestamp(&start)?;
    stream.copy(&from, &to)?;
    stream.timestamp(&end)?;
    machine.advance(Duration::from_nanos(9999))?;
    assert!(!stream.is_idle()?);
    machine.advance(Duration::from_nanos(5001))?;
    assert!(stream.is_idle()?);
    let elapsed = npu.device().elapsed(start.id(), end.id())?;
    assert_eq!(elapsed, Duration::from_nanos(TASK_NS + 8000));
    assert_eq!(machine.now(), Some(Duration::from_micros(15)));
    assert_eq!(to.to_vec::<u8>()?, [7; 8000]);

    let too_far = machine.advance(Duration::MAX).unwrap_err();
    assert_eq!(too_far.kind(), ErrorKind::InvalidArgument);
    let fast = Machine::new(Chip::Ascend950, 1)?;
    let refusal = fast.advance(Duration::ZERO).unwrap_err();
    assert_eq!((fast.now(), refusal.kind()), (None, ErrorKind::Unsupported));
    Ok(())
}

#[test]
fn neither_a_full_ring_nor_a_host_function_costs_modelled_time() -> Result<()> {
    let machine = star(Mode::sim(0), None)?;
    let npu = machine.npu(0)?;
    let (busy, held, notify) = (npu.stream()?, npu.stream()?, npu.notify()?);
    let (stream, start, end) = (npu.stream()?, npu.event()?, npu.event()?);
    held.timestamp(&start)?;
    held.run_on_host(|| std::thread::sleep(Duration::from_millis(30)))?;
    held.timestamp(&end)?;
    for _ in 0..5000 {
        busy.record(&notify)?;
    }
    // It would let the clock run on, were the others left behind.
    let [from, to] = [(); 2].map(|()| npu.allocate(DataType::U8, 9_000_000));
    stream.copy(&from?, &to?)?;
    stream.synchronize()?;
    busy.synchronize()?;
    assert_eq!(machine.now(), Some(Duration::from_nanos(5000 * TASK_NS)));
    let elapsed = npu.device().elapsed(start.id(), end.id())?;
    assert_eq!(elapsed, Duration::from_nanos(TASK_NS));
    Ok(())
}

#[test]
fn a_wait_that_nothing_ends_times_out_and_a_stream_runs_unattended() -> Result<()> {
    let machine = star(Mode::sim(3), None)?;
    let npu = machine.npu(0)?;
    let (stream, notify) = (npu.stream()?, npu.notify()?);
    stream.record(&notify)?;
    eventually(|| stream.is_idle().unwrap());
    stream.wait(&notify, Duration::from_secs(1))?;
    stream.wait(&notify, Duration::from_secs(1))?;
    let error = stream.synchronize_timeout(LONG).unwrap_err();
    assert!(error.to_string().contains("timed out after 1 s"), "{error}");
    Ok(())
}

#[test]
fn timing_only_takes_the_time_of_data_that_would_never_fit() -> Result<()> {
    const BYTES: usize = 50_000_000_000;
    let machine = star(Mode::TIMING_ONLY, Some(8 << 20))?;
    let npu = machine.npu(0)?;
    let [from, to] = [(); 2].map(|()| npu.allocate(DataType::U8, BYTES).unwrap());
    from.slice(BYTES - 100..)?.write(&[9u8; 100])?;
    let stream = npu.stream()?;
    stream.copy(&from, &to)?;
    stream.synchronize()?;
    let tasks = BYTES.div_ceil(jumar_tables::stars::MAX_SDMA_BYTES as usize) as u64;
    let expected = Duration::from_nanos(BYTES as u64 + tasks * TASK_NS);
    assert_eq!(machine.now(), Some(expected));
    for buffer in [from, to] {
        assert_eq!(buffer.slice(BYTES - 100..)?.to_vec::<u8>()?, [0; 100]);
    }
    Ok(())
}

#[test]
fn large_buffers_count_against_the_hosts_memory_once_they_are_touched() -> Result<()> {
    let machine = star(Mode::sim(0), Some(8 << 20))?;
    let npu = machine.npu(0)?;
    let [from, to] = [(); 2].map(|()| npu.allocate(DataType::U8, 200 << 20).unwrap());
    let stream = npu.stream()?;
    stream.copy(from.slice(..1 << 20)?, to.slice(..1 << 20)?)?;
    stream.synchronize()?;
    let error = from.slice(..8 << 20)?.to_vec::<u8>().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}");
    stream.copy(&from, &to)?;
    let error = stream.synchronize().unwrap_err();
    assert!(error.to_string().contains("out of memory"), "{error}");
    Ok(())
}
