apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: phenosift
resources: [job.yaml]
images:
  - {name: phenosift, newName: registry.example.org/phenosift, newTag: 0.2.0}
