apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: phenosift-selection
spec:
  replicas: 1  # a store has one writer
  serviceName: phenosift-selection
  selector: {matchLabels: {app.kubernetes.io/component: selection}}
  template:
    metadata:
      labels: {app.kubernetes.io/component: selection}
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
      terminationGracePeriodSeconds: 60
      containers:
        - name: selection
          image: phenosift
          args: [phenosift, serve, selection]
          envFrom: [{configMapRef: {name: phenosift-settings}}]
          env:
            - {name: PHENOSIFT_DASK, value: "tls://phenosift-dask-scheduler:8786"}
            - name: PHENOSIFT_THREADS
              valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: "1"}}
            - name: PHENOSIFT_MEMORY_MIB
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}
          ports: [{name: grpc, containerPort: 50051}, {name: monitor, containerPort: 9090}]
          startupProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 2, failureThreshold: 150}
          readinessProbe: {httpGet: {path: /readyz, port: monitor}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 20, timeoutSeconds: 10}
          resources:
            requests: {cpu: 2, memory: 8Gi}
            limits: {cpu: 2, memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: secrets, secret: {secretName: phenosift-selection, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
---
apiVersion: v1
kind: Service
metadata:
  name: phenosift-selection
spec:
  publishNotReadyAddresses: true  # with a full disk, the only replica still serves reads, deletions and backups
  selector: {app.kubernetes.io/component: selection}
  ports: [{name: grpc, port: 50051, targetPort: grpc}]
