apiVersion: execbro.dev/v1alpha1
kind: Task
metadata:
  name: rebrand
spec:
  repo: shop
  prompt: Make the accent colour magenta, and check it in the running app.
  devices:
    - platform: ios
  hostSelector:
    kubernetes.io/os: darwin
