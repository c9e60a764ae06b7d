//! One end of a connection, set up by polling.
#![allow(unsafe_code)]

use super::UbContext;
use crate::{
    ConnectionConfig, ConnectionId, ErrorKind, Exported, Npu, PathKind, QueuePairConfig, Result,
};

/// What a [`Connection`] is to be made over.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Path {
    /// The peer's memory, mapped.
    Mapped,
    /// UB.
    Ub(UbContext),
    /// RoCE.
    Roce(QueuePairConfig),
}

/// How far a [`Connection`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectionState {
    /// This end is being made.
    Init,
    /// This end has a record for the peer, and waits for the peer's.
    Exchangeable,
    /// Tasks can use it.
    Ready,
    /// Set-up failed, and has given back what it took.
    Invalid,
}

/// One end of a connection. No method blocks. Whoever submits a task on it keeps it until the task
/// has finished.
#[derive(Debug)]
pub struct Connection {
    npu: Npu,
    path: Path,
    made: Option<(ConnectionId, Exported)>,
    state: ConnectionState,
}

impl Connection {
    /// Nothing is made before the first poll.
    pub fn new(npu: &Npu, path: Path) -> Self {
        let (npu, made, state) = (npu.clone(), None, ConnectionState::Init);
        Self {
            npu,
            path,
            made,
            state,
        }
    }

    /// Takes the next step, if it can be taken now.
    pub fn poll(&mut self) -> Result<ConnectionState> {
        if self.state == ConnectionState::Init {
            let config = match self.path {
                Path::Mapped => ConnectionConfig::Mapped,
                Path::Ub(_) => return Err(ErrorKind::Unsupported.because("UB needs a TP")),
                Path::Roce(config) => ConnectionConfig::Roce(config),
            };
            self.made = Some(self.npu.device().create_connection(&config)?);
            self.state = ConnectionState::Exchangeable;
        }
        Ok(self.state)
    }

    /// What the peer must import.
    pub fn record(&mut self) -> Result<Exported> {
        Ok(self.made()?.1.clone())
    }

    /// Ties this end to the peer's `record`.
    pub fn import(&mut self, record: &Exported) -> Result<()> {
        self.npu.device().connect(self.made()?.0, record)?;
        self.state = ConnectionState::Ready;
        Ok(())
    }

    fn made(&self) -> Result<&(ConnectionId, Exported)> {
        let early = || ErrorKind::InvalidArgument.because("the connection is not made yet");
        self.made.as_ref().ok_or_else(early)
    }

    /// The handle for tasks and registrations, once it is ready.
    pub fn id(&self) -> Option<ConnectionId> {
        let made = self.made.as_ref();
        made.filter(|_| self.state == ConnectionState::Ready)
            .map(|made| made.0)
    }

    /// What it is made over.
    pub fn kind(&self) -> PathKind {
        match self.path {
            Path::Mapped => PathKind::Mapped,
            Path::Ub(_) => PathKind::Ub,
            Path::Roce(_) => PathKind::Roce,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some((id, _)) = self.made {
            // SAFETY: submitters keep the connection until their tasks have finished.
            if let Err(error) = unsafe { self.npu.device().destroy_connection(id) } {
                tracing::warn!("leaking {id:?}: {error}");
            }
        }
    }
}
