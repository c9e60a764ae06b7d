//! `jumar decode`: the fields of one descriptor.

mod hex;

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jumar_tables::ccu::{self, INSTRUCTION_BYTES, Instruction, Launch};
use jumar_tables::descriptor::{Descriptor, IdentifyError, Kind};
use jumar_tables::{Chip, DecodeError, SLOT_BYTES, Slot, roce, slot_from_bytes, stars, ub};
use serde::Serialize;

use crate::machine::parse_chip;

const FORMAT_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct DecodeArgs {
    /// The ring that the bytes come from, or ccu for instructions
    #[arg(value_parser = kind_parser())]
    kind: Kind,
    /// The bytes in memory order; spaces, colons and a leading 0x are allowed
    #[arg(required = true)]
    hex: Vec<String>,
    /// 950, 910b or 910-93 [default: 950, but 910b for roce-*]
    #[arg(long, value_parser = parse_chip)]
    chip: Option<Chip>,
    /// How to print the fields
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

fn kind_parser() -> impl TypedValueParser<Value = Kind> {
    PossibleValuesParser::new(Kind::ALL.iter().map(|kind| kind.name())).try_map(|name| {
        let kind = Kind::ALL.iter().find(|kind| kind.name() == name);
        kind.copied().ok_or("unknown kind")
    })
}

/// Prints the descriptor. Bytes that the model would refuse are no error.
pub fn run(args: &DecodeArgs, out: &mut dyn Write) -> Result<()> {
    let chip = args.chip.unwrap_or(match args.kind {
        Kind::RoceWqe | Kind::RoceCqe => Chip::Ascend910B,
        _ => Chip::Ascend950,
    });
    let bytes = hex::parse(&args.hex.join(" "))?;
    if args.kind == Kind::Ccu && bytes.len() > INSTRUCTION_BYTES {
        return list_program(chip, &bytes, args.format, out);
    }
    let mut report = Report::new(args.kind, chip, &bytes)?;
    if report.name == "ub-direct" && bytes.len() > SLOT_BYTES {
        let wqe = &bytes[SLOT_BYTES..];
        // A dump may hold a slot more than the WQE fills.
        let wqe = Report::new(Kind::UbWqe, chip, wqe)
            .or_else(|_| Report::new(Kind::UbWqe, chip, &wqe[..SLOT_BYTES]))
            .context("in the WQE that follows the SQE")?;
        report.wqe = Some(Box::new(wqe));
    }
    match args.format {
        Format::Text => report.write_text(out)?,
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?,
    }
    Ok(())
}

/// Prints several CCU instructions: a line each, or a list of their reports.
fn list_program(chip: Chip, bytes: &[u8], format: Format, out: &mut dyn Write) -> Result<()> {
    let reports = bytes
        .chunks(INSTRUCTION_BYTES)
        .enumerate()
        .map(|(id, bytes)| {
            Report::new(Kind::Ccu, chip, bytes).with_context(|| format!("in instruction {id}"))
        });
    let reports = reports.collect::<Result<Vec<_>>>()?;
    match format {
        Format::Text => {
            for (id, text) in reports.iter().flat_map(|report| &report.text).enumerate() {
                writeln!(out, "{id:5}  {text}")?;
            }
        }
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(&reports)?)?,
    }
    Ok(())
}

#[derive(Serialize)]
struct Report {
    format_version: u32,
    name: &'static str,
    chip: &'static str,
    /// A CCU instruction, disassembled.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    fields: Vec<FieldReport>,
    /// Offsets of the bits that are set, but belong to no field.
    stray_bits: Vec<usize>,
    /// Why the model would not execute it.
    refusal: Option<String>,
    /// The request that follows a `ub-direct`.
    #[serde(skip_serializing_if = "Option::is_none")]
    wqe: Option<Box<Report>>,
}

#[derive(Serialize)]
struct FieldReport {
    name: &'static str,
    bit_offset: usize,
    bit_width: u32,
    value: u64,
    #[serde(skip)]
    meaning: String,
}

