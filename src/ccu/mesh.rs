//! A rank's shares of the CCU, the exchange that ties them to its peers, and launches on them.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::task::Poll;
use std::time::Duration;

use jumar_hal::ccu::{Channel, Resource, Share};
use jumar_hal::{ConnectionId, DataType, Exported, StreamRef};

use super::layout::{DieLayout, Door, needs};
use super::residents::Residents;
use super::{Layout, Place, Program, Run, Shape, invalid};
use crate::{ErrorKind, Npu, Result, Stream};

const FORMAT_VERSION: u8 = 1;
/// The messages between two peers: first a channel's record, then word that the channel is ready.
const RECORD: u8 = 0;
const READY: u8 = 1;

/// One rank's fixed share of each die at work, and its channels to the ranks of each axis.
///
/// After a failed launch its flags are in no known state. So on every rank drop the stream,
/// [cut the peers off](Self::cut_off) and drop the mesh, all before the buffers.
pub struct Mesh {
    layout: Layout,
    ties: Vec<Tie>,
    _loopbacks: Vec<Channel>,
    shares: Vec<Share>,
    token: u64,
    residents: Residents,
    /// For die 1.
    side_stream: Option<Stream>,
    last_stream: Option<StreamRef>,
    timeout_s: Option<u16>,
}

/// It leaves out the token.
impl std::fmt::Debug for Mesh {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("Mesh").field("layout", &self.layout)).finish_non_exhaustive()
    }
}

struct Tie {
    die: u8,
    position: usize,
    channel: Channel,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    New,
    Offered,
    Connected,
    Ready,
}

/// The shares of a mesh that has no channels yet.
pub(crate) struct Reservation {
    shape: Shape,
    loops: u8,
    shares: Vec<Share>,
}

impl Reservation {
    pub(crate) fn new(npu: &Npu, shape: Shape, loops: u8) -> Result<Self> {
        let needs = needs(loops)?;
        let shares = shape.dies().map(|die| Share::reserve(npu, die, &needs));
        let shares = shares.collect::<Result<_>>()?;
        Ok(Self {
            shape,
            loops,
            shares,
        })
    }

    pub(crate) fn into_mesh(self, via: impl Fn(usize) -> Option<ConnectionId>) -> Result<Mesh> {
        let Self {
            shape,
            loops,
            shares,
        } = self;
        let mut dies = Vec::new();
        let (mut ties, mut loopbacks) = (Vec::new(), Vec::new());
        for (die, share) in shape.dies().zip(&shares) {
            let own = DieLayout::new(shape.side(die), |resource| share.ids(resource));
            loopbacks.push(Channel::loopback(share, own.channel(shape.position(die)))?);
            for position in shape.others(die) {
                let via = via(shape.rank_at(die, position));
                let channel = Channel::new(share, own.channel(position), via)?;
                ties.push(Tie {
                    die,
                    position,
                    channel,
                    stage: Stage::New,
                });
            }
            dies.push(own);
        }
        Ok(Mesh {
            layout: Layout { shape, loops, dies },
            ties,
            _loopbacks: loopbacks,
            // Any allocation gives the token of all.
            token: shares[0].token(shares[0].npu().allocate(DataType::U8, 1)?.all().span())?,
            shares,
            residents: Residents::default(),
            side_stream: None,
            last_stream: None,
            timeout_s: None,
        })
    }
}

impl Mesh {
    /// Reserves a share with [`Layout::DEFAULT_LOOPS`], or nothing. [`connect`](Self::connect) is next.
    pub fn reserve(npu: &Npu, shape: Shape) -> Result<Self> {
        Self::reserve_with(npu, shape, Layout::DEFAULT_LOOPS, |_| None)
    }

    /// The same with 2 to 128 `loops`, which all ranks give alike. `via` names the UB connection
    /// that the channel to a rank takes: see [`Channel::new`].
    pub fn reserve_with(
        npu: &Npu,
        shape: Shape,
        loops: u8,
        via: impl Fn(usize) -> Option<ConnectionId>,
    ) -> Result<Self> {
        Reservation::new(npu, shape, loops)?.into_mesh(via)
    }

    /// Reserves and connects the meshes of all ranks, whose devices this process has. Only on the
    /// mock: the vendor backend needs [`reserve_with`](Self::reserve_with).
    pub fn of_all(npus: &[Npu], dims: &[usize]) -> Result<Vec<Self>> {
        let (ranks, given) = (Shape::new(0, dims)?.ranks(), npus.len());
        if given != ranks {
            return Err(invalid(format_args!(
                "{dims:?} are {ranks} ranks, not {given}"
            )));
        }
        let reserve = |(rank, npu)| Self::reserve(npu, Shape::new(rank, dims)?);
        let mut meshes = npus
            .iter()
            .enumerate()
            .map(reserve)
            .collect::<Result<Vec<_>>>()?;
        Self::connect_all(&mut meshes).map(|()| meshes)
    }

