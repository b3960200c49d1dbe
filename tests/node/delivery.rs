//! From CI to the pod: install once, push each release, and wait for it.

use crate::harness::*;

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_signed_bundle_above_a_mebibyte_with_an_encrypted_secret_reaches_real_pods() {
    let s = Scenario::with_real_pods();
    let (registry, cosign, age) = (
        Registry::secured(NODE_ADDRESS),
        CosignKey::new(),
        AgeKey::new(),
    );
    let url = registry.url("platform:prod");
    // Nobody has created the set's Namespace.
    let home = s.unique("platform");
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = || String::from_iter((0..700_000).map(|_| random.alphanumeric()));
    let reads_secret = json!([{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "login", "key": "key"}}}]);
    let objects = [
        config_map("large-1", &noise()),
        config_map("large-2", &noise()),
        deployment("web").with(&format!("{CONTAINER}/env"), reads_secret),
    ];
    s.add_all(objects.map(|it| it.in_namespace(&s.namespace)));
    s.write("sync.yaml", format!("name: platform\nnamespace: {home}\n"));
    let shell = |script: &str| {
        let mut command = process::isolated("sh");
        let functions = format!(
            "sync() {{ '{}' \"$@\"; }}; kubectl() {{ '{}' \"$@\"; }}",
            sync_binary().display(),
            tools::path("kubectl").display()
        );
        command
            .args(["-ec", &format!("{functions}\n{script}")])
            .current_dir(s.folder());
        command
            .env("KUBECONFIG", s.plane.admin.kubeconfig())
            .env("SOPS_AGE_KEY_FILE", &age.path);
        let run = run(registry.log_in(&mut command)).exits(0);
        assert!(
            !run.mentions("hunter")
                && !run.mentions(registry::PASSWORD)
                && !run.mentions("AGE-SECRET"),
            "{run}"
        );
        run
    };
    let release = |password| {
        s.write(
            "login.yaml",
            age.encrypt_data(secret("login", password).in_namespace(&s.namespace)),
        );
        let pushed = shell(&format!("sync push {url} -f .")).stdout;
        cosign.sign(&registry, pushed.trim(), CosignKey::NEW_FORMAT);
    };
    let wait_for = |password: &str| {
        shell(r#"sync status -f . --wait --timeout 4m --expect-hash "$(sync -f . --hash)""#)
            .says(&url);
        let [web] = s.ready_pods("app=web");
        assert_eq!(web.exec("echo $PASSWORD").exits(0).stdout.trim(), password);
    };
    release("hunter-one");

    let flags = format!(
        "--verify-key {} --registry-ca {} --poll 1s",
        cosign.public,
        registry.file("ca.crt")
    );
    let installed = shell(&format!(
        "sync -f {url} {flags} --print-install --image {SYNC_IMAGE} | kubectl apply -f -"
    ));
    for line in secret_commands(&installed) {
        shell(&line.replace("DOCKER_CONFIG_FILE", &registry.file("config.json")));
    }
    wait_for("hunter-one");

    release("hunter-two");
    wait_for("hunter-two");
    shell(&format!(
        "kubectl logs -n {home} deployment/sync; kubectl delete -n {home} deployment/sync"
    ))
    .says("reloaded the bundle");
}
