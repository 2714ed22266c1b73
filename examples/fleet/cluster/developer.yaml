# For people and the dashboard. Whoever can write a Task or a Repo can run code on every host.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: execbro-developer
rules:
  - apiGroups: [execbro.dev]
    resources: [tasks, repos, deviceslots, tasksources, pullrequests, requests, operations, hosts]
    verbs: [get, list, watch]
  - apiGroups: [execbro.dev]
    resources: [tasks, repos, deviceslots, tasksources]
    verbs: [create, update, patch, delete]
  - apiGroups: [execbro.dev]
    resources: [pullrequests]
    verbs: [delete]
  - apiGroups: [execbro.dev]
    resources: [requests]
    verbs: [create]
  - apiGroups: [execbro.dev]
    resources: [hosts]
    verbs: [update, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: execbro-developer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: execbro-developer}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: execbro-developers}
