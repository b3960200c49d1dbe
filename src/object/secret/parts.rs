//! The parts of a value that a program may print by themselves, such as the password of a URL.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::values::{decode, is_distinctive};

/// The longest part that is looked for inside a line. It keeps the work linear.
const PART_BYTES: usize = 512;
const QUOTES: [char; 2] = ['"', '\''];

/// The values of a text's fields, in JSON or any format of keys and values. The keys are left out,
/// since they are words such as `password`.
pub(super) fn parts(text: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    add_parts(text, &mut found);
    found.retain(|part| is_distinctive(part) && part.contains(char::is_alphanumeric));
    found
}

fn add_parts(text: &str, found: &mut BTreeSet<String>) {
    if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(text) {
        return add_fields(&json, found);
    }
    let lines = text.lines().map(str::trim);
    for part in lines
        .filter(|line| !line.starts_with('#'))
        .flat_map(in_line)
    {
        found.insert(percent_decode_str(part).decode_utf8_lossy().into());
        found.insert(part.into());
        // Basic authentication, and the `auth` of a docker config.
        let login = decode(part).and_then(|bytes| String::from_utf8(bytes).ok());
        if let Some((_, password)) = login.as_ref().and_then(|it| it.split_once(':')) {
            found.insert(password.into());
        }
    }
}

fn add_fields(json: &Value, found: &mut BTreeSet<String>) {
    match json {
        Value::Object(map) => map.values().for_each(|it| add_fields(it, found)),
        Value::Array(items) => items.iter().for_each(|it| add_fields(it, found)),
        Value::String(text) => {
            found.extend(text.lines().map(|line| line.trim().to_owned()));
            add_parts(text, found);
        }
        other => found.extend([other.to_string()]),
    }
}

fn in_line(line: &str) -> Vec<&str> {
    // The last word is the value in `requirepass x`, `Bearer x` and `- x`.
    let mut parts = Vec::from_iter(line.split_whitespace().next_back());
    parts.extend(line.split(','));
    parts.extend(line.split_once(['=', ':']).map(|(_, value)| value));
    for (at, _) in line.match_indices(['=', ':', '>']) {
        let rest = line[at + 1..].trim_start();
        let rest = &rest[..rest.floor_char_boundary(PART_BYTES)];
        if let Some(quote) = rest.chars().next().filter(|it| QUOTES.contains(it)) {
            parts.extend(rest[1..].split(quote).next());
            continue;
        }
        let word = rest.split(char::is_whitespace).next().unwrap_or_default();
        let word = word.strip_prefix("//").unwrap_or(word);
        // A connection string allows spaces in a value, and a URL's password may hold an `@`.
        parts.extend(rest.split([';', '<']).next());
        parts.extend(word.split([';', '&', ',', '<', '}', '"']).next());
        parts.extend(word.rsplit_once('@').map(|(login, _)| login));
    }
    parts.retain(|part| !part.trim_end().ends_with(':'));
    Vec::from_iter(parts.into_iter().map(|it| it.trim().trim_matches(QUOTES)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_values_of_fields_are_parts_and_their_keys_are_not() {
        for (text, part) in [
            ("postgres://app:hush@db:5432/shop", "hush"),
            ("postgres://app:hu%2Fsh@db/shop", "hu/sh"),
            ("redis://:hu@sh@cache", "hu@sh"),
            ("https://hush@git.example.test/a", "hush"),
            ("jdbc:mysql://db/shop?password=hush&ssl=true", "hush"),
            ("app:hush@tcp(db:3306)/shop", "hush"),
            ("Server=db;password=hu sh;Encrypt=true", "hu sh"),
            ("host=db password=hush sslmode=off", "hush"),
            ("A=1\r\nexport password='h u;sh'\r\n", "h u;sh"),
            ("password = h&u,s;h", "h&u,s;h"),
            ("password:\n  value: hush # why\n", "hush"),
            ("tokens:\n- hush\n", "hush"),
            ("db:5432:shop:app:hush", "hush"),
            ("<a><password>hush</password></a>", "hush"),
            ("requirepass hush", "hush"),
            ("hush,other", "hush"),
            (r#"{"db": [{"password": "h\u0026sh"}]}"#, "h&sh"),
            (r#"{"password": 4711}"#, "4711"),
            (r#"{"url": "amqp://app:hush@mq"}"#, "hush"),
            (r#"{"auths": {"a": {"auth": "YXBwOmh1c2g="}}}"#, "hush"),
        ] {
            let found = parts(text);
            assert!(found.contains(part), "{text}: {found:?}");
            assert!(
                !found.contains("password") && !found.contains("true"),
                "{text}"
            );
        }
    }
}
