//! A real container registry on loopback: one door for all, and one that takes a login.

use std::net::TcpStream;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::scenario::shared_home;
use super::{Running, Scenario, eventually, free_port, write};

const LOGIN: &str = "me:a-password";

pub struct Registry {
    /// Each as `127.0.0.1:PORT`.
    pub open: String,
    pub private: String,
    pub storage: PathBuf,
    _servers: [Running; 2],
}

impl Registry {
    /// The scenario gets that login, and its open door in the place of the usual registry.
    pub fn start(scenario: &mut Scenario) -> Self {
        let (folder, (user, password)) = (scenario.dir.join("registry"), LOGIN.split_once(':').unwrap());
        let hash = scenario
            .command("perl")
            .words("-e")
            .arg("print crypt(shift, q($2b$04$abcdefghijklmnopqrstuu))")
            .arg(password)
            .ok()
            .text();
        write(folder.join("logins"), format!("{user}:{hash}\n"));
        let serve = |more: &str| {
            let address = format!("127.0.0.1:{}", free_port());
            let settings = format!(
                "version: 0.1\nlog: {{level: error, accesslog: {{disabled: true}}}}\nstorage: {{filesystem: {{rootdirectory: .}}}}\nhttp: {{addr: '{address}'}}\n{more}"
            );
            write(folder.join(&address), settings);
            let server = scenario.command("docker-registry").arg("serve").arg(&address).dir(&folder).start();
            eventually("the registry", || TcpStream::connect(&address).is_ok());
            (address, server)
        };
        let ((open, first), (private, second)) = (serve(""), serve("auth: {htpasswd: {realm: test, path: logins}}"));

        let usual = "any".parse::<oci_client::Reference>().unwrap();
        write(
            folder.join("registries.conf"),
            format!("[[registry]]\nprefix = '{}'\nlocation = '{open}'\n", usual.registry()),
        );
        write(
            folder.join("config.json"),
            json!({"auths": {&private: {"username": user, "password": password}}}).to_string(),
        );
        write(folder.join("daemon.json"), "{}");
        scenario.variables.push(("CONTAINERS_REGISTRIES_CONF", folder.join("registries.conf").into()));
        scenario.variables.push(("DOCKER_CONFIG", folder.clone().into()));
        Self { open, private, storage: folder.join("docker/registry/v2"), _servers: [first, second] }
    }

    /// One of `tests/make-container-images.sh`, which is kept between runs. Returns its digest.
    pub fn push(&self, scenario: &Scenario, image: &str, name: &str, format: &str) -> String {
        let layout = shared_home().with_file_name("containers");
        let make = scenario.command("bash").arg("-c").arg(include_str!("../../make-container-images.sh"));
        make.arg("make").arg(&layout).arg(image).ok();
        let copy = scenario
            .command("skopeo")
            .words("--insecure-policy copy --quiet --dest-tls-verify=false --digestfile digest");
        copy.arg("--format")
            .arg(format)
            .arg(format!("oci:{}:{image}", layout.display()))
            .arg(format!("docker://{}/{name}", self.open))
            .ok();
        super::read(scenario.dir.join("digest"))
    }

    /// Makes the tag a list, in which the manifests are for these architectures. Returns its digest.
    pub fn list(&self, scenario: &Scenario, (name, tag): (&str, &str), manifests: &[(&str, &str)]) -> String {
        let entry = |(arch, digest): &(&str, &str)| {
            let size = self.blob(digest).metadata().unwrap().len();
            let platform = json!({"os": "linux", "architecture": arch});
            json!({"mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": digest, "size": size, "platform": platform})
        };
        let kind = "application/vnd.oci.image.index.v1+json";
        let list =
            json!({"schemaVersion": 2, "mediaType": kind, "manifests": Value::from_iter(manifests.iter().map(entry))});
        let put = scenario
            .command("curl")
            .words("-fsS --noproxy * -X PUT --data-binary @- -w %header{docker-content-digest} -H");
        put.arg(format!("Content-Type: {kind}"))
            .arg(format!("{}/v2/{name}/manifests/{tag}", self.open))
            .input(list.to_string())
            .ok()
            .text()
    }

    pub fn blob(&self, digest: &str) -> PathBuf {
        self.storage.join(format!("blobs/sha256/{}/{}/data", &digest[7..9], &digest[7..]))
    }
}
