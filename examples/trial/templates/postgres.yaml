# For trials only: the data is lost with the pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: postgres
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      containers:
        - name: postgres
          image: {{ .Values.postgresImage | quote }}
          command:
            - sh
            - -ec
            - |
              if [ ! -d "$PGDATA" ]; then
                initdb --username=rangerkms --pwfile=/etc/trial/password --auth=scram-sha-256 --encoding=UTF8
                echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
              fi
              exec postgres -h '*' -k /data
          env:
            - {name: PGDATA, value: /data/postgres}
          resources: {requests: {cpu: 100m}}
          readinessProbe: {tcpSocket: {port: 5432}, periodSeconds: 2}
          volumeMounts:
            - {name: login, mountPath: /etc/trial}
            - {name: data, mountPath: /data}
          {{- include "trial.securityContext" 999 | nindent 10 }}
      volumes:
        - {name: login, secret: {secretName: kms-db}}
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app: postgres}
  ports: [{port: 5432}]
