//! One edit of a parsed manifest. No value can change the manifest's structure around it.

use serde::Deserialize;
use serde_json::Value;

use super::{
    limits::{self, Size},
    nested,
    never_null::never_null,
    problem::{Fault, Findings},
    template::{
        Code,
        process::{CheckedCode, TemplateRunner},
    },
};
use crate::object::{
    Origin,
    path::{self, JsonPath, Location},
    secret::{self, DecryptedFields},
};

/// A translation as it is written.
#[derive(Clone, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a map with `path`, and one of `template`, `value`, `merge`, `append` and `remove`"
)]
pub struct TranslationSpec {
    path: String,
    nested_path: Option<String>,
    #[serde(default)]
    base64: bool,
    template: Option<String>,
    value: Option<String>,
    merge: Option<String>,
    append: Option<String>,
    #[serde(default)]
    remove: bool,
    #[serde(default, deserialize_with = "never_null")]
    when: Option<String>,
}

pub struct Translation {
    pub origin: Origin,
    path: JsonPath,
    nested_path: Option<JsonPath>,
    base64: bool,
    action: Operation,
    /// `None` for [`Operation::Remove`].
    operand: Option<Operand>,
    /// A condition that reads `current`. Any other is decided once.
    when: Option<CheckedCode>,
}

enum Operation {
    Set,
    Merge,
    Append,
    Remove,
}

struct Operand {
    code: CheckedCode,
    /// The code's result, if it does not read `current` and so is the same at every place.
    fixed: Option<Value>,
}

/// A manifest while it is translated.
pub struct Draft {
    pub manifest: Value,
    pub decrypted: DecryptedFields,
}

impl Translation {
    /// `None` if its `when` is false. With `is_decrypted` it was itself encrypted, so what it writes is masked.
    pub fn new(
        spec: TranslationSpec,
        origin: Origin,
        is_decrypted: bool,
        templates: &mut TemplateRunner,
        findings: &mut Findings,
    ) -> Result<Option<Self>, Fault> {
        let path = JsonPath::parse(&spec.path)?;
        let nested_path = spec.nested_path.as_deref().map(JsonPath::parse);
        let nested_path = nested_path.transpose()?;
        let (action, code) = match (spec.template, spec.value, spec.merge, spec.append, spec.remove) {
            (Some(text), None, None, None, false) => (Operation::Set, Some(Code::Template(text))),
            (None, Some(text), None, None, false) => (Operation::Set, Some(Code::Expression(text))),
            (None, None, Some(text), None, false) => (Operation::Merge, Some(Code::Expression(text))),
            (None, None, None, Some(text), false) => (Operation::Append, Some(Code::Expression(text))),
            (None, None, None, None, true) => (Operation::Remove, None),
            _ => return Err("a translation needs exactly one of `template`, `value`, `merge`, `append` and `remove: true`".into()),
        };
        let code = code.map(|code| templates.check(code)).transpose()?;
        let is_set = matches!(action, Operation::Set);
        if !is_set && (spec.base64 || nested_path.is_some()) {
            return Err("`nestedPath` and `base64` go only with `template` or `value`".into());
        }
        let when = spec
            .when
            .map(|text| templates.check(Code::Expression(text)));
        let mut when = when.transpose()?;
        if let Some(condition) = when.take_if(|it| !it.reads_current)
            && !holds(&condition, None, templates)?
        {
            return Ok(None);
        }
        let mut operand = code.map(|code| Operand { code, fixed: None });
        if let Some(Operand { code, fixed }) = &mut operand {
            code.reads_decrypted |= is_decrypted;
            if !code.reads_current {
                let value = fixed.insert(templates.evaluate(code, None)?);
                findings.budget.spend(Size::of(value).weight)?;
            }
        }
        Ok(Some(Self {
            origin,
            path,
            nested_path,
            base64: spec.base64,
            action,
            operand,
            when,
        }))
    }

    /// The top-level values that it can put into a manifest.
    pub fn names(&self) -> &[String] {
        self.operand
            .as_ref()
            .map_or(&[], |operand| &operand.code.names)
    }

    pub fn matches_nothing(&self) -> Fault {
        let advice = match (&self.action, &self.nested_path) {
            (Operation::Set, Some(_)) => "it must lead to a document",
            (Operation::Set, None) => "only its last key may be missing",
            (Operation::Remove, _) => "correct it, or add `when`",
            _ => "only the keys that it ends in may be missing",
        };
        format!("path {} matches nothing; {advice}", self.path).into()
    }