    /// Connects the meshes of all ranks to each other.
    pub fn connect_all(meshes: &mut [Self]) -> Result<()> {
        let mut mail = HashMap::new();
        for _ in [Stage::Offered, Stage::Connected, Stage::Ready] {
            for mesh in &mut *meshes {
                let (own, mut sent) = (mesh.layout.shape.rank(), Vec::new());
                let _ = mesh.connect(
                    |to, nth, bytes| sent.push(((own, to, nth), bytes)),
                    |from, nth| mail.remove(&(from, own, nth)),
                )?;
                mail.extend(sent);
            }
        }
        meshes.iter().try_for_each(|mesh| mesh.layout().map(drop))
    }

    /// Takes the exchange with the peers as far as it goes, without blocking. Poll it until it is
    /// ready, under a timeout of your own.
    ///
    /// Each peer gets two messages, numbered 0 and 1. `send(to, number, bytes)` carries one, and
    /// `receive(from, number)` hands one over if it has come. They hold secrets.
    pub fn connect(
        &mut self,
        mut send: impl FnMut(usize, u8, Vec<u8>),
        mut receive: impl FnMut(usize, u8) -> Option<Vec<u8>>,
    ) -> Result<Poll<()>> {
        let Layout { shape, loops, dies } = &mut self.layout;
        let own = shape.rank();
        let header = |from: usize, to: usize| {
            [
                FORMAT_VERSION,
                shape.side(0) as u8,
                shape.side(1) as u8,
                *loops,
                from as u8,
                to as u8,
            ]
        };
        for tie in &mut self.ties {
            let peer = shape.rank_at(tie.die, tie.position);
            let (ours, theirs) = (header(own, peer), header(peer, own));
            if tie.stage == Stage::New {
                send(peer, RECORD, [&ours[..], &tie.channel.record()?.0].concat());
                tie.stage = Stage::Offered;
            }
            if tie.stage == Stage::Offered
                && let Some(message) = receive(peer, RECORD)
            {
                let far = tie
                    .channel
                    .connect(&Exported(open(&message, theirs)?.to_vec()))?;
                let is_whole = |&(one, count): &(Resource, usize)| far.ids(one).len() == count;
                if !needs(*loops)?.iter().all(is_whole) {
                    return Err(invalid(format_args!(
                        "the share that rank {peer} names is not one of {loops} loops"
                    )));
                }
                dies[usize::from(tie.die)].doors[tie.position] = Door::new(|one| far.ids(one));
                send(peer, READY, ours.to_vec());
                tie.stage = Stage::Connected;
            }
            if tie.stage == Stage::Connected
                && let Some(message) = receive(peer, READY)
            {
                open(&message, theirs)?;
                tie.stage = Stage::Ready;
            }
        }
        Ok(match self.awaited() {
            None => Poll::Ready(()),
            Some(_) => Poll::Pending,
        })
    }

    /// Closes the channels to the peers. After `Ok` none touches this rank's memory through them.
    pub fn cut_off(&mut self) -> Result<()> {
        let closed = self.ties.iter_mut().map(|tie| tie.channel.close());
        closed.fold(Ok(()), Result::and)
    }

    /// A peer that [`connect`](Self::connect) still waits for.
    #[doc(hidden)]
    pub fn awaited(&self) -> Option<usize> {
        let tie = self.ties.iter().find(|tie| tie.stage != Stage::Ready)?;
        Some(self.layout.shape.rank_at(tie.die, tie.position))
    }

    /// What programs are built for, once all peers are connected.
    pub fn layout(&self) -> Result<&Layout> {
        match self.awaited() {
            None => Ok(&self.layout),
            Some(peer) => Err(invalid(format_args!(
                "the mesh is not yet connected to rank {peer}"
            ))),
        }
    }

    /// The share of each die at work.
    pub fn shares(&self) -> &[Share] {
        &self.shares
    }

    /// The token word of this device's memory, which launches carry. It is a secret.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Finds `program` a place, at the cost of the oldest ones. With `true` it is new there, and
    /// the caller must load its [code](Program::code), behind all earlier launches.
    pub fn place(&mut self, program: &Program) -> Result<(Place, bool)> {
        if program.layout != *self.layout()? {
            return Err(invalid(format_args!(
                "{program:?} was built for another mesh"
            )));
        }
        let space = self.shares[0].ids(Resource::Instruction).len();
        Ok(self
            .residents
            .place(program.id, program.instructions(), space))
    }

