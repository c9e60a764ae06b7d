//! `jumar doctor` on the drop-in, on stand-in libraries, and on none.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Outcome, exec, folder, run};
use crate::tables::{self, Function};

pub const JUMAR: &str = env!("CARGO_BIN_EXE_jumar");

#[track_caller]
pub fn findings(outcome: &Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).expect(&outcome.stderr)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// A toolkit whose libraries run no task.
struct Toolkit(TempDir);

impl Toolkit {
    /// It lacks the functions `omitted`, and `failing` gives 207001.
    fn new(omitted: &[&str], failing: &str) -> Self {
        let mut source = fs::read_to_string("hal/tests/vendor/fake.c").unwrap();
        source += &format!(
            "__attribute__((constructor)) static void plant(void) {{ \
             strcpy(fake_fail_name, \"{failing}\"); fake_fail_code = 207001; }}\n"
        );
        let kept = tables::functions().into_iter();
        source.extend(
            kept.filter(|it| !omitted.contains(&&*it.name))
                .map(definition),
        );
        let toolkit = Self(folder());
        let lib = toolkit.0.path().join("lib64");
        fs::create_dir(&lib).unwrap();
        fs::write(lib.join("fake.c"), source).unwrap();
        let flags = ["-shared", "-fPIC", "-w", "-o", "libacl_rt.so", "fake.c"];
        run(Command::new("cc").args(flags).current_dir(&lib)).expect(0);
        for name in ["libruntime.so", "libra.so"] {
            fs::hard_link(lib.join("libacl_rt.so"), lib.join(name)).unwrap();
        }
        toolkit
    }

    fn doctor(&self, arguments: &str) -> Command {
        let mut command = Command::new(JUMAR);
        command.arg("doctor").args(arguments.split_whitespace());
        command.env_clear().env("ASCEND_HOME_PATH", self.0.path());
        command.env("FAKE_SOC", "Ascend910B3");
        command
    }
}

fn definition(function: Function) -> String {
    let (name, kinds) = (
        function.name,
        function.parameters.iter().map(|(_, kind)| kind),
    );
    let output = kinds.clone().position(|kind| kind == "*mut *mut void");
    let names = Vec::from_iter((0..kinds.len()).map(|index| format!("a{index}")));
    let declared = Vec::from_iter(names.iter().map(|name| format!("long {name}")));
    format!(
        "long {name}({}) {{ long a[9] = {{{}}}; return fake_call(\"{name}\", a, {}); }}\n",
        declared.join(", "),
        names.join(", "),
        output.map_or(-1, |index| index as i32)
    )
}

/// Status 1, and one line that has all of `parts`.
#[track_caller]
fn fails_with(command: &mut Command, parts: &[&str]) -> Outcome {
    let outcome = run(command).expect(1);
    assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
    parts
        .iter()
        .fold(outcome, |outcome, part| outcome.says(part))
}

#[track_caller]
fn assert_shows(outcome: &Outcome, parts: &[&str]) {
    for part in parts {
        assert!(
            outcome.stdout.contains(part),
            "no {part:?} in:\n{}",
            outcome.stdout
        );
    }
}

#[test]
fn with_no_library_it_says_what_was_tried_and_what_to_do() {
    let empty = Toolkit(folder());
    let parts = [
        "cannot load libacl_rt.so: tried libacl_rt.so (cannot open",
        "lib64/libascendcl.so (cannot open",
        "install the CANN toolkit",
    ];
    assert_eq!(fails_with(&mut empty.doctor("--probe"), &parts).stdout, "");
    let outcome = fails_with(&mut empty.doctor("--format json"), &parts);
    let error = findings(&outcome)["error"].as_str().unwrap().to_owned();
    assert_eq!(outcome.stderr, format!("error: {error}\n"));
}

#[test]
fn a_stub_and_an_unknown_chip_are_named() {
    let toolkit = Toolkit::new(&[], "");
    let stub = "lib64/libacl_rt.so: aclInit failed with code 100039 (stub library, no driver)";
    fails_with(
        toolkit.doctor("").env("FAKE_INIT", "100039"),
        &[stub, "install the Ascend driver"],
    );
    let chip =
        "lib64/libacl_rt.so: the chip \"Ascend310P3\" is not supported: expected Ascend910B1";
    fails_with(toolkit.doctor("").env("FAKE_SOC", "Ascend310P3"), &[chip]);
}

#[test]
fn a_missing_public_symbol_is_an_error() {
    let parts = ["lib64/libacl_rt.so lacks aclrtFree; jumar needs CANN 8.5.0"];
    fails_with(&mut Toolkit::new(&["aclrtFree"], "").doctor(""), &parts);
}

