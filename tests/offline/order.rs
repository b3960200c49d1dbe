//! `--print-plan`, and mistakes in waves, dependencies and hooks.

use crate::folder::Folder;
use crate::harness::*;

fn waved(wave: &str, manifest: Value) -> Value {
    manifest.annotated("syncpod.dev/wave", wave)
}

fn after(dependency: &str, manifest: Value) -> Value {
    manifest.annotated("syncpod.dev/depends-on", dependency)
}

#[test]
fn a_mistake_in_the_order_names_the_file_the_line_and_the_object() {
    let a = || config_map("a", "1");
    let b = || config_map("b", "1");
    let hook = |manifest: Value| manifest.annotated("helm.sh/hook", "pre-install");
    for (first, second, message) in [
        (waved("soon", a()), b(), "its wave is \"soon\""),
        (
            after("ConfigMap/c", a()),
            b(),
            "it depends on ConfigMap/c, which is not in the bundle",
        ),
        (after("b", a()), b(), "syncpod.dev/depends-on has \"b\""),
        (
            after("ConfigMap/b", a()),
            waved("1", b()),
            "it depends on ConfigMap/b, which is in a later wave",
        ),
        (
            after("ConfigMap/b", a()),
            hook(b()),
            "it depends on ConfigMap/b, but hooks",
        ),
        (
            after("ConfigMap/b", a()),
            after("ConfigMap/a", b()),
            "its dependencies form a cycle: ConfigMap/a -> ConfigMap/b -> ConfigMap/a",
        ),
        (
            a().annotated("helm.sh/hook", "pre-instal"),
            b(),
            "helm.sh/hook has the unknown event",
        ),
        (
            hook(a()).annotated("helm.sh/hook-weight", "1st"),
            b(),
            "helm.sh/hook-weight is \"1st\"",
        ),
    ] {
        let folder = Folder::of(format!("# a comment\n{first}")).with("b.yaml", second.to_string());
        folder
            .refused()
            .says(&format!("a.yaml:2: ConfigMap/a: {message}"));
    }
}

#[test]
fn the_flags_and_settings_of_a_release_leave_the_hash_alone() {
    let hook = job("migrate").annotated("helm.sh/hook", "pre-upgrade");
    let folder = Folder::of_objects(&[waved("1", config_map("a", "1")), hook]);
    let hash = folder.hash();

    let folder = folder.with("sync.yaml", "wait: all");

    folder
        .sync(&["-f", ".", "--hash", "--no-waves", "--no-hooks"])
        .exits(0)
        .says(hash.trim());
}

#[test]
fn the_plan_shows_an_install_an_upgrade_and_an_uninstall() {
    let folder = Folder::of_objects(&[
        job("migrate").annotated("helm.sh/hook", "pre-upgrade"),
        deployment("db"),
        after("Deployment.apps/db", secret("token", "1")),
        waved("1", deployment("web")),
    ]);

    let run = folder
        .sync(&["-f", ".", "--print-plan", "-n", "shop"])
        .exits(0);

    let rollout = |first: usize| {
        format!(
            "   {}. wave 0: apply (Everything else)
        Deployment.apps/shop/db
   {}. wave 0: apply each when its dependencies are ready
        Secret/shop/token, after Deployment.apps/shop/db
   {}. before wave 1, wait until ready
        Deployment.apps/shop/db
        Secret/shop/token
   {}. wave 1: apply (Everything else)
        Deployment.apps/shop/web",
            first,
            first + 1,
            first + 2,
            first + 3
        )
    };
    let expected = format!(
        "install:
{}
upgrade:
   1. run the pre-upgrade hooks, one at a time
        Job.batch/shop/migrate
{}
   6. delete what has left the bundle
uninstall:
   1. delete
        Deployment.apps/shop/web
   2. wait until these are gone
   3. delete
        Secret/shop/token
   4. wait until these are gone
   5. delete
        Deployment.apps/shop/db
   6. wait until these are gone
",
        rollout(1),
        rollout(2)
    );
    assert_eq!(run.stdout, expected);
    let json = folder
        .sync(&["-f", ".", "--print-plan", "-o", "json"])
        .exits(0)
        .report()
        .0;
    assert_eq!(json["upgrade"][0]["event"], "pre-upgrade");
}
