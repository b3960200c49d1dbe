//! Bounds the work of a CEL expression, which the `cel` crate does not.
//!
//! At load, each part of an expression that yields data is wrapped in a call to `@charge`. That
//! function passes the value on, and takes its size from a budget. No function that a rule may call
//! does more work than its arguments were charged for.

use std::{cell::Cell, mem};

use cel::{
    DeclarationError, Env, ExecutionError, IdedExpr, Value,
    common::{
        ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
        types::DYN_TYPE,
        value::CowVal,
    },
    objects::{Key, OptionalValue},
};
use itertools::Itertools;

/// One unit is about one value read or copied, or one operator.
const BUDGET: usize = 500_000;
const BYTES_PER_UNIT: usize = 16;
const MAX_DEPTH: usize = 32;
const MAX_NESTED_LOOPS: usize = 3;
const MAX_COMPILED_PATTERN: usize = 1 << 20;
/// `matches` compiles its pattern on every call, and may follow many states for each byte.
const PATTERN_FACTOR: usize = 1_000;

/// No name in CEL's syntax starts with `@`, so a rule cannot call this itself.
const CHARGE: &str = "@charge";

/// Functions whose work is in proportion to the size of their arguments.
const LINEAR: &str = "bool bytes charAt contains double dyn endsWith hasValue int lowerAscii none of \
    ofNonZeroValue or orValue size split startsWith string substring trim type uint upperAscii value";
/// Functions whose work is the size of their receiver times that of their arguments.
const QUADRATIC: [&str; 4] = ["indexOf", "join", "lastIndexOf", "replace"];
/// The namespaces of CEL's extensions that are not offered.
const LIBRARIES: [&str; 5] = ["base64", "lists", "math", "sets", "strings"];

thread_local! {
    /// `None` once the budget has run out. The crate takes plain functions, which capture nothing.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Why the cost of an expression cannot be bounded.
#[derive(Debug, thiserror::Error)]
pub enum CostError {
    #[error("it is nested more than {MAX_DEPTH} deep; simplify it")]
    TooDeep,
    #[error("it nests more than {MAX_NESTED_LOOPS} loops such as all() or exists(); simplify it")]
    TooManyLoops,
    #[error("there is no function {0}() for rules; correct it")]
    UnknownFunction(String),
    #[error("the arguments of {0}() must be constants; write them out")]
    NotConstant(String),
    #[error("the pattern of matches() is invalid or too large; correct it")]
    Pattern,
    #[error("it builds a message, which a rule cannot; use a map")]
    Message,
}

pub fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(CHARGE, CHARGE, vec![DYN_TYPE, DYN_TYPE, DYN_TYPE], charge)
}

/// Runs an evaluation on a new budget. `None` if that ran out, even if `||` has hidden the error.
pub fn within_budget<T>(evaluate: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(Some(BUDGET));
    let result = evaluate();
    LEFT.get().map(|_| result)
}

/// Checks an expression, and adds the charges to it. Returns the names of the variables it reads.
pub fn add_charges(expression: &mut IdedExpr) -> Result<Vec<String>, CostError> {
    let mut meter = CostMeter::default();
    meter.visit(expression, 0)?;
    Ok(meter.variables.into_iter().sorted().dedup().collect())
}

#[derive(Default)]
struct CostMeter {
    variables: Vec<String>,
    /// The units that the parts visited so far cost by themselves, without their data.
    units: usize,
    open_loops: usize,
}

impl CostMeter {
    fn visit(&mut self, node: &mut IdedExpr, depth: usize) -> Result<(), CostError> {
        if self.visit_parts(node, depth)? {
            wrap(node, 1, 0);
        }
        Ok(())
    }

    /// Returns whether the node's own value needs a charge.
    fn visit_parts(&mut self, node: &mut IdedExpr, depth: usize) -> Result<bool, CostError> {
        if depth > MAX_DEPTH {
            return Err(CostError::TooDeep);
        }
        let depth = depth + 1;
        self.units += 1;
        match &mut node.expr {
            // A loop's accumulator stays as it is: the crate looks for it to append in place.
            Expr::Ident(name) if name.starts_with('@') => Ok(false),
            Expr::Ident(name) => {
                self.variables.push(name.trim_start_matches('.').into());
                Ok(true)
            }
            Expr::Literal(literal) => {
                self.units += literal_length(literal) / BYTES_PER_UNIT;
                Ok(false)
            }
            Expr::Select(select) => {
                // A path such as `status.phase` borrows, so only its end is charged.
                match select.operand.expr {
                    Expr::Ident(_) | Expr::Select(_) => {
                        self.visit_parts(&mut select.operand, depth)?;
                    }
                    _ => self.visit(&mut select.operand, depth)?,
                }
                Ok(!select.test)
            }
            Expr::List(list) => {
                for element in &mut list.elements {
                    self.visit(element, depth)?;
                }
                Ok(false)
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else {
                        return Err(CostError::Message);
                    };
                    self.visit(&mut entry.key, depth)?;
                    self.visit(&mut entry.value, depth)?;
                }
                Ok(false)
            }
            Expr::Comprehension(each) => {
                self.visit_parts(&mut each.iter_range, depth)?;
                self.open_loops += 1;
                if self.open_loops > MAX_NESTED_LOOPS {
                    return Err(CostError::TooManyLoops);
                }
                let before = self.units;
                self.visit(&mut each.loop_step, depth)?;
                self.open_loops -= 1;
                // The body is paid for in advance, since a part that fails never reaches its charge.
                wrap(&mut each.iter_range, 1, self.units - before);
                self.visit(&mut each.accu_init, depth)?;
                self.visit(&mut each.result, depth)?;
                Ok(true)
            }
            Expr::Call(call) => self.visit_call(call, depth),
            Expr::Struct(_) | Expr::Unspecified => Err(CostError::Message),
        }
    }

    fn visit_call(&mut self, call: &mut CallExpr, depth: usize) -> Result<bool, CostError> {
        let factor = receiver_factor(call)?;
        let is_namespaced = receiver_name(call) == Some("optional");
        let mut operands = call.target.as_deref_mut().into_iter().chain(&mut call.args);
        if let Some(receiver) = operands.next().filter(|_| !is_namespaced) {
            let has_data = self.visit_parts(receiver, depth)?;
            if has_data || factor > 1 {
                wrap(receiver, factor, 0);
            }
        }
        for operand in operands {
            self.visit(operand, depth)?;
        }
        // An operator yields no more than its operands, which have been charged.
        Ok(!is_operator(&call.func_name))
    }
}

