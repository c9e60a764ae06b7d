//! The `jumar` commands that the README and the manual show.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::support::{folder, run};

/// Lines with these words are run elsewhere: by `.ci`, the benchmark, or the tests of their tool.
const ELSEWHERE: [&str; 5] = ["cargo ", "apt-get ", "micromamba ", "./env/", "mpirun "];

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let opening = format!("```{language}\n");
    let rests = page.split(&opening).skip(1);
    rests.map(|it| it.split_once("```").unwrap().0).collect()
}

/// The line as it runs here: on the mock where it wants an NPU, and short where it sweeps sizes.
fn adapted(line: &str) -> String {
    let mut line = line.split("  #").next().unwrap().trim_end().to_owned();
    let wants_an_npu = line.starts_with("jumar doctor") || line.contains("--backend vendor");
    if wants_an_npu && !line.starts_with("jumar exec") {
        line = format!("jumar exec --ranks 4 -- {line}");
    }
    if line.contains("jumar bench") && !line.contains(" -e ") {
        line += " -e 16K";
    }
    line + "\n"
}

#[test]
#[ignore = "needs make"]
fn every_command_succeeds() {
    let (root, jumar) = (env!("CARGO_MANIFEST_DIR"), env!("CARGO_BIN_EXE_jumar"));
    let (root, programs) = (Path::new(root), Path::new(jumar).parent().unwrap());
    let hccl = include_str!("../../docs/hccl.md");
    let pages = fs::read_dir(root.join("docs")).unwrap();
    let pages = pages.map(|entry| entry.unwrap().path());
    let (mut commands, mut output) = (0, String::new());
    for page in pages.chain([root.join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let lines = blocks(&text, "sh").into_iter().flat_map(str::lines);
        let lines = lines.filter(|line| !ELSEWHERE.iter().any(|word| line.contains(word)));
        let script: String = lines.map(adapted).collect();
        let home = folder();
        symlink(root.join("tests"), home.path().join("tests")).unwrap();
        for (name, language) in [("sum.c", "c"), ("app.c", "c"), ("Makefile", "make")] {
            fs::write(home.path().join(name), blocks(hccl, language)[0]).unwrap();
        }
        let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-exc", &script]).current_dir(home.path());
        shell.env("PATH", path).env("HOME", home.path());
        output += &run(&mut shell).expect(0).stdout;
        commands += script.lines().filter(|it| it.starts_with("jumar")).count();
    }
    assert!(commands >= 25, "{commands}");
    assert!(output.contains("8 ranks agree on 28") && output.contains("16 ranks agree on 120"));
}
