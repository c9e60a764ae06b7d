//! Why a call failed, and the vendor's code for that.

use std::fmt::Display;
use std::ops::RangeInclusive;

use jumar::ErrorKind;

use crate::abi::constants::*;

pub type Result<T> = std::result::Result<T, Refusal>;

/// HCCP's codes for which its headers have no name.
pub mod ra {
    pub const LINE_TAKEN: i32 = 128003;
    pub const BAD_REGION: i32 = 128102;
    pub const INVALID: i32 = 128103;
    pub const IN_USE: i32 = 128108;
    pub const NO_DEVICE: i32 = 228002;
    pub const EXISTS: i32 = 328002;
    pub const IMPORTED: i32 = 328102;
    pub const INIT_FAILED: i32 = 528001;
    pub const OTHER_FAILED: i32 = 528301;
}

/// ACL and the runtime have one set of codes, HCCP another, and HCCL a third.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Null,
    Invalid,
    Stale,
    Unsupported,
    Exhausted,
    InUse,
    NoMachine,
    Internal,
    /// This code, whatever the library.
    Code(i32),
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub cause: Cause,
    pub reason: String,
    /// Whether a correct program meets it too, so that it deserves no warning.
    pub is_routine: bool,
}

impl Cause {
    #[cold]
    pub fn because(self, reason: impl Display) -> Refusal {
        Refusal {
            cause: self,
            reason: reason.to_string(),
            is_routine: false,
        }
    }

    /// The code that `function` returns.
    pub fn code(self, function: &str) -> i32 {
        if function.starts_with("Hccl") {
            return self.hccl_code();
        }
        let (runtime, hccp) = match self {
            Self::Null if function.starts_with("acl") => return ACL_ERROR_INVALID_PARAM,
            Self::Null | Self::Invalid => (ACL_ERROR_RT_PARAM_INVALID, ra::INVALID),
            Self::Stale => (ACL_ERROR_RT_INVALID_HANDLE, ra::INVALID),
            Self::Unsupported => (ACL_ERROR_RT_FEATURE_NOT_SUPPORT, OTHERS_ENOTSUPP),
            Self::Exhausted => (ACL_ERROR_RT_RESOURCE_ALLOC_FAIL, ROCE_ENOMEM),
            Self::InUse => (ACL_ERROR_RT_DRV_INTERNAL_ERROR, ra::IN_USE),
            Self::NoMachine => (ACL_ERROR_RT_NO_DEVICE, ra::NO_DEVICE),
            Self::Internal => (ACL_ERROR_RT_INTERNAL_ERROR, ra::OTHER_FAILED),
            Self::Code(code) => return code,
        };
        if function.starts_with("Ra") {
            hccp
        } else {
            runtime
        }
    }

    pub fn hccl_code(self) -> i32 {
        match self {
            Self::Null => HCCL_E_PTR,
            Self::Invalid | Self::Stale => HCCL_E_PARA,
            Self::Unsupported => HCCL_E_NOT_SUPPORT,
            Self::Exhausted | Self::InUse => HCCL_E_UNAVAIL,
            Self::Internal => HCCL_E_INTERNAL,
            Self::NoMachine | Self::Code(ACL_ERROR_INVALID_PARAM..) => HCCL_E_RUNTIME,
            Self::Code(code) => code,
        }
    }
}

impl Refusal {
    #[must_use]
    pub fn routine(self) -> Self {
        Self {
            is_routine: true,
            ..self
        }
    }

    #[must_use]
    pub fn with_code(self, code: i32) -> Self {
        Self {
            cause: Cause::Code(code),
            ..self
        }
    }
}

impl From<jumar::Error> for Refusal {
    fn from(error: jumar::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidArgument | ErrorKind::NotFound => Cause::Invalid,
            ErrorKind::Unsupported => Cause::Unsupported,
            ErrorKind::Exhausted => Cause::Exhausted,
            ErrorKind::InUse => Cause::InUse,
            _ => Cause::Internal,
        }
        .because(error)
    }
}

/// Returns a refusal with a [`Cause`] and a formatted reason.
macro_rules! refuse {
    ($cause:ident $(($code:expr))?, $($reason:tt)*) => {
        return Err($crate::refusal::Cause::$cause $(($code))?.because(format_args!($($reason)*)))
    };
}
pub(crate) use refuse;

pub fn within<T: PartialOrd + Display>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    if !range.contains(&value) {
        let (least, most) = range.into_inner();
        refuse!(
            Invalid,
            "{name} is {value}, but must be from {least} to {most}"
        );
    }
    Ok(())
}

pub fn one_of<T: PartialEq + Display>(name: &str, value: T, allowed: &[T]) -> Result<()> {
    if !allowed.contains(&value) {
        let allowed: Vec<_> = allowed.iter().map(T::to_string).collect();
        refuse!(
            Invalid,
            "{name} is {value}, but must be {}",
            allowed.join(" or ")
        );
    }
    Ok(())
}
