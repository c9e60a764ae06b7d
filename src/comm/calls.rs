//! The calling side of a communicator: numbers calls, and remembers those seen before.
#![allow(unsafe_code)]

use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use jumar_hal::{Buffer, DataType, DeviceAddr, ErrorKind, Result, Slice, Span, Stream, StreamRef};

use super::arguments::Caller;
use super::ccu::{Launches, Shelf};
use super::lower::OwnBuffers;
use super::member::Member;
use super::prepared::Prepared;
use super::signature::CallFacts;
use super::window::Registration;
use super::{Communicator, Engine};
use crate::ccu::Kind;
use crate::choice::{Choice, Menu, Order, Size};
use crate::plan::{Buffers, Goal};
use crate::{Call, Collective, ReduceOp};

/// Distinct calls whose tasks are kept. Past this the cache starts again.
const MAX_CACHED: usize = 512;

/// All that a call's checks and tasks depend on, while the same windows are open.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    call: Call,
    dtypes: [DataType; 2],
    spans: [Span; 2],
}

/// A V form has a menu of its own, since it never runs a user's plan.
type Menus = HashMap<(Collective, Goal, Buffers), Arc<Menu>>;

#[derive(Default)]
pub(super) struct Calls {
    /// Joining is call 0, so this is also the last call's number.
    made: u64,
    last_stream: StreamRef,
    cache: HashMap<Key, Arc<Prepared>>,
    /// The same for V forms, with their blocks.
    varied: HashMap<(Key, Vec<Range<usize>>), Arc<Prepared>>,
    barrier: Option<Arc<Prepared>>,
    last_algorithm: Option<Arc<str>>,
    last_kernel: Option<Kind>,
    shelf: Shelf,
    menus: Menus,
    /// By the address of the buffer.
    windows: HashMap<DeviceAddr, Arc<Registration>>,
    windows_opened: u32,
}

impl Calls {
    pub(super) fn made(&self) -> u64 {
        self.made
    }

    /// The algorithm and the engine of the last collective.
    pub(super) fn last_method(&self, member: &Member) -> (&str, Engine) {
        member.method(self.last_algorithm.as_deref(), self.last_kernel)
    }

    /// Enqueues what `prepare` gives, whose tasks touch no buffers but `buffers`.
    #[inline]
    pub(super) fn enqueue(
        &mut self,
        member: &Arc<Member>,
        buffers: [Option<&Buffer>; 2],
        stream: &Stream,
        prepare: impl FnOnce(&mut Self) -> Result<Arc<Prepared>>,
    ) -> Result<()> {
        member.begin_call()?;
        let (prepared, number) = (prepare(self)?, self.made + 1);
        let address = |name: Option<&Arc<str>>| name.map(|name| name.as_ptr());
        if address(prepared.algorithm()) != address(self.last_algorithm.as_ref()) {
            self.last_algorithm = prepared.algorithm().cloned();
        }
        self.last_kernel = prepared.launches().map(Launches::kind);
        let loader =
            (prepared.launches().and_then(Launches::arrival)).map(|_| Arc::clone(&prepared));
        // SAFETY: the tasks come from a proved plan or a built-in kernel, on buffers of the sizes that it needs. They
        // touch a peer only inside that peer's own call, which the board has found to be the same.
        // Calls run one at a time, and `prepared` owns the staging area, notifies, imports and shares.
        unsafe {
            if self.last_stream.is(stream) {
                stream.enqueue(prepared, number, buffers)?;
            } else {
                check_stream(member, stream)?;
                stream.enqueue_behind(
                    (&self.last_stream, member.timeout),
                    prepared,
                    number,
                    buffers,
                )?;
                self.last_stream = stream.downgrade();
            }
        }
        self.made = number;
        if let Some(loader) = loader {
            self.note_load(&loader);
        }
        Ok(())
    }

    /// Forgets the calls whose programs may have made way for that of `loader`.
    #[cold]
    fn note_load(&mut self, loader: &Prepared) {
        let arrival = loader.launches().and_then(Launches::arrival);
        if arrival.is_some_and(|arrival| self.shelf.receive(arrival)) {
            self.cache.retain(|_, call| call.launches().is_none());
        }
    }

