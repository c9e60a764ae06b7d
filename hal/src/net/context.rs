//! What a UB connection is made from.

use super::{Address, Endpoint, LinkProtocol, TpKey};
use crate::{ErrorKind, Npu, Result, UbPort};

const DEFAULT_QOS: u8 = 4;
const MIN_DEPTH: u32 = 16;

/// The two ports of a UB connection, and its settings.
///
/// Any protocol is accepted here. One without transport paths fails when the connection is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UbContext {
    protocol: LinkProtocol,
    local: Address,
    remote: Address,
    qos: u8,
    depth: Option<u32>,
}

impl UbContext {
    /// A context with QoS 4, whose depth the backend picks. UBOE ports go by their IPv4 addresses.
    pub fn new(protocol: LinkProtocol, local: Address, remote: Address) -> Self {
        Self {
            protocol,
            local,
            remote,
            qos: DEFAULT_QOS,
            depth: None,
        }
    }

    /// The context of a channel between two endpoints, and the device to connect it on.
    /// `current_device` is asked only once the endpoints have been found sound.
    pub fn from_endpoints(
        local: &Endpoint,
        remote: &Endpoint,
        qos: u32,
        current_device: impl FnOnce() -> Result<Npu>,
    ) -> Result<(Self, Npu)> {
        let (protocol, local, remote) = local.link_to(remote)?;
        let npu = current_device().map_err(|error| {
            ErrorKind::Runtime.because(format_args!("cannot find the current device: {error}"))
        })?;
        Ok((Self::new(protocol, local, remote).with_qos(qos), npu))
    }

    /// Sets the QoS, from 0 to 7. Anything larger becomes 4, with a warning.
    #[must_use]
    pub fn with_qos(self, qos: u32) -> Self {
        let qos = match qos {
            0..=7 => qos as u8,
            _ => {
                tracing::warn!("QoS {qos} is not from 0 to 7: using {DEFAULT_QOS}");
                DEFAULT_QOS
            }
        };
        Self { qos, ..self }
    }

    /// Sets the depth of the send queue, which is checked when the connection is made. `u32::MAX`
    /// unsets it.
    #[must_use]
    pub fn with_depth(self, depth: u32) -> Self {
        let depth = (depth != u32::MAX).then_some(depth);
        Self { depth, ..self }
    }

    /// What the link speaks.
    pub fn protocol(&self) -> LinkProtocol {
        self.protocol
    }

    /// This device's port.
    pub fn local(&self) -> Address {
        self.local
    }

    /// The peer's port.
    pub fn remote(&self) -> Address {
        self.remote
    }

    /// From 0 to 7.
    pub fn qos(&self) -> u8 {
        self.qos
    }

    /// The depth of the send queue, if it is set.
    pub fn depth(&self) -> Option<u32> {
        self.depth
    }

    /// Refuses a depth that the local `port` cannot give.
    #[doc(hidden)]
    pub fn check_depth(&self, port: &UbPort) -> Result<()> {
        match self.depth {
            Some(depth) if !(MIN_DEPTH..=port.max_depth).contains(&depth) => {
                Err(ErrorKind::InvalidArgument.because(format_args!(
                    "send queue depth {depth} is out of range: expected {MIN_DEPTH} to {}",
                    port.max_depth
                )))
            }
            _ => Ok(()),
        }
    }

    /// The name of the transport path that the connection needs.
    pub fn tp_key(&self) -> Result<TpKey> {
        Ok(TpKey::new(
            self.protocol.try_into()?,
            self.local,
            self.remote,
            self.qos.into(),
        ))
    }
}