    /// Returns whether the path matched anything.
    pub fn apply(
        &self,
        draft: &mut Draft,
        templates: &mut TemplateRunner,
        findings: &mut Findings,
    ) -> Result<bool, Fault> {
        let places = self.places(&draft.manifest);
        // The innermost first, since replacing a value removes the places inside it.
        for place in places.iter().rev() {
            let old = path::get(&draft.manifest, place);
            let Some(operand) = &self.operand else {
                if place.is_empty() {
                    return Err("a whole object cannot be removed; set its annotation syncpod.dev/apply to \"false\"".into());
                }
                if self.applies_to(old, templates)? {
                    path::remove_all(&mut draft.manifest, vec![place.clone()]);
                }
                continue;
            };
            let Some(new) = self.replacement(operand, old, templates, findings)? else {
                continue;
            };
            findings.budget.spend_at(place.len(), &new)?;
            path::create(&mut draft.manifest, place, new);
            let keys = path::keys(place);
            let moves_decrypted = operand.code.reads_current && draft.decrypted.overlaps(&keys);
            if operand.code.reads_decrypted || moves_decrypted {
                draft.decrypted.insert(keys);
            }
        }
        if !places.is_empty() {
            let size = Size::of(&draft.manifest);
            limits::check(size.weight, size.depth)?;
        }
        Ok(!places.is_empty())
    }

    fn places(&self, manifest: &Value) -> Vec<Location> {
        match (&self.action, &self.nested_path) {
            (Operation::Set, None) => self.path.locate_for_writing(manifest),
            (Operation::Merge | Operation::Append, _) => self.path.locate_for_creating(manifest),
            _ => self.path.locate(manifest),
        }
    }

    fn applies_to(
        &self,
        current: Option<&Value>,
        templates: &mut TemplateRunner,
    ) -> Result<bool, Fault> {
        let condition = self.when.as_ref();
        condition.map_or(Ok(true), |condition| holds(condition, current, templates))
    }

    /// `None` if `when` is false at this place.
    fn replacement(
        &self,
        operand: &Operand,
        old: Option<&Value>,
        templates: &mut TemplateRunner,
        findings: &mut Findings,
    ) -> Result<Option<Value>, Fault> {
        let mut evaluate = |current: Option<&Value>| match &operand.fixed {
            _ if !self.applies_to(current, templates)? => Ok(None),
            Some(value) => Ok(Some(value.clone())),
            None => templates.evaluate(&operand.code, current).map(Some),
        };
        let reads_current = operand.fixed.is_none() || self.when.is_some();
        let value = match &self.nested_path {
            Some(at) => Some(nested::set(&self.text(old)?, at, evaluate, findings)?.into()),
            None if self.base64 && reads_current && old.is_some() => {
                evaluate(Some(&self.text(old)?.into()))?
            }
            None => evaluate(old)?,
        };
        value.map(|value| self.combine(old, value)).transpose()
    }

    fn combine(&self, old: Option<&Value>, value: Value) -> Result<Value, Fault> {
        let path = &self.path;
        match (&self.action, old.unwrap_or(&Value::Null), value) {
            (
                Operation::Merge,
                old @ (Value::Object(_) | Value::Null),
                patch @ Value::Object(_),
            ) => {
                let mut merged = old.clone();
                json_patch::merge(&mut merged, &patch);
                Ok(merged)
            }
            (Operation::Merge, _, Value::Object(_)) => {
                Err(format!("{path} is not a map; use `value` or `append`").into())
            }
            (Operation::Merge, ..) => {
                Err("`merge` must give a map, such as {'replicas': 2}".into())
            }
            (Operation::Append, old @ (Value::Array(_) | Value::Null), value) => {
                let mut items = old.as_array().cloned().unwrap_or_default();
                match value {
                    Value::Array(more) => items.extend(more),
                    item => items.push(item),
                }
                Ok(items.into())
            }
            (Operation::Append, ..) => {
                Err(format!("{path} is not a list; use `value` or `merge`").into())
            }
            (_, _, Value::String(text)) if self.base64 => Ok(secret::encode(text).into()),
            _ if self.base64 => {
                Err("only text can be base64-encoded; use `template` in place of `value`".into())
            }
            (_, _, value) => Ok(value),
        }
    }

    fn text(&self, holder: Option<&Value>) -> Result<String, Fault> {
        let path = &self.path;
        let text = holder
            .and_then(Value::as_str)
            .ok_or_else(|| format!("{path} is not text; remove `nestedPath`"))?;
        if !self.base64 {
            return Ok(text.into());
        }
        let decoded = secret::decode(text).and_then(|bytes| String::from_utf8(bytes).ok());
        decoded.ok_or_else(|| {
            format!("{path} is not text in base64; correct it, or remove `base64`").into()
        })
    }
}

fn holds(
    condition: &CheckedCode,
    current: Option<&Value>,
    templates: &mut TemplateRunner,
) -> Result<bool, Fault> {
    let result = templates.evaluate(condition, current)?.as_bool();
    result.ok_or_else(|| {
        "`when` must be true or false; write a comparison, such as env == 'dev'".into()
    })
}
