//! MiniJinja templates and expressions over the bundle's values.

pub(super) mod process;
pub(super) mod start;
pub(super) mod values;
pub(super) mod worker;

use std::error::Error as _;

use minijinja::{
    Environment, Error, ErrorKind, State, UndefinedBehavior, filters,
    syntax::SyntaxConfig,
    value::{Rest, Serde, Value as Dynamic, ValueKind, ValueOrKwargs, merge_maps},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    limits::{self, Limit, Size},
    problem::Fault,
    yaml,
};

const UNDEFINED: &str = "define it under `values`, or with --values or --set";

/// The name under which a translation sees what it replaces.
pub const CURRENT: &str = "current";

#[derive(Clone, Serialize, Deserialize)]
pub enum Code {
    /// Gives text.
    Template(String),
    Expression(String),
}

pub struct Interpreter {
    environment: Environment<'static>,
    values: Dynamic,
}

impl Interpreter {
    pub fn new(values: &Map<String, Value>) -> Self {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_fuel(Some(limits::FUEL));
        environment.set_recursion_limit(limits::DEPTH);
        environment.set_debug(false);
        // `debug` prints every value, and `namespace` can build a value that contains itself.
        environment.remove_global("debug");
        environment.remove_global("namespace");
        environment.set_syntax(
            SyntaxConfig::builder()
                .keep_trailing_newline(true)
                .build()
                .unwrap_or_default(),
        );
        environment.set_formatter(|out, _, value| Ok(out.write_str(&to_text(value)?)?));
        environment.add_filter("string", |value: &Dynamic| to_text(value));
        check_arguments(&mut environment);
        environment.remove_filter("pprint");
        Self {
            environment,
            values: Serde(values).into(),
        }
    }

    /// The top-level names that the code reads.
    pub fn names(&self, code: &Code) -> Result<Value, Fault> {
        let (Code::Template(source) | Code::Expression(source)) = code;
        if source.len() > limits::TEMPLATE {
            return Err(Limit::Template.into());
        }
        let names = match code {
            Code::Template(_) => {
                let template = self.environment.template_from_str(source);
                template.map(|it| it.undeclared_variables(false))
            }
            Code::Expression(_) if source.trim_start().starts_with("{{") => {
                return Err("this is an expression; leave out the {{ }}, or use `template`".into());
            }
            Code::Expression(_) => {
                let expression = self.environment.compile_expression(source);
                expression.map(|it| it.undeclared_variables(false))
            }
        };
        Ok(Value::from_iter(
            names.map_err(|error| explain(&error, source))?,
        ))
    }

    /// The code must have passed [`Self::names`]. A `current` that is null stays undefined.
    pub fn run(&self, code: &Code, current: &Value) -> Result<Value, Fault> {
        let context = match current {
            Value::Null => self.values.clone(),
            _ => merge_maps([self.values.clone(), Serde(json!({CURRENT: current})).into()]),
        };
        let (Code::Template(source) | Code::Expression(source)) = code;
        let result = match code {
            Code::Template(_) => self
                .environment
                .render_str(source, context)
                .map(Value::from),
            Code::Expression(_) => self
                .environment
                .compile_expression(source)
                .and_then(|expression| to_json(&expression.eval(context)?, 0, &mut 0)),
        };
        result.map_err(|error| explain(&error, source))
    }
}

/// Wraps the filters that treat an undefined name as empty text, or walk a list of any size for free. Wrapped, they
/// fail on an undefined name and use fuel in proportion to their arguments.
fn check_arguments(environment: &mut Environment) {
    for (name, filter) in [
        ("chain", Dynamic::from_function(filters::chain)),
        ("e", Dynamic::from_function(filters::escape)),
        ("escape", Dynamic::from_function(filters::escape)),
        ("indent", Dynamic::from_function(filters::indent)),
        ("join", Dynamic::from_function(filters::join)),
        ("tojson", Dynamic::from_function(filters::tojson)),
        ("zip", Dynamic::from_function(filters::zip)),
    ] {
        environment.add_filter(
            name,
            move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
                let arguments = arguments.into_values();
                let mut weight = 0;
                arguments
                    .iter()
                    .try_for_each(|argument| to_json(argument, 0, &mut weight).map(drop))?;
                let padding = if matches!(name, "indent" | "tojson") {
                    padding(&arguments, weight)
                } else {
                    0
                };
                state.consume_fuel(weight.saturating_add(padding) as u64 / 64)?;
                filter.call(state, &arguments)
            },
        );
    }
}

