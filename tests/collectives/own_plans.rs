//! Users' own plans: what is refused, in whose terms, and which calls run them.

use jumar::hal::Costs;
use jumar::plan::Area::{Input, Output, Scratch};
use jumar::plan::{Buffers, Builder, CheckedPlan, LoadError, Property};
use jumar::testing::{Cluster, Mode, machine_for, machine_in};
use jumar::topology::{Preset, RankTable, TopoFile, Topology};
use jumar::{
    Blocks, Chip, Collective, Communicator, Config, ErrorKind, PlanRequest, ReduceOp, Rendezvous,
};
use serde_json::{Value, json};

#[allow(dead_code)]
#[path = "../../examples/own_algorithm.rs"]
pub mod example;

fn machine(ranks: usize) -> Topology {
    Topology::preset(Preset::Ascend950, ranks).unwrap()
}

fn config(plans: &[&CheckedPlan]) -> Config {
    let mut config = Cluster::config();
    config.plans = plans.iter().copied().cloned().collect();
    config
}

fn ring(ranks: u32) -> CheckedPlan {
    example::ring(ranks, ranks - 1).check().unwrap()
}

fn programs(topology: &Topology, algorithm: &str, buffers: Buffers) -> CheckedPlan {
    let mut request = PlanRequest::new(
        Collective::AllReduce,
        1 << 20,
        Costs::of_chip(Chip::Ascend950),
    );
    let mut config = Config::default();
    (request.buffers, config.algorithm) = (buffers, Some(algorithm.into()));
    request.plan(topology, &config).unwrap()
}

fn json_of(plan: &CheckedPlan) -> Vec<u8> {
    let mut json = Vec::new();
    plan.write_json(&mut json).unwrap();
    json
}

/// Checks an all-reduce on plain buffers, and gives the algorithm that ran it.
fn sum_on(cluster: &Cluster, count: i32) -> jumar::Result<String> {
    let ranks = cluster.ranks().len() as i32;
    let sums = cluster.run(|rank| {
        let values: Vec<_> = (0..count).map(|i| 100 * i + rank.id as i32).collect();
        let data = rank.npu.upload(&values)?;
        rank.comm
            .all_reduce(&data, &data, ReduceOp::Sum, &rank.stream)?;
        Ok(data)
    })?;
    let sum = |i| (0..ranks).map(|rank| 100 * i + rank).sum();
    for data in sums {
        assert_eq!(
            data.to_vec::<i32>()?,
            (0..count).map(sum).collect::<Vec<i32>>()
        );
    }
    Ok(cluster.ranks()[0].comm.last_algorithm())
}

#[test]
fn the_example_runs() {
    example::demonstrate().unwrap();
}

#[test]
fn own_steps_run_for_any_count_in_both_modes_and_in_segments() {
    let sim = Mode::sim(3);
    for (mode, segments) in [(Mode::Fast, None), (sim, None), (sim, Some(3))] {
        let (topology, mut config) = (machine(5), config(&[&ring(5)]));
        (config.segments, config.staging_bytes) = (segments, Some(2048));
        let cluster =
            Cluster::on(&machine_in(&topology, mode).unwrap(), &topology, &config).unwrap();
        for count in [1, 3, 1001] {
            assert_eq!(sum_on(&cluster, count).unwrap(), "my-ring");
        }
    }
}

