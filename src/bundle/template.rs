//! MiniJinja templates and expressions over the bundle's values.

use std::collections::HashSet;

use minijinja::{
    Environment, Error, ErrorKind, UndefinedBehavior,
    syntax::SyntaxConfig,
    value::{Serde, Value as Dynamic, ValueKind},
};
use serde_json::{Map, Value};

use super::{
    limits::{self, Limit, Size},
    problem::Fault,
    yaml,
};

const UNDEFINED: &str = "define it under `values`, or with --values or --set";

pub struct Templates {
    environment: Environment<'static>,
    values: Dynamic,
    used: HashSet<String>,
}

impl Templates {
    pub fn new(values: &Map<String, Value>) -> Self {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_fuel(Some(limits::FUEL));
        environment.set_recursion_limit(limits::DEPTH);
        environment.set_debug(false);
        environment.remove_global("debug");
        environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default());
        environment.set_formatter(|out, state, value| match value.kind() {
            ValueKind::Bool => Ok(write!(out, "{}", value.is_true())?),
            ValueKind::None => Err(ErrorKind::UndefinedError.into()),
            _ => minijinja::escape_formatter(out, state, value),
        });
        Self { environment, values: Serde(values).into(), used: HashSet::new() }
    }

    pub fn render(&mut self, source: &str) -> Result<String, Fault> {
        let explain = |error| explain(&error, source);
        let template = self.environment.template_from_str(source).map_err(explain)?;
        self.used.extend(template.undeclared_variables(false));
        template.render(self.values.clone()).map_err(explain)
    }

    pub fn evaluate(&mut self, source: &str) -> Result<Value, Fault> {
        if source.trim_start().starts_with("{{") {
            return Err("`value` is an expression; leave out the {{ }}, or use `template`".into());
        }
        let explain = |error| explain(&error, source);
        let expression = self.environment.compile_expression_owned(source.to_owned()).map_err(explain)?;
        self.used.extend(expression.undeclared_variables(false));
        to_json(&expression.eval(self.values.clone()).map_err(explain)?, source, 0, &mut 0)
    }

    /// Whether anything that was rendered or evaluated mentions this name.
    pub fn uses(&self, name: &str) -> bool {
        self.used.contains(name)
    }
}

/// Lists may be lazy and may share their items, so the size is checked while they are walked.
fn to_json(value: &Dynamic, source: &str, depth: usize, weight: &mut usize) -> Result<Value, Fault> {
    *weight += Size::scalar(value.as_str().unwrap_or_default()).weight;
    Size { weight: *weight, depth }.check()?;
    let explain = |error| explain(&error, source);
    let mut child = |child: &Dynamic| to_json(child, source, depth + 1, weight);
    match value.kind() {
        ValueKind::Undefined => Err(undefined(source)),
        ValueKind::None => Ok(Value::Null),
        ValueKind::Bool => Ok(value.is_true().into()),
        ValueKind::String => Ok(value.as_str().into()),
        ValueKind::Number => Ok(yaml::number(&value.to_string()).ok_or("the result is not a finite number")?),
        ValueKind::Seq | ValueKind::Iterable => value.try_iter().map_err(explain)?.map(|item| child(&item)).collect(),
        ValueKind::Map => (value.try_iter().map_err(explain)?)
            .map(|key| {
                let name = child(&key)?;
                let name = name.as_str().map_or_else(|| name.to_string(), Into::into);
                Ok((name, child(&value.get_item(&key).map_err(explain)?)?))
            })
            .collect(),
        _ => Err("the result has no JSON form; make it text, a number, a boolean, a list or a map".into()),
    }
}

/// MiniJinja's details of a failed operation may quote values, so only those about names are kept.
fn explain(error: &Error, source: &str) -> Fault {
    let causes = std::iter::successors(Some(error), |&error| std::error::Error::source(error)?.downcast_ref());
    let error = causes.last().unwrap_or(error);
    let detail = error.detail().unwrap_or_default();
    match error.kind() {
        ErrorKind::OutOfFuel => Limit::Fuel.into(),
        ErrorKind::InvalidOperation if detail.ends_with("too large") || detail.ends_with("too many elements") => {
            Limit::Fuel.into()
        }
        ErrorKind::InvalidOperation if detail.starts_with("recursion limit") => Limit::Depth.into(),
        ErrorKind::UndefinedError => undefined(error.range().and_then(|range| source.get(range)).unwrap_or_default()),
        kind @ (ErrorKind::SyntaxError
        | ErrorKind::UnknownFilter
        | ErrorKind::UnknownTest
        | ErrorKind::UnknownFunction) => format!("{kind}: {detail}; correct the template").into(),
        kind => format!("{kind} in the template; check the types of the values that it uses").into(),
    }
}

/// Quotes the expression if it is only a name, which cannot hold a literal.
fn undefined(expression: &str) -> Fault {
    let name = expression.trim();
    if !name.is_empty() && name.chars().all(|char| char.is_alphanumeric() || "_.[]".contains(char)) {
        format!("`{name}` is undefined or null; {UNDEFINED}").into()
    } else {
        format!("a value that it uses is undefined or null; {UNDEFINED}").into()
    }
}
