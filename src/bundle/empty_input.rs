//! Recognises input that is empty, as a failed command leaves it. Pruning by such input could delete a whole set.

use std::sync::Arc;

use super::{File, problem::Findings, yaml};
use crate::object::Object;

/// The name of a blank file. An empty pipe does not count, since `Bundle::empty_pipe` reports it.
pub fn name_if_empty(file: &File, pipes: &[Arc<str>]) -> Option<Arc<str>> {
    (is_blank(file) && !pipes.contains(&file.name)).then(|| file.name.clone())
}

pub fn is_blank(file: &File) -> bool {
    file.bytes.trim_ascii().is_empty() && file.lines_before == 0
}

/// Comments count as nothing, and so does the `null` that `yq` makes of no input.
pub fn holds_nothing(file: &File) -> bool {
    yaml::read_file(file, &mut Findings::default()).is_ok_and(|value| value.is_null())
}

/// Whether no object but local config came from the input of this name.
pub fn gave_no_object(name: &str, objects: &[Arc<Object>]) -> bool {
    let for_cluster = objects.iter().filter(|object| !object.directives.local);
    let mut origins = for_cluster.filter_map(|object| object.origin.as_ref());
    !origins.any(|origin| &*origin.file == name)
}
