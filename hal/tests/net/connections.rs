//! The connection state machine, and the jetty's settings.

use std::task::Poll;

use jumar_hal::ErrorKind::{InvalidArgument, Unsupported};
use jumar_hal::net::ConnectionState::{Exchangeable, Init, Invalid, Ready};
use jumar_hal::net::LinkProtocol::{self, UbCtp, UbRtp, UbTp, Uboe};
use jumar_hal::net::{Connection, Path, UbContext};
use jumar_hal::{
    ConnectionConfig, ConnectionId, Exported, JettyConfig, PathKind, QueuePairConfig, Result,
    TpHandle, TpProtocol,
};

use crate::plane::{PROTOCOLS, Plane, finish, key, uboe_eid};
use crate::{address, assert_fails};

fn context(protocol: LinkProtocol) -> UbContext {
    let key = key(protocol.try_into().unwrap_or(TpProtocol::Ctp), 4);
    UbContext::new(protocol, key.local, key.remote)
}

fn every_path() -> impl Iterator<Item = Path> {
    let ub = [UbCtp, UbTp, UbRtp, Uboe].map(|protocol| Path::Ub(context(protocol).with_depth(64)));
    [Path::Mapped, Path::Roce(QueuePairConfig::default())]
        .into_iter()
        .chain(ub)
}

fn peer_record() -> Exported {
    Exported(vec![0xaa, 0xbb])
}

fn make(connection: &mut Connection) -> Result<()> {
    finish(|| match connection.poll()? {
        Init => Ok(Poll::Pending),
        _ => Ok(Poll::Ready(())),
    })
}

fn connect(connection: &mut Connection) -> Result<()> {
    make(connection)?;
    connection.import(&peer_record())
}

fn jetty(plane: &Plane, context: UbContext) -> (Connection, JettyConfig) {
    let mut connection = Connection::new(&plane.npu, Path::Ub(context));
    connect(&mut connection).unwrap();
    match plane.books().configs.last() {
        Some(&ConnectionConfig::Ub(jetty)) => (connection, jetty),
        other => panic!("{other:?} is not a jetty"),
    }
}

fn set_variable(plane: &Plane, name: &'static str, value: &str) {
    let value = value.to_owned();
    let lookup = move |asked: &str| (asked == name).then(|| value.clone().into());
    plane.npu.tp_manager().set_environment(lookup);
}

#[test]
fn every_path_goes_from_init_to_ready_and_leaves_nothing() {
    fn shareable(_: &(impl Send + Sync)) {}
    for path in every_path() {
        let plane = Plane::with(|books| books.delay = 2);
        let mut connection = Connection::new(&plane.npu, path);
        shareable(&connection);
        assert_eq!((connection.state(), connection.id()), (Init, None));
        assert!(plane.books().calls.is_empty());

        make(&mut connection).unwrap();
        assert_eq!(
            (connection.poll(), connection.id()),
            (Ok(Exchangeable), None)
        );
        assert_eq!(connection.record(), Ok(Exported(vec![1])));

        connection.import(&peer_record()).unwrap();
        assert_eq!(
            (connection.poll(), connection.id()),
            (Ok(Ready), Some(ConnectionId(1)))
        );
        connection.import(&Exported(vec![0xcc])).unwrap();
        assert_eq!(connection.record(), Ok(Exported(vec![1])));
        assert_eq!(plane.books().imported, [(ConnectionId(1), peer_record())]);

        drop(connection);
        assert!(plane.holds_nothing());
    }
}

#[test]
fn mapped_and_roce_paths_need_one_poll_and_no_control_plane() {
    let mut roce = QueuePairConfig::default();
    roce.depth = Some(32);
    for (path, config, kind) in [
        (Path::Mapped, ConnectionConfig::Mapped, PathKind::Mapped),
        (
            Path::Roce(roce),
            ConnectionConfig::Roce(roce),
            PathKind::Roce,
        ),
    ] {
        let plane = Plane::new();
        let mut connection = Connection::new(&plane.npu, path);
        assert_eq!(
            (connection.poll(), connection.kind()),
            (Ok(Exchangeable), kind)
        );
        assert_eq!(plane.books().calls, ["create_connection"]);
        assert_eq!(plane.books().configs, [config]);
    }
}

