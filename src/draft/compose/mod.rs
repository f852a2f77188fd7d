//! Compose. The project's own code runs in the VM itself, databases become packs, and other services stay in Docker.

mod database;
mod file;
mod own;

pub use self::file::Compose;
use self::file::Container;
use super::addresses::Host;
use super::document::{captures, items};
use super::guesses::Guesses;
use super::repository::Folder;
use super::services::Service;
use crate::project::Port;

/// They only lead to other containers.
const FRONTS: &str = "nginx nginx-unprivileged nginx-proxy traefik caddy haproxy httpd adminer pgadmin4 pgweb pgbouncer \
    phpmyadmin redis-commander redisinsight";
const USUAL_PORTS: [(&str, u16); 5] =
    [("mongo", 27017), ("rabbitmq", 5672), ("memcached", 11211), ("elasticsearch", 9200), ("opensearch", 9200)];

/// `dev_container` names the service that the VM stands in for.
pub fn convert(root: &Folder, compose: &Compose, dev_container: Option<&str>, guesses: &mut Guesses) {
    let source = &compose.source;
    compose.notes.iter().for_each(|note| guesses.note(source, note));
    let (mut own, mut databases, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for container in &compose.containers {
        if Some(container.name.as_str()) == dev_container {
            own.push(own::Own::dev_container(container));
        } else if let Some(pack) = database::pack(container) {
            databases.push((container, pack));
        } else {
            match own::Own::of(root, container, guesses) {
                Some(code) => own.push(code),
                None => others.push(container),
            }
        }
    }

    let is_built = own.iter().map(|code| code.container).chain(others.iter().copied()).any(Container::is_built);
    let can_run = guesses.is_start_stated
        || own.iter().any(|code| code.can_run(root, guesses))
        || guesses.candidates.iter().any(|start| start.service.folder.is_empty());
    if dev_container.is_none() && ((is_built && !can_run) || (guesses.packs.0.is_empty() && !others.is_empty())) {
        return run_whole_file(compose, guesses);
    }

    own::convert(root, &own, source, guesses);
    for (container, pack) in databases {
        database::convert(root, container, pack, source, guesses);
        add_host(container, source, Some(pack), Vec::new(), !own.is_empty(), guesses);
    }
    let left_docker = Vec::from_iter(guesses.hosts.iter().map(|host| host.name.clone()));
    for container in others {
        let needed = container.dependencies().find(|name| left_docker.iter().any(|left| left == name));
        let objection = if needed.is_some() || is_front(container) {
            "it could not reach what runs outside Docker"
        } else if let Some((run, published)) = docker_command(compose, container, guesses) {
            let mut service = Service::new(&container.name, &run, "", source);
            service.ports = published.iter().map(|port| Port { host: port.host, guest: port.host }).collect();
            guesses.containers.push(service);
            guesses.packs.add("docker", source);
            let fetch = if container.is_built() { "build" } else { "pull" };
            guesses.setup.add(&format!("{} {fetch} {}", compose.program, container.name), source);
            add_host(container, source, None, published, !own.is_empty(), guesses);
            continue;
        } else {
            "no port of it is known"
        };
        guesses.note(source, &format!("the service `{}` is not started, because {objection}", container.name));
    }
}

fn is_front(container: &Container) -> bool {
    FRONTS.split(' ').any(|front| front == container.image_name())
}

fn add_host(
    container: &Container,
    source: &str,
    pack: Option<&'static str>,
    published: Vec<Port>,
    needs_alias: bool,
    guesses: &mut Guesses,
) {
    guesses.hosts.push(Host { name: container.name.clone(), source: source.to_owned(), pack, published, needs_alias });
}

/// With the ports that it opens in the VM.
fn docker_command(compose: &Compose, container: &Container, guesses: &Guesses) -> Option<(String, Vec<Port>)> {
    let (program, name, ports) = (&compose.program, &container.name, container.ports());
    let is_left_to_docker = |port: &serde_json::Value| port.as_str().is_some_and(|short| !short.contains(':'));
    if !ports.is_empty() && !items(&container.keys["ports"]).iter().all(is_left_to_docker) {
        return Some((format!("{program} up --no-deps {name}"), ports));
    }
    let pattern = format!(r"(?:^|[/@]){}:(\d+)", regex_lite::escape(name));
    let port = (ports.first().map(|port| port.guest))
        .or_else(|| guesses.vars.iter().find_map(|variable| captures(&pattern, &variable.value).first()?.parse().ok()))
        .or_else(|| items(&container.keys["expose"]).first()?.as_str()?.parse().ok())
        .or_else(|| USUAL_PORTS.iter().find(|(image, _)| *image == container.image_name()).map(|(_, port)| *port))
        .filter(|port| *port != 0)?;
    let run = format!("{program} run --rm --no-deps --use-aliases --publish 127.0.0.1:{port}:{port} {name}");
    Some((run, vec![Port { host: port, guest: port }]))
}

fn run_whole_file(compose: &Compose, guesses: &mut Guesses) {
    guesses.runs_in_docker = true;
    guesses.is_start_stated = true;
    guesses.packs.0.retain(|pack| !["postgres", "mysql", "redis"].contains(&pack.value.as_str()));
    guesses.packs.add("docker", &compose.source);
    if guesses.root_languages.is_empty() {
        guesses.setup.0.clear();
        guesses.path.0.clear();
    }
    guesses.candidates.clear();
    guesses.migrations.clear();
    guesses.seeds.clear();
    // Here they have all the time that they need, which a service has not.
    for step in ["pull --ignore-buildable", "build"] {
        guesses.setup.add(&format!("{} {step}", compose.program), &compose.source);
    }
    let served = compose.containers.iter().filter(|container| database::pack(container).is_none());
    let ports = served.flat_map(Container::ports).map(|port| Port { host: port.host, guest: port.host }).collect();
    let run = format!("{} up --build", compose.program);
    guesses.services.push(Service { ports, ..Service::new("compose", &run, "", &compose.source) });
}
