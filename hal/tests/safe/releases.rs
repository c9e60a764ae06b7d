//! What is given back, in which order, and what is leaked instead.

use jumar_hal::{Access, ConnectionId, ErrorKind, Exported, MockDevice, RegionId, Result};

use crate::{Log, broken, scripted};

#[test]
fn a_failed_upload_frees_its_allocation() {
    let (npu, log) = scripted(|device, _| {
        device.expect_upload().return_const(Err(broken("no DMA")));
    });
    assert_eq!(npu.upload(&[1u8]).unwrap_err(), broken("no DMA"));
    assert_eq!(log.take(), ["free 0x1000"]);
}

#[test]
fn a_failed_upload_ends_its_lease() -> Result<()> {
    let (npu, _) = scripted(|device, _| {
        let uploads = device.expect_upload().withf(|bytes, _| bytes == [2]);
        uploads.return_const(Err(broken("no DMA")));
    });
    let buffer = npu.upload(&[1u8])?;
    assert_eq!(buffer.write(&[2u8]), Err(broken("no DMA")));
    buffer.write(&[3u8])
}

#[test]
fn a_dropped_stream_stops_before_its_buffers_are_freed() -> Result<()> {
    let (npu, log) = scripted(|_, _| {});
    let stream = npu.stream()?;
    stream.copy(&npu.upload(&[1u8])?, &npu.upload(&[2u8])?)?;
    assert_eq!(log.take(), [""; 0]);
    drop(stream);
    assert_eq!(log.take(), ["destroy", "free 0x1000", "free 0x2000"]);
    Ok(())
}

#[test]
fn a_stream_that_cannot_be_stopped_keeps_its_buffers_for_ever() -> Result<()> {
    let (npu, log) = scripted(|device, _| {
        device
            .expect_destroy_stream()
            .return_const(Err(broken("stuck")));
    });
    let (stream, from, to) = (npu.stream()?, npu.upload(&[1u8])?, npu.upload(&[2u8])?);
    stream.copy(&from, &to)?;
    drop(stream);
    assert_eq!(to.write(&[3u8]).unwrap_err().kind(), ErrorKind::InUse);
    drop((from, to));
    assert_eq!(log.take(), [""; 0]);
    Ok(())
}

/// Registration works, and the first `failures` attempts to undo it do not.
fn with_regions(mut failures: u32) -> impl FnOnce(&mut MockDevice, &Log) {
    move |device, log| {
        let log = log.clone();
        device
            .expect_register()
            .return_const(Ok((RegionId(1), Exported(Vec::new()))));
        device.expect_deregister().returning(move |_| {
            log.note("deregister");
            failures = match failures.checked_sub(1) {
                Some(left) => left,
                None => return Ok(()),
            };
            Err(broken("busy"))
        });
    }
}

#[test]
fn memory_outlives_its_region_and_is_leaked_with_it() -> Result<()> {
    for (failures, expected) in [
        (0, &["deregister", "free 0x1000"][..]),
        (1, &["deregister"]),
    ] {
        let (npu, log) = scripted(with_regions(failures));
        let region = npu.register(ConnectionId(1), npu.upload(&[1u8])?.all(), Access::Read)?;
        assert_eq!(log.take(), [""; 0]);
        drop(region);
        assert_eq!(log.take(), expected);
    }
    Ok(())
}

#[test]
fn deregistering_can_be_tried_again_and_succeeds_once() -> Result<()> {
    let (npu, log) = scripted(with_regions(1));
    let (region, _) = npu.register(ConnectionId(1), npu.upload(&[1u8])?.all(), Access::Read)?;
    assert_eq!(region.deregister(), Err(broken("busy")));
    region.deregister()?;
    region.deregister()?;
    drop(region);
    assert_eq!(log.take(), ["deregister", "deregister", "free 0x1000"]);
    Ok(())
}