#[test]
fn jetty_takes_its_settings_from_the_context_and_the_tp() {
    let plane = Plane::new();
    let (connection, config) = jetty(&plane, context(Uboe).with_qos(7).with_depth(128));
    let mut expected = JettyConfig::new(uboe_eid(1), TpHandle(100), TpProtocol::Uboe);
    expected.psn = plane.lease(key(TpProtocol::Uboe, 7)).unwrap().tp().psn;
    (expected.priority, expected.error_timeout, expected.depth) = (4, 16, Some(128));
    assert_eq!((config, connection.kind()), (expected, PathKind::Ub));

    let (_, config) = jetty(&plane, context(UbCtp));
    assert_eq!(
        (config.local, config.priority, config.depth),
        (address("fe80::1").eid(), 5, None)
    );
}

#[test]
fn an_old_control_plane_gives_priority_2_and_is_not_asked_for_attributes() {
    let plane = Plane::with(|books| books.port.has_tp_attributes = false);
    let (_, config) = jetty(&plane, context(UbTp));
    assert_eq!((config.priority, config.error_timeout), (2, 16));
    assert_eq!(plane.count("request_tp"), 1);
}

#[test]
fn connections_share_a_tp_which_goes_after_the_last_jetty() {
    let plane = Plane::new();
    let (first, config) = jetty(&plane, context(UbTp));
    let asked = plane.count("request_tp");
    let (second, same) = jetty(&plane, context(UbTp));
    assert_eq!((same, plane.count("request_tp")), (config, asked));
    assert_eq!(plane.npu.tp_manager().uses(&key(TpProtocol::Tp, 4)), 2);
    plane.books().calls.clear();
    drop((first, second));
    assert_eq!(
        plane.books().calls,
        ["destroy_connection", "destroy_connection", "release_tp"]
    );
}

#[test]
fn failure_at_any_call_gives_everything_back_and_is_final() {
    for path in every_path() {
        let sound = Plane::with(|books| books.delay = 1);
        let mut model = Connection::new(&sound.npu, path.clone());
        connect(&mut model).unwrap();
        let calls = sound.books().calls.clone();
        // The read of the retry settings, a request and two polls, is the only step that may fail.
        let reads_retries = matches!(&path, Path::Ub(context) if context.protocol() != UbCtp);
        let is_optional = |index| reads_retries && (3..=5).contains(&(calls.len() - index));
        for (index, call) in calls.iter().enumerate() {
            let plane = Plane::with(|books| (books.delay, books.fail_at) = (1, Some(index)));
            let mut connection = Connection::new(&plane.npu, path.clone());
            let outcome = connect(&mut connection);
            if is_optional(index) {
                assert_eq!((outcome, connection.state()), (Ok(()), Ready));
                drop(connection);
                assert!(plane.holds_nothing(), "{path:?}, call {index}");
                continue;
            }
            let cause = outcome.unwrap_err();
            assert!(cause.to_string().ends_with(call), "{cause}");
            assert!(plane.holds_nothing(), "{path:?}, call {index}");
            assert_eq!((connection.state(), connection.id()), (Invalid, None));
            assert_eq!(connection.poll().unwrap_err(), cause);
            assert_eq!(connection.record().unwrap_err(), cause);
            assert_eq!(connection.import(&peer_record()).unwrap_err(), cause);
        }
    }
}

#[test]
fn dropping_after_any_poll_leaves_nothing() {
    for path in every_path() {
        let is_made_within = |polls| {
            let plane = Plane::with(|books| books.delay = 1);
            let mut connection = Connection::new(&plane.npu, path.clone());
            let is_made = (0..polls).any(|_| connection.poll().unwrap() == Exchangeable);
            drop(connection);
            assert!(plane.holds_nothing(), "{path:?}, {polls} polls");
            assert_eq!(
                plane.count("abandon_tp"),
                usize::from(polls > 0 && !is_made)
            );
            is_made
        };
        assert!((0..20).any(is_made_within));
    }
}

#[test]
fn a_record_asked_for_or_given_too_early_invalidates() {
    let steps: [fn(&mut Connection) -> Result<()>; 2] = [
        |connection| connection.record().map(drop),
        |connection| connection.import(&peer_record()),
    ];
    for (step, polls) in steps.into_iter().flat_map(|step| [(step, 0), (step, 2)]) {
        let plane = Plane::new();
        let mut connection = Connection::new(&plane.npu, Path::Ub(context(UbCtp)));
        assert!((0..polls).all(|_| connection.poll() == Ok(Init)));
        assert_fails(
            step(&mut connection),
            InvalidArgument,
            "before it is exchangeable",
        );
        assert_eq!(connection.state(), Invalid);
        assert!(plane.holds_nothing());
    }
}

