//! Subgroups, and the subsets of a topology that they run on.

use jumar::ErrorKind::{Aborted, InvalidArgument, Mismatch};
use jumar::mock::{Machine, Usage};
use jumar::testing::{Cluster, Rank, machine_for};
use jumar::topology::{RankTable, TopoFile, Topology};
use jumar::{Buffer, Chip, Communicator, Rendezvous, Result, Stream, Transfer, Transport};

use crate::child::{Child, part};
use crate::support::{CHIPS, Dice, PATIENCE, assert_error, assert_no_leak, topology};
use crate::{assert_holds, blank, chain, cluster, clusters, over_tcp, small, spread_out};

/// Gathers `value` of every member, and passes it on around their ring. The second comes last.
fn gather(group: &Communicator, value: usize, stream: &Stream) -> Result<Buffer> {
    let (npu, rank, ranks) = (group.npu(), group.rank(), group.ranks());
    let (own, all) = (npu.upload(&[value as i64])?, blank(npu, ranks + 1)?);
    group.all_gather(&own, all.slice(..ranks)?, stream)?;
    let ring = [
        Transfer::send(&own, (rank + 1) % ranks),
        Transfer::recv(all.slice(ranks..)?, (rank + ranks - 1) % ranks),
    ];
    group.batch_send_recv(&ring, stream).map(|()| all)
}

/// What `gather` gives on the member whose value is `own`.
fn due(values: &[usize], own: usize) -> Vec<i64> {
    let rank = values.iter().position(|&value| value == own).unwrap();
    let before = values[(rank + values.len() - 1) % values.len()];
    values
        .iter()
        .chain([&before])
        .map(|&value| value as i64)
        .collect()
}

fn some_of(ranks: usize, dice: &mut Dice) -> Vec<usize> {
    let mut all: Vec<_> = (0..ranks).collect();
    all.sort_by_cached_key(|_| dice.bits());
    all.truncate(1 + dice.below(ranks.min(12)));
    all
}

/// Overlapping groups at once, one of them twice, each with a reversed group within it.
fn check_groups(cluster: &Cluster, dice: &mut Dice) {
    let mut lists: Vec<_> = (0..3)
        .map(|_| some_of(cluster.ranks().len(), dice))
        .collect();
    lists.push(lists[0].clone());
    let calls = |rank: &Rank| {
        let mut results = Vec::new();
        for (index, list) in lists.iter().enumerate() {
            if list.contains(&rank.id) {
                let outer = rank.comm.subgroup(list)?;
                let inner = outer.subgroup(&(0..list.len()).rev().collect::<Vec<_>>())?;
                let value = |id: &usize| 100 * index + id;
                let mut values: Vec<_> = list.iter().map(value).collect();
                for group in [outer, inner] {
                    let got = gather(&group, value(&rank.id), &rank.stream)?;
                    results.push((got, due(&values, value(&rank.id)), group));
                    values.reverse();
                }
            }
        }
        Ok(results)
    };
    for results in [cluster.run(calls), cluster.run_threads(calls)] {
        for (got, due, _) in results.unwrap().iter().flatten() {
            assert_holds(got, due);
        }
    }
}

#[test]
fn random_groups_are_right_on_every_chip_and_leave_nothing() {
    let mut dice = Dice(21);
    let larger = CHIPS.map(|chip| Cluster::with_config(&topology(chip, 20), &small()).unwrap());
    for cluster in clusters().chain(larger) {
        check_groups(&cluster, &mut dice);
        assert_no_leak(cluster);
    }
}

#[test]
fn random_groups_are_right_over_tcp() {
    let mut dice = Dice(22);
    for topology in spread_out() {
        check_groups(&over_tcp(&topology), &mut dice);
    }
}

