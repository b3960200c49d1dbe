use std::fs::File;

use crate::{
    folder::{Folder, THING, hash_of_piped, named},
    harness::{self, json},
};

/// Each level repeats the one before nine times.
fn alias_bomb(levels: usize) -> String {
    let level = |n: usize| {
        format!(
            "a{n}: &a{n} [{}]\n",
            vec![format!("*a{}", n - 1); 9].join(",")
        )
    };
    format!("a0: &a0 x\n{}", (1..=levels).map(level).collect::<String>())
}

fn nested(levels: usize) -> String {
    format!("{}{}", "[".repeat(levels), "]".repeat(levels))
}

fn with_rule(fields: &str, rule: harness::Value) -> Folder {
    let settings = json!({"translations": {"Thing.example.test/a": [rule]}});
    Folder::of(format!("{THING}{fields}")).with("sync.yaml", settings.to_string())
}

#[test]
fn an_alias_bomb_is_refused_wherever_it_is() {
    let bomb = alias_bomb(30);
    Folder::of(format!("{THING}{bomb}"))
        .refused()
        .says("limit of 16 MiB");
    Folder::of(THING)
        .with("sync.yaml", &bomb)
        .refused()
        .says("limit of 16 MiB");
    Folder::of(THING)
        .with("v.txt", &bomb)
        .print(&["--values", "v.txt"])
        .exits(2)
        .says("limit of 16 MiB");
    let rule = json!({"path": "$.x", "nestedPath": "$.a", "value": "1"});
    with_rule(&format!("x: {}", json!(bomb)), rule)
        .refused()
        .says("limit of 16 MiB");
}

#[test]
fn many_small_bombs_share_one_limit() {
    let bombs: String = (0..1000)
        .map(|n| format!("{}{}---\n", named(&format!("a{n}")), alias_bomb(5)))
        .collect();
    Folder::of(bombs).refused().says("expand past the limit");
}

#[test]
fn nesting_is_limited_however_it_comes_about() {
    let deepest = Folder::of(format!("{THING}x: {}", nested(99)));
    assert_eq!(
        hash_of_piped(&deepest.print(&[]).exits(0).stdout),
        deepest.hash()
    );

    let innermost = format!("$.x{}", "[0]".repeat(98));
    for folder in [
        Folder::of(format!("{THING}x: {}", nested(100))),
        Folder::of(format!("{THING}x: {}", nested(100_000))),
        Folder::of(format!("{THING}x:\n{}a", "- ".repeat(100_000))),
        Folder::of(format!("{THING}a: &a {}\nb: [*a]", nested(99))),
        with_rule(
            &format!("x: {}", nested(99)),
            json!({"path": innermost, "value": "[[]]"}),
        ),
    ] {
        folder.refused().says("limit of 100 levels");
    }
    Folder::of(THING)
        .print(&["--set", &format!("{}a=1", "a.".repeat(10_000))])
        .exits(2)
        .says("limit of 100 levels");
}

#[test]
fn endless_input_is_refused() {
    let mut command = harness::sync(&["-f", "-", "--hash"]);
    let output = command
        .stdin(File::open("/dev/zero").unwrap())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("<stdin>: the input is larger than the limit of 256 MiB")
    );
}

#[test]
fn template_work_is_limited() {
    let doubling = format!("{{% set a = 1 %}}{}", "{% set a = [a, a] %}".repeat(60));
    for template in [
        "{{ 'a' * 99999999 }}".into(),
        "{{ range(10 ** 9) | list }}".into(),
        "{{ 'a' | indent(999999999) }}".into(),
        "{{ [1] | tojson(indent=999999999) }}".into(),
        "{{ [1] * 99999999 }}".into(),
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}".into(),
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".into(),
        format!("{doubling}{{{{ a | tojson }}}}"),
        format!("{doubling}{{{{ a ~ '' }}}}"),
        format!("{{{{ 1{} }}}}", "+1".repeat(100_000)),
    ] {
        with_rule("", json!({"path": "$.x", "template": template}))
            .refused()
            .says("the limit of");
    }
    with_rule("", json!({"path": "$.x", "value": "[range(9999)] * 9999"}))
        .refused()
        .says("the limit of");
}

#[test]
fn the_longest_expression_does_not_overflow_the_stack() {
    let folder = with_rule(
        "",
        json!({"path": "$.x", "value": format!("0{}", "+1".repeat(30_000))}),
    );
    assert_eq!(folder.objects()[0]["x"], 30_000);
}

#[test]
fn a_hundred_thousand_objects_load_from_one_list() {
    let items: String = (0..100_000)
        .map(|n| format!("- metadata: {{name: a{n}}}\n"))
        .collect();
    let folder = Folder::of(format!(
        "apiVersion: v1\nitems:\n{items}kind: ConfigMapList\n"
    ));
    assert_eq!(
        folder
            .print(&[])
            .exits(0)
            .stdout
            .matches("kind: ConfigMap\n")
            .count(),
        100_000
    );
}
