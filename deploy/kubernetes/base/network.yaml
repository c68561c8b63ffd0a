apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: phenosift-default
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to: [{podSelector: {}}]
    # To any address, since no selector matches a resolver on the node, such as NodeLocal DNSCache.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: phenosift-clients
spec:
  podSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [selection, patterns, scorer]}]}
  ingress:
    - from:
        - namespaceSelector: {matchLabels: {phenosift-client: "true"}}
      ports: [{port: 50051}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: phenosift-owners
spec:
  podSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [selection, patterns]}]}
  ingress:
    - from:
        - podSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [patterns, scorer, backup]}]}
      ports: [{port: 50051}]
---
# Any client that can connect to Dask can execute code on it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: phenosift-dask
spec:
  podSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [dask-scheduler, dask-worker]}]}
  ingress:
    - from:
        - podSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [selection, patterns, dask-scheduler, dask-worker]}]}
      ports: [{port: 8786}, {port: 8788}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: phenosift-monitoring
spec:
  podSelector: {}
  ingress:
    - from:
        - namespaceSelector: {matchLabels: {phenosift-monitoring: "true"}}
      ports: [{port: 9090}, {port: 8787}]
