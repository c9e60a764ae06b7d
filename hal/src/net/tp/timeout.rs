//! How long a jetty waits for an acknowledgement.

use std::ffi::OsString;

use crate::net::quoted;
use crate::{ErrorKind, Result, TpAttributes, TpProtocol};

/// The attributes that [`outlast_retries`] needs.
pub(in crate::net) const TIMEOUT_FIELDS: u32 = TpAttributes::RETRIES | TpAttributes::ACK_TIMEOUT;

/// The first of each run of eight codes, with the run's time.
const JETTY_WAITS_MS: [(u8, u32); 4] = [(0, 512), (8, 4000), (16, 8000), (24, 32_000)];
const MAX_CODE: u32 = 31;

pub(super) fn configured(
    protocol: TpProtocol,
    lookup: &dyn Fn(&str) -> Option<OsString>,
) -> Result<u8> {
    let (name, default) = match protocol {
        TpProtocol::Ctp => ("HCOMM_TA_CTP_UB_TIMEOUT", 8),
        TpProtocol::Tp | TpProtocol::UbRtp => ("HCOMM_TA_RTP_UB_TIMEOUT", 16),
        TpProtocol::Uboe => ("HCOMM_TA_RTP_UBOE_TIMEOUT", 16),
    };
    let Some(value) = lookup(name).filter(|value| !value.is_empty()) else {
        return Ok(default);
    };
    let text = value.to_string_lossy();
    match super::decimal(&text) {
        Some(code @ ..=MAX_CODE) => Ok(code as u8),
        _ => Err(ErrorKind::InvalidArgument.because(format_args!(
            "{name} is {}: expected a whole number from 0 to {MAX_CODE}",
            quoted(&text)
        ))),
    }
}

/// The `configured` code, raised if the jetty would give up while its TP still retries.
pub(in crate::net) fn outlast_retries(configured: u8, tp: &TpAttributes) -> u8 {
    let attempt_ms = match tp.ack_timeout {
        0 => 16,
        1 => 128,
        3 => 4000,
        _ => 1000,
    };
    let total_ms = attempt_ms * (u32::from(tp.retries) + 1);
    let outlasts = |&(_, wait_ms): &(u8, u32)| wait_ms > total_ms;
    if outlasts(&JETTY_WAITS_MS[usize::from(configured / 8)]) {
        return configured;
    }
    let [.., longest] = JETTY_WAITS_MS;
    JETTY_WAITS_MS
        .into_iter()
        .find(outlasts)
        .unwrap_or(longest)
        .0
}
