//! Feeds a parser damaged copies of valid samples. The unit tests of private parsers include this too.
//!
//! `JUMAR_FUZZ_CASES` replaces each parser's count, and `JUMAR_SEED` the seed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt::Display;
use std::io::Write;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const MAX_CASE_BYTES: isize = 64 << 20;
const MAX_CASE_TIME: Duration = Duration::from_secs(120);
const MAX_MESSAGE_BYTES: usize = 1000;
const STRANGERS: &[&str] = &[
    "",
    "-1",
    "-0",
    "+1",
    "007",
    "1.0",
    "0.5",
    "1e99",
    "NaN",
    "null",
    "true",
    "[]",
    "{}",
    "[[]]",
    "[{}]",
    "\"\"",
    "\"1\"",
    "é",
    "\u{feff}",
    "\u{1b}",
    "\\u0000",
    "\\ud800",
    "\r",
    "18446744073709551616",
];

/// Runs `parse` on `samples` and on `cases` mutants of them. It says whether it accepts its input.
///
/// Fails, and shows the input, if `parse` panics, hangs or takes much memory.
pub fn fuzz(
    name: &str,
    samples: &[impl AsRef<[u8]>],
    cases: u64,
    mut parse: impl FnMut(&[u8]) -> bool,
) {
    let samples: Vec<_> = samples.iter().map(AsRef::as_ref).collect();
    for sample in &samples {
        assert!(parse(sample), "refused {}", sample.escape_ascii());
    }
    let setting = |key| std::env::var(key).ok().map(|text| text.parse().expect(key));
    let cases = setting("JUMAR_FUZZ_CASES").unwrap_or(cases);
    let seed = setting("JUMAR_SEED").unwrap_or(0);
    let run = format!("{name}, JUMAR_SEED={seed} JUMAR_FUZZ_CASES={cases}");
    let (mut random, watchdog) = (
        Xoshiro256PlusPlus::seed_from_u64(seed),
        watchdog(run.clone()),
    );
    let mut accepted = 0;
    for case in 0..cases {
        let mut mutator = Mutator {
            random: &mut random,
            samples: &samples,
        };
        let input = mutator.mutant();
        watchdog.send(input.clone()).unwrap();
        HEAP.set((0, 0));
        let outcome = catch_unwind(AssertUnwindSafe(|| parse(&input)));
        let (peak, input) = (HEAP.get().1, input.escape_ascii());
        let Ok(is_accepted) = outcome else {
            panic!("{run}: case {case} panicked: {input}");
        };
        assert!(
            peak <= MAX_CASE_BYTES,
            "{run}: case {case} took {peak} bytes: {input}"
        );
        accepted += u64::from(is_accepted);
    }
    println!("{run}: {accepted} accepted");
    assert!(
        0 < accepted && accepted < cases,
        "{run}: the mutants all had one fate"
    );
}

/// Checks that `error` is one short line which a terminal shows as it is, and gives that.
#[track_caller]
pub fn assert_tidy(error: impl Display) -> String {
    let message = error.to_string();
    let is_short = (1..MAX_MESSAGE_BYTES).contains(&message.len());
    assert!(
        is_short && !message.contains(char::is_control),
        "{message:?}"
    );
    message
}

/// Ends the process unless one input follows another in time.
fn watchdog(run: String) -> mpsc::Sender<Vec<u8>> {
    let (sender, inputs) = mpsc::channel();
    std::thread::spawn(move || {
        let mut last = Vec::new();
        loop {
            match inputs.recv_timeout(MAX_CASE_TIME) {
                Ok(input) => last = input,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    // What `eprintln!` writes is captured, and would be lost.
                    _ = writeln!(std::io::stderr(), "{run}: hangs on {}", last.escape_ascii());
                    std::process::abort();
                }
            }
        }
    });
    sender
}

struct Mutator<'a> {
    random: &'a mut Xoshiro256PlusPlus,
    samples: &'a [&'a [u8]],
}

