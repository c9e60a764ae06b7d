//! The 950's counting notifies.
#![allow(unsafe_code)]

use std::sync::Arc;

use jumar::hal::{CountCondition, CountUpdate, CountingNotifyId, Task};

use super::Runtime;
use super::contexts::Context;
use super::notifies::seconds;
use crate::abi::Ptr;
use crate::abi::constants::*;
use crate::abi::runtime::{AclrtCntNotifyRecordInfo, AclrtCntNotifyWaitInfo};
use crate::handles::{Handle, named};
use crate::process::Process;
use crate::refusal::{Result, one_of, refuse};

pub struct Count {
    context: Arc<Context>,
    id: CountingNotifyId,
    number: u32,
    /// How often an address of it was taken and not released.
    pub(super) addresses: u32,
}

named!(Count = "counting notify");

impl Runtime {
    fn count(&self, handle: Handle) -> Result<&Count> {
        let (context, count) = (self.current()?, self.counts.get(handle)?);
        context
            .check_owns("counting notify", &count.context)
            .map(|()| count)
    }

    pub(super) fn count_numbered(&mut self, context: &Context, number: u32) -> Option<&mut Count> {
        self.counts
            .values_mut()
            .find(|count| count.number == number && count.context.is(context))
    }

    pub(super) fn release_counts(&mut self, context: &Context) -> usize {
        let counts = self.counts.extract(|count| count.context.is(context));
        counts
            .iter()
            .map(Count::release)
            .filter(Result::is_ok)
            .count()
    }
}

impl Count {
    fn release(&self) -> Result<()> {
        if self.addresses > 0 {
            refuse!(
                InUse,
                "the address of counting notify {} is not released",
                self.number
            );
        }
        // SAFETY: the C caller answers for tasks that still name it.
        Ok(unsafe { self.context.device.hal.destroy_counting_notify(self.id) }?)
    }
}

pub fn create(process: &Process, notify: Ptr<Handle>, flags: u64) -> Result<()> {
    let mut runtime = process.runtime();
    let (context, out) = (runtime.current()?, notify.out("cntNotify")?);
    one_of("flag", flags, &[ACL_NOTIFY_DEFAULT])?;
    let id = context.device.hal.create_counting_notify()?;
    let number = context.device.raw.counting_notify_number(id)?;
    out.set(runtime.counts.add(Count {
        context,
        id,
        number,
        addresses: 0,
    }));
    Ok(())
}

pub fn destroy(process: &Process, notify: Handle) -> Result<()> {
    let mut runtime = process.runtime();
    runtime.count(notify)?.release()?;
    runtime.counts.remove(notify).map(drop)
}

pub fn get_id(process: &Process, notify: Handle, id: Ptr<u32>) -> Result<()> {
    id.write("notifyId", process.runtime().count(notify)?.number)
}

pub fn record(
    process: &Process,
    notify: Handle,
    stream: Handle,
    info: Ptr<AclrtCntNotifyRecordInfo>,
) -> Result<()> {
    let stream = process.runtime().stream(stream)?;
    let (notify, info) = (process.runtime().count(notify)?.id, info.read("info")?);
    let update = match info.mode {
        ACL_RT_CNT_NOTIFY_RECORD_SET_VALUE_MODE => CountUpdate::Set,
        ACL_RT_CNT_NOTIFY_RECORD_ADD_MODE => CountUpdate::Add,
        ACL_RT_CNT_NOTIFY_RECORD_BIT_OR_MODE => CountUpdate::Or,
        ACL_RT_CNT_NOTIFY_RECORD_BIT_AND_MODE => CountUpdate::And,
        mode => refuse!(Invalid, "mode is {mode}, but must be 0, 1, 2 or 4"),
    };
    stream.push(Task::CountRecord {
        notify,
        update,
        value: info.value,
    })
}

pub fn wait(
    process: &Process,
    notify: Handle,
    stream: Handle,
    info: Ptr<AclrtCntNotifyWaitInfo>,
) -> Result<()> {
    let stream = process.runtime().stream(stream)?;
    let (notify, info) = (process.runtime().count(notify)?.id, info.read("info")?);
    let until = match info.mode {
        ACL_RT_CNT_NOTIFY_WAIT_LESS_MODE => CountCondition::Less,
        ACL_RT_CNT_NOTIFY_WAIT_EQUAL_MODE => CountCondition::Equal,
        ACL_RT_CNT_NOTIFY_WAIT_BIGGER_MODE => CountCondition::Greater,
        ACL_RT_CNT_NOTIFY_WAIT_BIGGER_OR_EQUAL_MODE => CountCondition::AtLeast,
        ACL_RT_CNT_NOTIFY_WAIT_EQUAL_WITH_BITMASK_MODE => CountCondition::AllBits,
        mode => refuse!(Invalid, "mode is {mode}, but must be from 0 to 4"),
    };
    let (clear, timeout) = (info.is_clear != 0, seconds(info.timeout));
    stream.push(Task::CountWait {
        notify,
        until,
        value: info.value,
        clear,
        timeout,
    })
}
