//! Completion statuses, declared once for both directions.

/// Declares `enum Status` from rows of `Variant = code => code in the vendor's API, "meaning";`.
macro_rules! statuses {
    ($(#[$doc:meta])* $int:ident {
        $($variant:ident = $code:literal => $api_code:literal, $meaning:literal;)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Status {
            $(
                #[doc = concat!("`", stringify!($code), "`: ", $meaning, ".")]
                $variant,
            )+
            /// Any other code.
            Unknown($int),
        }

        impl Status {
            /// The status that a completion's code stands for.
            #[inline]
            pub const fn from_code(code: $int) -> Self {
                match code {
                    $($code => Self::$variant,)+
                    _ => Self::Unknown(code),
                }
            }

            /// The code in a completion.
            #[inline]
            pub const fn code(self) -> $int {
                match self {
                    $(Self::$variant => $code,)+
                    Self::Unknown(code) => code,
                }
            }

            #[inline]
            const fn api_code(self) -> Option<u32> {
                match self {
                    $(Self::$variant => Some($api_code),)+
                    Self::Unknown(_) => None,
                }
            }
        }

        impl core::fmt::Display for Status {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self {
                    $(Self::$variant => f.pad($meaning),)+
                    Self::Unknown(code) => write!(f, "unknown status {code:#x}"),
                }
            }
        }
    };
}
pub(crate) use statuses;