    /// How long each later launch may take before it faults, in whole seconds up to 65535. At first
    /// that is 1836 s.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout_s = Some(timeout.as_secs_f64().ceil().max(1.0) as u16);
    }

    /// Enqueues `runs` of `program` behind the mesh's earlier ones, and loads it first if need be.
    /// On a grid each die needs as many runs. Die 1's go on a stream of the mesh's own, in step with
    /// `stream`.
    ///
    /// # Safety
    /// All ranks launch kernels that match, in the same order. All memory that those reach stays
    /// alive, and free of races, until the streams have finished. After a failure it stays so until
    /// the stream is dropped, [`cut_off`](Self::cut_off) has succeeded and the mesh is dropped. Nobody
    /// loads other code over the program through [`shares`](Self::shares), and if
    /// [`place`](Self::place) has called it new, it has been loaded.
    pub unsafe fn launch(
        &mut self,
        stream: &Stream,
        program: &Program,
        runs: &[Run],
    ) -> Result<()> {
        // SAFETY: the caller's duty is the same.
        let result = unsafe { self.enqueue(stream, program, runs) };
        // It may have a place and no code there.
        result.inspect_err(|_| self.residents = Residents::default())
    }

    /// Waits for all launches so far. Unlike the stream's, its error is die 1's if that came first.
    pub fn synchronize(&self, stream: &Stream, timeout: Duration) -> Result<()> {
        let side_error = || self.side_stream.as_ref()?.is_idle().err();
        (stream.synchronize_timeout(timeout)).map_err(|error| side_error().unwrap_or(error))
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    unsafe fn enqueue(&mut self, stream: &Stream, program: &Program, runs: &[Run]) -> Result<()> {
        if stream.npu() != self.shares[0].npu() {
            return Err(invalid(
                "the stream belongs to another device than the mesh",
            ));
        }
        let [first, second] = [0, 1].map(|die| runs.iter().filter(|run| run.die == die).count());
        if self.layout.shape.is_grid() && first != second {
            return Err(invalid(format_args!(
                "on a grid the dies meet in every run, but die 0 has {first} and die 1 has {second}"
            )));
        }
        let (place, is_new) = self.place(program)?;
        let mut launches = program.launches(place, self.token, runs)?;
        for launch in &mut launches {
            launch.timeout_s = self.timeout_s.unwrap_or(launch.timeout_s);
        }
        if self.layout.shape.is_grid() && self.side_stream.is_none() {
            self.side_stream = Some(self.shares[0].npu().stream()?);
        }
        if let Some(last) = &self.last_stream {
            stream.follow(last, jumar_hal::DEFAULT_TIMEOUT)?;
        }
        self.last_stream = Some(stream.downgrade());
        if let Some(side) = &self.side_stream {
            // Earlier work may fill die 1's inbox.
            side.follow(&stream.downgrade(), jumar_hal::DEFAULT_TIMEOUT)?;
        }
        for (share, stream) in self
            .shares
            .iter()
            .zip([stream].into_iter().chain(&self.side_stream))
        {
            if is_new {
                let (first, code) = program.code(share.die(), place)?;
                share.load_in_order(stream, first, &code)?;
            }
            for &launch in launches.iter().filter(|launch| launch.die == share.die()) {
                // SAFETY: the program was built for this share, and loads are in stream order.
                // The caller vouches for the memory.
                unsafe { share.launch(stream, launch, [None, None]) }?;
            }
        }
        match &self.side_stream {
            Some(side) => stream.follow(&side.downgrade(), jumar_hal::DEFAULT_TIMEOUT),
            None => Ok(()),
        }
    }
}

/// What follows the header of a peer's message.
fn open(message: &[u8], header: [u8; 6]) -> Result<&[u8]> {
    let [_, columns, rows, loops, from, to] = header;
    match message.split_first_chunk() {
        Some((found, rest)) if *found == header => Ok(rest),
        Some((&[FORMAT_VERSION, x, y, other, sender, addressee], _)) if [sender, addressee] == [from, to] => {
            Err(ErrorKind::Mismatch.because(format_args!(
                "rank {from} has a CCU mesh of {x}x{y} with {other} loops, but rank {to} one of {columns}x{rows} with {loops}"
            )))
        }
        _ => Err(invalid(format_args!(
            "these {} bytes are not a message of rank {from}'s CCU mesh to rank {to}",
            message.len()
        ))),
    }
}
