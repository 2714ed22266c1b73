apiVersion: execbro.dev/v1alpha1
kind: TaskSource
metadata:
  name: linear
spec:
  linear:
    labels: [execbro]
    team: ENG
  # Sets LINEAR_API_KEY.
  envFile: ~/.config/trackers.env
  template:
    repo: shop
    delivery: pullRequest
