//! Tasks on a network connection, as requests in its ring and the entries that ring its doorbell.

use jumar_hal::{
    ConnectionId, DEFAULT_TIMEOUT, ErrorKind, Reduction, RemoteAddr, RemoteNotify, Result, Span,
};
use jumar_tables::stars::{JettyBell, JettyName, Op, write_label};
use jumar_tables::{registers, roce, ub};

use super::connections::{Jetty, QueuePair, Wire};
use super::encode::{Writer, check_transfer, refusal};
use super::sharing::Credentials;
use crate::firmware::notify_addr;
use crate::map::token_id_of;

/// What a [`Task`](jumar_hal::Task) asks of a connection.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) data: Option<Data>,
    pub(super) notify: Option<RemoteNotify>,
}

#[derive(Clone, Copy)]
pub(super) struct Data {
    pub(super) local: Span,
    pub(super) remote: RemoteAddr,
    pub(super) is_read: bool,
    pub(super) reduce: Option<Reduction>,
}

impl Request {
    /// How many requests of at most `max_bytes` its data takes.
    #[inline]
    fn pieces(&self, max_bytes: u32) -> u64 {
        self.data
            .map_or(0, |data| data.local.len.div_ceil(max_bytes.into()))
    }
}

impl Data {
    /// The local address, the remote one and the length of piece `index`.
    #[inline]
    fn piece(&self, index: u64, max_bytes: u32) -> (u64, RemoteAddr, u32) {
        let at = index * u64::from(max_bytes);
        let len = (self.local.len - at).min(max_bytes.into());
        (
            self.local.addr.offset(at).0,
            self.remote.offset(at),
            len as u32,
        )
    }
}

