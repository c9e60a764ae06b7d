//! Register maps against known offsets and the addresses in the vendor's SQEs.

mod common;

use common::*;
use jumar_tables::Chip;
use jumar_tables::registers::*;

#[test]
fn queue_registers_lie_in_one_page_per_id() {
    use QueueRegister::*;
    for (register, on_950, on_910b) in [
        (SqTail, Some(0x000), Some(0x008)),
        (SqHead, Some(0x010), Some(0x010)),
        (SqEnable, Some(0x014), Some(0x014)),
        (SqState, Some(0x028), None),
        (SqConfig, None, Some(0x200)),
        (TaskControl, None, Some(0x210)),
        (PrefetchClear, None, Some(0x220)),
        (CqHead, Some(0x888), Some(0x888)),
        (CqTail, Some(0x890), Some(0x890)),
    ] {
        for (chip, in_page) in [(A5, on_950), (A2, on_910b), (A3, on_910b)] {
            let offset = in_page.map(|offset| 0x7f_f000 + offset);
            assert_eq!(queue_offset(chip, 2047, register), offset);
            assert_eq!(queue_offset(chip, 2048, register), None);
            if let Some(offset) = offset {
                assert_eq!(queue_register_at(chip, offset), Some((2047, register)));
            }
        }
    }
    for offset in [0x008, 0x210, 0x80_0000, 1 << 44, u64::MAX] {
        assert_eq!(queue_register_at(A5, offset), None);
    }
}

#[test]
fn notifies_lie_at_their_measured_offsets() {
    for (chip, id, offset) in [
        (A5, 17, 0x1008),
        (A5, 4097, 0x20_0008),
        (A5, 65535, 0x1ef_f078),
        (A2, 17, 0x44),
        (A2, 513, 0x1_0004),
        (A3, 8191, 0xf_07fc),
    ] {
        assert_eq!(notify_offset(chip, id), Some(offset));
        assert_eq!(notify_at(chip, offset), Some(id));
    }
    assert_eq!(
        (notify_offset(A5, 65536), notify_offset(A2, 8192)),
        (None, None)
    );
}

#[test]
fn counting_notifies_have_four_registers_on_the_950_only() {
    use CountRegister::*;
    for (id, base) in [(17, 0x1020), (130, 0x1_0040), (2047, 0xf_71e0)] {
        for (register, offset) in [(Status, 0), (Add, 8), (BitWrite, 16), (BitClear, 24)] {
            assert_eq!(counting_offset(A5, id, register), Some(base + offset));
            assert_eq!(counting_at(A5, base + offset), Some((id, register)));
            assert_eq!(counting_offset(A2, id, register), None);
            assert_eq!(counting_at(A2, base + offset), None);
        }
    }
    assert_eq!(counting_offset(A5, 2048, Status), None);
    assert_eq!(counting_table_bytes(A2), 0);
}

#[test]
fn gaps_in_the_tables_hold_no_register() {
    let past_the_end = |bytes| {
        (0..bytes + 0x1000)
            .step_by(4)
            .chain([1, 1 << 63, u64::MAX - 7])
    };
    for (chip, notifies) in [(A5, 65536), (A2, 8192)] {
        let found = past_the_end(notify_table_bytes(chip)).filter_map(|at| notify_at(chip, at));
        assert!(found.eq(0..notifies));
    }
    let found = past_the_end(counting_table_bytes(A5)).filter_map(|at| counting_at(A5, at));
    assert_eq!(found.count(), 4 * 2048);
}

#[test]
fn physical_addresses_are_those_in_the_vendors_sqes() {
    let addrs = |name| {
        let vectors = vectors().into_iter();
        vectors
            .filter(move |v| v.chip == A2 && v.name == name)
            .map(|v| v.get::<u64>("write_addr"))
    };
    let notifies = [(A2, 1, 7), (A2, 3, 3932), (A3, 15, 8191)];
    for (addr, (chip, phy_id, id)) in addrs("write-value").zip(notifies) {
        assert_eq!(physical_notify(chip, phy_id, id), Some(addr));
        let offset = notify_offset(chip, id).unwrap();
        assert_eq!(
            physical_at(chip, addr),
            Some((phy_id, Physical::Notify { offset }))
        );
    }
    for (addr, (chip, phy_id)) in addrs("rdma-doorbell").zip([(A2, 0), (A2, 5), (A3, 7)]) {
        assert_eq!(physical_roce_doorbell(chip, phy_id), Some(addr));
        assert_eq!(
            physical_at(chip, addr),
            Some((phy_id, Physical::RoceDoorbell))
        );
    }
}

#[test]
fn physical_addresses_end_where_an_sqe_stops_reaching() {
    assert_eq!(physical_roce_doorbell(A2, 63), Some(0x1_f820_0000_0230));
    assert_eq!(physical_roce_doorbell(A2, 64), None);
    assert_eq!(physical_notify(A3, u32::MAX, 0), None);
    assert_eq!(physical_notify(A5, 0, 0), None);
    for &chip in Chip::ALL {
        for addr in [
            0,
            0x6_a00f_fffc,
            0x6_a020_0000,
            0x2_0020_0000_0230,
            u64::MAX,
        ] {
            assert_eq!(physical_at(chip, addr), None);
        }
    }
}
