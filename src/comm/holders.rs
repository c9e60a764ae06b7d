//! Who holds a device's resources, for the error of a call that finds none left.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, Weak};

use jumar_hal::PerProcess;

use super::member::Member;
use crate::lock;

const MAX_LISTED: usize = 3;

/// The ranks of this process, in all communicators.
static MEMBERS: PerProcess<Mutex<Vec<Weak<Member>>>> = PerProcess::new();

/// What a rank's links hold.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Holdings {
    pub(super) notifies: usize,
    pub(super) connections: usize,
    pub(super) staging_bytes: u64,
}

pub(super) fn enrol(member: &Arc<Member>) {
    let mut members = lock(MEMBERS.get());
    if members.len() == members.capacity() {
        members.retain(|member| member.strong_count() > 0);
        let alive = members.len();
        members.reserve(alive);
    }
    members.push(Arc::downgrade(member));
}

/// What the device's other communicators hold, the largest first, as the end of a message.
///
/// The caller has its own links locked, so it waits for no others: a busy one is left out.
#[cold]
pub(super) fn others(member: &Member) -> String {
    let all = lock(MEMBERS.get()).clone();
    let neighbours = all.iter().filter_map(Weak::upgrade);
    let mut holders: Vec<_> = neighbours
        .filter(|other| other.npu == member.npu)
        .filter_map(|other| Some((other.links.try_lock().ok()?.holdings(), other.name.title())))
        .filter(|(holdings, _)| *holdings != Holdings::default())
        .collect();
    holders.sort_by_key(|&(holdings, _)| Reverse(holdings));
    let listed = holders.iter().take(MAX_LISTED).map(|(it, title)| {
        format!(
            "; {title} holds notifies: {}, connections: {}, bytes: {}",
            it.notifies, it.connections, it.staging_bytes
        )
    });
    let rest =
        (holders.len() > MAX_LISTED).then(|| format!("; and {} more", holders.len() - MAX_LISTED));
    listed.chain(rest).collect()
}
