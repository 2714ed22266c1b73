# One Task and one pull request for each open issue that has the label `execbro`. For GitLab, write `gitlab:`.
apiVersion: execbro.dev/v1alpha1
kind: TaskSource
metadata:
  name: bugs
spec:
  github:
    labels: [execbro]
  template:
    repo: shop
    delivery: pullRequest
    budgetUsd: 5
