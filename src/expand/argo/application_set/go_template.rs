//! Runs Go templates with Helm, which has the same library of functions. Each is first rewritten where the two differ.

use std::{collections::BTreeSet, fs, sync::LazyLock, time::Duration};

use itertools::Itertools;
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::parameters::Parameters;
use crate::{
    object::secret::decode,
    program::{Program, ProgramError, Scratch},
};

const QUOTED: &str = r#""(?:[^"\\]|\\.)*"|`[^`]*`|'(?:[^'\\]|\\.)*'"#;

/// A comment, or an action.
static ACTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(
        r#"(?s)\{{\{{(?:-\s)?/\*.*?\*/(?:\s-)?\}}\}}|(?<action>\{{\{{(?:{QUOTED}|[^"`'])*?\}}\}})"#
    ))
    .expect("it is valid")
});

/// In an action: a literal, `slugify` with its options, a chain of fields, a variable, or a function.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let slugify = r"(?<slugify>slugify\b(?:\s+(?<size>\d+)(?:\s+(?<smart>true|false))?)?)";
    let chain = r"(?<base>\$\w*|\))?(?<fields>(?:\.[\p{L}_]\w*)+)";
    Regex::new(&format!(
        r"(?s){QUOTED}|\d[\w.]*|{slugify}|{chain}|\$\w*|(?<word>[\p{{L}}_]\w*)"
    ))
    .expect("it is valid")
});

/// Functions that are refused: Argo CD lacks them, they behave differently under Helm, or they give a new result on
/// each run.
static REFUSED: LazyLock<Regex> = LazyLock::new(|| {
    let names = [
        "define|template|block|include|tpl|required|lookup|env|expandenv|getHostByName",
        r"fromYaml\w*|fromJsonArray|\w*Toml|toYamlPretty|mustToYaml",
        r"now|ago|rand\w+|uuidv4|shuffle|gen[A-Z]\w*|bcrypt|htpasswd|encryptAES",
    ];
    Regex::new(&format!("^(?:{})$", names.join("|"))).expect("it is valid")
});

/// `include` keeps the `<no value>` that Helm takes out of any other output.
const DRIVER: &str = r#"
{{- define "normalize" }}{{ trimAll "-." (trunc 253 (regexReplaceAll "[^-a-z0-9.]" (lower .) "-")) }}{{ end }}
{{- define "slug" }}
  {{- $name := include "normalize" .text }}
  {{- $slug := trimAll "-" (regexReplaceAll "[-.]+" (ternary $name (trunc .size $name) .smart) "-") }}
  {{- $words := regexFind "^.*-" (trunc (add1 .size | int) $slug) }}
  {{- if or (eq .size 0) (le (len $slug) .size) }}{{ $slug }}
  {{- else }}{{ trimSuffix "-" $words | default (trunc .size $slug) }}{{ end }}
{{- end }}
{{- $input := .Files.Get "input.json" | mustFromJson }}
{{- range $parameters := $input.parameters }}{{ range $name := $input.templates }}
#={{ include $name $parameters | b64enc }}
{{- end }}{{ end }}
done: true
"#;

/// For each set of parameters, what each template gives. This is one run of Helm.
pub fn run(
    templates: &[&str],
    parameters: &[&Parameters],
    missing_key_fails: bool,
    timeout: Duration,
) -> Result<Vec<Vec<String>>, String> {
    let (mut files, mut names, mut definitions) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (index, text) in templates.iter().enumerate() {
        files.push((
            format!("templates/_{index}"),
            rewrite(text, missing_key_fails, &mut definitions)?,
        ));
        names.push(format!("go/templates/_{index}"));
    }
    files.extend([
        (
            "Chart.yaml".into(),
            json!({"apiVersion": "v2", "name": "go", "version": "1.0.0"}).to_string(),
        ),
        (
            "input.json".into(),
            json!({"templates": names, "parameters": parameters}).to_string(),
        ),
        (
            "templates/driver.yaml".into(),
            definitions.iter().join("") + DRIVER,
        ),
    ]);
    // A template may have been decrypted.
    let scratch = Scratch::in_memory().map_err(|it| it.to_string())?;
    let chart = scratch.path().join("go");
    let written = fs::create_dir_all(chart.join("templates"));
    let written = written.and_then(|()| {
        files
            .iter()
            .try_for_each(|(path, text)| fs::write(chart.join(path), text))
    });
    written.map_err(|it| it.to_string())?;
    let output = Program::isolated("helm", scratch.path(), timeout)
        .and_then(|mut it| it.args(["template", "go", "./go"]).run());
    let output = output.map_err(|error| match error {
        ProgramError::Failed(_, message) => format!("a Go template fails: {}", cause(&message)),
        error => error.to_string(),
    })?;
    let output = String::from_utf8_lossy(&output);
    let texts = output
        .lines()
        .filter_map(|it| String::from_utf8(decode(it.strip_prefix("#=")?)?).ok());
    let texts = Vec::from_iter(texts);
    match texts.len() == templates.len() * parameters.len() {
        true => Ok(texts
            .chunks(templates.len().max(1))
            .map(Vec::from)
            .collect()),
        false => Err("a Go template gives bytes that are not UTF-8; correct it".into()),
    }
}