#[test]
fn other_roots_v_forms_and_subgroups_choose_as_usual() {
    let mut gather = Builder::new("own", Collective::AllGather, 2);
    let mut broadcast = Builder::new("own", Collective::Broadcast, 2).root(1);
    for rank in 0..2 {
        (0..2).for_each(|from| gather.copy(rank, Input.at(from, 0), Output.at(rank, from)));
        broadcast.copy(rank, Input.at(1, 0), Output.at(rank, 0));
    }
    let plans = [
        &gather.check().unwrap(),
        &broadcast.check().unwrap(),
        &ring(3),
    ];
    let cluster = Cluster::with_config(&machine(2), &config(&plans)).unwrap();
    assert_ne!(sum_on(&cluster, 4).unwrap(), "my-ring");
    let outcomes = cluster.run(|rank| {
        let (comm, stream) = (&rank.comm, &rank.stream);
        let (one, both) = (
            rank.npu.upload(&[rank.id as i32])?,
            rank.npu.upload(&[9, 9])?,
        );
        let group = comm.subgroup(&[0, 1])?;
        let mut names = Vec::new();
        comm.all_gather(&one, &both, stream)?;
        names.push(comm.last_algorithm());
        comm.all_gather_v(&one, Blocks::new(&both, &[1, 1], &[0, 1]), stream)?;
        names.push(comm.last_algorithm());
        group.all_gather(&one, &both, stream)?;
        names.push(group.last_algorithm());
        for root in [1, 0] {
            let call = jumar::Call::new(Collective::Broadcast, ReduceOp::Sum, root);
            names.push(comm.algorithm_for(call, one.all(), one.all())?);
        }
        Ok((names, both, group))
    });
    for (names, both, _) in outcomes.unwrap() {
        let is_own: Vec<_> = names.iter().map(|name| name == "own").collect();
        assert_eq!(is_own, [true, false, false, true, false]);
        assert_eq!(both.to_vec::<i32>().unwrap(), [0, 1]);
    }
}

#[test]
fn ranks_with_different_plans_are_told() {
    let (topology, rendezvous) = (machine(2), Rendezvous::in_process());
    let mock = machine_for(&topology).unwrap();
    let join = |rank, config: Config| {
        let npu = mock.npu(rank)?;
        let comm = Communicator::join(&npu, &topology, &rendezvous, rank, &config)?;
        let stream = npu.stream()?;
        comm.barrier(&stream)?;
        Ok((comm, stream))
    };
    let first: jumar::Result<_> = join(0, config(&[&ring(2)]));
    let second = join(1, config(&[])).and_then(|(_comm, stream)| stream.synchronize());
    let message = second.unwrap_err().to_string();
    assert!(
        message.contains("segments and plans") && message.contains("rank 1"),
        "{message}"
    );
    drop(first);
}

#[test]
fn programs_run_only_on_their_kind_of_buffers() {
    let topology = machine(4);
    let plain = programs(&topology, "bruck", Buffers::Plain);
    let registered = programs(&topology, "ring", Buffers::Registered { in_place: false });
    let run = |plans| sum_on(&Cluster::with_config(&topology, &config(plans))?, 1001);
    let (both, other, rivals) = ([&registered, &plain], [&registered], [&plain, &ring(4)]);
    assert_eq!(run(&both).unwrap(), "bruck");
    let error = run(&other).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    let why = "is proved for registered buffers that are apart, but this call has plain buffers";
    assert!(error.to_string().contains(why), "{error}");
    assert!(
        run(&rivals)
            .unwrap_err()
            .to_string()
            .contains("serve the same calls of all-reduce")
    );
}

#[test]
fn missing_links_relay_steps_and_refuse_programs() {
    // Rank 3 is cut off from the switch, and so reaches only rank 2.
    let mut table: serde_json::Value =
        serde_json::from_str(include_str!("../data/950-two-servers.json")).unwrap();
    table["rank_list"][3]["level_list"][1]["net_instance_id"] = "elsewhere".into();
    let table = RankTable::parse(table.to_string().as_bytes()).unwrap();
    let wiring = TopoFile::load("tests/data/950-wiring.json").unwrap();
    let sparse = Topology::from_rank_table(&table, Some(&wiring)).unwrap();
    let cluster = Cluster::with_config(&sparse, &config(&[&ring(4)])).unwrap();
    assert_eq!(sum_on(&cluster, 100).unwrap(), "my-ring");
    let mesh = programs(&machine(4), "mesh", Buffers::Plain);
    let error = Cluster::with_config(&sparse, &config(&[&mesh])).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("does not fit this topology: rank 0, step"),
        "{error}"
    );
}

