#!/bin/bash
# One node of the test cluster, in mount and network namespaces of its own.
#
# usage: node.sh NUMBER CLUSTER_FOLDER ENGINE_ARCHIVE
set -euo pipefail
number=$1 cluster=$2 archive=$3
folder=$cluster/node-$number
mkdir -p "$folder/cni"
cd "$folder"
hostname "node-$number"
for place in /run /var/lib /var/log; do mount -t tmpfs none $place; done
mount --make-rshared /
echo 1 >/proc/sys/net/ipv4/ip_forward

# A kubelet sets these for the whole machine, so it gets files in their place.
while read -r setting value; do
  echo "$value" >"${setting//\//.}"
  mount --bind "${setting//\//.}" "/proc/sys/$setting"
done <<END
vm/overcommit_memory 1
vm/panic_on_oom 0
kernel/panic 10
kernel/panic_on_oops 1
kernel/keys/root_maxkeys 1000000
kernel/keys/root_maxbytes 25000000
END

jq --null-input --arg range "203.0.113.$((number * 64))/26" >cni/pods.conflist \
  '{cniVersion: "1.0.0", name: "pods", plugins: [{type: "ptp", ipam: {type: "host-local", subnet: $range, routes: [{dst: "203.0.113.0/24"}]}}]}'
cat >containerd.toml <<END
version = 2
root = "$folder/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "$(dirname "$(command -v containerd)")/../lib/cni", conf_dir = "$folder/cni"}
END
containerd --config containerd.toml &
for image in "$archive" "$cluster/pause.tar"; do
  timeout 300 ctr --connect-timeout 60s --namespace k8s.io images import "$image"
done

# Two processors each, on any machine. Nothing outside the namespaces can reach it.
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
systemReserved: {cpu: "$(($(getconf _NPROCESSORS_ONLN) - 2))"}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: $folder/plugins
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
END
exec kubelet --config kubelet.yaml --kubeconfig "$cluster/admin.yaml" --node-ip "192.0.2.$number" --root-dir "$folder/kubelet"