    #[inline]
    pub(super) fn prepare(
        &mut self,
        member: &Arc<Member>,
        call: Call,
        send: Slice<'_>,
        recv: Slice<'_>,
    ) -> Result<Arc<Prepared>> {
        let key = Key::new(call, send, recv);
        match self.cache.get(&key) {
            Some(prepared) => Ok(Arc::clone(prepared)),
            None => self.prepare_afresh(member, key, [send, recv]),
        }
    }

    #[inline(never)]
    fn prepare_afresh(
        &mut self,
        member: &Arc<Member>,
        key: Key,
        slices: [Slice<'_>; 2],
    ) -> Result<Arc<Prepared>> {
        if key.call.collective == Collective::Barrier {
            return self.prepare_barrier(member);
        }
        check_buffers(member, slices)?;
        let windows =
            slices.map(|slice| self.windows.get(&slice.buffer().all().span().addr).cloned());
        let ids = windows
            .each_ref()
            .map(|window| window.as_ref().map(|window| window.id));
        let facts = caller(member, key.call).check(slices, ids)?;
        let prepared = self.plan(member, facts, key.own_buffers(Vec::new()), windows)?;
        if prepared.launches().and_then(Launches::arrival).is_none() {
            self.make_room();
            self.cache.insert(key, Arc::clone(&prepared));
        }
        Ok(prepared)
    }

    /// Prepares a V form, which runs the plan of its uniform collective with some chunks cut off.
    pub(super) fn prepare_varied(
        &mut self,
        member: &Arc<Member>,
        call: Call,
        [send, recv]: [Slice<'_>; 2],
        [counts, displacements]: [&[usize]; 2],
    ) -> Result<Arc<Prepared>> {
        let caller = caller(member, call);
        let key = (
            Key::new(call, send, recv),
            caller.blocks(counts, displacements)?,
        );
        if let Some(prepared) = self.varied.get(&key) {
            return Ok(Arc::clone(prepared));
        }
        check_buffers(member, [send, recv])?;
        let facts = caller.check_varied([send, recv], &key.1)?;
        let prepared = self.plan(
            member,
            facts,
            key.0.own_buffers(key.1.clone()),
            [None, None],
        )?;
        self.make_room();
        self.varied.insert(key, Arc::clone(&prepared));
        Ok(prepared)
    }

    /// A barrier's plan runs once, as if for one byte, and has no moves.
    pub(super) fn prepare_barrier(&mut self, member: &Arc<Member>) -> Result<Arc<Prepared>> {
        if let Some(prepared) = &self.barrier {
            return Ok(Arc::clone(prepared));
        }
        let facts = CallFacts::plain(
            Call::new(Collective::Barrier, ReduceOp::Sum, 0),
            DataType::U8,
            1,
        );
        let prepared = self.plan(member, facts, OwnBuffers::default(), [None, None])?;
        Ok(Arc::clone(self.barrier.insert(prepared)))
    }

    fn make_room(&mut self) {
        if self.cache.len() + self.varied.len() >= MAX_CACHED {
            self.cache.clear();
            self.varied.clear();
        }
    }

    fn plan(
        &mut self,
        member: &Arc<Member>,
        facts: CallFacts,
        own: OwnBuffers,
        windows: [Option<Arc<Registration>>; 2],
    ) -> Result<Arc<Prepared>> {
        let Self { menus, shelf, .. } = self;
        let mut choose = || {
            (facts.count > 0)
                .then(|| Self::choose(menus, member, &facts))
                .transpose()
        };
        let route = match &member.ccu {
            Some(seat) => shelf.route(seat, (&facts, member.terms.staging_bytes), choose)?,
            None => (None, choose()?),
        };
        Ok(Arc::new(Prepared::new(member, facts, route, own, windows)))
    }

    fn choose(menus: &mut Menus, member: &Member, facts: &CallFacts) -> Result<Choice> {
        let terms = &member.terms;
        let goal = Goal {
            collective: facts.call.collective.uniform(),
            ranks: terms.ranks,
            root: facts.call.root as u32,
        };
        let size = Size {
            count: facts.count,
            element_bytes: facts.dtype.size(),
            scratch_bytes: terms.staging_bytes,
        };
        let selection = member.selection.for_call(facts.call, facts.buffers)?;
        if let Some(choice) = selection.written(size) {
            return choice;
        }
        let menu = match menus.entry((facts.call.collective, goal, facts.buffers)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Menu::shared(Order {
                topology: &member.topology,
                selection: &selection,
                costs: terms.costs,
                goal,
                buffers: facts.buffers,
            })?),
        };
        menu.choose(size)
    }

    /// Numbers a collective that has no plan. `enqueue` puts it on `stream`, behind the one given.
    pub(super) fn enqueue_unplanned(
        &mut self,
        stream: &Stream,
        enqueue: impl FnOnce(u64, StreamRef) -> Result<()>,
    ) -> Result<()> {
        enqueue(self.made + 1, self.last_stream.clone())?;
        (self.last_algorithm, self.last_kernel) = (None, None);
        (self.made, self.last_stream) = (self.made + 1, stream.downgrade());
        Ok(())
    }

    /// Numbers a new window on the buffer at `addr`, which `open` then makes.
    pub(super) fn open_window(
        &mut self,
        addr: DeviceAddr,
        open: impl FnOnce(u32) -> Registration,
    ) -> Result<()> {
        let Entry::Vacant(entry) = self.windows.entry(addr) else {
            return Err(ErrorKind::InUse
                .because(format_args!("the buffer at {addr:?} is registered already")));
        };
        let id = self.windows_opened.checked_add(1).ok_or_else(|| {
            ErrorKind::Exhausted.because("a communicator can open 2^32 - 1 windows in its life")
        })?;
        entry.insert(Arc::new(open(id)));
        self.windows_opened = id;
        self.cache.clear();
        Ok(())
    }

    pub(super) fn close_window(&mut self, addr: DeviceAddr) {
        self.windows.remove(&addr);
        self.cache.clear();
    }
}

impl Key {
    #[inline]
    fn new(call: Call, send: Slice<'_>, recv: Slice<'_>) -> Self {
        Self {
            call,
            dtypes: [send.dtype(), recv.dtype()],
            spans: [send.span(), recv.span()],
        }
    }

