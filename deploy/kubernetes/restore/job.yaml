# Run with both services scaled to zero. The current stores are renamed, not deleted.
apiVersion: batch/v1
kind: Job
metadata:
  name: phenosift-restore
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {app.kubernetes.io/component: restore}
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
      restartPolicy: Never
      containers:
        - name: restore
          image: phenosift
          args:
            - sh
            - -ec
            - |
              backup=/backups/${BACKUP:-`ls /backups | grep ^backup- | tail -n 1`}
              for service in selection patterns; do
                rm -rf /stores/$service/restored  # left by a failed attempt
                phenosift restore "$backup" --service $service --workspace /stores/$service/restored
              done
              for service in selection patterns; do
                cd /stores/$service
                # The copy inherits this store's identity, so the CronJob keeps pruning its backups.
                [ ! -e workspace/$service/identity ] || cp workspace/$service/identity restored/$service/
                [ ! -e workspace ] || mv workspace replaced-`date +%s`
                mv restored workspace
              done
          env:
            - {name: BACKUP, value: ""}  # a directory name; empty means the newest
          resources:
            requests: {cpu: 1, memory: 1Gi}
            limits: {cpu: 1, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: backups, mountPath: /backups}
            - {name: selection, mountPath: /stores/selection}
            - {name: patterns, mountPath: /stores/patterns}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: backups, persistentVolumeClaim: {claimName: phenosift-backups}}
        - {name: selection, persistentVolumeClaim: {claimName: data-phenosift-selection-0}}
        - {name: patterns, persistentVolumeClaim: {claimName: data-phenosift-patterns-0}}
