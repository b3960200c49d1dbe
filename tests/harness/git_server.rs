//! The real `git http-backend` and the real `sshd`, before a test's repositories.

use std::fs;
use std::io::{Seek, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use base64::prelude::*;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::git::{GitRepository, git};
use super::mock::Mock;
use super::port::Port;
use super::server::{LOOPBACK, Request, Response};
use super::{Process, eventually, process, run, temp_dir, tools};

/// Serves HTTPS under a CA of its own, which `--git-ca` or `GIT_SSL_CAINFO` must name.
#[derive(derive_more::Deref)]
pub struct GitServer {
    #[deref]
    server: Mock,
    /// The `Authorization` header that a request must have.
    required: Arc<Mutex<Option<String>>>,
    files: TempDir,
}

impl GitServer {
    pub fn start() -> Self {
        Self::at(LOOPBACK)
    }

    /// Only the real node and its pods may listen elsewhere than on loopback.
    pub fn at(address: SocketAddr) -> Self {
        let files = temp_dir();
        let server = Mock::https_at(address, &[&address.ip().to_string()]);
        let required = Arc::new(Mutex::new(None::<String>));
        let (root, login) = (files.path().to_owned(), required.clone());
        server.respond(move |request| {
            let login = login.lock().clone();
            match login {
                Some(login) if request.header("authorization") != Some(&login) => challenge(),
                _ => http_backend(&root, request),
            }
        });
        Self {
            server,
            required,
            files,
        }
    }

    /// Returns `git+https://ADDRESS/NAME.git`.
    pub fn serve(&self, name: &str, repository: &GitRepository) -> String {
        let link = self.files.path().join(format!("{name}.git"));
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(repository.path().join(".git"), link).unwrap();
        format!("git+https://{}/{name}.git", self.address())
    }

    pub fn require_login(&self, user: &str, password: &str) {
        let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
        *self.required.lock() = Some(format!("Basic {login}"));
    }

    /// As text, for a flag.
    pub fn ca_file(&self) -> String {
        self.server.ca_file().display().to_string()
    }
}

fn challenge() -> Response {
    let response = http::Response::builder().status(401);
    let response = response.header("www-authenticate", "Basic realm=\"git\"");
    response.body("".into()).unwrap()
}

/// Passes the request on by CGI.
fn http_backend(root: &Path, request: &Request) -> Response {
    let mut body = tempfile::tempfile().unwrap();
    body.write_all(&request.body).unwrap();
    body.rewind().unwrap();
    let query = request.uri.split_once('?').unwrap_or_default().1;
    let mut backend = git();
    backend
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .env("REQUEST_METHOD", request.method.as_str())
        .env("PATH_INFO", request.path())
        .env("QUERY_STRING", query)
        .stdin(body);
    for (header, variable) in [
        ("content-type", "CONTENT_TYPE"),
        ("content-encoding", "HTTP_CONTENT_ENCODING"),
        ("git-protocol", "HTTP_GIT_PROTOCOL"),
    ] {
        backend.envs(request.header(header).map(|value| (variable, value)));
    }
    let output = process::supervised(&mut backend).output().unwrap().stdout;
    let end = output.windows(4).position(|it| it == b"\r\n\r\n");
    let (head, body) = output.split_at(end.expect("git http-backend answers") + 4);
    let mut response = http::Response::builder();
    for line in String::from_utf8_lossy(head).lines() {
        response = match line.split_once(": ") {
            Some(("Status", status)) => response.status(&status[..3]),
            Some((name, value)) => response.header(name, value),
            None => response,
        };
    }
    response.body(body.to_vec().into()).unwrap()
}

/// Lets the current user in on loopback, with [`Self::key_file`] alone.
pub struct GitSshServer {
    _sshd: Process,
    port: Port,
    user: String,
    files: TempDir,
}

/// As root, sshd needs an account and an empty folder to drop its rights to. It gets both in a mount namespace of its
/// own, so that the machine stays as it is.
const AS_ROOT: &str = r#"printf 'root:x:0:0::%s:/bin/sh\nsshd:x:65534:65534::/:/bin/false\n' "$PWD" >passwd
    mount --bind passwd /etc/passwd
    test -d /var/empty || { mount -t tmpfs -o mode=755 none /var; mkdir /var/empty; }
    exec "$@""#;

impl GitSshServer {
    pub fn start() -> Self {
        let (files, port) = (temp_dir(), Port::reserve());
        let folder = files.path().display();
        for name in ["host", "client", "other"] {
            let mut keygen = Command::new("ssh-keygen");
            keygen.args(["-q", "-t", "ed25519", "-N", "", "-f", name]);
            run(keygen.current_dir(&files)).exits(0);
        }
        for (file, key) in [("known_hosts", "host"), ("wrong_hosts", "other")] {
            let key = fs::read_to_string(format!("{folder}/{key}.pub")).unwrap();
            let line = format!("[127.0.0.1]:{} {key}", port.number);
            fs::write(files.path().join(file), line).unwrap();
        }
        let config = format!(
            "ListenAddress 127.0.0.1:{}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/client.pub\n\
             AuthenticationMethods publickey\nPidFile none\nStrictModes no\nPerSourcePenalties no\n\
             AcceptEnv GIT_PROTOCOL\nSetEnv \"PATH={}\"\n",
            port.number,
            std::env::var("PATH").unwrap(),
        );
        fs::write(files.path().join("config"), config).unwrap();
        let mut command = Command::new("env");
        if rustix::process::geteuid().is_root() {
            command.args(["unshare", "--mount", "sh", "-ec", AS_ROOT, "sh"]);
        }
        command.arg(tools::path("sshd")).current_dir(&files);
        let mut sshd = Process::spawn(command.args(["-De", "-f", &format!("{folder}/config")]));
        eventually("sshd listens", || {
            sshd.assert_running();
            sshd.stderr().contains("Server listening")
        });
        let user = run(Command::new("id").arg("-un")).stdout.trim().to_owned();
        Self {
            _sshd: sshd,
            port,
            user,
            files,
        }
    }

    /// `git+ssh://USER@127.0.0.1:PORT/PATH`
    pub fn url(&self, repository: &GitRepository) -> String {
        let path = repository.path().display();
        format!("git+ssh://{}@127.0.0.1:{}{path}", self.user, self.port())
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn key_file(&self) -> String {
        self.file("client")
    }

    /// A key that the server does not accept.
    pub fn wrong_key_file(&self) -> String {
        self.file("other")
    }

    pub fn known_hosts_file(&self) -> String {
        self.file("known_hosts")
    }

    /// It gives this server another key than its own.
    pub fn wrong_hosts_file(&self) -> String {
        self.file("wrong_hosts")
    }

    fn file(&self, name: &str) -> String {
        self.files.path().join(name).display().to_string()
    }
}
