//! One-bit notifies, own and imported.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use jumar::Chip;
use jumar::hal::{NotifyId, Task};
use jumar::mock::RegisterBlock;
use jumar::tables::registers;
use jumar::tables::stars::{Op, write_label};

use super::Runtime;
use super::contexts::Context;
use super::offers::{Import, Key, Loans, Offer};
use crate::abi::constants::*;
use crate::abi::runtime::AclrtServerPid;
use crate::abi::{Char, Ptr};
use crate::handles::{Handle, named};
use crate::process::Process;
use crate::refusal::{Result, one_of, refuse};

pub struct Notify {
    context: Arc<Context>,
    source: Source,
}

enum Source {
    Own(Own),
    Imported(Import),
}

pub(super) struct Own {
    id: NotifyId,
    number: u32,
    offer: Option<Offer>,
    loans: Loans,
    /// How often its address was taken and not released.
    pub addresses: u32,
}

named!(Notify = "notify");

impl Runtime {
    /// A notify that the current context created.
    fn own_notify(&mut self, handle: Handle) -> Result<&mut Own> {
        let (context, notify) = (self.current()?, self.notifies.get_mut(handle)?);
        context.check_owns("notify", &notify.context)?;
        match &mut notify.source {
            Source::Own(own) => Ok(own),
            Source::Imported(_) => refuse!(Invalid, "an imported notify can only be recorded"),
        }
    }

    pub(super) fn notify_numbered(&mut self, context: &Context, number: u32) -> Option<&mut Own> {
        self.notifies
            .values_mut()
            .find_map(|notify| match &mut notify.source {
                Source::Own(own) if own.number == number && notify.context.is(context) => Some(own),
                _ => None,
            })
    }

    pub(super) fn release_notifies(&mut self, context: &Context) -> usize {
        let mut notifies = self.notifies.extract(|notify| notify.context.is(context));
        notifies
            .iter_mut()
            .map(Notify::release)
            .filter(Result::is_ok)
            .count()
    }

    fn notify_offer(&mut self, notify: Handle) -> Result<&Offer> {
        match &self.own_notify(notify)?.offer {
            Some(offer) if offer.is_for_anyone => refuse!(
                Code(ACL_ERROR_RT_IPC_ERROR),
                "a key without pid validation takes no grants"
            ),
            Some(offer) => Ok(offer),
            None => refuse!(Invalid, "the notify has no key yet"),
        }
    }
}

impl Notify {
    fn release(&mut self) -> Result<()> {
        let own = match &mut self.source {
            Source::Own(own) => own,
            Source::Imported(import) => return import.release(),
        };
        if own.addresses > 0 {
            refuse!(
                InUse,
                "the address of notify {} is not released",
                own.number
            );
        }
        own.offer.as_mut().map_or(Ok(()), Offer::withdraw)?;
        own.loans.recall()?;
        // SAFETY: the C caller answers for tasks that still name it.
        Ok(unsafe { self.context.device.hal.destroy_notify(own.id) }?)
    }
}

/// The timeout of a wait, for which 0 is for ever.
pub(super) fn seconds(timeout_s: u32) -> Duration {
    match timeout_s {
        0 => Duration::MAX,
        _ => Duration::from_secs(timeout_s.into()),
    }
}

pub fn create(process: &Process, notify: Ptr<Handle>, flags: u64) -> Result<()> {
    let mut runtime = process.runtime();
    let (context, out) = (runtime.current()?, notify.out("notify")?);
    one_of(
        "flag",
        flags,
        &[ACL_NOTIFY_DEFAULT, ACL_NOTIFY_DEVICE_USE_ONLY],
    )?;
    let id = context.device.hal.create_notify()?;
    let number = context.device.raw.notify_number(id)?;
    let source = Source::Own(Own {
        id,
        number,
        offer: None,
        loans: Loans::default(),
        addresses: 0,
    });
    out.set(runtime.notifies.add(Notify { context, source }));
    Ok(())
}

pub fn destroy(process: &Process, handle: Handle) -> Result<()> {
    let mut runtime = process.runtime();
    let (context, notify) = (runtime.current()?, runtime.notifies.get_mut(handle)?);
    context.check_owns("notify", &notify.context)?;
    notify.release()?;
    runtime.notifies.remove(handle).map(drop)
}

pub fn get_id(process: &Process, notify: Handle, id: Ptr<u32>) -> Result<()> {
    id.write("notifyId", process.runtime().own_notify(notify)?.number)
}

pub(super) fn table_offset(process: &Process, number: u32) -> Result<u64> {
    match registers::notify_offset(process.chip(), number) {
        Some(offset) => Ok(offset),
        None => refuse!(Internal, "notify {number} lies outside its table"),
    }
}

pub fn get_offset(process: &Process, notify: Handle, offset: Ptr<u64>) -> Result<()> {
    let number = process.runtime().own_notify(notify)?.number;
    offset.write("devAddrOffset", table_offset(process, number)?)
}

