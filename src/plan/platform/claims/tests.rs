use super::{transfer::Transfer, *};
use crate::{
    inventory::Claim,
    object::controller_fields::CRD,
    plan::{
        platform::testing::{Sets, member, owned_by},
        prune::PruneAction,
        testing,
    },
};

const DATA: &str = "PersistentVolumeClaim/shop/data";

fn fate(sets: &Sets, key: &str, is_uninstall: bool) -> String {
    let (old, claims) = (member("old"), sets.claims());
    match claims.restrict(
        PruneAction::Delete,
        &owned_by(&old, key),
        &old,
        is_uninstall,
    ) {
        PruneAction::Stay(outcome) => outcome.reason.unwrap().to_string(),
        action => format!("{action:?}"),
    }
}

#[test]
fn an_orphan_stays_while_another_set_may_want_it() {
    let binding = "RoleBinding.rbac.authorization.k8s.io/shop/admin";
    let role = "ClusterRole.rbac.authorization.k8s.io/reader";
    let policy = "NetworkPolicy.networking.k8s.io/shop/allow-all";
    let widgets = format!("{CRD}/widgets.example.test");
    let new = |keys: &[&str]| Sets::default().with("new", keys);
    let broken = || Sets::default().broken("new");
    let may_move = "it may be moving to the set new, whose bundle is not known";
    let needed = "the set new has objects that would go with it";
    for (sets, key, expected) in [
        (new(&[DATA]), DATA, "it moves to the set new"),
        (new(&["Secret/shop/data"]), DATA, "Delete"),
        (new(&["PersistentVolumeClaim/other/data"]), DATA, "Delete"),
        (Sets::default().with("old", &[DATA]), DATA, "Delete"),
        (
            new(&["Zone.example.test/shop/a"]),
            "Zone.example.test/a",
            "it moves to the set new",
        ),
        (broken(), DATA, may_move),
        (broken().tenant("shop"), DATA, may_move),
        (broken().tenant("team"), DATA, "Delete"),
        (broken().tenant("shop"), binding, "Delete"),
        (new(&[binding]), binding, "it moves to the set new"),
        (new(&[binding]).tenant("shop"), binding, "Delete"),
        (new(&[role]).tenant("shop"), role, "Delete"),
        (new(&[policy]).tenant("shop"), policy, "Delete"),
        (new(&[DATA]).tenant("shop"), DATA, "it moves to the set new"),
        (new(&[DATA]), "Namespace/shop", needed),
        (new(&[]).tenant("shop"), "Namespace/shop", needed),
        (new(&[DATA]), "Namespace/other", "Delete"),
        (new(&["Widget.example.test/shop/a"]), &widgets, needed),
        (
            new(&["WidgetClass.example.test/shop/a"]),
            &widgets,
            "Delete",
        ),
    ] {
        assert_eq!(fate(&sets, key, false), expected, "{key}");
    }
    assert_eq!(fate(&new(&[DATA]), "Namespace/shop", true), "Disown");
}

#[test]
fn an_object_that_has_become_a_set_is_let_go() {
    let (owner, key) = (member("a"), "Application.argoproj.io/argocd/web");
    let live = owned_by(&owner, key);
    let claims = Sets::default().with("a", &[]).claims();
    let fate = |claims: &Claims| claims.restrict(PruneAction::Delete, &live, &owner, false);
    assert!(matches!(fate(&claims), PruneAction::Delete));
    let spared = claims.sparing([&live.key].into_iter(), "sync");
    assert!(matches!(fate(&spared), PruneAction::Disown));
}

#[test]
fn a_hook_s_object_is_handed_over() {
    let hook = testing::hook("Secret/shop/password", "pre-install");
    let sets = Sets::default().with_manifests("new", [hook.clone()]);
    assert_eq!(fate(&sets, "Secret/shop/password", true), "Disown");
    let heir = sets
        .claims()
        .hook_heir(&testing::key(&hook), &member("old"));
    assert_eq!(heir.unwrap().name, "prod.new");
    assert_eq!(
        fate(&sets.tenant("shop"), "Secret/shop/password", true),
        "Delete"
    );
}

#[test]
fn a_renamed_tenant_inherits_even_its_roles() {
    let role = Key::parse("Role.rbac.authorization.k8s.io/shop/reader").unwrap();
    let claims = Arc::new(
        Sets::default()
            .with("new", &[role.as_str()])
            .tenant("shop")
            .claims(),
    );
    for (account, inherits) in [
        ("ServiceAccount/shop/deployer", true),
        ("ServiceAccount/blog/deployer", false),
    ] {
        let record = MemberRecord {
            service_account: Key::parse(account),
            ..MemberRecord::default()
        };
        assert_eq!(
            claims
                .for_leaving("old", &record)
                .has_heir(&role, &member("old")),
            inherits
        );
    }
}

#[test]
fn a_set_takes_what_its_owner_no_longer_wants() {
    let leave = || Transfer::Leave("old".into());
    let (none, new) = (Sets::default, || Sets::default().with("new", &[DATA]));
    for (sets, owner, is_rollback, expected) in [
        (Some(new()), "sync/prod.old", false, Transfer::Take),
        (Some(new()), "sync/prod", false, Transfer::Take),
        (Some(new()), "sync/staging.old", false, Transfer::None),
        (Some(new()), "other/prod.old", false, Transfer::None),
        (
            Some(new().with("old", &[DATA])),
            "sync/prod.old",
            false,
            Transfer::None,
        ),
        (
            Some(new().broken("old")),
            "sync/prod.old",
            false,
            Transfer::Take,
        ),
        (
            Some(new().tenant("shop").broken("old")),
            "sync/prod.old",
            false,
            Transfer::None,
        ),
        (
            Some(none().with("old", &[DATA])),
            "sync/prod.old",
            false,
            leave(),
        ),
        (Some(none()), "sync/prod.old", false, Transfer::None),
        (None, "sync/prod.old", false, Transfer::None),
        (None, "sync/prod.old", true, leave()),
    ] {
        let (claims, key) = (sets.map(|it| it.claims()), Key::parse(DATA).unwrap());
        let claim = Claim::Set(owner.into());
        let found = Transfer::of(claims.as_ref(), &key, &member("new"), &claim, is_rollback);
        assert_eq!(found, expected, "{owner}");
    }
}

#[test]
fn only_namespaces_and_equal_definitions_may_be_in_two_sets() {
    let (definition, mut other) = (testing::crd("Widget"), testing::crd("Widget"));
    other["metadata"]["labels"] = serde_json::json!({"a": "b"});
    let both = |key| Sets::default().with("a", &[key]).with("b", &[key]);
    let defining = |second| {
        let first = Sets::default().with_manifests("a", [definition.clone()]);
        first.with_manifests("b", [second])
    };
    for (sets, expected) in [
        (both(DATA), 1),
        (both("Namespace/shop"), 0),
        (defining(definition.clone()), 0),
        (defining(other), 1),
        (
            Sets::default()
                .with("a", &["Secret/x/a"])
                .with("b", &["Secret/y/a"]),
            0,
        ),
    ] {
        assert_eq!(sets.claims().in_two_sets().count(), expected);
    }
}