impl Report {
    fn new(kind: Kind, chip: Chip, bytes: &[u8]) -> Result<Self, IdentifyError> {
        let descriptor = Descriptor::identify(kind, chip, bytes)?;
        // A known instruction's name says its type and code.
        let is_named = kind == Kind::Ccu && descriptor.layout().name() != "unknown-ccu";
        let fields = descriptor.fields().skip(if is_named { 2 } else { 0 });
        let fields = fields.map(|(field, value)| FieldReport {
            name: field.name,
            bit_offset: field.bit_offset,
            bit_width: field.bit_width,
            value,
            meaning: descriptor.meaning(kind, chip, field.name).to_string(),
        });
        Ok(Self {
            format_version: FORMAT_VERSION,
            name: descriptor.layout().name(),
            chip: chip.name(),
            text: (bytes.first_chunk().filter(|_| kind == Kind::Ccu))
                .map(|bytes| ccu::disassemble(bytes).to_string()),
            fields: fields.collect(),
            stray_bits: descriptor.stray_bits().collect(),
            refusal: refusal(kind, chip, bytes).map(|error| error.to_string()),
            wqe: None,
        })
    }

    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{} on the {}\n", self.name, self.chip)?;
        if let Some(text) = &self.text {
            writeln!(out, "{text}\n")?;
        }
        let mut rows = vec![["bits", "field", "value", "hex", "meaning"].map(String::from)];
        rows.extend(self.fields.iter().map(|field| {
            [
                bit_range(field.bit_offset, field.bit_width as usize),
                field.name.to_owned(),
                field.value.to_string(),
                format!("{:#x}", field.value),
                field.meaning.clone(),
            ]
        }));
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        let [w0, w1, w2, w3] = [0, 1, 2, 3].map(width);
        for [bits, name, value, hex, meaning] in &rows {
            let line = format!("{bits:<w0$}  {name:<w1$}  {value:>w2$}  {hex:>w3$}  {meaning}");
            writeln!(out, "{}", line.trim_end())?;
        }

        if !self.stray_bits.is_empty() {
            let runs = self.stray_bits.chunk_by(|bit, next| bit + 1 == *next);
            let runs: Vec<_> = runs.map(|run| bit_range(run[0], run.len())).collect();
            writeln!(
                out,
                "\nreserved or unknown bits are set: {}",
                runs.join(", ")
            )?;
        }
        if let Some(wqe) = &self.wqe {
            write!(out, "\nfollowed by ")?;
            wqe.write_text(out)?;
        }
        if let Some(reason) = &self.refusal {
            writeln!(out, "\nthe model would refuse this {}: {reason}", self.name)?;
        }
        Ok(())
    }
}

fn bit_range(first: usize, width: usize) -> String {
    match width {
        1 => first.to_string(),
        _ => format!("{first}-{}", first + width - 1),
    }
}

fn refusal(kind: Kind, chip: Chip, bytes: &[u8]) -> Option<DecodeError> {
    let slot = |index: usize| -> Slot {
        let byte = |at| bytes.get(index * SLOT_BYTES + at).copied().unwrap_or(0);
        slot_from_bytes(&std::array::from_fn(byte))
    };
    match kind {
        Kind::Sqe => match stars::Sqe::decode(chip, &slot(0)).map(|sqe| sqe.op) {
            Ok(stars::Op::CcuLaunch) => Launch::decode(&[slot(0), slot(1)]).err(),
            other => other.err(),
        },
        Kind::Ccu => match Instruction::decode(bytes.first_chunk()?) {
            Ok(Instruction::Transfer(transfer)) => transfer.combine.reduction().err(),
            Ok(Instruction::Reduce(reduce)) => reduce.types().err(),
            other => other.err(),
        },
        Kind::UbWqe => ub::Wqe::decode(&[slot(0), slot(1)]).err(),
        Kind::RoceWqe => roce::Wqe::decode(&slot(0)).err(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzzer::{assert_tidy, fuzz};

    #[test]
    fn fuzzed_hex_is_read_or_refused_by_position() {
        let samples = ["0x0100 ff", "0x01 0X0a:Fe\n10", "00010203a0b0c0d0"];
        fuzz("hex", &samples, 5000, |bytes| {
            match hex::parse(&String::from_utf8_lossy(bytes)) {
                Ok(bytes) => {
                    let text: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
                    assert_eq!(hex::parse(&text).unwrap(), bytes);
                    true
                }
                Err(error) => {
                    let message = assert_tidy(error);
                    assert!(message.contains("at position") || message.ends_with("no hex digits"));
                    false
                }
            }
        });
    }
}
