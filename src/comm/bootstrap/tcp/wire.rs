//! Messages as bytes: a 32-bit length, a tag, then the fields, all little-endian.
//!
//! Reading checks every field, so a message that was read names only ranks that exist.

use std::io::{self, Read, Write};

use jumar_hal::{Error, ErrorKind};

use super::Key;
use crate::comm::bootstrap::board::MAX_CALL;
use crate::comm::bootstrap::sheet::Locator;
use crate::comm::bootstrap::{DeviceTag, Topic};
use crate::comm::signature::{Signature, WORDS};
use crate::plan::Rank;
use crate::topology::MAX_RANKS;

/// Of the messages and of the root info.
pub(super) const VERSION: u32 = 1;
/// The longest message from a connection that has not been admitted.
pub(super) const MAX_HELLO_BYTES: usize = 128;
pub(super) const MAX_BYTES: usize = 64 << 10;
/// Errors' texts and lists of ranks are cut to fit.
const MAX_TEXT_BYTES: usize = 4096;
const MAX_LISTED_RANKS: usize = 1024;
const NO_RANK: u32 = u32::MAX;

#[derive(Debug, PartialEq)]
pub(super) enum Message {
    /// A rank's first. The answer is `Welcome` or `Failed`.
    Hello(Hello),
    /// With the place of the board.
    Welcome(Locator),
    /// From a rank, with the receiver; from the host, with the sender.
    Mail(Rank, Topic, Vec<u8>),
    /// A rank's call. The answer is `Agreed`, when the board has passed it, or `Failed`.
    Ask(u64, Signature),
    Agreed(u64),
    Failed(Error),
    /// A rank's last call. The answer is `Farewell`.
    Leave(u64),
    Farewell,
    /// The rank that left after the fewest calls, and its last call.
    Left(Rank, u64),
    /// The earliest call that some ranks have not reached, and those ranks.
    Absent(u64, Vec<Rank>),
    /// An import of a window is released. From a rank, with the owner; from the host, with the
    /// importer.
    Released(Rank, u32),
    /// This rank has released all its imports, or its connection has ended.
    Closed(Rank),
    /// The host asks whether a rank is alive, and the rank answers with the same.
    RollCall,
    /// A rank in the host's process.
    HostedBy(Rank),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Hello {
    pub(super) key: Key,
    pub(super) rank: Rank,
    pub(super) ranks: u32,
    pub(super) timeout_ms: u64,
    pub(super) process: u64,
    pub(super) pid: u32,
    pub(super) device: DeviceTag,
}

impl Message {
    pub(super) fn write(&self, mut to: impl Write) -> io::Result<()> {
        let mut frame = vec![0; 4];
        let mut put = |tag: u8, words: &[u32], longs: &[u64], rest: &[u8]| {
            frame.push(tag);
            frame.extend(words.iter().flat_map(|word| word.to_le_bytes()));
            frame.extend(longs.iter().flat_map(|long| long.to_le_bytes()));
            frame.extend(rest);
        };
        match self {
            Self::Hello(hello) => put(
                1,
                &[VERSION, hello.ranks, hello.rank, hello.pid],
                &[hello.timeout_ms, hello.process, hello.device.0],
                &hello.key,
            ),
            Self::Welcome(board) => put(2, &[board.pid, board.fd], &[board.identity], &[]),
            Self::Mail(rank, topic, bytes) => put(3, &[*rank], &[topic.0], bytes),
            Self::Ask(number, signature) => {
                put(4, &[], &[&[*number], &signature.0[..]].concat(), &[]);
            }
            Self::Agreed(number) => put(5, &[], &[*number], &[]),
            Self::Failed(error) => {
                let [rank, peer] =
                    [error.rank(), error.peer()].map(|rank| rank.map_or(NO_RANK, |r| r as u32));
                let text = error.to_string();
                let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
                put(6, &[error.kind() as u32, rank, peer], &[], text.as_bytes());
            }
            Self::Leave(last) => put(7, &[], &[*last], &[]),
            Self::Farewell => put(8, &[], &[], &[]),
            Self::Left(rank, last) => put(9, &[*rank], &[*last], &[]),
            Self::Absent(number, ranks) => {
                let listed = ranks.iter().take(MAX_LISTED_RANKS);
                let listed: Vec<_> = listed.flat_map(|rank| rank.to_le_bytes()).collect();
                put(10, &[], &[*number], &listed);
            }
            Self::Released(rank, window) => put(11, &[*rank, *window], &[], &[]),
            Self::Closed(rank) => put(12, &[*rank], &[], &[]),
            Self::RollCall => put(13, &[], &[], &[]),
            Self::HostedBy(rank) => put(14, &[*rank], &[], &[]),
        }
        let len = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&len.to_le_bytes());
        to.write_all(&frame)
    }

