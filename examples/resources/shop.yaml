# A Repo and a browser for it. Point `path` at your own checkout.
apiVersion: execbro.dev/v1alpha1
kind: Repo
metadata:
  name: shop
spec:
  path: ~/code/shop
  checks:
    - npm run typecheck
---
apiVersion: execbro.dev/v1alpha1
kind: DeviceSlot
metadata:
  name: browser
spec:
  platform: web
