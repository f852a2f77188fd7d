description: Docker with Compose and Buildx
apt: [docker-buildx, docker-cli, docker-compose, docker.io, rootlesskit, slirp4netns, uidmap]
state: [/var/lib/containerd, /var/lib/docker]
# In the order in which they must stop.
services: [docker.socket, docker.service, containerd.service]
gives_root: true
locked_services: [docker-rootless.service]
runs_amd64: true
