//! Users' values and long lists, made fit for a message.

const MAX_QUOTED_CHARS: usize = 64;
const MAX_LISTED: usize = 8;

/// `text` in quotes, cut short, with control characters escaped.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}... ({} bytes)", &text[..end], text.len()),
        None => format!("{text:?}"),
    }
}

/// The first few `items`, and a count of the rest.
pub(super) fn abridge(mut items: impl Iterator<Item = String>, separator: &str) -> String {
    let mut listed: Vec<_> = items.by_ref().take(MAX_LISTED).collect();
    match items.count() {
        0 => {}
        rest => listed.push(format!("and {rest} more")),
    }
    listed.join(separator)
}

/// Ranks or device ids for people to read, such as `0-3, 8`. A long list is cut short.
pub fn id_ranges(ids: &[usize]) -> String {
    let runs = ids.chunk_by(|a, b| a.checked_add(1) == Some(*b));
    let runs = runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    abridge(runs, ", ")
}
