//! Owners of what the control plane hands out, so that every way out of set-up gives it back.

use std::sync::Arc;
use std::task::Poll;

use crate::net::Eid;
use crate::{Device, Error, ErrorKind, Result, TpHandle, TpQuery, TpReply, TpRequest};

/// A request. It is abandoned if it is dropped before it has ended.
pub(super) struct Question {
    device: Arc<dyn Device>,
    verb: &'static str,
    request: Option<TpRequest>,
}

/// A handle that the control plane listed. It is released on drop.
pub(super) struct Listed {
    pub(super) device: Arc<dyn Device>,
    pub(super) local: Eid,
    pub(super) handle: TpHandle,
}

impl Question {
    pub(super) fn ask(device: &Arc<dyn Device>, query: &TpQuery) -> Result<Self> {
        let verb = match query {
            TpQuery::List { .. } => "list a TP",
            TpQuery::Read { .. } => "read the TP's attributes",
            TpQuery::Write { .. } => "write the TP's attributes",
        };
        let request = device
            .request_tp(query)
            .map_err(|error| failed(verb, error))?;
        Ok(Self {
            device: Arc::clone(device),
            verb,
            request: Some(request),
        })
    }

    /// The reply, if it has come.
    pub(super) fn poll(&mut self) -> Result<Option<TpReply>> {
        let ended = || ErrorKind::Internal.because("a request was polled after it had ended");
        let request = self.request.take().ok_or_else(ended)?;
        match self.device.poll_tp(request) {
            Ok(Poll::Ready(reply)) => Ok(Some(reply)),
            Ok(Poll::Pending) => {
                self.request = Some(request);
                Ok(None)
            }
            Err(error) => Err(failed(self.verb, error)),
        }
    }

    /// The error for a reply to some other question.
    pub(super) fn unexpected(&self, reply: TpReply) -> Error {
        let verb = self.verb;
        ErrorKind::Internal.because(format_args!(
            "asked to {verb}, the device answered {reply:?}"
        ))
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        if let Some(request) = self.request {
            self.device.abandon_tp(request);
        }
    }
}

impl Listed {
    pub(super) fn read(&self, fields: u32) -> Result<Question> {
        let (local, tp) = (self.local, self.handle);
        Question::ask(&self.device, &TpQuery::Read { local, tp, fields })
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        if let Err(error) = self.device.release_tp(self.handle) {
            tracing::warn!("leaking {:?}: {error}", self.handle);
        }
    }
}

fn failed(verb: &str, error: Error) -> Error {
    ErrorKind::Network.because(format_args!("cannot {verb}: {error}"))
}
