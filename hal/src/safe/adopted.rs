//! Streams and memory that a host program lends.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::queue::Queue;
use super::stream::Shared;
use super::{Buffer, Npu, Owned, Stream, pump};
use crate::{DataType, ErrorKind, Result, Span, StreamId};

impl Npu {
    /// Takes a stream that the backend has just adopted.
    pub(crate) fn adopted_stream(&self, id: StreamId, patience: Duration) -> Result<Stream> {
        Stream::new(self, id, Some(patience))
    }

    /// Takes memory that the backend has just adopted.
    pub(crate) fn adopted_buffer(&self, span: Span, dtype: DataType, count: usize) -> Buffer {
        Buffer::new(Owned::new(self.device(), span, None), dtype, count)
    }

    /// Bytes that somebody else has allocated, and frees.
    ///
    /// # Safety
    /// What is used of `span` stays allocated meanwhile, and no other access races with that use.
    #[doc(hidden)]
    pub unsafe fn borrow(&self, span: Span) -> Buffer {
        let memory = Owned::borrowed(self.device(), span);
        Buffer::new(memory, DataType::U8, span.len as usize)
    }
}

impl Shared {
    /// Waits until the device has the whole backlog, so that what the host program queues next runs
    /// behind it. After `limit` the stream fails, since nothing may be submitted later.
    pub(super) fn flush(self: &Arc<Self>, limit: Duration) -> Result<()> {
        let started = Instant::now();
        let mut moved = started;
        let step = |queue: &mut Queue| {
            if queue.has_backlog() {
                queue.inspect()?;
            }
            if queue.has_backlog() && started.elapsed() >= limit {
                let late = format!("the work could not be submitted within {limit:?}");
                let error = queue.explain(ErrorKind::Timeout.because(late), u64::MAX - 1);
                return Err(queue.fail(error, queue.in_flight()));
            }
            queue.check().map(|()| queue.has_backlog())
        };
        while self.with_queue(step)? {
            match pump::pump_all() {
                true => moved = Instant::now(),
                false => thread::sleep(pump::backoff(moved.elapsed())),
            }
        }
        Ok(())
    }
}
