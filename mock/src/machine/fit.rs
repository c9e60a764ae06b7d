//! How large a heap to map, where the process's address space is limited.

use std::io;

const LEAST_BYTES: u64 = 256 << 20;
/// What is left to the rest of the process, for its threads and allocations.
const SPARE_BYTES: u64 = 512 << 20;

/// Halves the heap until `map` takes it with room to spare.
pub(super) fn largest<T>(wanted_bytes: u64, map: impl Fn(u64) -> io::Result<T>) -> io::Result<T> {
    let mut bytes = wanted_bytes.max(LEAST_BYTES);
    let mut mapped = map(bytes);
    while mapped.is_err() && bytes > LEAST_BYTES {
        bytes /= 2;
        let spare = if bytes > LEAST_BYTES { SPARE_BYTES } else { 0 };
        mapped = map(bytes + spare).map(drop).and_then(|()| map(bytes));
    }
    mapped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heap_that_was_cut_down_leaves_room_if_it_can() {
        let within = |limit_mib: u64| {
            let map = |bytes: u64| match bytes >> 20 {
                mib if mib <= limit_mib => Ok(mib),
                _ => Err(io::ErrorKind::OutOfMemory.into()),
            };
            largest(8 << 30, map).ok()
        };
        let found = [9000, 4700, 4100, 300, 200].map(within);
        assert_eq!(found, [Some(8192), Some(4096), Some(2048), Some(256), None]);
    }
}
