apiVersion: execbro.dev/v1alpha1
kind: Repo
metadata:
  name: shop
spec:
  url: git@example.com:team/shop.git
  delivery: pullRequest
  checks:
    - npm run typecheck
---
# Without `host`, each host has one.
apiVersion: execbro.dev/v1alpha1
kind: DeviceSlot
metadata:
  name: browser
spec:
  platform: web
