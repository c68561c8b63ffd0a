# Small enough for a laptop's cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: phenosift-dev
resources: [../../base]
images:
  - {name: phenosift, newTag: 0.2.0}
configMapGenerator:
  - name: phenosift-settings
    behavior: merge
    literals: [PHENOSIFT_DASK_AFTER_SECONDS=0]  # so that even a small trial uses the workers
patches:
  - target: {kind: StatefulSet|Deployment}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value: {requests: {cpu: 250m, memory: 512Mi}, limits: {cpu: 1, memory: 2Gi}}
  - target: {kind: HorizontalPodAutoscaler}
    patch: |
      - {op: replace, path: /spec/minReplicas, value: 1}
      - {op: replace, path: /spec/maxReplicas, value: 2}
