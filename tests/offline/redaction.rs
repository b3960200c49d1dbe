//! `--print-db` shows only what is harmless of anything that is, or tries to be, a Secret.

use crate::folder::{Folder, documents};

const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n";
const TEMPLATE: &str =
    "apiVersion: template.openshift.io/v1\nkind: Template\nmetadata: {name: t}\n";

#[test]
fn a_misplaced_or_nested_value_is_printed_only_on_request() {
    for manifest in [
        format!("{SECRET}stringdata:\n  password: sesame\n"),
        format!("{SECRET}stringData:\npassword: sesame\n"),
        format!("{SECRET}spec: {{data: {{password:sesame, password:sesame}}}}\n"),
        SECRET.replace("name: s", "name: s, stringData: {password: sesame}"),
        SECRET.replace("name: s", "name: s, annotations: {copy: sesame}"),
        format!(
            "{}stringData: {{password: sesame}}\n",
            SECRET.replace("v1", "core/v1")
        ),
        format!(
            "{}data: {{password: sesame}}\n",
            SECRET.replace("Secret", "Credentials")
        ),
        format!("{TEMPLATE}objects:\n- {{kind: Secret, stringData: {{password: sesame}}}}\n"),
        format!(
            "{TEMPLATE}objects:\n- {{kind: Secret, stringData: {{password: '${{P}}'}}}}\n\
             parameters:\n- {{name: P, value: sesame}}\n"
        ),
        format!(
            "{}data:\n  a.yaml: |\n    kind: Secret\n    stringData: {{password: sesame}}\n",
            SECRET.replace("Secret", "ConfigMap")
        ),
    ] {
        let folder = Folder::of(&manifest);
        folder.print(&[]).exits(0).says("sesame");
        for format in ["text", "json"] {
            let run = folder
                .sync(&["-f", ".", "--print-db", "-o", format])
                .exits(0);
            assert!(!run.mentions("sesame"), "{run}");
            // What was printed must not be written in place of the real thing.
            Folder::of(run.stdout)
                .print(&[])
                .exits(0)
                .says("holds a placeholder");
        }
    }
}

#[test]
fn the_name_type_labels_and_directives_of_a_secret_are_printed() {
    let manifest = "apiVersion: v1\nkind: Secret\ntype: Opaque\nimmutable: true\nmetadata:\n  name: s\n  \
                    labels: {app: web}\n  annotations: {syncpod.dev/prune: 'false'}\n";
    let run = Folder::of(manifest)
        .sync(&["-f", ".", "--print-db"])
        .exits(0);
    assert_eq!(documents(&run.stdout), documents(manifest));
}
