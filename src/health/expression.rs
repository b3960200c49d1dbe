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

    pub fn source(&self) -> &str {
        &self.source
    }

    /// The start of the expression, on one line.
    pub fn summary(&self) -> String {
        let line = Vec::from_iter(self.source.split_whitespace()).join(" ");
        match line.char_indices().nth(SUMMARY_LENGTH) {
            Some((end, _)) => format!("{}...", &line[..end]),
            None => line,
        }
    }

    /// The error holds no value of the object. The crate's own errors do, so none is passed on.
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
