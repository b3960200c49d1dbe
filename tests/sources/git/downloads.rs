//! One file or archive from a web server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use super::*;

/// Sends these bytes in answer to one request, and closes the connection.
fn answering_once(answer: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        lines.take_while(|line| !line.is_empty()).for_each(drop);
        stream.write_all(answer.as_bytes()).unwrap();
    });
    format!("http://{address}/install.yaml")
}

#[test]
fn a_download_is_whole_or_an_error() {
    let (site, archive) = (Mock::https(&[]), archive_of(&holding("packed")));
    site.answer(move |request| match request.path() {
        "/install.yaml" | "/latest" => (200, manifest("web").into_bytes()),
        "/main.tar.gz" | "/tarball/main" => (200, archive.clone()),
        "/cut.tgz" => (200, archive[..archive.len() - 9].to_vec()),
        "/empty.yaml" => (200, Vec::new()),
        "/login.yaml" => (200, b"<html>Sign in</html>".to_vec()),
        _ => (404, manifest("error-page").into_bytes()),
    });
    let from = |url: &str| load(url, &["--registry-ca", &text(&site.ca_file())]);
    let at = |path: &str| from(&format!("{}/{path}", site.url()));

    for (path, expected) in [
        ("install.yaml", "web"),
        ("latest", "web"),
        ("main.tar.gz", "packed"),
        ("tarball/main", "packed"),
    ] {
        assert_eq!(names(&mut at(path)), expected);
    }
    for (path, words) in [
        ("cut.tgz", "cut off"),
        ("empty.yaml", "empty file"),
        ("login.yaml", "login.yaml"),
        ("gone.yaml", "404"),
        ("install.yaml//apps", "no folder"),
    ] {
        refused(&mut at(path), words);
    }
    refused(
        &mut load(&format!("{}/install.yaml", site.url()), &[]),
        "--registry-ca",
    );
    let half = format!(
        "HTTP/1.1 200 OK\r\ncontent-length: 999\r\n\r\n{}",
        manifest("web")
    );
    refused(&mut from(&answering_once(half)), "cannot be downloaded");
}

#[test]
fn a_login_goes_to_its_own_server_only_and_is_never_shown() {
    let site = Mock::https(&[]);
    site.answer(|_| (200, manifest("web")));
    let from = |url: &str| {
        let url = format!("{}?token=hunter2", url.replace("://", "://ci:hunter2@"));
        load(&url, &["--registry-ca", &text(&site.ca_file())])
    };
    let url = format!("{}/install.yaml", site.url());
    let redirect = format!("HTTP/1.1 302 Found\r\nlocation: {url}\r\ncontent-length: 0\r\n\r\n");

    assert_eq!(names(&mut from(&url)), "web");
    assert_eq!(names(&mut from(&answering_once(redirect))), "web");

    let requests = site.requests();
    let has_login = requests
        .iter()
        .map(|it| it.header("authorization").is_some());
    assert_eq!(Vec::from_iter(has_login), [true, false]);
    for (code, body) in [(403, ""), (200, "kind: [")] {
        site.answer(move |_| (code, body));
        let refusal = refused(&mut from(&url), "install.yaml");
        assert!(!refusal.mentions("hunter2"), "{refusal}");
    }
}