#[test]
fn faults_are_named_by_the_users_step_and_chunk() {
    type Plant = fn(&mut Builder);
    let cases: [(Plant, _, _, &str); 7] = [
        (
            |plan| {
                plan.copy(0, Output.at(0, 1), Output.at(1, 1));
                plan.copy(1, Output.at(1, 1), Scratch.at(1, 0));
            },
            Property::RaceFree,
            Some(Output.at(1, 1)),
            "rank 1, step 4 races with rank 0, step 4 on output chunk 1 of rank 1",
        ),
        (
            |plan| plan.reduce(1, Scratch.at(0, 7), Output.at(1, 0)),
            Property::Initialised,
            Some(Scratch.at(0, 7)),
            "rank 1, step 4 reads scratch chunk 7 of rank 0, which was never written",
        ),
        (
            |plan| plan.reduce(1, Input.at(0, 1), Output.at(1, 1)),
            Property::Correct,
            Some(Output.at(1, 1)),
            "rank 1, step 4 adds what rank 0, step 0 has taken from input chunk 1 of rank 0 already, \
             so output chunk 1 of rank 1 has the input of rank 0 too often",
        ),
        (
            |plan| plan.copy(1, Output.at(0, 0), Output.at(1, 1)),
            Property::Correct,
            Some(Output.at(1, 1)),
            "rank 1, step 4 puts data from elsewhere in a block into output chunk 1 of rank 1",
        ),
        (
            |plan| plan.copy(1, Input.at(1, 0), Scratch.at(1, u32::MAX)),
            Property::WellFormed,
            Some(Scratch.at(1, u32::MAX)),
            "rank 1, step 4: scratch chunk 4294967295 of rank 1 must lie within the 67108864 that there are",
        ),
        (
            |plan| plan.copy(1, Input.at(2, 0), Scratch.at(1, 0)),
            Property::WellFormed,
            None,
            "rank 1, step 4: there is no rank 2: the plan has 2",
        ),
        (
            |plan| plan.signal(1, 0),
            Property::WellFormed,
            None,
            "rank 1, step 4: only a barrier has signals, or moves without chunks",
        ),
    ];
    for (plant, property, chunks, message) in cases {
        // Steps 0 to 2 are a right ring, and step 3 is empty.
        let mut plan = example::ring(2, 1);
        plan.next_step();
        plan.next_step();
        plant(&mut plan);
        let fault = plan.check().unwrap_err();
        assert_eq!(fault.to_string(), message);
        let found = (fault.property(), fault.rank(), fault.step(), fault.chunks());
        assert_eq!(found, (property, Some(1), Some(4), chunks));
    }
}

#[test]
fn a_wrong_sum_is_traced_to_the_step_at_fault() {
    // Ranks 1 to 3 each add what their left neighbour has, and rank 3 hands the sum out.
    let chain = |reduces_of_rank_2| {
        let mut plan = Builder::new("chain", Collective::AllReduce, 4);
        (0..4).for_each(|rank| plan.copy(rank, Input.at(rank, 0), Output.at(rank, 0)));
        for rank in 1..4 {
            plan.next_step();
            for _ in 0..if rank == 2 { reduces_of_rank_2 } else { 1 } {
                plan.reduce(rank, Output.at(rank - 1, 0), Output.at(rank, 0));
            }
        }
        plan.next_step();
        (0..3).for_each(|rank| plan.copy(rank, Output.at(3, 0), Output.at(rank, 0)));
        plan.check().map_err(|fault| fault.to_string())
    };
    assert!(chain(1).is_ok());
    assert_eq!(
        chain(2).unwrap_err(),
        "rank 2, step 2 adds what rank 2, step 2 has taken from output chunk 0 of rank 1 already, \
         so output chunk 0 of rank 0 has the inputs of ranks 0-1 too often"
    );
    assert_eq!(
        chain(0).unwrap_err(),
        "output chunk 0 of rank 0 lacks the inputs of ranks 0-1: input chunk 0 of rank 0 gets no \
         further than output chunk 0 of rank 1, in rank 1, step 1"
    );
}

#[test]
fn a_barrier_must_let_all_meet() {
    let mut plan = Builder::new("meet", Collective::Barrier, 2);
    plan.signal(0, 1);
    let mut three = Builder::new("meet", Collective::Barrier, 3);
    three.signal(0, 1);
    assert_eq!(
        three.check().unwrap_err().to_string(),
        "rank 0 may finish before rank 2 has started"
    );
    plan.signal(1, 0);
    let plan = plan.check().unwrap();
    assert_eq!(CheckedPlan::from_json(json_of(&plan)).unwrap(), plan);
    let cluster = Cluster::with_config(&machine(2), &config(&[&plan])).unwrap();
    cluster.run(|rank| rank.comm.barrier(&rank.stream)).unwrap();
    assert_eq!(cluster.ranks()[1].comm.last_algorithm(), "meet");
}

