use crate::{
    folder::{Folder, THING, documents},
    harness::{Value, json},
};

fn translated(fields: &str, values: &str, rules: &[&str]) -> Folder {
    let rules: String = rules.iter().map(|rule| format!("  - {rule}\n")).collect();
    let settings = format!("values: {values}\ntranslations:\n  Thing.example.test/a:\n{rules}");
    Folder::of(format!("{THING}{fields}")).with("sync.yaml", settings)
}

fn x(folder: &Folder, args: &[&str]) -> Value {
    documents(&folder.print(args).exits(0).stdout)[0]["x"].take()
}

#[test]
fn a_template_gives_text_and_an_expression_keeps_its_type() {
    for (rule, expected) in [
        ("template: '{{ count }}'", json!("2")),
        (
            "template: '{{ flag }} {{ list }} {{ list | tojson }}'",
            json!("true [\"a\"] [\"a\"]"),
        ),
        ("template: \"{{ nope | default('d') }}\\n\"", json!("d\n")),
        (
            "template: \"{{ 'a\\nb' | indent(count, first=true) }}|{{ [1, 2] | join('<') | e }}\"",
            json!("  a\n  b|1&lt;2"),
        ),
        ("value: count * 3 / 2", json!(3)),
        ("value: flag", json!(true)),
        ("value: \"{'k': list}\"", json!({"k": ["a"]})),
        ("template: a, base64: true", json!("YQ==")),
    ] {
        let folder = translated(
            "",
            "{count: 2, flag: yes, list: [a]}",
            &[&format!("{{path: $.x, {rule}}}")],
        );
        assert_eq!(x(&folder, &[]), expected, "{rule}");
    }
}

#[test]
fn a_value_cannot_change_the_structure_and_manifests_are_not_templates() {
    let folder = translated(
        "x: {own: '{{ v }}'}",
        "{}",
        &["{path: $.x.new, template: '{{ v }}'}"],
    );
    let value = "\"\nkind: Other\n---\n{{ 1 }}";
    assert_eq!(
        x(&folder, &["--set", &format!("v={value}")]),
        json!({"own": "{{ v }}", "new": value})
    );
}

#[test]
fn a_path_sets_every_match() {
    let rule = "{path: \"$.x[?@.k != 'b']['a.b/c']\", value: 1}";
    let folder = translated("x: [{k: a}, {k: b}, {k: c, a.b/c: 0}]", "{}", &[rule]);
    assert_eq!(
        x(&folder, &[]),
        json!([{"k": "a", "a.b/c": 1}, {"k": "b"}, {"k": "c", "a.b/c": 1}])
    );
}

#[test]
fn a_nested_document_is_changed_through_base64() {
    let rule = "{path: $.x, base64: true, nestedPath: $.a, template: '{{ v }}'}";
    // "a: 1 # c" becomes "a: two # c".
    assert_eq!(
        x(&translated("x: YTogMSAjIGM=", "{v: two}", &[rule]), &[]),
        "YTogdHdvICMgYw=="
    );
}

#[test]
fn later_values_win_and_set_comes_last() {
    let folder = translated(
        "",
        "{v: {a: 0, b: 0, c: 0, d: 0}}",
        &["{path: $.x, value: v}"],
    );
    let folder = folder
        .with("one.txt", "v: {b: 1, c: 1, d: 1}")
        .with("two.txt", "v: {c: 2, d: 2}");
    let args = [
        "--set", "v.d=9", "--set", "v.d=3", "--values", "one.txt", "--values", "two.txt",
    ];
    assert_eq!(x(&folder, &args), json!({"a": 0, "b": 1, "c": 2, "d": 3}));
}

#[test]
fn set_never_respells_a_value() {
    let folder = translated("", "{}", &["{path: $.x, value: v}"]);
    for (set, expected) in [
        ("v=3", json!(3)),
        ("v=false", json!(false)),
        ("v=[1,\"a\"]", json!([1, "a"])),
        ("v=\"3\"", json!("3")),
        ("v=1.10", json!("1.10")),
        ("v=007", json!("007")),
        ("v=no", json!("no")),
        ("v=a=b,c", json!("a=b,c")),
        ("v=", json!("")),
        ("v.a\\.b=c", json!({"a.b": "c"})),
    ] {
        assert_eq!(x(&folder, &["--set", set]), expected, "{set}");
    }
}

#[test]
fn an_override_that_nothing_uses_gets_a_warning() {
    let folder = translated("", "{domain: a}", &["{path: $.x, value: domain}"]);
    folder
        .print(&["--set", "domian=b"])
        .exits(0)
        .says("no translation uses the value `domian`");
    assert_eq!(folder.print(&["--set", "domain=b"]).stderr, "");
}

#[test]
fn a_translation_that_cannot_work_names_its_line_and_cause() {
    for (rule, cause) in [
        (
            "{path: $.x, template: 'a {{ nope }} b'}",
            "`nope` is undefined",
        ),
        (
            "{path: $.x, template: '{{ blank }}'}",
            "`blank` is undefined or null",
        ),
        (
            "{path: $.x, template: '{{ blank | escape }}'}",
            "a value that it uses is undefined",
        ),
        (
            "{path: $.x, template: '{{ blank | upper ~ 1 }}'}",
            "undefined or null",
        ),
        (
            "{path: $.x, value: '[1, nope] | join'}",
            "undefined or null",
        ),
        ("{path: $.x, value: nope}", "`nope` is undefined"),
        ("{path: $.x, value: '[nope]'}", "undefined"),
        ("{path: $.x, value: '{{ blank }}'}", "leave out the {{ }}"),
        ("{path: $.x}", "exactly one of"),
        ("{path: $.a.b, value: 1}", "path $.a.b matches nothing"),
        ("{path: x, value: 1}", "is not a JSONPath"),
        (
            "{path: $.kind, nestedPath: $.a.b, value: 1}",
            "nestedPath $.a.b matches nothing",
        ),
        (
            "{path: $.metadata, nestedPath: $.a, value: 1}",
            "$.metadata is not text",
        ),
    ] {
        let folder = translated("", "{blank: null}", &["{path: $.fine, value: 1}", rule]);
        folder
            .refused()
            .says("sync.yaml:5: Thing.example.test/a: ")
            .says(cause);
    }
}

#[test]
fn a_translation_of_an_unknown_object_is_refused_with_a_suggestion() {
    let folder = Folder::of(THING).with(
        "sync.yaml",
        "translations:\n  Thing/a: [{path: $.x, value: 1}]",
    );
    folder
        .refused()
        .says("sync.yaml:2: Thing/a: the bundle has no such object")
        .says("Thing.example.test/a?");
}
