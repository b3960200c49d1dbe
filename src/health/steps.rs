//! The form in which the shipped rules are written, and what each step does.

use serde::Deserialize;
use serde_json::Value;

use super::{
    condition::{Condition, quote_field, require, unobserved},
    counts::too_few,
    general, generation,
};
use crate::object::{Health, Kind, NotReady, pod::items};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ShippedRule {
    /// Each API group includes its subdomains.
    groups: Vec<String>,
    /// Without any, the rule is for all kinds of its groups.
    #[serde(default)]
    kinds: Vec<String>,
    /// An object that passes this test gets no status from its controller, and is ready once applied.
    ready_if: Option<StatusTest>,
    /// Where the status names its generation, if not in `observedGeneration`.
    generation: Option<GenerationSign>,
    /// The first step that gives a verdict decides, and an object that passes all is ready.
    /// Without any, it is ready once applied.
    steps: Vec<RuleStep>,
}

/// A field whose value is the generation, or starts with it and a dash.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GenerationSign {
    field: Pointer,
    /// The field is ignored on an object that passes this test, because the controller does not update it there.
    unless: Option<StatusTest>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
enum RuleStep {
    Ready(StatusTest),
    Progressing(StatusTest),
    Failed(StatusTest),
    /// These conditions must be there, true and current.
    Require(Vec<String>),
    /// These conditions must be true and current if they are there.
    IfPresent(Vec<String>),
    /// These fields must be there.
    Needs(Vec<Pointer>),
    /// The field must have one of these values.
    Expect {
        field: Pointer,
        values: Vec<Value>,
    },
    /// The count must reach another. One that is left out is 0.
    Reach {
        field: Pointer,
        wanted: Pointer,
    },
    Each(Each),
    /// The general rule decides.
    General,
}

/// Runs steps on the conditions of each entry of a list, which must not be empty.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Each {
    list: Pointer,
    /// A list in the spec. There must be as many current entries as it has. Outdated ones are then
    /// skipped, since a controller may leave behind those of a former spec.
    one_for: Option<Pointer>,
    steps: Vec<RuleStep>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum StatusTest {
    /// A current condition has this status and, if any are given, one of these reasons.
    Condition {
        condition: String,
        is: bool,
        #[serde(default)]
        reasons: Vec<String>,
    },
    OneOf {
        field: Pointer,
        values: Vec<Value>,
    },
    /// Both fields are there, and differ.
    Differs {
        field: Pointer,
        from: Pointer,
    },
    Present {
        field: Pointer,
    },
    /// Every test holds. The first one gives the reason.
    All {
        all: Vec<StatusTest>,
    },
    Any {
        any: Vec<StatusTest>,
    },
    /// The test does not hold. This gives no reason, so under `progressing` it belongs in `all`, after another test.
    Not {
        not: Box<StatusTest>,
    },
}

/// A JSON pointer into the object or, after a dot, into the entry that `each` is at.
#[derive(Deserialize)]
struct Pointer(String);

impl Pointer {
    fn get<'a>(&self, object: &'a Value, part: &'a Value) -> Option<&'a Value> {
        let found = match self.0.strip_prefix('.') {
            Some(within) => part.pointer(within),
            None => object.pointer(&self.0),
        };
        found.filter(|value| !value.is_null() && **value != "")
    }

    /// The path below `status` or `spec`, without a list's index.
    fn name(&self) -> String {
        let is_named = |step: &&str| !matches!(*step, "" | "." | "0");
        let steps = Vec::from_iter(self.0.split('/').filter(is_named));
        steps[usize::from(self.0.starts_with('/'))..].join(".")
    }

    fn quote(&self, object: &Value, part: &Value) -> NotReady {
        match self.get(object, part) {
            Some(value) => quote_field(part, &self.name(), value),
            None => NotReady::NoField(self.name().into()),
        }
    }
}

/// Whether `group` is `parent`, or lies below it.
pub fn is_within(group: &str, parent: &str) -> bool {
    let prefix = group.strip_suffix(parent);
    prefix.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
}

impl ShippedRule {
    pub fn is_for(&self, kind: &Kind) -> bool {
        let has_kind = self.kinds.is_empty() || self.kinds.iter().any(|name| name == kind.name());
        let mut groups = self.groups.iter();
        has_kind && groups.any(|group| is_within(kind.group(), group))
    }

    pub fn is_ready_once_applied(&self, object: &Value) -> bool {
        self.steps.is_empty() || holds(&self.ready_if, object)
    }

    pub fn observed_generation(&self, object: &Value) -> Option<i64> {
        let sign = self.generation.as_ref();
        let sign = sign.filter(|sign| !holds(&sign.unless, object))?;
        let value = sign.field.get(object, &object["status"])?;
        generation(value).or_else(|| value.as_str()?.split_once('-')?.0.parse().ok())
    }

