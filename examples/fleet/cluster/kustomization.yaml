# What a fleet needs of its cluster. Sync this before ../queue, which needs the CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: execbro
resources:
  - ../../../crd-schemas/kubernetes
  - namespace.yaml
  - host.yaml
  - developer.yaml
