//! kubectl is the judge of what YAML means. `SYNC_TEST_SEED` picks other random documents.

use fastrand::Rng;

use crate::{
    folder::{Folder, THING, named},
    harness::{self, Value},
};

/// Scalars whose type is easy to get wrong.
pub const WORDS: &str = "y Y n N yes No ON off oN true False tRUE ~ null Null nULL 0 -0 +1 0644 0o17 0O17 08 -017 0x1F 0X1f \
    -0x1 0x_1 0b101 -0b11 0b2 0b-1 1_000 1__0 _1 1_ 1.0 1.10 -0.0 1. .5 -.5 +.5 ._5 .5_0 1e3 1E+3 1e-7 1.e2 1e 1e999 1e21 1.5e18 \
    1_0.5 0x1p2 1:30 190:20:30 9223372036854775807 9223372036854775808 -9223372036854775809 18446744073709551616 \
    1000000.0 123456.7 0.00001 2001-12-14 2001-12-14T21:59:43Z inf +inf nan NaN .iNf = << -- ... 1.2.3 100m a:b a#b é";

/// The objects that kubectl reads, in the order of their names.
pub fn read(text: impl AsRef<[u8]>) -> Vec<Value> {
    let mut command = harness::process::isolated(harness::tools::path("kubectl"));
    let run = harness::run_with_input(
        command.args(["annotate", "--local", "-o", "json", "z=z", "-f", "-"]),
        text,
    );
    let output = run.exits(0).stdout;
    let mut objects: Vec<Value> = serde_json::Deserializer::from_str(&output)
        .into_iter()
        .map(Result::unwrap)
        .collect();
    objects.iter_mut().for_each(|object| {
        drop(
            object["metadata"]
                .as_object_mut()
                .unwrap()
                .remove("annotations"),
        )
    });
    objects.sort_by_key(|object| object["metadata"]["name"].to_string());
    objects
}

/// What we print goes through kubectl too, so that only one program's way of writing numbers is compared.
#[track_caller]
fn assert_same_as_kubectl(text: &str) {
    let (ours, theirs) = (
        read(Folder::of(text).print(&[]).exits(0).stdout),
        read(text),
    );
    assert_eq!(ours.len(), theirs.len(), "{text}");
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let name = format!("name: {}}}", theirs["metadata"]["name"].as_str().unwrap());
        assert_eq!(
            ours,
            theirs,
            "{}",
            text.split("\n---")
                .find(|document| document.contains(&name))
                .unwrap_or(text)
        );
    }
}

fn things(bodies: impl Iterator<Item = String>) -> String {
    bodies
        .enumerate()
        .map(|(index, body)| format!("{}{body}\n---\n", named(&format!("a{index}"))))
        .collect()
}

#[test]
fn scalars_and_keys_have_the_types_that_kubectl_gives_them() {
    let values = WORDS.split(' ').map(|word| format!("x: {word}"));
    // kubectl refuses these as keys.
    let is_key = |word: &&str| !["~", "null", "Null", "<<", "9223372036854775808"].contains(word);
    let keys = WORDS
        .split(' ')
        .filter(is_key)
        .map(|word| format!("x:\n  {word}: 1"));
    assert_same_as_kubectl(&things(values.chain(keys)));
}

#[test]
fn anchors_merges_tags_and_blocks_mean_what_they_mean_to_kubectl() {
    let bodies = [
        "a: &a {k: 1, l: 1}\nb: {<<: *a, k: 2}\nc: {k: 2, <<: *a}\nd: {<<: [{k: 3}, *a]}\ne: {'<<': *a}",
        "&k a: &v 1\nb: *k\nc: {*v : 2}\nd: &v 2\ne: *v",
        "a: {k: 1}\na: {l: 2}",
        "x: [!!str 1, !!int '2', !!float 3, !!bool 'yes', !!null '', !!binary aGk=, !other 4]",
        "x: |\n  a\n  ---\n  b\nz: >-\n  c\n  d\n\n  e\nw: |+\n  f\n",
        "x: \"\\x41\\u00e9\\U0001F600\\e\\_\\N \\\n  b\"\nz: 'it''s\n  one'",
        "? x\n: - ? a\n    : b\nz:\nw: [a: b, {c}]",
    ];
    assert_same_as_kubectl(&things(bodies.into_iter().map(String::from)));
}