#[test]
fn processes_make_groups_that_outlive_their_parent() -> Result<()> {
    let topology = topology(Chip::Ascend950, 3);
    let act = |machine: &Machine, rendezvous: Rendezvous, rank: usize| {
        let (npu, list) = (machine.npu(rank)?, [2, 0, 1]);
        let (stream, config) = (npu.stream()?, small());
        let group =
            Communicator::join(&npu, &topology, &rendezvous, rank, &config).and_then(|parent| {
                let got = gather(&parent, rank, &stream)?;
                stream.synchronize_timeout(PATIENCE)?;
                assert_holds(&got, &due(&[0, 1, 2], rank));
                parent.subgroup(&list)
            })?;
        drop(rendezvous);
        let got = gather(&group, rank, &stream)?;
        stream.synchronize_timeout(PATIENCE)?;
        assert_holds(&got, &due(&list, rank));
        if rank != 0 {
            let pair = group.subgroup(&[2, 0])?;
            let got = gather(&pair, rank, &stream)?;
            stream.synchronize_timeout(PATIENCE)?;
            assert_holds(&got, &due(&[1, 2], rank));
        }
        Ok(())
    };
    if let Some(part) = part() {
        let words: Vec<_> = part.split(' ').collect();
        let rendezvous = Rendezvous::from_root_info(&words[1].parse()?);
        return act(
            &Machine::attach(words[0])?,
            rendezvous,
            words[2].parse().unwrap(),
        );
    }
    let (machine, (host, root_info)) = (machine_for(&topology)?, Rendezvous::host()?);
    let start = |rank| Child::start(&format!("{} {root_info} {rank}", machine.locator()));
    let children = [1, 2].map(start);
    act(&machine, host, 0)?;
    children.into_iter().for_each(Child::finish);
    Ok(())
}

#[test]
fn a_group_and_its_parent_fail_apart() -> Result<()> {
    for cluster in [cluster(3), over_tcp(&topology(Chip::Ascend950, 3))] {
        let gather_in = |list: &[usize]| {
            let results = cluster.run(|rank| match list.contains(&rank.id) {
                true => rank.comm.subgroup(list).and_then(|group| {
                    let got = gather(&group, rank.id, &rank.stream)?;
                    Ok(Some((got, due(list, rank.id), group)))
                }),
                false => Ok(None),
            });
            for (got, due, _) in results.unwrap().iter().flatten() {
                assert_holds(got, due);
            }
        };
        let [first, second] = [0, 1].map(|id| cluster.ranks()[id].comm.subgroup(&[0, 1]));
        let (first, second, stream) = (first?, second?, cluster.ranks()[1].npu.stream()?);
        let gathered = gather(&second, 1, &stream);
        first.abort("enough");
        let gathered = gathered.and_then(|_| stream.synchronize_timeout(PATIENCE));
        assert_error(gathered, Aborted, "rank 0 gave up");
        let all = cluster.run(|rank| gather(&rank.comm, rank.id, &rank.stream))?;
        assert_holds(&all[0], &[0, 1, 2, 2]);
        cluster.ranks()[1].comm.abort("enough");
        gather_in(&[2, 0]);
    }
    Ok(())
}

#[test]
fn a_member_learns_that_the_host_of_its_group_has_left() -> Result<()> {
    let mut ranks: Vec<_> = over_tcp(&topology(Chip::Ascend950, 2))
        .into_iter()
        .collect();
    ranks.pop();
    let stream = &ranks[0].stream;
    let gathered = ranks[0].comm.subgroup(&[1, 0]).and_then(|group| {
        gather(&group, 0, stream)?;
        stream.synchronize_timeout(PATIENCE)
    });
    assert_error(
        gathered,
        Aborted,
        "rank 0, the parent's rank 1, left without joining",
    );
    Ok(())
}

