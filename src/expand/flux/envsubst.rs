//! Flux's `${NAME}`, with its operators. `$NAME` is plain text, and `$$` stands for one dollar.

use super::ignore::wildcard;

const DEPTH: usize = 32;

/// Each operator comes before any that is its prefix, so that the longest matches.
const OPERATORS: [&str; 18] = [
    ":=", ":-", ":?", ":+", "=", ":", ",,", ",", "^^", "^", "//", "/#", "/%", "/", "##", "#", "%%",
    "%",
];

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    Syntax,
    /// The variable of this name has no value that could be used.
    Unset(String),
}

/// Where the values come from.
pub trait Environment {
    /// `Ok(None)` lets a default take its place.
    fn get(&self, name: &str, has_default: bool) -> Result<Option<String>, Failure>;

    /// May replace the result of an expression with this variable.
    fn finish(&self, _name: &str, text: String) -> String {
        text
    }
}

enum Part<'a> {
    Text(String),
    Variable {
        name: &'a str,
        operator: &'a str,
        arguments: Vec<Part<'a>>,
    },
}

pub fn substitute(text: &str, environment: &dyn Environment) -> Result<String, Failure> {
    let (mut rest, mut result) = (Rest(text), String::new());
    while !rest.0.is_empty() {
        result += &rest.part("", &["$$"], 0)?.evaluate(environment)?;
    }
    Ok(result)
}

struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn skip(&mut self, start: &str) -> bool {
        self.0
            .strip_prefix(start)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn expect(&mut self, start: &str) -> Result<(), Failure> {
        self.skip(start).then_some(()).ok_or(Failure::Syntax)
    }

    /// One variable, or the text up to one or up to one of `ends`. An escape stands for its second sign.
    fn part(&mut self, ends: &str, escapes: &[&str], depth: usize) -> Result<Part<'a>, Failure> {
        if self.skip("${") {
            return self.variable(depth + 1);
        }
        let mut text = String::new();
        while let Some(char) = self
            .0
            .chars()
            .next()
            .filter(|it| !ends.contains(*it) && !self.0.starts_with("${"))
        {
            match escapes.iter().find(|it| self.skip(it)) {
                Some(escape) => text += &escape[1..],
                None => {
                    text.push(char);
                    self.0 = &self.0[char.len_utf8()..];
                }
            }
        }
        match text.is_empty() {
            true => Err(Failure::Syntax),
            false => Ok(Part::Text(text)),
        }
    }

    fn variable(&mut self, depth: usize) -> Result<Part<'a>, Failure> {
        let is_length = self.skip("#");
        let end = self.0.find(|it: char| !it.is_alphanumeric() && it != '_');
        let name;
        (name, self.0) = self.0.split_at(end.ok_or(Failure::Syntax)?);
        if name.is_empty() || depth > DEPTH {
            return Err(Failure::Syntax);
        }
        let operator = match is_length {
            true => "length",
            false => OPERATORS
                .into_iter()
                .find(|it| self.skip(it))
                .unwrap_or_default(),
        };
        let mut arguments = Vec::new();
        match operator {
            _ if is_default(operator) => {
                while !self.0.starts_with('}') {
                    arguments.push(self.part("}", &[], depth)?);
                }
            }
            ":" => {
                arguments.push(self.part(":}", &[], depth)?);
                if self.skip(":") {
                    arguments.push(self.part("}", &[], depth)?);
                }
            }
            "#" | "##" | "%" | "%%" => arguments.push(self.part("}", &[], depth)?),
            "/" | "//" | "/#" | "/%" => {
                let escapes = ["$$", r"\/", r"\\"];
                arguments.push(match self.0.starts_with('/') {
                    true => Part::Text(String::new()),
                    false => self.part("/", &escapes, depth)?,
                });
                self.expect("/")?;
                self.0 = self.0.trim_start_matches('/');
                if !self.0.starts_with('}') {
                    arguments.push(self.part("}", &escapes, depth)?);
                }
            }
            _ => {}
        }
        self.expect("}")?;
        Ok(Part::Variable {
            name,
            operator,
            arguments,
        })
    }
}

/// Whether the operator gives a default. Unlike a shell, Flux treats all five alike.
fn is_default(operator: &str) -> bool {
    matches!(operator, "=" | ":=" | ":-" | ":?" | ":+")
}

impl Part<'_> {
    fn evaluate(&self, environment: &dyn Environment) -> Result<String, Failure> {
        let (name, operator, arguments) = match self {
            Self::Text(text) => return Ok(text.clone()),
            Self::Variable {
                name,
                operator,
                arguments,
            } => (*name, *operator, arguments),
        };
        let arguments = arguments.iter().map(|it| it.evaluate(environment));
        let text = match environment.get(name, is_default(operator))? {
            value if is_default(operator) => match value.filter(|it| !it.is_empty()) {
                Some(value) => value,
                None => return arguments.collect(),
            },
            Some(value) => operate(&value, operator, &arguments.collect::<Result<Vec<_>, _>>()?),
            None => return Err(Failure::Unset(name.into())),
        };
        Ok(environment.finish(name, text))
    }
}