/// Helm's message, without the places in the chart that was made for it.
fn cause(message: &str) -> String {
    let lines = message
        .lines()
        .map(str::trim)
        .filter(|it| !it.is_empty() && !it.starts_with("Use --debug"));
    let message = lines.collect_vec().join(" ");
    let after = |mark| message.rsplit_once(mark).map(|(_, rest)| rest.trim());
    after(">:")
        .or_else(|| after("):"))
        .unwrap_or(&message)
        .into()
}

/// Rewrites a template for Helm. `definitions` gets the named templates that the result includes.
fn rewrite(
    text: &str,
    missing_key_fails: bool,
    definitions: &mut BTreeSet<String>,
) -> Result<String, String> {
    let mut refused = None;
    let mut token = |found: &Captures| {
        let part = |name| found.name(name).map(|it| it.as_str());
        if part("slugify").is_some() {
            let (size, smart) = (
                part("size").unwrap_or("50"),
                part("smart").unwrap_or("true"),
            );
            let name = format!(r#""slugify-{size}-{smart}""#);
            definitions.insert(format!(r#"{{{{ define {name} }}}}{{{{ include "slug" (dict "size" {size} "smart" {smart} "text" .) }}}}{{{{ end }}}}"#));
            return format!("include {name}");
        }
        match (
            part("word"),
            part("base").unwrap_or_default(),
            part("fields"),
        ) {
            (Some("normalize"), ..) => r#"include "normalize""#.into(),
            // Helm's `fromJson` accepts only maps.
            (Some("fromJson"), ..) => "mustFromJson".into(),
            (Some(word), ..) if REFUSED.is_match(word) => refused.insert(word.to_owned()).clone(),
            (_, base, Some(fields)) if base != ")" => chain(base, fields, missing_key_fails),
            _ => found[0].into(),
        }
    };
    let text = ACTION.replace_all(text, |found: &Captures| match found.name("action") {
        Some(action) => TOKEN.replace_all(action.as_str(), &mut token).into_owned(),
        None => found[0].into(),
    });
    match refused {
        Some(name) => Err(format!(
            "`{name}` in a Go template is not supported; write the template without it"
        )),
        None => Ok(text.into()),
    }
}

/// Rewrites `.a.b` to behave as under Argo CD's `missingkey` option. Helm always uses `missingkey=zero`, under which
/// a missing key passes and a field of it fails.
fn chain(base: &str, fields: &str, missing_key_fails: bool) -> String {
    let (mut path, mut guards) = (base.to_owned(), String::new());
    for key in fields.split('.').skip(1) {
        let map = if path.is_empty() { "." } else { &path };
        let message = Value::from(format!(
            "{base}{fields}: there is no key {key}; correct the template, or add the parameter"
        ));
        guards +=
            &format!(r#"(or (not (kindIs "map" {map})) (hasKey {map} "{key}") (fail {message})) "#);
        path = match missing_key_fails || path == base {
            true => format!("{path}.{key}"),
            false => format!("({path}).{key}"),
        };
    }
    if missing_key_fails {
        format!("(and {guards}{path})")
    } else {
        path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(text: &str) -> Result<String, String> {
        rewrite(text, false, &mut BTreeSet::new())
    }

    #[test]
    fn only_the_code_of_actions_is_rewritten() {
        for (text, expected) in [
            ("a.b.c {{ .a.b.c }} now", "a.b.c {{ ((.a).b).c }} now"),
            (
                r#"{{ printf "}} .a.b now" $x.now.b 1.5 }}"#,
                r#"{{ printf "}} .a.b now" ($x.now).b 1.5 }}"#,
            ),
            (
                "{{/* it's now */}}{{ (index . `a`).b.c }}",
                "{{/* it's now */}}{{ (index . `a`).b.c }}",
            ),
            ("{{ .a | normalize }}", r#"{{ .a | include "normalize" }}"#),
            (
                "{{ slugify 23 false .a }}{{ .a | slugify }}",
                r#"{{ include "slugify-23-false" .a }}{{ .a | include "slugify-50-true" }}"#,
            ),
        ] {
            assert_eq!(rewritten(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_function_that_would_not_give_what_argo_cd_gives_is_refused() {
        for name in [
            "lookup",
            "include",
            "now",
            "randAlpha",
            "fromYaml",
            "env",
            "genCA",
        ] {
            let error = rewritten(&format!("{{{{ .a | {name} }}}}")).unwrap_err();
            assert!(error.starts_with(&format!("`{name}`")), "{error}");
        }
    }
}
