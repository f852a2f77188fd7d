#!/bin/bash
# Runs a command beside a Kubernetes cluster of two nodes that has no route out. Needs root.
#
# The command finds in CLUSTER_FOLDER/user.yaml the context `test`, whose user has only the role in kubernetes/, and in
# admin.yaml one that may do all. The first claim of 50 GiB gets a copy of the images in STATE_FOLDER.
#
# usage: with-cluster.sh CLUSTER_FOLDER ENGINE_ARCHIVE STATE_FOLDER COMMAND...
set -euo pipefail
cluster=$1 archive=$2 state=$3
here=$(realpath "$(dirname "$0")")

if (($$ != 1)); then
  rm -rf "$cluster"
  status=0
  unshare --net --mount --uts --pid --fork --kill-child --mount-proc "$0" "$@" || status=$?
  # Only empty ones can go.
  find /sys/fs/cgroup -depth -type d -path '*/k8s.io*' -delete || true
  rm -rf "$cluster"/{node-?/,volumes}
  exit $status
fi
shift 3

await() {
  local deadline=$((SECONDS + 300))
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || { echo "timed out waiting for: $*" >&2 && exit 1; }
    sleep 0.5
  done
}

# usage: write_kubeconfig NAME TOKEN
write_kubeconfig() {
  jq --null-input --arg token "$2" --rawfile authority certificates/apiserver.crt >"$1.yaml" '{
    apiVersion: "v1", kind: "Config", "current-context": "test",
    clusters: [{name: "test", cluster: {server: "https://192.0.2.254:6443", "certificate-authority-data": ($authority | @base64)}}],
    users: [{name: "test", user: {token: $token}}],
    contexts: [{name: "test", context: {cluster: "test", user: "test"}}]}'
}

# usage: add_volume NAME SIZE NODE
add_volume() {
  install --directory --group 1000 --mode 2770 "volumes/$1"
  jq --null-input --arg name "$1" --arg size "$2" --arg node "node-$3" --arg path "$cluster/volumes/$1" '{
    apiVersion: "v1", kind: "PersistentVolume", metadata: {name: $name},
    spec: {storageClassName: "local", capacity: {storage: $size}, accessModes: ["ReadWriteOnce"], local: {path: $path},
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: "kubernetes.io/hostname", operator: "In", values: [$node]}]}]}}}}'
}

start_control_plane() {
  local admin user
  admin=$(openssl rand -hex 16) user=$(openssl rand -hex 16)
  printf '%s\n' "$admin,admin,1,system:masters" "$user,person,2" >tokens.csv
  openssl genrsa -out accounts.key 2048
  # Only what the user asks for is logged.
  echo '{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "users": ["person"]}]}' >audit.yaml
  install -m 644 /dev/null audit.log
  etcd --data-dir etcd --unsafe-no-fsync &>etcd.log &
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates --advertise-address 192.0.2.254 \
    --endpoint-reconciler-type none --token-auth-file tokens.csv --authorization-mode RBAC \
    --service-account-{key,signing-key}-file=accounts.key --service-account-issuer https://localhost \
    --service-cluster-ip-range 198.51.100.0/24 --kubelet-preferred-address-types InternalIP \
    --audit-policy-file audit.yaml --audit-log-path audit.log &>api.log &
  await test -s certificates/apiserver.key
  write_kubeconfig admin "$admin"
  write_kubeconfig user "$user"
  await kubectl get --raw /readyz
  kube-scheduler --kubeconfig admin.yaml --leader-elect=false --secure-port 0 &>scheduler.log &
  kube-controller-manager --kubeconfig admin.yaml --leader-elect=false --secure-port 0 --flex-volume-plugin-dir plugins \
    --service-account-private-key-file accounts.key --root-ca-file certificates/apiserver.crt &>controllers.log &
}

# A pod's sandbox only has to stay.
make_pause_image() {
  local container
  builder() { buildah --root "$cluster/pause" --runroot "$cluster/pause-run" --storage-driver vfs "$@"; }
  container=$(builder from scratch)
  builder copy --quiet "$container" "$(command -v busybox)" /sleep
  builder config --entrypoint '["/sleep", "inf"]' "$container"
  builder commit --quiet --rm "$container" "oci-archive:pause.tar:localhost/pause:test"
}

start_node() {
  local space=node-$1
  ip netns add "$space"
  ip link add "$space" master nodes up type veth peer name eth0 netns "$space"
  ip -netns "$space" -batch - <<END
link set lo up
link set eth0 up
address add 192.0.2.$1/24 dev eth0
route add 203.0.113.$(((3 - $1) * 64))/26 via 192.0.2.$((3 - $1))
END
  nsenter "--net=/run/netns/$space" unshare --mount --uts "$here/node.sh" "$1" "$cluster" "$archive" &>"$space.log" &
}

furnish_namespace() {
  local number images=volumes/images/state/clients/pod/state
  {
    echo '{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "kubernetes.io/no-provisioner",
      "metadata": {"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
      "volumeBindingMode": "WaitForFirstConsumer"}'
    add_volume images 50Gi 1
    for number in {1..30}; do add_volume "volume-$number" 30Gi $((number % 2 + 1)); done
  } | kubectl create --filename -
  mkdir -p $images
  cp --archive "$state"/{builds,images,keys,pool} $images
  chown --recursive 1000:1000 volumes/images/state

  kubectl create namespace vms
  kubectl label namespace vms pod-security.kubernetes.io/enforce=restricted
  kubectl --namespace vms create --filename "$here/../../kubernetes/role.yaml"
  kubectl --namespace vms create rolebinding bothy --role bothy --user person
  kubectl --namespace vms create configmap bothy --from-literal=BOTHY_{BASE_SOURCE=bootstrap,REFRESH_DAYS=0}
  await kubectl --namespace vms get serviceaccount default
}

for name in $(compgen -e); do [[ ${name^^} != *_PROXY ]] || unset "$name"; done
mkdir -p "$cluster"
export KUBECONFIG=$cluster/admin.yaml KUBECACHEDIR=$cluster/cache
(
  cd "$cluster"
  mount -t tmpfs none /run
  ip link set lo up
  ip link add nodes up type bridge
  ip address add 192.0.2.254/24 dev nodes
  make_pause_image
  start_control_plane
  for number in 1 2; do start_node $number; done
  furnish_namespace
  await kubectl wait --for condition=Ready node/node-{1,2}
) >"$cluster/start.log"
unset KUBECONFIG KUBECACHEDIR
"$@"
