//! The protocols that a link can speak.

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
}
