//! The example of a host program. It is compiled in, since a test cannot ask cargo for an example.

#[path = "../../examples/embed.rs"]
mod embed;

use std::env;

use crate::support::{exec, run};

#[test]
fn a_host_program_lends_its_context_stream_and_memory() {
    const AS_EXAMPLE: &str = "JUMAR_TEST_AS_EXAMPLE";
    if env::var_os(AS_EXAMPLE).is_some() {
        return embed::main().unwrap();
    }
    for (machine, ranks) in [
        ("--ranks 9", 9),
        ("--chip 910-93 --ranks 2", 2),
        ("--rank-table tests/data/910b-two-servers.json", 4),
    ] {
        let mut command = exec(machine);
        command
            .arg(env::current_exe().unwrap())
            .env(AS_EXAMPLE, "1");
        let outcome = run(command.args(["embedding::a_host_program", "--nocapture"])).expect(0);
        assert_eq!(outcome.stderr, "");
        let line = format!("{ranks} ranks have the right sums");
        assert!(outcome.stdout.contains(&line), "{}", outcome.stdout);
    }
}