#[test]
fn streams_and_lists_hold_the_objects_that_kubectl_finds() {
    let json = |name| {
        format!(
            r#"{{"apiVersion": "v1", "kind": "Pod", "metadata": {{"name": "{name}"}}, "x": [1.0, "\/\ud83d\ude00"]}}"#
        )
    };
    for text in [
        format!("--- # note\n{THING}---\n---\n# nothing\n--- \n{}...\n", named("b")),
        format!("{THING}x: |\n  no line break at the end"),
        format!("{}{}\n\t{}", json("a"), json("b"), json("c")),
        format!(r#"{{"apiVersion": "v1", "items": [{}, {}], "kind": "List"}}"#, json("a"), json("b")),
        "apiVersion: v1\nkind: PodList\nitems:\n- metadata: {name: a}\n  x: &x [1]\n- {metadata: {name: b}, x: *x}"
            .into(),
        format!("apiVersion: v1\nkind: List\nitems: []\n---\n{}", THING.replace("Thing", "AllowList")),
    ] {
        assert_same_as_kubectl(&text);
    }
}

#[test]
fn random_documents_mean_what_they_mean_to_kubectl() {
    let seed = std::env::var("SYNC_TEST_SEED")
        .map_or(1, |seed| seed.parse().expect("SYNC_TEST_SEED is a number"));
    let mut rng = Rng::with_seed(seed);
    let base = "base: &base {a: 1, b: [on]}";
    assert_same_as_kubectl(&things(
        (0..1000).map(|_| format!("{base}\nx:{}", block(&mut rng, 1))),
    ));
}

/// A node in block context, from just after its `:` or `-`.
fn block(rng: &mut Rng, depth: usize) -> String {
    let indent = format!("\n{}", "  ".repeat(depth));
    let count = rng.usize(1..4);
    match rng.u8(..if depth < 4 { 8 } else { 4 }) {
        0 => format!(" {} # note", scalar(rng)),
        1 | 2 => format!(" {}", flow(rng, depth)),
        3 => {
            let header = pick(rng, "| |- |+ > >- >+");
            let lines = (0..count).map(|_| {
                format!(
                    "{indent}{}",
                    rng.choice(["a", "", "  b", "# c", "---", "d: e "]).unwrap()
                )
            });
            format!(" {header}{indent}first{}", lines.collect::<String>())
        }
        4 | 5 => (0..count)
            .map(|_| format!("{indent}-{}", block(rng, depth + 1)))
            .collect(),
        _ => (0..count)
            .map(|_| match pick(rng, "a b c 'a' on 0x10 1.50 <<") {
                "<<" => format!("{indent}<<: *base"),
                key => format!("{indent}{key}:{}", block(rng, depth + 1)),
            })
            .collect(),
    }
}

fn flow(rng: &mut Rng, depth: usize) -> String {
    let count = rng.usize(..3);
    match rng.u8(..if depth < 4 { 6 } else { 4 }) {
        0 => "*base".into(),
        1..4 => scalar(rng),
        4 => format!(
            "[{}]",
            (0..count)
                .map(|_| flow(rng, depth + 1) + ", ")
                .collect::<String>()
        ),
        _ => format!(
            "{{{}}}",
            (0..count)
                .map(|_| format!("{}: {}, ", pick(rng, "a b no"), flow(rng, depth + 1)))
                .collect::<String>()
        ),
    }
}

fn scalar(rng: &mut Rng) -> String {
    let word = if rng.bool() {
        pick(rng, WORDS).into()
    } else {
        let start = pick(rng, "0 1 9 . -0 +1 -.");
        (0..rng.usize(1..5)).fold(start.to_owned(), |word, _| {
            word + pick(rng, "0 1 7 8 _ . e E x o b f - +")
        })
    };
    match rng.u8(..8) {
        0 => format!("'{word}'"),
        1 => format!("\"{word}\""),
        2 => format!("!!str {word}"),
        _ => word,
    }
}

fn pick(rng: &mut Rng, words: &'static str) -> &'static str {
    rng.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
}
