apiVersion: execbro.dev/v1alpha1
kind: TaskSource
metadata:
  name: weekly-update
spec:
  schedule: "0 2 * * 1"
  timeZone: Europe/Paris
  maxActiveTasks: 1
  template:
    repo: shop
    delivery: pullRequest
    prompt: Update the dependencies to the versions that the Expo SDK expects.
