# All that a user of bothy needs, in one namespace. The pods themselves get no token.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bothy
rules:
  # A pool's pod is patched with a deadline when a throwaway takes it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # A claim is patched when its VM's disks grow.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, delete, get, patch]
  # Only these say why a volume does not mount.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