#[test]
fn a_jetty_that_cannot_be_destroyed_still_gives_back_its_tp() {
    let plane = Plane::with(|books| books.fails_to_free = true);
    drop(jetty(&plane, context(UbTp)));
    assert!(plane.holds_nothing());
}

#[test]
fn bad_settings_fail_the_first_poll_before_any_request() {
    for (context, kind, words) in [
        (
            context(LinkProtocol::UbMem),
            Unsupported,
            "UB_MEM has no transport paths",
        ),
        (context(UbCtp).with_depth(15), InvalidArgument, "depth 15"),
        (
            context(Uboe).with_depth(8193),
            InvalidArgument,
            "expected 16 to 8192",
        ),
        (context(UbTp), InvalidArgument, "HCOMM_TA_RTP_UB_TIMEOUT"),
    ] {
        let plane = Plane::new();
        set_variable(&plane, "HCOMM_TA_RTP_UB_TIMEOUT", "soon");
        assert_fails(
            Connection::new(&plane.npu, Path::Ub(context)).poll(),
            kind,
            words,
        );
        assert_eq!(plane.count("request_tp"), 0);
    }
}

#[test]
fn each_protocol_reads_its_own_timeout_variable() {
    for (name, value, expected) in [
        ("HCOMM_TA_CTP_UB_TIMEOUT", "", [8, 16, 16, 16]),
        ("HCOMM_TA_CTP_UB_TIMEOUT", "0", [0, 16, 16, 16]),
        ("HCOMM_TA_RTP_UB_TIMEOUT", "31", [8, 31, 31, 16]),
        ("HCOMM_TA_RTP_UBOE_TIMEOUT", "5", [8, 16, 16, 5]),
    ] {
        let plane = Plane::new();
        set_variable(&plane, name, value);
        let timeout = |protocol| plane.npu.tp_manager().configured_timeout(protocol).unwrap();
        assert_eq!(PROTOCOLS.map(timeout), expected);
    }
}

#[test]
fn a_bad_timeout_is_refused_by_name_and_value() {
    let plane = Plane::new();
    for value in [
        "32",
        "256",
        "-1",
        "+1",
        "8s",
        " 8",
        "0x8",
        "99999999999999999999",
    ] {
        set_variable(&plane, "HCOMM_TA_CTP_UB_TIMEOUT", value);
        let words =
            format!("HCOMM_TA_CTP_UB_TIMEOUT is {value:?}: expected a whole number from 0 to 31");
        let timeout = plane.npu.tp_manager().configured_timeout(TpProtocol::Ctp);
        assert_fails(timeout, InvalidArgument, &words);
    }
}

#[test]
fn jetty_timeout_outlasts_the_tps_retries() {
    for (protocol, configured, at, retries, expected) in [
        (UbTp, "16", 1, 7, 16),
        (UbTp, "16", 2, 7, 24),
        (UbTp, "0", 1, 3, 8),
        (UbCtp, "8", 3, 7, 8),
        (UbTp, "7", 0, 7, 7),
        (UbRtp, "15", 2, 2, 15),
        (UbRtp, "15", 2, 3, 16),
        (Uboe, "0", 4, 3, 16),
        (Uboe, "31", 3, 6, 31),
        (Uboe, "31", 3, 255, 24),
    ] {
        let plane = Plane::with(|books| {
            (books.attributes.ack_timeout, books.attributes.retries) = (at, retries)
        });
        plane
            .npu
            .tp_manager()
            .set_environment(move |_| Some(configured.into()));
        let (_, config) = jetty(&plane, context(protocol));
        assert_eq!(
            config.error_timeout, expected,
            "{protocol:?} {configured} {at} {retries}"
        );
    }
}

#[test]
fn a_failed_read_of_the_retries_keeps_the_configured_timeout() {
    let plane =
        Plane::with(|books| (books.attributes.ack_timeout, books.attributes.retries) = (3, 7));
    let _lease = plane.lease(key(TpProtocol::Tp, 4)).unwrap();
    set_variable(&plane, "HCOMM_TA_RTP_UB_TIMEOUT", "3");
    plane.fail_next_call();
    assert_eq!(jetty(&plane, context(UbTp)).1.error_timeout, 3);
    assert_eq!(jetty(&plane, context(UbTp)).1.error_timeout, 24);
}
