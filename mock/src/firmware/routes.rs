//! What ties a send queue to a peer: UB's transport paths, and a queue pair's other end.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use jumar_hal::net::Eid;
use jumar_hal::{ErrorKind, Result};

use super::Firmware;
use crate::map::{EngineId, MAX_TPS, QueuePairName, eid_words};

const TPN_MASK: u32 = (1 << 24) - 1;

impl Firmware {
    /// Routes requests of `owner` for the port `eid` to `peer`, and returns the route's `tpn`.
    pub(crate) fn open_route(&self, owner: u32, peer: u32, eid: Eid) -> Result<u32> {
        for _ in 0..=MAX_TPS {
            let tpn = self.map.header().next_tp.fetch_add(1, Relaxed) & TPN_MASK;
            let tp = self.map.tp(tpn);
            if tpn == 0 || tp.taken.swap(1, Acquire) != 0 {
                continue;
            }
            tp.owner.store(owner, Relaxed);
            tp.process.store(self.process.0, Relaxed);
            tp.peer.store(peer, Relaxed);
            tp.eid
                .iter()
                .zip(eid_words(eid.0))
                .for_each(|(cell, word)| cell.store(word, Relaxed));
            tp.tpn.store(tpn, Release);
            return Ok(tpn);
        }
        Err(ErrorKind::Exhausted.because(format_args!(
            "out of TPs: a machine holds at most {MAX_TPS}"
        )))
    }

    pub(crate) fn close_route(&self, owner: u32, tpn: u32) -> Result<()> {
        let tp = self.map.tp(tpn);
        if tpn == 0
            || tp.owner.load(Relaxed) != owner
            || tp.tpn.compare_exchange(tpn, 0, AcqRel, Relaxed).is_err()
        {
            return Err(
                ErrorKind::InvalidArgument.because(format_args!("device {owner} has no TP {tpn}"))
            );
        }
        tp.taken.store(0, Release);
        Ok(())
    }

    /// Requests get through once the other end has done the same.
    pub(crate) fn connect_queue_pair(&self, pair: EngineId, far_end: QueuePairName) -> Result<()> {
        let connected =
            self.map
                .engine(pair)
                .far_end
                .compare_exchange(0, far_end.pack(), AcqRel, Relaxed);
        connected
            .map(drop)
            .map_err(|_| ErrorKind::InvalidArgument.because("a queue pair connects only once"))
    }
}
