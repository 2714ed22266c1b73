# For each machine's controller.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: execbro-host
rules:
  - apiGroups: [execbro.dev]
    resources: [tasks, repos, deviceslots, tasksources, pullrequests, requests, operations, hosts]
    verbs: [get, list, watch]
  - apiGroups: [execbro.dev]
    resources: [tasks/status, repos/status, deviceslots/status, requests/status, hosts/status]
    verbs: [update]
  - apiGroups: [execbro.dev]
    resources: [tasksources/status, pullrequests/status]
    verbs: [update]
  - apiGroups: [execbro.dev]
    resources: [pullrequests]
    verbs: [create, update, delete]
  - apiGroups: [execbro.dev]
    resources: [hosts]
    verbs: [create]
  # Tickets and pull requests send Requests. Requests expire, and the secrets of a reply move from its Request to a Secret.
  - apiGroups: [execbro.dev]
    resources: [requests]
    verbs: [create, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, update, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # These two are only for TaskSources, and for Repos with `tasksFrom`.
  - apiGroups: [execbro.dev]
    resources: [tasks]
    verbs: [create, update, delete]
  - apiGroups: [execbro.dev]
    resources: [repos]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: execbro-host
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: execbro-host}
subjects:
  - {kind: ServiceAccount, name: execbro-host}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: execbro-host
