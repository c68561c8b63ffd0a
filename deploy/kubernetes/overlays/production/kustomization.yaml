apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: phenosift
resources: [../../base]
images:
  - {name: phenosift, newName: registry.example.org/phenosift, newTag: 0.2.0}
patches:
  - target: {kind: HorizontalPodAutoscaler, name: phenosift-dask-worker}
    patch: |
      - {op: replace, path: /spec/minReplicas, value: 4}
      - {op: replace, path: /spec/maxReplicas, value: 64}