#[test]
fn a_missing_internal_symbol_is_a_lack_with_a_remedy() {
    let toolkit = Toolkit::new(&["RaTypicalQpModify"], "");
    let package = toolkit.0.path().join("share/info/runtime");
    fs::create_dir_all(&package).unwrap();
    fs::write(package.join("version.info"), "Version=8.5.0\n").unwrap();
    let outcome = run(&mut toolkit.doctor("")).expect(0);
    let parts = [
        "runtime package: version 8.5.0",
        "Devices: 3 x Ascend910B3 (chip 910b)",
        "2: physical id 6",
        "LACKS RoCE: ",
        "libra.so lacks RaTypicalQpModify\n    to do: install the runtime and hcomm packages",
    ];
    assert_shows(&outcome, &parts);
    assert!(!outcome.stdout.contains("drop-in"));
}

#[test]
fn a_950_has_a_ccu_unless_its_calls_are_missing() {
    let doctor = |omitted| {
        let toolkit = Toolkit::new(&[omitted], "");
        run(toolkit.doctor("").env("FAKE_SOC", "Ascend950PR_9599")).expect(0)
    };
    assert_shows(&doctor("RaCustomChannel"), &["a CCU on each of two dies"]);
    let outcome = doctor("rtCCULaunch");
    assert_shows(&outcome, &["LACKS the CCU: ", "lacks rtCCULaunch"]);
    assert!(!outcome.stdout.contains("a CCU on"));
}

#[test]
fn a_vendor_error_has_its_function_code_and_meaning() {
    let parts = ["device 0: aclrtSetDevice failed with code 207001 (out of memory)"];
    fails_with(
        &mut Toolkit::new(&[], "aclrtSetDevice").doctor("--probe"),
        &parts,
    );
}

#[test]
fn a_device_that_runs_no_task_differs_from_the_mock() {
    let toolkit = Toolkit::new(&[], "");
    let outcome = fails_with(
        &mut toolkit.doctor("--probe --only a_double_record"),
        &["failed checks: 0, differences from the mock: 1"],
    );
    let lines = "two records\n    device: let two waits pass\n    mock:   let one wait pass\n";
    assert_shows(&outcome, &[lines]);
    // Its clock stands still, too.
    let outcome = fails_with(
        &mut toolkit.doctor("--probe --only events::"),
        &["failed checks: 2, differences from the mock: 2"],
    );
    assert_shows(&outcome, &["was timed at 0ns", "is only 0ns later"]);
}

#[test]
fn bad_options_are_refused_before_any_library_is_loaded() {
    let empty = Toolkit(folder());
    for (arguments, words) in [
        ("--faults", "--probe"),
        (
            "--probe --only faults::",
            "--only \"faults::\" matches no check",
        ),
        ("--probe --rank-table absent.json", "absent.json"),
    ] {
        run(&mut empty.doctor(arguments)).expect(2).says(words);
    }
}

#[test]
fn a_lone_device_gets_the_checks_that_need_no_peer() {
    let probe = [JUMAR, "doctor", "--probe", "--format", "json"];
    let outcome = run(exec("--chip 910b --ranks 1").args(probe)).expect_clean();
    let found = findings(&outcome);
    let [only] = list(&found["probe"]["runs"]) else {
        panic!("{found:#}");
    };
    assert_eq!(
        (&found["drop_in"], &only["devices"]),
        (&json!(true), &json!([0, 0]))
    );
    assert_eq!(list(&found["probe"]["untried"]).len(), 2);
    // Integers wrap, and ties go to the even neighbour.
    for (sum, bits) in [
        ("int8 max + 1", "0x80"),
        ("int32 min - 1", "0x7fffffff"),
        ("fp16 2048 + 1", "0x6800"),
        ("fp16 2050 + 1", "0x6802"),
        ("bf16 258 + 1", "0x4382"),
    ] {
        let seen = json!({"name": format!("{sum} in a copy"), "text": bits});
        assert!(list(&only["observations"]).contains(&seen), "{only:#}");
    }
}

#[test]
fn without_the_wiring_ub_is_not_probed() {
    let mut command = exec("--ranks 2");
    command.args(["env", "-u", "JUMAR_TOPO_FILE", JUMAR, "doctor", "--probe"]);
    let outcome = run(command.args(["--only", "a_signal_records"])).expect_clean();
    let parts = [
        "jumar's drop-in: these are mock devices",
        "mapped within a server (devices 0 and 1): 1 passed",
        "Not probed, UB within a server: which ports face each other is unknown: give --rank-table",
    ];
    assert_shows(&outcome, &parts);
}
