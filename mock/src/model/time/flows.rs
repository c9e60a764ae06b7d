//! Transfers that share links. Each moves at an equal share of its busier resource.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

#[derive(Default)]
pub(super) struct Flows {
    flows: HashMap<u64, Flow>,
    /// The flows on each resource that has any.
    users: HashMap<u64, Vec<u64>>,
    /// The resources whose users have changed in this instant.
    changed: Vec<u64>,
    /// (time, flow). An entry is stale unless the flow still ends then.
    ends: BinaryHeap<Reverse<(u64, u64)>>,
}

struct Flow {
    resources: [u64; 2],
    /// How many flows the busier resource has, or 0 before the first sharing.
    sharers: u64,
    /// When it ends unless that changes. Before the first sharing, when it would alone.
    end_ps: u64,
}

fn distinct(resources: &[u64; 2]) -> &[u64] {
    &resources[..1 + usize::from(resources[0] != resources[1])]
}

impl Flows {
    /// Starts a flow that would end at `end_ps` if it had its resources to itself.
    pub(super) fn start(&mut self, id: u64, resources: [u64; 2], end_ps: u64) {
        for &resource in distinct(&resources) {
            self.users.entry(resource).or_default().push(id);
            self.changed.push(resource);
        }
        let flow = Flow {
            resources,
            sharers: 0,
            end_ps,
        };
        self.flows.insert(id, flow);
    }

    pub(super) fn stop(&mut self, id: u64) {
        let Some(flow) = self.flows.remove(&id) else {
            return;
        };
        for resource in distinct(&flow.resources) {
            let users = self.users.entry(*resource).or_default();
            users.retain(|&user| user != id);
            match users.is_empty() {
                true => drop(self.users.remove(resource)),
                false => self.changed.push(*resource),
            }
        }
    }

    /// When the first flow ends, once all that starts or ends at `now_ps` has.
    pub(super) fn next_end(&mut self, now_ps: u64) -> Option<u64> {
        self.share(now_ps);
        while let Some(&Reverse((end_ps, id))) = self.ends.peek() {
            if self.ends_at(id, end_ps) {
                return Some(end_ps);
            }
            self.ends.pop();
        }
        None
    }

    /// Takes a flow whose last byte leaves at `now_ps`.
    pub(super) fn pop_ended(&mut self, now_ps: u64) -> Option<u64> {
        loop {
            let &Reverse((end_ps, id)) = self.ends.peek().filter(|next| next.0.0 <= now_ps)?;
            self.ends.pop();
            if self.ends_at(id, end_ps) {
                self.stop(id);
                return Some(id);
            }
        }
    }

    fn ends_at(&self, id: u64, end_ps: u64) -> bool {
        (self.flows.get(&id)).is_some_and(|flow| flow.end_ps == end_ps)
    }

    fn share(&mut self, now_ps: u64) {
        self.changed.sort_unstable();
        self.changed.dedup();
        let users = |resource: &u64| self.users.get(resource).map_or(&[][..], |users| users);
        for &id in self.changed.iter().flat_map(users) {
            let Some(flow) = self.flows.get_mut(&id) else {
                continue;
            };
            let [sending, receiving] = flow.resources.each_ref().map(users);
            let sharers = sending.len().max(receiving.len()) as u64;
            if sharers != flow.sharers {
                let left = u128::from(flow.end_ps.saturating_sub(now_ps)) * u128::from(sharers);
                let left = left.div_ceil(flow.sharers.max(1).into());
                flow.end_ps = now_ps.saturating_add(left.try_into().unwrap_or(u64::MAX));
                flow.sharers = sharers;
                self.ends.push(Reverse((flow.end_ps, id)));
            }
        }
        self.changed.clear();
    }
}
