//! Root info as text and as bytes. Nothing here dials.

use jumar::ErrorKind::{InvalidArgument, Unsupported};
use jumar::{Rendezvous, RootInfo};

use super::secret_of;
use crate::support::assert_error;

const SECRET: &str = "000102030405060708090a0b0c0d0e0f";

#[test]
fn text_and_bytes_have_the_stated_form() {
    let text = format!("jumar-1/127.0.0.1:4321/{SECRET}");
    let info: RootInfo = format!("{text}\n").parse().unwrap();
    assert_eq!(
        (info.address().port(), info.to_string()),
        (4321, text.clone())
    );
    let mut bytes = text.into_bytes();
    bytes.resize(4108, 0);
    assert_eq!(info.to_bytes()[..], bytes);
    assert_eq!(RootInfo::from_bytes(&bytes), Ok(info));
}

#[test]
fn each_host_is_on_loopback_with_a_secret_of_its_own_that_debug_hides() {
    let [(host, info), (_, other)] = [(); 2].map(|()| Rendezvous::host().unwrap());
    assert!(info.address().ip().is_loopback());
    assert_ne!(secret_of(&info), secret_of(&other));
    let shown = format!("RootInfo({})", info.address());
    assert_eq!(format!("{info:?}"), shown);
    assert_eq!(format!("{host:?}"), format!("Rendezvous(host of {shown})"));
}

#[test]
fn a_bad_root_info_is_refused_without_showing_its_secret() {
    for (start, kind, words) in [
        ("", InvalidArgument, "expected jumar-VERSION/ADDRESS/SECRET"),
        (
            "jumar-2/127.0.0.1:1/",
            Unsupported,
            "version is 2, expected 1",
        ),
        ("jumar-1/", InvalidArgument, "expected an IP address"),
        ("jumar-1/localhost:1/", InvalidArgument, "an IP address"),
        (
            "jumar-1/192.0.2.1:1/",
            InvalidArgument,
            "192.0.2.1:1, expected a loopback",
        ),
        ("jumar-1/[2001:db8::1]:1/", InvalidArgument, "a loopback"),
        ("jumar-1/0.0.0.0:1/", InvalidArgument, "a loopback"),
        ("jumar-1/127.0.0.1:0/", InvalidArgument, "a port from 1"),
        ("jumar-1/127.0.0.1:1/0", InvalidArgument, "32 hex digits"),
    ] {
        let parsed = format!("{start}{SECRET}").parse::<RootInfo>();
        let error = assert_error(parsed, kind, words);
        assert!(!error.to_string().contains(SECRET));
    }
    for bytes in [&[][..], &[0; 4108], &[0xff; 4108]] {
        assert_error(RootInfo::from_bytes(bytes), InvalidArgument, "root info: ");
    }
}
