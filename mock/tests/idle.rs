//! Waiting costs next to no CPU time. This is a program of its own, to measure the whole process.

use std::thread;
use std::time::Duration;

use jumar_hal::{Chip, ErrorKind, Result};
use jumar_mock::Machine;
use nix::time::ClockId;

const WAIT: Duration = Duration::from_secs(1);

fn cpu_time() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap().into()
}

#[test]
fn waiting_ranks_do_not_burn_a_core() -> Result<()> {
    // With the ring empty behind the wait, and with a backlog that cannot move.
    for queued in [0, 2100] {
        let machine = Machine::new(Chip::Ascend950, 4)?;
        let blocked = |device| {
            let npu = machine.npu(device)?;
            let (stream, never) = (npu.stream()?, npu.notify()?);
            stream.run_on_host(|| {})?;
            stream.wait(&never, 600 * WAIT)?;
            (0..queued).try_for_each(|_| stream.record(&never))?;
            Ok(stream)
        };
        let streams = (0..4).map(blocked).collect::<Result<Vec<_>>>()?;

        let before = cpu_time();
        thread::scope(|scope| {
            for stream in &streams {
                scope.spawn(|| {
                    let error = stream.synchronize_timeout(WAIT).unwrap_err();
                    assert_eq!(error.kind(), ErrorKind::Timeout);
                });
            }
        });
        let spent = cpu_time() - before;
        assert!(
            spent < WAIT / 2,
            "four ranks spent {spent:?} waiting for {WAIT:?}"
        );
    }
    Ok(())
}