fn is_operator(name: &str) -> bool {
    !name.starts_with(char::is_alphabetic) && (name.ends_with(['_', ']']) || name == operators::IN)
}

fn receiver_name(call: &CallExpr) -> Option<&str> {
    match &call.target.as_ref()?.expr {
        Expr::Ident(name) => Some(name),
        _ => None,
    }
}

/// How many times over a call's first operand is charged.
fn receiver_factor(call: &CallExpr) -> Result<usize, CostError> {
    let name = call.func_name.as_str();
    if let Some(library) = receiver_name(call).filter(|name| LIBRARIES.contains(name)) {
        return Err(CostError::UnknownFunction(format!("{library}.{name}")));
    }
    if is_operator(name) || LINEAR.split(' ').any(|known| known == name) {
        return Ok(1);
    }
    if name == "matches" {
        let Some(Expr::Literal(LiteralValue::String(pattern))) =
            call.args.last().map(|pattern| &pattern.expr)
        else {
            return Err(CostError::NotConstant(name.into()));
        };
        let compiled = regex::RegexBuilder::new(pattern.inner())
            .size_limit(MAX_COMPILED_PATTERN)
            .build();
        return compiled.map(|_| PATTERN_FACTOR).or(Err(CostError::Pattern));
    }
    if !QUADRATIC.contains(&name) {
        return Err(CostError::UnknownFunction(name.into()));
    }
    let lengths = call.args.iter().map(|argument| match &argument.expr {
        Expr::Literal(literal) => Ok(1 + literal_length(literal)),
        _ => Err(CostError::NotConstant(name.into())),
    });
    Ok(lengths.sum::<Result<usize, _>>()?.max(1))
}

fn literal_length(literal: &LiteralValue) -> usize {
    match literal {
        LiteralValue::String(text) => text.inner().len(),
        LiteralValue::Bytes(bytes) => bytes.inner().len(),
        _ => 0,
    }
}

/// Turns `node` into `@charge(node, factor, per_item)`.
fn wrap(node: &mut IdedExpr, factor: usize, per_item: usize) {
    let number = |number: usize| IdedExpr {
        id: 0,
        expr: Expr::Literal(LiteralValue::UInt((number as u64).into())),
    };
    let args = vec![mem::take(node), number(factor), number(per_item)];
    node.expr = Expr::Call(CallExpr {
        func_name: CHARGE.into(),
        target: None,
        args,
    });
}

fn charge<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let left = LEFT.get().and_then(|left| left.checked_sub(price(&args)?));
    LEFT.set(left);
    left.and(args.into_iter().next())
        .ok_or_else(|| ExecutionError::function_error(CHARGE, "over budget"))
}

fn price(args: &[CowVal]) -> Option<usize> {
    let argument = |index: usize| Value::try_from(args.get(index)?.as_ref()).ok();
    let (Value::UInt(factor), Value::UInt(per_item)) = (argument(1)?, argument(2)?) else {
        return None;
    };
    // A CEL type, as in `type(x) == string`, does not convert to a `Value`, and costs as much as null.
    let value = argument(0).unwrap_or(Value::Null);
    let items = match &value {
        Value::List(list) => list.len(),
        Value::Map(map) => map.map.len(),
        _ => 0,
    };
    let for_data = size(&value).checked_mul(factor as usize)?;
    for_data.checked_add(items.checked_mul(per_item as usize)?)
}

fn size(value: &Value) -> usize {
    let key_size = |key: &Key| match key {
        Key::String(text) => text.len() / BYTES_PER_UNIT,
        _ => 0,
    };
    1 + match value {
        Value::String(text) => text.len().div_ceil(BYTES_PER_UNIT),
        Value::Bytes(bytes) => bytes.len().div_ceil(BYTES_PER_UNIT),
        Value::List(list) => list.iter().map(size).sum(),
        Value::Map(map) => {
            let entries = map.map.iter();
            entries.map(|(key, item)| key_size(key) + size(item)).sum()
        }
        Value::Opaque(opaque) => opaque
            .downcast_ref::<OptionalValue>()
            .and_then(OptionalValue::value)
            .map_or(0, size),
        _ => 0,
    }
}