    /// Reads one message of at most `max_bytes`, for a meeting of `ranks`. Input that ends early
    /// is `UnexpectedEof`, and a bad message `InvalidData`.
    pub(super) fn read(mut from: impl Read, max_bytes: usize, ranks: u32) -> io::Result<Self> {
        let mut len = [0; 4];
        from.read_exact(&mut len)?;
        let len = below("the length", u32::from_le_bytes(len), max_bytes as u32 + 1)?;
        let mut body = vec![0; len as usize];
        from.read_exact(&mut body)?;
        let mut fields = Fields(&body);
        let message = fields.message(ranks)?;
        match fields.0.len() {
            0 => Ok(message),
            extra => Err(invalid(format!("a message has {extra} bytes too many"))),
        }
    }
}

/// What is left of a message.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn message(&mut self, ranks: u32) -> io::Result<Message> {
        Ok(match self.bytes()? {
            [1] => Message::Hello(self.hello()?),
            [2] => Message::Welcome(Locator {
                pid: self.word()?,
                fd: self.word()?,
                identity: self.long()?,
            }),
            [3] => Message::Mail(self.rank(ranks)?, Topic(self.long()?), self.rest().into()),
            [4] => {
                let (number, mut words) = (self.call()?, [0; WORDS]);
                for word in &mut words {
                    *word = self.long()?;
                }
                Message::Ask(number, Signature(words))
            }
            [5] => Message::Agreed(self.call()?),
            [6] => Message::Failed(self.error()?),
            [7] => Message::Leave(self.call()?),
            [8] => Message::Farewell,
            [9] => Message::Left(self.rank(ranks)?, self.call()?),
            [10] => {
                let (number, mut absent) = (self.call()?, Vec::new());
                while !self.0.is_empty() {
                    absent.push(self.rank(ranks)?);
                }
                Message::Absent(number, absent)
            }
            [11] => Message::Released(self.rank(ranks)?, self.word()?),
            [12] => Message::Closed(self.rank(ranks)?),
            [13] => Message::RollCall,
            [14] => Message::HostedBy(self.rank(ranks)?),
            [tag] => return Err(invalid(format!("no message has the tag {tag}"))),
        })
    }

    fn hello(&mut self) -> io::Result<Hello> {
        let version = self.word()?;
        if version != VERSION {
            let why = format!("the format version is {version}, expected {VERSION}");
            return Err(invalid(why));
        }
        let ranks = below("the number of ranks", self.word()?, MAX_RANKS as u32 + 1)?;
        Ok(Hello {
            ranks,
            rank: self.rank(ranks)?,
            pid: self.word()?,
            timeout_ms: self.long()?,
            process: self.long()?,
            device: DeviceTag(self.long()?),
            key: self.bytes()?,
        })
    }

    fn error(&mut self) -> io::Result<Error> {
        let kind = below("an error's kind", self.word()?, ErrorKind::ALL.len() as u32)?;
        // An error may name a rank that was refused for being out of range.
        let mut rank = || match self.word()? {
            NO_RANK => Ok(None),
            rank => below("a rank", rank, MAX_RANKS as u32).map(|rank| Some(rank as usize)),
        };
        let (rank, peer) = (rank()?, rank()?);
        let text = str::from_utf8(self.rest()).map_err(|_| invalid("a text is not UTF-8"))?;
        let error = ErrorKind::ALL[kind as usize].because(text);
        let error = rank.into_iter().fold(error, Error::with_rank);
        Ok(peer.into_iter().fold(error, Error::with_peer))
    }

    fn rank(&mut self, ranks: u32) -> io::Result<Rank> {
        below("a rank", self.word()?, ranks)
    }

    fn call(&mut self) -> io::Result<u64> {
        below("a call's number", self.long()?, MAX_CALL)
    }

    fn word(&mut self) -> io::Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn long(&mut self) -> io::Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let split = self.0.split_first_chunk();
        let (bytes, rest) = split.ok_or_else(|| invalid("a message is too short"))?;
        self.0 = rest;
        Ok(*bytes)
    }

    fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }
}