pub fn record(process: &Process, notify: Handle, stream: Handle) -> Result<()> {
    let mut runtime = process.runtime();
    let stream = runtime.stream(stream)?;
    let Notify { context, source } = runtime.notifies.get_mut(notify)?;
    let mapping = match source {
        Source::Own(own) if context.is(&stream.context) => {
            let notify = own.id;
            drop(runtime);
            return stream.push(Task::Record { notify });
        }
        Source::Own(own) => {
            let remedy = match process.chip() {
                Chip::Ascend950 => Some("import it by its key"),
                _ => own.offer.is_none().then_some("give it a key first"),
            };
            if let Some(remedy) = remedy {
                let (owner, other) = (context.id, stream.context.id);
                refuse!(
                    Invalid,
                    "the notify is device {owner}'s, so this would set notify {} of device \
                     {other} instead; {remedy}",
                    own.number
                );
            }
            let offer = || context.device.raw.offer_notify(own.number);
            own.loans.lend(context, &stream.context, offer)?
        }
        Source::Imported(import) => {
            stream.context.check_owns("imported notify", context)?;
            import.mapping
        }
    };
    drop(runtime);
    stream.push_entry(Op::WriteValue {
        addr: mapping.span.addr.0,
        len: 4,
        physical: mapping.is_physical,
        value: [1, 0, 0, 0],
        label: write_label::PEER_NOTIFY,
    })
}

pub fn wait(process: &Process, notify: Handle, stream: Handle, timeout_s: u32) -> Result<()> {
    let stream = process.runtime().stream(stream)?;
    let notify = process.runtime().own_notify(notify)?.id;
    stream.push(Task::Wait {
        notify,
        timeout: seconds(timeout_s),
    })
}

pub fn reset_all(process: &Process, notifies: Ptr<Handle>, count: u64) -> Result<()> {
    let mut runtime = process.runtime();
    let (context, most) = (runtime.current()?, process.chip().limits().notifies);
    let handles = notifies
        .read_list("notifies", count, most.into())?
        .into_iter();
    let offsets = handles.map(|handle| table_offset(process, runtime.own_notify(handle)?.number));
    for offset in offsets.collect::<Result<Vec<_>>>()? {
        // SAFETY: clearing a notify sets off no descriptor.
        unsafe {
            context
                .device
                .raw
                .write_register(RegisterBlock::Notifies, offset, 0)
        }?;
    }
    Ok(())
}

pub fn export(
    process: &Process,
    notify: Handle,
    key: Ptr<Char>,
    key_len: u64,
    flags: u64,
) -> Result<()> {
    const FOR_ANYONE: u64 = ACL_RT_NOTIFY_EXPORT_FLAG_DISABLE_PID_VALIDATION;
    let mut runtime = process.runtime();
    let (context, own) = (runtime.current()?, runtime.own_notify(notify)?);
    let out = Key::buffer(key, key_len)?;
    one_of("flags", flags, &[0, FOR_ANYONE])?;
    if own.offer.is_some() {
        refuse!(
            Code(ACL_ERROR_RT_IPC_ERROR),
            "notify {} is exported already",
            own.number
        );
    }
    let offer = Offer::open(process, &context, || {
        context.device.raw.offer_notify(own.number)
    })?;
    own.offer.insert(offer).publish(out, flags == FOR_ANYONE)
}

pub fn grant(process: &Process, notify: Handle, pids: Ptr<i32>, count: u64) -> Result<()> {
    process
        .runtime()
        .notify_offer(notify)?
        .grant_near(pids, count)
}

pub fn grant_across(
    process: &Process,
    notify: Handle,
    servers: Ptr<AclrtServerPid>,
    count: u64,
) -> Result<()> {
    process
        .runtime()
        .notify_offer(notify)?
        .grant_far(process, servers, count)
}

pub fn import(process: &Process, notify: Ptr<Handle>, key: Ptr<Char>, flags: u64) -> Result<()> {
    let mut runtime = process.runtime();
    let (context, out, key) = (runtime.current()?, notify.out("notify")?, Key::read(key)?);
    one_of(
        "flags",
        flags,
        &[0, ACL_RT_NOTIFY_IMPORT_FLAG_ENABLE_PEER_ACCESS],
    )?;
    let has_key = |notify: &Notify| {
        notify.context.is(&context)
            && matches!(&notify.source, Source::Imported(import) if import.key == Some(key))
    };
    if runtime.notifies.find(has_key).is_some() {
        refuse!(Code(ACL_ERROR_RT_IPC_ERROR), "the key is imported already");
    }
    let is_closed_to_us = |notify: &Notify| {
        notify.context.device.seat.server == context.device.seat.server
            && matches!(&notify.source, Source::Own(Own { offer: Some(offer), .. })
                if offer.key == key && !offer.is_for_anyone)
    };
    if runtime.notifies.find(is_closed_to_us).is_some() {
        refuse!(
            Code(ACL_ERROR_RT_IPC_ERROR),
            "no grant opens a key to the process that made it; export it without pid validation"
        );
    }
    let source = Source::Imported(Import::open(process, &context, key, true, flags != 0)?);
    out.set(runtime.notifies.add(Notify { context, source }));
    Ok(())
}
