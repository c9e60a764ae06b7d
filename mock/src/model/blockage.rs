//! What a blocked queue waits for, read from its ring and from the registers.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use jumar_hal::diagnostics::Wait;
use jumar_tables::ccu::{ChannelEntry, Launch};
use jumar_tables::stars::{Header, Op, Sqe};

use crate::map::{ANYONE, Engine, EngineId, MAX_REGIONS, Map, NotifyRef, Register};

/// Who may record each notify, besides its own device.
pub(crate) struct Recorders(foldhash::HashMap<(u32, bool, u32), Vec<u32>>);

impl Recorders {
    pub(crate) fn of(map: &Map) -> Self {
        let mut recorders = Self(Default::default());
        for index in 0..map
            .header()
            .next_region
            .load(Relaxed)
            .min(MAX_REGIONS as u32)
        {
            let region = map.region(index);
            let (owner, peer) = (region.owner.load(Relaxed), region.peer.load(Relaxed));
            if region.key.load(Acquire) != 0
                && peer < ANYONE
                && map.has_device(owner)
                && let Ok(Register::Notify(it) | Register::Count(it, _)) =
                    map.register_at(owner, region.addr.load(Relaxed))
            {
                let key = (owner, it.counting, it.id);
                recorders.0.entry(key).or_default().push(peer);
            }
        }
        recorders
    }
}

/// Fills in the details of `wait`, for the entry at the head of queue `id`.
pub(crate) fn describe(map: &Map, id: EngineId, recorders: &Recorders, wait: &mut Wait) {
    let queue = map.engine(id);
    let (device, slot) = (wait.device, map.ring(queue).read(queue.head.load(Acquire)));
    let mut notify = |counting, id| {
        let cell = map.notify(NotifyRef {
            device,
            counting,
            id,
        });
        wait.wakers = recorders
            .0
            .get(&(device, counting, id))
            .cloned()
            .unwrap_or_default();
        wait.lost_from = cell.and_then(|cell| map.lost_record(cell));
        cell.map_or(0, |cell| cell.value())
    };
    let what = match Sqe::decode(map.chip, &slot).map(|sqe| sqe.op) {
        Ok(Op::NotifyWait { id, .. }) => {
            notify(false, id);
            format!("notify {id}")
        }
        Ok(Op::CountWait {
            id, until, value, ..
        }) => {
            let count = notify(true, id);
            format!("counting notify {id} to be {until:?} {value:#x} (it is {count:#x})")
        }
        Ok(Op::CcuLaunch) => mission(map, id, queue, wait).unwrap_or_else(|| "the CCU".into()),
        Ok(Op::UbDoorbell { first, .. }) => format!("a completion of jetty {}", first.jetty.id),
        _ => "an engine".into(),
    };
    let (stream, task) = (
        queue.id.load(Relaxed),
        Header::peek(map.chip, &slot).task_id,
    );
    wait.detail = format!("stream {stream}, task {task} waits for {what}");
}

fn mission(map: &Map, id: EngineId, queue: &Engine, wait: &mut Wait) -> Option<String> {
    let (ring, head) = (map.ring(queue), queue.head.load(Acquire));
    let (launch, _) = Launch::decode(&[ring.read(head), ring.read(ring.next(head))]).ok()?;
    let die = &map.ccu(wait.device).dies[usize::from(launch.die)];
    let mission = &die.missions[usize::from(launch.mission)];
    map.mission_runner(mission.holder.load(Acquire))
        .filter(|&runner| runner == id)?;
    let [pc, cke, mask] = mission.awaited.each_ref().map(|word| word.load(Relaxed));
    let cell = die.cke.get(cke as usize)?;
    wait.lost_from = map.lost_record(cell);
    let channels = die.channels.iter();
    let entries =
        channels.map(|cells| ChannelEntry::decode(&cells.each_ref().map(|it| it.load(Acquire))));
    let ends = entries.filter(|entry| entry.token.valid);
    let peers = ends.filter_map(|entry| Some(map.channel_end(wait.device, &entry).ok()?.0));
    wait.wakers = peers.filter(|&peer| peer != wait.device).collect();
    wait.wakers.sort_unstable();
    wait.wakers.dedup();
    Some(format!(
        "bits {:#06x} of event {cke} (mask {mask:#06x}; CCU die {}, mission {}, pc {pc})",
        mask & !cell.value(),
        launch.die,
        launch.mission
    ))
}
