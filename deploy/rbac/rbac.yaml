# The rights that AMD's test runner has, and no others.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hwval
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hwval
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch, create, update]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hwval
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hwval
subjects:
  - kind: ServiceAccount
    name: hwval
