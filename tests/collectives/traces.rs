//! Traces, read as a viewer would.

use jumar::testing::{Cluster, Mode, machine_in};
use jumar::topology::Topology;
use jumar::{Chip, Collective, Engine, Result, Transport};
use serde_json::Value;

use crate::case::Case;
use crate::simulated::machines;
use crate::support::config;

fn traced(topology: &Topology, transport: Transport, mode: Mode) -> Result<Vec<u8>> {
    let config = config(|config| (config.transport, config.engine) = (transport, Engine::Stream));
    let cluster = Cluster::on(&machine_in(topology, mode)?, topology, &config)?;
    cluster.machine().start_trace();
    Case::new(Collective::AllReduce, 3000).check(&cluster);
    let mut json = Vec::new();
    assert!(!cluster.machine().write_trace(&mut json).unwrap().is_cut_off);
    Ok(json)
}

fn events(json: &[u8], phase: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_slice(json).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    events.filter(|e| e["ph"] == phase).cloned().collect()
}

fn ns(time: &Value) -> u64 {
    (time.as_f64().unwrap() * 1000.0).round() as u64
}

/// The only slice of its track that holds an arrow's end.
fn slice_at<'a>(slices: &'a [Value], end: &Value) -> &'a Value {
    let mut holders = slices.iter().filter(|slice| {
        let times = ns(&slice["ts"])..ns(&slice["ts"]) + ns(&slice["dur"]);
        (&slice["pid"], &slice["tid"]) == (&end["pid"], &end["tid"])
            && times.contains(&ns(&end["ts"]))
    });
    let first = holders.next().unwrap();
    assert_eq!(holders.next(), None);
    first
}

#[test]
fn every_wait_has_an_arrow_from_its_record_in_both_modes() -> Result<()> {
    for (topology, transport) in machines() {
        for mode in [Mode::Fast, Mode::sim(4)] {
            let json = traced(&topology, transport, mode)?;
            let [slices, starts, ends, names] = ["X", "s", "f", "M"].map(|ph| events(&json, ph));
            let processes = names.iter().filter(|name| name["name"] == "process_name");
            assert_eq!(processes.count(), topology.ranks());
            let waits = slices.iter().filter(|slice| slice["name"] == "wait");
            let count = waits.count();
            assert!(count >= topology.ranks());
            assert_eq!([starts.len(), ends.len()], [count; 2], "{mode:?}");
            for (start, end) in starts.iter().zip(&ends) {
                assert_eq!(start["id"], end["id"]);
                assert!(ns(&start["ts"]) <= ns(&end["ts"]));
                assert_eq!(slice_at(&slices, end)["name"], "wait");
                assert_ne!(slice_at(&slices, start)["name"], "wait");
            }
        }
    }
    Ok(())
}

#[test]
fn a_seed_gives_the_same_bytes() -> Result<()> {
    for (topology, transport) in machines() {
        let [first, again, other] = [7, 7, 8].map(|s| traced(&topology, transport, Mode::sim(s)));
        assert!(first == again && other? != first?);
    }
    Ok(())
}

#[test]
fn slices_have_the_modelled_times_and_a_stuck_wait_is_shown() -> Result<()> {
    let cluster = Cluster::in_mode(Chip::Ascend950, 1, Mode::sim(0))?;
    let (rank, machine) = (&cluster.ranks()[0], cluster.machine());
    let ([from, to], notify) = (
        [(); 2].map(|()| rank.npu.upload(&[0u8; 750_000])),
        rank.npu.notify()?,
    );
    machine.start_trace();
    rank.stream.copy(&from?, &to?)?;
    rank.stream.wait(&notify, crate::support::PATIENCE)?;
    assert!(machine.settle(crate::support::PATIENCE));
    let mut json = Vec::new();
    machine.write_trace(&mut json).unwrap();
    let slices = events(&json, "X");
    // A task takes 2 us, and the local copy moves 750 bytes a nanosecond.
    assert_eq!((ns(&slices[0]["dur"]), ns(&slices[1]["ts"])), (3000, 3000));
    assert_eq!(
        slices[0]["args"],
        serde_json::json!({"task": 0, "bytes": 750_000})
    );
    assert_eq!(slices[1]["args"]["outcome"], "unfinished");
    Ok(())
}
