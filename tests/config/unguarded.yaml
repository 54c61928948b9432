apiVersion: v1
kind: Pod
metadata: {name: "@NAME@"}
spec:
  terminationGracePeriodSeconds: 0
  enableServiceLinks: false
  securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: kms
      image: "@IMAGE@"
      env: [{name: JAVA_OPTS, value: -Xmx600m}]
      # Without a request, a busy node gives it no CPU at all. This is what one of our pods in the soak asks for.
      resources: {requests: {cpu: 200m}}
      securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      volumeMounts:
        - {name: conf, mountPath: /etc/kms/conf}
        - {name: conf, mountPath: /etc/passwd, subPath: passwd}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: conf, secret: {secretName: "@NAME@"}}
    - {name: tmp, emptyDir: {}}
