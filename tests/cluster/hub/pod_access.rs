//! The aggregated API itself. What it does with pods is tested on the real node.

use crate::harness::port::Port;
use crate::harness::*;

const API_SERVICE: &str = "APIService.apiregistration.k8s.io/v1.access.syncpod.dev";

#[test]
fn only_the_api_server_is_answered_and_the_api_goes_with_the_flag() {
    let (f, port) = (Fleet::private(), Port::reserve());
    f.plane.route_to_services();
    let logs = || f.run(&["logs", "deployment/web", "-n", &f.name]);
    logs().exits(1).says("--pod-access");
    f.run(&["hub", "--pod-access"])
        .exits(2)
        .says("--pod-access-address");
    let address = format!("127.0.0.1:{}", port.number);
    for (address, error) in [
        (&*address, "loopback"),
        ("LOCALHOST:8443", "loopback"),
        ("a_b!:8443", "HOST:PORT"),
        ("0.0.0.0:8443", "HOST:PORT"),
    ] {
        let install = ["hub", "--print-install", "--image=sync", "--pod-access"];
        f.run(&[&install[..], &["--pod-access-address", address]].concat())
            .exits(2)
            .says(error);
    }
    let hub = f.start_hub(&["--pod-access", "--pod-access-address", &address]);
    eventually("the API server calls the gateway", || {
        logs().mentions("no target receives")
    });

    let [east, west] = [f.east(), f.west()];
    east.push(json!({})).wait_until_ready();
    west.pull(json!({"podAccess": ["logs"]}));
    eventually("each member is answered for", || {
        logs()
            .exits(1)
            .says("spec.podAccess")
            .mentions("holds no tunnel")
    });
    east.edit(json!({"podAccess": ["logs"]}));
    let _agent = west.agent(&["--allow-pod-access", "logs"]);
    eventually_eq(
        "both links are called",
        || logs().stderr.matches("has no deployment/web").count(),
        2,
    );

    let key = rcgen::KeyPair::generate().unwrap();
    let is_answered = |certificate: Option<&str>| {
        let folder = temp_dir();
        let mut kubectl = process::isolated(tools::path("kubectl"));
        kubectl.args([
            "get",
            "--raw=/apis/access.syncpod.dev/v1",
            "--insecure-skip-tls-verify",
            "--token=any",
        ]);
        kubectl
            .arg(format!("--server=https://{address}"))
            .current_dir(&folder);
        if let Some(certificate) = certificate {
            std::fs::write(folder.path().join("crt"), certificate).unwrap();
            std::fs::write(folder.path().join("key"), key.serialize_pem()).unwrap();
            kubectl.args(["--client-certificate=crt", "--client-key=key"]);
        }
        run(&mut kubectl).status.success()
    };
    for (authority, name, expected) in [
        (f.plane.front_proxy_authority(), "front-proxy", true),
        (f.plane.front_proxy_authority(), "someone", false),
        (f.plane.authority(), "front-proxy", false),
    ] {
        for (form, certificate) in [
            ("version 3", authority.issue_to_user(name, &key, 3)),
            ("version 1", authority.issue_to_user(name, &key, 1)),
            ("CA:TRUE", authority.issue_to_user_as_ca(name, &key)),
        ] {
            assert_eq!(
                is_answered(Some(&certificate)),
                expected,
                "{form} for {name}"
            );
        }
    }
    assert!(!is_answered(None));

    hub.stop();
    assert!(f.hub.exists(API_SERVICE));
    let _hub = f.start_hub(&[]);
    f.hub.wait_until_gone(API_SERVICE);
}
