//! What is written as one word: in an option, or in a variable. Nothing here dials.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use jumar::mock::InjectedFault;
use jumar::topology::Dims;
use jumar::{RootInfo, algorithm_named};

use crate::fuzzer::{assert_tidy, fuzz};

/// What `bytes` spell, which must survive being printed.
fn read<T: FromStr<Err: Display> + Display + PartialEq + Debug>(bytes: &[u8]) -> Result<T, String> {
    let value: T = String::from_utf8_lossy(bytes)
        .parse()
        .map_err(assert_tidy)?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value));
    Ok(value)
}

#[test]
fn fuzzed_faults_survive_printing() {
    let samples = [
        "kill:rank=1,call=2",
        "slow:ms=5,rank=0",
        "drop-notify:rank=1,nth=2",
        "flip-bit:rank=1,nth=2",
        "error-cqe:from=0,to=1,nth=3",
        "link-down:nth=3,to=1,from=0",
    ];
    fuzz("faults", &samples, 10_000, |bytes| {
        read::<InjectedFault>(bytes).is_ok_and(|fault| fault.check(8).map_err(assert_tidy).is_ok())
    });
}

#[test]
fn fuzzed_root_info_survives_printing_and_no_error_shows_its_secret() {
    let secret = "f0e1d2c3b4a5968778695a4b3c2d1e0f";
    let samples =
        ["127.0.0.1:4321", "[::1]:9"].map(|address| format!("jumar-1/{address}/{secret}"));
    fuzz("root info", &samples, 10_000, |bytes| {
        match read::<RootInfo>(bytes) {
            Ok(info) => {
                assert!(info.address().ip().is_loopback());
                assert_eq!(RootInfo::from_bytes(&info.to_bytes()), Ok(info));
                true
            }
            Err(message) => {
                assert!(message.starts_with("root info: ") && !message.contains(&secret[..8]));
                false
            }
        }
    });
}

#[test]
fn fuzzed_shapes_and_names_of_algorithms_survive_printing() {
    fuzz("shapes", &["4x2x8", "16", "2X2"], 5000, |bytes| {
        read::<Dims>(bytes).is_ok()
    });
    let samples = ["auto", "ring_mesh_double-binary-tree", "Halving-Doubling"];
    fuzz("algorithms", &samples, 1000, |bytes| {
        let name = algorithm_named(&String::from_utf8_lossy(bytes)).map_err(assert_tidy);
        name.inspect(|name| assert_eq!(algorithm_named(name).as_ref(), Ok(name)))
            .is_ok()
    });
}
