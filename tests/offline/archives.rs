//! Archives load as the folder or file inside them, and whole or not at all.

use std::fs;

use crate::folder::{Folder, named};
use crate::harness::{process::isolated, run};

fn bundle() -> Folder {
    Folder::new()
        .with("b/sync.yaml", "namespaces: {deep/: inner}\n")
        .with("b/a.yaml", named("a"))
        .with("b/.hidden.yaml", "not yaml: [")
        .with("b/README.md", "text")
        .with("b/.data/c.txt", named("c"))
        .with(&format!("b/deep/{}.YML", "long".repeat(40)), named("b"))
        .link("b/c.yaml", ".data/c.txt")
        .link("b/again.yaml", "a.yaml")
        .link("b/deep/up", "..")
}

#[track_caller]
fn shell(folder: &Folder, script: &str) {
    run(isolated("sh")
        .args(["-ec", script])
        .current_dir(folder.path("")))
    .exits(0);
}

#[track_caller]
fn hash(folder: &Folder, path: &str) -> String {
    folder.sync(&["--hash", "-f", path]).exits(0).stdout
}

#[test]
fn every_way_to_pack_a_folder_gives_its_hash() {
    let folder = bundle();
    shell(
        &folder,
        "tar -cf x.tar b; tar -czf x.tgz -C b .; tar --format=pax -czf x.TAR.GZ ./b/; tar -czhf h.tgz --exclude up --exclude again.yaml b; gzip -k b/a.yaml",
    );
    for archive in ["x.tar", "x.tgz", "x.TAR.GZ", "h.tgz"] {
        assert_eq!(hash(&folder, archive), hash(&folder, "b"), "{archive}");
    }
    assert_eq!(hash(&folder, "b/a.yaml.gz"), hash(&folder, "b/a.yaml"));
}

#[test]
fn an_archive_that_is_cut_off_anywhere_is_refused() {
    let folder = Folder::new()
        .with("a.yaml", named("a"))
        .with("b.yaml", named("b"));
    shell(
        &folder,
        "tar -b1 -cf x.tar a.yaml b.yaml; gzip -k x.tar a.yaml; cat x.tar x.tar >twice.tar",
    );
    for (name, lengths) in [
        ("x.tar", vec![0, 100, 512, 530, 1024, 2048]),
        ("x.tar.gz", vec![0, 20, -1]),
        ("a.yaml.gz", vec![20, -1]),
    ] {
        let bytes = fs::read(folder.path(name)).unwrap();
        for length in lengths {
            let cut = format!("cut.{name}");
            fs::write(
                folder.path(&cut),
                &bytes[..i32::rem_euclid(length, bytes.len() as i32) as usize],
            )
            .unwrap();
            folder
                .sync(&["--hash", "-f", &cut])
                .exits(2)
                .says(&cut)
                .says("cut off");
        }
    }
    folder
        .sync(&["--hash", "-f", "twice.tar"])
        .exits(2)
        .says("damaged");
}

#[test]
fn an_archive_that_leads_outside_itself_or_past_the_limit_is_refused() {
    for (script, words) in [
        ("tar -Pczf x.tgz \"$PWD/a.yaml\"", "leads outside"),
        ("cd d; tar -Pczf ../x.tgz ../a.yaml", "leads outside"),
        (
            "ln -s ../../a.yaml d/l; tar -czf x.tgz a.yaml d",
            "leads outside",
        ),
        (
            "ln -s \"$PWD/a.yaml\" l.yaml; tar -czf x.tgz l.yaml",
            "leads outside",
        ),
        (
            "ln -s . h; ln -s h/../a.yaml l; tar -czf x.tgz a.yaml h l",
            "leads outside",
        ),
        (
            "ln -s gone l.yaml; tar -czf x.tgz a.yaml l.yaml",
            "not a regular file",
        ),
        (
            "ln -s l.yaml l.yaml; tar -czf x.tgz a.yaml l.yaml",
            "not a regular file",
        ),
        (
            "mkfifo f.yaml; tar -czf x.tgz a.yaml f.yaml",
            "not a regular file",
        ),
        ("tar -czf x.tgz d", "holds no .yaml"),
        (
            "truncate -s 300M big; tar -c a.yaml big | gzip -1 >x.tgz",
            "larger than the limit",
        ),
    ] {
        let folder = Folder::of(named("a")).with("d/note", "");
        shell(&folder, script);
        folder
            .sync(&["--hash", "-f", "x.tgz"])
            .exits(2)
            .says("x.tgz")
            .says(words);
    }
}

#[test]
fn no_link_loses_an_object_of_another_namespace() {
    let folder = Folder::new()
        .with("b/sync.yaml", "namespaces: {one/: one, two/: two}\n")
        .with("b/one/a.yaml", named("a"))
        .with("b/two/b.yaml", named("b"));
    shell(&folder, "ln b/one/a.yaml b/two/a.yaml; tar -cf hard.tar b");
    assert_eq!(hash(&folder, "hard.tar"), hash(&folder, "b"));

    shell(
        &folder,
        "ln -sf ../one/a.yaml b/two/a.yaml; tar -cf soft.tar b",
    );
    for path in ["b", "soft.tar"] {
        folder
            .sync(&["--hash", "-f", path])
            .exits(2)
            .says("different Namespaces");
    }
}

#[test]
fn a_skipped_file_that_may_hold_manifests_gets_a_warning_in_a_folder_and_in_an_archive() {
    let quiet = bundle()
        .with("b/docs/use.md", named("x"))
        .with("b/Makefile", "all:");
    shell(&quiet, "tar -cf x.tar b");
    let names = ["main.jsonnet", "deep/deploy", "d.yaml.off", "more.tgz"];
    let loud = names.iter().fold(bundle(), |folder, name| {
        folder.with(&format!("b/{name}"), named("d"))
    });
    shell(&loud, "tar -cf x.tar b");

    for path in ["b", "x.tar"] {
        assert_eq!(quiet.sync(&["--hash", "-f", path]).exits(0).stderr, "");
        let run = loud.sync(&["--hash", "-f", path]).exits(0);
        assert_eq!(run.stdout, hash(&quiet, path));
        for name in names {
            assert!(run.mentions(&format!("b/{name} is skipped")), "{run}");
        }
    }
}
