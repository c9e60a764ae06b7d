//! The bit-fields of the vendor's structs.

/// A run of bits in little-endian bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits {
    pub first: usize,
    pub width: usize,
}

impl Bits {
    pub fn get(self, bytes: &[u8]) -> u128 {
        let bit = |at: usize| u128::from(bytes[at / 8] >> (at % 8) & 1);
        (0..self.width).map(|i| bit(self.first + i) << i).sum()
    }

    pub fn set(self, bytes: &mut [u8], value: u128) {
        for (i, at) in (self.first..self.first + self.width).enumerate() {
            bytes[at / 8] &= !(1 << (at % 8));
            bytes[at / 8] |= ((value >> i) as u8 & 1) << (at % 8);
        }
    }

    /// The field of a word of flags.
    pub fn of(self, flags: u32) -> u32 {
        self.get(&flags.to_le_bytes()) as u32
    }

    pub fn is_set(self, flags: u32) -> bool {
        self.of(flags) != 0
    }

    pub const fn mask(self) -> u32 {
        ((1 << self.width) - 1) << self.first
    }
}

macro_rules! bits {
    ($($type:ident { $($field:ident $first:literal + $width:literal),* $(,)? })*) => {
        $(pub mod $type {
            $(pub const $field: super::Bits = super::Bits { first: $first, width: $width };)*
        })*

        #[cfg(test)]
        pub const ALL: &[(&str, &str, Bits)] =
            &[$($((stringify!($type), stringify!($field), $type::$field)),*),*];
    };
}

bits! {
    rt_ub_db_detail_info_t { FUNCTION_ID 0 + 7, DIE_ID 7 + 1 }
    tp_type_cap { RTP 0 + 1, CTP 1 + 1 }
    reg_seg_flag { TOKEN_POLICY 0 + 3, ACCESS 5 + 6, TOKEN_ID_VALID 13 + 1 }
    import_seg_flag { MAPPING 7 + 1 }
    jfs_flag { ERROR_SUSPEND 1 + 1 }
    cstm_jfs_flag { SQ_CSTM 0 + 1 }
    get_tp_cfg_flag { CTP 0 + 1, RTP 1 + 1, UBOE 3 + 1 }
    jfs_wr_flag {
        PLACE_ORDER 0 + 2, COMP_ORDER 2 + 1, FENCE 3 + 1, COMPLETE_ENABLE 5 + 1, INLINE_FLAG 6 + 1,
    }
    tp_attr {
        RETRY_TIMES_INIT 0 + 3, AT 3 + 5, SIP 8 + 128, DIP 136 + 128, DSCP 373 + 6, SL 384 + 4,
        SL_BITMAP 440 + 16, DSCP_CONFIG_MODE 456 + 1,
    }
}