#[test]
fn a_later_read_does_not_hide_an_earlier_one_from_the_passes() {
    let mut sum = Builder::new("sum", Collective::AllReduce, 2);
    sum.copy(0, Input.at(0, 0), Output.at(0, 0));
    sum.copy(1, Input.at(1, 0), Scratch.at(0, 1));
    sum.next_step();
    sum.copy(0, Output.at(0, 0), Scratch.at(1, 0));
    sum.copy(0, Output.at(0, 0), Scratch.at(0, 0));
    sum.reduce(0, Scratch.at(0, 1), Output.at(0, 0));
    sum.next_step();
    sum.copy(1, Scratch.at(1, 0), Output.at(1, 0));
    sum.reduce(1, Input.at(1, 0), Output.at(1, 0));
    sum.check().unwrap();

    // On lanes, the last write must stay behind a read that waits for a transfer.
    let (mut reduce, at) = (Builder::new("laned", Collective::Reduce, 4), |chunk| {
        Scratch.at(0, chunk)
    });
    (0..4).for_each(|rank| reduce.copy(0, Input.at(rank, 0), at(rank)));
    reduce.reduce(0, at(0), at(1));
    reduce.copy(0, at(0), at(4));
    reduce.reduce(0, at(4), at(0));
    reduce.next_step();
    (2..4).for_each(|chunk| reduce.reduce(0, at(chunk), at(1)));
    reduce.copy(0, at(1), Output.at(0, 0));
    let request = PlanRequest::new(Collective::Reduce, 1 << 20, Costs::of_chip(Chip::Ascend950));
    let laned = request.plan(&machine(4), &config(&[&reduce.check().unwrap()]));
    assert!(
        String::from_utf8(json_of(&laned.unwrap()))
            .unwrap()
            .contains("\"lane\": 1")
    );
}

#[test]
fn many_readers_of_one_buffer_are_within_the_limits() {
    let ranks = 600;
    let mut plan = Builder::new("pull", Collective::AllGather, ranks);
    (0..ranks).for_each(|rank| plan.copy(rank, Input.at(rank, 0), Output.at(0, rank)));
    plan.next_step();
    (1..ranks).for_each(|rank| plan.copy(rank, Output.of(0, 0..ranks), Output.of(rank, 0..ranks)));
    plan.check().unwrap();
}

#[test]
fn a_plan_that_is_wrong_where_only_some_ranks_are_in_place_is_refused() {
    let program = |own: u32| {
        let end = |rank, buffer, chunk| json!({"rank": rank, "buffer": buffer, "chunk": chunk});
        let step = |op, from: &Value, to: &Value| json!({"op": op, "from": from, "to": to});
        let signal = |op, notify| json!({"op": op, "peer": 1 - own, "notify": notify});
        let [input, output] = ["input", "output"].map(|buffer| end(own, buffer, 0));
        json!([
            step("copy", &input, &end(own, "scratch", 0)),
            signal("record", "early-0"),
            signal("wait", "early-0"),
            step("copy", &end(1 - own, "scratch", 0), &output),
            // All in place, this swaps the inputs, and their sum is the same.
            step("copy", &input, &end(own, "scratch", 1)),
            signal("record", "late-0"),
            signal("wait", "late-0"),
            step("copy", &end(own, "scratch", 1), &output),
            step("reduce", &end(1 - own, "scratch", 1), &output),
            signal("record", "late-1"),
            signal("wait", "late-1"),
        ])
    };
    let plan = json!({
        "format_version": 1, "name": "mixed", "collective": "all-reduce", "ranks": 2,
        "buffers": "plain", "scratch_chunks": 2, "programs": [program(0), program(1)],
    });
    let error = CheckedPlan::from_json(plan.to_string())
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("step 4 reads") && error.contains("in place has overwritten"),
        "{error}"
    );
}