impl Writer<'_> {
    /// Writes all requests and entries, or none. Returns `false` if they do not fit.
    #[inline(never)]
    pub(super) fn post(&mut self, via: ConnectionId, mut request: Request) -> Result<bool> {
        if let Some(data) = request.data {
            check_transfer(
                self.chip,
                [data.local.addr.0, data.remote.addr],
                data.local.len,
                data.reduce,
            )?;
        }
        request.data = request.data.filter(|data| data.local.len > 0);
        self.driver.with_connection(via, |connection| {
            connection.peer()?;
            match &mut connection.wire {
                _ if request.data.is_none() && request.notify.is_none() => {
                    self.push(Op::Placeholder)
                }
                Wire::Ub(jetty) => self.post_ub(via, jetty, request),
                Wire::Roce(pair) => self.post_roce(via, pair, request),
                Wire::Mapped => Err(ErrorKind::Internal.because("a mapped connection has no ring")),
            }
        })
    }

    /// The doorbell's entry ends when the last request has, and that is ordered behind the others.
    #[inline]
    fn post_ub(&mut self, via: ConnectionId, jetty: &mut Jetty, request: Request) -> Result<bool> {
        let remote = |place: RemoteAddr| -> Result<_> {
            let Credentials { token_id, secret } = Credentials::of(place, via)?;
            Ok(ub::Remote {
                addr: place.addr,
                token_id,
                token_value: secret,
            })
        };
        let notify = |notify: RemoteNotify| -> Result<_> {
            Ok(ub::Notify {
                remote: remote(notify.register)?,
                data: notify.value.into(),
            })
        };
        let notify = request.notify.map(notify).transpose()?;
        let (pieces, token_id) = (
            request.pieces(ub::MAX_WQE_BYTES),
            token_id_of(jetty.ring.local_key),
        );
        let name = JettyName {
            die: 0,
            function: 0,
            id: jetty.ring.id as u16,
        };
        let Some(mut batch) = jetty.ring.batch(
            &self.driver.platform.map,
            pieces + u64::from(notify.is_some()),
        )?
        else {
            return Ok(false);
        };
        let mut add = |op, remote, reduce, is_last| {
            let relaxed = ub::Order {
                placement: ub::Placement::Relaxed,
                completion: false,
                fence: false,
            };
            let wqe = ub::Wqe {
                order: if is_last { ub::Order::STRONG } else { relaxed },
                cqe: is_last,
                owner: batch.owner(),
                direct_pi: 0,
                tpn: jetty.tpn,
                eid: jetty.ports.remote.0,
                remote,
                reduce,
                op,
            };
            let blocks = wqe.encode().map_err(refusal)?;
            blocks[..wqe.blocks()]
                .iter()
                .for_each(|&block| batch.push(block));
            Result::<()>::Ok(())
        };
        if let Some(data) = request.data {
            for index in 0..pieces {
                let (addr, place, len) = data.piece(index, ub::MAX_WQE_BYTES);
                let (sge, is_last) = (
                    Some(ub::Sge {
                        addr,
                        len,
                        token_id,
                    }),
                    index + 1 == pieces,
                );
                let op = match notify {
                    _ if data.is_read => ub::Op::Read(sge),
                    Some(notify) if is_last => ub::Op::WriteNotify(sge, notify),
                    _ => ub::Op::Write(sge),
                };
                add(op, remote(place)?, data.reduce, is_last)?;
            }
        } else if let Some(notify) = notify {
            add(
                ub::Op::WriteInline {
                    data: [notify.data, 0],
                    len: 8,
                },
                notify.remote,
                None,
                true,
            )?;
        }
        let first = JettyBell {
            jetty: name,
            pi: batch.producer_index(),
        };
        let fits = self.push(Op::UbDoorbell {
            first,
            second: None,
        })?;
        if fits {
            batch.commit(self.id, self.position().tasks);
        }
        Ok(fits)
    }

    /// The doorbell's entry ends at once. So data is followed by a fenced read of the peer's
    /// one-word into a notify, which the stream waits for. The peer's notify comes last, since the
    /// peer may close the connection as soon as it has that.
    fn post_roce(
        &mut self,
        via: ConnectionId,
        pair: &mut QueuePair,
        request: Request,
    ) -> Result<bool> {
        let driver = self.driver;
        let (pieces, lkey) = (request.pieces(roce::MAX_WQE_BYTES), pair.ring.local_key);
        let reduces = request.data.is_some_and(|data| data.reduce.is_some());
        let drained = request.data.map(|_| self.own_notify()).transpose()?;
        let mut left = pieces
            + [reduces, drained.is_some(), request.notify.is_some()]
                .map(u64::from)
                .iter()
                .sum::<u64>();
        pair.ring.reclaim(&driver.platform.map);
        if let Some(status) = pair.ring.error {
            return Err(driver.streams.port_fault(
                self.stream,
                self.position().tasks,
                via,
                &pair.ring,
                status,
            ));
        }
        let qpn = pair.ring.id;
        let Some(mut batch) = pair.ring.batch(&driver.platform.map, left)? else {
            return Ok(false);
        };
        let mut add = |op, (remote_addr, rkey), fence| {
            left -= 1;
            let wqe = roce::Wqe {
                owner: batch.owner(),
                cqe: left == 0,
                fence,
                remote_addr,
                rkey,
                op,
            };
            wqe.encode().map(|slot| batch.push(slot)).map_err(refusal)
        };
        let remote =
            |place: RemoteAddr| Credentials::of(place, via).map(|keys| (place.addr, keys.secret));
        let word = |addr| Some(roce::Sge { addr, len: 4, lkey });
        if let (Some(data), Some(drained)) = (request.data, drained) {
            for index in 0..pieces {
                let (addr, place, len) = data.piece(index, roce::MAX_WQE_BYTES);
                let sge = Some(roce::Sge { addr, len, lkey });
                let op = match (data.is_read, data.reduce) {
                    (false, None) => roce::Op::Write(sge),
                    (false, Some(reduction)) => roce::Op::Reduce(sge, reduction),
                    (true, None) => roce::Op::Read(sge),
                    (true, Some(_)) => {
                        return Err(
                            ErrorKind::Unsupported.because("RoCE cannot reduce while it reads")
                        );
                    }
                };
                add(op, remote(place)?, false)?;
            }
            if reduces {
                // Nothing else is sure to stay behind a reduce.
                add(roce::Op::AtomicWrite(1), pair.peer_one_word, false)?;
            }
            add(
                roce::Op::Read(word(notify_addr(self.chip, drained).unwrap_or(0))),
                pair.peer_one_word,
                true,
            )?;
        }
        if let Some(notify) = request.notify {
            add(
                roce::Op::Write(word(pair.one_word.0.addr.0)),
                remote(notify.register)?,
                true,
            )?;
        }

        let doorbell = roce::Doorbell {
            qpn,
            pi: batch.producer_index(),
            sl: pair.service_level,
        };
        let ring = Op::WriteValue {
            addr: registers::physical_roce_doorbell(self.chip, driver.info.physical_id)
                .unwrap_or(0),
            len: 8,
            physical: true,
            value: [doorbell.encode().map_err(refusal)?, 0, 0, 0],
            label: write_label::RDMA_DOORBELL,
        };
        let fits = self.push(ring)?
            && drained.map_or(Ok(true), |drained| self.wait(drained, DEFAULT_TIMEOUT))?;
        if fits {
            batch.commit(self.id, self.position().tasks);
        }
        Ok(fits)
    }
}
