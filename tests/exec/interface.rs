//! The library's symbols and its headers, against the measured tables.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::process::Command;

use crate::support::{HOME, Program, run};
use crate::tables::{self, Field, Function, declare};

fn exported() -> BTreeSet<String> {
    let listed = run(Command::new("nm")
        .args(["-D", "--defined-only"])
        .arg(HOME.join("lib64/libacl_rt.so")))
    .expect(0);
    let names = listed
        .stdout
        .lines()
        .filter_map(|line| line.split(' ').nth(2));
    names.map(String::from).collect()
}

/// The names in the rows of the manual's table of symbols that start with `start`.
fn documented(start: &str) -> BTreeSet<String> {
    let (_, table) = include_str!("../../docs/hccl.md")
        .split_once("## Symbols")
        .unwrap();
    let rows = table.lines().filter(|row| row.starts_with(start));
    let names = rows.flat_map(|row| row.split('`').skip(1).step_by(2));
    names
        .filter(|name| !name.contains('/'))
        .map(String::from)
        .collect()
}

#[test]
fn the_library_exports_the_documented_functions_and_nothing_else() {
    let measured = tables::functions()
        .into_iter()
        .map(|function| function.name);
    let (mut listed, lower) = (documented("|"), BTreeSet::from_iter(measured));
    assert!(lower.is_subset(&exported()));
    let first_calls = documented("| Kernels").into_iter();
    listed.extend(first_calls.map(|name| name + "GetWorkspaceSize"));
    // The manual names the headers of these.
    listed.extend(lower.into_iter().filter(|name| !name.starts_with("acl")));
    assert_eq!(exported(), listed);
}

#[test]
fn a_symbol_that_only_exists_is_refused_by_name() {
    let names = Vec::from_iter(documented("| Refused"));
    let with_zero = documented("| Refused, with null");
    assert!(names.len() > 25);
    // A process shows only so many warnings.
    for names in names.chunks(15) {
        let (mut declarations, mut calls) = (String::new(), String::new());
        for name in names {
            let code = match name {
                _ if with_zero.contains(name) => 0,
                _ if name.starts_with("Hccl") => 5,
                _ => 207000,
            };
            writeln!(declarations, "int {name}(void);").unwrap();
            writeln!(calls, "if ({name}() != {code}) return 1;").unwrap();
        }
        let program = Program::of(&format!("{declarations}int main(void) {{ {calls} }}"));
        let outcome = program.run("", "").expect(0);
        names.iter().fold(outcome, |outcome, name| {
            outcome.says(&format!("{name} refused"))
        });
    }
}

