//! The modes that need no cluster print what each release printed.

use crate::harness::*;
use crate::recording::release::Release;
use crate::recording::{interface, objects, roles};

#[test]
fn every_bundle_has_the_same_hash() {
    for release in Release::all() {
        for set in release.sets() {
            let file = set.file("hash.txt");
            assert_eq!(set.print(&["--hash"]), release.read(&file), "{file}");

            let file = set.file("hash.json");
            let current = yaml(&set.print(&["--hash", "-o", "json"]));
            for (field, value) in yaml(&release.read(&file)).as_object().unwrap() {
                assert_eq!(&current[field], value, "{field} in {file}");
            }
        }
    }
}

#[test]
fn every_bundle_has_the_same_database() {
    for release in Release::all() {
        for set in release.sets() {
            let file = set.file("db.yaml");
            assert_eq!(set.print(&["--print-db"]), release.read(&file), "{file}");

            let file = set.file("db.json");
            let current = objects::parse(&set.print(&["--print-db", "-o", "json"]));
            assert_eq!(current, release.objects(&file), "{file}");
        }
    }
}

#[test]
fn the_printed_roles_keep_their_names_subjects_and_rights() {
    for release in Release::all() {
        for set in release.sets() {
            for (format, file) in [("text", "rbac.yaml"), ("json", "rbac.json")] {
                let file = set.file(file);
                let printed = set.print(&["--print-rbac", "-o", format]);
                assert_eq!(printed.starts_with('{'), format == "json", "{printed}");
                release.assert_subset(
                    &file,
                    &roles::grants(&release.objects(&file)),
                    &roles::grants(&objects::parse(&printed)),
                );
            }
        }
    }
}

#[test]
fn every_flag_of_every_command_is_still_there() {
    let current = interface::flags(&[]);
    for release in Release::all() {
        release.assert_kept("flags.txt", &current);
    }
}
