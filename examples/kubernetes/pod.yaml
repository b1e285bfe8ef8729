# A job that feeds its node's daemon. Its image needs libprofd; its namespace must allow hostPath.
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  containers:
    - name: train
      image: train # your job's
      imagePullPolicy: IfNotPresent
      # The daemon lets root and the group profd control it, from inside a pod too.
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
      env:
        - name: PROFD_SOCKET
          value: /run/profd/profd.sock
        # For the pods of a Job to share an id: metadata.labels['batch.kubernetes.io/job-name']
        - name: PROFD_JOB
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        # For the collectors too, have profd in the image and start the job through a shell:
        #   command: [sh, -c, 'eval "$(profctl env)" && exec train']
      volumeMounts:
        # The folder and not the socket, which is a new file after the daemon restarts. Connecting
        # works on a read-only mount, and replacing the socket does not.
        - name: profd
          mountPath: /run/profd
          readOnly: true
  volumes:
    # The job starts even on a node that has no daemon yet.
    - name: profd
      hostPath:
        path: /run/profd
        type: DirectoryOrCreate
