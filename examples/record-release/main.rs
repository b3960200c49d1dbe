//! The program behind `scripts/record-release`. It runs `SYNC_TEST_BINARY` and fills a release's folder `recorded`.

#[path = "../../tests/harness/mod.rs"]
mod harness;
#[path = "../../tests/upgrade/recording/mod.rs"]
mod recording;

mod files;
mod hub;
mod revisions;
mod sets;

use std::fs;

use files::Files;
use harness::{run, sync};
use recording::interface;
use recording::release::Release;

fn main() {
    let folder = std::env::args().nth(1).expect("name a release's folder");
    let folder = fs::canonicalize(folder).unwrap();
    let release = Release { folder };
    run(&mut sync(&["--version"])).exits(0).says(release.name());

    let mut files = Files::default();
    files.add_lines("flags.txt", interface::flags(&[]));
    sets::record(&release, &mut files);
    revisions::record(&release, &mut files);
    hub::record(&mut files);
    files.replace(&release.folder.join("recorded"));
    println!("recorded {}", release.name());
}
