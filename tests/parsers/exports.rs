//! The bytes that one mock device makes for another.

use jumar::hal::ccu::{Channel, Share};
use jumar::hal::net::{Connection, ConnectionState, LinkProtocol, Path, UbContext};
use jumar::hal::{Access, Exported, QueuePairConfig};
use jumar::mock::Mode;
use jumar::testing::machine_in;
use jumar::topology::{Preset, Topology};
use jumar::{Npu, Result};

use crate::fuzzer::{assert_tidy, fuzz};

fn end(npu: &Npu, path: &Path) -> Connection {
    let mut end = Connection::new(npu, path.clone());
    let mut states = std::iter::repeat_with(|| end.poll().unwrap()).take(1 << 20);
    assert!(states.any(|state| state == ConnectionState::Exchangeable));
    end
}

/// A refusal must also leave nothing behind.
fn fuzz_over(name: &str, topology: &Topology, paths: [Path; 2]) -> Result<()> {
    let machine = machine_in(topology, Mode::Fast)?;
    let (near, far) = (machine.npu(0)?, machine.npu(1)?);
    let mut ends = [end(&near, &paths[0]), end(&far, &paths[1])];
    let records = [ends[0].record()?, ends[1].record()?];
    ends[0].import(&records[1])?;
    ends[1].import(&records[0])?;
    let [via, back] = [0, 1].map(|index| ends[index].id().unwrap());
    let (buffer, notify) = (far.upload(&[0u8; 64])?, far.notify()?);
    let region = far.register(back, buffer.all(), Access::Read)?;
    let signal = far.export_notify(back, &notify)?;
    let samples = [&region.1.0, &signal.1.0, &records[1].0];
    let usage = machine.usage();
    fuzz(name, &samples, 1000, |bytes| {
        let bytes = Exported(bytes.into());
        let outcomes = [
            near.import_region(via, &bytes).map(drop),
            near.import_notify(via, &bytes).map(drop),
            end(&near, &paths[0]).import(&bytes),
        ];
        outcomes
            .map(|outcome| outcome.map_err(assert_tidy).is_ok())
            .contains(&true)
    });
    assert_eq!(machine.usage(), usage);
    Ok(())
}

#[test]
fn fuzzed_records_regions_and_notifies_are_imported_or_refused() -> Result<()> {
    let topology = Topology::preset(Preset::Ascend950, 2)?;
    fuzz_over("mapped exports", &topology, [Path::Mapped, Path::Mapped])?;
    let link = &topology.links(0, 1)[0];
    let ub = |from, to| Path::Ub(UbContext::new(LinkProtocol::UbCtp, from, to));
    let paths = [ub(link.local, link.remote), ub(link.remote, link.local)];
    fuzz_over("UB exports", &topology, paths)?;
    let topology = Topology::preset(Preset::Ascend910B, 9)?.subset(&[0, 8])?;
    let roce = || Path::Roce(QueuePairConfig::default());
    fuzz_over("RoCE exports", &topology, [roce(), roce()])
}

#[test]
fn fuzzed_channel_records_connect_or_are_refused() -> Result<()> {
    let machine = machine_in(&Topology::preset(Preset::Ascend950, 2)?, Mode::Fast)?;
    let near = Share::reserve_all(&machine.npu(0)?, 0)?;
    let far = Share::reserve_all(&machine.npu(1)?, 0)?;
    let peer = Channel::new(&far, 1, None)?;
    fuzz("channel records", &[peer.record()?.0], 2000, |bytes| {
        let channel = Channel::new(&near, 1, None).unwrap();
        channel
            .connect(&Exported(bytes.into()))
            .map_err(assert_tidy)
            .is_ok()
    });
    Ok(())
}
