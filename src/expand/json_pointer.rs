//! Flux and Argo CD name an ignored field by a JSON pointer, and `syncpod.dev/ignore` takes a JSONPath.

use serde_json::Value;

/// A number in the pointer is a key where `value` has a map, and an index elsewhere.
pub fn to_json_path(mut value: &Value, pointer: &str) -> String {
    let mut path = String::from("$");
    for step in pointer.split('/').skip(1) {
        let key = step.replace("~1", "/").replace("~0", "~");
        match key.parse::<usize>().ok().filter(|_| !value.is_object()) {
            Some(index) => {
                path += &format!("[{index}]");
                value = &value[index];
            }
            None => {
                path += &format!("['{}']", key.replace('\\', r"\\").replace('\'', r"\'"));
                value = &value[key];
            }
        }
    }
    path
}
