# The fleet's work, for Flux or Argo CD to sync. Keep Requests out of it: they expire, and would be made again.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: execbro
resources:
  - shop.yaml
  - rebrand.yaml