impl Mutator<'_> {
    fn below(&mut self, end: usize) -> usize {
        self.random.random_range(0..end.max(1) as u32) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Mostly small, and otherwise beside a power of two, where limits lie.
    fn number(&mut self) -> u64 {
        let any = self.below(65);
        let power = 1u128 << self.pick(&[0, 1, 1, 2, 3, 6, 8, 14, 16, 32, 64, any, any]);
        (power + self.pick(&[0, 0, 1, 1, 2]) - 1) as u64
    }

    fn mutant(&mut self) -> Vec<u8> {
        let mut bytes = self.pick(self.samples).to_vec();
        let is_text = str::from_utf8(&bytes).is_ok() && !bytes.contains(&0);
        for _ in 0..self.pick(&[1, 1, 1, 2, 2, 3, 6]) {
            let (range, new) = match self.below(5) {
                0 => self.change_bytes(&bytes),
                _ if is_text => self.change_token(&bytes),
                _ => self.change_field(&bytes),
            };
            bytes.splice(range, new);
        }
        if is_text && self.below(50) == 0 {
            let text = format!("\u{feff}{}", String::from_utf8_lossy(&bytes));
            bytes = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            bytes.truncate(bytes.len() - self.below(2));
        }
        bytes
    }

    fn change_bytes(&mut self, bytes: &[u8]) -> (Range<usize>, Vec<u8>) {
        let at = self.below(bytes.len());
        let span = at..bytes.len().min(at + 1 + self.below(8));
        match self.below(5) {
            0 => (at..bytes.len(), Vec::new()),
            1 => (span, Vec::new()),
            2 => (at..at, bytes[span].repeat(self.pick(&[1, 2, 200, 2000]))),
            3 => (at..at, vec![self.below(256) as u8]),
            _ => (span.clone(), span.map(|_| self.below(256) as u8).collect()),
        }
    }

    /// A bit, or a little-endian field.
    fn change_field(&mut self, bytes: &[u8]) -> (Range<usize>, Vec<u8>) {
        let (at, width) = (self.below(bytes.len()), self.pick(&[0, 0, 1, 2, 4, 8]));
        match bytes.get(at) {
            Some(byte) if width == 0 => (at..at + 1, vec![byte ^ 1 << self.below(8)]),
            _ => {
                let width = width.min(bytes.len() - at);
                (at..at + width, self.number().to_le_bytes()[..width].into())
            }
        }
    }

    fn change_token(&mut self, text: &[u8]) -> (Range<usize>, Vec<u8>) {
        let other = self.pick(self.samples);
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        match self.below(12) {
            0..5 => {
                let digits = self.run(text, u8::is_ascii_digit);
                (digits, self.number().to_string().into())
            }
            5 | 6 => (
                self.run(text, is_word),
                other[self.run(other, is_word)].into(),
            ),
            7 => {
                let word = self.run(text, is_word);
                (word.clone(), text[word].to_ascii_uppercase())
            }
            8 => {
                let places = [self.run(text, is_word), self.item(text)];
                (places[self.below(2)].clone(), self.pick(STRANGERS).into())
            }
            9 => (self.item(text), other[self.item(other)].into()),
            kind => {
                let mut item = self.item(text);
                item.end += usize::from(text.get(item.end).is_some_and(|end| b",\n".contains(end)));
                (
                    item.clone(),
                    text[item].repeat(if kind == 10 { 0 } else { 2 }),
                )
            }
        }
    }

    /// A run of bytes of one class.
    fn run(&mut self, text: &[u8], is_in: fn(&u8) -> bool) -> Range<usize> {
        let from = self.below(text.len());
        let at = (from..text.len())
            .chain(0..from)
            .find(|&at| is_in(&text[at]));
        let (before, after) = text.split_at(at.unwrap_or(0));
        let left = before.iter().rev().take_while(|byte| is_in(byte)).count();
        before.len() - left..before.len() + after.iter().take_while(|byte| is_in(byte)).count()
    }

    /// A list or an object with all that it holds, or else what lies between commas or line ends.
    fn item(&mut self, text: &[u8]) -> Range<usize> {
        let start = self.run(text, |byte| b"[{".contains(byte)).start;
        let mut depth = 0;
        let len = text[start..].iter().position(|byte| {
            depth += i32::from(b"[{".contains(byte)) - i32::from(b"]}".contains(byte));
            depth == 0
        });
        match len.filter(|&len| len > 0 && self.below(3) > 0) {
            Some(len) => start..start + len + 1,
            None => self.run(text, |byte| !b",\n[]{}".contains(byte)),
        }
    }
}

thread_local! {
    /// The bytes that this thread has taken less those that it has freed, and the most of that.
    static HEAP: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    let (now, peak) = HEAP.get();
    HEAP.set((now + bytes, peak.max(now + bytes)));
}

// SAFETY: every call goes to the system's allocator unchanged, and counting allocates nothing.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}
