//! The conversation that yields a TP: list it, read its service levels, write its settings.

use std::sync::Arc;

use super::control::{Listed, Question};
use super::{LevelRule, Tp, TpKey, qos};
use crate::net::Eid;
use crate::{Device, ErrorKind, Result, TpAttributes, TpProtocol, TpQuery, TpReply, UbPort};

const PCIE_CARD_PRIORITY: u8 = 2;

/// A TP in the making. Dropping it gives back all that it holds.
pub(super) struct Setup {
    /// Declared before `stage`, so that a request ends before the TP that it names.
    question: Question,
    stage: Stage,
    key: TpKey,
    rule: LevelRule,
    local: Eid,
    port: UbPort,
}

/// What `question` asks.
enum Stage {
    List,
    Read(Arc<Listed>),
    Write {
        listed: Arc<Listed>,
        level: u8,
        /// The write after this one.
        next: Option<TpQuery>,
    },
}

/// The TP, and the owner of its handle.
pub(super) type Made = (Tp, Arc<Listed>);

impl Setup {
    pub(super) fn start(device: &Arc<dyn Device>, key: TpKey, rule: LevelRule) -> Result<Self> {
        let local = key.eid(key.local, &**device)?;
        let remote = key.eid(key.remote, &**device)?;
        let port = device.ub_port(local)?;
        let protocol = key.protocol;
        let question = Question::ask(
            device,
            &TpQuery::List {
                local,
                remote,
                protocol,
            },
        )?;
        Ok(Self {
            question,
            stage: Stage::List,
            key,
            rule,
            local,
            port,
        })
    }

    /// Takes one step, if its answer has come. A TP or an error ends the set-up.
    pub(super) fn poll(&mut self, device: &Arc<dyn Device>) -> Result<Option<Made>> {
        let Some(reply) = self.question.poll()? else {
            return Ok(None);
        };
        match (std::mem::replace(&mut self.stage, Stage::List), reply) {
            (Stage::List, TpReply::Listed(None)) => {
                Err(ErrorKind::NotFound.because("the control plane knows no route"))
            }
            (Stage::List, TpReply::Listed(Some(handle))) => {
                let (device, local) = (Arc::clone(device), self.local);
                self.read(Arc::new(Listed {
                    device,
                    local,
                    handle,
                }))
            }
            (Stage::Read(listed), TpReply::Attributes(read)) => {
                let level = self.rule.service_level(read.service_levels, self.key.qos)?;
                let writes = self.writes(&listed, level, read);
                self.write(listed, level, writes)
            }
            (
                Stage::Write {
                    listed,
                    level,
                    next,
                },
                TpReply::Written,
            ) => self.write(listed, level, [next, None]),
            (_, reply) => Err(self.question.unexpected(reply)),
        }
    }

    fn read(&mut self, listed: Arc<Listed>) -> Result<Option<Made>> {
        if self.port.is_pcie_card || !self.port.has_tp_attributes {
            let priority = self.port.is_pcie_card.then_some(PCIE_CARD_PRIORITY);
            return self.finish(listed, priority).map(Some);
        }
        let mut fields = TpAttributes::SERVICE_LEVELS | TpAttributes::SERVICE_LEVEL;
        if matches!(self.key.protocol, TpProtocol::UbRtp | TpProtocol::Uboe) {
            fields |= TpAttributes::DSCP | TpAttributes::DSCP_MODE;
        }
        self.question = listed.read(fields)?;
        self.stage = Stage::Read(listed);
        Ok(None)
    }

    /// The writes that the protocol needs, in order.
    fn writes(&self, listed: &Listed, level: u8, read: TpAttributes) -> [Option<TpQuery>; 2] {
        let mut attributes = TpAttributes {
            service_level: level,
            ..read
        };
        let sets_dscp = read.dscp_mode == 0;
        if sets_dscp {
            attributes.dscp = qos::dscp(&self.port.dscp_by_qos, self.key.qos);
        }
        let second = match self.key.protocol {
            TpProtocol::Ctp => return [None, None],
            TpProtocol::Tp => None,
            TpProtocol::UbRtp => sets_dscp.then_some(TpAttributes::DSCP),
            TpProtocol::Uboe => {
                attributes.source_ip = self.key.local.eid().0;
                attributes.destination_ip = self.key.remote.eid().0;
                let ips = TpAttributes::SOURCE_IP | TpAttributes::DESTINATION_IP;
                Some(ips | TpAttributes::ETHERNET | TpAttributes::DSCP)
            }
        };
        let (local, tp) = (listed.local, listed.handle);
        let write = |fields| TpQuery::Write {
            local,
            tp,
            fields,
            attributes,
        };
        [Some(write(TpAttributes::SERVICE_LEVEL)), second.map(write)]
    }

    fn write(
        &mut self,
        listed: Arc<Listed>,
        level: u8,
        [first, next]: [Option<TpQuery>; 2],
    ) -> Result<Option<Made>> {
        let Some(query) = first else {
            return self.finish(listed, Some(level)).map(Some);
        };
        self.question = Question::ask(&listed.device, &query)?;
        self.stage = Stage::Write {
            listed,
            level,
            next,
        };
        Ok(None)
    }

    fn finish(&self, listed: Arc<Listed>, priority: Option<u8>) -> Result<Made> {
        let random = getrandom::u32().map_err(|error| {
            ErrorKind::Runtime.because(format_args!("cannot draw a sequence number: {error}"))
        })?;
        let tp = Tp {
            handle: listed.handle,
            local: listed.local,
            priority,
            psn: random & 0xffff,
            has_attributes: self.port.has_tp_attributes,
        };
        Ok((tp, listed))
    }
}
