apiVersion: apps/v1
kind: Deployment
metadata:
  name: phenosift-dask-worker
spec:
  selector: {matchLabels: {app.kubernetes.io/component: dask-worker}}
  template:
    metadata:
      labels: {app.kubernetes.io/component: dask-worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would be named PHENOSIFT_..., like the settings
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dask-worker
          image: phenosift
          args:
            - dask
            - worker
            - tls://phenosift-dask-scheduler:8786
            - --listen-address=tls://$(POD_IP):8788
            - --nthreads=1  # a second would contend for the GIL, so add replicas
            - --no-nanny  # Kubernetes restarts it
            - --memory-limit=0  # every task needs the matrix, so spilling it cannot help
            - --dashboard-address=0.0.0.0:8787
            - --no-dashboard
            - --tls-ca-file=/secrets/ca.crt
            - --tls-cert=/secrets/tls.crt
            - --tls-key=/secrets/tls.key
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
          ports: [{name: dask, containerPort: 8788}, {name: monitor, containerPort: 8787}]
          startupProbe: {httpGet: {path: /health, port: monitor}, periodSeconds: 2, failureThreshold: 150}
          readinessProbe: {httpGet: {path: /health, port: monitor}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /health, port: monitor}, periodSeconds: 20, timeoutSeconds: 10}
          resources:
            requests: {cpu: 1, memory: 4Gi}
            limits: {cpu: 1, memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: secrets, secret: {secretName: phenosift-dask, defaultMode: 0440}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: phenosift-dask-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: phenosift-dask-worker}
  minReplicas: 1
  maxReplicas: 8
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: phenosift-dask-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/component: dask-worker}}
