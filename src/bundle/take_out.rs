//! Removes from a bundle the objects that `--expand` reads as sets, and that are therefore not applied.

use std::{collections::BTreeSet, sync::Arc};

use super::{Bundle, Problems, hash};
use crate::object::{Object, marks};

/// Our value for the local-config annotation. It tells an object that was taken out from one that its author marked.
const TAKEN_OUT: &str = "expanded";

impl Bundle {
    /// Returns the chosen objects, which will not be applied. If Helm rendered the bundle they stay in it as local
    /// config, because the stored revision is reused in place of a new render.
    pub fn take_out(
        &mut self,
        is_taken: impl Fn(&Object) -> bool,
    ) -> Result<Vec<Arc<Object>>, Problems> {
        let is_taken = |it: &Object| (it.directives.apply || it.is_taken_out()) && is_taken(it);
        let taken = Vec::from_iter(self.objects.iter().filter(|it| is_taken(it)).cloned());
        let keys = BTreeSet::from_iter(taken.iter().map(|it| &it.key));
        for object in self.objects.iter().filter(|it| !keys.contains(&it.key)) {
            if let Some(key) = object
                .directives
                .depends_on()
                .iter()
                .find(|it| keys.contains(it))
            {
                let message =
                    format!("it depends on {key}, which is not applied; remove the dependency");
                return Err(Problems::one(&object.key, message));
            }
        }
        if self.has_generator {
            for object in self.objects.iter_mut().filter(|it| keys.contains(&it.key)) {
                *object = marked(object).into();
            }
        } else {
            self.objects.retain(|it| !keys.contains(&it.key));
        }
        self.hash = hash(self.objects.iter().map(|it| it.digest));
        Ok(Vec::from_iter(taken.into_iter().map(unmarked)))
    }
}

impl Object {
    pub fn is_taken_out(&self) -> bool {
        self.directives.local
            && self.value()["metadata"]["annotations"][marks::LOCAL_CONFIG] == TAKEN_OUT
    }
}

fn marked(object: &Object) -> Object {
    let mut manifest = object.value();
    manifest["metadata"]["annotations"][marks::LOCAL_CONFIG] = TAKEN_OUT.into();
    let mut marked = object.with_manifest(&manifest);
    marked.directives.mark_local();
    marked
}

fn unmarked(object: Arc<Object>) -> Arc<Object> {
    let mut manifest = object.value();
    let annotations = manifest["metadata"]
        .get_mut("annotations")
        .and_then(|it| it.as_object_mut());
    match annotations.and_then(|it| it.remove(marks::LOCAL_CONFIG)) {
        Some(_) => object.with_manifest(&manifest).into(),
        None => object,
    }
}