fn operate(value: &str, operator: &str, arguments: &[String]) -> String {
    let (first, rest) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
    let reversed = |text: &str| String::from_iter(text.chars().rev());
    let replacement = arguments.get(1).map_or("", String::as_str);
    let changed = match (operator, arguments) {
        ("length", _) => Some(value.len().to_string()),
        (",", _) => Some(first.to_lowercase() + rest),
        (",,", _) => Some(value.to_lowercase()),
        ("^", _) => Some(first.to_uppercase() + rest),
        ("^^", _) => Some(value.to_uppercase()),
        (":", [offset, length @ ..]) => substring(value, offset, length.first()),
        ("#" | "##", [pattern]) => without_start(value, pattern, operator == "##"),
        ("%" | "%%", [pattern]) => {
            without_start(&reversed(value), &reversed(pattern), operator == "%%")
                .map(|it| reversed(&it))
        }
        ("/", [old, ..]) => Some(value.replacen(old, replacement, 1)),
        ("//", [old, ..]) => Some(value.replace(old, replacement)),
        ("/#", [old, new]) => value.strip_prefix(old).map(|it| format!("{new}{it}")),
        ("/%", [old, new]) => value.strip_suffix(old).map(|it| format!("{it}{new}")),
        _ => None,
    };
    changed.unwrap_or_else(|| value.into())
}

/// In bytes. A negative number counts from the end.
fn substring(value: &str, offset: &str, length: Option<&String>) -> Option<String> {
    let from = |start: usize, number: isize| {
        let base = if number < 0 { value.len() } else { start };
        base.saturating_add_signed(number).min(value.len())
    };
    let start = from(0, offset.parse().ok()?);
    let end = length.map_or(Some(value.len()), |it| Some(from(start, it.parse().ok()?)))?;
    Some(String::from_utf8_lossy(value.as_bytes().get(start..end).unwrap_or_default()).into())
}

fn without_start(value: &str, pattern: &str, is_longest: bool) -> Option<String> {
    let pattern = wildcard(pattern)?;
    let ends = value.char_indices().map(|(at, char)| at + char.len_utf8());
    let mut ends = ends.filter(|end| pattern.matches(&value[..*end]));
    let end = if is_longest {
        ends.next_back()
    } else {
        ends.next()
    };
    Some(value[end?..].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Fixed;

    impl Environment for Fixed {
        fn get(&self, name: &str, _: bool) -> Result<Option<String>, Failure> {
            let values = [
                ("a", "one"),
                ("B", "Two"),
                ("empty", ""),
                ("path", "x/y.tar.gz"),
                ("ä", "äö"),
            ];
            Ok(values.iter().find(|it| it.0 == name).map(|it| it.1.into()))
        }
    }

    #[test]
    fn a_text_comes_out_as_under_flux() {
        for (text, expected) in [
            ("${a} $a $ ${empty}.", "one $a $ ."),
            ("$${a} $$a $$$$ $$${a}", "${a} $a $$ $one"),
            (r"a\\b\/${a}", r"a\\b\/one"),
            ("${no:=x} ${no:-x} ${no=x} ${empty=x} ${no:=}.", "x x x x ."),
            ("${a:+x} ${no:+x} ${no:?x}", "one x x"),
            (
                "${no:=<${a}-${B}>} ${a:=${no}} ${no:=$$}",
                "<one-Two> one $$",
            ),
            (
                "${#a} ${#ä} ${a^} ${a^^} ${B,} ${B,,} ${ä^}",
                "3 4 One ONE two two Äö",
            ),
            (
                "${a:1} ${a:1:1} ${a:9}. ${a:0:-1} ${a:2:-2}. ${a:x}",
                "ne n . on . one",
            ),
            (
                "${path#*.} ${path##*.} ${path%.*} ${path%%.*} ${path#z}",
                "tar.gz gz x/y.tar x/y x/y.tar.gz",
            ),
            (
                r"${path/./-} ${path//./} ${path/\//-}",
                "x/y-tar.gz x/ytargz x-y.tar.gz",
            ),
            (
                "${a/#o/O} ${a/%e/E} ${a/#/>} ${a/#o/} ${a/n/${B}}",
                "One onE >one one oTwoe",
            ),
        ] {
            assert_eq!(substitute(text, &Fixed).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn an_unset_variable_and_bad_syntax_fail() {
        for text in ["${no}", "${no^^}", "${#no}", "${empty:=${no}}"] {
            assert_eq!(
                substitute(text, &Fixed),
                Err(Failure::Unset("no".into())),
                "{text}"
            );
        }
        let deep = format!("{}{}", "${no:=".repeat(99), "}".repeat(99));
        for text in [
            "${", "${}", "${a", "${a-x}", "${a.b}", "${a:=x", "${a/x}", "${a#}", &deep,
        ] {
            assert_eq!(substitute(text, &Fixed), Err(Failure::Syntax), "{text}");
        }
    }
}
