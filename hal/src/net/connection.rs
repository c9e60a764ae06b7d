//! One end of a connection, set up by polling.
#![allow(unsafe_code)]

use std::task::Poll;

use super::UbContext;
use super::route::Route;
use crate::{
    ConnectionConfig, ConnectionId, Error, ErrorKind, Exported, Npu, PathKind, QueuePairConfig,
    Result,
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
///
/// Poll it until it is exchangeable, send its [`record`](Self::record) to the peer, and
/// [`import`](Self::import) the peer's. Any error makes it invalid, and is the answer to every
/// later step. It can be dropped at any point, and leaves nothing behind.
#[derive(Debug)]
pub struct Connection {
    npu: Npu,
    path: Path,
    stage: Stage,
    /// Only over UB. Declared after `stage`, so that the jetty goes before its TP.
    route: Option<Box<Route>>,
}

#[derive(Debug)]
enum Stage {
    Init,
    Made { end: End, is_connected: bool },
    Invalid(Error),
}

/// The device's side of a connection. It is destroyed on drop.
#[derive(Debug)]
struct End {
    npu: Npu,
    id: ConnectionId,
    record: Exported,
}

impl Connection {
    /// Nothing is made before the first poll.
    pub fn new(npu: &Npu, path: Path) -> Self {
        Self {
            npu: npu.clone(),
            path,
            stage: Stage::Init,
            route: None,
        }
    }

    /// Takes the next step, if it can be taken now.
    pub fn poll(&mut self) -> Result<ConnectionState> {
        match &self.stage {
            Stage::Init => self.make().map_err(|error| self.fail(error))?,
            Stage::Made { .. } => {}
            Stage::Invalid(cause) => return Err(cause.clone()),
        }
        Ok(self.state())
    }

    /// What the peer must import. Asking before the connection is exchangeable is an error.
    pub fn record(&mut self) -> Result<Exported> {
        match &self.stage {
            Stage::Init => Err(self.fail(too_early("give its record"))),
            Stage::Made { end, .. } => Ok(end.record.clone()),
            Stage::Invalid(cause) => Err(cause.clone()),
        }
    }

    /// Ties this end to the peer's `record`. That is an error before the connection is
    /// exchangeable, and does nothing once it is ready.
    pub fn import(&mut self, record: &Exported) -> Result<()> {
        let outcome = match &mut self.stage {
            Stage::Init => Err(too_early("import a record")),
            Stage::Made {
                is_connected: true, ..
            } => Ok(()),
            Stage::Made { end, is_connected } => self
                .npu
                .device()
                .connect(end.id, record)
                .map(|()| *is_connected = true),
            Stage::Invalid(cause) => Err(cause.clone()),
        };
        outcome.map_err(|error| self.fail(error))?;
        tracing::debug!(device = self.npu.info().id, path = ?self.kind(), "a link is up");
        Ok(())
    }

    /// How far it has come.
    pub fn state(&self) -> ConnectionState {
        match self.stage {
            Stage::Init => ConnectionState::Init,
            Stage::Made {
                is_connected: false,
                ..
            } => ConnectionState::Exchangeable,
            Stage::Made { .. } => ConnectionState::Ready,
            Stage::Invalid(_) => ConnectionState::Invalid,
        }
    }

    /// The handle for tasks and registrations, once it is ready.
    pub fn id(&self) -> Option<ConnectionId> {
        match &self.stage {
            Stage::Made { end, is_connected } => is_connected.then_some(end.id),
            _ => None,
        }
    }

    /// What it is made over.
    pub fn kind(&self) -> PathKind {
        match self.path {
            Path::Mapped => PathKind::Mapped,
            Path::Ub(_) => PathKind::Ub,
            Path::Roce(_) => PathKind::Roce,
        }
    }

    /// Makes this end, unless it still waits for the control plane.
    fn make(&mut self) -> Result<()> {
        let config = match &self.path {
            Path::Mapped => ConnectionConfig::Mapped,
            Path::Roce(config) => ConnectionConfig::Roce(*config),
            Path::Ub(context) => {
                let route = match &mut self.route {
                    Some(route) => route,
                    none => none.insert(Box::new(Route::new(&self.npu, context)?)),
                };
                match route.poll()? {
                    Poll::Ready(jetty) => ConnectionConfig::Ub(jetty),
                    Poll::Pending => return Ok(()),
                }
            }
        };
        let (id, record) = self.npu.device().create_connection(&config)?;
        let end = End {
            npu: self.npu.clone(),
            id,
            record,
        };
        self.stage = Stage::Made {
            end,
            is_connected: false,
        };
        Ok(())
    }

    /// Gives everything back. A connection that is ready never fails, so no task can name it.
    fn fail(&mut self, cause: Error) -> Error {
        tracing::warn!(device = self.npu.info().id, path = ?self.kind(), "a link has failed: {cause}");
        self.stage = Stage::Invalid(cause.clone());
        self.route = None;
        cause
    }
}

impl Drop for End {
    fn drop(&mut self) {
        // SAFETY: the id is given out only once the connection is ready. From then on this runs only
        // when the connection is dropped, and submitters keep it until their tasks have finished.
        if let Err(error) = unsafe { self.npu.device().destroy_connection(self.id) } {
            tracing::warn!("leaking {:?}: {error}", self.id);
        }
    }
}

fn too_early(verb: &str) -> Error {
    ErrorKind::InvalidArgument.because(format_args!(
        "a connection cannot {verb} before it is exchangeable: poll it first"
    ))
}
