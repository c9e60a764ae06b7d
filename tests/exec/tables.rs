//! The tables that were measured on the vendor's headers, and C that says the same.

use std::collections::HashSet;
use std::fmt::Write;

pub struct Function {
    pub name: String,
    pub result: String,
    /// Name and type.
    pub parameters: Vec<(String, String)>,
    pub chips: String,
}

pub struct Field {
    pub owner: String,
    pub owner_size: usize,
    pub owner_align: usize,
    pub name: String,
    pub offset: usize,
    pub size: usize,
    pub kind: String,
}

fn rows(table: &str) -> Vec<Vec<String>> {
    let read =
        |prefix| std::fs::read_to_string(format!("hal/tests/data/{prefix}-{table}.csv")).unwrap();
    let (texts, mut seen) = (["abi", "roce-abi"].map(read), HashSet::new());
    let lines = texts
        .iter()
        .flat_map(|text| text.lines().skip(1))
        .filter(|&line| seen.insert(line));
    lines
        .map(|line| line.split(',').map(String::from).collect())
        .collect()
}

/// The kind, the name and the detail of each row of the table of HCCL and its callers.
pub fn hccl_rows() -> Vec<[&'static str; 3]> {
    let row = |line: &'static str| {
        let fields: Vec<_> = line.rsplit_once(',').unwrap().0.splitn(4, ',').collect();
        [fields[0], fields[2], fields[3].trim_matches('"')]
    };
    let table = include_str!("../data/hccl-abi.csv");
    table.lines().skip(1).map(row).collect()
}

pub fn functions() -> Vec<Function> {
    let function = |row: Vec<String>| Function {
        name: row[1].clone(),
        result: row[2].clone(),
        parameters: row[3]
            .split("; ")
            .filter_map(|it| it.split_once(": "))
            .map(|(name, kind)| (name.into(), kind.into()))
            .collect(),
        chips: row[5].to_lowercase().replace('_', "-"),
    };
    rows("functions").into_iter().map(function).collect()
}

/// Group, name and value.
pub fn constants() -> Vec<[String; 3]> {
    rows("constants")
        .into_iter()
        .map(|row| row.try_into().unwrap())
        .collect()
}

/// The fields of each struct that the functions need, a struct after those that it needs.
pub fn structs() -> Vec<Vec<Field>> {
    fn visit(kind: &str, rows: &[Vec<String>], found: &mut Vec<Vec<Field>>) {
        let name = kind.rsplit(' ').next().unwrap().split('[').next().unwrap();
        let field = |row: &Vec<String>| {
            let [owner_size, owner_align, offset, size] =
                [1, 2, 4, 5].map(|i| row[i].parse().unwrap());
            let [owner, name, kind] = [0, 3, 6].map(|i| row[i].clone());
            Field {
                owner,
                owner_size,
                owner_align,
                name,
                offset,
                size,
                kind,
            }
        };
        let fields: Vec<_> = rows
            .iter()
            .filter(|row| row[0] == name)
            .map(field)
            .collect();
        if !fields.is_empty()
            && name != "timeval"
            && found.iter().all(|other| other[0].owner != name)
        {
            fields
                .iter()
                .for_each(|field| visit(&field.kind, rows, found));
            found.push(fields);
        }
    }
    let (rows, mut found) = (rows("types"), Vec::new());
    for (_, kind) in functions().iter().flat_map(|function| &function.parameters) {
        visit(kind, &rows, &mut found);
    }
    // It is passed as a `void *`.
    visit("rtMemUbTokenInfo", &rows, &mut found);
    found
}

impl Field {
    /// The lowest bit and the width, if it is a bit-field.
    pub fn bits(&self) -> Option<(usize, usize)> {
        let (low, width) = self.kind.strip_prefix("bits ")?.split_once('+')?;
        Some((low.parse().unwrap(), width.parse().unwrap()))
    }
}

/// Declares `name` in C. An enum becomes `enums`, or else keeps its own name.
pub fn declare(kind: &str, name: &str, enums: Option<&str>) -> String {
    if let Some((element, len)) = kind.split_once('[') {
        return declare(element, &format!("{name}[{len}"), enums);
    }
    let base = match kind.split_once(' ') {
        Some(("*mut", target)) => return declare(target, &format!("*{name}"), enums),
        Some(("*const", target)) => {
            return format!("const {}", declare(target, &format!("*{name}"), enums));
        }
        Some(("fn(*mut", _)) => return format!("void (*{name})(void *)"),
        Some(("enum", own)) => enums.unwrap_or(own).into(),
        _ => match kind {
            "u8" | "u16" | "u32" | "u64" => format!("uint{}_t", &kind[1..]),
            "i32" | "i64" => format!("int{}_t", &kind[1..]),
            "f32" => "float".into(),
            "timeval" => "struct timeval".into(),
            _ => kind.into(),
        },
    };
    format!("{base} {name}")
}

impl Function {
    pub fn prototype(&self, enums: Option<&str>) -> String {
        let list: Vec<_> = self
            .parameters
            .iter()
            .map(|(name, kind)| declare(kind, name, enums))
            .collect();
        let list = if list.is_empty() {
            "void".into()
        } else {
            list.join(", ")
        };
        format!("{}({list});\n", declare(&self.result, &self.name, enums))
    }
}

/// A header in which each field is put at its measured offset, with `_` for a dot in its name.
pub fn header() -> String {
    let mut text = "#include <stdbool.h>\n#include <stdint.h>\n#include <sys/time.h>\n".to_owned();
    for [_, name, value] in constants() {
        writeln!(text, "#undef {name}\n#define {name} {value}").unwrap();
    }
    for fields in structs() {
        let Field {
            owner,
            owner_size,
            owner_align,
            ..
        } = &fields[0];
        writeln!(
            text,
            "typedef union {{\n_Alignas({owner_align}) char bytes_[{owner_size}];"
        )
        .unwrap();
        for (index, field) in fields.iter().enumerate() {
            let (name, offset) = (field.name.replace('.', "_"), field.offset);
            let member = match field.bits() {
                Some((0, width)) => format!("unsigned {name} : {width}"),
                Some((low, width)) => format!("unsigned : {low}, {name} : {width}"),
                None => declare(&field.kind, &name, Some("int32_t")),
            };
            let is_packed = field.bits().is_some() || *owner_align == 1;
            let packed = if is_packed {
                "__attribute__((packed))"
            } else {
                ""
            };
            writeln!(
                text,
                "struct {packed} {{ char gap{index}_[{offset}]; {member}; }};"
            )
            .unwrap();
        }
        writeln!(
            text,
            "}} {owner};\n_Static_assert(sizeof({owner}) == {owner_size}, \"\");"
        )
        .unwrap();
    }
    text.extend(
        functions()
            .iter()
            .map(|function| function.prototype(Some("int32_t"))),
    );
    text
}