#[test]
fn a_group_has_the_settings_of_its_parent_or_its_own() -> Result<()> {
    let mut ub = small();
    ub.transport = Transport::Ub;
    for (parent, own, uses_ub) in [(&ub, None, true), (&ub, Some(small()), false)] {
        let cluster = Cluster::with_config(&topology(Chip::Ascend950, 2), parent)?;
        cluster.run(|rank| {
            let group = match &own {
                Some(config) => rank.comm.subgroup_with(&[1, 0], config)?,
                None => rank.comm.subgroup(&[1, 0])?,
            };
            Ok((gather(&group, 0, &rank.stream)?, group))
        })?;
        let moved = cluster.machine().traffic(0)?;
        assert_eq!((moved.ub > 0, moved.mapped > 0), (uses_ub, !uses_ub));
    }
    let cluster = cluster(2);
    let _first = cluster.ranks()[0].comm.subgroup(&[0, 1])?;
    let second = cluster.ranks()[1].comm.subgroup_with(&[0, 1], &ub);
    assert_error(second, Mismatch, "the transport differs");
    Ok(())
}

#[test]
fn bad_lists_are_refused() -> Result<()> {
    let cluster = Cluster::with_config(&chain(), &small())?;
    for (list, words) in [
        (&[][..], "subgroup: a machine has 1 to 65536 ranks, not 0"),
        (&[0, 3], "there is no rank 3: the topology has 3"),
        (&[1, 0, 1], "rank 1 is listed twice"),
        (&[1, 2], "rank 0 is not among its ranks"),
        (&[2, 0], "2 parts that no usable link joins: [2], [0]"),
    ] {
        assert_error(
            cluster.ranks()[0].comm.subgroup(list),
            InvalidArgument,
            words,
        );
    }
    Ok(())
}

#[test]
fn thousands_of_groups_of_a_large_machine_take_nothing_from_its_devices() -> Result<()> {
    let cluster = Cluster::new(9216)?;
    let before: Usage = cluster.machine().usage();
    let mut groups = Vec::new();
    for rank in cluster.ranks() {
        let first = rank.id % 2304;
        groups.push(
            rank.comm
                .subgroup(&[0, 1, 2, 3].map(|i| first + 2304 * i))?,
        );
    }
    assert_eq!(cluster.machine().usage(), before);
    let list = [5, 2309, 4613, 6917];
    let got = list.map(|id| gather(&groups[id], id, &cluster.ranks()[id].stream));
    for (got, id) in got.into_iter().zip(list) {
        cluster.ranks()[id].stream.synchronize_timeout(PATIENCE)?;
        assert_holds(&got?, &due(&list, id));
    }
    Ok(())
}

#[test]
fn a_subset_keeps_links_and_places() -> Result<()> {
    let mut dice = Dice(23);
    let presets = CHIPS.map(|chip| topology(chip, 800));
    for mut whole in spread_out().into_iter().chain(presets) {
        for _ in 0..2 {
            let list = some_of(whole.ranks(), &mut dice);
            let subset = whole.subset(&list)?;
            assert_eq!((subset.ranks(), subset.chip()), (list.len(), whole.chip()));
            for (a, b) in (0..list.len()).flat_map(|a| (0..list.len()).map(move |b| (a, b))) {
                assert_eq!(subset.links(a, b), whole.links(list[a], list[b]));
                let relation = |machine: &Topology, a, b| {
                    let (a, b) = (machine.place(a), machine.place(b));
                    let server = machine.placement().servers()[a.server as usize].id.clone();
                    (
                        a.device_id,
                        server,
                        a.server == b.server,
                        a.super_pod == b.super_pod,
                    )
                };
                assert_eq!(relation(&subset, a, b), relation(&whole, list[a], list[b]));
            }
            whole = subset;
        }
    }
    Ok(())
}

#[test]
fn a_subset_has_its_own_digest_and_files() -> Result<()> {
    let whole = topology(Chip::Ascend950, 24);
    let (subset, alike) = (whole.subset(&[9, 3])?, whole.subset(&[17, 3])?);
    assert_ne!(subset.digest(), alike.digest());
    let files = subset.to_files();
    let wiring = TopoFile::parse(files.topo_file.unwrap().as_bytes())?;
    let table = RankTable::parse(files.rank_table.as_bytes())?;
    let loaded = Topology::from_rank_table(&table, Some(&wiring))?;
    assert_eq!(loaded.links(0, 1)[0].remote, whole.links(9, 3)[0].remote);
    Ok(())
}
