//! One stream's reason for standing still.

use std::time::Duration;

/// What an [`Operation`](crate::Operation) of a communicator waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Awaited {
    /// The rank that waits.
    pub place: Place,
    /// How reports name its communicator.
    pub communicator: String,
    /// The call, in words that are the same on every rank that makes it.
    pub call: String,
    /// The ranks that must act first.
    pub ranks: Vec<u32>,
    /// When the wait would end by itself.
    pub timeout: Duration,
}

/// A rank of a communicator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    /// The same for all its ranks in every process, and for no others.
    pub group: u64,
    /// The rank.
    pub rank: u32,
}

/// Something that holds a stream.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// The stream's device.
    pub device: u32,
    /// The hardware queue that is blocked, or `None` for a wait in the host's backlog.
    pub queue: Option<u32>,
    /// For a communicator's call.
    pub awaited: Option<Awaited>,
    /// What the engine waits for, down to the notify.
    pub detail: String,
    /// The devices that could end that wait.
    pub wakers: Vec<u32>,
    /// A device whose record was lost on its way here.
    pub lost_from: Option<u32>,
}

impl Wait {
    /// One line, which [`Wait::from_line`] of the same build reads in another process.
    pub fn to_line(&self) -> String {
        fn list<'a>(ids: impl IntoIterator<Item = &'a u32>) -> String {
            let ids: Vec<_> = ids.into_iter().map(u32::to_string).collect();
            ids.join(",")
        }
        let text = |text: &str| text.replace(char::is_control, " ");
        let mut fields = vec![
            self.device.to_string(),
            list(&self.queue),
            text(&self.detail),
            list(&self.wakers),
            list(&self.lost_from),
        ];
        if let Some(it) = &self.awaited {
            fields.extend([it.place.group.to_string(), it.place.rank.to_string()]);
            fields.extend([text(&it.communicator), text(&it.call), list(&it.ranks)]);
        }
        fields.join("\t")
    }

    /// Reads what [`Wait::to_line`] wrote, which is all but the timeout.
    pub fn from_line(line: &str) -> Option<Self> {
        let list = |ids: &str| -> Option<Vec<u32>> {
            ids.split_terminator(',')
                .map(|id| id.parse().ok())
                .collect()
        };
        let fields: Vec<_> = line.split('\t').collect();
        let (&[device, queue, detail, wakers, lost_from], rest) = fields.split_first_chunk()?;
        let awaited = match *rest {
            [] => None,
            [group, rank, communicator, call, ranks] => Some(Awaited {
                place: Place {
                    group: group.parse().ok()?,
                    rank: rank.parse().ok()?,
                },
                communicator: communicator.into(),
                call: call.into(),
                ranks: list(ranks)?,
                timeout: Duration::MAX,
            }),
            _ => return None,
        };
        Some(Self {
            device: device.parse().ok()?,
            queue: list(queue)?.pop(),
            awaited,
            detail: detail.into(),
            wakers: list(wakers)?,
            lost_from: list(lost_from)?.pop(),
        })
    }
}
