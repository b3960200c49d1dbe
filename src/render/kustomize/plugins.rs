//! The configurations of generators, transformers and validators. Only built-in ones are allowed.

use serde_json::Value;

use super::references::is_key;

pub const CHART_GENERATOR: &str = "HelmChartInflationGenerator";
pub const NOT_BUILT_IN: &str = "this is not a built-in generator or transformer, and plugins never run; use a built-in one, or pipe in the output of kustomize";

/// kustomize takes the items of any kind that ends in `List` for documents.
pub fn without_lists(documents: Vec<Value>) -> Vec<Value> {
    let configurations = |mut document: Value| {
        let kind = document["kind"].as_str();
        if !kind.is_some_and(|it| it.ends_with("List")) {
            return vec![document];
        }
        match document["items"].take() {
            Value::Array(items) => without_lists(items),
            _ => Vec::new(),
        }
    };
    documents.into_iter().flat_map(configurations).collect()
}

pub fn is_built_in(configuration: &Value) -> bool {
    let annotations = &configuration["metadata"]["annotations"];
    let functions = ["config.kubernetes.io/function", "config.k8s.io/function"];
    configuration["apiVersion"] == "builtin"
        && functions.iter().all(|it| annotations.get(it).is_none())
}

/// Whether any parser could find a chart's generator in this text, also through an escape, a tag or UTF-16.
pub fn may_name_chart(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    text.contains(CHART_GENERATOR) || text.contains(['\\', '!', '\0'])
}

/// Whether a kustomization passes its resources on unchanged.
pub fn only_lists_resources(kustomization: &Value) -> bool {
    let harmless = ["apiVersion", "kind", "metadata", "resources", "bases"];
    let mut keys = kustomization
        .as_object()
        .into_iter()
        .flat_map(|it| it.keys());
    keys.all(|key| harmless.iter().any(|it| is_key(key, it)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lists_are_taken_apart_at_any_depth() {
        let inner = json!({"kind": "ThingList", "items": [{"kind": "A"}]});
        let documents = vec![json!({"kind": "List", "items": [inner]}), json!(1)];
        assert_eq!(without_lists(documents), [json!({"kind": "A"}), json!(1)]);
    }
}