#[test]
fn sizes_past_the_limits_are_refused() {
    let gather = |ranks| Builder::new("x", Collective::Gather, ranks);
    let (mut long, mut wide) = (gather(1), gather(1));
    (0..5000).for_each(|_| long.next_step());
    (0..17).for_each(|_| wide.copy(0, Scratch.of(0, 0..u32::MAX), Scratch.of(0, 0..u32::MAX)));
    for (plan, message) in [
        (
            gather(0),
            "ranks: found 0, expected an integer from 1 to 16384",
        ),
        (
            gather(2).root(2),
            "root: found 2, expected an integer from 0 to 1",
        ),
        (
            gather(4).chunks_per_block(u32::MAX),
            "expected an integer from 1 to 16777216",
        ),
        (
            Builder::new("a\"b", Collective::Gather, 1),
            "name: expected 1 to 64",
        ),
        (
            Builder::new("x", Collective::SendRecv, 2),
            "send-recv has no plan",
        ),
        (long, "more than the limit of 4096 steps"),
        (wide, "and the limit is 1073741824"),
    ] {
        let fault = plan.check().unwrap_err().to_string();
        assert!(fault.contains(message), "{fault}");
    }
}

#[test]
fn both_forms_read_back_as_they_were_written() {
    let mut request =
        PlanRequest::new(Collective::Reduce, 1 << 20, Costs::of_chip(Chip::Ascend950));
    let mut config = Config::default();
    (request.root, config.segments) = (3, Some(2));
    let laned = request.plan(&machine(8), &config).unwrap();
    let text = String::from_utf8(json_of(&laned)).unwrap();
    assert!(text.contains("\"lane\": 1") && text.contains("\"segment\": 1"));
    for plan in [ring(3), laned] {
        assert_eq!(CheckedPlan::from_json(json_of(&plan)).unwrap(), plan);
    }
    assert_ne!(ring(3), ring(4));
}

#[test]
fn malformed_files_are_refused_by_line_or_key() {
    let manual = include_str!("../../docs/plans.md");
    let good = manual
        .split("```json\n")
        .nth(1)
        .and_then(|rest| rest.split("```").next())
        .unwrap();
    assert_eq!(
        CheckedPlan::from_json(format!("\u{feff}{good}"))
            .unwrap()
            .name(),
        "via-0"
    );
    let deep = format!("\"steps\": {}", "[".repeat(100_000));
    for (old, new, place, problem) in [
        (
            "\"format_version\": 1",
            "\"format_version\": 2, \"new\": 0",
            "format_version",
            "reads version 1",
        ),
        (
            "\"ranks\": 2",
            "\"ranks\": -2",
            "line 2",
            "expected an integer from 0 to",
        ),
        (
            "\"ranks\": 2",
            "\"ranks\": 2, \"ranks\": 3",
            "line 2",
            "duplicate field `ranks`",
        ),
        (
            "\"ranks\": 2",
            "\"ranks\": 99999",
            "ranks",
            "from 1 to 16384",
        ),
        (
            "\"ranks\": 2",
            "\"ranks\": 2, \"segments\": 2",
            "segments",
            "only a plan with",
        ),
        (
            "\"ranks\": 2",
            "\"ranks\": 2, \"programs\": []",
            "",
            "either",
        ),
        (
            "all-reduce",
            "all-reduce\\u001b",
            "line 2",
            "found \"all-reduce\\u{1b}\"",
        ),
        (
            "\"reduce\"",
            "\"add\"",
            "line 6",
            "found \"add\", expected one of",
        ),
        (
            "\"op\": \"reduce\"",
            "\"op\": \"reduce\", \"lane\": 1",
            "line ",
            "takes no \"lane\"",
        ),
        (
            "\"chunk\"",
            "\"chunks\"",
            "line 5",
            "unknown field `chunks`",
        ),
        ("\"steps\": ", &deep, "line ", ""),
    ] {
        let Err(LoadError::File(error)) = CheckedPlan::from_json(good.replacen(old, new, 1)) else {
            panic!("{new} was not refused as malformed");
        };
        assert!(
            error.place().starts_with(place) && error.to_string().contains(problem),
            "{error}"
        );
    }
}
