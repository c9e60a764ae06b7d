//! Communicators of some of another's ranks.

use jumar_hal::{Error, ErrorKind, Result};

use super::bootstrap::Group;
use super::{Communicator, Config};
use crate::algorithms::Wanted;
use crate::plan::Rank;

impl Communicator {
    /// A new communicator, whose rank `i` is `ranks[i]` of this one. It does not wait for the others.
    ///
    /// Each of `ranks` calls this with the same list, and no other rank does. Groups of the same
    /// list are matched in the order in which they are made. A group has its own calls, links and
    /// errors, and may outlive its parent.
    ///
    /// It keeps this communicator's engine, transport, staging size, timeout and segments, and an algorithm
    /// that is not given by dimension.
    pub fn subgroup(&self, ranks: &[usize]) -> Result<Self> {
        let (terms, mut config) = (&self.member.terms, Config::default());
        if let Wanted::Named(name) = self.member.selection.wanted {
            config.algorithm = Some(name.into());
        }
        (config.segments, config.transport) = (self.member.selection.depth, terms.transport);
        (config.staging_bytes, config.timeout) = (Some(terms.staging_bytes), self.member.timeout);
        config.engine = terms.engine;
        self.subgroup_with(ranks, &config)
    }

    /// As [`subgroup`](Self::subgroup), with settings of its own.
    pub fn subgroup_with(&self, ranks: &[usize], config: &Config) -> Result<Self> {
        self.tagged_subgroup(ranks, config, 0)
    }

    /// The same, but only groups of one `tag` are matched.
    #[doc(hidden)]
    pub fn tagged_subgroup(&self, ranks: &[usize], config: &Config, tag: u64) -> Result<Self> {
        let (member, own) = (&self.member, self.rank());
        let topology = member.topology.subset(ranks);
        let topology = topology.map_err(|error| Error::from(error).context("subgroup"))?;
        let rank = ranks.iter().position(|&rank| rank == own).ok_or_else(|| {
            ErrorKind::InvalidArgument.because(format_args!(
                "subgroup: rank {own} is not among its ranks, and only members make a group"
            ))
        })?;
        let members = ranks.iter().map(|&rank| rank as Rank).collect();
        let rendezvous = member.bootstrap.subgroup(Group { members, tag });
        Self::join(&member.npu, &topology, &rendezvous, rank, config)
    }
}
