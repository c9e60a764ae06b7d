//! The protocols that a link can speak.

use crate::{Error, ErrorKind, Result, TpProtocol};

/// What a link speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum LinkProtocol {
    /// UB with retries left to the link.
    UbCtp = 0,
    /// UB with end-to-end retransmission.
    UbTp = 1,
    /// RDMA over Ethernet.
    Roce = 2,
    /// The 910 family's cache-coherent interconnect.
    Hccs = 3,
    /// TCP through the host.
    Tcp = 4,
    /// Loads and stores over UB: a peer's memory is mapped.
    UbMem = 5,
    /// PCI Express.
    Pcie = 6,
    /// UB over Ethernet.
    Uboe = 7,
    /// Routed UB, formerly called UBG.
    UbRtp = 8,
}

/// The vendor's number for the protocol of an [`Endpoint`](super::Endpoint).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct CommProtocol(pub i32);

/// The kinds of port on a 950.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PortClass {
    /// A RoCE NIC.
    Rdma,
    /// PCI Express.
    HccsPcie,
    /// Unified Bus.
    Ub,
}

impl LinkProtocol {
    /// Every protocol, by value.
    pub const ALL: &[Self] = &[
        Self::UbCtp,
        Self::UbTp,
        Self::Roce,
        Self::Hccs,
        Self::Tcp,
        Self::UbMem,
        Self::Pcie,
        Self::Uboe,
        Self::UbRtp,
    ];

    /// The name in topology files.
    pub const fn name(self) -> &'static str {
        match self {
            Self::UbCtp => "UB_CTP",
            Self::UbTp => "UB_TP",
            Self::Roce => "ROCE",
            Self::Hccs => "HCCS",
            Self::Tcp => "TCP",
            Self::UbMem => "UB_MEM",
            Self::Pcie => "PCIE",
            Self::Uboe => "UBOE",
            Self::UbRtp => "UB_RTP",
        }
    }

    /// The kind of port that speaks it on a 950, if any does.
    pub const fn port_class(self) -> Option<PortClass> {
        match self {
            Self::Roce => Some(PortClass::Rdma),
            Self::Pcie => Some(PortClass::HccsPcie),
            Self::UbCtp | Self::UbTp | Self::UbMem | Self::Uboe | Self::UbRtp => {
                Some(PortClass::Ub)
            }
            Self::Hccs | Self::Tcp => None,
        }
    }
}

impl CommProtocol {
    /// Not filled in.
    pub const RESERVED: Self = Self(-1);
    /// [`LinkProtocol::Hccs`].
    pub const HCCS: Self = Self(0);
    /// [`LinkProtocol::Roce`].
    pub const ROCE: Self = Self(1);
    /// [`LinkProtocol::Pcie`].
    pub const PCIE: Self = Self(2);
    /// Between the dies of a package. It has no link protocol.
    pub const SIO: Self = Self(3);
    /// [`LinkProtocol::UbCtp`], formerly `UBC_CTP`.
    pub const UB_CTP: Self = Self(4);
    /// [`LinkProtocol::UbTp`], which the vendor spells `UBC_TP`.
    pub const UB_TP: Self = Self(5);
    /// [`LinkProtocol::UbMem`].
    pub const UB_MEM: Self = Self(6);
    /// [`LinkProtocol::Uboe`].
    pub const UBOE: Self = Self(7);
    /// It has no link protocol.
    pub const HCCS_ONLY: Self = Self(8);
    /// [`LinkProtocol::UbRtp`].
    pub const UB_RTP: Self = Self(9);
}

impl TryFrom<CommProtocol> for LinkProtocol {
    type Error = Error;

    fn try_from(protocol: CommProtocol) -> Result<Self> {
        match protocol {
            CommProtocol::HCCS => Ok(Self::Hccs),
            CommProtocol::ROCE => Ok(Self::Roce),
            CommProtocol::PCIE => Ok(Self::Pcie),
            CommProtocol::UB_CTP => Ok(Self::UbCtp),
            CommProtocol::UB_TP => Ok(Self::UbTp),
            CommProtocol::UB_MEM => Ok(Self::UbMem),
            CommProtocol::UBOE => Ok(Self::Uboe),
            CommProtocol::UB_RTP => Ok(Self::UbRtp),
            CommProtocol(other) => Err(ErrorKind::InvalidArgument.because(format_args!(
                "protocol {other} names no link protocol: expected 0 to 2, 4 to 7, or 9"
            ))),
        }
    }
}

impl TryFrom<LinkProtocol> for TpProtocol {
    type Error = Error;

    fn try_from(protocol: LinkProtocol) -> Result<Self> {
        match protocol {
            LinkProtocol::UbCtp => Ok(Self::Ctp),
            LinkProtocol::UbTp => Ok(Self::Tp),
            LinkProtocol::UbRtp => Ok(Self::UbRtp),
            LinkProtocol::Uboe => Ok(Self::Uboe),
            other => Err(ErrorKind::Unsupported.because(format_args!(
                "{} has no transport paths: expected UB_CTP, UB_TP, UB_RTP or UBOE",
                other.name()
            ))),
        }
    }
}
