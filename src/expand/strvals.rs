//! The syntax of Helm's `--set`. No error quotes the text, which may be a secret.

use std::{iter::Peekable, str::Chars};

use serde_json::{Value, json};

/// Helm's own limits.
const STEPS: usize = 31;
const LAST_INDEX: usize = 65_536;

enum Step {
    Key(String),
    Index(usize),
}

/// Applies `a.b[0].c=value`, and any further pairs after commas. With `as_text` it is `--set-string`.
pub fn set(values: &mut Value, text: &str, as_text: bool) -> Result<(), &'static str> {
    let mut text = Text(text.chars().peekable());
    while text.0.peek().is_some() {
        let path = text.path()?;
        put(values, &path, text.value(as_text)?)?;
    }
    Ok(())
}

/// As `--set-literal`: nothing in the value has a meaning.
pub fn set_literal(values: &mut Value, path: &str, value: &str) -> Result<(), &'static str> {
    let path = Text(format!("{path}=").chars().peekable()).path()?;
    put(values, &path, value.into())
}

struct Text<'a>(Peekable<Chars<'a>>);

impl Text<'_> {
    /// The text up to one of these signs, without its escapes, and that sign.
    fn until(&mut self, signs: &str) -> (String, Option<char>) {
        let mut read = String::new();
        loop {
            match self.0.next() {
                Some('\\') => read.extend(self.0.next()),
                Some(char) if !signs.contains(char) => read.push(char),
                end => return (read, end),
            }
        }
    }

    fn path(&mut self) -> Result<Vec<Step>, &'static str> {
        let mut path = Vec::new();
        while path.len() < STEPS {
            let (key, mut sign) = self.until("=[,.");
            path.push(Step::Key(key));
            while sign == Some('[') && path.len() < STEPS {
                let index = self
                    .until("]")
                    .0
                    .parse()
                    .ok()
                    .filter(|it| *it <= LAST_INDEX);
                let between;
                (between, sign) = self.until("=[.");
                let index = index.filter(|_| between.is_empty());
                path.push(Step::Index(index.ok_or(
                    "an index is not valid; write a number from 0 to 65536 in the brackets",
                )?));
            }
            match sign {
                Some('=') => return Ok(path),
                Some('.' | '[') => {}
                _ => return Err("a key has no value; write a comma in a value as \\,"),
            }
        }
        Err("the path is nested too deeply; shorten it")
    }

    fn value(&mut self, as_text: bool) -> Result<Value, &'static str> {
        if self.0.next_if_eq(&'{').is_none() {
            return Ok(typed(self.until(",").0, as_text));
        }
        let mut items = Vec::new();
        loop {
            let (item, sign) = self.until(",}");
            items.push(typed(item, as_text));
            if sign.ok_or("a list has no end; close it with }, or write \\{")? == '}' {
                self.0.next_if_eq(&',');
                return Ok(items.into());
            }
        }
    }
}

fn typed(text: String, as_text: bool) -> Value {
    match text.to_ascii_lowercase().as_str() {
        _ if as_text => text.into(),
        "true" => true.into(),
        "false" => false.into(),
        "null" => Value::Null,
        other if other.starts_with('0') && other != "0" => text.into(),
        other => other.parse::<i64>().map_or(text.into(), Into::into),
    }
}

fn put(mut place: &mut Value, path: &[Step], value: Value) -> Result<(), &'static str> {
    const CLASH: &str = "the path leads through a value of another type; correct it";
    let mut is_item = false;
    for step in path {
        place = match step {
            Step::Key(key) if key.is_empty() => return Err("a key is empty; correct the path"),
            Step::Key(key) => {
                if place.is_null() || (is_item && !place.is_object()) {
                    *place = json!({});
                }
                let map = place.as_object_mut().ok_or(CLASH)?;
                map.entry(key).or_insert(Value::Null)
            }
            Step::Index(index) => {
                if place.is_null() {
                    *place = json!([]);
                }
                let items = place.as_array_mut().ok_or(CLASH)?;
                items.resize(items.len().max(index + 1), Value::Null);
                &mut items[*index]
            }
        };
        is_item = matches!(step, Step::Index(_));
    }
    *place = value;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_sets_what_it_does_for_helm() {
        for (text, expected) in [
            ("a.b=c", json!({"a": {"b": "c"}})),
            (
                "a=1,b=-2,c=0,d=007",
                json!({"a": 1, "b": -2, "c": 0, "d": "007"}),
            ),
            (
                "a=TRUE,b=null,c=1.5",
                json!({"a": true, "b": null, "c": "1.5"}),
            ),
            ("a=", json!({"a": ""})),
            ("a=x=y.z[0]", json!({"a": "x=y.z[0]"})),
            (r"a\.b=x\,y\\", json!({"a.b": r"x,y\"})),
            ("a={1,x},b={}", json!({"a": [1, "x"], "b": [""]})),
            ("a[1].b=c", json!({"a": [null, {"b": "c"}]})),
            ("a[0][1]=c", json!({"a": [[null, "c"]]})),
            ("a={x,y},a[1].b=c", json!({"a": ["x", {"b": "c"}]})),
        ] {
            let mut values = json!({});
            assert_eq!(set(&mut values, text, false), Ok(()), "{text}");
            assert_eq!(values, expected, "{text}");
        }
    }

    #[test]
    fn text_and_literals_get_no_type() {
        let mut values = json!({"kept": 1});
        set(&mut values, "a=1,b={true}", true).unwrap();
        set_literal(&mut values, "c[0]", r"{x,\y}").unwrap();
        let expected = json!({"kept": 1, "a": "1", "b": ["true"], "c": [r"{x,\y}"]});
        assert_eq!(values, expected);
    }

    #[test]
    fn a_mistake_is_refused() {
        let deep = format!("{}a=1", "a.".repeat(40));
        let texts = [
            "a",
            "a=x,y",
            "a={x",
            "a[x]=1",
            "a[-1]=1",
            "a[70000]=1",
            "a[0]b=1",
        ];
        for text in texts.into_iter().chain(["a=1,a.b=2", "a..b=1", &deep]) {
            assert!(set(&mut json!({}), text, false).is_err(), "{text}");
        }
    }
}
