# A StatefulSet only so that scoring records not yet forwarded to their owner outlive the pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: phenosift-scorer
spec:
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenScaled: Retain, whenDeleted: Retain}
  serviceName: phenosift-scorer
  selector: {matchLabels: {app.kubernetes.io/component: scorer}}
  template:
    metadata:
      labels: {app.kubernetes.io/component: scorer}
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
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/component: scorer}}
      containers:
        - name: scorer
          image: phenosift
          args: [phenosift, serve, scorer]
          envFrom: [{configMapRef: {name: phenosift-settings}}]
          env:
            - {name: PHENOSIFT_SELECTION, value: "phenosift-selection:50051"}
            - {name: PHENOSIFT_PATTERNS, value: "phenosift-patterns:50051"}
            - {name: PHENOSIFT_PEER_TOKEN_FILE, value: "/secrets/token"}  # has the role replica
            - name: PHENOSIFT_MEMORY_MIB
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}
          ports: [{name: grpc, containerPort: 50051}, {name: monitor, containerPort: 9090}]
          startupProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 2, failureThreshold: 150}
          readinessProbe: {httpGet: {path: /readyz, port: monitor}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 20, timeoutSeconds: 10}
          lifecycle: {preStop: {sleep: {seconds: 5}}}  # until the Service sends no more calls
          resources:
            requests: {cpu: 1, memory: 2Gi}
            limits: {cpu: 1, memory: 2Gi}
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
        - {name: secrets, secret: {secretName: phenosift-scorer, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata:
  name: phenosift-scorer
spec:
  selector: {app.kubernetes.io/component: scorer}
  ports: [{name: grpc, port: 50051, targetPort: grpc}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: phenosift-scorer
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: phenosift-scorer}
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: phenosift-scorer
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/component: scorer}}
