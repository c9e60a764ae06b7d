//! The copy engine.

use jumar_tables::Reduction;
use jumar_tables::stars::{error_type, sdma_error};

use super::effect::Effect;
use super::stars::Code;
use super::{Refusal, refuse};
use crate::map::{Map, Rights, Route};

/// Checks an SDMA descriptor of `device`, and says by which route its bytes go.
#[inline(always)]
pub(super) fn prepare(
    map: &Map,
    device: u32,
    [src, dst]: [u64; 2],
    len: u64,
    reduce: Option<Reduction>,
) -> Result<(Effect<'_>, Route), Box<Refusal<Code>>> {
    let bad = |code, verb: &str, addr: u64, why: &dyn std::fmt::Display| {
        refuse(
            Code(error_type::EXCEPTION, code),
            format_args!("SDMA cannot {verb} {len} bytes at {addr:#x}: {why}"),
        )
    };
    let source = map.translate(device, src, len, Rights::READ);
    let source = source.and_then(|(target, route)| Ok((target.memory()?, route)));
    let (from, from_route) = source.map_err(|why| bad(sdma_error::READ, "read", src, &why))?;
    let target = map.translate(device, dst, len, Rights::to_store(reduce.is_some()));
    let (to, to_route) = target.map_err(|why| bad(sdma_error::WRITE, "write", dst, &why))?;
    let effect = Effect::new(from, to, reduce);
    let effect = effect.map_err(|why| bad(sdma_error::WRITE, "write", dst, &why))?;
    let route = if from_route == Route::Local {
        to_route
    } else {
        from_route
    };
    Ok((effect, route))
}
