//! Shortens a list of names for a message.

/// The first few fields, and the number of the others.
pub fn some_fields(fields: &[String]) -> String {
    first_few(fields.iter().map(String::as_str), 5)
}

pub fn first_few<'a>(all: impl ExactSizeIterator<Item = &'a str>, count: usize) -> String {
    let more = all.len().saturating_sub(count);
    let shown = Vec::from_iter(all.take(count)).join(", ");
    match more {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
