//! A fingerprint that ranks on different hosts can compare.

use jumar_hal::net::Address;

use super::Protocols;

/// FNV-1a over explicit bytes. `std::hash` is no use here: what it feeds a hasher may differ
/// between compilers and architectures.
pub(crate) struct Digest(u64);

impl Digest {
    pub fn new() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }

    pub fn numbers(&mut self, numbers: &[u32]) {
        for number in numbers {
            self.bytes(&number.to_le_bytes());
        }
    }

    pub fn text(&mut self, text: &str) {
        self.numbers(&[text.len() as u32]);
        self.bytes(text.as_bytes());
    }

    pub fn address(&mut self, address: Address) {
        self.bytes(&address.eid().0);
    }

    pub fn protocols(&mut self, protocols: Protocols) {
        self.text(&protocols.to_string());
    }

    pub fn finish(self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_published_fnv_1a_vector() {
        let mut digest = Digest::new();
        digest.bytes(b"foobar");
        assert_eq!(digest.finish(), 0x8594_4171_f739_67e8);
    }
}