    pub fn judge(&self, object: &Value) -> Health {
        let status = &object["status"];
        if self.is_ready_once_applied(object) {
            return Health::Ready;
        }
        match unobserved(object) {
            Some(why) => Health::Progressing(why),
            None => run(&self.steps, object, status).unwrap_or(Health::Ready),
        }
    }
}

fn holds(test: &Option<StatusTest>, object: &Value) -> bool {
    let is_met = |test: &StatusTest| test.holds(object, &object["status"]).is_some();
    test.as_ref().is_some_and(is_met)
}

/// `part` is the status, or the entry in it, whose conditions the steps read.
fn run(steps: &[RuleStep], object: &Value, part: &Value) -> Option<Health> {
    steps.iter().find_map(|step| step.verdict(object, part))
}

impl RuleStep {
    fn verdict(&self, object: &Value, part: &Value) -> Option<Health> {
        let why = match self {
            Self::Ready(test) => return test.holds(object, part).map(|_| Health::Ready),
            Self::Failed(test) => return test.holds(object, part).map(Health::Failed),
            Self::Each(each) => return each.verdict(object),
            Self::General => return Some(general::judge(object)),
            Self::Progressing(test) => test.holds(object, part)?,
            Self::Require(names) => names.iter().find_map(|name| require(object, part, name))?,
            Self::IfPresent(names) => names
                .iter()
                .find_map(|name| Condition::find(part, name)?.unmet(object))?,
            Self::Needs(fields) => {
                let mut missing = fields.iter().filter(|it| it.get(object, part).is_none());
                missing.next()?.quote(object, part)
            }
            Self::Expect { field, values } => match field.get(object, part) {
                Some(value) if values.contains(value) => return None,
                _ => field.quote(object, part),
            },
            Self::Reach { field, wanted } => {
                let count = field.get(object, part).and_then(Value::as_i64).unwrap_or(0);
                let wanted = wanted.get(object, part)?.as_i64()?;
                (count < wanted).then(|| too_few(&field.name(), count, wanted))?
            }
        };
        Some(Health::Progressing(why))
    }
}

impl Each {
    fn verdict(&self, object: &Value) -> Option<Health> {
        let entries =
            |list: &Pointer| Vec::from_iter(list.get(object, object).into_iter().flat_map(items));
        let mut reported = entries(&self.list);
        if reported.is_empty() {
            let why = NotReady::NoField(self.list.name().into());
            return Some(Health::Progressing(why));
        }
        let mut wanted = 0;
        if let Some(one_for) = &self.one_for {
            wanted = entries(one_for).len().max(1);
            reported.retain(|entry| {
                Condition::all(entry)
                    .iter()
                    .any(|one| !one.is_outdated(object))
            });
        }
        let verdict = |entry: &&Value| run(&self.steps, object, entry);
        reported.iter().find_map(verdict).or_else(|| {
            let name = format!("the count of current {}", self.list.name());
            let why = too_few(&name, reported.len() as i64, wanted as i64);
            (reported.len() < wanted).then_some(Health::Progressing(why))
        })
    }
}

impl StatusTest {
    /// What the object says, if the test holds.
    fn holds(&self, object: &Value, part: &Value) -> Option<NotReady> {
        match self {
            Self::Condition {
                condition,
                is,
                reasons,
            } => {
                let found = Condition::find(part, condition)?;
                let has_status = (*is && found.is_true()) || (!is && found.is_false());
                let has_reason =
                    reasons.is_empty() || reasons.iter().any(|reason| reason == found.reason());
                (has_status && has_reason && !found.is_outdated(object)).then(|| found.quote())
            }
            Self::OneOf { field, values } => {
                let value = field.get(object, part)?;
                values.contains(value).then(|| field.quote(object, part))
            }
            Self::Differs { field, from } => {
                let one = field.get(object, part)?;
                let other = from.get(object, part)?;
                let is_same_number =
                    generation(one).is_some() && generation(one) == generation(other);
                let words = || format!("{} is {one}, not {other}", field.name());
                (one != other && !is_same_number).then(|| NotReady::Reported(words().into()))
            }
            Self::Present { field } => field.get(object, part).map(|_| field.quote(object, part)),
            Self::All { all } => {
                let reasons: Option<Vec<_>> = all.iter().map(|it| it.holds(object, part)).collect();
                reasons?.into_iter().next()
            }
            Self::Any { any } => any.iter().find_map(|test| test.holds(object, part)),
            Self::Not { not } => {
                let holds = not.holds(object, part).is_none();
                holds.then_some(NotReady::NotChecked)
            }
        }
    }
}