/// About how many spaces indenting the first argument adds, by a width that is given second or by name.
fn padding(arguments: &[Dynamic], weight: usize) -> usize {
    let [subject, options @ ..] = arguments else {
        return 0;
    };
    let named = options
        .iter()
        .flat_map(|option| ["width", "indent"].map(|name| option.get_attr(name)));
    let width = options
        .iter()
        .cloned()
        .chain(named.flatten())
        .filter_map(|width| width.as_usize())
        .max();
    let lines = subject
        .as_str()
        .map_or(weight, |text| text.split('\n').count());
    width.unwrap_or(0).saturating_mul(lines)
}

/// Text as it is, and all else as JSON: `true`, where MiniJinja would write `True`.
fn to_text(value: &Dynamic) -> Result<String, Error> {
    match to_json(value, 0, &mut 0)? {
        Value::Null => Err(ErrorKind::UndefinedError.into()),
        Value::String(text) => Ok(text),
        other => Ok(other.to_string()),
    }
}

/// Lists may be lazy and may share their items, so the size is checked while they are walked.
fn to_json(value: &Dynamic, depth: usize, weight: &mut usize) -> Result<Value, Error> {
    *weight += Size::scalar(value.as_str().unwrap_or_default()).weight;
    limits::check(*weight, depth)
        .map_err(|limit| Error::from(ErrorKind::BadSerialization).with_source(limit))?;
    let mut child = |child: &Dynamic| to_json(child, depth + 1, weight);
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => Ok(Value::Null),
        ValueKind::Bool => Ok(value.is_true().into()),
        ValueKind::String => Ok(value.as_str().into()),
        ValueKind::Number => {
            yaml::number(&value.to_string()).ok_or_else(|| ErrorKind::BadSerialization.into())
        }
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.map(|item| child(&item)).collect()
        }
        ValueKind::Map => {
            let entry = |key: Dynamic| {
                let name = child(&key)?;
                Ok((
                    name.as_str().map_or_else(|| name.to_string(), Into::into),
                    child(&value.get_item(&key)?)?,
                ))
            };
            value.try_iter()?.map(entry).collect()
        }
        _ => Err(ErrorKind::BadSerialization.into()),
    }
}

/// MiniJinja's details of a failed operation may quote values, so only the details of syntax errors and unknown names
/// are kept.
fn explain(error: &Error, source: &str) -> Fault {
    let causes = std::iter::successors(Some(error), |&error| error.source()?.downcast_ref());
    let error = causes.last().unwrap_or(error);
    if let Some(limit) = error
        .source()
        .and_then(|cause| cause.downcast_ref::<Limit>())
    {
        return (*limit).into();
    }
    let detail = error.detail().unwrap_or_default();
    match error.kind() {
        ErrorKind::OutOfFuel => Limit::Fuel.into(),
        ErrorKind::InvalidOperation
            if detail.ends_with("too large") || detail.ends_with("too many elements") =>
        {
            Limit::Fuel.into()
        }
        ErrorKind::InvalidOperation if detail.starts_with("recursion limit") => Limit::Depth.into(),
        ErrorKind::UndefinedError => {
            // When a filter fails, the range is that of the filter's own name.
            let is_filter = |start| {
                source
                    .get(..start)
                    .is_some_and(|before| before.trim_end().ends_with('|'))
            };
            let range = error.range().filter(|range| !is_filter(range.start));
            undefined(range.and_then(|range| source.get(range)).unwrap_or(source))
        }
        kind @ (ErrorKind::SyntaxError
        | ErrorKind::UnknownFilter
        | ErrorKind::UnknownTest
        | ErrorKind::UnknownFunction) => format!("{kind}: {detail}; correct the template").into(),
        ErrorKind::BadSerialization => {
            "the result has no JSON form; check for a division by zero".into()
        }
        kind => {
            format!("{kind} in the template; check the types of the values that it uses").into()
        }
    }
}

/// Quotes the expression if it is only a name, which cannot hold a literal.
fn undefined(expression: &str) -> Fault {
    let name = expression.trim_matches(['{', '}', ' ']);
    if !name.is_empty()
        && name
            .chars()
            .all(|char| char.is_alphanumeric() || "_.[]".contains(char))
    {
        format!("`{name}` is undefined or null; {UNDEFINED}").into()
    } else {
        format!("a value that it uses is undefined or null; {UNDEFINED}").into()
    }
}
