//! A CEL expression whose variables are the top-level fields of an object.

use std::{
    collections::HashMap,
    io, panic,
    sync::{Arc, LazyLock},
    thread,
};

use cel::{Context, DeclarationError, Env, ExecutionError, IdedExpr};
use serde_json::Value;

use super::cost::{self, CostError};
use crate::object::NotReady;

const MAX_LENGTH: usize = 4096;
const MAX_PARSER_DEPTH: u16 = 32;
/// The parser recurses, with large frames. The stack is only reserved until it is used.
const PARSER_STACK: usize = 64 << 20;
/// How many characters of an expression a reason quotes.
const SUMMARY_LENGTH: usize = 120;

static ENV: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    cel::extensions::strings(&mut env)?;
    cost::declare(&mut env)?;
    Ok(Arc::new(env))
});

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("it is longer than {MAX_LENGTH} bytes; shorten it")]
    TooLong,
    #[error("it is not valid CEL at line {line}, column {column} of the expression; correct it")]
    Syntax { line: isize, column: isize },
    #[error("it is not valid CEL, or is nested too deeply; correct it")]
    Unparsable,
    #[error(transparent)]
    Cost(#[from] CostError),
    #[error("no thread could be started to parse it: {0}; raise the limits")]
    Thread(#[from] io::Error),
    #[error("CEL could not be set up: {0}")]
    Setup(#[from] DeclarationError),
}

pub struct Expression {
    source: String,
    tree: IdedExpr,
    variables: Vec<String>,
    env: Arc<Env>,
}

impl Expression {
    pub fn compile(source: &str) -> Result<Self, CompileError> {
        if source.len() > MAX_LENGTH {
            return Err(CompileError::TooLong);
        }
        thread::scope(|scope| {
            let parser = thread::Builder::new()
                .stack_size(PARSER_STACK)
                .spawn_scoped(scope, || Self::parse(source.trim_end()))?;
            parser.join().unwrap_or(Err(CompileError::Unparsable))
        })
    }

    fn parse(source: &str) -> Result<Self, CompileError> {
        let env = ENV.clone()?;
        let parser = env.parser().max_recursion_depth(MAX_PARSER_DEPTH);
        // The parser's own messages quote the text, which could hold a value of a Secret.
        let mut tree = parser.parse(source).map_err(|failure| {
            let mut positions = failure.errors.iter().map(|error| error.pos);
            match positions.find(|(line, _)| *line > 0) {
                Some((line, column)) => CompileError::Syntax { line, column },
                None => CompileError::Unparsable,
            }
        })?;
        Ok(Self {
            variables: cost::add_charges(&mut tree)?,
            source: source.into(),
            tree,
            env,
        })
    }

    /// The start of the expression, on one line.
    pub fn summary(&self) -> String {
        let line = Vec::from_iter(self.source.split_whitespace()).join(" ");
        match line.char_indices().nth(SUMMARY_LENGTH) {
            Some((end, _)) => format!("{}...", &line[..end]),
            None => line,
        }
    }

    /// The error holds no value of the object. The `cel` crate's errors do, so they are never passed on.
    pub fn evaluate(&self, object: &Value) -> Result<bool, NotReady> {
        let run = panic::AssertUnwindSafe(|| {
            let mut context = Context::with_env(self.env.clone());
            for name in &self.variables {
                if let Some(value) = object.get(name).filter(|value| !value.is_null()) {
                    context.add_variable_from_value(name, to_cel(value));
                }
            }
            context.resolve(&self.tree)
        });
        let result = cost::within_budget(|| panic::catch_unwind(run));
        let broken = |why| Err(NotReady::RuleBroken(why));
        match result.ok_or(NotReady::RuleBroken("takes too much work on this object"))? {
            Ok(Ok(cel::Value::Bool(answer))) => Ok(answer),
            Ok(Ok(_)) => broken("gives neither true nor false"),
            Ok(Err(ExecutionError::NoSuchKey(key) | ExecutionError::UndeclaredReference(key))) => {
                match self.path_to(&key, object) {
                    Some(path) => Err(NotReady::NoField(path.into())),
                    None => broken("looks up a key that is not there"),
                }
            }
            Ok(Err(ExecutionError::IndexOutOfBounds(_))) => broken("reads past the end of a list"),
            _ => broken("meets a value of a type or range that it cannot use"),
        }
    }

    /// A missing key as the expression writes it, such as `status.phase` for `phase`.
    /// `None` for a key that was computed, since that is a value of the object.
    fn path_to<'a>(&'a self, key: &'a str, object: &Value) -> Option<&'a str> {
        let is_in_path = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
        let written = self.source.split(|c| !is_in_path(c));
        let prefixes = written.flat_map(|path| {
            let ends = path.match_indices('.').map(|(end, _)| end);
            ends.chain([path.len()]).map(|end| &path[..end])
        });
        let is_missing = |path: &&str| {
            let mut names = path.split('.');
            let found = names.try_fold(object, |value, name| value.get(name));
            found.is_none_or(Value::is_null)
        };
        let is_quoted = |quote| self.source.contains(&format!("{quote}{key}{quote}"));
        prefixes
            .filter(|path| path.rsplit('.').next() == Some(key))
            .find(is_missing)
            .map(|path| path.trim_start_matches('.'))
            .or_else(|| (is_quoted('\'') || is_quoted('"')).then_some(key))
    }
}

/// Whole numbers become `int`, as in Kubernetes. The crate's own conversion makes most of them `uint`.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => whole.into(),
            None => number.as_f64().unwrap_or(f64::NAN).into(),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => cel::Value::List(Arc::new(items.iter().map(to_cel).collect())),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, item)| (key.clone(), to_cel(item)));
            cel::Value::Map(fields.collect::<HashMap<_, _>>().into())
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::health::testing::{object, rows};

    fn outcome(source: &str, object: &Value) -> String {
        match Expression::compile(source).map(|expression| expression.evaluate(object)) {
            Ok(Ok(answer)) => answer.to_string(),
            Ok(Err(why)) => why.to_string(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_idioms_of_flux_rules_work() {
        let live = object(
            "kind: Thing, status: {phase: Up, count: 3, conditions: [Ready=True@2, Old=False]}",
        );
        for [source, expected] in rows(
            "
            status.conditions.filter(e, e.type == 'Ready').all(e, e.status == 'True') | true
            status.conditions.filter(e, e.type == 'None').all(e, e.status == 'True') | true
            status.conditions.exists(e, e.observedGeneration == metadata.generation) | true
            status.conditions.exists_one(e, e.status == 'False') | true
            status.conditions.map(e, e.type).join(',') == 'Ready,Old' | true
            has(status.ready) && status.ready | false
            status.?ready.orValue(false) || status[?'phase'] == optional.of('Up') | true
            status.count - 1 == 2 && status.count > 2.5 && -status.count < 0 | true
            status.phase.lowerAscii() in ['up'] ? kind.matches('^T\\\\w+$') : false | true
            type(status.phase) == string && size(status.conditions) == 2 | true
            status.ready || !(status.phase != 'Up') | true
        ",
        ) {
            assert_eq!(outcome(source, &live), expected, "{source}");
        }
    }

    #[test]
    fn a_reason_names_a_missing_field_but_no_value() {
        let live = object("spec: {phase: a}, status: {list: [{}]}, data: {key: hunter2}");
        for [source, expected] in rows(
            "
            spec.phase == status.phase | it has no status.phase yet
            status.a.b.c | it has no status.a yet
            has(other.a) | it has no other yet
            status.list.all(e, e.type == 'A') | it has no e.type yet
            data['tls.crt'] != '' | it has no tls.crt yet
            status.list[1].a | its rule reads past the end of a list
            data[data.key] == '' | its rule looks up a key that is not there
            int(data.key) > 1 | its rule meets a value of a type or range that it cannot use
            data.key | its rule gives neither true nor false
        ",
        ) {
            assert_eq!(outcome(source, &live), expected, "{source}");
        }
    }

    #[test]
    fn what_cannot_be_bounded_is_refused_at_load() {
        for (source, expected) in [
            (String::new(), "not valid CEL"),
            ("a ==".into(), "not valid CEL"),
            ("'\\u12' `".into(), "not valid CEL"),
            ("a".repeat(5000), "longer than"),
            ("(".repeat(2000) + "a" + &")".repeat(2000), "not valid CEL"),
            ("[".repeat(4000), "not valid CEL"),
            ("a?b:".repeat(1000) + "c", "not valid CEL"),
            ("a".to_owned() + &".b".repeat(2000), "it is n"),
            ("1".to_owned() + &"+1".repeat(2000), "it is n"),
            ("a.all(a, ".repeat(4) + "true))))", "more than 3 loops"),
            ("a.matches('(')".into(), "pattern"),
            ("a.matches('(a{999}){999}')".into(), "pattern"),
            ("a.replace(a, a) == a".into(), "must be constants"),
            ("sets.contains(a, b)".into(), "no function sets.contains()"),
            ("A{b: 1}".into(), "builds a message"),
        ] {
            let found = outcome(&source, &Value::Null);
            assert!(found.contains(expected), "{source:.40}: {found}");
        }
    }

    #[test]
    fn work_is_bounded_however_large_the_object() {
        let live = json!({"list": vec![1; 3000], "text": "x".repeat(100_000)});
        assert_eq!(
            outcome("list.filter(a, a > 0).all(a, a == 1)", &live),
            "true"
        );
        for source in [
            "list.all(a, list.all(b, list.all(c, c.missing))) || true".into(),
            "list.map(a, text + text).size() > 0".into(),
            "text.matches('(x+)+y')".into(),
            "['x']".to_owned() + &".map(a, a + a + a + a + a + a)".repeat(9) + " == []",
            "text".to_owned() + &".replace('x', 'xxxxxxxxxx')".repeat(6) + " == ''",
        ] {
            let expected = "its rule takes too much work on this object";
            assert_eq!(outcome(&source, &live), expected, "{source}");
        }
    }

    const TOKENS: &str = r#"a b .b .? [ ] ( ) { } , : ? ! - + % == && in has( .all( .map( ' " r' b' \ \u 0x 1 1u 9223372036854775808 1e999 é ` // null"#;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(200))]

        #[test]
        fn the_parser_does_not_panic(
            tokens in prop::collection::vec(prop::sample::select(Vec::from_iter(TOKENS.split(' '))), 0..10),
        ) {
            let source = tokens.concat();
            let parser = thread::Builder::new().stack_size(PARSER_STACK);
            let parsing = parser.spawn(move || Expression::parse(&source).is_ok()).unwrap();
            prop_assert!(parsing.join().is_ok());
        }
    }
}