fn below<T: Copy + Into<u64>>(what: &str, value: T, end: T) -> io::Result<T> {
    match (value.into(), end.into()) {
        (found, end) if found < end => Ok(value),
        (found, end) => Err(invalid(format!(
            "{what} is {found}, expected less than {end}"
        ))),
    }
}

pub(super) fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzzer::{assert_tidy, fuzz};

    fn bytes_of(message: &Message) -> Vec<u8> {
        let mut bytes = Vec::new();
        message.write(&mut bytes).unwrap();
        bytes
    }

    fn read(bytes: &[u8]) -> io::Result<Message> {
        Message::read(bytes, MAX_BYTES, 4)
    }

    #[test]
    fn an_error_crosses_with_kind_rank_peer_and_message() {
        let message = Message::Failed(ErrorKind::Fault.because("no").with_rank(3).with_peer(1));
        let bytes = b"\x0f\0\0\0\x06\x06\0\0\0\x03\0\0\0\x01\0\0\0no";
        assert_eq!(bytes_of(&message), bytes);
        assert_eq!(read(bytes).unwrap(), message);
    }

    #[test]
    fn a_long_error_is_cut_between_characters() {
        let failed = |chars| Message::Failed(ErrorKind::Aborted.because("€".repeat(chars)));
        assert_eq!(read(&bytes_of(&failed(30_000))).unwrap(), failed(1365));
    }

    fn samples() -> impl Iterator<Item = Message> {
        let hello = Hello {
            key: [7; 16],
            rank: 1,
            ranks: 4,
            timeout_ms: 5,
            process: 6,
            pid: 8,
            device: DeviceTag(9),
        };
        let errors = ErrorKind::ALL.iter().map(|kind| kind.because("why"));
        let messages = [
            Message::Hello(hello),
            Message::Welcome(Locator {
                pid: 1,
                fd: 2,
                identity: 3,
            }),
            Message::Mail(3, Topic::new(1, 2), vec![9, 8]),
            Message::Ask(70, Signature([1, 2, 3, 4, u64::MAX])),
            Message::Agreed(70),
            Message::Leave(71),
            Message::Farewell,
            Message::Left(2, 71),
            Message::Absent(9, vec![0, 3]),
            Message::Released(1, 9),
            Message::Closed(2),
            Message::RollCall,
            Message::HostedBy(3),
        ];
        messages.into_iter().chain(errors.map(Message::Failed))
    }

    #[test]
    fn fuzzed_messages_are_refused_or_are_written_as_they_were_read() {
        // Without the length, which few changes would leave right.
        let bodies = Vec::from_iter(samples().map(|message| bytes_of(&message).split_off(4)));
        fuzz("bootstrap messages", &bodies, 20_000, |body| {
            let frame = [&(body.len() as u32).to_le_bytes(), body].concat();
            _ = read(body).map_err(assert_tidy);
            match read(&frame).map_err(assert_tidy) {
                // Those that long are cut.
                Ok(_) if body.len() > MAX_TEXT_BYTES => true,
                Ok(message) => {
                    assert_eq!(bytes_of(&message), frame);
                    true
                }
                Err(_) => false,
            }
        });
    }

    #[test]
    fn messages_come_back_and_no_damage_to_them_goes_unseen() {
        for message in samples() {
            let bytes = bytes_of(&message);
            assert_eq!(read(&bytes).unwrap(), message);
            for at in 0..bytes.len() {
                let cut = read(&bytes[..at]).unwrap_err();
                assert_eq!(cut.kind(), io::ErrorKind::UnexpectedEof);
                for bit in 0..8 {
                    let mut flipped = bytes.clone();
                    flipped[at] ^= 1 << bit;
                    assert_ne!(read(&flipped).ok().as_ref(), Some(&message));
                }
            }
        }
    }
}
