//! The description of one link between two ranks.

use std::collections::HashMap;
use std::fmt;
use std::sync::Mutex;

use super::{Address, Endpoint, LinkProtocol, LocationKind, lock};
use crate::{ErrorKind, Npu, Result};

/// A link, as seen from its local end. The device ids and the die are not compared.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LinkData {
    /// Whose ports it joins.
    pub deployment: Deployment,
    /// What it speaks.
    pub protocol: LinkProtocol,
    /// This end.
    pub local: LinkEnd,
    /// The peer's end.
    pub remote: LinkEnd,
    /// Tells apart the sockets between one pair of ends.
    pub reuse_index: u32,
    /// The hop count. This field and those below are known only to a topology.
    pub hops: u32,
    /// Which way data may flow.
    pub direction: Option<Direction>,
    /// The die that has the local port.
    pub local_die: u32,
    /// How many ports work as one.
    pub port_group_size: u32,
    /// Whether it belongs to a full mesh.
    pub is_full_mesh: bool,
}

/// One end of a [`LinkData`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LinkEnd {
    /// The rank.
    pub rank: u32,
    /// Its port.
    pub address: Address,
    /// The physical id of its device.
    pub device_id: u32,
}

/// Whose ports a link joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Deployment {
    /// Two devices, with no network between them.
    P2p = 0,
    /// The network ports of devices.
    DeviceNet = 1,
    /// The network ports of hosts.
    HostNet = 2,
}

/// Which way a link carries data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Direction {
    /// Either way.
    Both,
    /// To the peer.
    Send,
    /// From the peer.
    Receive,
}

/// The virtual NICs of a server's devices, each looked up once through the local device.
#[derive(Debug)]
pub struct VnicCache {
    npu: Npu,
    known: Mutex<HashMap<u32, Address>>,
}

impl LinkData {
    /// The link between two endpoints, whose ids stand for the ranks. The remote endpoint's protocol
    /// and kind of location are not looked at.
    pub fn from_endpoints(local: &Endpoint, remote: &Endpoint) -> Result<Self> {
        let deployment = match local.location.kind {
            LocationKind::DEVICE => Deployment::DeviceNet,
            LocationKind::HOST => Deployment::HostNet,
            LocationKind(other) => {
                return Err(ErrorKind::InvalidArgument.because(format_args!(
                    "local endpoint: location kind {other} is invalid: expected device (0) or host (1)"
                )));
            }
        };
        let (protocol, here, there) = local.link_to(remote)?;
        let end = |endpoint: &Endpoint, address| LinkEnd {
            rank: endpoint.location.id,
            address,
            device_id: 0,
        };
        Ok(Self {
            deployment,
            protocol,
            local: end(local, here),
            remote: end(remote, there),
            ..Self::default()
        })
    }

    /// Sets the ranks and their devices' physical ids, each as `[local, remote]`. The addresses of a
    /// PCIe link become those of the devices' virtual NICs.
    pub fn with_ranks(
        mut self,
        ranks: [u32; 2],
        device_ids: [u32; 2],
        vnics: &VnicCache,
    ) -> Result<Self> {
        for (side, end) in [&mut self.local, &mut self.remote].into_iter().enumerate() {
            (end.rank, end.device_id) = (ranks[side], device_ids[side]);
            if self.protocol == LinkProtocol::Pcie {
                end.address = vnics.address(end.device_id)?;
            }
        }
        Ok(self)
    }

    /// Sets the reuse index.
    #[must_use]
    pub fn with_reuse_index(self, reuse_index: u32) -> Self {
        Self {
            reuse_index,
            ..self
        }
    }

    fn identity(&self) -> impl Eq + use<> {
        let ends = [self.local, self.remote].map(|end| (end.rank, end.address));
        let shape = (
            self.hops,
            self.direction,
            self.port_group_size,
            self.is_full_mesh,
        );
        (
            self.deployment,
            self.protocol,
            ends,
            self.reuse_index,
            shape,
        )
    }
}

impl Default for LinkData {
    fn default() -> Self {
        Self {
            deployment: Deployment::HostNet,
            protocol: LinkProtocol::Roce,
            local: LinkEnd::default(),
            remote: LinkEnd::default(),
            reuse_index: 0,
            hops: 0,
            direction: None,
            local_die: 0,
            port_group_size: 1,
            is_full_mesh: false,
        }
    }
}

impl PartialEq for LinkData {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for LinkData {}

/// The form in the vendor's logs.
impl fmt::Display for LinkData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "LinkData:type=PortDeploymentType::{}, protocol=LinkProtocol::{}, \
             localRankId={}, localAddr={}, remoteRankId={}, remoteAddr={}, reuseIdx={}",
            self.deployment.name(),
            self.protocol.name(),
            self.local.rank,
            self.local.address,
            self.remote.rank,
            self.remote.address,
            self.reuse_index,
        )
    }
}

impl Deployment {
    /// That of a topology's link. Unlike a pair of endpoints, it counts PCIe between devices as P2P.
    pub const fn in_topology(protocol: LinkProtocol, on_host: bool) -> Self {
        match protocol {
            _ if on_host => Self::HostNet,
            LinkProtocol::Pcie => Self::P2p,
            _ => Self::DeviceNet,
        }
    }

    /// The name in the vendor's logs.
    pub const fn name(self) -> &'static str {
        match self {
            Self::P2p => "P2P",
            Self::DeviceNet => "DEV_NET",
            Self::HostNet => "HOST_NET",
        }
    }
}

impl VnicCache {
    /// An empty cache that asks `npu`.
    pub fn new(npu: &Npu) -> Self {
        Self {
            npu: npu.clone(),
            known: Mutex::default(),
        }
    }

    /// The address of the virtual NIC of the device with this physical id. Failures are not cached.
    pub fn address(&self, physical_id: u32) -> Result<Address> {
        let mut known = lock(&self.known);
        if let Some(&address) = known.get(&physical_id) {
            return Ok(address);
        }
        let nic = format_args!("the virtual NIC of device {physical_id}");
        let ip = self.npu.device().vnic_address(physical_id);
        let address = Address::from(ip.map_err(|error| error.context(nic))?);
        if !address.is_valid() {
            return Err(
                ErrorKind::NotFound.because(format_args!("{nic} has no address: it reads 0.0.0.0"))
            );
        }
        known.insert(physical_id, address);
        Ok(address)
    }
}
