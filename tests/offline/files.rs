use crate::folder::{Folder, THING, documents, named, names};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(bytes)
        .collect()
}

#[test]
fn the_way_an_editor_saves_a_file_makes_no_difference() {
    let manifest = format!("{THING}text: |\n  é\n  two\n");
    let settings = "values: {a: é}\ntranslations:\n  Thing.example.test/a:\n  - path: $.x\n    template: |\n      {{ a }}{{ b }}\n";
    let hash = |save: &dyn Fn(&str) -> Vec<u8>| {
        let folder = Folder::of(save(&manifest))
            .with("sync.yaml", save(settings))
            .with("values.txt", save("b: ü\n"));
        folder
            .sync(&["-f", ".", "--values", "values.txt", "--hash"])
            .exits(0)
            .stdout
    };
    let clean = hash(&|text| text.into());
    assert_eq!(hash(&|text| text.replace('\n', "\r\n").into()), clean);
    assert_eq!(hash(&|text| format!("\u{feff}{text}").into()), clean);
    assert_eq!(
        hash(&|text| format!("---\n# note\n---\n{text}---\n").into()),
        clean
    );
    assert_eq!(hash(&|text| text.trim_end().into()), clean);
    assert_eq!(hash(&|text| utf16(text, u16::to_le_bytes)), clean);
    assert_eq!(hash(&|text| utf16(text, u16::to_be_bytes)), clean);
}

#[test]
fn text_that_cannot_be_read_safely_is_refused_with_its_cause() {
    for (tail, cause) in [
        (&b"x: caf\xe9\n"[..], "a.yaml:4: this is not UTF-8"),
        (b"\0x: 1\n", "a.yaml:4: found a NUL byte"),
        (b"x:\n\ty: 1\n", "tab"),
        (
            "x:\n\u{a0}\u{a0}y: 1\n".as_bytes(),
            "a.yaml:5: a key starts with a non-breaking",
        ),
        ("x:\u{a0}1\nz: 1\n".as_bytes(), "replace the non-breaking"),
        (b"```\n", "remove the Markdown fence"),
        (b"x: {{ .Values.x }}\n", "a.yaml:4: a key is not text"),
    ] {
        Folder::of([THING.as_bytes(), tail].concat())
            .refused()
            .says(cause);
    }
}

#[test]
fn empty_files_hold_nothing() {
    for empty in ["", "# nothing yet\n", "---\n"] {
        let folder = Folder::of(empty)
            .with("sync.yaml", empty)
            .with("values.txt", empty);
        assert_eq!(
            folder.print(&["--values", "values.txt"]).exits(0).stdout,
            ""
        );
    }
}

#[test]
fn a_mounted_config_map_gives_each_manifest_once() {
    let folder = Folder::new()
        .with("..2024/a.yaml", THING)
        .with("..2024/sub/b.yaml", named("b"))
        .with("..2023/a.yaml", THING);
    let folder = folder
        .link("..data", "..2024")
        .link("a.yaml", "..data/a.yaml")
        .link("sub", "..data/sub");
    assert_eq!(names(&folder.objects()), ["a", "b"]);
}

#[test]
fn only_manifests_are_read_and_link_loops_end() {
    let folder = Folder::new()
        .with("outside.yaml", named("outside"))
        .with("in/A.YAML", THING)
        .with("in/deep/b.yml", named("b"))
        .with("in/README.md", "# not: [yaml")
        .with("in/.git/c.yaml", "[")
        .link("in/again.yaml", "A.YAML")
        .link("in/deep/up", "..")
        .link("in/out", "..")
        .link("in/self", "self");
    let run = folder
        .sync(&["-f", "in", "-f", "in/deep/b.yml", "--print-db"])
        .exits(0);
    assert_eq!(names(&documents(&run.stdout)), ["a", "b"]);
}

#[test]
fn what_cannot_be_read_is_a_problem_and_never_fewer_objects() {
    let folder = Folder::of("[")
        .link("b.yaml", "gone")
        .link("apps", "gone")
        .link("c.yaml", "c.yaml");
    let run = folder
        .refused()
        .says("b.yaml: cannot be read")
        .says("apps: cannot be read");
    run.says("c.yaml: cannot be read").says("a.yaml:1");
    folder
        .sync(&["-f", "nowhere", "--hash"])
        .exits(2)
        .says("nowhere: cannot be read");
}

#[test]
fn a_chart_or_kustomization_inside_a_plain_folder_is_refused() {
    let chart = Folder::new()
        .with("c/Chart.yaml", "apiVersion: v2\nname: c\n")
        .with("c/templates/a.yaml", "{{- if }}");
    assert!(!chart.refused().says("give -f ").mentions("templates/"));
    for name in ["k/kustomization.yaml", "k/Kustomization"] {
        Folder::of(THING)
            .with(name, "resources: [a.yaml]\n")
            .refused()
            .says("rendered only as the root of -f");
    }
    let flux =
        "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: flux}\n";
    assert_eq!(
        names(&Folder::new().with("kustomization.yaml", flux).objects()),
        ["flux"]
    );
}

#[test]
fn a_sync_yaml_that_lies_deeper_or_has_an_api_version_is_a_manifest() {
    let folder = Folder::new()
        .with("sync.yaml", THING)
        .with("deep/sync.yaml", named("b"));
    assert_eq!(names(&folder.objects()), ["a", "b"]);
    Folder::of(THING)
        .with("deep/sync.yaml", "values: {}")
        .refused()
        .says("at the root of the bundle");
}

#[test]
fn a_values_file_may_lie_among_the_manifests() {
    let folder = Folder::of(THING).with("values.yaml", "a: 1");
    assert_eq!(
        names(&documents(
            &folder.print(&["--values", "values.yaml"]).exits(0).stdout
        )),
        ["a"]
    );
}