    fn own_buffers(&self, blocks: Vec<Range<usize>>) -> OwnBuffers {
        let addrs = self.spans.map(|span| span.addr).into();
        OwnBuffers {
            addrs,
            spans: self.spans.map(Some),
            blocks,
        }
    }
}

impl Hash for Key {
    /// Calls seldom differ in anything else, and a repeated call's time shows every word hashed.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let [send, recv] = self
            .spans
            .map(|span| span.addr.0 ^ span.len.rotate_right(20));
        state.write_u64(send ^ self.call.collective as u64);
        state.write_u64(recv ^ self.call.root as u64);
    }
}

fn caller(member: &Member, call: Call) -> Caller {
    let (rank, ranks) = (member.rank as usize, member.topology.ranks());
    Caller { call, rank, ranks }
}

fn check_buffers(member: &Member, slices: [Slice<'_>; 2]) -> Result<()> {
    (slices.iter()).try_for_each(|slice| member.npu.check_buffer(slice.buffer()))
}

pub(super) fn check_stream(member: &Member, stream: &Stream) -> Result<()> {
    let (rank, own, other) = (member.rank, &member.npu, stream.npu());
    match own == other {
        true => Ok(()),
        false => Err(ErrorKind::InvalidArgument.because(format_args!(
            "rank {rank} runs on {own:?}, but the stream belongs to another device, {other:?}"
        ))),
    }
}

// Ranks are often threads.
const _: () = {
    const fn is_shared<T: Send + Sync>() {}
    is_shared::<Communicator>();
};