/// A program that builds only if the headers agree with these rows of HCCL's table.
fn hccl_header_check(rows: &[[&str; 3]], exported: &BTreeSet<String>) -> String {
    let mut text =
        "#include <hccl/hccl.h>\n#include <acl/acl_prof.h>\n#include <assert.h>\n".to_owned();
    for (index, &[kind, name, detail]) in rows.iter().enumerate() {
        let (owner, member) = name.split_once('.').unwrap_or((name, name));
        let facts: Vec<_> = detail.split([' ', '=']).skip(1).step_by(2).collect();
        let claim = match kind {
            "enum" | "const" => format!("{member} == {detail}"),
            "typedef" => format!("sizeof({name}) == {}", facts[0]),
            "struct" => format!(
                "sizeof({name}) == {} && __alignof__({name}) == {}",
                facts[0], facts[1]
            ),
            "field" => {
                let (field, measured) = (format!("(({owner} *)0)->{member}"), facts[2]);
                writeln!(
                    text,
                    "extern __typeof__({measured}) f{index};\nextern __typeof__({field}) f{index};"
                )
                .unwrap();
                format!(
                    "offsetof({owner}, {member}) == {} && sizeof {field} == {}",
                    facts[0], facts[1]
                )
            }
            // The vendor's public headers have no prototype for these.
            "name only" => continue,
            _ if exported.contains(name) => {
                writeln!(text, "void *use_{name} = (void *){name};\n#ifdef __cplusplus\nextern \"C\"\n#endif\n{detail};").unwrap();
                continue;
            }
            _ => continue,
        };
        writeln!(text, "static_assert({claim}, \"{name}\");").unwrap();
    }
    text + "int main(void) { return 0; }\n"
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_headers_agree_with_the_tables_as_cpp() {
    let include = format!("-I{}", HOME.join("include").display());
    for source in [
        hccl_header_check(&tables::hccl_rows(), &exported()),
        header_check(
            &tables::functions(),
            &tables::structs(),
            &declared_constants(),
        ),
    ] {
        let program = Program::build("c++", &[&include, "-x", "c++"], &source);
        program
            .unwrap_or_else(|errors| panic!("{errors}"))
            .run("", "")
            .expect(0);
    }
}

#[test]
fn hccls_headers_agree_with_its_table() {
    let (include, exported) = (format!("-I{}", HOME.join("include").display()), exported());
    let builds = |compiler, language, rows: &[[&str; 3]]| {
        let source = hccl_header_check(rows, &exported);
        Program::build(compiler, &[&include, "-x", language], &source).map(drop)
    };
    builds("cc", "c", &tables::hccl_rows()).unwrap_or_else(|errors| panic!("{errors}"));
    for planted in [
        [
            "field",
            "HcclSendRecvItem.count",
            "offset=16 size=8 type=int64_t",
        ],
        [
            "function",
            "HcclBarrier",
            "HcclResult HcclBarrier(HcclComm comm)",
        ],
    ] {
        assert!(builds("cc", "c", &[planted]).is_err());
    }
}

/// A program that builds, and exits with 0, only if the headers agree with these tables.
fn header_check(
    functions: &[Function],
    structs: &[Vec<Field>],
    constants: &[[String; 3]],
) -> String {
    let mut text = "#include <assert.h>\n#include <string.h>\n#include <acl/acl.h>\n\
                    #include <hccp/hccp.h>\n#include <runtime/rt.h>\n"
        .to_owned();
    let mut body = String::new();
    for function in functions {
        // A use needs the header's declaration, and a second one must agree with it.
        let (name, prototype) = (&function.name, function.prototype(None));
        writeln!(text, "void *use_{name} = (void *){name};\n#ifdef __cplusplus\nextern \"C\"\n#endif\n{prototype}").unwrap();
    }
    for [_, name, value] in constants {
        writeln!(text, "static_assert({name} == {value}, \"{name}\");").unwrap();
    }
    for field in structs.iter().flatten() {
        let Field {
            owner,
            owner_size,
            owner_align,
            name,
            offset,
            size,
            kind,
        } = field;
        writeln!(text, "static_assert(sizeof({owner}) == {owner_size} && __alignof__({owner}) == {owner_align}, \"{owner}\");").unwrap();
        write!(body, "{{ {owner} it; memset(&it, 0, sizeof it); ").unwrap();
        if let Some((low, width)) = field.bits() {
            let (ones, first) = ((1u64 << width) - 1, 8 * offset + low);
            let bit = "(((unsigned char *)&it)[i / 8] >> i % 8 & 1)";
            writeln!(
                body,
                "it.{name} = {ones}u; for (unsigned i = 0; i < 8 * sizeof it; i++)"
            )
            .unwrap();
            writeln!(body, "assert({bit} == (i - {first} < {width}u)); }}").unwrap();
            continue;
        }
        // Two declarations of one variable must agree in type.
        let same = format!("{owner}_{}", name.replace('.', "_"));
        let measured = declare(kind, &same, None);
        writeln!(
            text,
            "extern {measured};\nextern __typeof__((({owner} *)0)->{name}) {same};"
        )
        .unwrap();
        writeln!(
            body,
            "assert(offsetof({owner}, {name}) == {offset} && sizeof it.{name} == {size}); }}"
        )
        .unwrap();
    }
    format!("{text}int main(void) {{\n{body}}}\n")
}

/// The tables' constants that the headers have: each group whole, or not at all.
fn declared_constants() -> Vec<[String; 3]> {
    let folders = ["acl", "hccp", "runtime"].map(|name| HOME.join("include").join(name));
    let headers = folders
        .iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap());
    let text: String = headers
        .map(|header| fs::read_to_string(header.unwrap().path()).unwrap())
        .collect();
    let declared =
        text.lines().filter_map(
            |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["#define", name, _] | [name, "=", _] => Some(name),
                _ => None,
            },
        );
    let mut constants = tables::constants();
    let upper = tables::hccl_rows();
    let group_of = |name| {
        let is_upper = upper
            .iter()
            .any(|row| row[1].rsplit('.').next() == Some(name));
        let row = constants.iter().find(|row| row[1] == name);
        assert!(
            row.is_some() || is_upper || name == "ACL_ERROR_NONE",
            "{name}"
        );
        row.map(|row| row[0].clone())
    };
    let groups: BTreeSet<_> = declared.filter_map(group_of).collect();
    constants.retain(|row| groups.contains(&row[0]));
    constants
}

