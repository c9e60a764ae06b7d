//! From a QoS to a service level and a DSCP.

use crate::{ErrorKind, Result};

const DEFAULT_DSCP: u8 = 33;
const MAX_DSCP_PAIRS: usize = 8;

/// How a TP's service level is picked among those that it may use.
///
/// It is not part of a [`TpKey`](super::TpKey): the caller that starts a request decides for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LevelRule {
    /// By the QoS, among all of them. A higher QoS gets a lower level.
    #[default]
    ByQos,
    /// By the QoS, among the lowest so many. 0 sets no limit.
    AmongLowest(u32),
    /// The lowest, as the CCU's loopback needs.
    Lowest,
}

impl LevelRule {
    /// The service level for `qos`, given a bit for each one that is `allowed`.
    pub fn service_level(self, allowed: u16, qos: u8) -> Result<u8> {
        let limit = match self {
            Self::AmongLowest(limit @ 1..) => limit as usize,
            _ => usize::MAX,
        };
        let levels = (0..16).filter(|level| allowed >> level & 1 == 1);
        let levels: Vec<u8> = levels.take(limit).collect();
        let group = match (levels.len(), usize::from(qos)) {
            (0, _) => return Err(ErrorKind::Internal.because("the TP allows no service level")),
            _ if self == Self::Lowest => return Ok(levels[0]),
            (3, 0..=2) => 0,
            (3, 3..=4) => 1,
            (3, 5..=7) => 2,
            (4..=7, qos) => qos / 2,
            (count, qos) => qos * count / 8,
        };
        levels.iter().rev().nth(group).copied().ok_or_else(|| {
            ErrorKind::Internal.because(format_args!(
                "QoS {qos} maps to none of the service levels {levels:?}: expected 0 to 7"
            ))
        })
    }
}

/// The DSCP for `qos` in a device's `qos:dscp,qos:dscp` list, which is read up to its first flaw.
pub(super) fn dscp(list: &str, qos: u8) -> u8 {
    let pair = |text: &str| {
        let (qos, dscp) = text.split_once(':')?;
        Some((super::decimal(qos)?, super::decimal(dscp)?))
    };
    let mut pairs = list.split(',').take(MAX_DSCP_PAIRS).map_while(pair);
    let found = pairs.find(|&(listed, _)| listed == u32::from(qos));
    found.map_or(DEFAULT_DSCP, |(_, dscp)| (dscp & 0x3f) as u8)
}
