//! The recorded files. They are written together at the end, so a recording that fails leaves the old ones.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

#[derive(Default)]
pub struct Files(BTreeMap<String, String>);

impl Files {
    pub fn add(&mut self, name: &str, text: String) {
        let temporary = std::env::temp_dir();
        for private in [
            "-----BEGIN",
            "127.0.0.1",
            env!("CARGO_MANIFEST_DIR"),
            temporary.to_str().unwrap(),
        ] {
            assert!(!text.contains(private), "{name} holds {private}:\n{text}");
        }
        self.0.insert(name.into(), text);
    }

    pub fn add_lines(&mut self, name: &str, lines: impl IntoIterator<Item = String>) {
        self.add(name, lines.into_iter().map(|line| line + "\n").collect());
    }

    pub fn replace(self, folder: &Path) {
        if folder.exists() {
            fs::remove_dir_all(folder).unwrap();
        }
        for (name, text) in self.0 {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
    }
}