#[test]
fn the_headers_agree_with_the_tables() {
    let include = format!("-I{}", HOME.join("include").display());
    let holds = |compiler, language, source: &str| {
        let program = Program::build(compiler, &[&include, "-x", language], source)?;
        let outcome = program.run("", "");
        (outcome.status == Some(0))
            .then_some(())
            .ok_or(outcome.stderr)
    };
    let (mut functions, mut structs, constants) =
        (tables::functions(), tables::structs(), declared_constants());
    assert!(constants.len() > 350 && structs.len() > 70);
    let source = header_check(&functions, &structs, &constants);
    holds("cc", "c", &source).unwrap_or_else(|errors| panic!("{errors}"));

    functions[0].parameters[0].1 = "*mut char".into();
    assert!(holds("cc", "c", &header_check(&functions, &[], &[])).is_err());
    structs
        .iter_mut()
        .flatten()
        .find(|field| field.name == "dscp")
        .unwrap()
        .kind = "bits 4+6".into();
    assert!(holds("cc", "c", &header_check(&[], &structs, &[])).is_err());
}

/// A call in which every handle is `handle`, and every other pointer is `pointer`.
fn call(function: &Function, handle: &str, pointer: &str) -> String {
    let argument = |(_, kind): &(String, String)| match &**kind {
        "*mut void" | "*const void" => handle.into(),
        _ if kind.starts_with('*') => pointer.into(),
        _ if kind.starts_with("fn") => "NULL".into(),
        "RaInfo" | "RdevInitInfo" | "rdev" => format!("({kind}){{0}}"),
        _ => "1".to_owned(),
    };
    let arguments: Vec<_> = function.parameters.iter().map(argument).collect();
    format!("{}({})", function.name, arguments.join(", "))
}

#[test]
fn bad_handles_and_calls_without_a_context_get_the_vendors_codes() {
    let takes = |function: &Function, test: fn(&str) -> bool| {
        function.parameters.iter().any(|it| test(&it.1))
    };
    let mut body = String::new();
    for function in tables::functions()
        .iter()
        .filter(|it| takes(it, |kind| kind.starts_with('*')) && it.name != "aclInit")
    {
        let (name, takes_handle) = (
            &*function.name,
            takes(function, |kind| {
                kind.ends_with(" void") && kind.matches('*').count() == 1
            }),
        );
        let (null, stale) = (
            call(function, "NULL", "NULL"),
            call(function, "stale", "zeros()"),
        );
        let (unsupported, codes) = match name {
            _ if function.result == "u32" => (0, [u32::MAX; 3]),
            "aclrtSetCurrentContext" => (0, [107017; 3]),
            _ if name.starts_with("Ra") => (528302, [128103; 3]),
            _ => (207000, [107002, 107017, 107000]),
        };
        let [lacking, stale_code, invalid] = codes;
        writeln!(
            body,
            "if (!strstr(\"{}\", chip)) EXPECT({unsupported}, {null}); else {{",
            function.chips
        )
        .unwrap();
        writeln!(
            body,
            "CHECK({null} != 0); CHECK(strstr(aclGetRecentErrMsg(), \"{name}: \"));"
        )
        .unwrap();
        if takes_handle {
            writeln!(
                body,
                "found = {stale};\nif (!stream) expect({lacking}u, found, \"{name}\", \"\", 0);"
            )
            .unwrap();
            writeln!(
                body,
                "else if (found != {invalid}u) expect({stale_code}u, found, \"{name}\", \"\", 0);"
            )
            .unwrap();
        }
        body += "}\n";
    }
    let program = Program::of(&format!(
        "#include \"common.h\"\n\
         static void *zeros(void) {{ static uint64_t all[512]; return memset(all, 0, sizeof all); }}\n\
         static void sweep(const char *chip, void *stream, void *stale) {{\nuint32_t found;\n{body}}}\n\
         int main(int argc, char **argv) {{\n\
             void *stale = open_device(0);\n\
             OK(finish(0, stale));\n\
             sweep(argv[1], NULL, stale);\n\
             void *stream = open_device(0);\n\
             attach(0);\n\
             sweep(argv[1], stream, stale);\n\
             return finish(0, stream);\n\
         }}\n"
    ));
    for chip in ["950", "910b", "910-93"] {
        let outcome = program.run(&format!("--chip {chip}"), chip).expect_clean();
        let outcome = outcome.says("further warnings are not shown");
        assert_eq!(outcome.stderr.lines().count(), 21, "{}", outcome.stderr);
    }
}
