use proptest::{collection, prelude::*, sample::select};

use crate::{
    folder::{Folder, hash_of_piped},
    harness::{Value, json},
    kubectl::{self, WORDS},
};

/// Text that a YAML writer is likely to get wrong.
fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        select(WORDS.split(' ').collect::<Vec<_>>()).prop_map(String::from),
        "[-a0 \n\t\r#:'\"\\\\|>&*!%@`{}\\[\\],?.<=~\u{85}\u{a0}\u{2028}\u{feff}\u{7f}\u{0}é😀]{0,8}",
        "( {0,2}(a|---|\\.\\.\\.|# b|c: d)? ?\n){1,4}",
        "[-+0-9._exob]{1,6}",
        any::<String>(),
    ]
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        1 => Just(Value::Null),
        1 => any::<bool>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        // Adding zero turns -0.0, which kubectl keeps in JSON but not in YAML, into 0.0.
        1 => any::<f64>().prop_map(|float| Value::from(float + 0.0)),
        8 => text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn objects() -> impl Strategy<Value = Vec<Value>> {
    let thing = |(index, x)| json!({"apiVersion": "example.test/v1", "kind": "Thing", "metadata": {"name": format!("a{index:02}")}, "x": x});
    collection::vec(value(), 1..30)
        .prop_map(move |values| values.into_iter().enumerate().map(thing).collect())
}

fn json_lines(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

/// JSON with its keys in reverse order, and white space everywhere.
fn reformatted(value: &Value) -> String {
    match value {
        Value::Array(items) => format!(
            "[ {} ]",
            items
                .iter()
                .map(reformatted)
                .collect::<Vec<_>>()
                .join(" ,\n\t")
        ),
        Value::Object(map) => {
            let entries = map
                .iter()
                .rev()
                .map(|(key, value)| format!("{} : {}", json!(key), reformatted(value)));
            format!("{{\r\n{}\n}}", entries.collect::<Vec<_>>().join(",\n"))
        }
        scalar => scalar.to_string(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases / 8, failure_persistence: None, ..Default::default() })]

    #[test]
    fn printing_then_reading_changes_nothing(objects in objects()) {
        let folder = Folder::of(json_lines(&objects));
        let printed = folder.print(&[]).exits(0).stdout;
        prop_assert_eq!(hash_of_piped(&printed), folder.hash(), "{}", printed);
        prop_assert_eq!(kubectl::read(printed), kubectl::read(json_lines(&objects)));
    }

    #[test]
    fn the_hash_ignores_files_order_and_formatting(
        (objects, shuffled) in objects().prop_flat_map(|objects| (Just(objects.clone()), Just(objects).prop_shuffle()))
    ) {
        let scatter = |folder: Folder, (index, object)| folder.with(&format!("{}/{index}.json", index % 3), reformatted(object));
        let scattered = shuffled.iter().enumerate().fold(Folder::new(), scatter);
        prop_assert_eq!(scattered.hash(), hash_of_piped(&json_lines(&objects)));
    }

    #[test]
    fn the_hash_changes_with_any_object(mut objects in objects(), which in any::<prop::sample::Index>()) {
        let before = hash_of_piped(&json_lines(&objects));
        let x = &mut which.get_mut(&mut objects)["x"];
        *x = json!([x]);
        prop_assert_ne!(hash_of_piped(&json_lines(&objects)), before);
    }
}
